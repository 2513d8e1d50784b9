// When running work must end, what is reserved, and when waiting work should start.

import { link } from "./address.js";
import { element, reconcile, setText } from "./dom.js";
import { count, fromNow, fullName, span } from "./words.js";

const LEAST_SPAN = 600_000;
const section = document.getElementById("timeline");

export function showTimeline({ workloads, omitted }, reservations, now, colourOf) {
  const until = (end) => (end ? `must end ${fromNow(end, now)}` : "has no limit");
  const periods = [
    ...workloads.map(({ start, end, queue, ...each }) => ({
      workload: fullName(each),
      words: start ? `should start ${fromNow(start, now)}, and ${until(end)}` : until(end),
      style: `own${start ? " expected" : ""}${end ? "" : " endless"}`,
      colour: colourOf(queue),
      start,
      end,
    })),
    ...reservations.filter(({ state }) => state !== "ended").map(({ start, end, ...each }) => ({
      title: `Reservation ${each.name}`,
      words: `has ${count(each.nodes.length, "node")} for ${each.queues.join(", ") || "no queue"}, ${
        each.state === "active" ? "" : `starts ${fromNow(start, now)}, `}ends ${fromNow(end, now)}`,
      style: "held",
      start,
      end,
    })),
  ];
  const offset = (moment) => Math.max(Date.parse(moment) - now, 0) || 0;
  const whole = 1.1 * Math.max(LEAST_SPAN, ...periods.flatMap(({ start, end }) => [start, end].map(offset)));
  const place = (moment) => Math.round((1000 * offset(moment)) / whole) / 10;
  const rows = periods.map(({ start, end, ...each }) =>
    ({ ...each, left: place(start), right: end ? place(end) : 100 }));
  const panel = section.querySelector(".panel");
  reconcile(panel, [{ axis: span(whole) }, ...rows], (each) => each.workload ?? each.title ?? "", draw);
  panel.hidden = !rows.length;
  const note = [!rows.length && "Nothing has a known end or start.", leftOut(omitted)];
  setText(section.querySelector(".note"), note.filter(Boolean).join(" "));
}

function leftOut({ no_limit: endless, no_estimate: unknown, later }) {
  const parts = [
    endless && `${count(endless, "running workload")} with no run-time limit`,
    unknown && `${count(unknown, "waiting workload")} with no estimate`,
    later && `${count(later, "workload")} with a later end or start`,
  ].filter(Boolean);
  return parts.length ? `Not shown: ${parts.join("; ")}.` : "";
}

function draw({ axis, workload, title, words, style, colour, left, right }, old) {
  if (axis) {
    const ends = ["now", `in ${axis}`].map((text) => element("span", "", text));
    return element("div", "period", element("span"), element("div", "axis", ...ends));
  }
  // The name is kept, so that it does not lose the focus as time passes.
  const made = old ?? element("div", "period",
    element("span", "", workload ? link("workload", workload) : title, " ", element("span", "quiet")),
    element("div", "bar", element("i")));
  setText(made.firstChild.lastChild, words);
  const mark = made.lastChild.firstChild;
  mark.className = style;
  Object.assign(mark.style, { marginLeft: `${left}%`, width: `${right - left}%` });
  if (colour) mark.style.setProperty("--queue", colour);
  return made;
}
