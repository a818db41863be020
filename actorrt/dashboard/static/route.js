// All that a page shows is in the address after "#", so any view can be shared.

export function current() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/s);
  const decode = (part) => new URLSearchParams(`p=${part.replaceAll("+", "%2B").replaceAll("&", "%26")}`).get("p");
  return { parts: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query) };
}

export const get = (name) => current().query.get(name);
/** Whether a setting is this name, of which an address holds no lone surrogate. */
export const names = (setting, name) => get(setting) === name.toWellFormed();
export const encode = (text) => encodeURIComponent(text.toWellFormed());
export const runLink = (name) => `#/runs/${encode(name)}`;

/** The present address with these settings changed. An empty one is left out. */
export function withChanges(changes) {
  const { parts, query } = current();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `#/${parts.map(encode).join("/")}${query.size ? `?${query}` : ""}`;
}

export const go = (changes) => (location.hash = withChanges(changes));

/** Unlike `go` or a link, this adds nothing to the browser's history. */
export function set(changes) {
  history.replaceState(null, "", withChanges(changes));
  dispatchEvent(new Event("hashchange"));
}
