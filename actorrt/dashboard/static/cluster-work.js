// The work on a cluster: what waits and why, tasks by function, and actor groups.

import { arrange, bar, card, h, pill, quiet, show } from "./dom.js";
import { count, duration } from "./format.js";
import { Errors } from "./panels.js";
import { Table, field } from "./table.js";

const TASK_STATES = [["finished", "good"], ["failed", "bad"], ["running", "busy"], ["waiting", "faint"]];

const sum = (rows, key) => rows.reduce((total, row) => total + row[key], 0);
const countColumn = (key) =>
  field(key, key[0].toUpperCase() + key.slice(1), 84, { isNumeric: true, cell: (row) => (row[key] ? count(row[key]) : quiet("0")) });

/** A reason begins with the name of what waits. Requests that differ only in that are shown together. */
const predicate = ({ name, reason }) => (reason.slice(1).startsWith(name.slice(1)) ? reason.slice(name.length) : ` waits. ${reason}`);

/** What is free, and who is ahead, change while a request waits. */
const lastingPart = (text) => text.replace(/(waits for others to end|waits behind).*/s, "$1");

export class Waiting {
  constructor() {
    this.list = h("div", { class: "waiting" });
    this.entries = new Map();
    this.element = card(["Waiting", quiet("and why")], null, this.list);
  }

  draw(requests) {
    this.element.hidden = requests.length === 0;
    const groups = Map.groupBy(requests, (it) => JSON.stringify([it.run, lastingPart(predicate(it))]));
    // A reason keeps its place while anything waits for it, and new ones come last.
    for (const key of this.entries.keys()) if (!groups.has(key)) this.entries.delete(key);
    for (const [key, alike] of groups) {
      if (!this.entries.has(key)) this.entries.set(key, new WaitingEntry());
      this.entries.get(key).draw(alike);
    }
    arrange(this.list, [...this.entries.values()].map((it) => it.element));
  }
}

class WaitingEntry {
  constructor() {
    this.time = h("span", { class: "quiet" });
    this.reason = h("p");
    this.more = h("summary");
    this.names = h("pre", { tabindex: 0 });
    this.others = h("details", { ontoggle: () => this.drawNames() }, this.more, this.names);
    this.element = h("div", null, this.time, h("div", null, this.reason, this.others));
  }

  draw(alike) {
    const [first] = (this.alike = alike);
    const ofRun = first.run != null && !first.name.startsWith("run ") && ` of ${first.run}`;
    this.time.textContent = duration(first.seconds);
    show(this.reason, [first.name, first.reason], () =>
      [h("strong", null, first.name[0].toUpperCase(), first.name.slice(1), ofRun), predicate(first)]);
    this.others.hidden = alike.length === 1;
    this.more.textContent = `${count(alike.length)} wait for this reason`;
    this.drawNames();
  }

  drawNames() {
    if (!this.others.open) return;
    const lines = [...Map.groupBy(this.alike, (it) => it.name)].map(([name, same]) => (same.length > 1 ? `${name} × ${count(same.length)}` : name));
    show(this.names, lines, () => lines.join("\n"));
  }
}

function taskBar(row) {
  const total = TASK_STATES.reduce((all, [state]) => all + row[state], 0);
  return bar(TASK_STATES.map(([state, tone]) => [tone, row[state] / total]));
}

const TASK_COLUMNS = [
  field("function", "Function", 130, { grows: 3 }),
  ...["running", "waiting", "finished", "failed"].map(countColumn),
  { key: "progress", label: "Progress", width: 120, grows: 3, read: (row) => row.finished, cell: taskBar },
];

/** Each process that submits tasks counts its own, so the rows of one function are added up. */
export class Tasks {
  constructor() {
    this.table = new Table({ label: "Tasks", sortSetting: "tasks", rowsMax: 8, idOf: (row) => row.function });
    this.errors = new Errors("task", (name) => h("span", { class: "chip" }, name), "Failed tasks");
    this.element = card(["Tasks", quiet("of programs that are running")], null, this.table.element);
  }

  draw({ tasks, task_errors: errors }) {
    this.element.hidden = tasks.length === 0;
    const rows = [...Map.groupBy(tasks, (it) => it.function)].map(([name, alike]) =>
      ({ function: name, ...Object.fromEntries(TASK_STATES.map(([state]) => [state, sum(alike, state)])) }));
    this.table.draw(TASK_COLUMNS, rows, { sort: "function" });
    this.errors.draw([...Map.groupBy(errors, (it) => it.cause).values()].map((alike) => ({
      ...alike[0], where: [alike[0].function], count: sum(alike, "count"),
      first: Math.min(...alike.map((it) => it.first)), last: Math.max(...alike.map((it) => it.last)),
    })));
  }
}

const GROUP_COLUMNS = [
  field("class", "Class", 130, { grows: 2 }), field("name", "Name", 100, { grows: 2 }), countColumn("size"),
  { key: "states", label: "Members", width: 220, grows: 3, read: (row) => row.states.map(([state]) => state).join(),
    cell: (row) => h("span", { class: "row" }, row.states.map(([state, n]) => pill(state, `${count(n)} ${state}`))) },
  countColumn("nodes"), countColumn("restarts"),
];

function groupRow([id, members]) {
  return {
    id,
    class: members[0].member_of.class_name,
    name: members.find((it) => it.name)?.name,
    size: members[0].member_of.size,
    states: [...Map.groupBy(members, (it) => it.state)].map(([state, alike]) => [state, alike.length]).sort(),
    nodes: new Set(members.map((it) => it.node_id).filter(Boolean)).size,
    restarts: members.reduce((most, it) => Math.max(most, it.restarts), 0),
  };
}

export class ActorGroups {
  constructor() {
    this.table = new Table({ label: "Actor groups", sortSetting: "groups", rowsMax: 8, idOf: (row) => row.id });
    this.element = card("Actor groups", null, this.table.element);
  }

  draw(actors) {
    const groups = Map.groupBy(actors.filter((it) => it.member_of), (it) => it.member_of.id);
    this.element.hidden = groups.size === 0;
    this.table.draw(GROUP_COLUMNS, [...groups].map(groupRow));
  }
}

/** Why actors last died, as causes for `Errors`. A message names the actor and its node before it says how. */
export function actorErrors(actors) {
  const classOf = (actor) => actor.member_of?.class_name ?? actor.label;
  const how = (actor) => actor.last_death.replace(/^.*? on node \w+ \([^)]*\) /, "");
  const causes = Map.groupBy(actors.filter((it) => it.last_death), (it) => `${classOf(it)} ${how(it)}`);
  return [...causes.values()].map((alike) => ({
    type: classOf(alike[0]), message: how(alike[0]), traceback: alike[0].last_death, where: alike.map((it) => it.name ?? it.id),
  }));
}
