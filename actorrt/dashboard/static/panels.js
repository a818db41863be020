// Parts that the pages of sweeps, trials and training runs share.

import { NOT_IN_REPORT, Refusal, askCurves, askRun, snapshot } from "./api.js";
import { Chart } from "./chart.js";
import { command, copyButton } from "./copy.js";
import { arrange, bar, card, changed, chooser, fill, h, notice, pill, quiet, show, toneOf } from "./dom.js";
import { colour, count, duration, isNotFinite, moment, plural, shorten, value } from "./format.js";
import * as route from "./route.js";
import { Table, field } from "./table.js";

const CHARTS_MAX = 12;
const LOG_CHARS_MAX = 400000;
const PLACES_MAX = 24;
const CAUSES_MAX = 50;
const HEADLINE_CHARS_MAX = 1000; // The whole message is beneath it.
export const STATUS_WORDS = { TERMINATED: "done", ERROR: "failed", RUNNING: "running", PAUSED: "paused", PENDING: "pending" };

export const trialCount = (run) => Object.values(run.trials).reduce((sum, n) => sum + n, 0);

/** The trials that have ended, out of all that are planned. A sweep with no limit has no share to show until it ends. */
export function statusBar(run) {
  if (run.planned == null && run.state !== "finished") return h("div");
  const total = Number(run.planned ?? trialCount(run));
  return bar(["TERMINATED", "ERROR"].map((it) => [toneOf(it), run.trials[it] / total]));
}

export function statusWords(run, { withTotal = true } = {}) {
  const total = withTotal && run.planned != null && Number(run.planned) > run.trials.TERMINATED ? ` of ${count(Number(run.planned))}` : "";
  const words = (status) => `${count(run.trials[status])}${status === "TERMINATED" ? total : ""} ${STATUS_WORDS[status]}`;
  return Object.keys(STATUS_WORDS).filter((it) => run.trials[it] || (it === "TERMINATED" && total)).map(words).join(", ");
}

export const itemBar = ({ done, failed, total }) => total > 0 && bar([["good", done / total], ["bad", failed / total]]);
export const trialLink = (id, text = id) =>
  h("a", { href: route.withChanges({ trial: id }), onclick: (event) => (event.currentTarget.href = route.withChanges({ trial: id })) }, text);

/** It leads with the failure's own message, unless the reason for the run's end has that. */
function failureNotice(cause, reason) {
  const isNews = cause && !reason.includes(cause.replace(/^\w+: /, ""));
  return notice("bad", isNews && [h("strong", null, shorten(cause, HEADLINE_CHARS_MAX)), " "], reason);
}

export function showHeading(element, { first_cause: cause, name, kind, state, path, waiting, reason, commands }) {
  show(element, [name, state, waiting, reason, commands], () => [
    h("div", { class: "row" }, h("h1", null, name), pill(state), quiet(kind, " · ", h("span", { class: "mono" }, path))),
    waiting && notice("warn", waiting),
    state === "failed" && failureNotice(cause, reason),
    state === "finished" && quiet(reason),
    ["interrupted", "cancelled"].includes(state) && notice("warn", `This run has stopped before its end. ${reason}`),
    commands.map(({ label, text }) => command(label, text)),
  ]);
}

export const timeNotes = (run, seconds = (run.now ?? run.updated) - run.started) => [
  "Time", duration(seconds) || "–", run.started != null && `since ${moment(run.started)}`,
];

/** A button for a setting of the address that is on or off. */
export function toggle(setting, text, title) {
  const element = h("button", { type: "button", title, onclick: () => route.set({ [setting]: route.get(setting) ? "" : "1" }) }, text);
  element.sync = () => (element.ariaPressed = Boolean(route.get(setting))) === true;
  return element;
}

/** When the failures of one cause happened, and what they cost. */
function whenAndCost({ first, last, lost_seconds: lost, down_seconds: down }) {
  const when = first != null && (last - first < 1 ? moment(first) : `${moment(first)} to ${moment(last)}`);
  const parts = [when, lost > 0 && `${duration(lost)} of work lost`, down != null && `down for ${duration(down)}`];
  return parts.filter(Boolean).join(" · ");
}

