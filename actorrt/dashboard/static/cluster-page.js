// The cluster: what waits and why, its nodes, its autoscaler, its tasks and its actors.

import { ask } from "./api.js";
import { ActorGroups, Tasks, Waiting, actorErrors } from "./cluster-work.js";
import { bar, card, empty, facts, h, pill, quiet, show, tile } from "./dom.js";
import { Filter } from "./filter.js";
import { bytes, clock, count, duration, percent, plural, value } from "./format.js";
import { Errors } from "./panels.js";
import { Table, field } from "./table.js";

const NODE_CARDS_MAX = 60;
const NODE_ID_LABEL = "actorrt.io/node-id";

const amount = (name, it) => (name === "memory" ? bytes(it) : value(it));
const amounts = (bundle) => Object.entries(bundle).map(([name, it]) => `${amount(name, it)} ${name}`).join(", ");
const labelsOf = (node) => Object.entries(node.labels).filter(([key]) => key !== NODE_ID_LABEL).map((it) => it.join("="));
const meter = (name, tone, share, text) => [h("span", null, name), bar([[tone, share]]), quiet(text)];

const ACTOR_COLUMNS = [
  field("id", "Actor", 150, { cell: (it) => h("span", { class: "mono" }, it.id) }),
  field("label", "Class", 160, { grows: 2 }), field("name", "Name", 120, { grows: 2 }),
  field("state", "State", 124, { cell: (it) => pill(it.state) }),
  field("node_id", "Node", 150, { cell: (it) => h("span", { class: "mono" }, it.node_id) }),
  field("restarts", "Restarts", 84, { isNumeric: true }),
  { key: "resources", label: "Reserves", width: 120, read: (it) => amounts(it.resources) },
  { key: "notes", label: "Notes", width: 120, grows: 2,
    read: (it) => [it.detached && "detached", it.cold_reason && `started cold: ${it.cold_reason}`].filter(Boolean).join("; ") },
];
const TYPE_COLUMNS = [
  field("name", "Node type", 120), field("running", "Running", 80, { isNumeric: true }), field("starting", "Starting", 80, { isNumeric: true }),
  field("max_workers", "Limits", 80, { cell: (it) => `${it.min_workers} to ${it.max_workers}` }),
  { key: "note", label: "Note", width: 140, grows: 2, read: (it) => (it.backing_off_s ? `backs off for ${duration(it.backing_off_s)}` : it.waiting_for) },
];

function storeMeter({ memory, memory_max: most, disk }) {
  return meter("Shared values", "busy", memory / most, `${bytes(memory)} of ${bytes(most)}${disk ? `, ${bytes(disk)} on disk` : ""}`);
}

function nodeMeters({ usage, store, resources, available, devices_free: free }) {
  const reserved = (name) => (resources[name] ?? 0) - (available[name] ?? 0);
  const measured = usage ? [
    meter("CPU", "busy", usage.cpu / usage.cpu_total, `${usage.cpu.toFixed(1)} of ${value(usage.cpu_total)} cores busy`),
    meter("Memory", "busy", usage.memory / usage.memory_total, `${bytes(usage.memory)} of ${bytes(usage.memory_total)} used`),
  ] : [];
  const gpus = Object.entries(free.GPU ?? {}).map(([id, left], index) => {
    const gpu = usage?.gpus.find((it) => it.id === id);
    const parts = [
      gpu?.utilization != null && `${percent(gpu.utilization)} busy`,
      gpu?.memory != null && `${bytes(gpu.memory)} of ${bytes(gpu.memory_total)}`, `${percent(1 - left)} reserved`,
    ];
    return meter(h("span", { title: id }, `GPU ${index}`, gpu?.name && quiet(` ${gpu.name}`)), "good", gpu?.utilization, parts.filter(Boolean).join(" · "));
  });
  const ledger = Object.entries(resources).filter(([name]) => name !== "memory" || reserved(name) > 0).map(([name, total]) =>
    meter(`${name} reserved`, "accent", reserved(name) / total, `${amount(name, reserved(name))} of ${amount(name, total)}`));
  return h("div", { class: "meters" }, measured, gpus, store && storeMeter(store), ledger);
}

const nodeCard = (node) => card(
  [node.hostname, quiet(h("span", { class: "mono" }, node.id))], [node.is_head && pill("", "head"), pill(node.state)],
  h("div", { class: "stack" }, node.alive ? nodeMeters(node) : quiet(`It ${node.reason}.`),
    h("div", { class: "row" }, labelsOf(node).map((label) => h("span", { class: "chip" }, label)))));

