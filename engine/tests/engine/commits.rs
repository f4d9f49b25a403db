//! Commits that meet other commits, vacuums and faults, one anomaly a test. The second actor is
//! started from inside the first one's fetch, or from a step of its store.

use std::time::Duration;

use spanwise_engine::time::{DAY, Period};
use spanwise_engine::{Options, Report, Request};

use crate::memory::{Row, World, at, options, query};
use crate::store::Fault;

const PROJECT: &str = "
    [sources.a]
    type = 'memory'
    feed = 'a'
    time = 't'
    every = 'day'
    start = '2025-01-01'
    through = '2025-01-02'
    [models.total]
    sql = 'SELECT 0 AS t, count(*) AS k, sum(v) AS v FROM a'
";

fn day(number: i64) -> i64 {
    at("2024-12-31") + number * DAY
}

fn run(world: &World, request: &Request) -> Report {
    let report = world.project(PROJECT).run(request, &options(day(9))).unwrap();
    assert!(report.succeeded(), "{report:?}");
    report
}

fn rebuild(span: &str) -> Request {
    Request { tables: vec!["a".into()], spans: vec![span.into()], rebuild: true, ..Request::default() }
}

fn rows(world: &World, table: &str) -> Vec<Row> {
    query(&world.project(PROJECT), &format!("SELECT * FROM {table}")).unwrap()
}

fn vacuum(world: &World, keep: &str) -> usize {
    let vacuumed = world.project(PROJECT).vacuum(&[], Period::parse(keep).unwrap(), false, &Options::default());
    vacuumed.unwrap().tables.iter().map(|(_, deleted)| deleted.files.len()).sum()
}

/// Runs in a process that meets a fault at its first step whose name starts so.
fn run_into(world: &World, project: &str, step: &'static str, fault: Fault) -> Option<Report> {
    let process = world.process();
    process.store.fail_at(move |_, name| name.starts_with(step), fault);
    let report = process.project(project).run(&Request::default(), &options(day(9)));
    assert!(process.store.has_met_fault());
    report.ok()
}

fn with_rows(count: i64) -> World {
    let world = World::default();
    set_rows(&world, count);
    world
}

fn set_rows(world: &World, count: i64) {
    world.edit("a", |feed| feed.rows = (0..count).map(|k| [day(1), k, 1]).collect());
}

fn meanwhile(world: &World, action: impl FnOnce(&World) + Send + 'static) {
    let other = world.clone();
    let on_own_thread = move || std::thread::spawn(move || action(&other)).join().unwrap();
    world.edit("a", |feed| feed.after_fetch = Some(Box::new(on_own_thread)));
}

#[test]
fn two_runs_that_fill_one_span_leave_each_row_once() {
    let world = World::default();
    world.edit("a", |feed| feed.rows = (0..10).map(|k| [day(1), k, 1]).collect());
    meanwhile(&world, |world| drop(run(world, &Request::default())));
    let slower = run(&world, &Request::default());
    assert_eq!(slower.table("a").unwrap().built, [""; 0]);
    assert_eq!((rows(&world, "a").len(), rows(&world, "total")), (10, vec![[0, 10, 10]]));
}

#[test]
fn an_older_fetch_never_overwrites_a_newer_one() {
    let world = World::default();
    world.edit("a", |feed| feed.rows = vec![[day(1), 0, 1]]);
    run(&world, &Request::default());
    world.edit("a", |feed| feed.rows[0][2] = 2);
    meanwhile(&world, |world| {
        world.edit("a", |feed| feed.rows[0][2] = 3);
        run(world, &rebuild("2025-01-01"));
    });
    run(&world, &rebuild("2025-01-01"));
    assert_eq!((rows(&world, "a"), rows(&world, "total")), (vec![[day(1), 0, 3]], vec![[0, 1, 3]]));
}

#[test]
fn an_older_reading_of_the_clock_never_overwrites_a_newer_one() {
    let file = format!("{PROJECT}[models.stamp]\nsql = 'SELECT now() AS t, count(*) AS k, 0 AS v FROM a'");
    let world = World::default();
    world.edit("a", |feed| feed.rows = vec![[day(1), 0, 1]]);
    let (sender, readings) = std::sync::mpsc::channel();
    let same_file = file.clone();
    meanwhile(&world, move |world| {
        let later = Options::default();
        assert!(world.project(&same_file).run(&Request::default(), &later).unwrap().succeeded());
        sender.send(later.now).unwrap();
    });
    let project = world.project(&file);
    assert!(project.run(&Request::default(), &options(Options::default().now)).unwrap().succeeded());
    assert_eq!(query(&project, "SELECT * FROM stamp").unwrap(), [[readings.recv().unwrap(), 1, 0]]);
}

