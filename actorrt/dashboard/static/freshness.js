// Says whether the page is up to date. If it is not, a notice stays in sight until it is again.

import { snapshot } from "./api.js";
import { dot, h, show } from "./dom.js";
import { moment } from "./format.js";

const state = document.getElementById("link-state");
const banner = document.getElementById("stale");
let freshAt = null;

export function showFresh() {
  freshAt = Date.now() / 1000;
  clear(snapshot ? `Report of ${moment(snapshot.time)}` : [dot("good"), "Live"]);
}

/** For a page that shows no data. */
export function showNothing() {
  freshAt = null;
  clear("");
}

export function showStale(why, advice = "") {
  show(state, "stale", () => [dot("bad"), "Not live"]);
  show(banner, [why, freshAt], () => [
    h("strong", null, why),
    freshAt && ` What you see is from ${moment(freshAt)}, and may be out of date.`,
    ` ${advice}`,
  ]);
  banner.hidden = false;
}

function clear(words) {
  show(state, String(words), () => words);
  banner.hidden = true;
}
