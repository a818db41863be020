// The filter's language: comparisons such as `lr<0.01`, and words to look for. A row must meet them all.

import { h } from "./dom.js";
import { CELL_DIGITS, isNumber, magnitude, value } from "./format.js";
import * as route from "./route.js";

const TERM = /("(?:[^"]|"")*"|[^\s<>=!"]+)(?:\s*(<=|>=|!=|==?|<|>)\s*("(?:[^"]|"")*"|[^\s"]*))?/g;
const TYPING_MS = 120;
const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const unquote = (text) => text.replace(/^"|"$/g, "").replaceAll('""', '"');
export const quote = (text) => (/^[^\s<>=!"]+$/.test(text) ? text : `"${text.replaceAll('"', '""')}"`);

export function parse(text, columns) {
  return [...(text ?? "").matchAll(TERM)].map(([source, name, operator, operand]) => {
    name = unquote(name);
    if (!operator) return { source, word: name.toLowerCase() };
    const column = columns.find((it) => it.key === name) ?? columns.find((it) => it.label === name);
    const isNumeric = operand !== "" && !Number.isNaN(Number(operand));
    let problem = column ? null : `No column is named "${name}".`;
    if (operator in ORDERS && operand && !isNumeric) problem ??= `${operator} needs a number, not ${operand}.`;
    return { source, column, operator, operand: unquote(operand), problem };
  });
}

function test({ word, column, operator, operand, problem }, columns) {
  if (word != null) {
    return (row) => columns.some(({ read }) => typeof read(row) === "string" && read(row).toLowerCase().includes(word));
  }
  if (problem || operand === "") return () => true;
  if (operator in ORDERS) return (row) => ORDERS[operator](magnitude(column.read(row)), Number(operand));
  const choices = [operand, ...operand.split("|")].filter(Boolean).map((it) => it.toLowerCase());
  const equals = (it) => choices.some((choice) =>
    isNumber(it) ? it === Number(choice) || CELL_DIGITS.some((digits) => value(it, digits) === choice) : value(it).toLowerCase() === choice);
  return (row) => equals(column.read(row)) !== (operator === "!=");
}

export class Filter {
  constructor(label, placeholder) {
    const oninput = () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.input.isConnected && route.set({ filter: (this.typed = this.input.value) }), TYPING_MS);
    };
    this.input = h("input", { type: "search", "aria-label": label, placeholder, spellcheck: "false", oninput });
    this.problem = h("span", { class: "problem", role: "status" });
    this.elements = [this.input, this.problem];
  }

  apply(columns, rows) {
    const text = route.get("filter") ?? "";
    if (text !== this.text && text !== this.typed) this.input.value = text;
    if (text !== this.text) this.typed = null;
    this.text = text;
    this.terms = parse(text, columns);
    this.problem.textContent = this.terms.find((term) => term.problem)?.problem ?? "";
    const tests = this.terms.map((term) => test(term, columns));
    return tests.length ? rows.filter((row) => tests.every((passes) => passes(row))) : rows;
  }

  /** Puts `sources` in the place of whatever the filter says about one column. */
  replace(column, sources) {
    const others = this.terms.filter((term) => term.column?.key !== column.key).map((term) => term.source);
    this.input.value = [...others, ...sources].join(" ");
    route.set({ filter: this.input.value });
  }
}
