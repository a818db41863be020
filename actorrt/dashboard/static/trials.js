// The trials of one sweep, kept up to date by asking only for those that changed, and their columns.

import { askRun } from "./api.js";
import { pill } from "./dom.js";
import { duration, isNotFinite, magnitude } from "./format.js";
import { STATUS_WORDS } from "./panels.js";
import { field, sorted } from "./table.js";

const METRIC_COLUMNS_MAX = 100;
const OTHER_STATUS_WORDS = { TERMINATED: ["finished", "completed"], PENDING: ["queued", "waiting"] };

export const hasFailed = (row) => row.status === "ERROR";
export const statusPill = (row) => pill(row.status, STATUS_WORDS[row.status]);

/** A running trial's time goes on between its reports. */
export const secondsOf = (row, now) =>
  (row.timed_until == null ? row.seconds : (row.seconds ?? 0) + Math.max(0, now - row.timed_until));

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

  /**
   * `all` can be filtered by, and `shown` are the table's. `parameters` are those that vary, or that some trials lack.
   * The `main` metric and the other objectives, `leading`, come first, so that they are always in sight.
   * `now()` is the server's time.
   */
  columns(run, metric, now) {
    const [id, status, ...amounts] = ownColumns(now);
    const marks = this.markColumns(run);
    // A metric may well be named "error", and then the filter means that one.
    const error = field(this.metrics.has("error") ? "failure" : "error", "Error", 240, { grows: 2, read: (row) => row.error });
    const own = [id, status, ...marks, ...amounts, error];
    const [config, metrics] = ["config", "metrics"].map((part) => this.columnsOf(part, own));
    const main = metrics.find((it) => it.label === metric);
    const leading = metrics.filter((it) => it !== main && Object.hasOwn(run.objectives ?? {}, it.label));
    const others = metrics.filter((it) => it !== main && !leading.includes(it));
    const parameters = config.filter((it) => it.varies || this.rows.some((row) => it.read(row) === undefined));
    const shown = [
      id, status, main, ...leading, ...marks, ...parameters, ...others.slice(0, METRIC_COLUMNS_MAX), ...amounts,
      this.rows.some((row) => row.error) && error,
    ];
    return {
      main, leading, metrics, parameters, shown: shown.filter(Boolean), all: [...own, ...config, ...metrics],
      hiddenCount: Math.max(0, others.length - METRIC_COLUMNS_MAX),
    };
  }

  markColumns({ constraints, pareto }) {
    const yesOrNo = (key, label, holds) => field(key, label, 84, { read: (row) => (holds(row) ? "yes" : "no") });
    const front = new Set(pareto);
    return [
      constraints && yesOrNo("feasible", "Feasible", (row) => row.feasible),
      pareto && yesOrNo("pareto", "Pareto", (row) => front.has(row.id)),
    ].filter(Boolean);
  }

  /** `shortest` is the shortest name by which the filter finds the column. */
  columnsOf(part, own) {
    const isAmbiguous = (name) =>
      own.some((it) => it.key === name || it.label === name) || (this.config.has(name) && this.metrics.has(name));
    return [...this[part]].map(([name, { isNumeric, varies, longest }]) => ({
      key: `${part}/${name}`, label: name, isNumeric, varies, shortest: isAmbiguous(name) ? `${part}/${name}` : name,
      width: Math.max(96, Math.min(220, Math.max(name.length, longest) * 7.5 + 36)),
      read: (row) => (Object.hasOwn(row[part], name) ? row[part][name] : undefined),
    }));
  }
}

function ownColumns(now) {
  const spellings = (status) => [STATUS_WORDS[status], ...(OTHER_STATUS_WORDS[status] ?? [])];
  const read = (row) => secondsOf(row, now());
  return [
    field("id", "Trial", 104),
    field("status", "Status", 100, { cell: statusPill, spellings }),
    field("iterations", "Iter.", 64, { isNumeric: true }),
    field("seconds", "Time", 104, { isNumeric: true, read, cell: (row) => duration(read(row)) }),
  ];
}

/** Those with a value other than NaN that have not failed and break no constraint. With a `mode`, the best come first. */
export function rank(rows, read, mode) {
  const measured = rows.filter((row) => !hasFailed(row) && row.feasible !== false && !Number.isNaN(magnitude(read(row))));
  return mode ? sorted(measured, read, mode === "max" ? -1 : 1) : measured;
}

function note(seenByName, values) {
  for (const name in values) {
    const it = values[name];
    if (!seenByName.has(name)) seenByName.set(name, { first: it, varies: false, isNumeric: false, longest: 0 });
    const seen = seenByName.get(name);
    seen.varies ||= seen.first !== it;
    seen.isNumeric ||= typeof it === "number" || isNotFinite(it);
    if (typeof it === "string") seen.longest = Math.max(seen.longest, it.length);
  }
}
