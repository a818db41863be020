// Two objectives against each other, with the trials of the Pareto front marked.

import { Chart } from "./chart.js";
import { card, chooser, quiet } from "./dom.js";
import { colour, isNumber } from "./format.js";
import * as route from "./route.js";
import { sample } from "./scales.js";
import { POINTS_MAX, markedPoints, points } from "./sweep-charts.js";
import { hasFailed } from "./trials.js";

const ARROWS = { min: "↓", max: "↑" };

export class Pareto {
  constructor(height) {
    Object.assign(this, { chart: new Chart("Pareto front", height, "zoom-front"), note: quiet() });
    this.against = chooser("Other objective", (against) => route.set({ against }));
    this.element = card(["Pareto front", this.note], this.against, this.chart.element);
  }

  /** The vertical axis is the chosen metric, if that is an objective. */
  draw(view) {
    const { objectives, pareto } = view.run;
    const names = Object.keys(objectives);
    const yName = names.includes(view.metric) ? view.metric : names[0];
    const others = names.filter((it) => it !== yName);
    const xName = others.find((it) => route.names("against", it)) ?? others[0];
    this.against.set(others.length > 1 ? others.map((it) => [it, `against ${it}`]) : [], xName);
    this.note.textContent = `${yName} ${ARROWS[objectives[yName]]} against ${xName} ${ARROWS[objectives[xName]]}`;

    const [xOf, read] = [xName, yName].map((name) => view.columns.metrics.find((it) => it.label === name)?.read ?? (() => null));
    const plotted = { ...view, metric: yName, read, tipColumns: view.columns.metrics.filter((it) => others.includes(it.label)) };
    const rows = view.passing.filter((row) => !hasFailed(row) && isNumber(xOf(row)) && isNumber(read(row)));
    const ids = new Set(pareto);
    const front = rows.filter((row) => ids.has(row.id)).sort((a, b) => xOf(a) - xOf(b));
    const rest = (isFeasible) => sample(rows.filter((row) => !ids.has(row.id) && (row.feasible !== false) === isFeasible), POINTS_MAX);
    const tone = colour(view.picks.size ? "quiet" : "accent");
    this.chart.draw([
      points(plotted, rest(false), xOf, { colour: colour("warn"), width: 0.5, label: "infeasible" }),
      points(plotted, rest(true), xOf, { colour: colour("faint"), label: "dominated" }),
      // With more objectives, the front is no line in this plane.
      ...(names.length === 2 ? [staircase(front.map(xOf), front.map(read), objectives[xName], tone)] : []),
      points(plotted, front, xOf, { colour: tone, width: 2.25, label: "on the front" }),
      ...markedPoints(plotted, xOf),
    ], { y: { isLog: view.isLog }, subject: [xName, yName], ifEmpty: `No trial has both ${yName} and ${xName}.` });
  }
}

/** The edge of what the front dominates. Each value holds on towards the worse end of x. */
function staircase(xs, ys, xMode, tone) {
  const y = xMode === "min" ? ys : ys.flatMap((it, index) => [it, ys[index + 1] ?? it]);
  const x = xMode === "min" ? xs : xs.flatMap((it) => [it, it]);
  return { kind: "steps", x, y, colour: tone, width: 1 };
}
