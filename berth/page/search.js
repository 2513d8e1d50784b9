// The search box, and what it finds.

import { asked, go, link, links, watch } from "./address.js";
import { element, redraw } from "./dom.js";
import { facts, phrase } from "./facts.js";
import { follow } from "./feed.js";
import { fullName, number, plain } from "./words.js";

const TYPING_PAUSE = 250;
const MAX_LIVE = 10;
const box = document.getElementById("search");
const section = document.getElementById("found");
let live = null;
let others = null;
let typing;

/** Takes the status, which has the matching workloads that have pods. */
export function showLive({ workloads, omitted }) {
  const rows = workloads.slice(0, MAX_LIVE).map((each) =>
    [fullName(each.count > 1 ? { ...each, name: each.owner } : each), each.state]);
  live = { rows, omitted: omitted.workloads + workloads.length - rows.length };
  show();
}

function show() {
  section.hidden = !asked("search");
  redraw(section.querySelector(".body"), { live, others }, () =>
    (live && others ? results() : element("p", "", "Searching…")));
}

function results() {
  const entry = (name, state) => phrase(link("workload", name), ` ${state}`);
  const omitted = live.omitted + others.omitted;
  const list = facts([
    ["Workloads", ...live.rows.map((row) => entry(...row))],
    ["No pods", links("workload", others.owners)],
    ["Ended", ...others.ended.map(({ name, outcome }) => entry(name, plain(outcome)))],
    ["Nodes", links("node", others.nodes)],
    ["Queues", links("queue", others.queues)],
    ["Users", links("user", others.users)],
    ["More", omitted && `${number(omitted)} more match. Type more of the name.`],
  ]);
  return list.firstChild ? list : element("p", "", "Nothing matches.");
}

const refresh = follow({
  path: "api/search",
  rest: 30_000,
  section: "found",
  query: () => (asked("search") ? { text: asked("search") } : null),
  show(answer) {
    others = answer;
    show();
  },
});

function restart() {
  if (box.value.trim() !== asked("search")) box.value = asked("search");
  live = others = null;
  show();
}

restart();
watch(["search"], () => {
  restart();
  refresh();
});
box.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => go({ search: box.value.trim() }, { replace: true }), TYPING_PAUSE);
});
