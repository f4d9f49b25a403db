// The SQL box. It reads a result as a stream, and hangs up once it has enough, which ends the query.

import { newestOnly, request } from "./api.js";
import { count, element, fill, find, muted } from "./dom.js";

const MOST_ROWS = 1000;
const LONGEST_CELL = 2000;
const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}:,]/g;

const nextQuery = newestOnly();
const box = find("#query");
let suggestion = "";

/** Leaves alone what the user typed. */
export function suggestQuery(table) {
  const isUntouched = box.value === suggestion;
  suggestion = `SELECT * FROM "${table}" LIMIT 100`;
  if (isUntouched) box.value = suggestion;
}

/**
 * A row's names, each with its value as it was written. `JSON.parse` would round big numbers, drop the zeros of
 * decimals, move names such as "2025" to the front, and keep one of two columns that share a name.
 */
function splitRow(line) {
  const cells = [];
  let [depth, start, name] = [0, 1, undefined];
  for (const { 0: token, index } of line.matchAll(TOKENS)) {
    if (depth === 1 && ":,}".includes(token)) {
      const text = line.slice(start, index).trim();
      if (token === ":") name = JSON.parse(text);
      else if (text) cells.push({ name, text });
      start = index + 1;
    }
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
  }
  return cells;
}

/** Up to one more than are shown, to tell whether there are more. */
async function readLines(response) {
  const [reader, lines] = [response.body.pipeThrough(new TextDecoderStream()).getReader(), []];
  let unfinished = "";
  while (lines.length <= MOST_ROWS) {
    const { done, value } = await reader.read().catch(() => {
      throw new Error("The result broke off: the query failed or passed a limit.");
    });
    if (done) return lines;
    const pieces = value.split("\n", MOST_ROWS + 2);
    pieces[0] = unfinished + pieces[0];
    unfinished = pieces.pop();
    lines.push(...pieces);
  }
  await reader.cancel();
  return lines;
}

const isNumber = (text) => /^[-\d]/.test(text);

function drawCell({ text }, alignment) {
  if (text === "null") return element("td", alignment, element("span", { class: "null" }, "NULL"));
  const value = text.startsWith('"') ? JSON.parse(text) : text;
  const rest = value.length - LONGEST_CELL;
  const cut = rest > 0 && muted(`… ${count(rest, "more character")}`);
  return element("td", alignment, value.slice(0, LONGEST_CELL), cut);
}

function drawTable(rows) {
  const alignments = rows[0].map((_, at) => (rows.some((row) => isNumber(row[at].text)) ? { class: "number" } : {}));
  const heads = rows[0].map(({ name }, at) => element("th", alignments[at], name));
  const drawRow = (row) => element("tr", {}, row.map((cell, at) => drawCell(cell, alignments[at])));
  return element("table", {}, element("thead", {}, element("tr", {}, heads)), element("tbody", {}, rows.map(drawRow)));
}

function show({ status, table, error, isRunning = false }) {
  fill(find("#query-status"), status);
  fill(find("#query-error"), error);
  fill(find("#result"), table);
  find("#stop-query").hidden = !isRunning;
}

async function run() {
  const signal = nextQuery();
  show({ status: "Running…", isRunning: true });
  try {
    const lines = await readLines(await request("POST", "sql", { query: box.value, format: "jsonl" }, signal));
    const rows = lines.slice(0, MOST_ROWS).map(splitRow);
    const status = `${lines.length > MOST_ROWS ? "The first " : ""}${count(rows.length, "row")}`;
    if (!signal.aborted) show({ status, table: rows.length && drawTable(rows) });
  } catch (error) {
    if (!signal.aborted) show({ error: error.message });
  }
}

find("#run-query").addEventListener("click", run);
find("#stop-query").addEventListener("click", () => {
  nextQuery();
  show({ status: "Stopped" });
});
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  run();
});
