// One training run, launched script or job.

import { askRun } from "./api.js";
import { bar, card, changed, drawIfChanged, facts, h, notice, pill, quiet, show, tile } from "./dom.js";
import { Filter } from "./filter.js";
import { clock, colour, count, duration, isNotFinite, moment, percent, plural, value } from "./format.js";
import { Checkpoints, Errors, Logs, MetricCharts, configFacts, showHeading, timeNotes, toggle } from "./panels.js";
import { Lags, Stalls, WallClock, totalSeconds } from "./run-time.js";
import { Table, field } from "./table.js";
import { Timeline } from "./timeline.js";

const METRIC_COLUMNS = [{ key: "name", label: "name", read: (name) => name }];

const timeColumn = (key, label, width, read) => ({ key, label, width, isNumeric: true, read, cell: (it) => duration(read(it)) });

function failureCell({ failure, ending }) {
  if (!failure || !["failed", "lost"].includes(ending)) return null;
  const type = /^[\w.]+(?=:)/.exec(failure.summary)?.[0] ?? "Died";
  return failure.rank == null ? type : `${type} in rank ${failure.rank}`;
}

function attemptColumns({ groups, attempts, calls, now }) {
  const labels = new Map(groups.map((it) => [it.group, it.label]));
  const isOneDay = calls.length === 0 || now - calls[0].started < 86400;
  const columns = [
    groups.length > 1 && field("group", "Group", 100, { cell: (it) => labels.get(it.group) }),
    field("generation", "Generation", 96, { isNumeric: true }),
    field("ending", "State", 112, { cell: (it) => pill(it.ending ?? "running") }),
    field("ranks", "Ranks", 70, { isNumeric: true }),
    attempts.some((it) => it.last_result) && field("from_iteration", "From iteration", 120, { isNumeric: true }),
    field("started", "Started", isOneDay ? 90 : 190, { isNumeric: true, cell: (it) => (isOneDay ? clock : moment)(it.started) }),
    timeColumn("seconds", "Time", 96, (it) => (it.ended ?? now) - it.started),
    attempts.some((it) => it.lost_seconds) && timeColumn("lost", "Work lost", 96, (it) => it.lost_seconds || null),
    attempts.some((it) => it.down_seconds) && timeColumn("down", "Then down", 96, (it) => it.down_seconds),
    attempts.some((it) => it.slowest) && {
      key: "slowest", label: "Slowest rank", width: 130, read: (it) => it.slowest?.lag_s,
      cell: ({ slowest }) => slowest && [slowest.rank, quiet(` by ${duration(slowest.lag_s)}`)],
    },
    attempts.some(failureCell) && { key: "cause", label: "Failure", width: 240, grows: 3, read: failureCell },
  ];
  return columns.filter(Boolean);
}

function metricTile({ main_metric: name, metrics }) {
  if (name == null) return null;
  const figure = h("span", { class: isNotFinite(metrics[name]) && "problem" }, value(metrics[name]));
  return tile(name, figure, isNotFinite(metrics[name]) ? "the latest value is not finite" : "the latest value");
}

function usefulTile({ groups }) {
  const shares = groups.map((it) => it.useful_share).filter((it) => it != null);
  if (shares.length === 0) return null;
  const useful = shares.reduce((sum, it) => sum + it) / shares.length;
  return tile("Useful time", percent(useful), bar([["good", useful]]), "led to results that still count");
}

function restartsTile({ restarts, attempts, calls }) {
  const ended = (...endings) => attempts.filter((it) => endings.includes(it.ending)).length;
  const causes = [
    [ended("failed", "lost"), "failure"], [ended("preempted"), "preemption"], [ended("resized"), "resize"], [calls.length - 1, "resume"],
  ];
  return tile("Restarts", count(restarts), causes.filter(([n]) => n > 0).map((it) => plural(...it)).join(", ") || "no failures");
}

