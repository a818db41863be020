// How one column's values are laid along an axis: by number, by logarithm, or as categories.

import { digitsFor, isNumber, shorten, ticks, value } from "./format.js";
import { sorted } from "./table.js";

const NUMBERS_AS_CATEGORIES_MAX = 6;

/** `place(value)` is where a value lies on the axis, if anywhere, and `share(value)` the same from 0 to 1. `digits` tell places apart. */
export function scaleOf(values, { isLog, isContinuous = false } = {}) {
  const present = values.filter((it) => it != null);
  const numbers = present.filter(isNumber);
  const distinct = new Set(present);
  if (!isContinuous && (numbers.length < present.length * 0.9 || distinct.size <= NUMBERS_AS_CATEGORIES_MAX)) {
    const categories = sorted([...distinct], (it) => it, 1);
    const places = new Map(categories.map((it, index) => [it, index]));
    const digits = digitsFor(categories.filter(isNumber), 4);
    const every = Math.ceil(categories.length / 10);
    return {
      categories, digits, labels: categories.map((it) => shorten(value(it, digits), 14)), place: (it) => places.get(it),
      share: (it) => (places.get(it) + 0.5) / categories.length,
      ticks: categories.filter((_, index) => index % every === 0),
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