#[test]
fn disjoint_spans_all_land() {
    let world = World::default();
    world.edit("a", |feed| feed.rows = vec![[day(1), 0, 1], [day(2), 0, 2]]);
    run(&world, &Request::default());
    world.edit("a", |feed| feed.rows[0][2] = 10);
    meanwhile(&world, |world| {
        world.edit("a", |feed| feed.rows[1][2] = 20);
        let range = spanwise_engine::TimeRange { from: Some("2025-01-02".into()), ..Default::default() };
        run(world, &Request { tables: vec!["a".into()], range, ..Request::default() });
    });
    run(&world, &Request::default());
    assert_eq!((rows(&world, "a"), rows(&world, "total")), (vec![[day(1), 0, 10], [day(2), 0, 20]], vec![[0, 2, 30]]));
}

#[test]
fn a_reader_at_any_step_sees_three_rows_or_five() {
    let mut seen = std::collections::BTreeSet::new();
    for step in 0.. {
        let world = with_rows(3);
        run(&world, &Request::default());
        set_rows(&world, 5);
        let (process, reader, (sender, counts)) = (world.process(), world.clone(), std::sync::mpsc::channel());
        let read = Fault::Delay(Box::new(move || sender.send(rows(&reader, "a").len()).unwrap()));
        process.store.fail_at(move |at, _| at == step, read);
        run(&process, &Request::default());
        let Ok(count) = counts.try_recv() else { break };
        seen.insert(count);
    }
    assert_eq!(Vec::from_iter(seen), [3, 5]);
}

#[test]
fn a_vacuum_during_a_run_spares_its_staged_files() {
    let world = with_rows(3);
    run(&world, &Request::default());
    set_rows(&world, 5);
    let other = world.clone();
    let sweep = Fault::Delay(Box::new(move || assert_eq!(vacuum(&other, "7 days"), 0)));
    assert!(run_into(&world, PROJECT, "sync a/", sweep).unwrap().succeeded());
    assert_eq!(rows(&world, "a").len(), 5);
}

#[test]
fn a_run_whose_staged_files_were_vacuumed_builds_them_again() {
    let world = with_rows(3);
    run(&world, &Request::default());
    set_rows(&world, 5);
    let other = world.clone();
    let sweep = Fault::Delay(Box::new(move || assert!(vacuum(&other, "0s") > 0)));
    assert!(run_into(&world, PROJECT, "create a/", sweep).unwrap().succeeded());
    assert_eq!((rows(&world, "a").len(), rows(&world, "total")), (5, vec![[0, 5, 5]]));
}

#[test]
fn an_old_file_that_was_replaced_today_survives_a_vacuum() {
    let world = with_rows(3);
    run(&world, &Request::default());
    world.store.disk.lock().files.values_mut().for_each(|file| file.modified -= 400 * DAY);
    set_rows(&world, 5);
    run(&world, &Request::default());
    assert_eq!(vacuum(&world, "7 days"), 0);
    assert_eq!(world.project(PROJECT).rollback("a", 0, &options(0)).unwrap(), 2);
    assert_eq!(rows(&world, "a").len(), 3);
}

#[test]
fn a_rollback_that_a_vacuum_overtakes_is_refused() {
    let world = with_rows(3);
    run(&world, &Request::default());
    set_rows(&world, 5);
    run(&world, &Request::default());
    let (process, other) = (world.process(), world.clone());
    process.store.fail_at(
        |_, name| name.starts_with("create a/"),
        Fault::Delay(Box::new(move || assert!(vacuum(&other, "0s") > 0))),
    );
    let refusal = process.project(PROJECT).rollback("a", 0, &options(0)).unwrap_err();
    assert_eq!((refusal.message(), rows(&world, "a").len()), ("version 0 of a has been vacuumed", 5));
}

