// The graph of tables, from sources on the left to exports on the right.
//
// A table stands one column after its last input, as level with its inputs as there is room. An edge that skips
// a column gets a narrow lane in it, so that it never runs behind a table that it does not touch.

import { STATES, element, find, mark, muted, number, refill } from "./dom.js";

const [WIDTH, HEIGHT, LANE, COLUMN_GAP, ROW_GAP] = [176, 54, 4, 48, 12];

/** Waiting is no news: the newest spans of a table that is finer than its input nearly always do. */
export function stateOf({ error, spans }) {
  return error ? "failed" : (["failed", "stale", "missing", "built"].find((state) => spans[state]) ?? "waiting");
}

export const describeKind = ({ kind, every }) => `${kind} · ${every === "whole" ? every : `by ${every}`}`;

/** Each table comes after its inputs. */
function toColumns(tables) {
  const [columns, nodes] = [[], new Map()];
  const add = (node) => ((columns[node.column] ??= []).push(node), node);
  const extend = (node, column) =>
    node.column === column ? node : extend((node.lane ??= add({ column: node.column + 1, inputs: [node] })), column);
  for (const table of tables) {
    // A model that reads itself is not among the nodes yet.
    const inputs = table.inputs.flatMap((name) => nodes.get(name) ?? []);
    const column = Math.max(-1, ...inputs.map((input) => input.column)) + 1;
    nodes.set(table.name, add({ table, column, inputs: inputs.map((input) => extend(input, column - 1)) }));
  }
  return columns;
}

function place(column) {
  for (const node of column) {
    node.wish = node.inputs.reduce((sum, input) => sum + input.middle, 0) / (node.inputs.length || 1);
  }
  let top = 0;
  for (const node of column.sort((one, other) => one.wish - other.wish)) {
    const half = (node.table ? HEIGHT : LANE) / 2;
    node.left = node.column * (WIDTH + COLUMN_GAP);
    node.middle = Math.round(Math.max(top + half, node.wish));
    top = node.middle + half + ROW_GAP;
  }
  return top - ROW_GAP;
}

function drawEdge(from, to) {
  const bend = to.left - COLUMN_GAP / 2;
  const [start, end] = [from.middle, to.middle];
  const curve = `M${from.left + WIDTH} ${start}C${bend} ${start} ${bend} ${end} ${to.left} ${end}`;
  return element("path", { d: curve + (to.table ? "m-5 -3.5l5 3.5l-5 3.5" : `h${WIDTH}`) });
}

function drawTable({ table, left, middle }, isChosen, onChoose) {
  const state = stateOf(table);
  const news = table.spans[state] ? `${number(table.spans[state])} ${state}` : table.error ? state : "no spans";
  const share = (of) => element("span", { class: of, style: { flexGrow: table.spans[of] } });
  const reads = table.inputs.length ? `, reads ${table.inputs.join(", ")}` : "";
  const attributes = {
    class: "node",
    "data-key": table.name,
    "aria-pressed": isChosen,
    title: `${table.name}: ${describeKind(table)}${reads}`,
    style: { left: `${left}px`, top: `${middle - HEIGHT / 2}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` },
    onclick: () => onChoose(table.name),
  };
  return element(
    "button",
    attributes,
    element("span", { class: "line" }, mark(state), element("b", { class: "grow" }, table.name)),
    element("span", { class: "line" }, element("span", { class: "grow" }, news), muted(table.kind)),
    element("span", { class: "shares" }, STATES.filter((of) => table.spans[of]).reverse().map(share)),
  );
}

export function showGraph(tables, chosen, onChoose) {
  const columns = toColumns(tables);
  const height = Math.max(0, ...columns.map(place));
  const width = Math.max(0, columns.length * (WIDTH + COLUMN_GAP) - COLUMN_GAP);
  const nodes = columns.flat();
  const edges = nodes.flatMap((node) => node.inputs.map((input) => drawEdge(input, node)));
  refill(
    find("#graph"),
    element("svg", { width, height, "aria-hidden": true }, edges),
    nodes.map((node) => node.table && drawTable(node, node.table.name === chosen, onChoose)),
  );
}
