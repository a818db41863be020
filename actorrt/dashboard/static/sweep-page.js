// One sweep. The filter applies to the table and to every chart of trials.

import { askCurves, askRun, snapshot } from "./api.js";
import { Chart } from "./chart.js";
import { card, changed, chooser, h, quiet, show } from "./dom.js";
import { Filter } from "./filter.js";
import { colour, count, isNotFinite, plural } from "./format.js";
import { Importances } from "./importances.js";
import { Lineage } from "./lineage.js";
import { Errors, showHeading, toggle, trialLink } from "./panels.js";
import { LINES_MAX, Parallel } from "./parallel.js";
import { Pareto } from "./pareto.js";
import { PicksLegend, pickCell, pickedRows, togglePick } from "./picks.js";
import * as route from "./route.js";
import { Slices } from "./slices.js";
import { drawCurves, drawPopulationProgress, drawProgress } from "./sweep-charts.js";
import { sweepTiles } from "./sweep-tiles.js";
import { Table } from "./table.js";
import { TrialDrawer } from "./trial-drawer.js";
import { Trials, hasFailed, rank, secondsOf } from "./trials.js";

const CHART_PX = 236;
const CURVES_OF_TABLE = 50;
const CURVES_OF_RUNNING = 30;
const CURVES_NOT_FINITE = 10;
const AXES_BESIDE_MAX = 6; // More get a row of their own.
const DIRECTIONS = [["min", "lower is better"], ["max", "higher is better"]];
// Asked to sort by any other column than these, the table puts failed trials last.
const ORDERS_WITH_FAILED = ["id", "status", "error", "failure"];

export class SweepPage {
  constructor({ name }) {
    this.name = name;
    this.trials = new Trials(name);
    this.filter = new Filter("Filter trials", "Filter, such as: lr<0.01 and status=failed");
    this.table = new Table({
      label: "Trials", sortSetting: "sort", idOf: (row) => row.id, onPick: togglePick,
      onOpen: (row) => (route.get("trial") ? route.set : route.go)({ trial: row.id }),
    });
    this.choosers = {
      metric: chooser("Metric", (metric) => route.set({ metric, mode: null })),
      mode: chooser("Direction", (mode) => route.set({ mode })),
      x: chooser("Horizontal axis", (x) => route.set({ x })),
    };
    this.logScale = toggle("log", "Log scale");
    this.curves = new Chart("Learning curves", CHART_PX, "zoom-curves");
    this.progress = new Chart("Best so far", CHART_PX, "zoom-best");
    this.pareto = new Pareto(CHART_PX);
    this.parallel = new Parallel(CHART_PX, this.filter);
    this.importances = new Importances(name);
    this.slices = new Slices();
    this.lineage = new Lineage();
    this.legend = new PicksLegend();
    this.errors = new Errors("trial", trialLink);
    this.drawer = new TrialDrawer(name, () => this.table.element.focus({ preventScroll: true }));
    this.element = this.build();
  }

  /** Whatever appears or grows while a sweep runs comes after the table, so that it does not push the rows. */
  build() {
    this.notes = { curves: quiet(), progress: h("span"), parallel: quiet(), table: quiet() };
    this.heading = h("div", { class: "stack" });
    this.tiles = h("div", { class: "tiles" });
    this.progressCard = card(this.notes.progress, null, this.progress.element);
    this.parallelCard = card(["Parallel coordinates", this.notes.parallel], null, this.parallel.element);
    this.charts = h("div", { class: "sweep-charts" },
      card(["Learning curves", this.notes.curves], this.choosers.x, this.curves.element),
      this.progressCard, this.pareto.element, this.parallelCard, this.importances.element);
    return h("div", { class: "stack sweep" },
      this.heading, this.tiles,
      h("div", { class: "row" }, this.filter.elements, this.choosers.metric, this.choosers.mode, this.logScale),
      this.charts, this.lineage.element,
      card(["Trials", this.notes.table], this.legend.element, this.table.element),
      this.errors.element, this.slices.element, this.drawer.element);
  }

  async load() {
    [this.run] = await Promise.all([askRun(this.name), this.trials.load()]);
  }

  async draw() {
    const { run } = this;
    const isNew = changed(this, [this.trials.cursor, run.state, run.updated, location.hash, colour("text")]);
    if (isNew) this.view = this.survey();
    // Times go on even when nothing has been reported.
    const view = Object.assign(this.view, { run });
    this.drawFrame(view);
    if (isNew) {
      this.drawTable(view);
      this.drawCharts(view);
      this.hasCurves = false;
    } else this.table.drawRows();
    await Promise.all([this.hasCurves || this.drawCurves(view), this.drawer.draw(view)]);
    if (!this.importances.element.hidden) await this.importances.draw(view);
  }

  /** The metric in the address, or else the sweep's own. Only the user or an objective gives it a direction. */
  goal() {
    const { run, trials } = this;
    const metrics = [...new Set([...trials.metricNames, ...run.metric_names])];
    const objectives = new Map(run.objectives ? Object.entries(run.objectives) : [[run.metric, run.mode]]);
    const metric = metrics.find((it) => route.names("metric", it)) ?? [...objectives.keys()].find((it) => metrics.includes(it)) ?? metrics[0];
    const mode = ["min", "max"].find((it) => it === route.get("mode")) ?? objectives.get(metric) ?? null;
    return { metrics, metric, mode, isObjective: objectives.has(metric) };
  }

