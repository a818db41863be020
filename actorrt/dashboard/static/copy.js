// Text that is ready to copy.

import { h } from "./dom.js";

const CONFIRMATION_MS = 1500;

export function copyButton(text, label = "Copy") {
  const button = h("button", { type: "button", class: "copy", title: text, onclick: copy }, label);
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      return void prompt("Copy this:", text); // Over plain HTTP, only this host's own pages have a clipboard.
    }
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), CONFIRMATION_MS);
  }
  return button;
}

/** `line` must be quoted for a shell already, as Python's `shlex.join` does. */
export const command = (label, line) =>
  h("div", { class: "command", role: "group", "aria-label": label },
    h("span", { class: "quiet" }, label), h("code", null, line), copyButton(line));
