// Helpers that build DOM elements. A string always becomes a text node, and is never parsed.

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child !== null && child !== undefined));
  return made;
}

export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

const drawn = new WeakMap();

/**
 * Makes `parent` have one child for each item. The child of an item that has not changed is left
 * alone, which keeps its focus and selection, and is what makes 5,000 nodes cheap to refresh.
 * `draw(item, old)` may return the old child, altered.
 */
export function reconcile(parent, items, keyOf, draw) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const item of items) {
    let key = keyOf(item);
    while (after.has(key)) key += "\n";
    const text = JSON.stringify(item);
    const old = before.get(key);
    after.set(key, old?.text === text ? old : { text, child: draw(item, old?.child) });
  }
  for (const [key, { child }] of before) {
    if (after.get(key)?.child !== child) child.remove();
  }
  let next = parent.firstChild;
  for (const { child } of after.values()) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
  drawn.set(parent, after);
}

/** Makes `parent` show what `draw(data)` returns, and leaves it alone while the data is the same. */
export const redraw = (parent, data, draw) => reconcile(parent, data ? [data] : [], () => "", draw);

/** Sets the options of a select. `choices` are pairs of a value and its label. */
export function setChoices(select, choices, chosen) {
  reconcile(select, choices, ([value]) => value, ([value, label]) => new Option(label, value));
  if (select.value !== chosen) select.value = chosen;
}
