// One named map.

import { askRun } from "./api.js";
import { h, show, tile } from "./dom.js";
import { count, value } from "./format.js";
import { Errors, itemBar, showHeading, timeNotes } from "./panels.js";

function tiles(run) {
  const { done, reused, failed, total, rate } = run.items;
  const listed = run.errors.reduce((sum, it) => sum + it.where.length, 0);
  return [
    tile("Done", count(done), itemBar(run.items), total != null && `of ${count(total)} items`),
    tile("Reused", count(reused), "from earlier calls"),
    tile("Failed", count(failed), "a resume tries them again", listed < failed && `the first ${count(listed)} are listed below`),
    tile("Rate", value(rate, 3), `calls of ${run.function} in a second`),
    tile(...timeNotes(run, run.seconds)),
  ];
}

export class MapPage {
  constructor({ name }) {
    this.name = name;
    this.heading = h("div", { class: "stack" });
    this.tiles = h("div", { class: "tiles" });
    this.errors = new Errors("item", (place) => h("span", { class: "chip" }, place));
    this.element = h("div", { class: "stack" }, this.heading, this.tiles, this.errors.element);
  }

  async load() {
    this.run = await askRun(this.name);
  }

  draw() {
    showHeading(this.heading, this.run);
    show(this.tiles, this.run, tiles);
    this.errors.draw(this.run.errors);
  }
}
