// Where a page's data comes from: the server or, in a report, the answers that the file holds.

import { encode } from "./route.js";

export const snapshot = JSON.parse(document.getElementById("snapshot")?.textContent ?? "null");

export const NOT_IN_REPORT = "A report holds only some curves. The dashboard has all.";

/** The server answered, but with an error. */
export class Refusal extends Error {}

/** The server did not answer. */
export class Silence extends Error {}

export async function ask(path, query = []) {
  let response, answer;
  try {
    response = await fetch(`api/v1/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(60000) });
    answer = await response.json();
  } catch {
    throw new Silence("No answer from the dashboard. Trying again…");
  }
  if (!response.ok) throw Object.assign(new Refusal(answer.error), { status: response.status });
  return answer;
}

export async function askRun(name, path = "", query = []) {
  if (!snapshot) return ask(`runs/${encode(name)}${path && "/"}${path}`, query);
  if (Object.hasOwn(snapshot.answers, path)) return snapshot.answers[path];
  throw new Refusal("A report has the details of only the best trials, and of one for each error.");
}

/** By metric, then by trial. A report lacks most trials. A value may be "NaN", "Infinity" or "-Infinity". */
export async function askCurves(name, metrics, trials = []) {
  if (snapshot) return Object.fromEntries(metrics.map((metric) => [metric, snapshot.curves[metric] ?? {}]));
  if (metrics.length === 0) return {};
  const query = [...metrics.map((metric) => ["metric", metric]), ["trials", trials.join(",")], ["values", "all"]];
  return askRun(name, "curves", query);
}
