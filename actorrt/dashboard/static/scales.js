// How one column's values are laid along an axis: by number, by logarithm, or as categories.

import { digitsFor, isNumber, ticks, value } from "./format.js";
import { sorted } from "./table.js";

const NUMBERS_AS_CATEGORIES_MAX = 6;

/** `place(value)` is where a value lies on the axis, if anywhere, and `share(value)` the same from 0 to 1. `digits` tell places apart. */
export function scaleOf(values, { isLog, isContinuous = false } = {}) {
  const present = values.filter((it) => it != null);
  const numbers = present.filter(isNumber);
  if (!isContinuous && (numbers.length < present.length * 0.9 || hasFewValues(present))) {
    const categories = sorted([...new Set(present)], (it) => it, 1);
    const places = new Map(categories.map((it, index) => [it, index]));
    const digits = digitsFor(categories.filter(isNumber), 4);
    return {
      categories, digits, labels: categories.map((it) => value(it, digits)), place: (it) => places.get(it),
      share: (it) => (places.get(it) + 0.5) / categories.length,
    };
  }
  const ordered = Float64Array.from(isLog ? numbers.filter((it) => it > 0) : numbers).sort();
  const [low, middle, high] = [ordered[0], ordered[ordered.length >> 1], ordered.at(-1)];
  // Values that crowd at the low end of a wide range were probably drawn on a log scale.
  isLog ??= low > 0 && high / low >= 30 && middle - low < (high - low) * 0.25;
  const [warp, unwarp] = isLog ? [Math.log10, (it) => 10 ** it] : [(it) => it, (it) => it];
  const half = (it) => warp(it) / 2 - warp(low) / 2; // The whole distance may overflow.
  const span = half(high);
  const powers = ticks(warp(low), warp(high), 7).filter(Number.isInteger);
  return {
    digits: isLog && span > 1 ? 4 : digitsFor([high, unwarp(warp(high) - span / 100)], 4),
    isLog, place: (it) => (isNumber(it) ? it : undefined),
    share: (it) => (isNumber(it) && isNumber(warp(it)) ? (span ? half(it) / span : 0.5) : NaN),
    at: (share) => unwarp(warp(low) + share * span + share * span),
    ticks: ordered.length === 0 ? [] : !isLog ? ticks(low, high, 5) : powers.length > 1 ? powers.map(unwarp) : [low, high],
  };
}

function hasFewValues(values) {
  const distinct = new Set();
  return values.every((it) => distinct.add(it).size <= NUMBERS_AS_CATEGORIES_MAX);
}

/** At most `most` of the rows: the first tenth of them in a row, since they may be the best, and the rest evenly. */
export function sample(rows, most) {
  if (rows.length <= most) return rows;
  const first = most / 10;
  const placeOf = (n) => (n < first ? n : first + Math.floor(((n - first) * (rows.length - first)) / (most - first)));
  return Array.from({ length: most }, (_, n) => rows[placeOf(n)]);
}
