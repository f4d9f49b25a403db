//! Promises 1 and 2 over random projects and histories: after every run each built span equals the
//! model's plain SQL over all that is stored, and nothing was recomputed without a cause.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use spanwise_engine::time::{DAY, HOUR, MINUTE, Span};
use spanwise_engine::{Project, Report, Request, SpanState};

use crate::draw::{self, Shape, Table, WINDOWS};
use crate::memory::{Row, World, at, options, query};

struct History {
    random: Rng,
    world: World,
    tables: Vec<Table>,
    window: Span,
    now: i64,
    /// For each table, the spans for which nothing has changed since they were last computed.
    clean: Vec<BTreeSet<Span>>,
    /// For each source, what its feed listed for a span when that was last loaded.
    loaded: Vec<BTreeMap<Span, String>>,
}

#[test]
fn incremental_equals_full_with_least_work() {
    crate::for_seeds(200, |seed| {
        let mut history = History::new(seed);
        for _ in 0..3 {
            history.run();
            (0..history.random.usize(1..4)).for_each(|_| history.change());
            history.now += history.random.i64(0..3 * DAY);
        }
        history.now += 500 * DAY;
        history.world.feeds.lock().values_mut().for_each(|feed| feed.broken.clear());
        history.run();
    });
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let start = at(WINDOWS[random.usize(..WINDOWS.len())]);
        let (tables, now) = (draw::tables(&mut random), start + random.i64(DAY..5 * DAY));
        let (clean, loaded) = (vec![BTreeSet::new(); tables.len()], vec![BTreeMap::new(); tables.len()]);
        let mut history = Self {
            random,
            world: World::default(),
            tables,
            window: Span::new(start, start + 3 * DAY),
            now,
            clean,
            loaded,
        };
        for feed in ["a", "b"].repeat(12).into_iter().chain(["dim"; 3]) {
            let row = history.row();
            history.world.edit(feed, |feed| feed.rows.push(row));
        }
        history
    }

    /// Many rows fall on a boundary, or a microsecond before one.
    fn row(&mut self) -> Row {
        let time = self.window.start + self.random.i64(1..3 * 48) * 30 * MINUTE - self.random.i64(0..=1);
        [time, self.random.i64(0..3), self.random.i64(0..60)]
    }

    fn change(&mut self) {
        let (row, feed) = (self.row(), ["a", "a", "b", "b", "dim"][self.random.usize(..5)]);
        let (victim, model) = (self.random.usize(..), self.random.usize(3..self.tables.len()));
        match self.random.u8(..8) {
            0 | 1 => self.world.edit(feed, |feed| feed.rows.push(row)),
            2 => self
                .world
                .edit(feed, |feed| feed.rows.iter_mut().skip(victim % 12).take(1).for_each(|old| old[2] = row[2])),
            3 if feed != "dim" => {
                self.world.edit(feed, |feed| feed.rows.retain(|old| old[0].abs_diff(row[0]) > 18 * HOUR as u64))
            }
            4 => self.world.edit(feed, |feed| *feed.touched.entry(row[0]).or_default() += 1),
            5 => self.world.edit(feed, |feed| {
                if feed.broken.pop_first().is_none() {
                    feed.broken.extend([row[0]])
                }
            }),
            _ => {
                self.tables[model].constant = 2 + (self.tables[model].constant - 1) % 4;
                self.clean[model].clear();
            }
        }
    }

    fn file(&self) -> String {
        self.tables.iter().map(|table| table.entry(&self.tables, self.window)).collect()
    }

    fn span(&self, table: usize, key: &str) -> Span {
        let calendar = &self.tables[table].calendar;
        calendar.span_at(calendar.parse(key).unwrap().start)
    }

    fn run(&mut self) {
        let (file, options) = (self.file(), options(self.now));
        let project = self.world.project(&file);
        let report = project
            .run(&Request { allow_loss: true, ..Request::default() }, &options)
            .unwrap_or_else(|error| panic!("{error}\n{file}"));
        let status = project.status(&Request::default(), &options).unwrap();
        for index in 0..self.tables.len() {
            let name = &self.tables[index].name.clone();
            let own = report.table(name).unwrap();
            for failure in &own.failed {
                assert!(
                    ["is broken", "the check"].iter().any(|cause| failure.error.message().contains(cause)),
                    "{}\n{file}",
                    failure.error
                );
            }
            self.check_least_work(index, &report, &file);
            let spans = &status.tables.iter().find(|(known, _)| known == name).unwrap().1.spans;
            let excused: BTreeSet<_> =
                own.failed.iter().map(|failure| &failure.span).chain(&own.blocked).chain(&own.waiting).collect();
            let settled: Vec<_> = spans.iter().filter(|span| !excused.contains(&span.span)).collect();
            assert!(
                settled.iter().all(|span| span.state == SpanState::Built),
                "{name} has spans left: {settled:?}\n{file}"
            );
            let settled: Vec<Span> = settled.iter().map(|span| self.span(index, &span.span)).collect();
            let complete = report.succeeded() && self.now > self.window.end + 400 * DAY;
            let has_rows = |source: &str| status.tables.iter().any(|(name, table)| name == source && table.rows > 0);
            assert!(
                !complete || excused.is_empty() || !has_rows("a") || !has_rows("b"),
                "{name} still waits: {excused:?}\n{file}"
            );
            if !settled.is_empty() {
                self.check_rows(index, &project, &settled, complete && excused.is_empty(), &file);
            }
        }
    }

    fn check_least_work(&mut self, index: usize, report: &Report, file: &str) {
        let table = self.tables[index].clone();
        let reads_itself = (table.shape == Shape::Running).then_some(index);
        for input in table.inputs().iter().copied().chain(reads_itself) {
            let changes = report.table(&self.tables[input].name).unwrap();
            for key in changes.built.iter().chain(&changes.removed) {
                let (changed, other) = (self.span(input, key), &self.tables[input]);
                let read = |span: Span| {
                    if input == index { Span::new(i64::MIN, span.start) } else { table.may_read(other, span) }
                };
                self.clean[index].retain(|span| read(*span).intersect(changed).is_empty());
            }
        }
        let own = report.table(&table.name).unwrap();
        for key in &own.removed {
            let span = self.span(index, key);
            self.clean[index].remove(&span);
        }
        for key in own.built.iter().chain(&own.unchanged) {
            let span = self.span(index, key);
            let has_cause = if table.shape == Shape::Source {
                let version = self.world.edit(&table.name, |feed| feed.version(span));
                self.loaded[index].insert(span, version.clone()) != Some(version)
            } else {
                self.clean[index].insert(span)
            };
            assert!(has_cause, "{} {key} was recomputed without a cause\n{file}", table.name);
        }
    }

    /// Once the history is `complete`, every row counts, whichever spans the engine chose to make.
    fn check_rows(&self, index: usize, project: &Project, settled: &[Span], complete: bool, file: &str) {
        let table = &self.tables[index];
        let stored = |table: &Table| query(project, &format!("SELECT t, k, v FROM {}", table.name));
        let expected = match table.shape {
            Shape::Source => Ok(self.world.edit(&table.name, |feed| feed.rows.clone())),
            Shape::Running => stored(&self.tables[table.inputs[0]]).map(|input| {
                let so_far = |span: &Span| input.iter().filter(|row| row[0] < span.end).count() as i64;
                settled.iter().map(|span| [span.start, table.constant, so_far(span)]).collect()
            }),
            _ => query(
                &self.world.project(&format!("timezone = {:?}\n{file}", table.calendar.zone.name())),
                &table.sql(&self.tables),
            ),
        };
        // The plain SQL cannot run before each input has a first commit.
        let Some(expected) = expected
            .map_err(|error| assert!(error.message().contains("no stored rows") && !complete, "{error}\n{file}"))
            .ok()
        else {
            return;
        };
        let place = |time: i64| match table.shape {
            Shape::GroupByDate => table.calendar.zone.reach(time * DAY + table.calendar.offset % DAY),
            _ => time,
        };
        let [mut expected, stored] = [expected, stored(table).unwrap()].map(|mut rows| {
            rows.retain(|row| complete || settled.iter().any(|span| span.contains(place(row[0]))));
            rows
        });
        expected.sort_unstable();
        assert_eq!(stored, expected, "{} at {}\n{file}", table.name, table.calendar.zone.show(self.now));
    }
}
