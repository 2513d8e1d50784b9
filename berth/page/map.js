// Racks of nodes. A node is one element, filled from the left by the queues that use it.

import { asked, go, watch } from "./address.js";
import { element, reconcile, setChoices, setText } from "./dom.js";
import { swatch } from "./queues.js";
import { count, number } from "./words.js";

const DENSE = 200; // With more nodes than this, they are drawn small, and named one rack at a time.
const WIDE = 48; // A rack with more nodes than this has a row to itself.
const MAX_RACKS = 1500; // Beyond that, the key is not one that groups nodes.
const MAX_LEGEND = 12;

const section = document.getElementById("map");
const floor = section.querySelector(".racks");
const detail = document.getElementById("node");
let current = null; // The one node that Tab stops at.
let described = null;

export function showMap(map, colourOf) {
  const nodes = map.racks.flatMap((rack) => rack.nodes);
  const isGrouped = map.by && map.racks.length <= MAX_RACKS;
  const racks = (isGrouped ? map.racks : [{ nodes }]).filter((rack) => rack.nodes.length);
  const painted = racks.map((rack) => ({
    title: isGrouped ? rack.name || `No ${map.by}` : "All nodes",
    nodes: rack.nodes.map((node) => [node, node.used.map(([queue]) => colourOf(queue))]),
  }));
  floor.classList.toggle("dense", nodes.length > DENSE);
  const longest = nodes.reduce((most, { name }) => Math.max(most, name.length), 0);
  floor.style.setProperty("--letters", longest);
  reconcile(floor, painted, ({ title }) => title, drawRack);
  showNames();
  if (!current?.isConnected) makeCurrent(floor.querySelector(".node"));
  describe(described);

  const by = document.getElementById("by");
  setChoices(by, [["", "Automatic"], ...map.choices.map((key) => [key, key])], map.by);
  showLegend(nodes, colourOf);
  const total = `${count(nodes.length, "node")}. Each shows its accelerators, or else its cores.`;
  setText(section.querySelector(".note"), nodes.length ? total : "The cluster has no nodes.");
}

/** Names the nodes of the rack that is open. A touch screen has no pointer to ask with. */
function showNames() {
  for (const rack of floor.children) {
    const isOpen = rack.dataset.title === asked("rack");
    rack.classList.toggle("named", isOpen);
    setText(rack.querySelector("button"), isOpen ? "Hide names" : "Names");
  }
}

function newRack(title) {
  const names = element("button", "names");
  // The arrow keys name each node, so the racks need not be hundreds of stops for Tab.
  names.tabIndex = -1;
  names.addEventListener("click", () => go({ rack: asked("rack") === title ? "" : title }));
  const rack = element("div", "rack", names, element("h3", "", title), element("div", "nodes"));
  rack.dataset.title = title;
  return rack;
}

function drawRack({ title, nodes }, old) {
  const rack = old ?? newRack(title);
  rack.classList.toggle("wide", nodes.length > WIDE);
  reconcile(rack.lastChild, nodes, ([{ name }]) => name, drawNode);
  return rack;
}

function drawNode([node, colours], old) {
  const made = old ?? element("div", "node", element("span", "", node.name));
  if (!old) {
    made.tabIndex = -1;
    made.setAttribute("role", "link");
  }
  const share = (amount) => (node.capacity ? Math.min((100 * amount) / node.capacity, 100) : 0);
  let end = 0;
  const stops = node.used.map(([, amount], index) => {
    const start = end;
    end += share(amount);
    return `${colours[index]} ${start}% ${end}%`;
  });
  made.style.backgroundImage =
    stops.length ? `linear-gradient(to right, ${stops.join(", ")}, transparent ${end}%)` : "";
  made.classList.toggle("holds", "held" in node);
  made.classList.toggle("closed", "closed_by" in node);
  made.classList.toggle("tainted", "taints" in node);
  made.classList.toggle("reserved", "reserved_by" in node);
  if ("held" in node) made.style.setProperty("--held", `${share(node.held)}%`);
  made.setAttribute("aria-label", sentence(node));
  return made;
}

export function sentence({ name, resource, capacity, used, held, held_for, taints, reserved_by }) {
  const total = used.reduce((sum, [, amount]) => sum + amount, 0);
  const users = used.map(([queue, amount]) => `${queue ?? "no queue"} ${number(amount)}`);
  return [
    `${name}: ${number(total)} of ${number(capacity)} ${resource} used`,
    users.length ? ` (${users.join(", ")})` : "",
    held_for ? `; ${held ? number(held) : "room"} held for ${held_for.join(", ")}` : "",
    reserved_by ? `; reserved by ${reserved_by.join(", ")}` : "",
    taints ? `; tainted ${taints.join(", ")}` : "",
  ].join("");
}

function showLegend(nodes, colourOf) {
  const queues = [...new Set(nodes.flatMap((node) => node.used.map(([queue]) => queue)))].sort();
  const entries = queues.slice(0, MAX_LEGEND).map((name) => [name ?? "no queue", colourOf(name)]);
  entries.push(["held"]);
  if (nodes.some((node) => node.closed_by)) entries.push(["closed"]);
  if (nodes.some((node) => node.taints)) entries.push(["tainted"]);
  if (nodes.some((node) => node.reserved_by)) entries.push(["reserved"]);
  reconcile(section.querySelector(".legend"), entries, String, ([name, colour]) =>
    element("span", "", colour ? swatch(colour) : element("i", `swatch ${name}`), name));
}

function describe(node) {
  described = node?.isConnected ? node : null;
  setText(detail, described?.getAttribute("aria-label") ?? "");
}

function makeCurrent(node) {
  if (current) current.tabIndex = -1;
  current = node;
  if (current) current.tabIndex = 0;
}

const firstOf = (rack) => rack?.lastChild.firstChild;
const lastOf = (rack) => rack?.lastChild.lastChild;
const MOVES = {
  ArrowRight: (node, rack) => node.nextSibling ?? firstOf(rack.nextSibling),
  ArrowLeft: (node, rack) => node.previousSibling ?? lastOf(rack.previousSibling),
  ArrowDown: (_, rack) => firstOf(rack.nextSibling),
  ArrowUp: (_, rack) => firstOf(rack.previousSibling),
  Home: () => firstOf(floor.firstChild),
  End: () => lastOf(floor.lastChild),
};

function open({ target }) {
  const node = target.closest(".node");
  if (node) go({ node: node.textContent });
}

watch(["rack"], showNames);
floor.addEventListener("click", open);
floor.addEventListener("keydown", (event) => {
  if (event.key === "Enter") open(event);
  if (!Object.hasOwn(MOVES, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  MOVES[event.key](current, current.closest(".rack"))?.focus();
});
floor.addEventListener("focusin", ({ target }) => {
  if (!target.matches(".node")) return;
  makeCurrent(target);
  describe(target);
});
floor.addEventListener("focusout", () => describe(null));
floor.addEventListener("pointerover", ({ target }) => {
  describe(target.closest(".node") ?? described);
});
floor.addEventListener("pointerleave", () => describe(floor.querySelector(":focus")));
