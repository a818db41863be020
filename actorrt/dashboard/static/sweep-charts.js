// The series of a sweep's plots. `view` is what the sweep's page has worked out for one drawing.

import { NOT_IN_REPORT, snapshot } from "./api.js";
import { colour, duration, gradeColour, isNumber, value } from "./format.js";
import * as route from "./route.js";
import { sample } from "./scales.js";
import { hasFailed } from "./trials.js";

export const POINTS_MAX = 2000; // In one plot. More would only cover each other.

const TIME_AXIS = { isTime: true, format: (it) => (it < 0 ? "" : duration(it)) };
const GRADES = 8;
const TIP_PARAMETERS_MAX = 8;
const openTrial = (row) => route.go({ trial: row.id });
const isBetter = (a, b, mode) => (mode === "max" ? a > b : a < b);

/** Without a direction, no trial is better than another, so all look alike. */
export const colourOf = (view, grade, alpha) => gradeColour(view.mode ? grade : 0, alpha);

function describe(view, row, figure = view.read(row), where = "") {
  const columns = [...(view.tipColumns ?? []), ...view.columns.parameters].filter((it) => it.read(row) != null);
  const lines = columns.slice(0, TIP_PARAMETERS_MAX).map((it) => `${it.label} = ${value(it.read(row))}`);
  if (columns.length > lines.length) lines.push(`and ${columns.length - lines.length} more: click to see all`);
  return [`Trial ${row.id}: ${view.metric} ${value(figure, 6)}${where}`, ...lines].join("\n");
}

/** One series, of those rows that have a place. */
export function points(view, rows, xOf, style) {
  const placed = rows.filter((row) => isNumber(xOf(row)) && view.read(row) != null);
  return {
    kind: "points", x: placed.map(xOf), y: placed.map(view.read), ...style,
    tip: (index) => describe(view, placed[index]), open: (index) => openTrial(placed[index]),
  };
}

/** The picked trials and the open one, which stand out in every plot. */
export function markedPoints(view, xOf) {
  const marks = [...view.picks, ...(view.chosen ? [[view.chosen, colour("text")]] : [])];
  return marks.map(([row, tone]) => points(view, [row], xOf, { colour: tone, width: 3.5 }));
}

/** Worst first, so that the best lie on top. */
export function trialPoints(view, xOf) {
  const rows = sample(view.ranked, POINTS_MAX);
  const graded = [...Array(GRADES).keys()].reverse().map((grade) => {
    const some = rows.slice(Math.ceil((grade * rows.length) / GRADES), Math.ceil(((grade + 1) * rows.length) / GRADES));
    return points(view, some, xOf, { colour: view.picks.size ? colour("faint") : colourOf(view, grade / GRADES, 0.8) });
  });
  return [points(view, sample(view.notNumbers, POINTS_MAX), xOf, { colour: colour("bad") }), ...graded, ...markedPoints(view, xOf)];
}

export function drawCurves(chart, view, rows, curves) {
  const xName = route.get("x") === "seconds" ? "seconds" : "iteration";
  const places = new Map(view.ranked.map((row, place) => [row, place]));
  const series = rows.filter((row) => curves[row.id]).map((row) => {
    const { iteration, value: y, [xName]: x } = curves[row.id];
    const tip = (index) => describe(view, row, y[index], ` at ${iteration[index]}`);
    return { x, y, ...curveStyle(view, row, places.get(row) ?? places.size), tip, open: () => openTrial(row) };
  });
  const x = xName === "seconds" ? TIME_AXIS : { isWhole: true };
  const ifEmpty = snapshot && rows.length && !series.length ? NOT_IN_REPORT : view.ifEmpty;
  chart.draw(series.sort((a, b) => a.order - b.order), { x, y: { isLog: view.isLog }, subject: view.metric, ifEmpty });
}

function curveStyle(view, row, place) {
  if (view.picks.has(row)) return { colour: view.picks.get(row), width: 2.25, order: 1, label: row.id };
  if (row === view.chosen) return { colour: colour("text"), width: 2.5, order: 2, label: row.id };
  if (view.picks.size || hasFailed(row)) return { colour: colour("faint"), width: 1, order: -place };
  if (!view.mode) return { colour: colourOf(view, 0, 0.55), width: 1, order: -place };
  const grade = place / (view.ranked.length || 1);
  return { colour: colourOf(view, grade, place < 5 ? 0.9 : 0.55), width: place ? 1 : 2.5, order: -place };
}

/** Each trial's last value by time and, where there is a direction, a line along the best so far. */
export function drawProgress(chart, view) {
  const xOf = (row) => (row.updated == null ? null : row.updated - view.run.started);
  const series = trialPoints(view, xOf);
  if (view.mode) {
    const finite = view.ranked.filter((row) => isNumber(view.read(row)));
    const line = bestSoFar(finite.map((row) => ({ x: xOf(row), y: view.read(row) })), view.mode);
    // A few trials that diverged would flatten the line.
    const betterHalf = finite.slice(0, Math.max(10, finite.length / 2));
    series.push({ ...line, frames: [...line.y, ...betterHalf.map(view.read)] });
  }
  chart.draw(series, { x: TIME_AXIS, y: { isLog: view.isLog }, subject: view.metric, ifEmpty: view.ifEmpty });
}

/** A population's trials all end together, so its progress is in their reports, not in their last values. */
export function drawPopulationProgress(chart, view, rows, curves) {
  const reports = rows.filter((row) => curves[row.id]).flatMap((row) => {
    const { iteration, value: values } = curves[row.id];
    return iteration.map((x, index) => ({ x, y: values[index] })).filter((it) => isNumber(it.y));
  });
  const line = bestSoFar(reports, view.mode);
  const tip = (index) => `${view.metric} ${value(line.y[index], 6)}\nby iteration ${line.x[index]}`;
  chart.draw([{ ...line, tip }], { x: { isWhole: true }, y: { isLog: view.isLog }, subject: view.metric, ifEmpty: view.ifEmpty });
}

/** Steps through each point that beats all before it, on to the last x. */
function bestSoFar(spots, mode) {
  const steps = [];
  for (const spot of spots.sort((a, b) => a.x - b.x)) {
    if (steps.length && !isBetter(spot.y, steps.at(-1).y, mode)) continue;
    if (steps.at(-1)?.x === spot.x) steps.pop();
    steps.push(spot);
  }
  if (steps.length) steps.push({ x: spots.at(-1).x, y: steps.at(-1).y });
  return { kind: "steps", colour: colour("accent"), width: 2, x: steps.map((it) => it.x), y: steps.map((it) => it.y) };
}
