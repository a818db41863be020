// Population-based training: a lane for each trial, a branch wherever one went on from another's checkpoint,
// and the schedule of parameters that one trial's weights were trained with.

import { Chart } from "./chart.js";
import { card, fill, h, onResize, quiet, s, show } from "./dom.js";
import { colour, isNumber, ticks, value } from "./format.js";
import * as route from "./route.js";

const LANES_MAX = 100;
const [LANE, LEFT, RIGHT, TOP] = [20, 56, 70, 22];
const SCHEDULE_PX = 130;
const LOG_SCALE_FROM = 30; // The ratio of a schedule's highest value to its lowest.

/** The exploits that a trial's present weights came through, earliest first. */
export function ancestry(exploits, id) {
  const chain = [];
  for (const exploit of exploits.toReversed()) {
    if (exploit.trial !== id) continue;
    chain.push(exploit);
    id = exploit.donor;
  }
  return chain.reverse();
}

export function describeChanges({ changes, replaced }) {
  const differing = Object.keys(changes).filter((name) => value(changes[name], 17) !== value(replaced[name], 17));
  const text = (it) => value(it ?? "None");
  return differing.map((name) => `${name} ${text(replaced[name])} → ${text(changes[name])}`).join(", ") || "no change";
}

export class Lineage {
  constructor() {
    this.lanes = h("div", { class: "chart scrolls", role: "group", "aria-label": "Lineage" });
    Object.assign(this, { note: quiet(), schedules: h("div", { class: "slices" }), charts: new Map() });
    this.element = card(["Lineage", this.note], null, this.lanes, this.schedules);
    onResize(this.lanes, () => this.view && this.draw(this.view));
  }

  draw(view) {
    const { run, ranked, chosen, mode } = (this.view = view);
    this.element.hidden = run.exploits.length === 0;
    if (this.element.hidden) return;
    const traced = chosen ?? (mode ? ranked[0] : undefined);
    const chain = ancestry(run.exploits, traced?.id);
    this.note.textContent = traced ? `by iteration; the line leads to trial ${traced.id}` : "by iteration; open a trial to trace it";
    this.drawLanes(view, traced, chain);
    this.drawSchedules(traced, chain);
  }

  drawLanes({ run, ranked, all, read }, traced, chain) {
    const needed = new Set([traced?.id, ...chain.map((it) => it.donor)]);
    const bestFirst = [...new Set([...ranked, ...all])];
    const lanes = bestFirst.filter((row, place) => place < LANES_MAX || needed.has(row.id)).sort((a, b) => a.id - b.id);
    if (lanes.length < all.length) this.note.append(`; ${lanes.length} of ${all.length} trials`);
    const ys = new Map(lanes.map((row, lane) => [row.id, TOP + (lane + 0.5) * LANE]));
    const shown = run.exploits.filter((it) => ys.has(it.trial) && ys.has(it.donor));
    const last = shown.reduce((most, it) => Math.max(most, it.donor_iteration), Math.max(1, ...lanes.map((row) => row.iterations)));
    const [width, height] = [this.lanes.clientWidth, TOP + lanes.length * LANE];
    const x = (iteration) => LEFT + (iteration / last) * (width - LEFT - RIGHT);
    const bend = Math.min(28, (x(1) - x(0)) * 1.5 + 6);
    const branch = ({ trial, donor, donor_iteration: at }) =>
      `M${x(at)},${ys.get(trial)} C${x(at) - bend / 2},${ys.get(trial)} ${x(at) - bend / 2},${ys.get(donor)} ${x(at) - bend},${ys.get(donor)}`;
    const backwards = chain.toReversed().map((it) => `H${x(it.donor_iteration)}${branch(it)}`).join("");
    const lane = (row) => {
      const [y, look] = [ys.get(row.id), row === traced && "title"];
      return [
        s("a", { href: route.withChanges({ trial: row.id }), tabindex: -1 }, s("text", { class: look, x: 0, y: y + 4 }, row.id)),
        s("line", { class: "rule", x1: x(0), x2: x(row.iterations), y1: y, y2: y }),
        s("text", { class: look, x: width - RIGHT + 10, y: y + 4 }, value(read(row))),
      ];
    };
    const knot = (it) =>
      s("circle", { "data-tone": chain.includes(it) ? "accent" : "none", r: 3.5, cx: x(it.donor_iteration), cy: ys.get(it.trial) },
        s("title", null, `Trial ${it.trial} went on from iteration ${it.donor_iteration} of trial ${it.donor}\n${describeChanges(it)}`));
    fill(this.lanes, s("svg", { width, height },
      ticks(0, last, 8).filter(Number.isInteger).map((at) => s("text", { x: x(at), y: 11, "text-anchor": "middle" }, at)),
      lanes.map(lane),
      shown.map((it) => s("path", { class: "line", d: branch(it) })),
      traced && s("path", { class: "line chosen", d: `M${x(traced.iterations)},${ys.get(traced.id)}${backwards}H${x(0)}` }),
      shown.map(knot)));
  }

  drawSchedules(traced, chain) {
    const names = [...new Set(chain.flatMap((it) => Object.keys(it.changes)))];
    const schedules = new Map(names.map((name) => [name, scheduleOf(name, chain, traced.iterations)]).filter(([, it]) => it.y.every(isNumber)));
    show(this.schedules, [...schedules.keys()], (shown) => {
      this.charts = new Map(shown.map((name) => [name, new Chart(`Schedule of ${name}`, SCHEDULE_PX)]));
      return [...this.charts].map(([name, chart]) => h("div", null, h("h3", null, name, quiet(" along that line")), chart.element));
    });
    for (const [name, { x, y }] of schedules) {
      const tip = (index) => `${name} = ${value(y[index], 6)}\nat iteration ${x[index]}`;
      const isLog = Math.min(...y) > 0 && Math.max(...y) / Math.min(...y) >= LOG_SCALE_FROM;
      this.charts.get(name).draw([{ kind: "steps", x, y, tip, colour: colour("accent"), width: 2 }], { x: { isWhole: true }, y: { isLog } });
    }
  }
}

/** The values that one parameter had along a chain of exploits, and from which iteration. */
function scheduleOf(name, chain, lastIteration) {
  const steps = chain.filter((it) => Object.hasOwn(it.changes, name));
  const values = steps.map((it) => it.changes[name]);
  return { x: [0, ...steps.map((it) => it.donor_iteration), lastIteration], y: [steps[0].replaced[name], ...values, values.at(-1)] };
}
