// The tables of workloads, observed workloads, stuck pods and configuration versions.

import { element, reconcile, setText } from "./dom.js";
import { swatch } from "./queues.js";
import { number, span } from "./words.js";

export const MAX_ROWS = 100;

const HOLDS = {
  preemption: "Victims are making way for it.",
  scale_up: "New nodes have been asked for.",
  known_start: "Capacity is held for it.",
  open_ended: "Capacity is held for it.",
};

export function showWorkloads(status, now, colourOf, whenNone) {
  const rows = status.workloads.map((each) => {
    const [since, start] = [each.waiting_since, each.estimated_start].map(Date.parse);
    return [
      name(each),
      queue(each, colourOf),
      { text: each.state, badge: each.state },
      { text: each.position, style: "number" },
      { text: each.priority, style: "number" },
      { text: `${each.bound}/${Math.max(each.pods, each.size)}`, style: "number" },
      { text: since ? span(now - since) : "", style: "time" },
      { text: start ? fromNow(start - now) : "", title: each.estimated_start, style: "time" },
      { text: each.reason, aside: [HOLDS[each.hold], gang(each)], style: "reason" },
    ];
  });
  fill("workloads", rows, rows.length ? more(status.omitted.workloads) : whenNone);
  const stuck = status.stuck_pods.map((pod) => [name(pod), { text: pod.node }]);
  fill("stuck", stuck, more(status.omitted.stuck_pods)).hidden = !stuck.length;
}

export function showObserved(observed, colourOf) {
  const rows = observed.slice(0, MAX_ROWS).map((each) => [
    name(each),
    queue(each, colourOf),
    { text: each.verdict, badge: each.verdict },
    { text: each.reason, style: "reason" },
  ]);
  fill("observed", rows, more(observed.length - rows.length)).hidden = !rows.length;
}

export function showHistory({ versions, omitted, refused }, now) {
  const rows = versions.map((each) => [
    each.is_active ? { text: `${each.version}, active`, badge: "running" } : { text: each.version },
    { text: `${span(now - Date.parse(each.created_at))} ago`, title: each.created_at },
    { text: each.creator_id },
  ]);
  const older = omitted ? `And ${number(omitted)} older. \`berth config list\` has them all.` : "";
  const section = fill("history", rows, rows.length ? older : "None has been applied.");
  setText(section.querySelector(".alarm"), refused ? `The last change was refused: ${refused}` : "");
}

const name = (each) => ({ text: `${each.namespace}/${each.name}`, style: "name" });

const queue = (each, colourOf) => ({ text: each.queue, colour: each.queue && colourOf(each.queue) });

const fromNow = (milliseconds) => (milliseconds < 1000 ? "soon" : `in ${span(milliseconds)}`);

const more = (rest) => (rest ? `And ${number(rest)} more. Search, or choose a queue.` : "");

function gang(each) {
  if (!each.strategy) return null;
  const asked = each.topology_strategy.flatMap(({ entries }) => Object.entries(entries));
  const given = each.topology_assignments.flatMap(({ assignments }) => Object.entries(assignments));
  return [
    `Gang of ${number(each.size)}: ${each.strategy} over nodes`,
    ...asked.map(([key, strategy]) => `${strategy} over ${key}`),
    ...given.map(([key, value]) => `in ${key}=${value}`),
  ].join(", ") + ".";
}

/** Fills a table cell by cell, so that a ticking age does not undo the selection of a reason. */
function fill(id, rows, note) {
  const section = document.getElementById(id);
  reconcile(section.querySelector("tbody"), rows, ([first]) => String(first.text), (cells, old) => {
    const row = old ?? element("tr");
    reconcile(row, [...cells.entries()], ([column]) => column, ([, each]) => cell(each));
    return row;
  });
  section.querySelector(".panel").hidden = !rows.length;
  setText(section.querySelector(".note"), note);
  return section;
}

function cell({ text, style, badge, colour, title, aside = [] }) {
  const remarks = aside.filter(Boolean).join(" ");
  const made = element("td", style,
    colour ? swatch(colour) : null,
    badge ? element("span", `badge ${badge}`, text) : text,
    remarks ? element("small", "", remarks) : null);
  if (title) made.title = title;
  return made;
}
