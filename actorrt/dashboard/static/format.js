// Numbers, times and colours.

export const isNumber = Number.isFinite;
/** NaN unless it is a number. JSON has infinities, and integers past 2^53, as text. */
export const magnitude = (it) =>
  (typeof it === "number" ? it : typeof it === "string" && /^-?(Infinity|\d{16,})$/.test(it) ? Number(it) : NaN);
/** Whether it is NaN or an infinity, as a number or as JSON's text. */
export const isNotFinite = (it) => (typeof it === "number" ? !isNumber(it) : ["NaN", "Infinity", "-Infinity"].includes(it));
export const count = (n) => n.toLocaleString("en-US");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);
export const gib = (bytes) => (bytes / 2 ** 30).toFixed(1);
export const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { hourCycle: "h23" });

export const CELL_DIGITS = [4, 5, 6, 7]; // How many a table may show.

export function value(it, digits = 4) {
  if (it == null) return "";
  if (typeof it !== "number") return typeof it === "object" ? JSON.stringify(it) : String(it);
  if (Number.isInteger(it) && Math.abs(it) < 1e9) return String(it);
  const size = Math.abs(it);
  if (size < 1e-4 || size >= 1e9) return Number(it.toPrecision(digits)).toExponential();
  return String(size >= 10 ** digits ? Math.round(it) : Number(it.toPrecision(digits)));
}

/** The fewest digits, from `least`, that tell these values apart. */
export function digitsFor(values, least) {
  let digits = least;
  while (digits < 17 && new Set(values.map((it) => value(it, digits))).size < new Set(values).size) digits++;
  return digits;
}

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return `${value(seconds * 1000, seconds < 0.1 ? 2 : 3)} ms`.replace(/^0 ms/, "0 s");
  if (seconds < 59.5) return `${value(seconds, 2)} s`;
  const whole = Math.round(seconds);
  const [size, unit, next, nextUnit] =
    whole < 3600 ? [60, "min", 1, "s"] : whole < 86400 ? [3600, "h", 60, "min"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((whole % size) / next);
  return `${Math.floor(whole / size)} ${unit}${rest ? ` ${rest} ${nextUnit}` : ""}`;
}

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export function bytes(size) {
  if (size == null) return "";
  const power = Math.max(0, BYTE_UNITS.findLastIndex((_, it) => size >= 1024 ** it));
  return `${value(size / 1024 ** power, 3)} ${BYTE_UNITS[power]}`;
}

export function ago(time, now = Date.now() / 1000) {
  if (time == null) return "";
  const seconds = now - time;
  if (seconds < 60) return "just now";
  return seconds < 7 * 86400 ? `${duration(seconds).split(" ").slice(0, 2).join(" ")} ago` : moment(time);
}

export const shorten = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** Shortens texts to `length`, or as near to it as keeps different ones apart. */
export function shortenApart(texts, length) {
  const cut = (text, head) => (text.length > length ? `${text.slice(0, head)}…${text.slice(text.length - (length - 1 - head))}` : text);
  const distinctCount = new Set(texts).size;
  for (const head of [length >> 1, length - 1, 0]) {
    const short = texts.map((text) => cut(text, head));
    if (new Set(short).size === distinctCount) return short;
  }
  return shortenApart(texts, length + 4);
}

const resolved = new Map();

/** A colour of the style sheet, for a canvas. */
export function colour(name) {
  const key = document.documentElement.dataset.theme + name;
  if (!resolved.has(key)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    resolved.set(key, getComputedStyle(probe).color);
    probe.remove();
  }
  return resolved.get(key);
}

export const DISTINCT = ["#5b63f0", "#e8833a", "#14a37f", "#dc4c8c", "#2aa3dd", "#c0a016", "#9b5de5", "#e0504a"];

/** From the best, at 0, to the worst, at 1. */
export function gradeColour(grade, alpha = 1) {
  const light = document.documentElement.dataset.theme === "dark" ? 0.72 - 0.04 * grade : 0.52 + 0.26 * grade;
  return `oklch(${light} ${0.2 - 0.07 * grade} ${275 + 150 * grade} / ${alpha})`;
}

/** Round numbers within a range, about `wanted` of them. */
export function ticks(low, high, wanted) {
  if (!(high > low)) return [low];
  const rough = high / wanted - low / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}
