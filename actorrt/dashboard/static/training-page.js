// One training run, launched script or job.

import { askRun } from "./api.js";
import { bar, card, changed, drawIfChanged, facts, h, pill, quiet, show, tile } from "./dom.js";
import { Filter } from "./filter.js";
import { clock, colour, count, duration, percent, plural, value } from "./format.js";
import { Checkpoints, Errors, Logs, MetricCharts, configFacts, showHeading, timeNotes, toggle } from "./panels.js";
import { Table, field } from "./table.js";
import { Timeline, legend } from "./timeline.js";

const METRIC_COLUMNS = [{ key: "name", label: "name", read: (name) => name }];

function attemptColumns({ groups, now }) {
  const labels = new Map(groups.map((it) => [it.group, it.label]));
  const seconds = (it) => (it.ended ?? now) - it.started;
  return [
    field("group", "Group", 100, { cell: (it) => labels.get(it.group) }),
    field("generation", "Generation", 96, { isNumeric: true }),
    field("ranks", "Ranks", 70, { isNumeric: true }),
    field("from_iteration", "From iteration", 130, { isNumeric: true }),
    field("started", "Started", 90, { isNumeric: true, cell: (it) => clock(it.started) }),
    { key: "seconds", label: "Time", width: 96, isNumeric: true, read: seconds, cell: (it) => duration(seconds(it)) },
    { key: "slowest", label: "Slowest rank", width: 130, read: (it) => it.slowest?.lag_s,
      cell: ({ slowest }) => slowest && [slowest.rank, quiet(` by ${duration(slowest.lag_s)}`)] },
    field("ending", "State", 124, { cell: (it) => pill(it.ending ?? "running") }),
    { key: "rank", label: "In rank", width: 76, isNumeric: true, read: (it) => it.failure?.rank },
    { key: "cause", label: "Cause", width: 240, grows: 6, read: (it) => it.failure?.summary },
  ];
}

function tiles(run) {
  const shares = run.groups.map((it) => it.useful_share).filter((it) => it != null);
  const useful = shares.length ? shares.reduce((sum, it) => sum + it) / shares.length : null;
  const latest = [...new Map(run.attempts.filter((it) => it.slowest).map((it) => [it.group, it])).values()];
  const { slowest, group } = latest.sort((a, b) => b.slowest.lag_s - a.slowest.lag_s)[0] ?? {};
  const ended = (...endings) => run.attempts.filter((it) => endings.includes(it.ending)).length;
  const restarts = tile("Restarts", count(run.restarts), `${plural(ended("failed", "lost"), "failure")}, ${plural(ended("resized"), "resize")}`);
  if (run.kind === "job") return [tile("Replicas", count(run.groups.length)), restarts, tile(...timeNotes(run))];
  return [
    tile("Iteration", count(run.iterations), Object.entries(run.metrics).map(([name, it]) => `${name} ${value(it)}`).join(" · ")),
    tile("Useful time", percent(useful), bar([["good", useful]]), "led to results that still count"),
    restarts,
    tile("Slowest rank", slowest ? [slowest.rank, run.groups.length > 1 && quiet(` of group ${group}`)] : "–",
      slowest ? `works ${duration(slowest.lag_s)} longer per ${slowest.unit}` : "needs several ranks that report",
      slowest && `clearly slower ${percent(slowest.share)} of the time, on node ${slowest.node_id}`),
    tile(...timeNotes(run)),
  ];
}

export class TrainingPage {
  constructor({ name, kind }) {
    this.name = name;
    this.heading = h("div", { class: "stack" });
    this.tiles = h("div", { class: "tiles" });
    this.timeline = new Timeline();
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
      this.heading, this.tiles, card("Timeline", legend(), this.timeline.element), this.errors.element, this.metrics,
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
      this.timeline.draw(run);
      this.errors.draw(run.errors);
      this.table.draw(attemptColumns(run), run.attempts, { sort: "-started", ifEmpty: "No ranks have started yet.", looks: (it) => it.ended ?? run.now });
      this.checkpoints.draw(run.checkpoints, run.metric_names[0]);
      show(this.config, configFacts(run.config), (entries) => (entries.length ? facts(entries) : quiet("None was given.")));
      this.metrics.hidden = run.metric_names.length === 0;
    }
    const [names, isLog] = [this.filter.apply(METRIC_COLUMNS, run.metric_names), this.logScale.sync()];
    await drawIfChanged(this.charts, [run, names, isLog, colour("text")], () => this.charts.draw(names, null, isLog));
    await this.logs.draw(run.groups.flatMap(({ group, label, logs }) => logs.map((name) => [group, name, `${label}, ${name}`])));
  }
}
