// A card for each queue, with a bar for each quota.

import { element, reconcile, setText } from "./dom.js";
import { number } from "./words.js";

const MAX_CARDS = 60;
const section = document.getElementById("queues");

export function showQueues(queues, colourOf, chosen) {
  const matching = queues.filter(({ name }) => !chosen || name === chosen);
  const cards = matching.slice(0, MAX_CARDS).map((each) => [each, colourOf(each.name)]);
  reconcile(section.querySelector(".cards"), cards, ([{ name }]) => name, card);
  const rest = matching.length - cards.length;
  const note = rest ? `And ${number(rest)} more. Choose a queue below to see it.` : "";
  setText(section.querySelector(".note"), queues.length ? note : "No queues: nothing is metered.");
}

export function swatch(colour) {
  const made = element("i", "swatch");
  made.style.background = colour;
  return made;
}

function card([queue, colour]) {
  const cohort = queue.cohort && element("small", "", `cohort ${queue.cohort}`);
  const counts = Object.entries(queue.workloads)
    .filter(([, amount]) => amount)
    .map(([state, amount]) => `${number(amount)} ${state}`);
  const accounts = Object.entries(queue.usage).flatMap(([flavor, usage]) =>
    Object.keys(usage).map((resource) => account(queue, flavor, resource)));
  const made = element("article", "card",
    element("h3", "", swatch(colour), element("span", "", queue.name), cohort),
    element("p", "quiet", counts.join(" · ") || "No workloads"),
    ...accounts);
  made.style.setProperty("--queue", colour);
  return made;
}

function account(queue, flavor, resource) {
  const [used, quota, borrowed, held] =
    ["usage", "quota", "borrowed", "held"].map((table) => queue[table][flavor][resource]);
  const figures = [
    quota === null ? `${number(used)}, unlimited` : `${number(used)} of ${number(quota)}`,
    borrowed && `${number(borrowed)} borrowed`,
    held && `${number(held)} held`,
  ];
  return element("div", "account",
    element("span", "", `${flavor} · ${resource}`),
    element("span", "quiet", figures.filter(Boolean).join(", ")),
    quota === null ? null : bar(used, quota, held));
}

/** Returns a bar scaled to the quota, or to the use where that is more. */
function bar(used, quota, held) {
  const whole = Math.max(used, quota);
  const own = Math.min(used, quota);
  // Held capacity may still be in use, by work that is to end first.
  const parts = { own, borrowed: used - own, held: Math.min(held, whole - used) };
  const made = element("div", "bar");
  for (const [part, amount] of Object.entries(parts)) {
    if (amount > 0) made.appendChild(element("i", part)).style.width = `${(100 * amount) / whole}%`;
  }
  return made;
}
