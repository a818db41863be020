// One sweep. The filter applies to the table and to every chart.

import { askCurves, askRun, snapshot } from "./api.js";
import { Chart } from "./chart.js";
import { card, changed, chooser, h, quiet, show, tile } from "./dom.js";
import { Filter } from "./filter.js";
import { DISTINCT, colour, count, plural, value } from "./format.js";
import { Lineage } from "./lineage.js";
import { Errors, showHeading, statusBar, statusWords, timeNotes, toggle, trialCount, trialLink } from "./panels.js";
import { LINES_MAX, Parallel } from "./parallel.js";
import * as route from "./route.js";
import { drawAgainst, drawCurves, drawProgress } from "./sweep-charts.js";
import { Table } from "./table.js";
import { TrialDrawer } from "./trial-drawer.js";
import { Trials, rank } from "./trials.js";

const FRONT_LINKS_MAX = 4;
const CHART_PX = 236;
const CURVES_OF_TABLE = 50;
const CURVES_OF_RUNNING = 30;
const PICKS_MAX = 50;
const AXES_MAX = 12;
const AXES_BESIDE_MAX = 7; // More get a row of their own.

const pickedIds = () => (route.get("pick") ?? "").split(",").filter(Boolean).slice(0, PICKS_MAX);

function pick({ id }) {
  const ids = pickedIds();
  route.set({ pick: (ids.includes(id) ? ids.filter((it) => it !== id) : [...ids, id]).join(",") });
}

export class SweepPage {
  constructor({ name }) {
    this.name = name;
    this.trials = new Trials(name);
    this.filter = new Filter("Filter trials", "Filter, such as: lr<0.01 status=error");
    this.table = new Table({
      label: "Trials", sortSetting: "sort", idOf: (row) => row.id, onPick: pick,
      onOpen: (row) => (route.get("trial") ? route.set : route.go)({ trial: row.id }),
    });
    this.choosers = {
      metric: chooser("Metric", (metric) => route.set({ metric, mode: null })),
      mode: chooser("Direction", (mode) => route.set({ mode })),
      x: chooser("Horizontal axis", (x) => route.set({ x })),
      parameter: chooser("Parameter", (parameter) => route.set({ parameter })),
    };
    this.logScale = toggle("log", "Log scale");
    this.curves = new Chart("Learning curves", CHART_PX);
    this.progress = new Chart("Best so far", CHART_PX);
    this.against = new Chart("Parameter against metric", CHART_PX);
    this.parallel = new Parallel(CHART_PX, this.filter);
    this.lineage = new Lineage();
    this.errors = new Errors("trial", trialLink);
    this.drawer = new TrialDrawer(name, () => this.table.element.focus({ preventScroll: true }));
    this.notes = { curves: quiet(), parallel: quiet(), lineage: quiet(), table: quiet() };
    this.heading = h("div", { class: "stack" });
    this.tiles = h("div", { class: "tiles" });
    this.lineageCard = card(["Lineage", this.notes.lineage], null, this.lineage.element);
    this.charts = h("div", { class: "thirds" },
      card(["Learning curves", this.notes.curves], this.choosers.x, this.curves.element),
      card(["Best so far", quiet("and the better trials' last values")], null, this.progress.element),
      card(["Parallel coordinates", this.notes.parallel], null, this.parallel.element),
      card("Parameter against metric", this.choosers.parameter, this.against.element));
    this.element = h("div", { class: "stack" },
      this.heading, this.tiles,
      h("div", { class: "row" }, this.filter.elements, this.choosers.metric, this.choosers.mode, this.logScale),
      this.charts, this.lineageCard, this.errors.element, card(["Trials", this.notes.table], null, this.table.element), this.drawer.element);
  }

  async load() {
    [this.run] = await Promise.all([askRun(this.name), this.trials.load()]);
  }

  async draw() {
    if (changed(this, [this.trials.cursor, this.run.state, this.run.updated, location.hash, colour("text")])) {
      this.view = this.survey();
      this.drawFrame(this.view);
      this.drawTable(this.view);
      this.drawCharts(this.view);
      this.hasCurves = false;
    }
    await Promise.all([this.hasCurves || this.drawCurves(this.view), this.drawer.draw(this.view)]);
  }

  survey() {
    const { run, trials } = this;
    const metrics = [...new Set([...trials.metricNames, ...run.metric_names])];
    const objectives = new Map(run.objectives ? Object.entries(run.objectives) : [[run.metric, run.mode]]);
    const metric = metrics.find((it) => route.names("metric", it)) ?? [...objectives.keys()].find((it) => metrics.includes(it)) ?? metrics[0];
    const guess = /acc|score|reward|auc|f1|return/i.test(metric) ? "max" : "min";
    const mode = ["min", "max"].find((it) => it === route.get("mode")) ?? objectives.get(metric) ?? guess;
    const columns = trials.columns(metric);
    const read = columns.main?.read ?? (() => undefined);
    const passing = this.filter.apply(columns.all, trials.rows);
    return {
      run, metrics, metric, mode, columns, read, passing, all: trials.rows, parameters: columns.parameters,
      ranked: rank(passing, read, mode), chosen: trials.find(route.get("trial")), isLog: this.logScale.sync(),
      picks: new Map(pickedIds().filter((id) => trials.find(id)?.id === id).map((id, place) => [id, DISTINCT[place % DISTINCT.length]])),
      ifEmpty: passing.length < trials.rows.length ? "No trial with results matches the filter."
        : metric != null ? `No trial's last report has a finite ${metric}.` : "No results yet.",
    };
  }

