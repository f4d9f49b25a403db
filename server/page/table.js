// The chosen table: its calendar, what is selected there and what a job would do about it, and its commits.

import { call, newestOnly } from "./api.js";
import { Calendar, ONLY_SHADE, SHADES } from "./calendar.js";
import { STATES, count, element, fill, find, mark, moment, muted, nameSpans, number, refill, size } from "./dom.js";
import { describeKind } from "./graph.js";
import { submit } from "./jobs.js";

const REASONS_SHOWN = 3;
const STEPS_SHOWN = 20;
const MOST_LISTED = 100;
const ACTIONS = {
  build: "Build",
  check: "Build if its input changes:",
  split: "Read and split files",
  sync: "Ask the database what changed",
  remove: "Remove",
  wait: "Wait with",
  block: "Blocked:",
  fail: "Would fail:",
};

const [nextTable, nextPlan] = [newestOnly(), newestOnly()];
const calendar = new Calendar(find("#calendar"), () => {
  forgetPlan();
  find("#loss input").checked = false;
  showSelection();
});
let table;

export async function showTable(name) {
  const [signal, path] = [nextTable(), `tables/${encodeURIComponent(name)}`];
  const get = (part) => call("GET", path + part, undefined, signal);
  // Until it is here, a click would act on the table before.
  find("#spans").inert = find("#selection").inert = name !== table?.name;
  try {
    const [status, log] = await Promise.all([get(""), get("/log").catch((error) => ({ error }))]);
    signal.throwIfAborted();
    const isSame = name === table?.name && status.every === table.every;
    if (!isSame || status.version !== table.version) forgetPlan();
    table = { name, ...status };
    calendar.show(table, isSame);
    showFacts();
    showLegend();
    showSelection();
    showCommits(log);
    find("#spans").inert = find("#selection").inert = false;
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}

function showFacts() {
  const stored = table.version === null ? [] : [count(table.rows, "row"), table.bytes && size(table.bytes)];
  find("#table-name").textContent = table.name;
  find("#table-facts").textContent = [describeKind(table), ...stored].filter(Boolean).join(" · ");
  find("#table-error").textContent = table.error ?? "";
  find("#go-to").hidden = table.spans.length < 2;
  find("#go-to input").placeholder = `Go to ${table.spans[0]?.span.slice(0, 10)}`;
}

/** How many spans have each state. */
function tally(spans) {
  const counts = Object.fromEntries(STATES.map((state) => [state, 0]));
  for (const { state } of spans) counts[state] += 1;
  return Object.entries(counts);
}

function goToNext(state) {
  const next = table.spans.findIndex((span, at) => span.state === state && at > calendar.cursor);
  calendar.goTo(next < 0 ? table.spans.findIndex((span) => span.state === state) : next);
}

function showLegend() {
  const entry = ([state, spans]) => {
    const attributes = { "data-key": state, title: `Go to the next ${state} span`, onclick: () => goToNext(state) };
    return Object.assign(element("button", attributes, mark(state), `${number(spans)} ${state}`), { disabled: !spans });
  };
  refill(find("#legend"), tally(table.spans).map(entry));
  const [least, most] = calendar.extent;
  const swatch = (shade) => element("span", { class: `cell shade-${shade}` });
  const ramp = [number(least), Array.from({ length: SHADES }, (_, at) => swatch(at + 1))];
  fill(find("#scale"), most && [most > least ? ramp : swatch(ONLY_SHADE), count(most, "row")]);
}

/** Each reason once, and failures first. */
function drawReasons(spans) {
  const explained = STATES.flatMap((state) => spans.filter((span) => span.state === state && span.reason));
  const groups = [...Map.groupBy(explained, (span) => span.reason)];
  const draw = ([reason, [first, ...others]]) => {
    const which = `${first.span}${others.length ? ` and ${number(others.length)} more` : ""}\n`;
    const kind = first.state === "failed" ? "error" : "note";
    return element("pre", { class: kind }, spans.length > 1 && muted(which), reason);
  };
  const more = groups.length - REASONS_SHOWN;
  return [groups.slice(0, REASONS_SHOWN).map(draw), more > 0 && muted(`and ${count(more, "other reason")}`)];
}

function drawSelected(spans) {
  const isOne = spans.length === 1;
  const states = tally(spans).filter(([, amount]) => amount);
  const draw = ([state, amount]) =>
    element("span", { class: "line" }, mark(state), isOne ? state : `${number(amount)} ${state}`);
  const rows = spans.reduce((sum, span) => sum + span.rows, 0);
  return [
    element("h2", {}, isOne ? `${table.name} ${spans[0].span}` : `${count(spans.length, "span")} of ${table.name}`),
    !isOne && muted(`${spans[0].span} to ${spans.at(-1).span}`),
    element("p", { class: "line wrap" }, states.map(draw), muted(count(rows, "row"))),
    drawReasons(spans),
  ];
}

function showSelection() {
  const spans = calendar.selection.map((at) => table.spans[at]);
  refill(find("#chosen"), spans.length && drawSelected(spans));
  find("#submit").textContent = spans.length ? `Rebuild ${count(spans.length, "span")}` : `Run ${table.name}`;
  // Offered only where an error names it as the way forward.
  const reasons = [table.error, ...spans.map((span) => span.reason)];
  find("#loss").hidden = !reasons.some((reason) => reason?.includes("--allow-loss"));
  if (find("#loss").hidden) find("#loss input").checked = false;
}

function submission() {
  const chosen = calendar.selection;
  const spans = chosen.map((at) => table.spans[at].span);
  const job = { command: spans.length ? "rebuild" : "run", table: table.name, allow_loss: find("#loss input").checked };
  // The key of a week or a quarter names only its first day or month, so it cannot end a range.
  const isRange = chosen.at(-1) - chosen[0] + 1 === chosen.length && !["week", "quarter"].includes(table.every);
  return isRange && spans.length > MOST_LISTED ? { ...job, from: spans[0], through: spans.at(-1) } : { ...job, spans };
}

function forgetPlan() {
  fill(find("#plan"));
  fill(find("#selection-error"));
  return nextPlan();
}

function showPlan({ tables }) {
  const step = ({ action, spans, reason, bytes }) => [
    element("p", {}, `${ACTIONS[action]} ${nameSpans(spans)}`),
    element("pre", { class: action === "fail" ? "error" : "muted" }, reason, bytes && ` · reads ${size(bytes)}`),
  ];
  const entry = ([name, { steps }]) => {
    const more = steps.length > STEPS_SHOWN && muted(`and ${count(steps.length - STEPS_SHOWN, "more step")}`);
    return steps.length && element("li", {}, element("b", {}, name), steps.slice(0, STEPS_SHOWN).map(step), more);
  };
  const attributes = { class: "list", "data-empty": "Nothing to do: it is up to date." };
  fill(find("#plan"), element("ol", attributes, Object.entries(tables).map(entry)));
}

function showCommits({ commits = [], error }) {
  const entry = ({ version, time, command, foreign, spans, range, rows, rows_before }) => {
    const title = element("span", { class: "grow" }, element("b", {}, `Version ${version}`), ` ${command}`);
    const which = spans > 1 ? `${count(spans, "span")} up to ${range?.[1]}` : range?.[0];
    const change = range ? `${which}: ${count(rows, "row")}, before ${number(rows_before)}` : "no rows changed";
    const heading = element("p", { class: "line" }, title, moment(time));
    return element("li", {}, heading, muted(foreign ? "by another program" : change));
  };
  find("#commits-title").textContent = `Commits of ${table.name}`;
  const failure = error && element("li", {}, element("pre", { class: "error" }, error.message));
  refill(find("#commits"), commits.map(entry), failure);
}

async function act(work) {
  const signal = forgetPlan();
  try {
    await work(signal);
  } catch (error) {
    if (signal.aborted) return;
    forgetPlan();
    find("#selection-error").textContent = error.message;
  }
}

async function preview(signal) {
  fill(find("#plan"), element("p", {}, muted("Planning…")));
  showPlan(await call("POST", "plan", submission(), signal));
}

find("#preview").addEventListener("click", () => act(preview));
// The second click of a double click would submit the job again.
find("#submit").addEventListener("click", ({ detail }) => detail < 2 && act(() => submit(submission())));
find("#go-to").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = find("#go-to input").value.trim().toUpperCase().replace(" ", "T");
  // Keys sort as their times do. A time within a span sorts after that span's key.
  const first = table.spans.findIndex(({ span }) => span.startsWith(typed));
  calendar.goTo(first >= 0 ? first : Math.max(0, table.spans.findLastIndex(({ span }) => span <= typed)));
});
