// One trial, beside its sweep: errors, configuration, curves, checkpoints and output.

import { Refusal, askRun } from "./api.js";
import { card, drawIfChanged, facts, fill, h, notice, pill, quiet, show } from "./dom.js";
import { colour, duration, plural } from "./format.js";
import { describeChanges } from "./lineage.js";
import { Checkpoints, Logs, MetricCharts, configFacts, trialLink } from "./panels.js";
import * as route from "./route.js";

const FAILURES_MAX = 5;

export class TrialDrawer {
  constructor(runName, onClosed) {
    Object.assign(this, { runName, onClosed, id: null });
    this.element = h("aside", { class: "drawer stack", "aria-label": "Trial", tabindex: -1, hidden: true });
  }

  open() {
    this.parts = {
      heading: h("div", { class: "row" }), story: h("div", { class: "stack" }),
      charts: new MetricCharts(this.runName, 140, "Choose one as the sweep's metric to see it."), checkpoints: new Checkpoints(), logs: new Logs(this.runName),
    };
    const { heading, story, charts, checkpoints, logs } = this.parts;
    const close = h("button", { class: "close", type: "button", title: "Close (Esc)", onclick: () => route.go({ trial: null }) }, "Close");
    this.parts.rest = h("div", { class: "stack", hidden: true }, charts.element, checkpoints.element, logs.element);
    fill(this.element, h("div", { class: "row" }, heading, close), story, this.parts.rest);
  }

  async draw({ chosen: row, metric, isLog }) {
    const [wasOpen, id] = [this.id != null, row?.id ?? null];
    const hadFocus = this.element.contains(document.activeElement);
    this.element.hidden = id == null;
    if (id !== this.id && id != null) this.open();
    this.id = id;
    if (id == null) return wasOpen && hadFocus && this.onClosed();
    if (!wasOpen && !document.activeElement.matches("[role=grid]")) this.element.focus();
    const { heading, story, rest, charts, checkpoints, logs } = this.parts;
    show(heading, [row.status, row.iterations], () =>
      [h("h1", null, `Trial ${id}`), pill(row.status), quiet(plural(row.iterations, "iteration"), row.seconds != null && ` in ${duration(row.seconds)}`)]);
    let trial;
    try {
      trial = await askRun(this.runName, `trials/${id}`);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      return show(story, error.message, () => [notice("none", error.message), card("Configuration", null, facts(configFacts(row.config)))]);
    }
    show(story, [trial.failures, trial.config, trial.lineage, trial.error], () => storyOf(trial));
    rest.hidden = false;
    checkpoints.draw(trial.checkpoints, metric);
    const names = trial.metric_names.toSorted((a, b) => (b === metric) - (a === metric));
    await drawIfChanged(charts, [row, names, isLog, colour("text")], () => charts.draw(names, id, isLog));
    return logs.draw(trial.logs.map((name) => [id, name, name]));
  }
}

function storyOf({ failures, error, config, lineage, resources, path }) {
  const reserved = resources.map((bundle) => Object.entries(bundle).map(([name, amount]) => `${amount} ${name}`).join(", ")).join("; ");
  return [
    failures.toReversed().slice(0, FAILURES_MAX).map(({ type, message, traceback }, age) =>
      card(error && age === 0 ? "Error" : "Earlier failure", pill(error && age === 0 ? "failed" : "paused", type), h("pre", null, traceback || message))),
    card("Configuration", null, facts([...configFacts(config), [h("i", null, "reserves"), reserved], [h("i", null, "folder"), path]])),
    lineage.length > 0 && card("Lineage", null, facts(lineage.map((it) =>
      [["from ", trialLink(it.donor), ` at ${it.donor_iteration}`], describeChanges(it.changes)]))),
  ];
}
