//! Random histories of keyed sources: after each run the table holds what the rule says of all the
//! rows that were ever loaded and not corrected, in whatever order they came.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use spanwise_engine::time::{DAY, Period};
use spanwise_engine::{Options, Request};

use crate::for_seeds;
use crate::memory::{Row, World, at, options, query};

const DAYS: i64 = 6;

fn day(number: i64) -> i64 {
    at("2025-01-01") + number * DAY
}

struct Definition {
    is_loose: bool,
    /// Places in a row.
    key: &'static [usize],
    has_cursor: bool,
    every: Option<&'static str>,
}

impl Definition {
    fn draw(&mut self, rng: &mut Rng) {
        self.key = rng.choice([&[1][..], &[1], &[1, 2]]).unwrap();
        self.has_cursor = rng.bool();
        self.every = rng
            .choice([Some("day"), Some("day"), Some("week"), None].into_iter().take(3 + usize::from(self.is_loose)))
            .unwrap();
    }

    fn file(&self) -> String {
        let key: Vec<_> = self.key.iter().map(|at| ["t", "k", "v"][*at]).collect();
        let lines = [
            format!("[sources.a]\ntype = 'memory'\nfeed = 'a'\npieces = true\nkey = {key:?}"),
            if self.is_loose { "loose = true" } else { "outside = 'keep'" }.into(),
            if self.has_cursor { "cursor = 'v'" } else { "" }.into(),
            self.every.map(|every| format!("time = 't'\nevery = '{every}'")).unwrap_or_default(),
            "[models.m]\nsql = 'SELECT * FROM a'".into(),
        ];
        lines.join("\n")
    }

    fn winners(&self, pieces: &BTreeMap<i64, Vec<Row>>) -> Vec<Row> {
        let mut best: BTreeMap<Vec<i64>, Row> = BTreeMap::new();
        for row in pieces.values().flatten() {
            let known = best.entry(self.key.iter().map(|at| row[*at]).collect()).or_insert(*row);
            if !self.has_cursor || row[2] >= known[2] {
                *known = *row;
            }
        }
        let mut rows: Vec<_> = best.into_values().collect();
        rows.sort_unstable();
        rows
    }
}

#[test]
fn a_keyed_table_equals_a_fresh_load() {
    for_seeds(150, |seed| {
        let (mut rng, world, mut loaded) = (Rng::with_seed(seed), World::default(), BTreeMap::new());
        let mut definition = Definition { is_loose: rng.bool(), key: &[], has_cursor: false, every: None };
        definition.draw(&mut rng);
        // Now and then, enough keys for several files and for more than one share of memory.
        let (keys, most_rows) = if seed % 25 == 0 { (60_000, 30_000) } else { (8, 6) };
        for round in 0..8 {
            for _ in 0..rng.usize(1..3) {
                let row = |rng: &mut Rng| [day(rng.i64(0..DAYS)) + rng.i64(0..3), rng.i64(0..keys), rng.i64(0..3)];
                let (name, rows) =
                    (day(rng.i64(0..DAYS)), (0..rng.usize(1..=most_rows)).map(|_| row(&mut rng)).collect::<Vec<_>>());
                loaded.insert(name, rows.clone());
                world.edit("a", |feed| feed.pieces.insert(name, rows));
            }
            let commit_every = if rng.bool() { Duration::ZERO } else { Duration::from_secs(3600) };
            let options = Options { commit_every, memory: 4 << 20, ..options(day(30)) };
            let project = world.project(&definition.file());
            let request = Request {
                rebuild: round > 0 && rng.u8(..8) == 0,
                tables: vec!["a".into(), "m".into()],
                ..Request::default()
            };
            let report = project.run(&request, &options).unwrap();
            assert!(report.succeeded(), "{report:?}\n{}", definition.file());
            let expected = definition.winners(&loaded);
            for table in ["a", "m"] {
                let stored = query(&project, &format!("SELECT * FROM {table}")).unwrap();
                assert!(
                    stored == expected,
                    "round {round} of {}\n{:?}\n{:?}",
                    definition.file(),
                    &stored[..stored.len().min(9)],
                    &expected[..expected.len().min(9)]
                );
            }
            let idle = project.run(&Request::default(), &options).unwrap();
            // A rebuild leaves it to the next run to take out the empty spans before the first row.
            let commits = u64::from(request.rebuild && !idle.table("a").unwrap().removed.is_empty());
            let version = report.table("a").unwrap().version.map(|version| version + commits);
            assert_eq!(idle.table("a").unwrap().version, version, "{idle:?}");
            match rng.u8(..8) {
                0 => definition.draw(&mut rng),
                1 if definition.is_loose => drop(world.edit("a", |feed| feed.pieces.pop_first())),
                2 => drop(project.vacuum(&[], Period::default(), false, &Options::default()).unwrap()),
                3 => assert!(project.verify(&Request::default(), &options).unwrap().succeeded()),
                _ => {}
            }
        }
    });
}
