// A run's progress and result in a few words, for the list and the comparison.

import { h, quiet } from "./dom.js";
import { count, isNotFinite, plural, value } from "./format.js";
import { itemBar, statusBar, statusWords } from "./panels.js";

export function progress(run) {
  if (run.trials) return h("div", { class: "progress" }, statusBar(run), quiet(statusWords(run) || "no trials"));
  if (run.items) return h("div", { class: "progress" }, itemBar(run.items) || h("span"), quiet(run.progress));
  if (run.problem) return h("span", { class: "problem" }, run.problem);
  const words = [run.iterations > 0 && `iteration ${count(run.iterations)}`, run.restarts > 0 && plural(run.restarts, "restart")];
  return quiet(words.filter(Boolean).join(", ") || (run.kind === "job" ? "" : "no reports"));
}

/** The time for which it has run. `now` is by the server's clock. */
export function seconds(run, now) {
  if (run.started == null) return null;
  const sinceUpdate = run.state === "running" ? Math.max(0, now - run.updated) : 0;
  return (run.seconds ?? run.updated - run.started) + sinceUpdate;
}

export const resultValue = (run) => (run.best ? run.best.value : run.metrics?.[run.main_metric]);

export const figure = (it, digits) => h("span", { class: isNotFinite(it) && "problem" }, value(it, digits));
const named = (name, it) => [quiet(name, " "), figure(it)];

export function result(run) {
  if (run.state === "failed") return h("span", { class: "problem" }, run.reason.split("\n")[0]);
  if (run.best) return named(`best ${run.metric}`, run.best.value);
  if (run.pareto?.length) return [count(run.pareto.length), quiet(" on the Pareto front")];
  if (run.trials) return quiet(run.why_no_best ?? "no metric and mode");
  // A training loss that has diverged matters, though another metric is the result.
  const shown = Object.entries(run.metrics ?? {}).filter(([name, it]) => name === run.main_metric || isNotFinite(it));
  shown.sort(([, a], [, b]) => isNotFinite(b) - isNotFinite(a));
  return shown.map(([name, it], place) => [place > 0 && quiet(", "), named(name, it)]);
}
