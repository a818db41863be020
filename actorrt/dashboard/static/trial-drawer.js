// One trial, beside its sweep: errors, configuration, curves, checkpoints and output.

import { Refusal, askRun } from "./api.js";
import { card, drawIfChanged, facts, fill, h, notice, pill, quiet, show } from "./dom.js";
import { colour, count, duration, isNotFinite, moment, plural, value } from "./format.js";
import { ancestry, describeChanges } from "./lineage.js";
import { Checkpoints, Logs, MetricCharts, configFacts, trialLink } from "./panels.js";
import * as route from "./route.js";
import { secondsOf, statusPill } from "./trials.js";

const FAILURES_MAX = 5;

export class TrialDrawer {
  constructor(runName, onClosed) {
    Object.assign(this, { runName, onClosed, id: null });
    this.element = h("aside", { class: "drawer stack", "aria-label": "Trial", tabindex: -1, hidden: true });
  }

  open() {
    const stack = () => h("div", { class: "stack" });
    this.parts = {
      heading: h("div", { class: "row" }), warning: stack(), failures: stack(), story: stack(), values: stack(),
      charts: new MetricCharts(this.runName, 140, "Choose one as the sweep's metric to see it."), checkpoints: new Checkpoints(), logs: new Logs(this.runName),
    };
    const { heading, warning, failures, story, values, charts, checkpoints, logs } = this.parts;
    const close = h("button", { class: "close", type: "button", title: "Close (Esc)", onclick: () => route.go({ trial: null }) }, "Close");
    this.parts.rest = h("div", { class: "stack", hidden: true }, charts.element, values, checkpoints.element, logs.element);
    fill(this.element, h("div", { class: "row" }, heading, close), warning, failures, story, this.parts.rest);
  }

  async draw(view) {
    const [wasOpen, id] = [this.id != null, view.chosen?.id ?? null];
    const hadFocus = this.element.contains(document.activeElement);
    this.element.hidden = id == null;
    if (id !== this.id && id != null) this.open();
    this.id = id;
    if (id == null) return wasOpen && hadFocus && this.onClosed();
    if (!wasOpen && !document.activeElement.matches("[role=grid]")) this.element.focus({ preventScroll: true });
    this.drawRow(view);
    let trial;
    try {
      trial = await askRun(this.runName, `trials/${id}`);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const config = card("Configuration", null, facts(configFacts(view.chosen.config)));
      return show(this.parts.story, error.message, () => [notice("none", error.message), config]);
    }
    return this.drawDetails(view, trial);
  }

  drawRow({ run, chosen: row }) {
    const { heading, warning } = this.parts;
    const seconds = secondsOf(row, run.now);
    show(heading, [row.status, row.iterations, seconds], () =>
      [h("h1", null, `Trial ${row.id}`), statusPill(row), quiet(plural(row.iterations, "iteration"), seconds != null && ` in ${duration(seconds)}`)]);
    const notFinite = Object.entries(row.metrics).filter(([, it]) => isNotFinite(it)).map(([name, it]) => `${name} is ${it}`);
    show(warning, notFinite, () => notFinite.length > 0 && notice("bad", `Its last ${notFinite.join(", ")}.`));
  }

  async drawDetails({ run, chosen: row, metric, isLog }, trial) {
    const { failures, story, values, rest, charts, checkpoints, logs } = this.parts;
    const chain = ancestry(run.exploits, row.id);
    show(failures, [trial.failures, trial.error], () => failureCards(trial));
    show(story, [trial.config, trial.resources, chain], () => [configCard(trial), chain.length > 0 && lineageCard(chain)]);
    const lastValues = Object.entries(row.metrics).map(([name, it]) => [name, value(it ?? "None", 6)]);
    show(values, lastValues, () => lastValues.length > 0 && card("Last values", null, facts(lastValues)));
    rest.hidden = false;
    checkpoints.draw(trial.checkpoints, metric);
    const names = trial.metric_names.toSorted((a, b) => (b === metric) - (a === metric));
    await drawIfChanged(charts, [row, names, isLog, colour("text")], () => charts.draw(names, row.id, isLog));
    return logs.draw(trial.logs.map((name) => [row.id, name, name]));
  }
}

/** The latest first. */
function failureCards({ failures, error }) {
  const cards = failures.toReversed().slice(0, FAILURES_MAX).map((failure, age) => failureCard(failure, error != null && age === 0));
  return [cards, failures.length > FAILURES_MAX && quiet(`and ${plural(failures.length - FAILURES_MAX, "earlier failure")}`)];
}

function failureCard(failure, isFinal) {
  const { type, message, traceback } = failure;
  return card(isFinal ? "Error" : "Earlier failure", pill(isFinal ? "failed" : "paused", type),
    h("div", { class: "stack failure" },
      h("pre", { class: "message" }, message ? `${type}: ${message}` : type),
      h("p", { class: "quiet" }, describeCost(failure)),
      traceback && h("details", { ontoggle: showEnd }, h("summary", null, "Traceback"), h("pre", null, traceback))));
}

/** A traceback's last lines say most. */
function showEnd({ currentTarget }) {
  const text = currentTarget.querySelector("pre");
  text.scrollTop = text.scrollHeight;
}

function describeCost({ time, seconds, iteration, saved_iteration: saved }) {
  const when = [time != null && `on ${moment(time)}`, seconds != null && `after running for ${duration(seconds)}`];
  const opening = ["It failed", ...when].filter(Boolean).join(" ");
  if (iteration === 0) return `${opening}, before any report.`;
  const unsaved = iteration - saved;
  const cost = saved === 0 ? "It had no checkpoint."
    : unsaved > 0 ? `The ${plural(unsaved, "iteration")} since its checkpoint at ${count(saved)} had not been saved.`
      : "That iteration has a checkpoint.";
  return `${opening}, with ${plural(iteration, "iteration")} done. ${cost}`;
}

function configCard({ config, resources, path }) {
  const reserved = resources.map((bundle) => Object.entries(bundle).map(([name, amount]) => `${amount} ${name}`).join(", ")).join("; ");
  return card("Configuration", null, facts([...configFacts(config), [h("i", null, "reserves"), reserved], [h("i", null, "folder"), path]]));
}

/** The same chain that the page's chart traces. */
const lineageCard = (chain) =>
  card(["Lineage", quiet("of its present weights")], null, facts([
    [["began as ", trialLink(chain[0].donor)], ""],
    ...chain.map((it) => [[`at ${it.donor_iteration}, to `, trialLink(it.trial)], describeChanges(it)]),
  ]));
