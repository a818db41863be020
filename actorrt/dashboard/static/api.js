// Where a page's data comes from: the server or, in a report, the answers that the file holds.

import { encode } from "./route.js";

export const snapshot = JSON.parse(document.getElementById("snapshot")?.textContent ?? "null");

/** The server answered, but with an error. */
export class Refusal extends Error {}

export async function ask(path, query = []) {
  const response = await fetch(`api/v1/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(60000) });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.error);
  return answer;
}

export async function askRun(name, path = "", query = []) {
  if (!snapshot) return ask(`runs/${encode(name)}${path && "/"}${path}`, query);
  if (path in snapshot.answers) return snapshot.answers[path];
  throw new Refusal("A report has the details of only the best trials, and of one for each error.");
}

/** By metric, then by trial. A report lacks most trials. */
export async function askCurves(name, metrics, trials = []) {
  if (snapshot) return Object.fromEntries(metrics.map((metric) => [metric, snapshot.curves[metric] ?? {}]));
  if (metrics.length === 0) return {};
  return askRun(name, "curves", [...metrics.map((metric) => ["metric", metric]), ["trials", trials.join(",")]]);
}
