// A chart's zoom as a setting of the address: its four edges, and then what the axes showed, as it holds only for that.

import { isNumber } from "./format.js";
import * as route from "./route.js";

const EDGE_COUNT = 4;

const nameAxes = ({ subject, x, y }) =>
  [subject, x.isTime && "time", x.isLog && "logx", y.isLog && "log"].flat().filter(Boolean).join(",").toWellFormed();

export function readZoom(setting, axes) {
  const parts = (route.get(setting) ?? "").split(",");
  if (parts.length < EDGE_COUNT || parts.slice(EDGE_COUNT).join(",") !== nameAxes(axes)) return null;
  const [left, right, bottom, top] = parts.map(Number);
  const isRange = (low, high, { isLog }) => isNumber(high - low) && low < high && (!isLog || low > 0);
  return isRange(left, right, axes.x) && isRange(bottom, top, axes.y) ? { x: [left, right], y: [bottom, top] } : null;
}

export function writeZoom(setting, axes, zoom) {
  route.set({ [setting]: zoom && [...zoom.x, ...zoom.y, nameAxes(axes)].join(",") });
}
