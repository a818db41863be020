// What a chart paints: lines, points, and marks at its edge for values that are not finite.

import { colour } from "./format.js";

const ROUND_POINTS_MAX = 1500; // More than these are drawn as small squares, which is far quicker.
const MARK_PX = 5; // From the edge of the plot to the middle of a mark.
export const SIGNS = { NaN: "×", Infinity: "▲", "-Infinity": "▼" };

/** How far from the top of the plot the mark of a value that is not finite lies. */
export const markTop = (it, height) => (String(it) === "-Infinity" ? height - MARK_PX : MARK_PX);

export function pathsOf({ kind = "line", x }) {
  if (kind === "points" || x.length === 1) return drawPoints;
  return kind === "steps" ? uPlot.paths.stepped({ align: 1 }) : brokenLine;
}

/** A line with a gap wherever y is null. A value between two gaps is a dot. */
function brokenLine(plot, index) {
  const [xs, ys] = plot.data[index];
  const stroke = new Path2D();
  xs.forEach((x, at) => {
    if (ys[at] == null) return;
    const [left, top] = [plot.valToPos(x, "x", true), plot.valToPos(ys[at], "y", true)];
    if (ys[at - 1] != null) return stroke.lineTo(left, top);
    stroke.moveTo(left, top);
    if (ys[at + 1] == null) stroke.arc(left, top, devicePixelRatio, 0, 2 * Math.PI);
  });
  return { stroke };
}

function drawPoints(plot, index) {
  const { ctx, bbox } = plot;
  const [xs, ys] = plot.data[index];
  const total = plot.data.reduce((sum, it) => sum + (it?.[0].length ?? 0), 0);
  const radius = (plot.series[index].width + 1.5) * devicePixelRatio * (total > ROUND_POINTS_MAX && xs.length > 100 ? 0.4 : 1);
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  ctx.fillStyle = plot.series[index].stroke(plot, index);
  const isSquare = radius < 2 * devicePixelRatio;
  xs.forEach((x, at) => {
    if (ys[at] == null) return;
    const left = plot.valToPosH(x, plot.scales.x, bbox.width, bbox.left);
    const top = plot.valToPosV(ys[at], plot.scales.y, bbox.height, bbox.top);
    if (isSquare) return ctx.fillRect(left - radius, top - radius, 2 * radius, 2 * radius);
    ctx.beginPath();
    ctx.arc(left, top, radius, 0, 2 * Math.PI);
    ctx.fill();
  });
  ctx.restore();
  return null;
}

export function drawMarks(plot, allSeries) {
  const { ctx, bbox } = plot;
  ctx.save();
  Object.assign(ctx, { textAlign: "center", textBaseline: "middle" });
  for (const series of allSeries) {
    ctx.fillStyle = allSeries.length > 1 && series.kind !== "points" ? series.colour : colour("bad");
    let lastLeft = -Infinity;
    series.y.forEach((y, at) => {
      if (Number.isFinite(y)) return;
      const left = plot.valToPos(series.x[at], "x");
      if (left < 0 || left > bbox.width / devicePixelRatio || Math.abs(left - lastLeft) < 2 * MARK_PX) return;
      lastLeft = left;
      ctx.font = `bold ${(SIGNS[y] === SIGNS.NaN ? 16 : 10) * devicePixelRatio}px system-ui, sans-serif`;
      const top = markTop(y, bbox.height / devicePixelRatio);
      ctx.fillText(SIGNS[y] ?? "", bbox.left + left * devicePixelRatio, bbox.top + top * devicePixelRatio);
    });
  }
  ctx.restore();
}
