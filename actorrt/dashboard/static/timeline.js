// A lane for each replica group: its generations, what of them was useful, how they ended, and checkpoints.

import { dot, fill, h, onResize, quiet, s, toneOf } from "./dom.js";
import { clock, duration, percent, plural, shorten, ticks } from "./format.js";

const [LANE, BAR, LEFT, RIGHT, TOP] = [50, 20, 96, 84, 20];
const LEGEND = [["faint", "starting or stopping"], ["good", "useful"], ["warn", "work lost"], ["bad", "failure"], ["accent", "resize"]];

export const legend = () => h("div", { class: "row quiet" }, LEGEND.map(([tone, text]) => quiet(dot(tone), text)), quiet("◆ checkpoint"));

export class Timeline {
  constructor() {
    this.element = h("div", { class: "chart scrolls", role: "group", "aria-label": "Timeline" });
    onResize(this.element, () => this.run && this.draw(this.run));
  }

  draw(run) {
    const { attempts, commits, groups, now } = (this.run = run);
    if (attempts.length === 0) return fill(this.element, h("div", { class: "empty" }, "No ranks have started yet."));
    const began = attempts[0].started;
    const span = Math.max(0.001, ...attempts.map((it) => (it.ended ?? now) - began));
    const [width, height] = [this.element.clientWidth, TOP + groups.length * LANE];
    const x = (time) => LEFT + ((time - began) / span) * (width - LEFT - RIGHT);
    const unit = span > 3 * 3600 ? 3600 : span > 180 ? 60 : 1;
    const marks = ticks(0, span / unit, width / 140).map((it) => it * unit);
    return fill(this.element, s("svg", { width, height },
      marks.map((at) => [
        s("line", { class: "rule", x1: x(began + at), x2: x(began + at), y1: TOP - 4, y2: height }),
        s("text", { x: x(began + at), y: 11, "text-anchor": "middle" }, duration(at)),
      ]),
      groups.map(({ group, label, useful_share: share }, lane) => {
        const own = (it) => it.group === group;
        const spaced = commits.filter((it) => own(it) && it.time >= began).reduce((kept, it) =>
          (kept.length && x(it.time) - x(kept.at(-1).time) < 5 ? kept : [...kept, it]), []);
        return s("g", { transform: `translate(0 ${TOP + lane * LANE + 16})` },
          s("text", { class: "title", y: 14 }, shorten(label, 13), s("title", null, label)),
          share != null && s("text", { class: "title", x: width, y: 14, "text-anchor": "end" }, `${percent(share)} useful`),
          attempts.filter(own).map((attempt) => generation(attempt, x, now, run.kind === "job")),
          spaced.map((it) => s("path", { class: "commit", "data-tone": "none", d: `M${x(it.time)},${BAR + 3} l3.5,4 l-3.5,4 l-3.5,-4z` },
            s("title", null, `Checkpoint of iteration ${it.iteration}, at ${clock(it.time)}`))));
      })));
  }
}

function generation(attempt, x, now, isJob) {
  const { started, running, ending, failure } = attempt;
  const ended = attempt.ended ?? now;
  const usefulUntil = (running ?? started) + attempt.useful_seconds;
  const part = (tone, from, to) => to > from && s("rect", { "data-tone": tone, x: x(from), width: x(to) - x(from), height: BAR });
  const lostUntil = ["finished", null].includes(ending) ? (attempt.last_result ?? 0) : running == null ? 0 : ended;
  const label = `#${attempt.generation} · ${plural(attempt.ranks, "rank")}`;
  const story = [
    `Generation ${attempt.generation}, ${plural(attempt.ranks, "rank")}, from iteration ${attempt.from_iteration}`,
    `${clock(started)}, for ${duration(ended - started)}: ${ending ?? "running"}`, failure?.summary,
  ];
  return s("g", { class: "generation" }, s("title", null, story.filter(Boolean).join("\n")),
    part("faint", started, ended),
    isJob || (running != null && attempt.last_result == null && ["finished", null].includes(ending))
      ? part("busy", running ?? started, ended)
      : [part("good", running ?? started, usefulUntil), part("warn", usefulUntil, lostUntil)],
    x(ended) - x(started) > label.length * 6.5 && s("text", { x: x(started) + 2, y: -4 }, label),
    ending && ending !== "finished" &&
      s("rect", { class: "ending", "data-tone": toneOf(ending), x: x(ended) - 1.5, y: -3, width: 3, height: BAR + 6, rx: 1 }));
}
