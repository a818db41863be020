// Where a page's data comes from: the server or, in a report, the answers that the file holds.

import { encode } from "./route.js";
import { keep, recall } from "./storage.js";

export const snapshot = JSON.parse(document.getElementById("snapshot")?.textContent ?? "null");

export const NOT_IN_REPORT = "A report holds only some curves. The dashboard has all.";

/** The server answered, but with an error. */
export class Refusal extends Error {}

/** The server did not answer. */
export class Silence extends Error {}

/** The run that is open has been deleted, and another has taken its name. */
export class Replaced extends Error {}

/** The server wants a token, or another one. */
export class SignedOut extends Error {}

const TOKEN = `token ${location.pathname}`; // A proxy may serve several dashboards from one origin.
const PATIENCE_MS = 60000;
let openRun = null;

export async function ask(path, query = [], token = recall(TOKEN)) {
  const options = { headers: { "X-Actorrt-Token": encode(token ?? "") }, signal: AbortSignal.timeout(PATIENCE_MS) };
  let response, answer;
  try {
    response = await fetch(`api/v1/${path}?${new URLSearchParams(query)}`, options);
    answer = await response.json();
  } catch {
    throw new Silence("No answer from the dashboard.");
  }
  if (response.ok) return answer;
  const Kind = { 401: SignedOut, 409: Replaced }[response.status] ?? Refusal;
  throw Object.assign(new Kind(answer.error), { status: response.status, hadToken: Boolean(token) });
}

export const signIn = async (token) => keep(TOKEN, (await ask("sign-in", [], token)).token);

/** Makes `askRun` throw `Replaced` rather than answer for a later run of this one's name. Null undoes that. */
export const follow = (run) => (openRun = run);

export async function askRun(name, path = "", query = []) {
  const sameRun = openRun?.name.toWellFormed() === name.toWellFormed() ? [["id", openRun.id]] : [];
  if (!snapshot) return ask(`runs/${encode(name)}${path && "/"}${path}`, [...query, ...sameRun]);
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
