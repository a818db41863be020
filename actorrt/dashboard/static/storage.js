// What the browser keeps. Only pages of the same scheme, host and port can read it.

const kept = new Map(); // For a browser that refuses storage, as for a file.

export function recall(name) {
  try {
    return localStorage.getItem(`actorrt-${name}`) ?? kept.get(name);
  } catch {
    return kept.get(name);
  }
}

export function keep(name, text) {
  try {
    localStorage.setItem(`actorrt-${name}`, text);
  } catch {
    kept.set(name, text);
  }
}
