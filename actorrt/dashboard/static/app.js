// The frame: which page is open, keeping it up to date, the theme and the keys.

import { Refusal, Replaced, SignedOut, Silence, askRun, follow, signIn, snapshot } from "./api.js";
import { ClusterPage } from "./cluster-page.js";
import { ComparePage } from "./compare-page.js";
import { empty, fill, h, show } from "./dom.js";
import { showFresh, showNothing, showStale } from "./freshness.js";
import { MapPage } from "./map-page.js";
import * as route from "./route.js";
import { RunsPage } from "./runs-page.js";
import { signInForm, takeTokenFromLink } from "./sign-in.js";
import { keep, recall } from "./storage.js";
import { SweepPage } from "./sweep-page.js";
import { TrainingPage } from "./training-page.js";

const PAUSE_MS_MIN = 1000;
const PAUSE_MS_MAX = 5000;
const REST_FACTOR = 40; // An update that was costly is followed by a longer pause.
const LATE_MS = 8000; // A tunnel that hangs gives no error.
const RETRY_ADVICE = "The page keeps trying.";

const main = document.querySelector("main");
const problem = h("div");
const byId = (id) => document.getElementById(id);
let place = null; // What the address names, and its page once that is open.
let timer = null;
let offeredToken = snapshot ? null : takeTokenFromLink(); // Until the server has judged it.

async function open(here) {
  const [section, name] = snapshot ? ["runs", snapshot.name] : here.parts;
  document.title = `${name ?? { cluster: "Cluster", compare: "Comparison" }[section] ?? "Runs"} · actorrt`;
  follow(null);
  if (section === "cluster") return new ClusterPage();
  if (section === "compare") return new ComparePage();
  if (!name) return new RunsPage();
  const run = await askRun(name);
  if (here === place) follow(run);
  const Page = { sweep: SweepPage, map: MapPage }[run.kind] ?? TrainingPage;
  return new Page(run);
}

async function update() {
  const here = place;
  clearTimeout(timer);
  if (here.needsToken) return;
  if (here.isUpdating) return void (here.isOutdated = true);
  [here.isUpdating, here.isOutdated] = [true, false];
  const began = performance.now();
  const lateness = setTimeout(() => here === place && here.page?.element.isConnected && showStale("The dashboard is slow to answer."), LATE_MS);
  try {
    await loadAndDraw(here);
  } catch (error) {
    if (here === place) showError(error);
  }
  clearTimeout(lateness);
  here.isUpdating = false;
  if (here !== place) return;
  if (here.isOutdated) return update();
  const pause = Math.min(PAUSE_MS_MAX, Math.max(PAUSE_MS_MIN, (performance.now() - began) * REST_FACTOR));
  if (!snapshot && !document.hidden) timer = setTimeout(update, pause);
}

async function loadAndDraw(here) {
  if (offeredToken != null) await signIn(offeredToken);
  offeredToken = null;
  here.page ??= await open(here);
  try {
    await here.page.load();
  } catch (error) {
    // With the data that it has, the page can still be sorted and filtered, and a trial closed.
    if (error instanceof Silence && here.page.element.isConnected) await here.page.draw();
    throw error;
  }
  if (here !== place) return;
  if (!here.page.element.isConnected) fill(main, here.page.element);
  await here.page.draw();
  if (here === place) showFresh();
}

function showError(error) {
  if (error instanceof Replaced) return void Object.assign(place, { page: null, isOutdated: true });
  if (error instanceof SignedOut) return askForToken(error.hadToken);
  if (error instanceof Silence) return showStale(error.message, `Is it still running? ${RETRY_ADVICE}`);
  if (!(error instanceof Refusal)) console.error(error);
  if (error.status === 404) place.page = null; // The run is gone.
  if (place.page?.element.isConnected) return showStale(error.message, RETRY_ADVICE);
  showNothing();
  show(problem, error.message, (why) => empty("This cannot be shown", h("p", null, why), h("a", { href: "#/" }, "All runs")));
  if (!problem.isConnected) fill(main, problem);
}

function askForToken(wasRefused) {
  showNothing();
  [offeredToken, place.needsToken] = [null, true];
  fill(main, signInForm(wasRefused, (token) => {
    [offeredToken, place.needsToken] = [token, false];
    update();
  }));
}

function navigate() {
  const { parts } = route.current();
  if (!place || (!snapshot && place.parts.join("/") !== parts.join("/"))) {
    place = { parts };
    fill(main, empty(null, "Loading…"));
    showNothing();
    for (const name of ["runs", "cluster"]) {
      byId(`nav-${name}`).ariaCurrent = (parts[0] === "cluster") === (name === "cluster") ? "page" : null;
    }
  }
  update();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  if (place) update();
}

function switchTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  keep("theme", theme);
  setTheme(theme);
}

const KEYS = {
  r: () => snapshot || byId("nav-runs").click(),
  c: () => snapshot || byId("nav-cluster").click(),
  t: switchTheme,
  j: () => place.page?.table?.step(1),
  k: () => place.page?.table?.step(-1),
  "/": () => main.querySelector("input[type=search]")?.focus(),
  "?": () => byId("keys").showModal(),
  Escape: () => route.get("trial") && route.go({ trial: null }),
};

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input[type=search], input[type=password], select");
  if (isTyping && ["Enter", "ArrowDown"].includes(event.key) && event.target.type === "search") KEYS.j();
  else if (isTyping || byId("keys").open || event.ctrlKey || event.metaKey || event.altKey) return;
  else if (Object.hasOwn(KEYS, event.key)) KEYS[event.key]();
  else return;
  event.preventDefault();
});

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(recall("theme") ?? (prefersDark.matches ? "dark" : "light"));
prefersDark.onchange();
byId("theme").onclick = switchTheme;
byId("help").onclick = KEYS["?"];
document.querySelector("nav").hidden = Boolean(snapshot);
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || update());
navigate();
