// A slice plot for each parameter: its value against the trial's last value of the metric.

import { Chart } from "./chart.js";
import { card, h, quiet, show } from "./dom.js";
import { count } from "./format.js";
import { toggle } from "./panels.js";
import { scaleOf } from "./scales.js";
import { POINTS_MAX, trialPoints } from "./sweep-charts.js";

const SLICE_PX = 210;
const SHOWN_AT_FIRST = 8;
const GOLDEN_RATIO = 0.618034;

export class Slices {
  constructor() {
    Object.assign(this, { note: quiet(), list: h("div", { class: "slices" }), charts: new Map() });
    this.showAll = toggle("slices", "Show all");
    this.element = card(["Slices", this.note], this.showAll, this.list);
  }

  draw(view) {
    const { parameters } = view.columns;
    const shown = this.showAll.sync() ? parameters : parameters.slice(0, SHOWN_AT_FIRST);
    this.element.hidden = parameters.length === 0 || view.metric == null;
    this.showAll.hidden = parameters.length <= SHOWN_AT_FIRST;
    this.note.textContent = [
      `${view.metric} against ${shown.length < parameters.length ? `${shown.length} of ${parameters.length} parameters` : "each parameter"}`,
      view.ranked.length > POINTS_MAX && `${count(POINTS_MAX)} of ${count(view.ranked.length)} trials`,
    ].filter(Boolean).join("; ");
    show(this.list, shown.map((it) => it.label), (labels) => {
      const chartOf = (label) => this.charts.get(label) ?? new Chart(`Slice of ${label}`, SLICE_PX, `zoom-slice-${label}`);
      this.charts = new Map(labels.map((label) => [label, chartOf(label)]));
      return [...this.charts].map(([label, chart]) => h("div", null, h("h3", null, label), chart.element));
    });
    for (const parameter of shown) drawSlice(this.charts.get(parameter.label), view, parameter);
  }
}

function drawSlice(chart, view, parameter) {
  const scale = scaleOf(view.all.map(parameter.read));
  // Points of one category are fanned out, each always to the same side.
  const fan = (row) => (scale.categories ? ((Number(row.id) * GOLDEN_RATIO) % 1) * 0.4 - 0.2 : 0);
  const xOf = (row) => {
    const place = scale.place(parameter.read(row));
    return place == null ? null : place + fan(row);
  };
  chart.draw(trialPoints(view, xOf), {
    x: { isLog: scale.isLog, categories: scale.labels }, y: { isLog: view.isLog },
    subject: view.metric, ifEmpty: view.ifEmpty,
  });
}
