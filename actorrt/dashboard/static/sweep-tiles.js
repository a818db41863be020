// The figures at the top of a sweep's page. They are of the whole sweep, whatever the filter.

import { h, tile } from "./dom.js";
import { quote } from "./filter-language.js";
import { count, isNotFinite, plural, value } from "./format.js";
import { statusBar, statusWords, timeNotes, trialCount, trialLink } from "./panels.js";
import * as route from "./route.js";

const PARAMETERS_MAX = 8;

/** `notFinite` are the last values of the chosen metric that are NaN or infinite. */
export function sweepTiles({ run, columns, notFinite }) {
  return [
    trialsTile(run),
    run.pareto?.length ? frontTile(run) : bestTile(run, columns.parameters),
    tile(...timeNotes(run), plural(run.reports, "report")),
    notFinite.length > 0 && notFiniteTile(columns.main, notFinite),
    failedTile(run),
  ];
}

function filterLink(filter, text) {
  const onclick = (event) => (event.currentTarget.href = route.withChanges({ filter }));
  return h("a", { href: route.withChanges({ filter }), onclick }, text);
}

function trialsTile(run) {
  const endedCount = run.trials.TERMINATED + run.trials.ERROR;
  const figure = run.planned == null ? count(trialCount(run)) : `${count(endedCount)} of ${count(Number(run.planned))}`;
  return tile("Trials", figure, statusBar(run), statusWords(run, { withTotal: false }), run.planned == null && "with no limit");
}

const frontTile = (run) =>
  tile("Pareto front", plural(run.pareto.length, "trial"), Object.keys(run.objectives).join(" against "), filterLink("pareto=yes", "show them"));

function bestTile({ best, metric, why_no_best: whyNone }, parameters) {
  const label = metric ? `Best ${metric}` : "Best";
  if (!best) return wrapped(tile(label, "–", whyNone ?? "the sweep has no metric and mode"));
  const own = parameters.filter((it) => Object.hasOwn(best.config, it.label));
  const values = own.slice(0, PARAMETERS_MAX).map((it) => `${it.label} ${value(best.config[it.label] ?? "None", 3)}`);
  const figure = h("span", { class: isNotFinite(best.value) && "problem" }, value(best.value, 5));
  return tile(label, figure, trialLink(best.id, `trial ${best.id}`), [...values, ...(own.length > PARAMETERS_MAX ? ["…"] : [])].join(" · "));
}

function notFiniteTile(column, values) {
  const kinds = [...new Set(values)].sort();
  const figure = h("span", { class: "problem" }, plural(values.length, "trial"));
  return tile("Not finite", figure, `${column.label} is ${kinds.join(" or ")}`, filterLink(`${quote(column.shortest)}=${kinds.join("|")}`, "show them"));
}

function failedTile({ trials, errors: [commonest, ...others] }) {
  if (!commonest) return tile("Failed", "0", "no errors");
  const headline = `${commonest.type}: ${commonest.message.split("\n")[0]}`;
  return wrapped(tile("Failed", count(trials.ERROR), trialLink(commonest.where[0], headline), others.length > 0 && `and ${plural(others.length, "other cause")}`));
}

function wrapped(element) {
  element.classList.add("wraps");
  return element;
}
