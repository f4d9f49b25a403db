//! A table's `checks`, held against each partition before it is swapped in, and against the
//! stored partitions once whenever they change.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Pass;
use crate::budget::Share;
use crate::error::{Error, Result, guarded, quote};
use crate::plan::{Graph, Slot, State};
use crate::project::{Checks, Project, Table};
use crate::sql::{InputTable, Parsed, Query, Session, identifier};
use crate::table::{Part, Receipt, Swap};
use crate::values::Column;

const SAMPLE_ROWS: usize = 3;
const SAMPLE_COLUMNS: usize = 12;

/// Each check's name, and the query for the rows that break it.
type Queries = Arc<Vec<(String, Arc<Query>)>>;

/// Keeps one table's checks planned for the columns that it last had.
pub(crate) struct Checker {
    /// The run's clock. Without one, the checks that use it are passed over.
    now: Option<i64>,
    planned: Mutex<Option<(Vec<Column>, Queries)>>,
}

impl Checker {
    pub fn new(now: i64) -> Self {
        Self { now: Some(now), planned: Mutex::default() }
    }

    /// For rows that were taken in earlier: a check that uses the clock need only have held then.
    pub(super) fn without_clock() -> Self {
        Self { now: None, planned: Mutex::default() }
    }

    /// Fails if no rows with these columns could be checked.
    pub fn plan(&self, project: &Project, table: &Table, columns: &[Column]) -> Result<()> {
        guarded(|| self.queries(project, table, columns).map(drop))
    }

    pub(super) fn check(&self, project: &Project, table: &Table, part: Part, share: Share) -> Result<()> {
        self.check_as(&part.receipt.shape.clone().columns, project, table, part, share)
    }

    /// Those of `columns` that the partition lacks are NULL.
    pub(super) fn check_as(
        &self,
        columns: &[Column],
        project: &Project,
        table: &Table,
        part: Part,
        share: Share,
    ) -> Result<()> {
        let (checks, rows) = (&table.checks, part.receipt.digest.rows);
        let failed = |name: &str, how: String| {
            Error::data(format!("the check {name} failed: {how}")).hint("fix the rows, or change `checks`")
        };
        if rows < checks.min_rows {
            return Err(failed(&format!("min_rows = {}", checks.min_rows), format!("there are {rows} rows")));
        }
        if rows == 0 {
            return Ok(());
        }
        let queries = self.queries(project, table, columns)?;
        for (name, query) in queries.iter().filter(|(_, query)| self.now.is_some() || query.clock.is_none()) {
            let batches = query
                .run(vec![project.feed(table, vec![part.clone()])], share)
                .and_then(Iterator::collect::<Result<Vec<_>>>);
            let offenders =
                sample(&query.names, &batches.map_err(|error| error.about(format_args!("the check {name}")))?)?;
            if !offenders.is_empty() {
                return Err(failed(name, format!("for example{offenders}")));
            }
        }
        Ok(())
    }

    fn queries(&self, project: &Project, table: &Table, columns: &[Column]) -> Result<Queries> {
        let Checks { not_null, unique, rows, .. } = &table.checks;
        if not_null.is_empty() && unique.is_empty() && rows.is_empty() {
            return Ok(Queries::default());
        }
        let mut planned = self.planned.lock();
        if let Some((_, queries)) = planned.as_ref().filter(|(known, _)| known == columns) {
            return Ok(queries.clone());
        }
        let (zone, mut all) = (&table.calendar().zone, columns.to_vec());
        table.add_declared(&mut all);
        let input = InputTable::new(0, &table.name, all, &table.layout, zone, 0);
        let session = Session::new(vec![input], zone, &project.functions, self.now.unwrap_or(0))?;
        let plan = |(name, sql): (String, String)| {
            let query = Parsed::new(&format!("{sql} LIMIT {SAMPLE_ROWS}")).and_then(|parsed| session.plan(parsed));
            query
                .map_err(|error| error.about(format_args!("the check {name}")).at("spanwise.toml"))
                .map(|query| (name, query))
        };
        let queries: Queries =
            Arc::new(statements(&table.checks, &identifier(&table.name)).map(plan).collect::<Result<_>>()?);
        *planned = Some((columns.to_vec(), queries.clone()));
        Ok(queries)
    }
}

