// Population-based training: a lane for each trial, and a branch wherever one went on from another's checkpoint.

import { fill, h, onResize, s } from "./dom.js";
import { ticks, value } from "./format.js";
import * as route from "./route.js";

const LANES_MAX = 100;
const [LANE, LEFT, RIGHT, TOP] = [20, 56, 70, 22];

/** The exploits that a trial's present weights came through, latest first. */
export function ancestry(exploits, id) {
  const chain = [];
  for (const exploit of exploits.toReversed()) {
    if (exploit.trial === id) id = chain[chain.push(exploit) - 1].donor;
  }
  return chain;
}

export const describeChanges = (changes) => Object.entries(changes).map(([name, it]) => `${name} = ${value(it)}`).join(", ");

export class Lineage {
  constructor() {
    this.element = h("div", { class: "chart scrolls", role: "group", "aria-label": "Lineage" });
    onResize(this.element, () => this.view && this.draw(this.view));
  }

  /** `rows` come best first. */
  draw(view) {
    const { rows, exploits, chosen, read } = (this.view = view);
    const chain = ancestry(exploits, chosen?.id);
    const needed = new Set([chosen?.id, ...chain.map((it) => it.donor)]);
    const lanes = rows.filter((row, place) => place < LANES_MAX || needed.has(row.id)).sort((a, b) => a.id - b.id);
    const ys = new Map(lanes.map((row, lane) => [row.id, TOP + (lane + 0.5) * LANE]));
    const shown = exploits.filter((it) => ys.has(it.trial) && ys.has(it.donor));
    const last = shown.reduce((most, it) => Math.max(most, it.donor_iteration), Math.max(1, ...lanes.map((row) => row.iterations)));
    const [width, height] = [this.element.clientWidth, TOP + lanes.length * LANE];
    const x = (iteration) => LEFT + (iteration / last) * (width - LEFT - RIGHT);
    const bend = Math.min(28, (x(1) - x(0)) * 1.5 + 6);
    const branch = ({ trial, donor, donor_iteration: at }) =>
      `M${x(at)},${ys.get(trial)} C${x(at) - bend / 2},${ys.get(trial)} ${x(at) - bend / 2},${ys.get(donor)} ${x(at) - bend},${ys.get(donor)}`;
    const descent = chosen && `M${x(chosen.iterations)},${ys.get(chosen.id)}` +
      `${chain.map((it) => `H${x(it.donor_iteration)}${branch(it)}`).join("")}H${x(0)}`;
    fill(this.element, s("svg", { width, height },
      ticks(0, last, 8).filter(Number.isInteger).map((at) => s("text", { x: x(at), y: 11, "text-anchor": "middle" }, at)),
      lanes.map((row) => [
        s("a", { href: route.withChanges({ trial: row.id }), tabindex: -1 }, s("text", { class: row === chosen && "title", x: 0, y: ys.get(row.id) + 4 }, row.id)),
        s("line", { class: "rule", x1: x(0), x2: x(row.iterations), y1: ys.get(row.id), y2: ys.get(row.id) }),
        s("text", { class: row === chosen && "title", x: width - RIGHT + 10, y: ys.get(row.id) + 4 }, value(read(row))),
      ]),
      shown.map((it) => s("path", { class: "line", d: branch(it) })),
      descent && s("path", { class: "line chosen", d: descent }),
      shown.map((it) => s("circle", { "data-tone": chain.includes(it) ? "accent" : "none", r: 3.5, cx: x(it.donor_iteration), cy: ys.get(it.trial) },
        s("title", null, `Trial ${it.trial} went on from iteration ${it.donor_iteration} of trial ${it.donor}\n${describeChanges(it.changes)}`)))));
  }
}
