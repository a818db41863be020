// Parallel coordinates. Dragging along an axis writes that range into the filter.

import { fill, h, onResize, s } from "./dom.js";
import { quote } from "./filter-language.js";
import { colour, digitsFor, isNotFinite, isNumber, shortenApart, value } from "./format.js";
import { sample, scaleOf } from "./scales.js";
import { colourOf } from "./sweep-charts.js";
import { hasFailed } from "./trials.js";

export const LINES_MAX = 600;
const [TOP, BOTTOM, RIGHT] = [28, 26, 16];
const [CHAR_PX, TITLE_CHAR_PX, LABEL_PX] = [6.2, 7, 14];
const LABEL_CHARS_MAX = 26;
const LABELS_MAX = 30; // On one axis. The chart grows to hold them.
const ABSENT = -0.08; // Where a line passes an axis that has no place for its value.

export class Parallel {
  constructor(heightMin, filter) {
    Object.assign(this, { heightMin, filter, canvas: h("canvas"), svg: s("svg"), nothing: h("div", { class: "empty" }) });
    this.element = h("div", { class: "chart layers", role: "img", "aria-label": "Parallel coordinates" }, this.canvas, this.svg, this.nothing);
    onResize(this.element, () => this.view && this.element.clientWidth !== this.width && this.draw(this.view));
  }

  /** The last axes are the objectives and the metric. Axes that do not fit are scrolled to. */
  draw(view) {
    this.view = view;
    if (this.isDragging) return;
    const axes = axesOf(view);
    this.nothing.textContent = axes.length ? "" : "This needs a parameter that varies, and a metric.";
    this.nothing.hidden = axes.length > 0;
    this.width = this.element.clientWidth;
    const width = placeAxes(axes, this.width);
    const labelCount = Math.max(0, ...axes.map((axis) => axis.labels.length));
    const height = (this.height = Math.max(this.heightMin, TOP + BOTTOM + labelCount * LABEL_PX));
    this.element.style.height = `${height + (width > this.width ? LABEL_PX : 0)}px`; // With room for a scroll bar.
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
    this.element.dataset.series = axes.length && this.drawLines(axes, view);
    this.svg.setAttribute("width", width);
    this.svg.setAttribute("height", height);
    fill(this.svg, axes.map((axis) => this.buildAxis(axis)));
  }

  /** Gives the number of lines that are in colour. Those that the filter leaves out are grey. */
  drawLines(axes, view) {
    const { all, ranked, notNumbers, picks, chosen } = view;
    const ctx = this.canvas.getContext("2d");
    ctx.scale(devicePixelRatio, devicePixelRatio);
    const stroke = (row, strokeStyle, lineWidth) => {
      Object.assign(ctx, { strokeStyle, lineWidth }).beginPath();
      for (const { column, scale, x } of axes) {
        const share = scale.share(column.read(row));
        ctx.lineTo(x, this.yOf(isNumber(share) ? share : ABSENT));
      }
      ctx.stroke();
    };
    const coloured = new Set([...ranked, ...notNumbers]);
    for (const row of sample(all.filter((it) => !coloured.has(it) && !hasFailed(it)), LINES_MAX / 3)) stroke(row, colour("line"), 1);
    for (const row of sample(notNumbers, LINES_MAX / 10)) stroke(row, colour(picks.size ? "faint" : "bad"), 0.5);
    const rows = sample(ranked, LINES_MAX);
    const alpha = Math.max(0.22, Math.min(0.85, 40 / rows.length));
    for (const [place, row] of [...rows.entries()].reverse()) {
      if (picks.size) stroke(row, colour("faint"), 1);
      else stroke(row, colourOf(view, place / rows.length, view.mode && place < 3 ? 1 : alpha), view.mode && place === 0 ? 2.5 : 1);
    }
    for (const [row, tone] of picks) stroke(row, tone, 2.5);
    if (chosen) stroke(chosen, colour("text"), 2.5);
    return rows.length;
  }

  yOf(share) {
    return this.height - BOTTOM - share * (this.height - TOP - BOTTOM);
  }

