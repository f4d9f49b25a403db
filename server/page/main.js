// Signs in, and keeps the page level with the server.

import { call, hasToken, session, setToken } from "./api.js";
import { count, find } from "./dom.js";
import { showGraph, stateOf } from "./graph.js";
import { isActive, showJobs, submit, submissions } from "./jobs.js";
import { suggestQuery } from "./sql.js";
import { showTable } from "./table.js";

// In milliseconds. Tables are asked for less often than jobs, because their status lists every source's files.
const PAUSES = { busy: { jobs: 400, tables: 5_000 }, idle: { jobs: 3_000, tables: 60_000 } };

let tables = [];
let chosen;
let endedJobs;
let refreshedAt = -Infinity;
let wake = () => {};
let isWanted = false;

function showProblem(error) {
  find("#problem").textContent = hasToken() ? (error?.message ?? "") : "";
}

function showSignIn(isShown, error = "") {
  find("#sign-in").hidden = !isShown;
  find("#token-error").textContent = error;
  if (!isShown) return;
  find("main").hidden = find("#commands").hidden = true;
  find("#summary").textContent = "";
  find("#token").focus();
}

async function choose(name) {
  const table = tables.find((known) => known.name === name) ?? tables[0];
  chosen = table?.name;
  showGraph(tables, chosen, (other) => choose(other).catch(showProblem));
  find("#spans").hidden = find("#selection").hidden = !table;
  if (!table) return;
  history.replaceState(null, "", `#table=${encodeURIComponent(chosen)}`);
  document.title = `${chosen} · Spanwise`;
  suggestQuery(table.kind === "export" ? table.inputs[0] : chosen);
  await showTable(chosen);
}

async function refreshTables() {
  ({ tables } = await call("GET", "tables"));
  const among = (...states) => tables.filter((table) => states.includes(stateOf(table))).length;
  const [failed, behind] = [among("failed"), among("stale", "missing")];
  const news = [failed && `${failed} failing`, behind && `${behind} behind`].filter(Boolean).join(", ");
  find("#summary").textContent = `${count(tables.length, "table")} · ${news || "up to date"}`;
  await choose(chosen);
}

/** Returns the pause until the next look. */
async function look() {
  const { jobs } = await call("GET", "jobs");
  find("main").hidden = find("#commands").hidden = false;
  showJobs(jobs);
  const pauses = jobs.some(isActive) ? PAUSES.busy : PAUSES.idle;
  const ended = jobs.flatMap((job) => job.ended_at ?? []).join();
  if (ended !== endedJobs || performance.now() > refreshedAt + pauses.tables) {
    endedJobs = ended;
    await refreshTables().catch((error) => {
      endedJobs = undefined;
      throw error;
    });
    refreshedAt = performance.now();
  }
  return pauses.jobs;
}

async function watch() {
  for (;;) {
    let pause = PAUSES.idle.jobs;
    isWanted = false;
    try {
      if (hasToken() && !document.hidden) {
        pause = await look();
        showProblem();
      }
    } catch (error) {
      showProblem(error);
    }
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, isWanted ? 0 : pause);
    });
  }
}

function lookNow() {
  isWanted = true;
  wake();
}

function refresh() {
  endedJobs = undefined;
  lookNow();
}

function readAddress() {
  // A token may hold a plus, which stands for a space only in forms.
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  if (given.has("token")) {
    setToken(given.get("token"));
    history.replaceState(null, "", location.pathname + location.search);
  }
  chosen = given.get("table") ?? chosen;
  showSignIn(!hasToken());
  refresh();
}

find("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(find("#token").value.trim());
  event.target.reset();
  readAddress();
});
find("#refresh").addEventListener("click", refresh);
find("#run-all").addEventListener("click", () => submit({ command: "run" }).catch(showProblem));
session.addEventListener("refused", () => showSignIn(true, "The server does not take that token."));
submissions.addEventListener("change", lookNow);
document.addEventListener("visibilitychange", refresh);
window.addEventListener("hashchange", readAddress);
readAddress();
watch();
