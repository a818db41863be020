// The filter's language: comparisons such as `lr<0.01`, and words to look for, joined by `and` and `or`.
// A column may have `spellings(value)`, the other texts that a value answers to.

import { CELL_DIGITS, isNumber, magnitude, value } from "./format.js";

const QUOTED = '"(?:[^"]|"")*"';
// A name and perhaps a comparison. Whatever else there is falls to the last part, so nothing is skipped.
const TERM = new RegExp(`(${QUOTED}|[^\\s<>=!"]+)(?:\\s*(<=|>=|!=|==?|<|>)\\s*(${QUOTED},?|[^\\s"]*))?|\\S+`, "g");
const JOINERS = new Map([["and", "and"], ["&&", "and"], ["&", "and"], [",", "and"], ["or", "or"], ["||", "or"]]);
const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const INFINITIES = new Map([["inf", "infinity"], ["-inf", "-infinity"]]);
const EXAMPLES_MAX = 6;

const isQuoted = (text) => text.startsWith('"');
const unquote = (text) => (isQuoted(text) ? text.slice(1, -1).replaceAll('""', '"') : text);
export const quote = (text) => (/^[^\s<>=!"',()]+$/.test(text) ? text : `"${text.replaceAll('"', '""')}"`);

/** Digits count as a number, so that `id=8` finds trial 00008. */
const asNumber = (it) => (typeof it === "string" && /^\d+$/.test(it) ? Number(it) : magnitude(it));

/**
 * Gives the alternatives, each a list of terms that a row must all meet. A term has its `source`, and
 * either a `word`, or a `column`, `operator` and `operand`, or the `problem` that makes it unreadable.
 */
export function parse(text, columns) {
  const alternatives = [[]];
  for (const match of text.matchAll(TERM)) {
    const joiner = JOINERS.get(match[0].toLowerCase());
    if (joiner === "or") alternatives.push([]);
    if (!joiner) alternatives.at(-1).push({ source: match[0], ...readTerm(match, columns) });
  }
  return alternatives.filter((terms) => terms.length > 0);
}

function readTerm([source, name, operator, rest], columns) {
  if (name == null) {
    return { problem: isQuoted(source) ? `The quote in ${source} is not closed.` : `${source} needs a column's name before it.` };
  }
  if (name.toLowerCase() === "not") return { problem: 'There is no "not". Write a!=b.' };
  if (!operator) return { word: unquote(name).toLowerCase() };
  const column = findColumn(unquote(name), columns);
  if (!column && name.startsWith("(")) return { problem: 'Brackets cannot be used. "and" binds tighter than "or".' };
  if (!column && isNumber(Number(name))) return { problem: `In ${source}, put the column first, as in lr>0.1 lr<0.5.` };
  if (!column) return { problem: `No column is named "${unquote(name)}".` };
  const written = rest.replace(/,$/, "");
  const operand = isQuoted(written) ? unquote(written) : written.replace(/^'(.*)'$/, "$1");
  if (written === "") return { column, problem: `${source} needs a value after it.` };
  if (/^[<>=!]/.test(written)) return { column, problem: `In ${source}, compare with =, !=, <, <=, > or >=.` };
  if (operator in ORDERS && (operand === "" || Number.isNaN(Number(operand)))) {
    return { column, problem: `${operator} needs a number, not ${written}.` };
  }
  return { column, operator, operand };
}

/** By its key or its heading. The case counts only where it tells two columns apart. */
function findColumn(name, columns) {
  const loose = (text) => text.toLowerCase().replace(/\.$/, "");
  return columns.find((it) => it.key === name)
    ?? columns.find((it) => it.label === name)
    ?? columns.find((it) => loose(it.key) === loose(name) || loose(it.label) === loose(name));
}

const textsOf = (column, it) => [value(it), ...(column.spellings?.(it) ?? [])].map((text) => text.toLowerCase());

/** A function that says whether a row meets the term. */
export function testOf({ word, column, operator, operand }, columns) {
  if (word != null) {
    const hasWord = (it, cell) => typeof cell === "string" && textsOf(it, cell).some((text) => text.includes(word));
    return (row) => columns.some((it) => hasWord(it, it.read(row)));
  }
  if (operator in ORDERS) return (row) => ORDERS[operator](asNumber(column.read(row)), Number(operand));
  const choices = [operand, ...operand.split("|").filter(Boolean)].map((it) => it.toLowerCase());
  return (row) => choices.some((choice) => equals(column, column.read(row), choice)) !== (operator === "!=");
}

/** A number also equals its rounded form, since that is what the table shows. */
function equals(column, cell, choice) {
  if (isNumber(cell)) return (choice !== "" && cell === Number(choice)) || CELL_DIGITS.some((digits) => value(cell, digits) === choice);
  if (/^\d{1,15}$/.test(choice) && asNumber(cell) === Number(choice)) return true;
  return textsOf(column, cell).some((text) => text === choice || text === INFINITIES.get(choice));
}

/** Says what the rows do have, for a term that none of them meets. */
export function explainMiss({ source, word, column }, rows) {
  if (word != null) return `No row has the word ${source}. To compare a column, write name=value.`;
  const cells = rows.map(column.read).filter((it) => it != null);
  const distinct = [...new Set(cells)];
  const numbers = Float64Array.from(distinct.map(asNumber).filter(isNumber)).sort();
  let hint = distinct.slice(0, EXAMPLES_MAX).map((it) => column.spellings?.(it)[0] ?? value(it)).join(", ");
  if (distinct.length > EXAMPLES_MAX) hint = numbers.length ? `${value(numbers[0])} to ${value(numbers.at(-1))}` : `${hint}, …`;
  return `No row has ${source}.${hint && ` The values are ${hint}.`}`;
}
