// The feed that polls the server, but only while someone is looking at the page.

import { setText } from "./dom.js";

const PATIENCE = 30_000;
const feeds = [];
const troubles = new Map();
let isPaused = false;
let skew = 0;

/** Returns the time by the server's clock, which dates everything shown. */
export const now = () => Date.now() + skew;

export function setPaused(paused) {
  isPaused = paused;
  if (!paused) feeds.forEach((refresh) => refresh());
}

/**
 * Calls `show` with each answer, and waits `rest` milliseconds before it asks again. Returns a
 * function that asks at once, for when `query` has changed.
 */
export function follow(path, rest, query, show) {
  let timer;
  let latest;
  async function refresh() {
    clearTimeout(timer);
    latest?.abort();
    const own = (latest = new AbortController());
    const deadline = setTimeout(() => own.abort(), PATIENCE);
    try {
      const answer = await ask(path, query(), own.signal);
      if (own === latest && answer) show(answer);
      if (own === latest) report(path, "");
    } catch (error) {
      if (own === latest) report(path, error.message);
    }
    clearTimeout(deadline);
    if (own === latest) timer = setTimeout(() => isPaused || document.hidden || refresh(), rest);
  }
  feeds.push(refresh);
  refresh();
  return refresh;
}

async function ask(path, query, signal) {
  // The path is relative, so the page works under any prefix.
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal }).catch(() => {
    throw new Error("Berth does not answer. Has the port-forward ended?");
  });
  skew = Date.parse(response.headers.get("Date")) - Date.now() || 0;
  if (response.status === 204) return null;
  if (!response.ok) throw new Error((await response.text()).slice(0, 300).trim());
  return response.json();
}

function report(path, trouble) {
  troubles.set(path, trouble);
  const first = [...troubles.values()].find(Boolean);
  setText(document.getElementById("trouble"), first ? `Out of date: ${first}` : "");
  document.body.classList.toggle("stale", Boolean(first));
}

document.addEventListener("visibilitychange", () => document.hidden || setPaused(isPaused));
