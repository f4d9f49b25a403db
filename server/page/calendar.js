// A table's spans as a grid in which they can be selected. Only the rows in view have elements, so ten years of
// hours cost no more to draw than a month.

import { compact, count, element, fill } from "./dom.js";

export const SHADES = 4;
/** For a table whose spans are all of one size. */
export const ONLY_SHADE = 2;
const SPARE_ROWS = 3;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

const numbered = (length, name) => Array.from({ length }, (_, at) => name(at));
const monthOf = (key) => key.slice(5, 7) - 1;
const quarterOf = (key) => Math.floor(monthOf(key) / 3);

function placeWeek(key) {
  const days = (Date.parse(key) - Date.UTC(key.slice(0, 4), 3 * quarterOf(key))) / 86_400_000;
  return [`${key.slice(0, 4)} Q${quarterOf(key) + 1}`, Math.floor(days / 7)];
}

/** `place` gives a key's row label and column. Cells that are wide enough show their row count. */
const GRIDS = {
  hour: {
    corner: "UTC",
    heads: numbered(24, (at) => `${at}`.padStart(2, "0")),
    place: (key) => [key.slice(0, 10), Number(key.slice(11, 13))],
  },
  day: { heads: numbered(31, (at) => `${at + 1}`), place: (key) => [key.slice(0, 7), key.slice(8) - 1] },
  week: { corner: "Week", heads: numbered(14, (at) => `${at + 1}`), place: placeWeek, isWide: true },
  month: { heads: MONTHS, place: (key) => [key.slice(0, 4), monthOf(key)], isWide: true },
  quarter: { heads: ["Q1", "Q2", "Q3", "Q4"], place: (key) => [key.slice(0, 4), quarterOf(key)], isWide: true },
  year: { heads: numbered(10, (at) => `’${at}`), place: (key) => [`${key.slice(0, 3)}0s`, key % 10], isWide: true },
  whole: { heads: [""], place: () => ["All time", 0], isWide: true },
};

/** Each row has the index of its first span, and the column of each. */
function toRows(spans, grid) {
  const rows = [];
  spans.forEach(({ span }, first) => {
    const [label, column] = grid.place(span);
    if (rows.at(-1)?.label !== label) rows.push({ label, first, columns: [] });
    // Where clocks change by half an hour, two spans may start in one hour.
    const { columns } = rows.at(-1);
    columns.push(Math.max(column, (columns.at(-1) ?? -1) + 1));
  });
  return rows;
}

export class Calendar {
  spans = [];
  /** The least and most rows in a built span that has any. */
  extent = [Infinity, 0];
  /** The index of the span that keys act on. */
  cursor = -1;
  #selected = new Set();
  #anchor = -1;
  #rows = [];
  #drawn = new Map();
  #grid;
  #view;
  #body = element("div", { class: "rows", role: "rowgroup" });
  #head = element("div", { class: "row heads", "aria-hidden": true });
  #onSelect;

