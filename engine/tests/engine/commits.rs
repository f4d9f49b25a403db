//! Runs that overlap. The second run is started from inside the first one's fetch.

use spanwise_engine::time::DAY;
use spanwise_engine::{Report, Request};

use crate::memory::{Row, World, at, options, query};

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
