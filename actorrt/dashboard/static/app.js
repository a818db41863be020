// The frame: which page is open, keeping it up to date, the theme and the keys.

import { Refusal, Silence, askRun, snapshot } from "./api.js";
import { ClusterPage } from "./cluster-page.js";
import { dot, empty, fill, h, show } from "./dom.js";
import { moment } from "./format.js";
import { MapPage } from "./map-page.js";
import * as route from "./route.js";
import { RunsPage } from "./runs-page.js";
import { SweepPage } from "./sweep-page.js";
import { TrainingPage } from "./training-page.js";

const PAUSE_MS_MIN = 1000;
const PAUSE_MS_MAX = 5000;
const REST_FACTOR = 40; // An update that was costly is followed by a longer pause.

const main = document.querySelector("main");
const problem = h("div");
const byId = (id) => document.getElementById(id);
let place = null; // What the address names, and its page once that is open.
let timer = null;

async function open([section, name]) {
  if (snapshot) [section, name] = ["runs", snapshot.name];
  document.title = `${name ?? (section === "cluster" ? "Cluster" : "Runs")} · actorrt`;
  if (section === "cluster") return new ClusterPage();
  if (!name) return new RunsPage();
  const run = await askRun(name);
  const Page = { sweep: SweepPage, map: MapPage }[run.kind] ?? TrainingPage;
  return new Page(run);
}

async function update() {
  const here = place;
  clearTimeout(timer);
  if (here.isUpdating) return void (here.isOutdated = true);
  [here.isUpdating, here.isOutdated] = [true, false];
  const began = performance.now();
  try {
    here.page ??= await open(here.parts);
    await here.page.load();
    if (here !== place) return;
    if (!here.page.element.isConnected) fill(main, here.page.element);
    await here.page.draw();
    showLink(null);
  } catch (error) {
    if (here !== place) return;
    if (!(error instanceof Refusal || error instanceof Silence)) console.error(error);
    showLink(error.message);
    // The run is gone, or one of another kind has taken its name.
    if (error.status === 404) here.page = null;
    if (!(error instanceof Silence || here.page?.element.isConnected)) {
      show(problem, error.message, (why) => empty("This cannot be shown", h("p", null, why), h("a", { href: "#/" }, "All runs")));
      if (!problem.isConnected) fill(main, problem);
    }
  }
  here.isUpdating = false;
  if (here !== place) return;
  if (here.isOutdated) return update();
  const pause = Math.min(PAUSE_MS_MAX, Math.max(PAUSE_MS_MIN, (performance.now() - began) * REST_FACTOR));
  if (!snapshot && !document.hidden) timer = setTimeout(update, pause);
}

function showLink(trouble) {
  show(byId("link-state"), trouble, () => {
    if (trouble) return [dot("bad"), trouble];
    return snapshot ? `Report of ${moment(snapshot.time)}` : [dot("good"), "Live"];
  });
}

function navigate() {
  const { parts } = route.current();
  if (!place || (!snapshot && place.parts.join("/") !== parts.join("/"))) {
    place = { parts };
    fill(main, empty(null, "Loading…"));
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

/** A browser may refuse storage, as for a file. */
function storedTheme(theme) {
  try {
    return theme ? localStorage.setItem("actorrt-theme", theme) : localStorage.getItem("actorrt-theme");
  } catch {
    return null;
  }
}

function switchTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  storedTheme(theme);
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
  const isTyping = event.target.matches("input[type=search], select");
  if (isTyping && ["Enter", "ArrowDown"].includes(event.key) && event.target.type === "search") KEYS.j();
  else if (isTyping || byId("keys").open || event.ctrlKey || event.metaKey || event.altKey) return;
  else if (Object.hasOwn(KEYS, event.key)) KEYS[event.key]();
  else return;
  event.preventDefault();
});

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(storedTheme() ?? (prefersDark.matches ? "dark" : "light"));
prefersDark.onchange();
byId("theme").onclick = switchTheme;
byId("help").onclick = KEYS["?"];
document.querySelector("nav").hidden = Boolean(snapshot);
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || update());
navigate();
