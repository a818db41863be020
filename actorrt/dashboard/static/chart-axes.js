// The ticks and labels of a chart's axes.

import { colour, digitsFor, shortenApart, ticks, value } from "./format.js";

const FONT = "11px system-ui, sans-serif";
const CHAR_PX = 6.5;
const LINE_PX = 14;
const LINES_MAX = 3;
const SLANTED_CHARS_MAX = 18;
const SLANT_DEGREES = 45;
const MARGINS_PX = 64; // About what the other axis and the padding take of a chart's width.
const TIME_STEPS = [
  ...[1e-4, 1e-3, 0.01, 0.1].flatMap((it) => [it, it * 2, it * 5]), ...[1, 60].flatMap((unit) => [1, 2, 5, 10, 30].map((it) => it * unit)),
  ...[1, 2, 6, 12, 24, 48, 168, 720, 8760].map((hours) => hours * 3600),
];

/** The ticks are our own, as uPlot finds none for very large or very small numbers. */
export function axisOptions({ format = value, categories, isWhole, isLog, isTime }, name) {
  const wanted = (u) => Math.max(2, name === "x" ? u.width / 90 : u.height / 32);
  const options = {
    scale: name, font: FONT, stroke: colour("quiet"), ticks: { show: false }, gap: 6, space: 1,
    incrs: (u, index, low, high) => [Math.max(5, high - low)], filter: (u, splits) => splits,
    splits: (u, index, low, high) => (isLog ? logSplits(low, high)
      : someTicks(isTime ? timeTicks : ticks, low, high, wanted(u)).filter((it) => !isWhole || Number.isInteger(it))),
    grid: { stroke: colour("line"), width: 1 }, values: (u, splits) => splits.map((it) => format(it, digitsFor(splits, 6))),
    size: name === "x" ? 26 : (u, texts) => 14 + CHAR_PX * Math.max(3, ...(texts ?? []).map((text) => text.length)),
  };
  if (!categories) return options;
  const layout = (u) => layOut(categories, u.width - MARGINS_PX);
  return {
    ...options, lineGap: LINE_PX / 11, size: (u) => layout(u).size, rotate: (u) => layout(u).degrees,
    splits: (u, index, low, high) => layout(u).places.filter((it) => it >= low && it <= high),
    values: (u, splits) => splits.map((place) => layout(u).labels[place]),
  };
}

/** Labels stay whole and level, on several lines, where they fit. Otherwise they slant. */
function layOut(categories, width) {
  const room = Math.max(1, width) / categories.length;
  const chars = Math.floor(room / CHAR_PX);
  const wrapped = categories.map((label) => wrap(label, chars));
  const lineCount = Math.max(...wrapped.map((lines) => lines.length));
  const places = [...categories.keys()];
  if (lineCount <= LINES_MAX && wrapped.flat().every((line) => line.length <= chars)) {
    return { places, labels: wrapped.map((lines) => lines.join("\n")), degrees: 0, size: 12 + lineCount * LINE_PX };
  }
  const labels = shortenApart(categories, SLANTED_CHARS_MAX);
  const longest = Math.min(2 * SLANTED_CHARS_MAX, Math.max(...labels.map((label) => label.length)));
  const every = Math.ceil(LINE_PX / room);
  return { places: places.filter((place) => place % every === 0), labels, degrees: SLANT_DEGREES, size: 16 + longest * CHAR_PX * 0.65 };
}

/** Breaks a label after its separators, into lines of up to `chars` where it can. */
function wrap(label, chars) {
  const lines = [""];
  for (const word of label.split(/(?<=[a-z][-_/. ]|[_/ ])/i)) {
    if (lines.at(-1) && lines.at(-1).length + word.length > chars) lines.push("");
    lines[lines.length - 1] += word;
  }
  return lines;
}

/** One tick alone gives no scale, so a small chart then takes finer ones. */
function someTicks(ticksOf, low, high, wanted) {
  const found = ticksOf(low, high, wanted);
  return found.length > 1 ? found : ticksOf(low, high, 2 * wanted);
}

function timeTicks(low, high, most) {
  const step = TIME_STEPS.find((it) => it * most >= high - low);
  if (!step || step === TIME_STEPS[0]) return ticks(low, high, most);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

function logSplits(low, high) {
  const decades = Math.log10(high) - Math.log10(low);
  const factors = decades > 2.5 ? [1] : decades > 0.9 ? [1, 2, 5] : [1, 1.2, 1.5, 2, 3, 4, 5, 6, 8];
  const splits = [];
  const step = [1, 2, 5, 10, 20, 50, 100, 200].find((it) => it >= decades / 6);
  for (let power = Math.floor(Math.log10(low) / step) * step; 10 ** power <= high; power += step) {
    splits.push(...factors.map((it) => it * 10 ** power).filter((it) => it >= low && it <= high));
  }
  return splits.length > 1 ? splits : ticks(low, high, 4);
}
