// Building elements. Text only ever becomes text nodes, so nothing that a user named is read as markup.

const TONES = {
  running: "busy", starting: "busy", finished: "good", terminated: "good", alive: "good",
  failed: "bad", error: "bad", lost: "bad", dead: "bad", unreadable: "bad", unreachable: "bad",
  paused: "warn", interrupted: "warn", preempted: "warn", draining: "warn", restarting: "warn",
  resized: "accent",
};

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const [key, it] of Object.entries(value)) element.style.setProperty(key, it);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
export const s = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Like `fill`, but children that are in their place stay, with their focus and selection. */
export function arrange(parent, elements) {
  const kept = new Set(elements);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  elements.forEach((element, at) => {
    if (parent.children[at] !== element) parent.insertBefore(element, parent.children[at] ?? null);
  });
}

const shown = new WeakMap();

/** Whether `data` differs from what `owner` last showed. Leaving the rest alone keeps focus and selections. */
export function changed(owner, data) {
  const text = JSON.stringify(data);
  if (shown.get(owner) === text) return false;
  shown.set(owner, text);
  return true;
}

/** For a drawing that asks the server. One that fails is tried again at the next update. */
export async function drawIfChanged(owner, data, draw) {
  try {
    if (changed(owner, data)) await draw();
  } catch (error) {
    shown.delete(owner);
    throw error;
  }
}

export function show(element, data, render) {
  if (!changed(element, data)) return;
  const links = () => [...element.querySelectorAll("a")];
  const focused = element.contains(document.activeElement) ? links().indexOf(document.activeElement) : -1;
  fill(element, render(data));
  if (focused >= 0) links()[focused]?.focus({ preventScroll: true });
}

export const toneOf = (state) => TONES[state.toLowerCase()] ?? "none";
export const pill = (state, text = state.toLowerCase()) => h("span", { class: "pill", "data-tone": toneOf(state) }, text);
export const quiet = (...children) => h("span", { class: "quiet" }, children);
export const dot = (tone) => h("span", { class: "dot", "data-tone": tone });
export const notice = (tone, ...children) => h("p", { class: "notice", "data-tone": tone }, children);
export const empty = (title, ...children) => h("div", { class: "empty" }, title && h("strong", null, title), children);

export const card = (title, controls, ...body) =>
  h("section", { class: "card" }, h("header", null, h("h2", null, title), controls), body);

export const tile = (label, figure, ...notes) =>
  h("div", { class: "card tile" }, h("div", { class: "quiet" }, label), h("div", { class: "figure" }, figure),
    notes.map((note) => note && h("div", { class: "quiet", title: note.textContent ?? note }, note)));

/** `parts` are [tone, share of the whole]. */
export const bar = (parts) =>
  h("div", { class: "bar" }, parts.filter(([, share]) => share > 0).map(([tone, share]) =>
    h("span", { "data-tone": tone, style: { width: `${Math.min(100, share * 100)}%` } })));

export const facts = (entries) =>
  h("dl", { class: "facts" }, entries.map(([name, value]) => [h("dt", null, name), h("dd", { class: "mono" }, value)]));

/** `entries` are [colour, ...what stands beside it]. */
export const swatches = (entries) =>
  entries.map(([colour, ...label]) => h("span", { class: "swatch", style: { "--tone": colour } }, label));

/** A drop-down whose `set` takes [value, label] pairs and the chosen value. */
export function chooser(label, onChoice) {
  const element = h("select", { "aria-label": label, title: label, onchange: () => onChoice(element.value) });
  element.set = (options, value) => {
    show(element, options, () => options.map(([it, text]) => h("option", { value: it }, text)));
    element.value = value;
    element.hidden = options.length === 0;
  };
  return element;
}

/** Calls `draw` whenever the element's width has changed. */
export function onResize(element, draw) {
  let width = 0;
  const observer = new ResizeObserver(() => {
    if (width !== element.clientWidth && (width = element.clientWidth)) requestAnimationFrame(draw);
  });
  observer.observe(element);
}
