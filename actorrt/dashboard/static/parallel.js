// Parallel coordinates. Dragging along an axis writes that range into the filter.

import { fill, h, onResize, s } from "./dom.js";
import { quote } from "./filter.js";
import { colour, digitsFor, gradeColour, isNumber, shorten, value } from "./format.js";
import { scaleOf } from "./scales.js";

export const LINES_MAX = 600;
const [TOP, BOTTOM, LEFT, RIGHT] = [28, 22, 72, 56];
const GAP_MIN = 76; // Between axes. More than fit are scrolled to.
const ABSENT = -0.06; // Where a trial that lacks a parameter passes its axis.

export class Parallel {
  constructor(height, filter) {
    Object.assign(this, { height, filter, canvas: h("canvas"), svg: s("svg"), nothing: h("div", { class: "empty" }) });
    this.element = h("div", { class: "chart layers", role: "img", "aria-label": "Parallel coordinates", style: { height: `${height}px` } },
      this.canvas, this.svg, this.nothing);
    onResize(this.element, () => this.view && this.element.clientWidth !== this.width && this.draw(this.view));
  }

  /** `ranked` are the rows that pass the filter, best first. The last column is the metric. */
  draw(view) {
    this.view = view;
    if (this.isDragging) return;
    const { columns, all, ranked, chosen, isLog } = view;
    const { canvas, height } = this;
    this.width = this.element.clientWidth;
    const width = Math.max(this.width, LEFT + RIGHT + (columns.length - 1) * GAP_MIN);
    this.nothing.textContent = columns.length < 2 ? "This needs a parameter that varies, and a metric." : "";
    this.nothing.hidden = columns.length >= 2;
    const gap = (width - LEFT - RIGHT) / (columns.length - 1);
    const axes = columns.length < 2 ? [] : columns.map((column, index) => ({
      column, x: LEFT + index * gap,
      scale: scaleOf(all.map(column.read), index === columns.length - 1 ? { isLog, isContinuous: true } : {}),
    }));
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const ctx = canvas.getContext("2d");
    ctx.scale(devicePixelRatio, devicePixelRatio);
    const passing = new Set(ranked);
    const picks = spread(ranked.length, LINES_MAX);
    if (all.length > ranked.length) {
      const others = all.filter((row) => !passing.has(row));
      for (const index of spread(others.length, LINES_MAX / 3)) this.stroke(ctx, axes, others[index], colour("line"), 1);
    }
    const alpha = Math.max(0.22, Math.min(0.85, 40 / picks.length));
    for (const index of picks.reverse()) {
      this.stroke(ctx, axes, ranked[index], gradeColour(index / ranked.length, index < 3 ? 1 : alpha), index ? 1 : 2.5);
    }
    if (chosen) this.stroke(ctx, axes, chosen, colour("text"), 2.5);
    this.element.dataset.series = axes.length && picks.length;
    this.svg.setAttribute("width", width);
    this.svg.setAttribute("height", height);
    fill(this.svg, axes.map((axis) => this.buildAxis(axis, Math.min(gap, 2 * RIGHT))));
  }

  yOf(share) {
    return this.height - BOTTOM - share * (this.height - TOP - BOTTOM);
  }

  stroke(ctx, axes, row, style, lineWidth) {
    Object.assign(ctx, { strokeStyle: style, lineWidth }).beginPath();
    for (const { column, scale, x } of axes) {
      const share = scale.share(column.read(row));
      ctx.lineTo(x, this.yOf(isNumber(share) ? share : ABSENT));
    }
    ctx.stroke();
  }

  buildAxis(axis, room) {
    const { column, scale, x } = axis;
    const brush = s("rect", { class: "brush", x: x - 6, width: 12, rx: 2 });
    const cover = (a, b) => {
      brush.setAttribute("y", this.yOf(Math.max(a, b)));
      brush.setAttribute("height", Math.abs(this.yOf(a) - this.yOf(b)));
    };
    if (this.filter.terms.some((term) => term.column?.key === column.key)) {
      const shares = this.view.ranked.map((row) => scale.share(column.read(row))).filter(isNumber).sort((a, b) => a - b);
      if (shares.length) cover(shares[0] - 0.02, shares.at(-1) + 0.02);
    }
    return s("g", null,
      s("line", { class: "axis", x1: x, x2: x, y1: this.yOf(1), y2: this.yOf(0) }),
      s("text", { class: "title", x, y: 12, "text-anchor": "middle" }, shorten(column.label, room / 7.5), s("title", null, column.label)),
      scale.ticks.map((tick) => s("text", { x: x - 8, y: this.yOf(scale.share(tick)) + 4, "text-anchor": "end" }, shorten(value(tick, digitsFor(scale.ticks, 3)), 9))),
      this.view.ranked.some((row) => column.read(row) == null) &&
        s("text", { x: x - 8, y: this.yOf(ABSENT) + 4, "text-anchor": "end", "font-style": "italic" }, "not set"),
      brush,
      s("rect", { class: "grip", x: x - 14, width: 28, y: TOP - 6, height: this.height - TOP, onpointerdown: (event) => this.drag(event, axis, cover) }));
  }

  drag(event, { column, scale }, cover) {
    const shareAt = ({ clientY }) => (this.yOf(0) - clientY + this.svg.getBoundingClientRect().top) / (this.yOf(0) - this.yOf(1));
    const [grip, from] = [event.target, shareAt(event)];
    event.preventDefault();
    grip.setPointerCapture(event.pointerId);
    this.isDragging = true;
    grip.onpointermove = (move) => cover(from, shareAt(move));
    grip.onlostpointercapture = () => (this.isDragging = false);
    grip.onpointerup = (up) => {
      const [low, high] = [from, shareAt(up)].sort((a, b) => a - b);
      const name = quote(column.shortest);
      const inside = scale.categories?.filter((it) => scale.share(it) >= low && scale.share(it) <= high);
      let sources = inside ? [`${name}=${quote(inside.map((it) => value(it, scale.digits > 4 ? 17 : 4)).join("|"))}`]
        : [`${name}>=${value(scale.at(low), scale.digits)}`, `${name}<=${value(scale.at(high), scale.digits)}`];
      if (high - low < 0.02 || inside?.length === 0) sources = [];
      this.isDragging = false;
      this.filter.replace(column, sources);
    };
  }
}

/** At most `most` of the places up to `length`: the first tenth of them in a row, the rest evenly. */
function spread(length, most) {
  if (length <= most) return [...Array(length).keys()];
  const first = most / 10;
  return [...Array(most).keys()].map((n) => (n < first ? n : first + Math.floor(((n - first) * (length - first)) / (most - first))));
}
