// A list of labelled facts.

import { element } from "./dom.js";

/** Each row is a label and its values. Empty values are left out, and so is a label with none. */
export function facts(rows) {
  return element("dl", "", ...rows.flatMap(([label, ...values]) => {
    const shown = values.filter(Boolean).map((value) => element("dd", "", value));
    return shown.length ? [element("dt", "", label), ...shown] : [];
  }));
}

export const phrase = (...parts) => element("span", "", ...parts);
