// The list of runs.

import { ask } from "./api.js";
import { empty, h, pill, quiet, show } from "./dom.js";
import { Filter } from "./filter.js";
import { ago, count, duration, plural, value } from "./format.js";
import { itemBar, statusBar, statusWords } from "./panels.js";
import { runLink } from "./route.js";
import { Table, field } from "./table.js";

const EXAMPLE = `import actorrt
from actorrt import tune

def fit(config):
    actorrt.report({"loss": (config["x"] - 3) ** 2})

actorrt.block(tune.run(fit, {"x": tune.uniform(0, 10)}, num_samples=50, metric="loss", mode="min"))`;

function progress(run) {
  if (run.trials) return h("div", { class: "progress" }, statusBar(run), quiet(statusWords(run) || "no trials"));
  if (run.items) return h("div", { class: "progress" }, itemBar(run.items), quiet(run.progress));
  if (run.problem) return h("span", { class: "problem" }, run.problem);
  return quiet([run.kind !== "job" && `iteration ${count(run.iterations)}`, plural(run.restarts, "restart")].filter(Boolean).join(", "));
}

const result = (run) => (run.best ? [run.metric, run.best.value] : Object.entries(run.metrics ?? {})[0] ?? []);

const COLUMNS = [
  field("name", "Name", 200, { grows: 3, cell: (run) => h("a", { href: runLink(run.name), tabindex: -1 }, run.name) }),
  field("kind", "Kind", 80),
  field("state", "State", 124, { cell: (run) => pill(run.state) }),
  { key: "progress", label: "Progress", width: 300, grows: 4, read: (run) => run.trials?.TERMINATED ?? run.items?.done ?? run.iterations, cell: progress },
  { key: "result", label: "Result", width: 160, grows: 2, read: (run) => result(run)[1], cell: (run) => [quiet(result(run)[0], " "), value(result(run)[1])] },
  { key: "seconds", label: "Time", width: 100, isNumeric: true, read: (run) => run.updated - run.started, cell: (run) => run.started && duration(run.updated - run.started) },
  field("updated", "Updated", 170, { isNumeric: true, cell: (run) => quiet(ago(run.updated)) }),
];

export class RunsPage {
  constructor() {
    this.filter = new Filter("Filter runs", "Filter, such as: digits state=running");
    this.table = new Table({
      label: "Runs", sortSetting: "sort", rowsMax: 22, idOf: (run) => run.name,
      onOpen: (run) => (location.hash = runLink(run.name)),
    });
    this.note = quiet();
    this.nothing = h("div", { class: "card" });
    this.list = h("div", { class: "stack" }, h("div", { class: "row" }, this.filter.elements), h("div", { class: "card" }, this.table.element));
    this.element = h("div", { class: "stack" }, h("div", { class: "row" }, h("h1", null, "Runs"), this.note), this.list, this.nothing);
  }

  async load() {
    this.listing = await ask("runs");
  }

  draw() {
    const { storage, runs, unread } = this.listing;
    const isEmpty = runs.length + unread === 0;
    show(this.note, [runs.length, unread], () =>
      [`${count(runs.length)} in `, h("span", { class: "mono" }, storage), unread > 0 && `; reading ${count(unread)} more…`]);
    show(this.nothing, isEmpty, () => isEmpty && empty("No runs yet",
      h("p", null, "Sweeps, training runs and jobs appear here as soon as they start. Try this one:"), h("pre", null, EXAMPLE),
      h("p", null, "For runs that are kept elsewhere, start the dashboard with ", h("code", null, "--storage"), ".")));
    this.list.hidden = isEmpty;
    this.table.draw(COLUMNS, this.filter.apply(COLUMNS, runs), { ifEmpty: "No run matches the filter.", looks: (run) => ago(run.updated) });
  }
}
