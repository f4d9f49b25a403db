//! The atomic swap under faults. A seed draws a run; that run is then played once for each of its
//! steps, with a fault at that step and a power cut afterwards.
//!
//! Every row carries the generation of its span or piece, and their number follows from that, so a
//! reader can tell a whole span from a torn one. The reader here replays the log by itself, at every
//! commit, and sees only what has been synced.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use spanwise_engine::time::{DAY, Period};
use spanwise_engine::{Options, Report, Request, Result};

use crate::for_seeds;
use crate::memory::{Row, World, at, options, query, rows_of};
use crate::store::{Disk, Fault, MemoryStore};

const DAYS: i64 = 3;
const LONG: Duration = Duration::from_secs(3600);
const PROJECT: &str = "
    [sources]
    a = { type = 'memory', feed = 'a', time = 't', every = 'day', start = '2025-01-01' }
    b = { type = 'memory', feed = 'b', time = 't', every = 'day', start = '2025-01-01', loose = true }
    [models]
    daily = { time = 't', sql = 'SELECT t, k, v FROM a' }
    total.sql = 'SELECT 0 AS t, count(*) AS k, sum(v) AS v FROM (SELECT v FROM daily UNION ALL SELECT v FROM b)'
    [exports]
    out = { type = 'memory', from = 'daily' }
";

fn day(number: i64) -> i64 {
    at("2025-01-01") + number * DAY
}

/// The rows of one `k` in one generation: a day of `a`, or a piece of `b` with rows in several days.
fn generation(table: &str, k: i64, v: i64) -> Vec<Row> {
    (0..1 + (k + v) % 4).map(|row| [day(if table == "b" { (v + row) % DAYS } else { k }) + row, k, v]).collect()
}

fn advance(world: &World, rng: &mut Rng) {
    for (table, k) in ["a", "b"].into_iter().flat_map(|table| (0..DAYS).map(move |k| (table, k))) {
        world.edit(table, |feed| {
            let next = feed.rows.iter().find(|row| row[1] == k).map_or(0, |row| row[2] + i64::from(rng.u8(..3) > 0));
            feed.rows.retain(|row| row[1] != k);
            feed.rows.extend(generation(table, k, next));
            feed.rows.sort_unstable();
        });
    }
}

/// The files that are live after each entry of a table's log.
fn versions(disk: &Disk, table: &str) -> Vec<BTreeSet<String>> {
    let entries = (0..).map_while(|version| disk.files.get(&format!("{table}/_delta_log/{version:020}.json")));
    let replay = |live: &mut BTreeSet<String>, entry: &crate::store::File| {
        for action in serde_json::Deserializer::from_slice(&entry.bytes).into_iter::<serde_json::Value>() {
            let path = |kind: &str| Some(format!("{table}/{}", action.as_ref().unwrap()[kind]["path"].as_str()?));
            path("remove").map(|path| live.remove(&path));
            live.extend(path("add"));
        }
        Some(live.clone())
    };
    entries.scan(BTreeSet::new(), replay).collect()
}

/// The generation of each `k`, unless one is torn.
fn generations(disk: &Disk, table: &str, files: &BTreeSet<String>) -> Result<BTreeMap<i64, i64>, String> {
    let mut by_k: BTreeMap<i64, Vec<Row>> = BTreeMap::new();
    for path in files {
        let file = disk.files.get(path).filter(|file| file.synced).ok_or(format!("{path} is live but not durable"))?;
        for batch in ParquetRecordBatchReader::try_new(file.bytes.clone(), 1024).unwrap() {
            rows_of(&batch.unwrap()).into_iter().for_each(|row| by_k.entry(row[1]).or_default().push(row));
        }
    }
    let whole = |(k, rows): (i64, Vec<Row>)| {
        let expected = generation(table, k, rows[0][2]);
        let is_whole = rows.len() == expected.len() && expected.iter().all(|row| rows.contains(row));
        if is_whole { Ok((k, rows[0][2])) } else { Err(format!("{table} is torn: {rows:?}")) }
    };
    by_k.into_iter().map(whole).collect()
}

fn watch(disk: &Disk, created: &str) -> Result<(), String> {
    let Some(table) = created.split('/').next().filter(|table| ["a", "b", "daily"].contains(table)) else {
        return Ok(());
    };
    let versions = versions(disk, table);
    let after = generations(disk, table, versions.last().ok_or("the log has a gap")?)?;
    let before = versions.iter().nth_back(1).and_then(|files| generations(disk, table, files).ok()).unwrap_or_default();
    match before.iter().all(|(k, v)| after.get(k) >= Some(v)) {
        true => Ok(()),
        false => Err(format!("{table} went back from {before:?} to {after:?}")),
    }
}

fn run(world: &World, request: &Request, commit_every: Duration) -> Result<Report> {
    world.project(PROJECT).run(request, &Options { commit_every, ..options(day(DAYS)) })
}

/// The log entries of the commits that a report names.
fn reported(world: &World, report: &Report) -> Vec<(String, bytes::Bytes)> {
    let committed = report.tables.iter().filter(|(name, table)| name != "out" && !table.built.is_empty());
    let path = |(name, table): &(String, spanwise_engine::TableReport)| {
        format!("{name}/_delta_log/{:020}.json", table.version.unwrap())
    };
    committed.map(path).map(|path| (path.clone(), world.store.disk.lock().files[&path].bytes.clone())).collect()
}