  survey() {
    const { run, trials } = this;
    const goal = this.goal();
    const columns = trials.columns(run, goal.metric, () => this.run.now);
    const read = columns.main?.read ?? (() => undefined);
    const passing = this.filter.apply(columns.all, trials.rows);
    let ifEmpty = goal.metric == null ? "No results yet." : `No trial has a finite ${goal.metric}.`;
    if (passing.length < trials.rows.length) ifEmpty = "No trial with results matches the filter.";
    return {
      ...goal, run, columns, read, passing, ifEmpty, all: trials.rows, isLog: this.logScale.sync(),
      ranked: rank(passing, read, goal.mode),
      notNumbers: passing.filter((row) => read(row) === "NaN" && !hasFailed(row)),
      notFinite: trials.rows.map(read).filter(isNotFinite),
      chosen: trials.find(route.get("trial")), picks: pickedRows(trials),
    };
  }

  drawFrame(view) {
    const { run, metrics, metric, mode, isObjective } = view;
    showHeading(this.heading, run);
    const figures = [run.trials, run.planned, run.best, run.pareto, run.now, run.updated, metric, view.notFinite.length];
    show(this.tiles, figures, () => sweepTiles(view));
    this.choosers.metric.set(metrics.map((it) => [it, it]), metric);
    const directions = isObjective ? DIRECTIONS : [["", "no direction"], ...DIRECTIONS];
    this.choosers.mode.set(metric == null ? [] : directions, mode ?? "");
    this.choosers.x.set([["iteration", "by iteration"], ["seconds", "by time"]], route.get("x") === "seconds" ? "seconds" : "iteration");
    this.errors.draw(run.errors);
  }

  drawTable({ columns, passing, all, mode, chosen, picks }) {
    columns.shown[0].cell = (row) => pickCell(row, picks.get(row));
    const askedOrder = route.get("sort")?.replace(/^-/, "");
    this.table.draw(columns.shown, passing, {
      sort: columns.main && mode ? (mode === "max" ? "-" : "") + columns.main.key : "id", chosen: chosen?.id,
      goesLast: ORDERS_WITH_FAILED.includes(askedOrder) ? null : hasFailed,
      looks: (row) => [picks.get(row), secondsOf(row, this.run.now)],
      ifEmpty: all.length ? this.filter.ifEmpty("trial") : "No trials yet.",
    });
    const shownCount = passing.length < all.length ? `${count(passing.length)} of ${count(all.length)}` : count(all.length);
    const hidden = columns.hiddenCount ? `; ${plural(columns.hiddenCount, "more metric")} can be chosen above` : "";
    this.notes.table.textContent = shownCount + hidden;
    this.legend.draw(picks);
  }

  drawCharts(view) {
    const { run, columns, ranked } = view;
    const isPopulation = run.exploits.length > 0;
    // With nothing to draw, the errors say more.
    this.charts.hidden = view.metric == null && (run.state !== "running" || run.errors.length > 0);
    this.progressCard.hidden = Boolean(run.objectives);
    this.pareto.element.hidden = !run.objectives;
    this.importances.element.hidden = isPopulation;
    const hasOwnRow = isPopulation || columns.parameters.length > AXES_BESIDE_MAX;
    for (const element of [this.parallelCard, this.importances.element]) element.classList.toggle("wide", hasOwnRow);
    show(this.notes.progress, [view.mode, isPopulation], () => progressTitle(view.mode, isPopulation));
    if (run.objectives) this.pareto.draw(view);
    else if (!(isPopulation && view.mode)) drawProgress(this.progress, view);
    this.parallel.draw(view);
    const share = ranked.length > LINES_MAX ? `${LINES_MAX} of ${count(ranked.length)} trials; ` : "";
    this.notes.parallel.textContent = `${share}${plural(columns.parameters.length, "parameter")}; drag along an axis to filter`;
    this.lineage.draw(view);
    this.slices.draw(view);
  }

  async drawCurves(view) {
    const { run, metric, chosen, picks, passing, read } = view;
    const running = passing.filter((row) => row.status === "RUNNING").slice(0, CURVES_OF_RUNNING);
    const notFinite = passing.filter((row) => isNotFinite(read(row))).slice(0, CURVES_NOT_FINITE);
    const wanted = [chosen, ...picks.keys(), ...this.table.ordered.slice(0, CURVES_OF_TABLE), ...running, ...notFinite];
    const rows = [...new Set(wanted.filter((row) => row?.iterations))];
    const curves = metric != null && rows.length ? (await askCurves(this.name, [metric], rows.map((row) => row.id)))[metric] : {};
    drawCurves(this.curves, view, rows, curves);
    if (run.exploits.length && view.mode) drawPopulationProgress(this.progress, view, rows, curves);
    const which = [`the table's first ${CURVES_OF_TABLE}`, running.length && "running ones", notFinite.length && "some that are not finite"];
    const note = snapshot ? `of the ${CURVES_OF_TABLE} best` : which.filter(Boolean).join(", and ");
    this.notes.curves.textContent = passing.length > CURVES_OF_TABLE ? note : "";
    this.hasCurves = true;
  }
}

function progressTitle(mode, isPopulation) {
  if (!mode) return ["Last values", quiet("choose a direction to rank them")];
  return ["Best so far", quiet(isPopulation ? "in the surviving lines, by iteration" : "and the better trials' last values")];
}
