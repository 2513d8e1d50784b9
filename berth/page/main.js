// The page's entry point, which joins the controls, the server's answers and the sections.

import { setChoices } from "./dom.js";
import { follow, now, setPaused } from "./feed.js";
import { showMap } from "./map.js";
import { showQueues } from "./queues.js";
import { MAX_ROWS, showHistory, showObserved, showWorkloads } from "./tables.js";
import { colours } from "./words.js";

const TYPING_PAUSE = 200;
const [search, queue, running, by, pause] =
  ["search", "queue", "running", "by", "pause"].map((id) => document.getElementById(id));

let colourOf = colours([]);
let queueNames = "";
let map = null;
let mapKey = "";
let observed = [];

const refreshStatus = follow("api/status", 1500, () => ({
  search: search.value.trim(),
  queue: queue.value,
  pending: !running.checked,
  limit: MAX_ROWS,
  recent: true,
}), showStatus);

const refreshMap = follow("api/map", 2000, () => ({ by: mapKey, known: map?.digest ?? "" }),
  (answer) => showMap((map = answer), colourOf));

follow("api/versions", 3000, () => ({}), (answer) => showHistory(answer, now()));

follow("api/observed", 10_000, () => ({}), (answer) => {
  observed = answer.observed;
  showObserved(observed.filter(isSelected), colourOf);
});

function showStatus(status) {
  const names = status.queues.map(({ name }) => name);
  if (JSON.stringify(names) !== queueNames) {
    queueNames = JSON.stringify(names);
    colourOf = colours(status.queues);
    const chosen = names.includes(queue.value) ? queue.value : "";
    setChoices(queue, [["", "All"], ...names.map((name) => [name, name])], chosen);
    if (map) showMap(map, colourOf);
  }
  const whenNone = running.checked ? "No workloads." : "Nothing waits.";
  const isNarrowed = search.value.trim() || queue.value;
  showQueues(status.queues, colourOf, queue.value);
  showWorkloads(status, now(), colourOf, isNarrowed ? "Nothing matches." : whenNone);
  showObserved(observed.filter(isSelected), colourOf);
}

function isSelected(each) {
  const fullName = `${each.namespace}/${each.name}`.toLowerCase();
  const isInQueue = !queue.value || each.queue === queue.value;
  return isInQueue && fullName.includes(search.value.trim().toLowerCase());
}

let typing;
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(refreshStatus, TYPING_PAUSE);
});
queue.addEventListener("change", refreshStatus);
running.addEventListener("change", refreshStatus);
by.addEventListener("change", () => {
  mapKey = by.value;
  map &&= { ...map, digest: "" };
  refreshMap();
});
pause.addEventListener("click", () => {
  const isPaused = pause.classList.toggle("paused");
  pause.textContent = isPaused ? "Resume" : "Pause";
  setPaused(isPaused);
});
