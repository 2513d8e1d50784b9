// The tree of cohorts and queues. A queue is a card, with a bar for each quota.

import { link } from "./address.js";
import { element, reconcile, redraw, setText } from "./dom.js";
import { number } from "./words.js";

const MAX_CARDS = 60;
const section = document.getElementById("queues");

export function showQueues({ queues, cohorts }, colourOf, chosen) {
  const matching = queues.filter(({ name }) => !chosen || name === chosen);
  const shown = matching.slice(0, MAX_CARDS);
  drawMembers(section.querySelector(".cards"), tree(shown, cohorts, colourOf));
  const rest = matching.length - shown.length;
  const note = rest ? `And ${number(rest)} more. Search for a queue to see it.` : "";
  setText(section.querySelector(".note"), queues.length ? note : "No queues: nothing is metered.");
}

/** Returns the roots of the tree that holds these queues. */
function tree(queues, cohorts, colourOf) {
  const branches = new Map(cohorts.map((cohort) => [cohort.name, { cohort, members: [] }]));
  const roots = [];
  function attach(member, parent) {
    const branch = branches.get(parent);
    if (branch && !branch.members.length) attach(branch, branch.cohort.parent);
    (branch?.members ?? roots).push(member);
  }
  for (const queue of queues) attach({ queue, colour: colourOf(queue.name) }, queue.cohort);
  return roots;
}

function drawMembers(parent, members) {
  const keyOf = ({ queue, cohort }) => (queue ? `queue ${queue.name}` : `cohort ${cohort.name}`);
  reconcile(parent, members, keyOf, (each, old) => (each.queue ? card(each) : branch(each, old)));
}

function branch({ cohort, members }, old) {
  const made = old ?? element("div", "cohort", element("div"), element("div", "cards"));
  const totals = accountsOf(cohort).map(([flavor, resource]) =>
    `${flavor} · ${resource}: ${figure(cohort.usage[flavor][resource], cohort.quota[flavor][resource])}`);
  redraw(made.firstChild, cohort, () => element("div", "",
    element("h3", "", element("small", "", "cohort "), cohort.name),
    element("p", "quiet", totals.join("; ")),
    ...standing(cohort, cohort.parent)));
  drawMembers(made.lastChild, members);
  return made;
}

export function swatch(colour) {
  const made = element("i", "swatch");
  made.style.background = colour;
  return made;
}

function card({ queue, colour }) {
  const { repairing, ...states } = queue.workloads;
  const counts = Object.entries({ ...states, waiting: states.waiting + repairing })
    .filter(([, amount]) => amount)
    .map(([state, amount]) => `${number(amount)} ${state}`);
  const state = queue.state === "open" ? null : element("small", "wait", queue.state);
  const made = element("article", "card",
    element("h3", "", swatch(colour), link("queue", queue.name), state),
    element("p", "quiet", counts.join(" · ") || "No workloads"),
    ...accountsOf(queue).map(([flavor, resource]) => account(queue, flavor, resource)),
    ...standing(queue, queue.cohort));
  made.style.setProperty("--queue", colour);
  return made;
}

const accountsOf = ({ usage }) => Object.entries(usage).flatMap(([flavor, amounts]) =>
  Object.keys(amounts).map((resource) => [flavor, resource]));

const figure = (used, quota) =>
  (quota === null ? `${number(used)}, unlimited` : `${number(used)} of ${number(quota)}`);

function account(queue, flavor, resource) {
  const [used, quota, borrowed, held, loan] =
    ["usage", "quota", "borrowed", "held", "lent"].map((table) => queue[table][flavor]?.[resource]);
  const figures = [
    figure(used, quota),
    borrowed && `${number(borrowed)} borrowed`,
    loan?.amount && `${number(loan.amount)} lent to ${loan.to.join(", ")}`,
    held && `${number(held)} held`,
  ];
  return line(`${flavor} · ${resource}`, figures,
    quota === null ? null : bar(used, quota, loan?.amount ?? 0, held));
}

/** Returns the lines on the fair share and the budget of a queue or a cohort. */
function standing({ share, weight, effective_weight: effective, budget }, parent) {
  const lines = Object.entries(budget?.hours ?? {}).map(([resource, { limit, spent, committed }]) =>
    line(`Budget this ${budget.period}`,
      [`${figure(spent, limit)} ${resource}-hours`, committed && `${number(committed)} committed`],
      bar(spent, limit, 0, committed)));
  const fairShare = line("Fair share", [
    `weight ${number(weight)}`,
    effective !== weight && `${number(effective)} after past use`,
    share && `borrows ${Math.round(100 * share)}% of what can be lent`,
  ]);
  return parent ? [fairShare, ...lines] : lines;
}

const line = (title, figures, drawing) => element("div", "account",
  element("span", "", title), element("span", "quiet", figures.filter(Boolean).join(", ")), drawing);

/** Returns a bar scaled to the quota, or to the use where that is more. */
function bar(used, quota, lent, held) {
  const whole = Math.max(used, quota);
  const own = Math.min(used, quota);
  // Held capacity may still be in use, by work that is to end first.
  const parts = { own, borrowed: used - own, lent, held: Math.min(held, whole - used - lent) };
  const made = element("div", "bar");
  for (const [part, amount] of Object.entries(parts)) {
    if (amount > 0) made.appendChild(element("i", part)).style.width = `${(100 * amount) / whole}%`;
  }
  return made;
}
