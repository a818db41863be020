// Lines and points on uPlot, each series with x values of its own. Zoom outlasts updates.

import { axisOptions } from "./chart-axes.js";
import { SIGNS, drawMarks, markTop, pathsOf } from "./chart-marks.js";
import { readZoom, writeZoom } from "./chart-zoom.js";
import { h, onResize, show, swatches } from "./dom.js";
import { colour, isNotFinite, isNumber } from "./format.js";

const NEAR_PX = 36;
const DOUBLE_CLICK_MS = 350;
const REACH = Number.MAX_VALUE / 2; // Of an axis either way, so that its length is finite.
const POWER_MAX = 307;
const FLAT = 1e-12; // A range that is narrower, for its values' size, has no room for ticks.

/**
 * A series has `x`, `y` and `colour`, and may have `kind` ("line", "steps" or "points"), `width`,
 * `tip(index)`, `open(index)` and a `label` for the legend. The last may have `frames`, the only y values
 * that need be in sight. A y of NaN or infinity, as a number or as text, breaks its line and gets a mark.
 * An axis may have `isLog`, `format(value)`, `isWhole`, `isTime` and, for x, `categories`: their whole labels.
 */
export class Chart {
  /** With a `zoomSetting`, the address holds the zoom under that name. */
  constructor(label, height, zoomSetting = null) {
    Object.assign(this, { height, zoomSetting });
    this.holder = h("div");
    this.nothing = h("div", { class: "empty" });
    this.legend = h("div", { class: "legend" });
    this.tip = h("div", { class: "tip", hidden: true });
    this.spot = h("div", { class: "spot", hidden: true });
    this.element = h("div", { class: "chart", role: "img", "aria-label": label, style: { "min-height": `${height}px` } },
      this.holder, this.nothing, this.legend);
    onResize(this.element, () => this.plot?.setSize({ width: this.element.clientWidth, height }));
  }

  /** The zoom is dropped when `subject` changes. */
  draw(series, options) {
    if (this.isDragging) return void (this.postponed = [series, options]);
    this.plotAll(series, options);
    if (this.plot && this.pointer) queueMicrotask(() => this.hover(this.pointer)); // uPlot sets its scales in one too.
  }

  plotAll(series, { x = {}, y = {}, subject = "", ifEmpty = "No results yet." }) {
    this.series = series.map((it) => positive(it, x.isLog, y.isLog)).filter((it) => it.x.length);
    const axes = JSON.stringify([subject, x, y]);
    if (axes !== this.axesKey) this.zoom = null;
    if (this.zoomSetting) this.zoom = unlessFlat(readZoom(this.zoomSetting, { subject, x, y }));
    this.element.toggleAttribute("data-zoomed", Boolean(this.zoom));
    Object.assign(this, { axesKey: axes, subject, x, y });
    this.element.dataset.series = this.series.length;
    this.nothing.hidden = this.series.length > 0;
    this.nothing.textContent = series.some((it) => it.x.length) ? "A log scale needs values above 0." : ifEmpty;
    const shape = JSON.stringify([axes, colour("line"), this.series.map((it) => [it.kind, it.x.length === 1])]);
    this.data = [null, ...this.series.map((it) => [it.x, it.y.map((y) => (isNumber(y) ? y : null))])];
    this.drawLegend();
    if (shape === this.shape) {
      this.series.forEach((it, index) => (this.plot.series[index + 1].width = it.width ?? 1.5));
      return this.plot?.setData(this.data);
    }
    this.shape = shape;
    this.plot?.destroy();
    this.plot = this.series.length ? this.build() : null;
  }

  drawLegend() {
    const entries = this.series.filter((it) => it.label != null).map((it) => [it.colour, it.label]);
    const marked = [...new Set(this.series.flatMap((it) => it.y.filter(isNotFinite).map(String)))].sort();
    show(this.legend, [entries, marked], () =>
      [swatches(entries), marked.map((it) => h("span", { class: "problem" }, `${SIGNS[it]} ${it}`))]);
  }

  build() {
    const scale = (name) => ({ time: false, distr: this[name].isLog ? 3 : 1, range: () => this.zoom?.[name] ?? this.extent(name) });
    const plot = new uPlot({
      mode: 2, width: this.element.clientWidth || 300, height: this.height, padding: [10, 18, 0, 0],
      legend: { show: false }, scales: { x: scale("x"), y: scale("y") },
      axes: [axisOptions(this.x, "x"), axisOptions(this.y, "y")],
      cursor: {
        x: false, y: false, points: { show: false }, dataIdx: () => null,
        drag: { x: true, y: true, uni: 24, dist: 6, setScale: false }, bind: { dblclick: () => null },
      },
      hooks: { setSelect: [(u) => this.zoomTo(u.select)], draw: [(u) => drawMarks(u, this.series)] },
      series: [{}, ...this.series.map((it, index) => ({
        facets: [{ scale: "x", auto: true }, { scale: "y", auto: true }], width: it.width ?? 1.5,
        stroke: () => this.series[index].colour, points: { show: false }, paths: pathsOf(it),
      }))],
    }, this.data, this.holder);
    plot.over.append(this.spot, this.tip);
    plot.over.onmousemove = (event) => this.hover([event.offsetX, event.offsetY]);
    plot.over.onmouseleave = () => this.hover(null);
    plot.over.onmousedown = (event) => event.button === 0 && this.holdStill();
    plot.over.onclick = (event) => this.click(event.detail);
    return plot;
  }

