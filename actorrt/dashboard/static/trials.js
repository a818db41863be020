// The trials of one sweep, kept up to date by asking only for those that changed, and their columns.

import { askRun } from "./api.js";
import { pill } from "./dom.js";
import { duration, isNumber } from "./format.js";
import { field, sorted } from "./table.js";

const COLUMNS_MAX = 100; // Of each kind.

export class Trials {
  constructor(runName) {
    Object.assign(this, { runName, cursor: "" });
  }

  async load() {
    const { cursor, whole, trials } = await askRun(this.runName, "trials", [["since", this.cursor]]);
    if (cursor === this.cursor) return;
    if (whole) Object.assign(this, { rows: [], config: new Map(), metrics: new Map() });
    this.cursor = cursor;
    for (const row of trials) {
      for (const name in row.config) row.config[name] ??= "None"; // A choice like any other, unlike a lack.
      this.rows[Number(row.id)] = row;
      note(this.config, row.config);
      note(this.metrics, row.metrics);
    }
  }

  get metricNames() {
    return [...this.metrics].filter(([, seen]) => seen.isNumeric).map(([name]) => name);
  }

  find(id) {
    return id ? this.rows[Number(id)] : undefined;
  }

  /** `parameters` are those that vary, or that some trials lack. The main metric comes first, so that it is always in sight. */
  columns(metric) {
    const own = [
      field("id", "Trial", 104), field("status", "Status", 124, { cell: (row) => pill(row.status) }),
      field("iterations", "Iter.", 64, { isNumeric: true }),
      field("seconds", "Time", 96, { isNumeric: true, cell: (row) => duration(row.seconds) }),
    ];
    const of = (part, seenByName) => [...seenByName].map(([name, { isNumeric, varies }]) => ({
      key: `${part}/${name}`, label: name, isNumeric, varies,
      shortest: [...own.map((it) => it.key), "error"].includes(name) || (this.config.has(name) && this.metrics.has(name)) ? `${part}/${name}` : name,
      width: Math.max(96, Math.min(200, name.length * 7.5 + 36)),
      read: (row) => (Object.hasOwn(row[part], name) ? row[part][name] : undefined),
    }));
    const [config, metrics] = [of("config", this.config), of("metrics", this.metrics)];
    const main = metrics.find((it) => it.label === metric);
    const parameters = config.filter((it) => it.varies || this.rows.some((row) => it.read(row) === undefined)).slice(0, COLUMNS_MAX);
    const error = field("error", "Error", 240, { grows: 2 });
    const others = metrics.filter((it) => it !== main).slice(0, COLUMNS_MAX);
    const feasible = this.rows.some((row) => "feasible" in row) ? [field("feasible", "Feasible", 96, { read: (row) => (row.feasible ? "yes" : "no") })] : [];
    const shown = [...own.slice(0, 2), ...feasible, main, ...parameters, ...others, ...own.slice(2), this.rows.some((row) => row.error) && error];
    return { main, parameters, shown: shown.filter(Boolean), all: [...own, ...feasible, ...config, ...metrics, error] };
  }
}

/** Those with a number that have not failed and break no constraint, best first. */
export const rank = (rows, read, mode) =>
  sorted(rows.filter((row) => row.status !== "ERROR" && row.feasible !== false && isNumber(read(row))), read, mode === "max" ? -1 : 1);

function note(seenByName, values) {
  for (const name in values) {
    if (!seenByName.has(name)) seenByName.set(name, { first: values[name], varies: false, isNumeric: false });
    const seen = seenByName.get(name);
    seen.varies ||= seen.first !== values[name];
    seen.isNumeric ||= typeof values[name] === "number";
  }
}