export class Errors {
  constructor(noun, place, title = "Errors") {
    Object.assign(this, { noun, place, list: h("div", { class: "errors" }), entries: new Map(), more: quiet() });
    this.element = card([title, quiet("grouped by cause")], null, this.list, this.more);
  }

  /** A cause counts once for each of its places, unless it has a `count`. */
  draw(causes) {
    this.element.hidden = causes.length === 0;
    // An entry is kept, so that its traceback can be read and copied while more trials fail.
    this.entries = new Map(causes.slice(0, CAUSES_MAX).map((cause) => {
      const { where, type, message, traceback } = cause;
      const key = JSON.stringify([where[0], type, message, traceback]);
      const entry = this.entries.get(key) ?? this.build(cause);
      entry.tally.textContent = plural(cause.count ?? where.length, this.noun);
      show(entry.notes, [where.length === 1 && this.noun !== "trial" && where[0], whenAndCost(cause)], (notes) => notes.filter(Boolean).join(" · "));
      show(entry.places, [where.slice(0, PLACES_MAX), where.length - PLACES_MAX], ([some, more]) =>
        [some.map((it) => this.place(it)), more > 0 && quiet(`and ${count(more)} more`)]);
      return [key, entry];
    }));
    arrange(this.list, [...this.entries.values()].map((it) => it.element));
    this.more.textContent = causes.length > CAUSES_MAX ? `${plural(causes.length - CAUSES_MAX, "rarer cause")}: see actorrt show --json` : "";
  }

  build({ type, message, traceback }) {
    const [tally, notes, places] = [pill("failed"), h("div", { class: "quiet" }), h("div", { class: "row" })];
    const headline = message.trim().split("\n")[0];
    const text = h("pre", { tabindex: 0 }, traceback.includes(message.trim()) ? traceback : `${traceback}\n${message}`.trim());
    // A traceback ends with what matters most.
    const ontoggle = () => (text.scrollTop = text.scrollHeight);
    const element = h("details", { ontoggle },
      h("summary", null, tally, h("strong", null, type), " ", shorten(headline, HEADLINE_CHARS_MAX), notes),
      h("div", { class: "stack" }, text, places));
    return { element, tally, notes, places };
  }
}

export class Checkpoints {
  constructor() {
    this.table = new Table({ label: "Checkpoints", sortSetting: "checkpoints", rowsMax: 6 });
    this.rule = quiet();
    this.element = card(["Checkpoints", this.rule], null, this.table.element);
  }

  /** `mode` is given if they are kept by this `metric`. */
  draw(checkpoints, metric, mode) {
    const marks = (it) => h("span", { class: "row" }, it.best && pill("finished", "best"), it.latest && pill("", "latest"));
    this.rule.textContent = metric && mode ? `the best has the ${mode === "min" ? "lowest" : "highest"} ${metric}` : "";
    this.table.draw([
      field("iteration", "Iter.", 62, { isNumeric: true, grows: 0 }),
      metric && { key: "metric", label: metric, width: Math.min(180, Math.max(84, 36 + 7 * metric.length)), isNumeric: true, read: (it) => it.metrics[metric] },
      field("best", "Mark", 130, { cell: marks }),
      field("name", "Name", 165, { grows: 2 }),
      field("path", "Path", 84, { cell: (it) => copyButton(it.path) }),
    ].filter(Boolean), checkpoints, { sort: "-iteration", ifEmpty: "No checkpoints. Pass one to actorrt.report(..., checkpoint=folder)." });
  }
}

/** A small chart for each metric of one trial, or of a training run. */
export class MetricCharts {
  constructor(runName, height, adviceForMore) {
    Object.assign(this, { runName, height, adviceForMore, charts: new Map(), element: h("div", { class: "many" }) });
  }

