// Makes elements and words. Text only ever becomes text nodes, so nothing from a project can turn into markup.

/** The most urgent comes first. */
export const STATES = ["failed", "stale", "missing", "waiting", "built"];

export const find = (selector) => document.querySelector(selector);

/** Takes strings, nodes and lists of them, and leaves out the falsy ones. */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return parent;
}

export function element(tag, attributes, ...children) {
  const isDrawn = tag === "svg" || tag === "path";
  const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    // The server's policy forbids a style attribute, but not the properties.
    if (name === "style") Object.assign(made.style, value);
    else if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else made.setAttribute(name, value);
  }
  return fill(made, children);
}

/**
 * For what each refresh draws. If that looks the same, the old nodes stay, and so does a click or a selection of
 * text. Otherwise the focus moves to the new node with the same `data-key`.
 */
export function refill(parent, ...children) {
  const drawn = fill(parent.cloneNode(), children);
  if (drawn.isEqualNode(parent)) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...drawn.childNodes);
  if (focused) parent.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

export const mark = (state) => element("span", { class: `mark ${state}`, "aria-hidden": true });
export const muted = (...children) => element("span", { class: "muted" }, children);

const PLAIN = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });

export const number = PLAIN.format;
export const compact = COMPACT.format;
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function nameSpans(keys) {
  return keys.length <= 2 ? keys.join(", ") : `${count(keys.length, "span")}, ${keys[0]} to ${keys.at(-1)}`;
}

/** In the reader's zone; the exact time is its tooltip. */
export function moment(time) {
  const parts = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return element("time", { class: "muted", datetime: time, title: time }, new Date(time).toLocaleString("en", parts));
}
