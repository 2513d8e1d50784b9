// The page's address, whose query string holds the search, the filters and what is open.

import { element } from "./dom.js";

const listeners = [];
const parameters = () => new URLSearchParams(location.search);
let before = parameters();

export const asked = (name) => parameters().get(name) ?? "";

/** Calls `listener` whenever one of these parameters has changed. */
export const watch = (names, listener) => listeners.push([names, listener]);

/** Changes the address. A workload and a node are never open together. */
export function go(changes, { replace = false } = {}) {
  const next = parameters();
  const closed = changes.workload || changes.node ? { workload: "", node: "" } : {};
  for (const [name, value] of Object.entries({ ...closed, ...changes })) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  const query = String(next).replaceAll("%2F", "/");
  history[replace ? "replaceState" : "pushState"](null, "", location.pathname + (query && `?${query}`));
  announce();
}

function announce() {
  const [old, current] = [before, (before = parameters())];
  for (const [names, listener] of listeners) {
    if (names.some((name) => old.get(name) !== current.get(name))) listener();
  }
}

/** Returns a link that opens a workload or a node, or that narrows the page to a queue or a user. */
export function link(name, value, text = value) {
  const made = element("a", "", text);
  made.href = `?${new URLSearchParams({ [name]: value })}`;
  made.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go({ [name]: value, ...(value && (name === "queue" || name === "user") && { search: "" }) });
  });
  return made;
}

/** Returns a list of links, or null if there are no values. */
export function links(name, values) {
  const parts = values.flatMap((value) => [", ", link(name, value)]).slice(1);
  return parts.length ? element("span", "", ...parts) : null;
}

let hasMoved = false;
for (const input of ["wheel", "touchstart", "keydown", "pointerdown"]) {
  addEventListener(input, () => (hasMoved = true), { passive: true });
}

/** Scrolls to the address's section, which moves as those above it fill, until the reader takes over. */
export function keepAnchor() {
  if (!hasMoved && location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

addEventListener("popstate", announce);
