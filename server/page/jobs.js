// Submits jobs, and lists them: those under way with their progress, and the ended ones with their reports.

import { call } from "./api.js";
import { count, element, fill, find, mark, moment, muted, nameSpans, number } from "./dom.js";

const ENDED_SHOWN = 30;
const FAILURES_SHOWN = 3;
const MARKS = { queued: "waiting", running: "running", succeeded: "built", failed: "failed", cancelled: "cancelled" };

/** Fires `change` when this page has submitted or cancelled a job. */
export const submissions = new EventTarget();

export const isActive = (job) => job.state === "queued" || job.state === "running";

/** The jobs that this page submitted, whose reports open by themselves. */
const own = new Set();
/** By job and state. They are kept between looks, so that a click, the focus or an open report is not lost. */
let entries = new Map();

export async function submit(submission) {
  own.add((await call("POST", "jobs", submission)).id);
  submissions.dispatchEvent(new Event("change"));
}

function describe({ command, table, spans, from, through, until, all, scheduled }) {
  const range = [from && `from ${from}`, through && `through ${through}`, until && `until ${until}`];
  const what = [command === "run" ? "Run" : "Rebuild", table ?? "all tables", nameSpans(spans), ...range];
  return scheduled ? "Scheduled run" : [...what, all && "in full"].filter(Boolean).join(" ");
}

function duration({ started_at, ended_at }) {
  const seconds = (Date.parse(ended_at) - Date.parse(started_at)) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 90 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

function heading(tag, job, last) {
  const state = job.started_at && job.ended_at ? `${job.state} after ${duration(job)}` : job.state;
  const words = element("span", { class: "grow" }, element("span", { class: "title" }, describe(job)), muted(state));
  return element(tag, { class: "line" }, mark(MARKS[job.state]), words, last);
}

const errorBox = (message) => element("pre", { class: "error" }, message);

function drawReport({ report, error, warnings }) {
  const table = ([name, outcome]) => {
    const kinds = ["built", "unchanged", "kept", "removed", "blocked", "waiting"].filter((kind) => outcome[kind]?.length);
    const parts = kinds.map((kind) => {
      const spans = outcome[kind].length === 1 ? outcome[kind][0] : count(outcome[kind].length, "span");
      return `${kind} ${spans}${kind === "built" ? `, ${count(outcome.rows, "row")}` : ""}`;
    });
    if (outcome.failed.length) parts.push(`${count(outcome.failed.length, "span")} failed`);
    const failures = outcome.failed.slice(0, FAILURES_SHOWN).map((failure) => errorBox(failure.error));
    return parts.length && [element("p", {}, element("b", {}, name), ` ${parts.join("; ")}`), failures];
  };
  const lines = report ? Object.entries(report.tables).map(table).filter(Boolean) : error ? [errorBox(error)] : [];
  const notes = warnings.map((warning) => element("pre", { class: "note" }, warning));
  return [lines.length ? lines : muted("Nothing was built."), notes];
}

function drawEnded(job) {
  const report = element("div", { class: "report" });
  const ontoggle = async ({ target }) => {
    if (!target.open) return;
    fill(report, await call("GET", `jobs/${job.id}`).then(drawReport, (error) => errorBox(error.message)));
  };
  const details = element("details", { ontoggle }, heading("summary", job, moment(job.submitted_at)), report);
  details.open = own.delete(job.id);
  return element("li", {}, details);
}

function drawActive(job) {
  const refusal = errorBox();
  const onclick = async ({ target }) => {
    Object.assign(target, { disabled: true, textContent: "Cancelling…" });
    await call("DELETE", `jobs/${job.id}`).catch((error) => {
      Object.assign(target, { disabled: false, textContent: "Cancel" });
      fill(refusal, error.message);
    });
    submissions.dispatchEvent(new Event("change"));
  };
  const cancel = element("button", { onclick }, "Cancel");
  return element("li", {}, heading("div", job, cancel), element("div", { class: "progress" }), refusal);
}

function drawProgress([name, { done, total }]) {
  const bar = element("progress", { max: total || 1, value: done, "aria-label": name });
  return [element("span", {}, name), bar, muted(`${number(done)} of ${number(total)}`)];
}

export function showJobs(jobs) {
  const ended = jobs.filter((job) => !isActive(job)).slice(0, ENDED_SHOWN);
  const entry = (job) => {
    const key = `${job.id} ${job.state}`;
    const drawn = entries.get(key) ?? (isActive(job) ? drawActive(job) : drawEnded(job));
    if (isActive(job)) fill(drawn.querySelector(".progress"), Object.entries(job.progress).map(drawProgress));
    return [key, drawn];
  };
  const before = entries;
  entries = new Map([...jobs.filter(isActive).reverse(), ...ended].map(entry));
  for (const [key, drawn] of before) if (!entries.has(key)) drawn.remove();
  const list = find("#jobs");
  for (const [at, drawn] of [...entries.values()].entries()) {
    if (list.children[at] !== drawn) list.insertBefore(drawn, list.children[at]);
  }
}
