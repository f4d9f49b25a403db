//! A table's `checks`, held against each partition before it is swapped in.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use datafusion::logical_expr::ScalarUDF;
use parking_lot::Mutex;

use crate::budget::Share;
use crate::error::{Error, Result, quote};
use crate::project::{Checks, Project, Table};
use crate::sql::{InputTable, Parsed, Query, Session, identifier};
use crate::table::Part;
use crate::values::Column;

const SAMPLE_ROWS: usize = 3;
const SAMPLE_COLUMNS: usize = 12;

/// Each check's name, and the query for the rows that break it.
type Queries = Arc<Vec<(String, Arc<Query>)>>;

/// Keeps one table's checks planned for the columns that it last had.
#[derive(Default)]
pub(super) struct Checker(Mutex<Option<(Vec<Column>, Queries)>>);

impl Checker {
    pub fn check(&self, project: &Project, table: &Table, part: Part, share: Share) -> Result<()> {
        let (checks, rows) = (&table.checks, part.receipt.digest.rows);
        let failed = |name: &str, how: String| {
            Error::data(format!("the check {name} failed: {how}")).hint("fix the rows, or change `checks`")
        };
        if rows < checks.min_rows {
            return Err(failed(&format!("min_rows = {}", checks.min_rows), format!("there are {rows} rows")));
        }
        if rows == 0 || (checks.not_null.is_empty() && checks.unique.is_empty() && checks.rows.is_empty()) {
            return Ok(());
        }
        for (name, query) in self.queries(table, &part.receipt.shape.columns, &project.functions)?.iter() {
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

    fn queries(&self, table: &Table, columns: &[Column], functions: &[ScalarUDF]) -> Result<Queries> {
        let mut planned = self.0.lock();
        if let Some((_, queries)) = planned.as_ref().filter(|(known, _)| known == columns) {
            return Ok(queries.clone());
        }
        let (zone, mut all) = (&table.calendar().zone, columns.to_vec());
        table.add_declared(&mut all);
        let session =
            Session::new(vec![InputTable::new(0, &table.name, all, &table.layout, zone, 0)], zone, functions, 0)?;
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
