// The series of a sweep's three plots. `view` is what the sweep's page has worked out for one drawing.

import { NOT_IN_REPORT, snapshot } from "./api.js";
import { colour, duration, gradeColour, value } from "./format.js";
import * as route from "./route.js";
import { scaleOf } from "./scales.js";

const TIME_AXIS = { isTime: true, format: (it) => (it < 0 ? "" : duration(it)) };
const GRADES = 8;
const TIP_PARAMETERS_MAX = 8;
const openTrial = (row) => route.go({ trial: row.id });

function describe(view, row, figure = view.read(row), where = "") {
  const parameters = view.parameters.filter((it) => it.read(row) != null).slice(0, TIP_PARAMETERS_MAX).map((it) => `${it.label} = ${value(it.read(row))}`);
  return [`Trial ${row.id}: ${view.metric} ${value(figure, 6)}${where}`, ...parameters].join("\n");
}

function points(view, rows, xOf, style) {
  return {
    kind: "points", x: rows.map(xOf), y: rows.map(view.read), ...style,
    tip: (index) => describe(view, rows[index]), open: (index) => openTrial(rows[index]),
  };
}

/** Worst first, so that the best lie on top. */
function gradedPoints(view, xOf) {
  const { ranked, chosen } = view;
  const placed = (rows) => rows.filter((row) => xOf(row) != null);
  const graded = [...Array(GRADES).keys()].reverse().map((grade) => {
    const rows = ranked.slice(Math.ceil((grade * ranked.length) / GRADES), Math.ceil(((grade + 1) * ranked.length) / GRADES));
    return points(view, placed(rows), xOf, { colour: gradeColour(grade / GRADES, 0.8) });
  });
  return [...graded, points(view, placed(ranked.filter((row) => row === chosen)), xOf, { colour: colour("text"), width: 3.5 })];
}

export function drawCurves(chart, view, rows, curves) {
  const xName = route.get("x") === "seconds" ? "seconds" : "iteration";
  const places = new Map(view.ranked.map((row, place) => [row, place]));
  const series = rows.filter((row) => curves[row.id]).map((row) => {
    const { iteration, value: y, [xName]: x } = curves[row.id];
    const place = places.get(row) ?? places.size;
    let style = { colour: gradeColour(place / (places.size || 1), place < 5 ? 0.9 : 0.55), width: place ? 1 : 2.5, order: -place };
    if (view.picks.size) style = { colour: colour("faint"), width: 1, order: -place };
    if (view.picks.has(row.id)) style = { colour: view.picks.get(row.id), width: 2.25, order: 1 };
    if (row === view.chosen) style = { colour: colour("text"), width: 2.5, order: 2 };
    return { x, y, ...style, tip: (index) => describe(view, row, y[index], ` at ${iteration[index]}`), open: () => openTrial(row) };
  });
  const x = xName === "seconds" ? TIME_AXIS : { isWhole: true };
  const ifEmpty = snapshot && rows.length && !series.length ? NOT_IN_REPORT : view.ifEmpty;
  chart.draw(series.sort((a, b) => a.order - b.order), { x, y: { isLog: view.isLog }, subject: view.metric, ifEmpty });
}

export function drawProgress(chart, view) {
  const xOf = (row) => row.updated - view.run.started;
  const sign = view.mode === "max" ? -1 : 1;
  const records = [];
  const inOrder = view.ranked.toSorted((a, b) => a.updated - b.updated);
  for (const row of inOrder) {
    if (records.length === 0 || sign * view.read(row) < sign * view.read(records.at(-1))) records.push(row);
  }
  const last = records.length ? [records.at(-1)] : [];
  const line = {
    kind: "steps", colour: colour("accent"), width: 2,
    x: [...records.map(xOf), ...inOrder.slice(-1).map(xOf)], y: [...records, ...last].map(view.read),
  };
  // A few trials that diverged would flatten the line.
  const betterHalf = view.ranked.slice(0, Math.max(10, view.ranked.length / 2));
  const series = [...gradedPoints(view, xOf), { ...line, frames: [...line.y, ...betterHalf.map(view.read)] }];
  chart.draw(series, { x: TIME_AXIS, y: { isLog: view.isLog }, subject: view.metric, ifEmpty: view.ifEmpty });
}

export function drawAgainst(chart, view, parameter) {
  if (!parameter) return chart.draw([], { ifEmpty: "This needs a parameter that varies." });
  const scale = scaleOf(view.all.map(parameter.read));
  // Points of one category are fanned out, each always to the same side.
  const fan = (row) => (scale.categories ? ((Number(row.id) * 0.618034) % 1) * 0.4 - 0.2 : 0);
  const xOf = (row) => {
    const place = scale.place(parameter.read(row));
    return place == null ? null : place + fan(row);
  };
  return chart.draw(gradedPoints(view, xOf), {
    x: { isLog: scale.isLog, categories: scale.labels }, y: { isLog: view.isLog },
    subject: [view.metric, parameter.key], ifEmpty: view.ifEmpty,
  });
}
