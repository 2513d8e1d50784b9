// The feeds that poll the server while someone is looking, and the words on how old their data is.

import { keepAnchor } from "./address.js";
import { setText } from "./dom.js";
import { span } from "./words.js";

const PATIENCE = 30_000;
const SLOW = 6000; // A request that takes longer than this is warned of.
const RETRY = 3000;
const NO_ANSWER = "Berth does not answer. Has the port-forward ended?";
const feeds = [];
let isPaused = false;
let skew = 0;

/** Returns the time by the server's clock, which dates everything shown. */
export const now = () => Date.now() + skew;

export function setPaused(paused) {
  isPaused = paused;
  if (!paused) feeds.forEach(({ refresh }) => refresh());
  report();
}

/**
 * Calls `show` with each answer, and waits `rest` milliseconds before it asks again, or at most `retry`
 * after a failure. It does not ask while `query` returns null. A slow feed names the `section` that
 * tells its age; the page's age is that of the others.
 *
 * Returns a function that asks at once, for when `query` has changed.
 */
export function follow({ path, rest, query = () => ({}), show, section, retry = RETRY }) {
  const feed = { refresh, section, trouble: "", askedAt: null, readAt: null, isIdle: false };
  let timer;
  let latest;
  async function refresh() {
    clearTimeout(timer);
    latest?.abort();
    const own = (latest = new AbortController());
    const parameters = query();
    feed.isIdle = !parameters;
    if (feed.isIdle) {
      Object.assign(feed, { trouble: "", askedAt: null, readAt: null });
      return;
    }
    const deadline = setTimeout(() => own.abort(), PATIENCE);
    const askedAt = (feed.askedAt = Date.now());
    try {
      const answer = await ask(path, parameters, own.signal);
      if (own !== latest) return;
      if (answer) show(answer);
      if (!feed.readAt) keepAnchor();
      Object.assign(feed, { trouble: "", readAt: askedAt });
    } catch (error) {
      if (own !== latest) return;
      feed.trouble = error.message;
    } finally {
      clearTimeout(deadline);
    }
    feed.askedAt = null;
    report();
    const pause = feed.trouble ? Math.min(retry, rest) : rest;
    timer = setTimeout(() => isPaused || document.hidden || refresh(), pause);
  }
  feeds.push(feed);
  refresh();
  return refresh;
}

/** Returns the answer, or null if nothing has changed, or `{ instead }` with why there is none. */
async function ask(path, query, signal) {
  const fail = () => Promise.reject(new Error(NO_ANSWER));
  // The path is relative, so the page works under any prefix.
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal }).catch(fail);
  const text = (await response.text().catch(fail)).trim();
  const isPlain = response.headers.get("Content-Type")?.startsWith("text/plain");
  if (response.status === 422 && isPlain) return { instead: text };
  if (!response.ok) throw new Error(refusal(response.status, isPlain && !text.includes("<") ? text : ""));
  skew = Date.parse(response.headers.get("Date")) - Date.now() || 0;
  try {
    return response.status === 204 ? null : JSON.parse(text);
  } catch {
    throw new Error("Something other than Berth answered. Reload the page, in case you must sign in.");
  }
}

function refusal(status, text) {
  const guess = status === 401 || status === 403
    ? "Access was refused. Reload the page to sign in again."
    : "Berth cannot be reached.";
  return `${text.slice(0, 300) || guess} (HTTP ${status})`;
}

function report() {
  const active = feeds.filter(({ isIdle }) => !isIdle);
  const ageOf = (section) => {
    const oldest = Math.min(...active.filter((each) => each.section === section).map((each) => each.readAt));
    return oldest && oldest < Infinity ? `Updated ${span(Date.now() - oldest)} ago` : "No data yet";
  };
  setText(document.getElementById("age"), `${isPaused ? "Paused. " : ""}${ageOf(undefined)}`);
  for (const { section } of active) {
    if (section) setText(document.querySelector(`#${section} .age`), ageOf(section));
  }
  const hangs = active.some(({ section, askedAt }) => !section && askedAt && Date.now() - askedAt > SLOW);
  const trouble = active.find((each) => each.trouble)?.trouble ?? (hangs && "Berth is slow to answer.");
  setText(document.getElementById("trouble"), trouble ? `Out of date: ${trouble}` : "");
  document.body.classList.toggle("stale", Boolean(trouble));
}

setInterval(report, 1000);
document.addEventListener("visibilitychange", () => document.hidden || setPaused(isPaused));
