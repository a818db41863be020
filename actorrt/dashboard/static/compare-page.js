// Several runs side by side: their curves overlaid, their results, and what differs in what they were given.

import { Refusal, ask, askCurves } from "./api.js";
import { Chart } from "./chart.js";
import { card, chooser, drawIfChanged, empty, h, pill, quiet, show, swatches } from "./dom.js";
import { Filter } from "./filter.js";
import { colour, digitsFor, duration, isNumber, plural, value } from "./format.js";
import { toggle } from "./panels.js";
import * as route from "./route.js";
import { figure, progress } from "./run-cells.js";
import { colourOf, linkWithPicks, pickedNames, picksLegend } from "./run-picks.js";

const CHARTS_MAX = 12;
const CHART_PX = 230;
const NAME_COLUMNS = [{ key: "name", label: "name", read: (name) => name }];
const TITLES = { config: "Config", inputs: "Other inputs", code: "Code", libraries: "Libraries" };
const X_AXES = { iteration: { isWhole: true }, seconds: { isTime: true, format: (it) => (it < 0 ? "" : duration(it)) } };

const union = (lists) => [...new Set(lists.flat())];
const entryOf = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);

/** Whose curves stand for a run: a sweep's are those of its best trial. */
const curveOwner = (run) => (run.kind === "sweep" ? run.best?.id : "run");
const curveLabel = (run) => (run.best ? `${run.name}, trial ${run.best.id}` : run.name);

export class ComparePage {
  constructor() {
    this.curves = new Map(); // By run.
    this.charts = new Map(); // By metric.
    this.filter = new Filter("Filter metrics", "Filter metrics by name");
    this.xAxis = chooser("Horizontal axis", (x) => route.set({ x }));
    this.logScale = toggle("log", "Log scale");
    this.heading = h("div", { class: "row picks" });
    this.problem = h("div", { class: "card" });
    this.plots = h("div", { class: "many" });
    this.table = h("div", { class: "stack" });
    this.body = h("div", { class: "stack" },
      h("div", { class: "row" }, this.filter.elements, this.xAxis, this.logScale), this.plots, card("Results and differences", null, this.table));
    this.element = h("div", { class: "stack" }, this.heading, this.problem, this.body);
  }

  /** A refusal is shown below the heading, so that a run that is gone can be dropped. */
  async load() {
    const names = pickedNames();
    try {
      this.answer = names.length < 2 ? { problem: "Pick at least two runs." } : await ask("comparison", names.map((it) => ["run", it]));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.answer = { problem: error.message };
    }
  }

  async draw() {
    const { runs, problem } = this.answer;
    show(this.heading, pickedNames(), (names) =>
      [h("h1", null, "Comparison"), picksLegend(names), h("a", { href: linkWithPicks("") }, "Pick other runs")]);
    show(this.problem, problem ?? null, () => problem && empty("Nothing to compare", problem));
    this.body.hidden = Boolean(problem);
    if (problem) return;
    show(this.table, this.answer, () => [sideBySide(this.answer), notes(this.answer)]);
    const metrics = this.filter.apply(NAME_COLUMNS, metricsOf(runs));
    const xName = route.get("x") === "seconds" ? "seconds" : "iteration";
    const isLog = this.logScale.sync();
    this.xAxis.set([["iteration", "by iteration"], ["seconds", "by time"]], xName);
    await drawIfChanged(this, [runs, metrics, xName, isLog, colour("text")], () => this.drawCharts(runs, metrics, xName, isLog));
  }

  async drawCharts(runs, metrics, xName, isLog) {
    const shown = metrics.slice(0, CHARTS_MAX);
    const drawn = runs.filter(curveOwner);
    const curves = await Promise.all(drawn.map((run) => this.curvesOf(run, shown)));
    show(this.plots, metrics, () => {
      this.charts = new Map(shown.map((metric) => [metric, new Chart(metric, CHART_PX)]));
      const more = metrics.length - shown.length;
      return [
        [...this.charts].map(([metric, chart]) => card(metric, null, chart.element)),
        more > 0 && quiet(`${plural(more, "more metric")} not drawn. Use the filter to find one.`),
        metrics.length === 0 && quiet("There is no such metric to draw."),
      ];
    });
    for (const [metric, chart] of this.charts) {
      const series = drawn.map((run, place) => lineOf(run, entryOf(curves[place], metric)?.[curveOwner(run)], xName));
      chart.draw(series.filter(Boolean), { x: X_AXES[xName], y: { isLog } });
    }
  }

