//! Files that an earlier release loaded are loaded again once, although they have not changed.
//!
//! A source that does not say that it has files leaves the records that the first release left.

use spanwise_engine::Request;
use spanwise_engine::time::DAY;

use crate::memory::{World, at, options, query};

#[test]
fn files_that_remain_are_loaded_again_once() {
    let first = at("2025-01-01");
    let options = options(first + 40 * DAY);
    let kinds =
        ["", "loose = true"].into_iter().flat_map(|path| ["", "key = ['k']"].map(|key| format!("{path}\n{key}")));
    for kind in kinds {
        let file = format!(
            "[sources.a]\ntype = 'memory'\nfeed = 'a'\npieces = true\ntime = 't'\nevery = 'day'\nthrough = '2025-01-02'\n{kind}\n\
             [models.m]\ntime = 't'\nsql = 'SELECT * FROM a'"
        );
        let world = World::default();
        let rows = [[first, 1, 10], [first + DAY, 2, 20]];
        world.edit("a", |feed| feed.pieces = rows.map(|row| (row[0], vec![row])).into());
        let run = || world.project(&file).run(&Request::default(), &options).unwrap();
        assert!(run().succeeded());
        world.edit("a", |feed| {
            feed.pieces.pop_first();
            feed.has_files = true;
        });

        let plan = world.project(&file).plan(&Request::default(), &options).unwrap();
        assert!(plan.tables[0].1.steps[0].reason.contains("was loaded by an earlier release"), "{plan:?}");
        for expected in [&["2025-01-02"][..], &[]] {
            let report = run();
            assert!(report.succeeded(), "{report:?}");
            assert_eq!(report.table("a").unwrap().unchanged, expected, "{kind}");
            assert!(report.table("m").unwrap().unchanged.is_empty());
            assert!(report.tables.iter().all(|(_, table)| table.built.is_empty()), "{report:?}");
        }
        assert_eq!(query(&world.project(&file), "SELECT * FROM a").unwrap(), rows);
    }
}

#[test]
fn files_whose_rows_cannot_be_told_from_a_vanished_one_are_left_alone() {
    let first = at("2025-01-01");
    let options = options(first + 400 * DAY);
    let world = World::default();
    let rows = [[first, 1, 10], [first + DAY, 2, 20]];
    world.edit("a", |feed| feed.pieces = rows.map(|row| (row[0], vec![row])).into());
    let project = |every: &str| {
        world.project(&format!(
            "[sources.a]\ntype = 'memory'\nfeed = 'a'\npieces = true\ntime = 't'\nstart = '2025'\nevery = '{every}'"
        ))
    };
    for every in ["month", "year"] {
        assert!(project(every).run(&Request::default(), &options).unwrap().succeeded());
    }
    world.edit("a", |feed| {
        feed.pieces.pop_first();
        feed.has_files = true;
    });
    let report = project("year").run(&Request::default(), &options).unwrap();
    assert!(report.succeeded() && report.table("a").unwrap().unchanged.is_empty(), "{report:?}");
    assert_eq!(query(&project("year"), "SELECT * FROM a").unwrap(), rows);
}
