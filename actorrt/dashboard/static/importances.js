// Each parameter's share in getting good values of the metric, as Optuna reckons it.

import { askRun, snapshot } from "./api.js";
import { bar, card, changed, empty, h, quiet, show } from "./dom.js";
import { count, percent } from "./format.js";

export class Importances {
  constructor(runName) {
    Object.assign(this, { runName, note: quiet(), body: h("div", { class: "importances", role: "group", "aria-label": "Importances" }) });
    this.element = card(["Importances", this.note], null, this.body);
  }

  /** The server works on them in the background, so it is asked again while it says that they are pending. */
  async draw({ run, metric, mode }) {
    const isNew = changed(this, [run.started, run.trials.TERMINATED, metric, mode]);
    if (!isNew && !this.isPending) return;
    this.isPending = true;
    const { shares, problem, trials, pending } = await this.ask(metric, mode);
    this.isPending = pending;
    this.note.textContent = shares ? `for ${metric}, from ${count(trials)} finished trials` : "";
    show(this.body, [shares, problem], () => {
      if (!shares) return empty(null, problem ?? "Working them out…");
      if (shares.length === 0) return empty(null, "This needs a parameter that varies.");
      return h("div", { class: "shares" }, shares.map(([name, share]) =>
        h("div", null, h("span", null, name), bar([["accent", share]]), h("span", { class: "number" }, percent(share)))));
    });
  }

  async ask(metric, mode) {
    if (metric == null) return { problem: "No results yet." };
    if (!snapshot) return askRun(this.runName, "importances", [["metric", metric], ["mode", mode ?? ""]]);
    const held = snapshot.answers.importances.find((it) => it.metric === metric && it.mode === mode);
    return held ?? { problem: "A report has the importances of only the sweep's objectives." };
  }
}