impl Pass<'_> {
    /// Holds the stored spans against checks that are new. If all of them pass, a commit records that.
    pub(super) fn check_stored(&mut self, index: usize) {
        let Graph { project, options, request, .. } = self.graph;
        let node = &self.graph.nodes[index];
        if !node.involved || !node.has_new_checks() || node.is_relaid() || node.unbound.is_some() {
            return;
        }
        let table = node.table;
        let columns = node.stored.columns();
        let checker = Checker::new(options.now);
        let is_selected = |slot: &Slot| slot.wanted || (request.range.is_unbounded() && request.spans.is_empty());
        // A model's job has checked what it built.
        let is_checked = |slot: &Slot| {
            let is_computed = |receipt: &Arc<Receipt>| receipt.run == self.ledger.run && receipt.kept.is_none();
            table.model().is_some() && matches!(slot.state, State::Fresh) && slot.base.as_ref().is_some_and(is_computed)
        };
        let unchecked = || node.slots.iter().enumerate().filter(|(_, slot)| slot.base.is_some() && !is_checked(slot));
        let is_complete = unchecked().all(|(_, slot)| is_selected(slot));
        let selected = unchecked().filter(|(_, slot)| is_selected(slot));
        let receipts: Vec<_> = selected.filter_map(|(at, slot)| Some((at, slot.base.clone()?))).collect();
        let failure = |(at, receipt): (usize, Arc<Receipt>)| {
            let subject = table.subject(receipt.span);
            let checked = guarded(|| checker.check_as(columns, project, table, Part::stored(receipt), options.share()));
            Some((at, checked.err()?.about(subject)))
        };
        let failures: Vec<_> = self.pool.install(|| receipts.into_par_iter().filter_map(failure).collect());
        let node = &mut self.graph.nodes[index];
        if let Some(root) = node.stored.root.as_ref().filter(|_| is_complete && failures.is_empty()) {
            // If this commit fails or another gets ahead of it, the next run checks again.
            let _ = Swap::checked(table, root).commit(&*project.store, &mut node.stored);
        }
        for (at, error) in failures {
            if !matches!(node.slots[at].state, State::Failed(_)) {
                node.slots[at].state = State::Failed(error);
            }
        }
    }
}

/// As in SQL's own constraints, a NULL breaks neither a condition nor uniqueness.
fn statements<'a>(checks: &'a Checks, table: &'a str) -> impl Iterator<Item = (String, String)> + 'a {
    let not_null = checks.not_null.iter().map(move |column| {
        (format!("not_null({column})"), format!("SELECT * FROM {table} WHERE {} IS NULL", identifier(column)))
    });
    let rows = checks
        .rows
        .iter()
        .map(move |condition| (format!("`{condition}`"), format!("SELECT * FROM {table} WHERE NOT ({condition})")));
    let unique = checks.unique.iter().map(move |columns| {
        let names: Vec<_> = columns.iter().map(|column| identifier(column)).collect();
        let (keys, present) = (names.join(", "), names.join(" IS NOT NULL AND "));
        let sql = format!(
            "SELECT {keys}, count(*) FROM {table} WHERE {present} IS NOT NULL GROUP BY {keys} HAVING count(*) > 1"
        );
        (format!("unique({})", columns.join(", ")), sql)
    });
    not_null.chain(rows).chain(unique)
}

fn sample(names: &[String], batches: &[RecordBatch]) -> Result<String> {
    let mut lines = String::new();
    for (batch, row) in batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row))) {
        let cells = names.iter().zip(batch.columns()).take(SAMPLE_COLUMNS).map(|(name, array)| {
            let value = match array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) {
                true => "NULL".into(),
                false if array.data_type().is_string() => quote(&array_value_to_string(array, row)?),
                false => array_value_to_string(array, row)?,
            };
            Ok(format!("{name} = {value}"))
        });
        lines += &format!("\n      {}", cells.collect::<Result<Vec<_>>>()?.join(", "));
    }
    Ok(lines)
}
