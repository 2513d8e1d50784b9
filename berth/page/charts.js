// Use by day, as columns that are stacked by queue or by user.

import { link } from "./address.js";
import { element, redraw, setText } from "./dom.js";
import { swatch } from "./queues.js";
import { colours, number } from "./words.js";

export const DAYS = 14;
const DAY = 86_400_000;
const MAX_SERIES = 8;

/** `by` is "queue" or "user". Without `colourOf`, the series are coloured in order of use. */
export function showChart(by, { rows, since }, colourOf) {
  const resource = rows.some((row) => row.gpu_hours) ? "gpu" : "cpu";
  const hoursOf = (row) => row[`${resource}_hours`];
  const totals = new Map();
  for (const row of rows) totals.set(row[by], (totals.get(row[by]) ?? 0) + hoursOf(row));
  const names = [...totals.keys()].filter((name) => name && totals.get(name))
    .sort((a, b) => totals.get(b) - totals.get(a)).slice(0, MAX_SERIES);
  const colour = colourOf ?? colours(names.map((name) => ({ name })));
  const days = Array.from({ length: DAYS }, (_, index) =>
    new Date(Date.parse(since) + index * DAY).toISOString().slice(0, 10));
  const series = [...names, null].map((name) => ({ name, colour: colour(name), hours: days.map(() => 0) }));
  for (const row of rows) {
    const day = days.indexOf(row.day);
    if (day >= 0) series.at(names.indexOf(row[by])).hours[day] += hoursOf(row);
  }
  const used = series.filter(({ hours }) => sum(hours));
  redraw(document.getElementById(`by-${by}`), { by, resource, days, series: used }, chart);
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

const amount = (hours) => (hours < 0.001 ? "under 0.001" : number(hours < 10 ? hours : Math.round(hours)));

function chart({ by, resource, days, series }) {
  const title = element("h3", "", `${resource.toUpperCase()}-hours a day, by ${by}`);
  if (!series.length) return element("div", "", title, element("p", "quiet", `None in ${DAYS} days.`));
  const peak = Math.max(...days.map((_, index) => sum(series.map(({ hours }) => hours[index]))));
  const caption = element("p", "quiet", `The busiest day had ${amount(peak)}.`);
  const columns = days.map((day, index) => {
    const parts = series.filter(({ hours }) => hours[index]);
    const column = element("div", "day", ...parts.map(({ colour, hours }) => {
      const part = element("i");
      Object.assign(part.style, { background: colour, height: `${(100 * hours[index]) / peak}%` });
      return part;
    }));
    const figures = parts.map(({ name, hours }) => `${name ?? "others"} ${amount(hours[index])}`);
    column.title = `${day}: ${figures.join(", ") || "none"}`;
    column.setAttribute("role", "img");
    column.addEventListener("click", () => setText(caption, column.title));
    return column;
  });
  return element("div", "", title, caption,
    element("div", "days", ...columns),
    element("div", "axis", element("span", "", days[0]), element("span", "", `${days.at(-1)} (UTC)`)),
    element("p", "legend", ...series.map(({ name, colour, hours }) =>
      element("span", "", swatch(colour), name ? link(by, name) : "others", ` ${amount(sum(hours))}`))));
}
