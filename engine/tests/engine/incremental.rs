//! Promises 1 and 2 over random projects and histories: after every run each built span equals the
//! model's plain SQL over all that is stored, as DuckDB answers it, and
//! nothing was recomputed without a cause.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use fastrand::Rng;
use spanwise_engine::time::{DAY, HOUR, MINUTE, Span};
use spanwise_engine::{Options, Project, Report, Request, SpanState};

use crate::draw::{self, Shape, Table, WINDOWS};
use crate::memory::{Row, World, at, options};
use crate::oracle::{Values, duckdb, values};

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
    /// For each table, all that it holds after the last run. `None` before its first commit.
    stored: Vec<Option<RecordBatch>>,
    /// The clock of the last run.
    then: i64,
}

#[test]
fn incremental_equals_full_with_least_work() {
    crate::for_seeds(200, |seed| {
        let mut history = History::new(seed);
        for _ in 0..3 {
            history.run();
            (0..history.random.usize(1..5)).for_each(|_| history.change());
            history.now += history.random.i64(0..3 * DAY);
        }
        history.now += 500 * DAY;
        history.world.feeds.lock().values_mut().for_each(|feed| feed.broken.clear());
        let project = history.run();
        history.check_verdict(&project);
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
            stored: vec![None; tables.len()],
            then: now,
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
        match self.random.u8(..13) {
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
            6 => self.world.edit(feed, |feed| feed.wide_after = feed.wide_after.xor(Some(row[0]))),
            7..=10 => {
                let table = if self.random.u8(..4) == 0 { victim % 3 } else { model };
                self.tables[table].columns.change(&mut self.random);
                self.clean[table].clear();
                self.loaded[table].clear();
            }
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

    fn run(&mut self) -> Project {
        let file = self.file();
        let options = Options { jobs: self.random.usize(1..=4).try_into().unwrap(), ..options(self.now) };
        let project = self.world.project(&file);
        let report = project
            .run(&Request { allow_loss: true, ..Request::default() }, &options)
            .unwrap_or_else(|error| panic!("{error}\n{file}"));
        let status = project.status(&Request::default(), &options).unwrap();
        self.read_tables(&project);
        for index in 0..self.tables.len() {
            let name = &self.tables[index].name.clone();
            let own = report.table(name).unwrap();
            // A span that has to wait cannot take a renamed column, so its whole table fails until it can.
            let is_held_up = own.failed.iter().any(|failure| failure.error.message().contains("would lose column"));
            assert!(
                !is_held_up || self.now < self.window.end + 400 * DAY || self.has_failed_check(&report),
                "{:?}\n{file}",
                own.failed
            );
            for failure in own.failed.iter().filter(|_| !is_held_up) {
                let is_planted = ["is broken", "the check"].iter().any(|cause| failure.error.message().contains(cause));
                assert!(is_planted, "{}\n{file}", failure.error);
            }
            if is_held_up {
                self.clean[index].clear();
                continue;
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
                self.check_rows(index, &settled, complete && excused.is_empty(), &file);
            }
        }
        self.then = self.now;
        project
    }

    fn has_failed_check(&self, report: &Report) -> bool {
        report
            .tables
            .iter()
            .flat_map(|(_, table)| &table.failed)
            .any(|failure| failure.error.message().contains("the check"))
    }

    /// Other columns are a cause to compute a table's readers again, and to convert its own spans.
    fn read_tables(&mut self, project: &Project) {
        for index in 0..self.tables.len() {
            let stored = read(project, &self.tables[index].name);
            let schema = |rows: &Option<RecordBatch>| rows.as_ref().map(RecordBatch::schema);
            if schema(&stored) != schema(&self.stored[index]) {
                self.loaded[index].clear();
                let readers =
                    self.tables.iter().zip(&mut self.clean).filter(|(table, _)| table.inputs().contains(&index));
                readers.for_each(|(_, clean)| clean.clear());
            }
            self.stored[index] = stored;
        }
    }

    /// `verify` must agree with DuckDB that the last run left nothing wrong.
    fn check_verdict(&self, project: &Project) {
        let options = options(self.now);
        let status = project.status(&Request::default(), &options).unwrap();
        let is_built =
            status.tables.iter().flat_map(|(_, table)| &table.spans).all(|span| span.state == SpanState::Built);
        let verdict = project.verify(&Request::default(), &options).unwrap();
        let is_judged = verdict.tables.iter().all(|(_, table)| table.unjudged.is_empty());
        assert!(!is_built || (verdict.succeeded() && is_judged), "{verdict:?}\n{}", self.file());
    }

    fn check_least_work(&mut self, index: usize, report: &Report, file: &str) {
        let table = self.tables[index].clone();
        let date = |now: i64| table.calendar.zone.wall(now).div_euclid(DAY);
        if table.shape == Shape::Clock && date(self.now) != date(self.then) {
            self.clean[index].clear();
        }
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
        // These were only converted to new types, and have yet to be computed.
        let unsettled: Vec<_> =
            own.failed.iter().map(|failure| &failure.span).chain(&own.blocked).chain(&own.waiting).collect();
        for key in own.built.iter().chain(&own.unchanged).filter(|key| !unsettled.contains(key)) {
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
    fn check_rows(&self, index: usize, settled: &[Span], complete: bool, file: &str) {
        let table = &self.tables[index];
        let stored = self.stored[index].as_ref().unwrap();
        let plain = |row: Row| row.map(|value| Some(value as f64)).to_vec();
        let (mut expected, stored): (Vec<Values>, _) = match table.shape {
            Shape::Source => {
                let rows = self.world.edit(&table.name, |feed| feed.rows.clone());
                (rows.into_iter().map(plain).collect(), values(&stored.project(&[0, 1, 2]).unwrap()))
            }
            Shape::Running => {
                let input = self.stored[table.inputs[0]].as_ref().map(values).unwrap_or_default();
                let so_far = |span: &Span| input.iter().filter(|row| row[0] < Some(span.end as f64)).count() as i64;
                (settled.iter().map(|span| plain([span.start, table.constant, so_far(span)])).collect(), values(stored))
            }
            _ => {
                // The plain SQL cannot run before each input has a first commit.
                let Some(answer) = self.ask_duckdb(table) else { return assert!(!complete, "{file}") };
                let names =
                    |schema: SchemaRef| Vec::from_iter(schema.fields().iter().map(|field| field.name().clone()));
                assert_eq!(names(stored.schema()), names(answer.schema()), "{}\n{file}", table.name);
                (values(&answer), values(stored))
            }
        };
        expected.sort_by(|a, b| a.partial_cmp(b).unwrap());
        let place = |time: i64| match table.shape {
            Shape::GroupByDate => table.calendar.zone.reach(time * DAY + table.calendar.offset % DAY),
            _ => time,
        };
        let [expected, stored] = [expected, stored].map(|mut rows| {
            rows.retain(|row| complete || settled.iter().any(|span| span.contains(place(row[0].unwrap() as i64))));
            rows
        });
        assert_eq!(stored, expected, "{} at {}\n{file}", table.name, table.calendar.zone.show(self.now));
    }

    fn ask_duckdb(&self, table: &Table) -> Option<RecordBatch> {
        let zone = &table.calendar.zone;
        let input = |at: &usize| Some((&*self.tables[*at].name, self.stored[*at].clone()?));
        let inputs: Vec<_> = BTreeSet::from_iter(table.inputs()).into_iter().map(input).collect::<Option<_>>()?;
        let today = format!("CAST(TIMESTAMPTZ '{}' AS date)", zone.show(self.now));
        Some(duckdb(zone, &table.sql(&self.tables).replace("current_date", &today), &inputs))
    }
}

fn read(project: &Project, table: &str) -> Option<RecordBatch> {
    match project.sql(&format!("SELECT * FROM {table}"), &options(0)) {
        Ok(rows) => Some(concat_batches(&rows.schema(), &rows.map(Result::unwrap).collect::<Vec<_>>()).unwrap()),
        Err(error) => {
            assert!(error.message().contains("no stored rows"), "{error}");
            None
        }
    }
}
