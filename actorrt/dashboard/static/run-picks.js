// The runs that are picked for a comparison. The address holds their names, parted by "/", which no name has.

import { h, swatches } from "./dom.js";
import { DISTINCT } from "./format.js";
import * as route from "./route.js";

export const PICKS_MAX = DISTINCT.length;

export const pickedNames = () => [...new Set((route.get("pick") ?? "").split("/").filter(Boolean))].slice(0, PICKS_MAX);
export const colourOf = (name) => DISTINCT[pickedNames().indexOf(name.toWellFormed())];
export const linkWithPicks = (path, names = pickedNames()) => `#/${path}?${new URLSearchParams({ pick: names.join("/") })}`;

export function togglePick(name) {
  const names = pickedNames();
  const others = names.filter((it) => it !== name.toWellFormed());
  route.set({ pick: (others.length < names.length ? others : [...names, name].slice(0, PICKS_MAX)).join("/") });
}

/** Each picked run in its colour, with a link to it and a button that drops it. */
export function picksLegend(names) {
  const drop = (name) => h("button", { type: "button", class: "drop", "aria-label": `Drop ${name}`, onclick: () => togglePick(name) }, "×");
  return swatches(names.map((name) => [colourOf(name), h("a", { href: route.runLink(name) }, name), drop(name)]));
}
