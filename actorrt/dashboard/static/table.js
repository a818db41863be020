// A sortable table that builds only the rows in sight, so that its cost does not grow with their number.

import { arrange, changed, fill, h, show } from "./dom.js";
import { CELL_DIGITS, digitsFor, isNotFinite, isNumber, magnitude, value } from "./format.js";
import * as route from "./route.js";

const ROW_PX = 32;
const SPARE_ROWS = 4;
const collator = new Intl.Collator("en", { numeric: true });
let tableCount = 0;

/** Numbers come before text, and what is missing or NaN comes last, in either direction. */
export function sorted(rows, read, sign) {
  const kindOf = (key) => (typeof key === "number" ? 0 : key == null || key === "NaN" ? 2 : 1);
  const keyed = rows.map((row) => {
    const given = read(row);
    const key = Number.isNaN(magnitude(given)) ? given : magnitude(given);
    return { row, key, kind: kindOf(key) };
  });
  const order = ({ key: a, kind }, { key: b }) => (kind === 0 ? a - b : a === b ? 0 : collator.compare(a, b));
  return keyed.sort((a, b) => a.kind - b.kind || (a.kind < 2 && sign * order(a, b)) || 0).map((it) => it.row);
}

/**
 * A column has `key`, `label`, `read(row)` and `width`, and may have `grows`, `isNumeric` and `cell(row)`.
 * The order is kept in the address under `sortSetting`, as a key with "-" before it if descending.
 * While the mouse is over a table whose rows have an `idOf`, updates change their cells but not their places.
 */
export class Table {
  constructor({ label, sortSetting, rowsMax = 14, idOf, onOpen, onPick }) {
    Object.assign(this, { sortSetting, rowsMax, idOf, onOpen, onPick, rows: [], gone: new Set(), active: -1, id: `table-${tableCount++}` });
    this.heads = h("div", { class: "heads", role: "row", "aria-rowindex": 1 });
    this.window = h("div", { class: "rows", role: "rowgroup" });
    this.body = h("div", { role: "presentation" }, this.window);
    this.nothing = h("div", { class: "empty" });
    this.element = h("div", {
      class: `grid ${onOpen ? "opens" : ""}`, role: "grid", tabindex: 0, "aria-label": label,
      style: { "max-height": `${(rowsMax + 1.5) * ROW_PX}px` },
      onscroll: () => this.drawRows(), onkeydown: (event) => this.onKey(event),
      onpointerenter: (event) => (this.isPointedAt = event.pointerType === "mouse"), onpointerleave: () => this.release(),
    }, this.heads, this.body, this.nothing);
    this.built = new Map();
  }

  /**
   * `looks(row)` is whatever its cells depend on, besides the row itself. Rows for which `goesLast(row)`
   * holds come after the others in either direction.
   */
  draw(columns, rows, options = {}) {
    this.lastDrawn = [columns, rows, options];
    const { chosen = null, ifEmpty = "Nothing here.", looks = () => null, goesLast } = options;
    let { sort = "" } = options;
    const columnOf = (order) => columns.find((it) => it.key.toWellFormed() === order?.replace(/^-/, "").toWellFormed());
    if (columnOf(route.get(this.sortSetting))) sort = route.get(this.sortSetting);
    const [column, sign] = [columnOf(sort), sort.startsWith("-") ? -1 : 1];
    // The keys go on from the same row, wherever an update has moved it.
    const activeId = chosen ?? (this.rows[this.active] && this.idOf?.(this.rows[this.active]));
    let ordered = column ? sorted(rows, column.read, sign) : rows;
    if (goesLast) ordered = [...ordered.filter((row) => !goesLast(row)), ...ordered.filter(goesLast)];
    const isNewOrder = changed(this.body, [sort, route.get(this.sortSetting), route.get("filter")]);
    const isHeld = this.isPointedAt && this.idOf && !isNewOrder;
    if (!isHeld) this.gone.clear();
    Object.assign(this, { columns, chosen, looks, ordered, rows: isHeld ? this.inEarlierOrder(ordered) : ordered });
    // The first rows are often close, and are the ones that get compared.
    const first = this.rows.slice(0, this.rowsMax);
    this.digits = columns.map((it) => Math.min(CELL_DIGITS.at(-1), digitsFor(first.map(it.read).filter(isNumber), CELL_DIGITS[0])));
    this.active = activeId == null ? Math.min(this.active, this.rows.length - 1) : this.rows.findIndex((row) => this.idOf(row) === activeId);
    if (changed(this.heads, [sort, columns.map((it) => [it.key, it.width, it.isNumeric])])) this.drawHeads(column, sign);
    this.element.ariaRowCount = this.rows.length + 1;
    this.element.toggleAttribute("data-held", this.rows.some((row, place) => row !== ordered[place]));
    this.body.style.height = `${this.rows.length * ROW_PX}px`;
    this.nothing.hidden = this.rows.length > 0;
    show(this.nothing, ifEmpty, () => ifEmpty);
    this.drawRows();
  }

