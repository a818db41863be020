// Why a run takes as long as it does: where its wall clock went, each rank's lag, and a suspected hang.

import { bar, card, dot, h, quiet, show } from "./dom.js";
import { count, duration, moment, percent } from "./format.js";

const LAGS_SHOWN = 512;
const PARTS = [
  ["start", "faint", "Start", "processes, imports and the rendezvous"],
  ["useful", "good", "Useful steps", "their results still count"],
  ["checkpoints", "accent", "Checkpoints", "ranks were held up by saving"],
  ["repeated", "warn", "Repeated steps", "lost with a failure or a restart"],
  ["recovery", "bad", "Recovery", "starting again"],
  ["waiting", "none", "Waiting", "for nodes or agents"],
  ["unreported", "busy", "Not reported", "ranks ran, but no report covers it"],
];

export const totalSeconds = (run) => run.calls.reduce((sum, it) => sum + it.ended - it.started, 0);
const share = (part) => (part > 0 && part < 0.005 ? "<1%" : percent(part));

export class WallClock {
  constructor() {
    this.body = h("div", { class: "stack wall-clock" });
    this.note = quiet();
    this.element = card(["Where the time went", this.note], null, this.body);
  }

  draw({ wall_clock: seconds, groups }) {
    const total = Object.values(seconds).reduce((sum, it) => sum + it);
    this.element.hidden = total === 0;
    this.note.textContent = groups.length > 1 ? `mean of ${count(groups.length)}` : "";
    const parts = PARTS.filter(([key]) => seconds[key] >= 0.001);
    show(this.body, seconds, () => [
      bar(parts.map(([key, tone]) => [tone, seconds[key] / total])),
      h("table", null, parts.map(([key, tone, name, meaning]) => h("tr", null,
        h("th", { scope: "row" }, dot(tone), name), h("td", { class: "number" }, duration(seconds[key])),
        h("td", { class: "number quiet" }, share(seconds[key] / total)), h("td", { class: "quiet wide-only" }, meaning)))),
    ]);
  }
}

export class Lags {
  constructor() {
    this.body = h("div", { class: "stack" });
    this.element = card(["Each rank's lag", quiet("own work, against the median rank")], null, this.body);
  }

  draw({ groups }) {
    const compared = groups.filter((it) => it.lags);
    this.element.hidden = compared.length === 0;
    const ranks = compared.flatMap(({ label, lags }) =>
      lags.ranks.map((it) => ({ ...it, unit: lags.unit, name: groups.length > 1 ? `${label}, rank ${it.rank}` : `Rank ${it.rank}` })));
    ranks.sort((a, b) => b.lag_s - a.lag_s);
    show(this.body, ranks, () => [
      h("div", { class: "meters lags", tabindex: 0 }, ranks.slice(0, LAGS_SHOWN).map((it) => lagMeter(it, ranks[0].lag_s))),
      ranks.length > LAGS_SHOWN && quiet(`The other ${count(ranks.length - LAGS_SHOWN)} are quicker.`),
    ]);
  }
}

function lagMeter({ name, node_id: node, lag_s: lag, unit }, longest) {
  const text = lag === 0 ? "the median" : `${lag > 0 ? "+" : "−"}${duration(Math.abs(lag))} per ${unit}`;
  return [h("span", null, name, " ", h("span", { class: "quiet mono wide-only" }, node)), bar([["warn", lag / longest]]), quiet(text)];
}

/** A notice for each group whose last generation has stalled. Its stacks stay open while the time goes on. */
export class Stalls {
  constructor() {
    this.element = h("div", { class: "stack" });
  }

  draw({ attempts, groups, now }) {
    const labels = new Map(groups.map((it) => [it.group, groups.length > 1 ? ` in ${it.label}` : ""]));
    const stalled = [...new Map(attempts.map((it) => [it.group, it])).values()].filter((it) => it.stall);
    show(this.element, stalled.map((it) => [it.group, it.stall, it.ending]), () => {
      this.lengths = stalled.map(() => h("span"));
      return stalled.map((it, place) => stallNotice(it, labels.get(it.group), this.lengths[place]));
    });
    stalled.forEach((it, place) => (this.lengths[place].textContent = duration((it.ended ?? now) - it.stall.since)));
  }
}

const stallNotice = ({ stall, ending }, where, length) =>
  h("div", { class: "notice", "data-tone": "warn", role: "group", "aria-label": "Suspected hang" },
    h("p", null, h("strong", null, ending ? `It seemed stuck${where} before it ended.` : `It may be stuck${where}.`), " ", stall.summary),
    h("p", { class: "quiet" }, "No progress for ", length, `, since about ${moment(stall.since)}.`),
    h("details", null, h("summary", null, "The ranks' stacks"), h("pre", null, stall.stacks)));