  /** Asks only for a run that has changed. */
  async curvesOf(run, metrics) {
    const wanted = metrics.filter((it) => run.metric_names.includes(it));
    const version = JSON.stringify([run, wanted]);
    if (this.curves.get(run.name)?.version !== version) {
      this.curves.set(run.name, { version, curves: await askCurves(run.name, wanted, run.best ? [run.best.id] : []) });
    }
    return this.curves.get(run.name).curves;
  }
}

/** The runs' own main metrics come first. */
function metricsOf(runs) {
  const drawn = runs.filter(curveOwner);
  const all = union(drawn.map((run) => run.metric_names));
  return union([drawn.map((run) => run.metric ?? run.main_metric).filter((it) => all.includes(it)), all]);
}

function lineOf(run, curve, xName) {
  const tip = (index) => `${curveLabel(run)}\n${value(curve.value[index], 6)} at iteration ${curve.iteration[index]}`;
  return curve && { x: curve[xName], y: curve.value, colour: colourOf(run.name), label: curveLabel(run), width: 2, tip };
}

function sideBySide({ runs, differences }) {
  const row = ([name, cells]) => h("tr", null, h("th", { scope: "row" }, name), cells.map((cell) => h("td", null, cell)));
  const section = (title, rows) => rows.length > 0 &&
    h("tbody", null, h("tr", null, h("th", { scope: "rowgroup", colspan: runs.length + 1 }, title)), rows.map(row));
  const heads = swatches(runs.map((run) => [colourOf(run.name), run.name])).map((it) => h("th", { scope: "col" }, it));
  const bestConfigs = valueRows(runs.map((run) => run.best?.config));
  return h("div", { class: "side-by-side", tabindex: 0 }, h("table", null,
    h("thead", null, h("tr", null, h("td"), heads)),
    h("tbody", null,
      row(["State", runs.map((run) => [pill(run.state), quiet(" ", run.kind)])]),
      row(["Progress", runs.map(progress)])),
    section(runs.some((run) => run.best) ? "Last results; of a sweep, its best trial's" : "Last results", valueRows(runs.map((run) => run.metrics))),
    section("Best trial's config", bestConfigs),
    Object.entries(TITLES).map(([key, title]) => section(`${title} that ${key.endsWith("s") ? "differ" : "differs"}`, differenceRows(differences[key])))));
}

/** A row for each name that any of these objects has. */
function valueRows(objects) {
  return union(objects.map((it) => Object.keys(it ?? {}))).map((name) => {
    const values = objects.map((it) => entryOf(it, name));
    const digits = digitsFor(values.filter(isNumber), 4);
    return [name, values.map((it) => (it === undefined ? quiet("-") : figure(it ?? "None", digits)))];
  });
}

/** A value that differs from the first run's is marked. */
const differenceRows = (entries) => Object.entries(entries ?? {}).map(([name, texts]) =>
  [name, texts.map((text, place) => h(place > 0 && text !== texts[0] ? "mark" : "span", { class: "mono" }, text))]);

function notes({ runs, differences }) {
  const same = Object.keys(TITLES).filter((key) => differences[key] && Object.keys(differences[key]).length === 0);
  return [
    same.length > 0 && `No difference in: ${same.map((key) => TITLES[key].toLowerCase()).join(", ")}.`,
    ...runs.filter((run) => !curveOwner(run)).map((run) => `${run.name} has no single best trial, so no curve is drawn for it.`),
    ...runs.flatMap((run) => run.notes.map((note) => `${run.name} ${note}.`)),
  ].map((text) => text && h("p", { class: "quiet" }, text));
}
