//! `verify`: compares stored rows with a build from nothing.
//!
//! A source's files are compared with their receipts. Each span of a model is computed again from
//! its stored inputs, whatever its receipt says; if every table passes, then by induction every
//! model equals a build from nothing.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Float32Type, Float64Type};
use rayon::prelude::*;
use serde::Serialize;

use super::job::{Job, guarded};
use super::{Failure, Ledger, Options, by_name};
use crate::error::{Error, Result};
use crate::plan::{Graph, Request, State};
use crate::project::{Project, Table};
use crate::table::{Digest, Part, Receipt};
use crate::time::Zone;
use crate::values::{Column, Type, schema_of};

/// Jobs hold their lists of partitions, so only this many are made at a time.
const JOBS_AT_ONCE: usize = 256;

#[derive(Debug, Serialize)]
pub struct Verdict {
    #[serde(serialize_with = "by_name")]
    pub tables: Vec<(String, TableVerdict)>,
}

#[derive(Debug, Default, Serialize)]
pub struct TableVerdict {
    /// How many spans hold the right rows.
    pub verified: usize,
    pub failed: Vec<Failure>,
}

impl Verdict {
    pub fn succeeded(&self) -> bool {
        self.tables.iter().all(|(_, table)| table.failed.is_empty())
    }
}

impl Project {
    /// Checks the tables that `request` selects and those that they read. Changes nothing.
    pub fn verify(&self, request: &Request, options: &Options) -> Result<Verdict> {
        self.in_pool(options, || {
            let mut graph = Graph::open(self, request, options)?;
            graph.assess(&Ledger::new(self))?;
            let tables = (0..self.tables.len()).filter(|index| {
                graph.nodes[*index].involved
                    && self.tables[*index].export().is_none()
                    && self.tables[*index].lake(&[]).is_none()
            });
            Ok(Verdict { tables: tables.map(|index| (self.tables[index].name.clone(), graph.verify(index))).collect() })
        })
    }
}

impl Graph<'_> {
    fn verify(&self, index: usize) -> TableVerdict {
        let (project, node) = (self.project, &self.nodes[index]);
        let (table, columns, stored_columns) = (node.table, &node.columns, node.stored.columns());
        let is_built = |at: &usize| {
            let slot = &node.slots[*at];
            let expected = node.model.is_some() && slot.wanted && !matches!(slot.state, State::Waiting);
            expected || (slot.base.is_some() && (slot.wanted || self.request.range.is_unbounded()))
        };
        let mut verdict = TableVerdict::default();
        for slots in (0..node.slots.len()).filter(is_built).collect::<Vec<_>>().chunks(JOBS_AT_ONCE) {
            let work = slots.iter().map(|at| {
                let slot = &node.slots[*at];
                (slot.span, slot.base.clone(), node.model.as_ref().map(|_| Job::new(self, (index, *at), 0, None)))
            });
            let outcomes: Vec<_> = work
                .collect::<Vec<_>>()
                .into_par_iter()
                .map(|(span, receipt, job)| {
                    (
                        span,
                        guarded(|| {
                            compare(project, table, (stored_columns, receipt), job.map(|job| (&columns[..], job)))
                        }),
                    )
                })
                .collect();
            for (span, outcome) in outcomes {
                match outcome {
                    Ok(()) => verdict.verified += 1,
                    Err(error) => verdict.failed.push(Failure {
                        span: table.key(span),
                        error: project.hide_secrets(error.about(table.subject(span))),
                    }),
                }
            }
        }
        if let Err(error) = node.stored.verify_log(&*project.store) {
            verdict.failed.push(Failure { span: "all".into(), error: project.hide_secrets(error.about(&table.name)) });
        }
        verdict
    }
}

/// The digest of some rows, and another with floats rounded, since sums depend on their order.
#[derive(Default)]
struct Digests {
    exact: Digest,
    rounded: Digest,
}

impl Digests {
    fn add(&mut self, columns: &[Column], arrays: &[ArrayRef], rows: usize) -> Result<()> {
        let batch = |arrays| {
            RecordBatch::try_new_with_options(
                schema_of(columns, &Zone::utc()),
                arrays,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )
        };
        let round = |(column, array): (&Column, &ArrayRef)| -> ArrayRef {
            match column.ty {
                Type::Double => Arc::new(
                    array.as_primitive::<Float64Type>().unary::<_, Float64Type>(|value| f64::from(value as f32)),
                ),
                Type::Float => Arc::new(
                    array
                        .as_primitive::<Float32Type>()
                        .unary::<_, Float32Type>(|value| f32::from_bits(value.to_bits().wrapping_add(0x80) & !0xff)),
                ),
                _ => array.clone(),
            }
        };
        self.exact.add_batch(columns, &batch(arrays.to_vec())?);
        self.rounded.add_batch(columns, &batch(columns.iter().zip(arrays).map(round).collect())?);
        Ok(())
    }
}

fn compare(
    project: &Project,
    table: &Table,
    (columns, receipt): (&[Column], Option<Arc<Receipt>>),
    fresh: Option<(&[Column], Job)>,
) -> Result<()> {
    let receipt = receipt.ok_or_else(|| Error::data("it is not built").hint("run it"))?;
    let mut stored = Digests::default();
    for batch in project.feed(table, vec![Part::stored(receipt.clone())]).read_all(schema_of(columns, &Zone::utc())) {
        let batch = batch?;
        stored.add(columns, batch.columns(), batch.num_rows())?;
    }
    let hint = format!("spanwise rebuild {} {}", table.name, table.key(receipt.span));
    if stored.exact != receipt.digest {
        return Err(Error::data("its files do not hold the rows that its receipt records").hint(hint));
    }
    let Some((columns, mut job)) = fresh else { return Ok(()) };
    let mut built = Digests::default();
    job.each_result(|arrays, rows| built.add(columns, arrays, rows))?;
    if built.rounded != stored.rounded {
        let (stored, built) = (stored.exact.rows, built.exact.rows);
        return Err(
            Error::data(format!("its rows ({stored}) differ from those of a build from nothing ({built})")).hint(hint)
        );
    }
    Ok(())
}