  constructor(view, onSelect) {
    [this.#view, this.#onSelect] = [fill(view, this.#head, this.#body), onSelect];
    view.addEventListener("scroll", () => this.#draw());
    view.addEventListener("keydown", (event) => this.#press(event));
    this.#body.addEventListener("mousedown", (event) => this.#drag(event));
    new ResizeObserver(() => this.#draw()).observe(view);
  }

  /** The selected spans' indexes, in order. */
  get selection() {
    return [...this.#selected].sort((one, other) => one - other);
  }

  /** The same table keeps its selection and its place; another starts at its newest span. */
  show({ spans, every }, isSame) {
    const indexes = new Map(isSame ? spans.map(({ span }, at) => [span, at]) : []);
    const moved = (at) => indexes.get(this.spans[at]?.span) ?? -1;
    this.#selected = new Set([...this.#selected].map(moved).filter((at) => at >= 0));
    [this.cursor, this.#anchor] = [moved(this.cursor), moved(this.#anchor)];
    [this.spans, this.#grid, this.#rows] = [spans, GRIDS[every], toRows(spans, GRIDS[every])];
    const widen = ([least, most], { state, rows }) =>
      state === "built" && rows ? [Math.min(least, rows), Math.max(most, rows)] : [least, most];
    this.extent = spans.reduce(widen, [Infinity, 0]);

    const { corner, heads, isWide } = this.#grid;
    const columns = this.#rows.reduce((most, row) => Math.max(most, row.columns.at(-1) + 1), heads.length);
    this.#view.className = isWide ? "wide" : "";
    this.#view.style.setProperty("--columns", columns);
    this.#view.style.setProperty("--rows", this.#rows.length);
    this.#view.setAttribute("aria-rowcount", this.#rows.length);
    fill(this.#head, spans.length && [corner, ...heads].map((head) => element("span", {}, head)));
    this.#drawn.clear();
    fill(this.#body);
    if (!isSame) this.#view.scrollTop = this.#view.scrollHeight;
    this.#draw();
  }

  /** Selects one span, and brings it into view. */
  goTo(at) {
    this.#view.focus({ preventScroll: true });
    this.#select(at);
  }

  get #rowHeight() {
    return parseFloat(getComputedStyle(this.#view).getPropertyValue("--row"));
  }

  #rowOf(at) {
    return this.#rows.findLastIndex((row) => row.first <= at);
  }

  /** The span that is nearest to a place in the grid. */
  #nearest(row, column) {
    const { first, columns } = this.#rows[Math.max(0, Math.min(row, this.#rows.length - 1))];
    return first + Math.max(0, columns.findLastIndex((own) => own <= column));
  }

  #drawCell(at, column) {
    const { span, state, rows } = this.spans[at];
    const [least, most] = this.extent;
    const share = (rows - least) / (most - least);
    const shade = rows && (most > least ? 1 + Math.round(share * (SHADES - 1)) : ONLY_SHADE);
    const attributes = {
      id: `span-${at}`,
      role: "gridcell",
      class: `cell ${state === "built" ? `shade-${shade}` : `mark ${state}`}`,
      title: `${span}: ${state}, ${count(rows, "row")}`,
      style: { gridColumn: column + 2 },
    };
    const cell = element("div", attributes, state === "built" && (this.#grid.isWide || !rows) && compact(rows));
    cell.setAttribute("aria-label", attributes.title);
    return Object.assign(cell, { at });
  }

  #drawRow(at) {
    const { label, first, columns } = this.#rows[at];
    return element(
      "div",
      { class: "row", role: "row", "aria-rowindex": at + 1, style: { top: `calc(${at} * var(--row))` } },
      element("span", { role: "rowheader" }, label),
      columns.map((column, nth) => this.#drawCell(first + nth, column)),
    );
  }

  #draw() {
    const [{ scrollTop, clientHeight }, height] = [this.#view, this.#rowHeight];
    const first = Math.max(0, Math.floor(scrollTop / height) - SPARE_ROWS);
    const end = Math.min(this.#rows.length, Math.ceil((scrollTop + clientHeight) / height) + SPARE_ROWS);
    const wanted = numbered(Math.max(0, end - first), (nth) => first + nth);
    if (wanted.length !== this.#drawn.size || !this.#drawn.has(first)) {
      this.#drawn = new Map(wanted.map((at) => [at, this.#drawn.get(at) ?? this.#drawRow(at)]));
      fill(this.#body, [...this.#drawn.values()]);
    }
    for (const cell of this.#body.querySelectorAll(".cell")) {
      cell.setAttribute("aria-selected", this.#selected.has(cell.at));
      cell.classList.toggle("cursor", cell.at === this.cursor);
    }
    this.#view.setAttribute("aria-activedescendant", this.cursor < 0 ? "" : `span-${this.cursor}`);
  }

  #moveTo(at) {
    this.cursor = at;
    const [view, height] = [this.#view, this.#rowHeight];
    const [top, room] = [this.#rowOf(at) * height, view.clientHeight - this.#head.offsetHeight];
    view.scrollTop = Math.min(top, Math.max(view.scrollTop, top + height - room));
    this.#draw();
    document.getElementById(`span-${at}`)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  #setSelected(indexes) {
    this.#selected = new Set(indexes);
    this.#draw();
    this.#onSelect();
  }

  /** `extend` selects from the anchor on. `toggle` leaves the rest as it is. */
  #select(at, { extend = false, toggle = false } = {}) {
    if (!extend || this.#anchor < 0) this.#anchor = at;
    const low = Math.min(at, this.#anchor);
    const range = numbered(Math.abs(at - this.#anchor) + 1, (nth) => low + nth);
    this.#moveTo(at);
    if (toggle && !extend && this.#selected.delete(at)) this.#setSelected(this.#selected);
    else this.#setSelected(toggle ? [...this.#selected, ...range] : range);
  }

  #drag(down) {
    if (down.button !== 0 || down.target.at === undefined) return;
    const toggle = down.ctrlKey || down.metaKey;
    down.preventDefault();
    this.#view.focus({ preventScroll: true });
    const follow = ({ clientX, clientY }) => {
      const row = Math.floor((clientY - this.#body.getBoundingClientRect().top) / this.#rowHeight);
      const column = [...this.#head.children].findLastIndex((head) => head.getBoundingClientRect().left <= clientX);
      const at = this.#nearest(row, column - 1);
      if (at !== this.cursor) this.#select(at, { extend: true, toggle });
    };
    this.#select(down.target.at, { extend: down.shiftKey, toggle });
    window.addEventListener("mousemove", follow);
    window.addEventListener("mouseup", () => window.removeEventListener("mousemove", follow), { once: true });
  }

  /** Where a key takes the cursor, if anywhere. */
  #target(key) {
    const last = this.spans.length - 1;
    const at = this.cursor < 0 ? last : this.cursor;
    const row = this.#rowOf(at);
    const column = this.#rows[row].columns[at - this.#rows[row].first];
    const page = Math.max(1, Math.floor(this.#view.clientHeight / this.#rowHeight) - 1);
    const rows = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page }[key];
    const along = { ArrowLeft: Math.max(0, at - 1), ArrowRight: Math.min(last, at + 1), Home: 0, End: last }[key];
    return rows ? this.#nearest(row + rows, column) : along;
  }

  #press(event) {
    if (!this.spans.length || event.altKey) return;
    const [target, hasControl] = [this.#target(event.key), event.ctrlKey || event.metaKey];
    if (target !== undefined && hasControl) this.#moveTo(target);
    else if (target !== undefined) this.#select(target, { extend: event.shiftKey });
    else if (event.key === " ") this.#select(this.cursor < 0 ? this.spans.length - 1 : this.cursor, { toggle: true });
    else if (event.key === "a" && hasControl) this.#setSelected(this.spans.keys());
    else if (event.key === "Escape") this.#setSelected([]);
    else return;
    event.preventDefault();
  }
}