fn copy(world: &World) -> World {
    let copy = World {
        feeds: Arc::default(),
        store: MemoryStore::over(Arc::new(world.store.disk.lock().clone().into())).into(),
    };
    ["a", "b", "destination"].into_iter().for_each(|name| {
        let rows = world.edit(name, |feed| feed.rows.clone());
        copy.edit(name, |feed| feed.rows = rows);
    });
    copy
}

/// Plays one schedule. Returns whether the run had such a step.
fn play(start: &World, (request, commit_every): (&Request, Duration), step: usize, rng: &mut Rng) -> bool {
    let (world, commits) = (copy(start), Arc::new(Mutex::new(Vec::new())));
    let (process, other, their_commits, mut their_rng) =
        (world.process(), world.process(), commits.clone(), rng.fork());
    let kind = rng.u8(..11);
    let fault = match kind {
        0 => Fault::Refuse,
        1 => Fault::LoseReply,
        2 => Fault::RefuseOwnRetry,
        3 => Fault::ArriveLate,
        4 => Fault::LoseUpload,
        5 => Fault::Kill,
        6 => Fault::KillAfter,
        7 => Fault::Delay(Box::new(move || {
            other.project(PROJECT).vacuum(&[], Period::default(), false, &Options::default()).unwrap();
        })),
        _ => Fault::Delay(Box::new(move || {
            advance(&other, &mut their_rng);
            let report = run(&other, &Request::default(), LONG).unwrap();
            assert!(report.succeeded(), "{report:?}");
            their_commits.lock().extend(reported(&other, &report));
        })),
    };
    process.store.fail_at(move |at, _| at == step, fault);
    let outcome = run(&process, request, commit_every);
    let context = format!("fault {kind} at step {step}: {outcome:?}");
    assert!(kind < 8 || outcome.as_ref().is_ok_and(Report::succeeded), "another run is no reason to fail; {context}");
    commits.lock().extend(outcome.iter().flat_map(|report| reported(&world, report)));
    if rng.bool() {
        process.store.land_late();
    }
    if rng.bool() {
        // This run may find files that the last one wrote and never synced.
        let report = run(&world, &Request::default(), commit_every).unwrap();
        commits.lock().extend(reported(&world, &report));
    }
    process.store.land_late();
    world.store.disk.lock().cut_power();
    for (path, bytes) in commits.lock().iter() {
        let is_there = world.store.disk.lock().files.get(path).is_some_and(|file| file.bytes == *bytes);
        assert!(is_there, "the reported commit {path} was lost; {context}");
    }
    converge(&world, &context);
    process.store.has_met_fault()
}

fn converge(world: &World, context: &str) {
    let report = run(world, &Request::default(), LONG);
    assert!(report.as_ref().is_ok_and(Report::succeeded), "{report:?}; {context}");
    let [a, b, delivered] = ["a", "b", "destination"].map(|name| world.edit(name, |feed| feed.rows.clone()));
    let total = vec![[0, (a.len() + b.len()) as i64, a.iter().chain(&b).map(|row| row[2]).sum()]];
    let project = world.project(PROJECT);
    let stored = ["a", "b", "daily", "total"].map(|table| query(&project, &format!("SELECT * FROM {table}")).unwrap());
    assert_eq!((stored, delivered), ([a.clone(), b, a.clone(), total], a), "{context}");
    assert_eq!(world.store.disk.lock().anomalies, [""; 0], "{context}");
}

/// Returns how many schedules it played.
fn simulate(seed: u64, defect: fn(&mut Disk)) -> usize {
    let (mut rng, world) = (Rng::with_seed(seed), World::default());
    world.store.disk.lock().watcher = Some(watch);
    advance(&world, &mut rng);
    let mut request = Request::default();
    if !seed.is_multiple_of(4) {
        converge(&world, "at the start");
        advance(&world, &mut rng);
        if rng.u8(..3) == 0 {
            request =
                Request { tables: vec![rng.choice(["a", "b", "daily"]).unwrap().into()], rebuild: true, ..request };
        }
    }
    defect(&mut world.store.disk.lock());
    let commit_every = if rng.bool() { Duration::ZERO } else { LONG };
    (0..).take_while(|step| play(&world, (&request, commit_every), *step, &mut rng)).count()
}

#[test]
fn no_fault_tears_a_span_or_loses_a_commit() {
    let schedules = AtomicUsize::new(0);
    for_seeds(8, |seed| _ = schedules.fetch_add(simulate(seed, |_| {}), Ordering::Relaxed));
    println!("{schedules:?} schedules");
    assert!(schedules.into_inner() > 50);
}

#[test]
#[should_panic(expected = "fault")]
fn it_notices_a_store_that_does_not_sync() {
    simulate(1, |disk| disk.ignores_sync = true);
}

#[test]
#[should_panic(expected = "fault")]
fn it_notices_a_store_that_lets_commits_overwrite_each_other() {
    (0..8).for_each(|seed| _ = simulate(seed, |disk| disk.overwrites = true));
}