  async draw(names, trialId, isLog) {
    const shown = names.slice(0, CHARTS_MAX);
    const curves = await askCurves(this.runName, shown, trialId ? [trialId] : []);
    show(this.element, names, () => {
      this.charts = new Map(shown.map((name) => [name, [new Chart(name, this.height), h("strong")]]));
      const more = names.length > CHARTS_MAX && h("p", { class: "quiet" }, `${plural(names.length - CHARTS_MAX, "more metric")} not drawn. ${this.adviceForMore}`);
      return [[...this.charts].map(([name, [chart, last]]) => card(name, last, chart.element)), more];
    });
    for (const [name, [chart, last]] of this.charts) {
      const curve = curves[name]?.[trialId ?? "run"];
      const { iteration: x, value: y } = curve ?? { iteration: [], value: [] };
      if (!changed(chart, [x, y, isLog, colour("accent")])) continue;
      last.textContent = value(y.at(-1));
      last.classList.toggle("problem", isNotFinite(y.at(-1)));
      const tip = (index) => `${value(y[index], 6)}\niteration ${x[index]}`;
      const ifEmpty = snapshot && !curve ? NOT_IN_REPORT : "No values yet.";
      chart.draw([{ x, y, tip, colour: colour("accent") }], { x: { isWhole: true }, y: { isLog }, ifEmpty });
    }
  }
}

/** Follows one of several logs, each given as [owner, name, label]. */
export class Logs {
  constructor(runName) {
    Object.assign(this, { runName, text: h("pre", { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" }) });
    this.chooser = chooser("Which log", (log) => route.set({ output: log }));
    this.nothing = h("p", { class: "quiet" });
    this.element = card("Output", this.chooser, this.text, this.nothing);
  }

  async draw(logs) {
    const options = logs.map(([owner, name, label]) => [`${owner}/${name}`, label]);
    const path = (options.find(([it]) => it === route.get("output")) ?? options[0])?.[0];
    this.chooser.set(options.length > 1 ? options : [], path);
    if (path !== this.path) Object.assign(this, { path, end: null }).text.replaceChildren();
    this.nothing.textContent = path ? "" : "Nothing has been printed.";
    if (path && !(snapshot && this.end != null)) {
      try {
        this.append(await askRun(this.runName, `logs/${path}`, this.end == null ? [] : [["start", this.end]]));
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        this.nothing.textContent = error.message;
      }
    }
    this.text.hidden = !this.text.hasChildNodes();
  }

  append({ text, end, skipped }) {
    const box = this.text;
    const isFollowing = box.hidden || box.scrollTop + box.clientHeight >= box.scrollHeight - 20;
    // A flood outruns us, so the next look is at its end.
    const isBehind = this.end != null && text.length > LOG_CHARS_MAX / 2;
    if (this.end == null) Object.assign(this, { lastLine: "" }).text.replaceChildren();
    this.end = isBehind ? null : end;
    if (!text) return;
    // Colour codes go, and so does what a progress bar has written over.
    const raw = (skipped ? `… (earlier output: actorrt logs)\n${text}` : this.lastLine + text).split("\n");
    const lines = raw.map((line) => line.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\r+$/, "").split("\r").at(-1));
    const unfinished = lines.pop().slice(-LOG_CHARS_MAX / 2);
    this.lastLine = raw.at(-1).slice(-LOG_CHARS_MAX / 2);
    box.lastChild?.remove(); // The unfinished line, which may yet be written over.
    box.append(lines.map((line) => `${line}\n`).join(""));
    if (box.textContent.length > LOG_CHARS_MAX) fill(box, box.textContent.slice(-LOG_CHARS_MAX / 2));
    box.append(unfinished);
    box.hidden = false;
    if (isFollowing) box.scrollTop = box.scrollHeight;
  }
}

export const configFacts = (config, prefix = "") => Object.entries(config).flatMap(([name, it]) =>
  it && typeof it === "object" && !Array.isArray(it) && Object.keys(it).length
    ? configFacts(it, `${prefix}${name}/`) : [[prefix + name, it === null ? "None" : value(it, 17)]]);
