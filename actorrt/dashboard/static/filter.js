// The filter's box. Its text is kept in the address, and filter-language.js reads it.

import { h } from "./dom.js";
import { explainMiss, parse, testOf } from "./filter-language.js";
import * as route from "./route.js";

const TYPING_MS = 120;

export class Filter {
  constructor(label, placeholder) {
    const oninput = () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.input.isConnected && route.set({ filter: (this.typed = this.input.value) }), TYPING_MS);
    };
    this.input = h("input", { type: "search", "aria-label": label, placeholder, spellcheck: "false", oninput });
    this.problem = h("span", { class: "problem filter-problem", role: "status" });
    this.elements = [this.input, this.problem];
  }

  /** The rows that pass. A filter that cannot be read is not applied at all, since a part of it may mean something else. */
  apply(columns, rows) {
    const text = route.get("filter") ?? "";
    if (text !== this.text && text !== this.typed) this.input.value = text;
    if (text !== this.text) this.typed = null;
    this.text = text;
    this.alternatives = parse(text, columns);
    const problem = this.alternatives.flat().find((term) => term.problem)?.problem;
    this.terms = problem ? [] : this.alternatives.flat();
    this.problem.textContent = problem ? `${problem} The filter is not applied.` : "";
    this.input.ariaInvalid = Boolean(problem);
    if (this.terms.length === 0) return rows;
    const tests = new Map(this.terms.map((term) => [term, testOf(term, columns)]));
    const passing = rows.filter((row) => this.alternatives.some((terms) => terms.every((term) => tests.get(term)(row))));
    const missed = passing.length === 0 && rows.length > 0 && this.terms.find((term) => !rows.some(tests.get(term)));
    this.whyEmpty = missed ? explainMiss(missed, rows) : "";
    return passing;
  }

  /** For a table that `apply` has left with no rows. */
  ifEmpty(noun) {
    return `No ${noun} matches the filter. ${this.whyEmpty ?? ""}`.trim();
  }

  /** Puts `sources` in the place of whatever the filter says about one column. */
  replace(column, sources) {
    const rewritten = (this.alternatives.length ? this.alternatives : [[]]).map((terms) => {
      const others = terms.filter((term) => !term.problem && term.column?.key !== column.key);
      return [...others.map((term) => term.source), ...sources].join(" ");
    });
    this.input.value = [...new Set(rewritten)].filter(Boolean).join(" or ");
    route.set({ filter: this.input.value });
  }
}
