// A lane for each replica group: its generations, what of them was useful, how they ended, and checkpoints.

import { dot, fill, h, onResize, quiet, s, toneOf } from "./dom.js";
import { clock, duration, moment, percent, plural, shorten, ticks } from "./format.js";

const [LANE_PX, BAR_PX, TOP_PX, PAUSE_PX] = [66, 20, 20, 14];
const [CHARACTER_PX, TICK_PX, COMMIT_PX] = [6.2, 130, 9];
const CALL_SHARE_MIN = 0.04; // Of the longest call. A shorter one is followed by blank space.
const MARKS = [
  ["faint", "starting or stopping"], ["good", "useful"], ["warn", "work lost"], ["busy", "running, with no report"],
  ["bad", "failure"], ["accent", "resize"],
];

export class Timeline {
  constructor() {
    this.element = h("div", { class: "chart scrolls", role: "group", "aria-label": "Timeline" });
    this.legend = h("div", { class: "row quiet" });
    onResize(this.element, () => this.run && this.draw(this.run));
  }

  draw(run) {
    this.run = run;
    if (run.attempts.length === 0) {
      fill(this.element, h("div", { class: "empty" }, "No ranks have started yet."));
      return;
    }
    const [width, height] = [this.element.clientWidth, TOP_PX + run.groups.length * LANE_PX];
    const axis = new Axis(run, width - 4);
    fill(this.element, s("svg", { width, height },
      axis.calls.map((call, place) => callMarks(call, axis.calls[place - 1], axis, height)),
      run.groups.map((group, place) => lane(run, group, TOP_PX + place * LANE_PX, axis))));
    this.drawLegend();
  }

  /** It explains only what is drawn. */
  drawLegend() {
    const has = (selector) => this.element.querySelector(selector) != null;
    fill(this.legend,
      MARKS.filter(([tone]) => has(`[data-tone="${tone}"]`)).map(([tone, text]) => quiet(dot(tone), text)),
      has(".commit") && quiet("◆ checkpoint"), has(".pause") && quiet("┊ resumed"));
  }
}

/** Lays the calls that worked on the run side by side, and leaves out the time between them. */
class Axis {
  constructor({ calls, attempts }, width) {
    const shown = calls.filter((it) => it.ended >= attempts[0].started);
    const longest = Math.max(0.001, ...shown.map((it) => it.ended - it.started));
    const lengths = shown.map((it) => Math.max(it.ended - it.started, longest * CALL_SHARE_MIN));
    const pause = Math.min(PAUSE_PX, width / 4 / shown.length);
    this.width = width;
    this.scale = (width - pause * (shown.length - 1)) / lengths.reduce((sum, it) => sum + it, 0);
    let left = 0;
    this.calls = shown.map((call, place) => {
      const placed = { ...call, left, width: lengths[place] * this.scale, pause };
      left += placed.width + pause;
      return placed;
    });
  }

  x(time) {
    const call = this.calls.findLast((it) => it.started <= time) ?? this.calls[0];
    return call.left + Math.max(0, Math.min(time, call.ended) - call.started) * this.scale;
  }
}

/** A call's rules, which count from its own start, and the pause before it. */
function callMarks(call, before, axis, height) {
  const seconds = call.ended - call.started;
  const unit = seconds > 3 * 3600 ? 3600 : seconds > 180 ? 60 : 1;
  const opening = before ? `${duration(call.started - before.ended)} later` : "0 s";
  const fits = (text, left) => left + text.length * CHARACTER_PX < call.left + call.width;
  const marks = ticks(0, seconds / unit, Math.max(1, call.width / TICK_PX)).map((it) => it * unit);
  const isClear = (at) => at * axis.scale > opening.length * CHARACTER_PX + 12;
  const middle = call.left - call.pause / 2;
  return [
    before && s("line", { class: "pause", x1: middle, x2: middle, y1: 0, y2: height },
      s("title", null, `Resumed at ${moment(call.started)}, ${opening}`)),
    fits(opening, call.left) && s("text", { x: call.left, y: 11 }, opening),
    marks.filter(isClear).map((at) => {
      const x = axis.x(call.started + at);
      return [
        s("line", { class: "rule", x1: x, x2: x, y1: 2, y2: height }),
        fits(duration(at), x + 4) && s("text", { x: x + 4, y: 11 }, duration(at)),
      ];
    }),
  ];
}

function lane({ attempts, commits, now }, { group, label, useful_share: share }, top, axis) {
  const isOwn = (it) => it.group === group;
  return s("g", { transform: `translate(0 ${top + 30})` },
    s("text", { class: "title", y: -18 }, shorten(label, 32), s("title", null, label)),
    share != null && s("text", { class: "title", x: axis.width, y: -18, "text-anchor": "end" }, `${percent(share)} useful`),
    attempts.filter(isOwn).map((attempt) => generation(attempt, axis, now)),
    spacedOut(commits.filter((it) => isOwn(it) && it.time >= attempts[0].started), axis).map((it) => commitMark(it, axis)));
}

function spacedOut(commits, axis) {
  const kept = [];
  for (const commit of commits) {
    if (kept.length === 0 || axis.x(commit.time) - axis.x(kept.at(-1).time) >= COMMIT_PX) kept.push(commit);
  }
  return kept;
}

const commitMark = ({ time, iteration }, axis) =>
  s("path", { class: "commit", "data-tone": "none", d: `M${axis.x(time)},${BAR_PX + 3} l3.5,4 l-3.5,4 l-3.5,-4z` },
    s("title", null, `Checkpoint of iteration ${iteration}, at ${clock(time)}`));

function generation(attempt, axis, now) {
  const { started, ending } = attempt;
  const ended = attempt.ended ?? now;
  const running = attempt.running ?? (attempt.last_result == null ? ended : started);
  const usefulUntil = running + attempt.useful_seconds;
  const lostUntil = usefulUntil + (attempt.lost_seconds ?? 0);
  const isStopping = attempt.lost_seconds != null && ending === "finished";
  const part = (tone, from, to) =>
    to - from > 0.001 && s("rect", { "data-tone": tone, x: axis.x(from), width: axis.x(to) - axis.x(from), height: BAR_PX });
  const labels = [`#${attempt.generation} · ${plural(attempt.ranks, "rank")}`, `#${attempt.generation}`];
  const label = labels.find((it) => axis.x(ended) - axis.x(started) > it.length * CHARACTER_PX + 4);
  return s("g", { class: "generation" }, s("title", null, story(attempt, ended)),
    part("faint", started, ended), part("good", running, usefulUntil), part("warn", usefulUntil, lostUntil),
    !isStopping && part("busy", lostUntil, ended),
    label && s("text", { x: axis.x(started) + 3, y: -4 }, label),
    ending && ending !== "finished" && s("line", {
      class: "ending", "data-tone": ending === "interrupted" ? "none" : toneOf(ending),
      x1: axis.x(ended), x2: axis.x(ended), y1: -3, y2: BAR_PX + 3,
    }));
}

const story = (attempt, ended) => [
  `Generation ${attempt.generation}, ${plural(attempt.ranks, "rank")}, from iteration ${attempt.from_iteration}`,
  `${moment(attempt.started)}, for ${duration(ended - attempt.started)}: ${attempt.ending ?? "running"}`,
  attempt.failure?.summary,
  attempt.lost_seconds > 0 && `${duration(attempt.lost_seconds)} of work lost`,
].filter(Boolean).join("\n");
