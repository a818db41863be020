// The trials that the user has picked to compare. The address holds them, and each has a colour.

import { h, quiet, show, swatches } from "./dom.js";
import { DISTINCT } from "./format.js";
import { trialLink } from "./panels.js";
import * as route from "./route.js";

const PICKS_MAX = 50;

const pickedIds = () => [...new Set((route.get("pick") ?? "").split(",").filter(Boolean))].slice(-PICKS_MAX);

export function togglePick({ id }) {
  const ids = pickedIds();
  route.set({ pick: (ids.includes(id) ? ids.filter((it) => it !== id) : [...ids, id]).join(",") });
}

/** The colour of each picked row. */
export function pickedRows(trials) {
  const ids = pickedIds().filter((id) => trials.find(id)?.id === id);
  return new Map(ids.map((id, place) => [trials.find(id), DISTINCT[place % DISTINCT.length]]));
}

export const pickCell = (row, colour) =>
  h("span", { class: "row" },
    h("input", {
      type: "checkbox", tabindex: -1, "aria-label": `Compare trial ${row.id}`, checked: colour != null,
      onchange: () => togglePick(row), style: colour ? { "accent-color": colour } : {},
    }),
    h("span", { class: "mono" }, row.id));

export class PicksLegend {
  constructor() {
    this.element = h("div", { class: "row picks", role: "group", "aria-label": "Picked trials" });
  }

  draw(picks) {
    const entry = ([row, colour]) => [colour, trialLink(row.id),
      h("button", { type: "button", class: "drop", "aria-label": `Unpick trial ${row.id}`, onclick: () => togglePick(row) }, "×")];
    show(this.element, [...picks.keys()].map((row) => row.id), () => (picks.size === 0 ? quiet("Tick trials in the table to compare them.") : [
      quiet("Picked"), swatches([...picks].map(entry)),
      h("button", { type: "button", onclick: () => route.set({ pick: null }) }, "Clear picks"),
    ]));
  }
}
