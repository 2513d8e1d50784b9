// The page's entry point, which joins the address, the server's answers and the sections.

import { asked, go, link, watch } from "./address.js";
import { DAYS, showChart } from "./charts.js";
import "./detail.js";
import { element, reconcile, setChoices, setText } from "./dom.js";
import { follow, now, setPaused } from "./feed.js";
import { showMap } from "./map.js";
import { showQueues } from "./queues.js";
import { showLive } from "./search.js";
import { MAX_ROWS, showHistory, showObserved, showPreemptions, showWorkloads } from "./tables.js";
import { showTimeline } from "./timeline.js";
import { colours, fullName } from "./words.js";

const FILTERS = ["queue", "user"];
const [queue, running, by, pause] =
  ["queue", "running", "by", "pause"].map((id) => document.getElementById(id));

let colourOf = colours([]);
let queueNames = [];
let reservations = [];
let digest = "";
const repaints = [];

const filters = () => Object.fromEntries(FILTERS.map((name) => [name, asked(name)]));

/** A search, or a user's view, is of work in any state. */
const isAnyState = () => Boolean(asked("search") || asked("user"));

/** Follows a feed that depends on these parameters, and redraws it when the queues' colours change. */
function section(parameters, { show, ...feed }) {
  let last = null;
  repaints.push(() => last && show(last));
  watch(parameters, follow({ ...feed, show: (answer) => show((last = answer)) }));
}

watch([...FILTERS, "search", "running"], follow({
  path: "api/status",
  rest: 1500,
  query: () => ({
    ...filters(),
    search: asked("search"),
    pending: !asked("running") && !isAnyState(),
    limit: MAX_ROWS,
    recent: true,
    sweeps: true,
  }),
  show: showStatus,
}));

watch(["by"], () => (digest = ""));
section(["by"], {
  path: "api/map",
  rest: 2000,
  query: () => ({ by: asked("by"), known: digest }),
  show(map) {
    digest = map.digest;
    showMap(map, colourOf);
  },
});

section(["queue"], {
  path: "api/timeline",
  rest: 5000,
  section: "timeline",
  query: () => ({ queue: asked("queue") }),
  show: (answer) => showTimeline(answer, reservations, now(), colourOf),
});

section(FILTERS, {
  path: "api/history",
  rest: 15_000,
  section: "preemptions",
  query: () => ({ ...filters(), preempted: true, limit: 25 }),
  show: (answer) => showPreemptions(answer, now(), colourOf),
});

for (const name of FILTERS) {
  section(FILTERS, {
    path: "api/usage",
    rest: 60_000,
    section: "usage",
    query: () => ({ ...filters(), by: `day,${name}`, since: `${DAYS - 1}d` }),
    show(answer) {
      if (answer.instead) throw new Error(answer.instead);
      showChart(name, answer, name === "queue" ? colourOf : null);
    },
  });
}

section(["queue", "search"], {
  path: "api/observed",
  rest: 10_000,
  section: "observed",
  show: ({ observed }) => showObserved(observed.filter(isSelected), colourOf),
});

follow({ path: "api/versions", rest: 3000, show: (answer) => showHistory(answer, now()) });

function showStatus(status) {
  const names = status.queues.map(({ name }) => name);
  if (JSON.stringify([names, status.reservations]) !== JSON.stringify([queueNames, reservations])) {
    [queueNames, reservations, colourOf] = [names, status.reservations, colours(status.queues)];
    showControls();
    repaints.forEach((repaint) => repaint());
  }
  const whenNone = asked("running") || isAnyState() ? "No workload with pods is here." : "Nothing waits.";
  setText(document.getElementById("warnings"), status.warnings.join(" "));
  showQueues(status, colourOf, asked("queue"));
  showWorkloads(status, now(), colourOf, whenNone);
  showLive(status);
}

function isSelected(each) {
  const isInQueue = !asked("queue") || each.queue === asked("queue");
  return isInQueue && fullName(each).toLowerCase().includes(asked("search").toLowerCase());
}

function showControls() {
  const names = [...new Set([...queueNames, asked("queue")])].filter(Boolean);
  setChoices(queue, [["", "All"], ...names.map((name) => [name, name])], asked("queue"));
  running.checked = Boolean(asked("running")) || isAnyState();
  running.disabled = isAnyState();
  const chosen = Object.entries(filters()).filter(([, value]) => value);
  reconcile(document.getElementById("filters"), chosen, String, ([name, value]) =>
    element("span", "", `Only ${name} ${value}. `, link(name, "", `Show every ${name}`)));
}

showControls();
watch([...FILTERS, "search", "running"], showControls);
queue.addEventListener("change", () => go({ queue: queue.value }));
running.addEventListener("change", () => go({ running: running.checked ? "true" : "" }));
by.addEventListener("change", () => go({ by: by.value }));
pause.addEventListener("click", () => {
  const isPaused = pause.classList.toggle("paused");
  pause.textContent = isPaused ? "Resume" : "Pause";
  setPaused(isPaused);
});