  /** An update may replace the plot, and a drag would be lost with it. */
  holdStill() {
    this.isDragging = true;
    addEventListener("mouseup", () => setTimeout(() => {
      const { postponed } = this;
      [this.isDragging, this.postponed] = [false, null];
      if (postponed) this.draw(...postponed);
    }), { once: true });
  }

  /** The first half of a double click that ends a zoom must not open a point. */
  click(clickCount) {
    const { near } = this;
    clearTimeout(this.opening);
    if (clickCount > 1) this.zoomTo(null);
    else this.opening = setTimeout(() => near?.series.open?.(near.index), this.zoom ? DOUBLE_CLICK_MS : 0);
  }

  extent(name) {
    const { isLog, categories, isWhole } = this[name];
    if (categories) return [-0.5, categories.length - 0.5];
    let [low, high] = [Infinity, -Infinity];
    const frames = name === "y" && this.series.at(-1).frames?.filter((it) => !isLog || it > 0);
    for (const values of frames ? [frames] : this.series.map((series) => series[name])) {
      for (const it of values) {
        if (!isNumber(it)) continue;
        if (it < low) low = it;
        if (it > high) high = it;
      }
    }
    if (low > high) return isLog ? [1, 10] : [0, 1];
    if (isLog) [low, high] = [Math.log10(low), Math.log10(high)];
    const within = (ends) => ends.map((it) => Math.max(-reach, Math.min(reach, it)));
    const reach = isLog ? POWER_MAX : REACH;
    [low, high] = within([low, high]);
    const margin = isFlat([low, high]) ? (isWhole ? 1 : Math.abs(low) * 0.1 || 0.5) : (high - low) * (name === "y" ? 0.06 : 0.02);
    return within([low - margin, high + margin]).map((it) => (isLog ? 10 ** it : it));
  }

  zoomTo(box) {
    const at = (position, name) => this.plot.posToVal(position, name);
    if (box && (box.width < 6 || box.height < 6)) return;
    const zoom = box && {
      x: [at(box.left, "x"), at(box.left + box.width, "x")],
      y: [at(box.top + box.height, "y"), at(box.top, "y")],
    };
    if (!zoom || unlessFlat(zoom)) this.zoom = zoom;
    this.element.toggleAttribute("data-zoomed", Boolean(this.zoom));
    this.plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    this.plot.setData(this.data);
    if (this.zoomSetting) writeZoom(this.zoomSetting, this, this.zoom);
  }

  hover(pointer) {
    const [left, top] = (this.pointer = pointer) ?? [Infinity, Infinity];
    const { plot, tip, spot } = this;
    const height = plot.over.clientHeight;
    let near = null;
    for (const series of this.series.filter((it) => it.tip)) {
      series.x.forEach((x, index) => {
        const y = series.y[index];
        const [atX, atY] = [plot.valToPos(x, "x"), isNumber(y) ? plot.valToPos(y, "y") : markTop(y, height)];
        const distance = Math.hypot(atX - left, atY - top);
        if (distance <= (near?.distance ?? NEAR_PX)) near = { series, index, distance, atX, atY };
      });
    }
    this.near = near;
    tip.hidden = spot.hidden = !near;
    plot.over.style.cursor = near?.series.open ? "pointer" : "";
    if (!near) return;
    tip.textContent = near.series.tip(near.index);
    Object.assign(spot.style, { left: `${near.atX}px`, top: `${near.atY}px` });
    const isRight = near.atX > plot.over.clientWidth / 2;
    tip.style.left = `${near.atX + (isRight ? -tip.offsetWidth - 12 : 12)}px`;
    tip.style.top = `${Math.max(-10, Math.min(near.atY - 10, plot.over.clientHeight - tip.offsetHeight))}px`;
  }
}

const isFlat = ([low, high]) => high - low <= Math.abs(low) * FLAT;
const unlessFlat = (zoom) => (zoom && !isFlat(zoom.x) && !isFlat(zoom.y) ? zoom : null);

/** Without the points that a log scale has no place for. */
function positive(series, isLogX, isLogY) {
  if (!isLogX && !isLogY) return series;
  const hasPlace = (y) => !isLogY || y > 0 || isNotFinite(y);
  const kept = [...series.x.keys()].filter((index) => (!isLogX || series.x[index] > 0) && hasPlace(series.y[index]));
  const mapped = (call) => call && ((index) => call(kept[index]));
  const pick = (values) => kept.map((index) => values[index]);
  return { ...series, x: pick(series.x), y: pick(series.y), tip: mapped(series.tip), open: mapped(series.open) };
}