function slowestTile({ attempts, groups }) {
  const latest = [...new Map(attempts.filter((it) => it.slowest).map((it) => [it.group, it])).values()];
  if (latest.length === 0) return null;
  const { slowest, group } = latest.sort((a, b) => b.slowest.lag_s - a.slowest.lag_s)[0];
  return tile("Slowest rank", [slowest.rank, groups.length > 1 && quiet(` of group ${group}`)],
    `by ${duration(slowest.lag_s)} per ${slowest.unit}`, `slower ${percent(slowest.share)} of the time`);
}

const timeTile = (run) => tile(...timeNotes(run, totalSeconds(run)), run.calls.length > 1 && "not counting pauses");

function tiles(run) {
  if (run.kind === "job") return [tile("Replicas", count(run.groups.length)), restartsTile(run), timeTile(run)];
  const hasReported = run.attempts.some((it) => it.last_result != null);
  const iteration = hasReported ? tile("Iteration", count(run.iterations)) : tile("Iteration", "–", "no reports");
  return [metricTile(run), iteration, usefulTile(run), restartsTile(run), slowestTile(run), timeTile(run)];
}

/** Names every metric whose latest value is NaN or infinite. */
function divergence(metrics) {
  const broken = Object.entries(metrics).filter(([, it]) => isNotFinite(it)).map(([name, it]) => `${name} is ${it}`);
  return broken.length > 0 && notice("bad", h("strong", null, "Not finite: "), `${broken.join(", ")}.`);
}

export class TrainingPage {
  constructor({ name, kind }) {
    this.name = name;
    this.heading = h("div", { class: "stack" });
    this.tiles = h("div", { class: "tiles" });
    this.divergence = h("div");
    this.stalls = new Stalls();
    this.timeline = new Timeline();
    this.wallClock = new WallClock();
    this.lags = new Lags();
    this.filter = new Filter("Filter metrics", "Filter metrics by name");
    this.logScale = toggle("log", "Log scale");
    this.charts = new MetricCharts(name, 190, "Use the filter to find one.");
    this.metrics = h("div", { class: "stack" }, h("div", { class: "row" }, this.filter.elements, this.logScale), this.charts.element);
    this.errors = new Errors("time", (place) => h("span", { class: "chip" }, place));
    this.table = new Table({ label: "Generations", sortSetting: "sort", rowsMax: 8 });
    this.checkpoints = new Checkpoints();
    this.config = h("div");
    this.logs = new Logs(name);
    this.element = h("div", { class: "stack" },
      this.heading, this.stalls.element, this.divergence, this.tiles, this.errors.element,
      card("Timeline", this.timeline.legend, this.timeline.element),
      h("div", { class: "side-by-side" }, this.wallClock.element, this.lags.element), this.metrics,
      card("Generations", null, this.table.element),
      kind !== "job" && h("div", { class: "halves" }, this.checkpoints.element, card("Configuration", null, this.config)),
      this.logs.element);
  }

  async load() {
    this.run = await askRun(this.name);
  }

  async draw() {
    const { run } = this;
    showHeading(this.heading, run);
    if (changed(this, [run, location.hash, colour("text")])) {
      show(this.tiles, run, tiles);
      show(this.divergence, run.metrics, divergence);
      for (const part of [this.stalls, this.timeline, this.wallClock, this.lags]) part.draw(run);
      this.errors.draw(run.errors);
      this.table.draw(attemptColumns(run), run.attempts, { sort: "-started", ifEmpty: "No ranks have started yet.", looks: (it) => it.ended ?? run.now });
      this.checkpoints.draw(run.checkpoints, run.checkpoint_metric ?? run.main_metric, run.checkpoint_mode);
      show(this.config, configFacts(run.config), (entries) => (entries.length ? facts(entries) : quiet("None was given.")));
      this.metrics.hidden = run.metric_names.length === 0;
    }
    const [names, isLog] = [this.filter.apply(METRIC_COLUMNS, run.metric_names), this.logScale.sync()];
    await drawIfChanged(this.charts, [run, names, isLog, colour("text")], () => this.charts.draw(names, null, isLog));
    await this.logs.draw(run.groups.flatMap(({ group, label, logs }) => logs.map((name) => [group, name, `${label}, ${name}`])));
  }
}
