// The list of runs.

import { ask } from "./api.js";
import { empty, h, pill, quiet, show } from "./dom.js";
import { Filter } from "./filter.js";
import { ago, count, duration } from "./format.js";
import * as route from "./route.js";
import { progress, result, resultValue, seconds } from "./run-cells.js";
import { PICKS_MAX, colourOf, linkWithPicks, pickedNames, picksLegend, togglePick } from "./run-picks.js";
import { Table, field } from "./table.js";

const EXAMPLE = `import actorrt
from actorrt import tune

def fit(config):
    actorrt.report({"loss": (config["x"] - 3) ** 2})

actorrt.block(tune.run(fit, {"x": tune.uniform(0, 10)}, num_samples=50, metric="loss", mode="min"))`;

function nameCell({ name, state }) {
  const colour = colourOf(name);
  const box = h("input", {
    type: "checkbox", tabindex: -1, "aria-label": `Compare ${name}`, checked: Boolean(colour), onchange: () => togglePick(name),
    disabled: !colour && (state === "unreadable" || pickedNames().length === PICKS_MAX), style: { "accent-color": colour ?? "" },
  });
  return [box, h("a", { class: "beside", href: route.runLink(name), tabindex: -1 }, name)];
}

const columnsAt = (now) => [
  field("name", "Name", 170, { grows: 3, cell: nameCell }),
  field("state", "State", 112, { cell: (run) => pill(run.state) }),
  { key: "result", label: "Result", width: 200, grows: 4, read: resultValue, cell: result },
  { key: "progress", label: "Progress", width: 300, grows: 4, read: (run) => run.trials?.TERMINATED ?? run.items?.done ?? run.iterations, cell: progress },
  field("kind", "Kind", 80),
  { key: "seconds", label: "Time", width: 100, isNumeric: true, read: (run) => seconds(run, now), cell: (run) => duration(seconds(run, now)) },
  field("updated", "Updated", 130, { isNumeric: true, cell: (run) => quiet(ago(run.updated, now)) }),
];

/** Live runs come first and by their start, since by their last update they would keep changing places. */
function inSteadyOrder(runs) {
  const live = runs.filter((run) => run.state === "running").sort((a, b) => b.started - a.started);
  return [...live, ...runs.filter((run) => run.state !== "running")];
}

function picksBar(names) {
  if (names.length === 0) return quiet(`Tick up to ${PICKS_MAX} runs to compare them.`);
  return [
    names.length > 1 ? h("a", { class: "action", href: linkWithPicks("compare") }, `Compare ${names.length} runs`) : quiet("Tick another to compare."),
    h("button", { type: "button", onclick: () => route.set({ pick: null }) }, "Clear"),
    picksLegend(names),
  ];
}

export class RunsPage {
  constructor() {
    this.filter = new Filter("Filter runs", "Filter, such as: digits state=running");
    this.table = new Table({
      label: "Runs", sortSetting: "sort", rowsMax: 22, idOf: (run) => run.name,
      onOpen: (run) => (location.hash = route.runLink(run.name)), onPick: (run) => togglePick(run.name),
    });
    this.note = quiet();
    this.picks = h("div", { class: "row picks in-sight" });
    this.nothing = h("div", { class: "card" });
    this.list = h("div", { class: "stack" }, h("div", { class: "row" }, this.filter.elements),
      h("div", { class: "card" }, this.table.element), this.picks);
    this.element = h("div", { class: "stack" }, h("div", { class: "row" }, h("h1", null, "Runs"), this.note), this.list, this.nothing);
  }

  async load() {
    this.listing = await ask("runs");
  }

  draw() {
    const { storage, runs, unread, now } = this.listing;
    const isEmpty = runs.length + unread === 0;
    show(this.note, [runs.length, unread], () =>
      [`${count(runs.length)} in `, h("span", { class: "mono" }, storage), unread > 0 && `; reading ${count(unread)} more…`]);
    show(this.nothing, isEmpty, () => isEmpty && empty("No runs yet",
      h("p", null, "Sweeps, training runs and jobs appear here as soon as they start. Try this one:"), h("pre", null, EXAMPLE),
      h("p", null, "For runs that are kept elsewhere, start the dashboard with ", h("code", null, "--storage"), ".")));
    this.list.hidden = isEmpty;
    const [columns, picked] = [columnsAt(now), pickedNames()];
    show(this.picks, picked, picksBar);
    this.table.draw(columns, this.filter.apply(columns, inSteadyOrder(runs)), {
      ifEmpty: this.filter.ifEmpty("run"), looks: (run) => [ago(run.updated, now), duration(seconds(run, now)), picked],
    });
  }
}
