// The tables of workloads, observed workloads, stuck pods, preemptions and versions.

import { link, links } from "./address.js";
import { element, reconcile, setText } from "./dom.js";
import { swatch } from "./queues.js";
import { ago, count, fromNow, fullName, number, plain, span } from "./words.js";

export const MAX_ROWS = 100;
const MAX_NODES = 4; // As many as the server names in a row.

const HOLDS = {
  preemption: "Victims are making way for it.",
  scale_up: "New nodes have been asked for.",
  known_start: "Capacity is held for it.",
  open_ended: "Capacity is held for it.",
};

export function showWorkloads(status, now, colourOf, whenNone) {
  const rows = status.workloads.map((each) => {
    const [since, start] = [Date.parse(each.waiting_since), each.estimated_start];
    const isSweep = each.count > 1;
    const pods = isSweep ? "" : `${each.bound}/${Math.max(each.pods, each.size)}`;
    const whose = [isSweep && count(each.count, "pod"), each.user].filter(Boolean).join(" · ");
    return [
      { ...workload(isSweep ? { ...each, name: each.owner } : each), aside: [whose] },
      queue(each, colourOf),
      { text: each.state, badge: each.state },
      { text: each.position, style: "number" },
      { text: each.priority, style: "number" },
      { text: pods, style: "number" },
      { text: since ? span(now - since) : "", style: "time" },
      { text: start ? fromNow(start, now) : "", title: start, style: "time" },
      {
        text: each.reason,
        aside: [HOLDS[each.hold], gang(each)],
        nodes: each.nodes,
        hasMore: isSweep || (each.nodes.length === MAX_NODES && each.bound > MAX_NODES),
        style: "reason",
      },
    ];
  });
  fill("workloads", rows, rows.length ? more(status.omitted.workloads) : whenNone);
  const stuck = status.stuck_pods.map((pod) => [name(pod), { text: pod.node, opens: "node" }]);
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

export function showPreemptions({ runs, omitted }, now, colourOf) {
  const rows = runs.map((run) => [
    workload(run),
    queue(run, colourOf),
    { text: run.preempted_by ?? "a reservation", opens: run.preempted_by && "workload", style: "wraps" },
    { text: run.ended ? ago(run.ended, now) : `${count(run.counts.running ?? 0, "pod")} not yet gone` },
    { text: run.message, aside: [run.policy && `Policy: ${plain(run.policy)}.`], style: "reason" },
  ]);
  const older = omitted ? `And ${number(omitted)} more. \`berth history\` has them all.` : "";
  fill("preemptions", rows, rows.length ? older : "None in the last 24 hours.");
}

export function showHistory({ versions, omitted, refused }, now) {
  const rows = versions.map((each) => [
    each.is_active ? { text: `${each.version}, active`, badge: "running" } : { text: each.version },
    { text: ago(each.created_at, now), title: each.created_at },
    { text: each.creator_id },
  ]);
  const older = omitted ? `And ${number(omitted)} older. \`berth config list\` has them all.` : "";
  const section = fill("history", rows, rows.length ? older : "None has been applied.");
  setText(section.querySelector(".alarm"), refused ? `The last change was refused: ${refused}` : "");
}

const name = (each) => ({ text: fullName(each), style: "name" });

const workload = (each) => ({ ...name(each), opens: "workload" });

const queue = (each, colourOf) =>
  ({ text: each.queue, colour: each.queue && colourOf(each.queue), style: "wraps" });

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
  const titles = [...section.querySelectorAll("th")].map((title) => title.textContent);
  reconcile(section.querySelector("tbody"), rows, ([first]) => String(first.text), (cells, old) => {
    const row = old ?? element("tr");
    reconcile(row, [...cells.entries()], ([column]) => column, ([column, each]) =>
      cell(each, titles[column]));
    return row;
  });
  section.querySelector(".panel").hidden = !rows.length;
  setText(section.querySelector(".note"), note);
  return section;
}

function cell({ text, style, badge, colour, title, opens, nodes, hasMore, aside = [] }, label) {
  const remarks = aside.filter(Boolean).join(" ");
  const content = opens && text ? link(opens, text) : text;
  const made = element("td", style,
    colour ? swatch(colour) : null,
    badge ? element("span", `badge ${badge}`, text) : content,
    remarks ? element("small", "", remarks) : null,
    nodes?.length ? element("small", "", "On ", links("node", nodes), hasMore ? ", …" : "") : null);
  if (title) made.title = title;
  made.dataset.label = label;
  return made;
}
