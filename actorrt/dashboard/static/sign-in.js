// The form that asks for the token.

import { h } from "./dom.js";

/** Takes the token out of the address, so that the address can be shared. */
export function takeTokenFromLink() {
  const token = new URLSearchParams(location.search).get("token");
  if (token != null) history.replaceState(null, "", location.pathname + location.hash);
  return token;
}

export function signInForm(wasRefused, onToken) {
  const input = h("input", { type: "password", "aria-label": "Token", autocomplete: "off", required: "" });
  const onsubmit = (event) => {
    event.preventDefault();
    onToken(input.value.trim().replace(/^.*[?&]token=([^&#]*).*$/, "$1"));
  };
  queueMicrotask(() => input.focus());
  return h("form", { class: "card sign-in", onsubmit },
    h("h1", null, "This dashboard needs its token"),
    wasRefused && h("p", { class: "notice", "data-tone": "bad", role: "alert" },
      "That token is wrong. It may be cut short, out of date, or for another dashboard."),
    h("p", { class: "quiet" }, "Open the link that ", h("code", null, "actorrt dashboard"), " printed, or paste it or its token here."),
    input, h("button", null, "Sign in"));
}
