// Numbers and times for people to read, and the colour of each queue.

const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const UNITS = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
const PALETTE = [
  "#3b82d6", "#e08a1e", "#1fa588", "#c65a9c", "#8a6fdf", "#d8564d", "#7f9f27", "#2aa7c4",
];
const GOLDEN_ANGLE = 137.508;

export const number = (value) => NUMBERS.format(value);

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Formats a duration in its two largest units, as kubectl gives an age. */
export function span(milliseconds) {
  let left = Math.max(Math.round(milliseconds / 1000), 0);
  const parts = [];
  for (const [size, unit] of UNITS) {
    if (left >= size || parts.length) parts.push([Math.floor(left / size), unit]);
    left %= size;
  }
  const shown = parts.slice(0, 2).filter(([amount]) => amount);
  return shown.map((part) => part.join("")).join("") || "0s";
}

export const ago = (moment, now) => `${span(now - Date.parse(moment))} ago`;

export function fromNow(moment, now) {
  const left = Date.parse(moment) - now;
  return left < 1000 ? "soon" : `in ${span(left)}`;
}

export const fullName = ({ namespace, name }) => `${namespace}/${name}`;

export const plain = (code) => code.replaceAll("_", " ");

/** Colours queues by their order in the configuration, so neighbours differ and colours last. */
export function colours(queues) {
  const hue = (index) => `hsl(${Math.round(index * GOLDEN_ANGLE) % 360} 45% ${index % 2 ? 38 : 68}%)`;
  const known = new Map(queues.map(({ name }, index) => [name, PALETTE[index] ?? hue(index)]));
  return (name) => known.get(name) ?? "var(--other)";
}
