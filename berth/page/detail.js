// The workload or node that is open: all that `berth explain` says, or who is on the node.

import { asked, go, link, links, watch } from "./address.js";
import { element, redraw, setText } from "./dom.js";
import { facts, phrase } from "./facts.js";
import { follow, now } from "./feed.js";
import { sentence } from "./map.js";
import { ago, count, fromNow, fullName, number, plain } from "./words.js";

const VERDICTS = {
  never: "cannot start until something is changed",
  not_now: "is waiting",
  starting: "is admitted, and kube-scheduler is placing it",
  running: "is running",
};
const section = document.getElementById("detail");
let opener = null;

const showing = (draw) => (answer) => redraw(section.querySelector(".body"), answer, () =>
  (answer.instead ? element("p", "", answer.instead) : draw(answer)));

function explanation({ workloads, history, more, refused }) {
  return element("div", "",
    ...workloads.flatMap((each) => [element("h3", "", headline(each)), workload(each)]),
    more ? element("p", "quiet", `It has ${count(more, "more workload")}.`) : null,
    facts([
      ["Refused", refused && `a pod of ${refused.owner}, ${ago(refused.at, now())}: ${refused.message}`],
      ["Earlier", ...history.map(run)],
    ]));
}

const headline = (each) => `${fullName(each)} ${
  each.reason_code === "NotReady" ? "cannot start its containers" : VERDICTS[each.verdict]}`;

function workload(each) {
  const { rule, stopped_by: stop, estimated_start: start } = each;
  const reason = each.obstacle || each.reason || "";
  const unnamed = (each.position ?? 1) - 1 - each.ahead.length;
  const limits = Object.entries(each.user_limits).map(([resource, { used, limit }]) =>
    `, has ${number(used)} of ${number(limit)} ${resource}`);
  const turns = each.takes_turns ? ", takes turns with the queue's other users" : null;
  const route = rule ? `, by rule ${rule.number}` : each.moved_by && `, moved by ${each.moved_by}`;
  return facts([
    ["Reason", reason],
    ["Lacks", ...each.shortages.flatMap(({ flavor, short }) =>
      short.map((text) => (flavor ? `flavor ${flavor}: ${text}` : text)))],
    ["To start", ...each.remedies.map((text, index) => (index ? `Or ${text}` : text)),
      each.remedies_cut_short && "Berth ran out of time to try changes, so a smaller one or another may also work."],
    ["Scheduler", !reason.includes(each.scheduler_message) && each.scheduler_message],
    ["Start", start ? fromNow(start, now()) : each.no_estimate && `no estimate: ${each.no_estimate}`],
    ["Ahead", links("workload", each.ahead), unnamed > 0 && `and ${number(unnamed)} more`],
    ["Held for", links("workload", each.held_for)],
    ["Stops", stop && `${fromNow(stop.at, now())}, for reservation ${stop.reservation}`],
    ["Queue", each.queue && phrase(link("queue", each.queue), route)],
    ["User", each.user && phrase(link("user", each.user), ...limits, turns)],
    ["Share", ...each.tree.slice(1).map((above, index) => share(each.tree[index], above))],
    ["Budget", ...each.tree.flatMap(budget)],
    ["Priority", `${each.priority}: ${each.priority_origin}`],
    ["Pods", `${each.bound} of ${each.pods} bound`],
    ["Flavor", each.flavors.join(", ")],
    ["Domain", Object.entries(each.domain).map((pair) => pair.join("=")).join(", ")],
    ["Nodes", links("node", each.nodes)],
  ]);
}

const share = ({ kind, name, weight, effective_weight: effective, share: part }, above) =>
  `${kind} ${name}, of weight ${number(weight)}${effective === weight ? "" : ` (${number(effective)} after past use)`
  }, borrows ${Math.round(100 * part)}% of what ${above.name} can lend`;

const budget = ({ kind, name, budget: own }) => Object.entries(own?.hours ?? {}).map(([resource, hours]) =>
  `${kind} ${name} has spent ${number(hours.spent)} of ${number(hours.limit)} ${resource}-hours this ${own.period}`);

const run = ({ outcome, ended, preempted_by: by, message }) => phrase(
  ended ? `${plain(outcome)} ${ago(ended, now())}` : "lost pods",
  ...(by ? [", for ", link("workload", by)] : []),
  message ? `: ${message}` : "");

function node(row) {
  const occupant = (each) => phrase(
    link("workload", fullName(each)),
    `: ${count(each.pods, "pod")}, ${number(each.amount)} ${row.resource}, ${each.queue ?? "no queue"}`,
    each.user ? `, ${each.user}` : "");
  return element("div", "", element("p", "", sentence(row)), facts([
    ["On it", ...row.occupants.map(occupant), !row.occupants.length && "nothing"],
    ["Held for", links("workload", row.held_for ?? [])],
  ]));
}

const refreshes = [
  follow({
    path: "api/explain",
    rest: 15_000,
    retry: 15_000,
    section: "detail",
    query() {
      const [namespace, ...name] = asked("workload").split("/");
      return namespace ? { namespace, name: name.join("/") } : null;
    },
    show: showing(explanation),
  }),
  follow({
    path: "api/node",
    rest: 3000,
    section: "detail",
    query: () => (asked("node") && !asked("workload") ? { name: asked("node") } : null),
    show: showing(node),
  }),
];

function open() {
  const name = asked("workload") || asked("node");
  if (section.hidden) opener = document.activeElement;
  section.hidden = !name;
  setText(section.querySelector("h2"), name);
  showing()({ instead: "Asking Berth…" });
  (name ? section : opener)?.focus();
}

open();
watch(["workload", "node"], () => {
  open();
  refreshes.forEach((refresh) => refresh());
});

const close = () => go({ workload: "", node: "" });
document.getElementById("close").addEventListener("click", close);
section.addEventListener("keydown", ({ key }) => key === "Escape" && close());