  /** New rows go to the end. One that has gone keeps its place, struck out. */
  inEarlierOrder(rows) {
    const unplaced = new Map(rows.map((row) => [this.idOf(row), row]));
    const placed = this.rows.map((earlier) => {
      const row = unplaced.get(this.idOf(earlier));
      if (!unplaced.delete(this.idOf(earlier))) this.gone.add(earlier);
      return row ?? earlier;
    });
    return [...placed, ...unplaced.values()];
  }

  release() {
    this.isPointedAt = false;
    if (this.element.hasAttribute("data-held")) this.draw(...this.lastDrawn);
  }

  drawHeads(sortedBy, sign) {
    const focused = [...this.heads.querySelectorAll("button")].indexOf(document.activeElement);
    const widths = this.columns.map((it) => `minmax(${it.width}px, ${it.grows ?? 1}fr)`);
    this.element.style.setProperty("--columns", widths.join(" "));
    this.heads.style.minWidth = this.body.style.minWidth = `${this.columns.reduce((sum, it) => sum + it.width, 0)}px`;
    fill(this.heads, this.columns.map((column) => {
      const order = column === sortedBy && (sign > 0 ? "ascending" : "descending");
      const onclick = () => route.set({ [this.sortSetting]: (order === "ascending" ? "-" : "") + column.key });
      return h("div", { role: "columnheader", "aria-sort": order, class: column.isNumeric && "number" },
        h("button", { type: "button", title: column.key, onclick }, column.label));
    }));
    this.heads.querySelectorAll("button")[focused]?.focus();
    this.built.clear();
  }

  drawRows() {
    const top = Math.min(this.element.scrollTop / ROW_PX, this.rows.length - this.rowsMax);
    const first = Math.max(0, Math.floor(top) - SPARE_ROWS);
    const earlier = this.built;
    this.built = new Map();
    const elements = this.rows.slice(first, first + this.rowsMax + 2 * SPARE_ROWS + 1).map((row, offset) => {
      const index = first + offset;
      const look = JSON.stringify([index, row, this.digits, this.looks(row)]);
      const element = earlier.get(look) ?? this.buildRow(row, index);
      element.ariaSelected = this.chosen != null && this.idOf(row) === this.chosen;
      element.classList.toggle("gone", this.gone.has(row));
      element.classList.toggle("active", index === this.active);
      this.built.set(look, element);
      return element;
    });
    arrange(this.window, elements);
    this.element.setAttribute("aria-activedescendant", this.active < 0 ? "" : `${this.id}-${this.active}`);
    this.window.style.transform = `translateY(${first * ROW_PX}px)`;
  }

  buildRow(row, index) {
    const onclick = (event) => {
      this.active = index;
      this.element.focus({ preventScroll: true }); // Not its checkbox, which goes with the row.
      if (!event.target.closest("a, input")) this.onOpen?.(row);
    };
    return h("div", { role: "row", id: `${this.id}-${index}`, "aria-rowindex": index + 2, onclick },
      this.columns.map((column, place) => {
        const cell = h("div", { role: "gridcell", class: column.isNumeric && "number" },
          column.cell ? column.cell(row) : value(column.read(row), this.digits[place]));
        cell.classList.toggle("problem", isNotFinite(column.read(row)) && typeof column.read(row) === "string");
        cell.title = column.cell ? cell.textContent : value(column.read(row), 17);
        return cell;
      }));
  }

  step(by) {
    if (this.rows.length === 0) return;
    this.active = Math.max(0, Math.min(this.rows.length - 1, this.active + by));
    const { element } = this;
    const top = this.active * ROW_PX;
    element.scrollTop = Math.max(Math.min(element.scrollTop, top), top + 2 * ROW_PX - element.clientHeight);
    element.focus();
    this.drawRows();
    if (this.chosen != null) this.onOpen(this.rows[this.active]);
  }

  onKey(event) {
    if (event.target !== this.element) return;
    const all = this.rows.length;
    const by = { ArrowDown: 1, ArrowUp: -1, PageDown: this.rowsMax, PageUp: -this.rowsMax, End: all, Home: -all }[event.key];
    const act = { Enter: this.onOpen, " ": this.onPick }[event.key];
    if (by) this.step(by);
    else if (act && this.rows[this.active]) act(this.rows[this.active]);
    else return;
    event.preventDefault();
  }
}

/** A column of one field of its rows. */
export const field = (key, label, width, more) => ({ key, label, width, read: (row) => row[key], ...more });