function tiles({ liveCount, lostCount, actorCount, waitingCount, longestWait, resources, available }) {
  const share = (name) => resources[name] > 0 && tile(`${name}s reserved`,
    [value(resources[name] - available[name]), quiet(` of ${value(resources[name])}`)], bar([["accent", 1 - available[name] / resources[name]]]));
  return [
    tile("Nodes", count(liveCount), lostCount > 0 && `${count(lostCount)} lost or stopped`),
    share("CPU"), share("GPU"), share("TPU"), tile("Actors", count(actorCount), "trials, ranks and task workers too"),
    tile("Waiting", count(waitingCount), waitingCount ? `for up to ${duration(longestWait)}` : "everything has its place"),
  ];
}

export class ClusterPage {
  constructor() {
    this.filter = new Filter("Filter nodes and actors", "Filter nodes and actors, such as: region=us");
    this.table = new Table({ label: "Actors", sortSetting: "sort" });
    this.types = new Table({ label: "Node types", sortSetting: "types", rowsMax: 6 });
    for (const name of ["address", "nothing", "decisions"]) this[name] = h("div");
    this.tiles = h("div", { class: "tiles" });
    this.nodes = h("div", { class: "many" });
    this.waiting = new Waiting();
    this.tasks = new Tasks();
    this.groups = new ActorGroups();
    this.deaths = new Errors("actor", (name) => h("span", { class: "chip" }, name), "Restarted actors");
    this.scaling = h("div", { class: "halves" }, card("Autoscaler", null, this.types.element), card(["Decisions", quiet("latest first")], null, this.decisions));
    this.body = h("div", { class: "stack" }, this.tiles, this.waiting.element, this.scaling,
      this.tasks.element, this.tasks.errors.element, this.groups.element, this.deaths.element,
      h("div", { class: "row" }, this.filter.input), this.nodes, card("Actors", null, this.table.element));
    this.element = h("div", { class: "stack" }, h("div", { class: "row" }, h("h1", null, "Cluster"), this.address), this.nothing, this.body);
  }

  async load() {
    this.cluster = await ask("cluster");
  }

  draw() {
    const { connected, reason, address, nodes, actors, autoscaler } = this.cluster;
    this.body.hidden = !connected;
    show(this.address, [address], () => address && quiet(h("span", { class: "mono" }, address)));
    show(this.nothing, [reason], () => reason && h("div", { class: "card" }, empty("No cluster", h("p", null, reason),
      h("p", null, "This page fills in once there is one. ", h("a", { href: "#/" }, "Runs"), " need none."))));
    if (!connected) return;
    this.drawTiles(this.cluster);
    this.waiting.draw(this.cluster.waiting);
    this.tasks.draw(this.cluster);
    this.groups.draw(actors);
    this.deaths.draw(actorErrors(actors));
    this.scaling.hidden = !autoscaler;
    if (autoscaler) {
      this.types.draw(TYPE_COLUMNS, autoscaler.node_types);
      show(this.decisions, autoscaler.decisions, (all) => (all.length ? facts(all.toReversed().map((it) => [clock(it.time), it.text])) : quiet("None yet.")));
    }
    this.drawNodesAndActors(nodes, actors);
  }

  drawTiles({ nodes, actors, waiting, resources, available }) {
    const liveCount = nodes.filter((node) => node.alive).length;
    const longestWait = waiting.reduce((longest, it) => Math.max(longest, it.seconds), 0);
    const counts = { liveCount, lostCount: nodes.length - liveCount, actorCount: actors.length, waitingCount: waiting.length };
    show(this.tiles, { ...counts, longestWait, resources, available }, tiles);
  }

  drawNodesAndActors(nodes, actors) {
    const byId = new Map(nodes.map((node) => [node.id, node]));
    const keys = [...new Set(nodes.flatMap((node) => Object.keys(node.labels)))];
    const ofNode = (nodeOf) => [
      { key: "hostname", read: (it) => nodeOf(it)?.hostname }, ...keys.map((key) => ({ key, read: (it) => nodeOf(it)?.labels[key] })),
    ];
    const found = this.filter.apply([field("id"), field("state"), ...ofNode((node) => node)], nodes);
    show(this.nodes, [found.slice(0, NODE_CARDS_MAX), found.length], ([some]) => [
      some.map(nodeCard), found.length > some.length && quiet(`${plural(found.length - some.length, "more node")}; use the filter to find one.`),
    ]);
    const shown = this.filter.apply([...ACTOR_COLUMNS, ...ofNode((actor) => byId.get(actor.node_id))], actors);
    this.table.draw(ACTOR_COLUMNS, shown, { ifEmpty: actors.length ? "No actor matches the filter." : "No actors." });
  }
}