  drawFrame({ run, metrics, metric, mode, parameters }) {
    const { best, errors } = run;
    const failed = run.trials.ERROR;
    showHeading(this.heading, run);
    show(this.tiles, [run.trials, best, run.pareto, run.updated, errors.length, parameters.length], () => [
      tile("Trials", [count(trialCount(run))], statusBar(run), statusWords(run)),
      run.pareto?.length ? tile("Pareto front", plural(run.pareto.length, "trial"), Object.keys(run.objectives).join(" against "),
        h("span", { class: "row" }, run.pareto.slice(0, FRONT_LINKS_MAX).map((id) => trialLink(id, id)))) :
      tile(run.metric ? `Best ${run.metric}` : "Best", best ? value(best.value, 5) : "–",
        best ? trialLink(best.id, `trial ${best.id}`) : run.why_no_best ?? "the sweep has no metric and mode",
        best && parameters.filter((it) => Object.hasOwn(best.config, it.label))
          .map((it) => `${it.label} ${value(best.config[it.label] ?? "None", 3)}`).join(" · ")),
      tile(...timeNotes(run), plural(run.reports, "report")),
      tile("Failed", count(failed), failed ? plural(errors.length, "cause") : "no errors", failed > 0 && `${errors[0].type}: ${errors[0].message}`),
    ]);
    this.choosers.metric.set(metrics.map((it) => [it, it]), metric);
    this.choosers.mode.set(metric ? [["min", "lower is better"], ["max", "higher is better"]] : [], mode);
    this.choosers.x.set([["iteration", "by iteration"], ["seconds", "by time"]], route.get("x") === "seconds" ? "seconds" : "iteration");
    this.errors.draw(errors);
  }

  drawTable({ columns, passing, all, mode, chosen, picks }) {
    columns.shown[0].cell = (row) => h("span", { class: "row" },
      h("input", { type: "checkbox", tabindex: -1, "aria-label": `Compare trial ${row.id}`, checked: picks.has(row.id),
        onchange: () => pick(row), style: picks.has(row.id) ? { "accent-color": picks.get(row.id) } : {} }),
      h("span", { class: "mono" }, row.id));
    this.table.draw(columns.shown, passing, {
      sort: columns.main ? (mode === "max" ? "-" : "") + columns.main.key : "id", chosen: chosen?.id,
      looks: (row) => picks.get(row.id), ifEmpty: all.length ? "No trial matches the filter." : "No trials yet.",
    });
    this.notes.table.textContent = passing.length < all.length ? `${count(passing.length)} of ${count(all.length)}` : count(all.length);
  }

  drawCharts(view) {
    const { run, columns, parameters, ranked, all, chosen, read, isLog } = view;
    const parameter = parameters.find((it) => route.names("parameter", it.label)) ?? parameters[0];
    this.choosers.parameter.set(parameters.map((it) => [it.label, it.label]), parameter?.label);
    // With nothing to draw, the errors say more.
    this.charts.hidden = view.metric == null && (run.state !== "running" || run.errors.length > 0);
    this.charts.classList.toggle("many-axes", parameters.length > AXES_BESIDE_MAX);
    drawProgress(this.progress, view);
    drawAgainst(this.against, view, parameter);
    const axes = columns.main ? [...parameters.slice(0, AXES_MAX), columns.main] : [];
    this.parallel.draw({ columns: axes, all: all.filter((row) => row.status !== "ERROR"), ranked, chosen, isLog });
    this.notes.parallel.textContent =
      `${ranked.length > LINES_MAX ? `${LINES_MAX} of ${count(ranked.length)} trials; ` : ""}drag along an axis to filter`;
    this.lineageCard.hidden = run.exploits.length === 0;
    if (run.exploits.length) {
      const traced = chosen ?? ranked[0];
      this.notes.lineage.textContent = `by iteration${traced ? `; the line leads to trial ${traced.id}` : ""}`;
      this.lineage.draw({ rows: [...new Set([...ranked, ...all])], exploits: run.exploits, chosen: traced, read });
    }
  }

  async drawCurves(view) {
    const { metric, chosen, picks, passing } = view;
    const running = passing.filter((row) => row.status === "RUNNING").slice(0, CURVES_OF_RUNNING);
    const wanted = [chosen, ...[...picks.keys()].map((id) => this.trials.find(id)), ...this.table.rows.slice(0, CURVES_OF_TABLE), ...running];
    const rows = [...new Set(wanted.filter((row) => row?.iterations))];
    const curves = metric != null && rows.length ? (await askCurves(this.name, [metric], rows.map((row) => row.id)))[metric] : {};
    drawCurves(this.curves, view, rows, curves);
    const which = snapshot ? `of the ${CURVES_OF_TABLE} best` : `the table's first ${CURVES_OF_TABLE}${running.length ? ", and those running" : ""}`;
    this.notes.curves.textContent = passing.length > CURVES_OF_TABLE ? which : "";
    this.hasCurves = true;
  }
}