  buildAxis(axis) {
    const { column, scale, x, title, labels, absent } = axis;
    const brush = s("rect", { class: "brush", x: x - 6, width: 12, rx: 2 });
    const cover = (a, b) => {
      brush.setAttribute("y", this.yOf(Math.max(a, b)));
      brush.setAttribute("height", Math.abs(this.yOf(a) - this.yOf(b)));
    };
    if (this.filter.terms.some((term) => term.column?.key === column.key)) {
      const shares = this.view.passing.map((row) => scale.share(column.read(row))).filter(isNumber).sort((a, b) => a - b);
      if (shares.length) cover(shares[0] - 0.02, shares.at(-1) + 0.02);
    }
    const label = (share, attributes, ...children) => s("text", { x: x - 8, y: this.yOf(share) + 4, "text-anchor": "end", ...attributes }, children);
    return s("g", null,
      s("line", { class: "axis", x1: x, x2: x, y1: this.yOf(1), y2: this.yOf(0) }),
      s("text", { class: "title", x, y: 12, "text-anchor": "middle" }, title, s("title", null, column.label)),
      labels.map(({ tick, text }) => label(scale.share(tick), null, text)),
      absent && label(ABSENT, { "font-style": "italic" }, absent),
      brush,
      s("rect", { class: "grip", x: x - 14, width: 28, y: TOP - 6, height: this.height - TOP, onpointerdown: (event) => this.drag(event, axis, cover) }));
  }

  drag(event, axis, cover) {
    const shareAt = ({ clientY }) => (this.yOf(0) - clientY + this.svg.getBoundingClientRect().top) / (this.yOf(0) - this.yOf(1));
    const [grip, from] = [event.target, shareAt(event)];
    event.preventDefault();
    grip.setPointerCapture(event.pointerId);
    this.isDragging = true;
    grip.onpointermove = (move) => cover(from, shareAt(move));
    grip.onlostpointercapture = () => (this.isDragging = false);
    grip.onpointerup = (up) => {
      const [low, high] = [from, shareAt(up)].sort((a, b) => a - b);
      this.isDragging = false;
      this.filter.replace(axis.column, high - low < 0.02 ? [] : termsFor(axis, low, high));
    };
  }
}

/** What the filter must say to keep the part of an axis between two shares. */
function termsFor({ column, scale }, low, high) {
  const name = quote(column.shortest);
  if (!scale.categories) return [`${name}>=${value(scale.at(low), scale.digits)}`, `${name}<=${value(scale.at(high), scale.digits)}`];
  const inside = scale.categories.filter((it) => scale.share(it) >= low && scale.share(it) <= high);
  return inside.length ? [`${name}=${quote(inside.map((it) => value(it, scale.digits > 4 ? 17 : 4)).join("|"))}`] : [];
}

function axesOf({ columns: { main, leading, parameters }, all, isLog }) {
  if (!main || parameters.length === 0) return [];
  const rows = all.filter((row) => !hasFailed(row));
  const columns = [...parameters, ...leading, main];
  const titles = shortenApart(columns.map((it) => it.label), LABEL_CHARS_MAX);
  return columns.map((column, index) => {
    const values = rows.map(column.read);
    const scale = scaleOf(values, index < parameters.length ? {} : { isLog: isLog && column === main, isContinuous: true });
    const absent = [!scale.categories && values.some(isNotFinite) && "not finite", values.includes(undefined) && "not set"];
    return { column, scale, title: titles[index], labels: labelsOf(scale), absent: absent.filter(Boolean).join(", ") };
  });
}

function labelsOf({ categories, labels, ticks }) {
  if (!categories) return ticks.map((tick) => ({ tick, text: value(tick, digitsFor(ticks, 3)) }));
  const every = Math.ceil(categories.length / LABELS_MAX);
  const texts = shortenApart(labels, LABEL_CHARS_MAX);
  return categories.map((tick, place) => ({ tick, text: texts[place] })).filter((_, place) => place % every === 0);
}

/** Gives each axis an `x` with room for its texts, and shares out what is left of `width`. Returns the width used. */
function placeAxes(axes, width) {
  const halfTitle = (axis) => ((axis?.title.length ?? 0) * TITLE_CHAR_PX) / 2;
  const gaps = axes.map((axis, index) => {
    const longest = Math.max(4, axis.absent.length, ...axis.labels.map((it) => it.text.length));
    return Math.max(longest * CHAR_PX + (index ? 22 : 12), halfTitle(axes[index - 1]) + halfTitle(axis) + 10);
  });
  const needed = Math.ceil(gaps.reduce((sum, gap) => sum + gap, Math.max(RIGHT, halfTitle(axes.at(-1)))));
  const spare = Math.max(0, width - needed) / (axes.length - 1);
  axes.forEach((axis, index) => (axis.x = gaps[index] + (index ? axes[index - 1].x + spare : 0)));
  return Math.max(width, needed);
}