#[test]
fn a_table_opens_after_a_kill_between_a_checkpoint_and_its_pointer() {
    let world = World::default();
    for count in 1..=100 {
        set_rows(&world, count);
        run(&world, &Request::default());
    }
    set_rows(&world, 101);
    run_into(&world, PROJECT, "put a/_delta_log/_last_checkpoint", Fault::Kill);
    world.store.disk.lock().cut_power();
    assert!(world.store.disk.lock().files.contains_key("a/_delta_log/00000000000000000100.checkpoint.parquet"));
    run(&world, &Request::default());
    assert!(world.project(PROJECT).verify(&Request::default(), &options(day(9))).unwrap().succeeded());
    assert_eq!(rows(&world, "total"), [[0, 101, 101]]);
}

#[test]
fn a_commit_whose_reply_is_lost_is_reported_and_applied_once() {
    for fault in [Fault::LoseReply, Fault::RefuseOwnRetry] {
        let world = with_rows(3);
        let report = run_into(&world, PROJECT, "create a/", fault).unwrap();
        let a = report.table("a").unwrap();
        assert_eq!((report.succeeded(), a.built.len(), a.version, rows(&world, "a").len()), (true, 2, Some(0), 3));
    }
}

#[test]
fn the_next_run_finishes_the_downstream_of_a_killed_one() {
    let world = with_rows(3);
    run_into(&world, PROJECT, "create total/", Fault::Kill);
    let next = run(&world, &Request::default());
    assert_eq!((next.table("a").unwrap().built.len(), rows(&world, "total")), (0, vec![[0, 3, 3]]));
}

#[test]
fn an_export_that_was_killed_is_repaired_although_its_table_changed_back() {
    let (world, project) = (with_rows(3), format!("{PROJECT}[exports.out]\ntype = 'memory'\nfrom = 'a'"));
    let delivered = || world.edit("destination", |feed| feed.rows.len());
    let run = || assert!(world.project(&project).run(&Request::default(), &options(day(9))).unwrap().succeeded());
    run();
    set_rows(&world, 5);
    run_into(&world, &project, "the destination", Fault::KillAfter);
    assert_eq!(delivered(), 5);
    set_rows(&world, 3);
    run();
    assert_eq!(delivered(), 3);
}

#[test]
fn a_panic_fails_its_job_alone() {
    let world = with_rows(3);
    world.edit("a", |feed| feed.rows.push([day(2), 0, 1]));
    run(&world, &Request::default());
    world.edit("a", |feed| {
        feed.rows.iter_mut().for_each(|row| row[2] = 2);
        feed.after_fetch = Some(Box::new(|| panic!("a bug")));
    });
    let report = world.project(PROJECT).run(&Request::default(), &options(day(9))).unwrap();
    let a = report.table("a").unwrap();
    assert_eq!(
        (&a.built[..], a.failed[0].error.message()),
        (&["2025-01-02".to_owned()][..], "a 2025-01-01: internal error: a bug")
    );
}

#[test]
fn a_long_run_that_is_killed_resumes_with_what_is_left() {
    let loose = PROJECT.replace("feed = 'a'", "feed = 'a'\nloose = true");
    for project in [PROJECT, &loose] {
        let world = World::default();
        world.edit("a", |feed| feed.rows = vec![[day(1), 0, 1], [day(2), 1, 2]]);
        let (process, hasty) = (world.process(), Options { commit_every: Duration::ZERO, ..options(day(9)) });
        process.store.fail_at(|_, name| name.starts_with("put a/2025-01-02"), Fault::Kill);
        assert!(!process.project(project).run(&Request::default(), &hasty).is_ok_and(|report| report.succeeded()));
        let next = world.project(project).run(&Request::default(), &hasty).unwrap();
        assert_eq!(
            (&next.table("a").unwrap().built[..], rows(&world, "total")),
            (&["2025-01-02".to_owned()][..], vec![[0, 2, 3]])
        );
    }
}

#[test]
fn a_stopped_run_keeps_the_jobs_that_had_finished() {
    let (world, options) = (with_rows(3), options(day(9)));
    world.edit("a", |feed| feed.rows.push([day(2), 0, 1]));
    let (process, stop) = (world.process(), options.stop.clone());
    process
        .store
        .fail_at(|_, name| name.starts_with("put a/2025-01-01"), Fault::Delay(Box::new(move || stop.request())));
    let report = process.project(PROJECT).run(&Request::default(), &options).unwrap();
    assert_eq!((report.stopped, &report.table("a").unwrap().built[..]), (true, &["2025-01-01".to_owned()][..]));
    assert_eq!(run(&world, &Request::default()).table("a").unwrap().built, ["2025-01-02"]);
}
