//! Before a commit, gives every partition of a table the same column types.
//!
//! A Delta table of reader version 1 cannot widen a type in place, so partitions with an older type
//! are rewritten and swapped in the same commit as the schema.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use rayon::prelude::*;

use super::checks::Checker;
use super::job::{Job, unstage};
use super::{Event, Pass};
use crate::error::{Error, Result, guarded};
use crate::plan::{Graph, SlotId};
use crate::project::Table;
use crate::table::{Kept, Part, PartitionWriter, Receipt, Shape, column_named};
use crate::time::Zone;
use crate::values::{Column, Evidence, Type, cast_exactly, find_column, schema_of};

impl Pass<'_> {
    pub(super) fn conform(&mut self, index: usize) {
        let node = &self.graph.nodes[index];
        // A keyed table's types are settled as it is loaded.
        if node.table.keying().is_some() || !node.slots.iter().any(|slot| slot.wanted) && !self.ledger.has_split(index)
        {
            return;
        }
        if node.table.source().is_some()
            && (node.slots.iter().any(|slot| slot.is_staged()) || self.ledger.has_split(index))
        {
            self.settle_columns(index);
        }
        let node = &self.graph.nodes[index];
        let misfits = (0..node.slots.len())
            .filter(|at| node.slots[*at].receipt.as_ref().is_some_and(|receipt| !receipt.fits(&node.columns)));
        let misfits: Vec<usize> = misfits.collect();
        // Jobs borrow the graph only while they are made, because it cannot be shared among threads.
        let rewrites: Vec<_> = misfits.iter().map(|at| self.rewrite((index, *at))).collect();
        let results: Vec<_> = rewrites.into_par_iter().map(guarded).collect();
        let (project, node) = (self.graph.project, &mut self.graph.nodes[index]);
        let mut failure = None;
        for (at, result) in misfits.into_iter().zip(results) {
            let slot = &mut node.slots[at];
            match result {
                Ok(receipt) => {
                    (slot.kept, slot.shared) = (None, None);
                    slot.receipt
                        .replace(receipt)
                        .inspect(|old| unstage(project, node.table, old, slot.base.as_deref()));
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if let Some(error) = failure {
            self.refuse_widening(index, error);
        }
    }

    fn settle_columns(&mut self, index: usize) {
        let node = &self.graph.nodes[index];
        let shapes = || node.receipts().filter(|receipt| receipt.digest.rows > 0).map(|receipt| &receipt.shape);
        for Column { name, .. } in node.table.declared.iter().filter(|_| shapes().next().is_some()) {
            if shapes().all(|shape| shape.evidence_of(name).ty == Type::Unknown) {
                let warning = format!("{}: `columns` declares {name}, which has no value in any span", node.table.name);
                (self.graph.options.on_event)(Event::Warning(&warning));
            }
        }
        let columns = self.graph.narrowest(index, &node.columns, shapes());
        let columns = self.graph.named_by_first(index, &columns, shapes().map(Arc::as_ref));
        if columns != node.columns {
            self.graph.nodes[index].columns = columns;
            self.reshape(index);
        }
    }

    /// The work that gives one partition the table's types.
    fn rewrite(&self, id: SlotId) -> Box<dyn FnOnce() -> Result<Arc<Receipt>> + Send + '_> {
        let (project, node, run) = (self.graph.project, &self.graph.nodes[id.0], self.ledger.run);
        let (table, slot, columns) = (node.table, &node.slots[id.1], node.columns.clone());
        let receipt =
            slot.receipt.clone().unwrap_or_else(|| Arc::new(Receipt::empty(slot.span, run, Receipt::UNKNOWN)));
        let (subject, share) = (table.subject(slot.span), self.graph.options.share());
        let respelled = table.source().and_then(|_| respelling(&receipt.shape, &columns)).map(String::from);
        let readable =
            if node.listed { !slot.pieces.is_empty() && slot.pieces == receipt.pieces } else { receipt.run == run };
        if respelled.is_some() && readable {
            let job = Job::new(&self.graph, id, run, None);
            let checker = Checker::new(job.terms.now);
            return Box::new(move || {
                let receipt = job.run(&checker)?.receipt;
                receipt
                    .fits(&columns)
                    .then_some(receipt)
                    .ok_or_else(|| Error::data("the input changed while it was read").about(subject))
            });
        }
        if let Some(name) = respelled.filter(|name| table.declared_type(name).is_none()) {
            return Box::new(move || Err(cannot_become_text(&name, &subject)));
        }
        let rows = table.layout.describe_rows([(receipt.span, receipt.digest.rows)]);
        let is_new = |column: &&Column| find_column(&receipt.shape.columns, &column.name).is_none();
        let is_gone = |column: &&Column| find_column(&columns, &column.name).is_none();
        if let Some((_, gone)) = receipt.shape.in_files().find(|(_, column)| is_gone(column))
            && receipt.run != run
            && !self.graph.request.allow_loss
            && self.graph.lost_input_or_clock(id.0, &receipt).is_some()
        {
            let error = Error::data(format!("span {} would lose column {} for good", table.key(slot.span), gone.name));
            let is_lost = |old: &Receipt| {
                find_column(&old.shape.columns, &gone.name).is_some()
                    && self.graph.lost_input_or_clock(id.0, old).is_some()
            };
            let rows = node.stored.describe_spans(is_lost).unwrap_or(rows);
            return Box::new(move || {
                Err(error.hint(format!("select it again, or take it out of {rows} with --allow-loss")))
            });
        }
        // Such a span has no job that could give it the new columns.
        let hint = slot
            .base
            .as_ref()
            .and_then(|base| self.graph.why_irreproducible(id.0, base))
            .map_or(REBUILD_ALL.into(), |_| {
                format!("give the column its old name and type in the query, or replace {rows} with `rebuild` and --allow-loss")
            });
        if let (Some(_), Some(new), Some(gone)) =
            (table.model(), columns.iter().find(is_new), receipt.shape.columns.iter().find(is_gone))
        {
            let error = Error::data(format!(
                "span {} would lose column {} and have no {}",
                table.key(slot.span),
                gone.name,
                new.name
            ));
            return Box::new(move || Err(error.hint(hint)));
        }
        Box::new(move || {
            let kept =
                |column: &Column| find_column(&columns, &column.name).map(|at| (column.clone(), columns[at].clone()));
            let (old, new): (Vec<Column>, Vec<Column>) =
                receipt.shape.in_files().filter_map(|(_, column)| kept(column)).unzip();
            let evidence = new
                .iter()
                .filter(|_| table.source().is_some())
                .map(|column| receipt.shape.evidence_of(&column.name))
                .collect();
            let shape = Shape { columns: new, evidence, ..Shape::clone(&receipt.shape) };
            let mut writer = PartitionWriter::new(&*project.store, table, receipt.span, &shape, share);
            for batch in
                project.feed(table, vec![Part::stored(receipt.clone())]).read_all(schema_of(&old, &Zone::utc()))
            {
                let batch =
                    if receipt.kept == Some(Kept::Upgraded) { to_doubles(&batch?, &shape.columns)? } else { batch? };
                writer.write(
                    &convert(table, &batch, &shape.columns, &hint)
                        .map_err(|error| error.about(format_args!("span {}", table.key(receipt.span))))?,
                    batch.num_rows(),
                )?;
            }
            let written = writer.finish(None)?;
            Ok(Arc::new(Receipt {
                run,
                files: written.files,
                digest: written.digest,
                shape: shape.into(),
                ..Receipt::clone(&receipt)
            }))
        })
    }

    /// Fails the spans whose values asked for the wider type or, if there are none, the table.
    fn refuse_widening(&mut self, index: usize, error: Error) {
        let node = &self.graph.nodes[index];
        let inferred = || {
            node.stored
                .columns()
                .iter()
                .filter(|column| column.ty != Type::Unknown && node.table.declared_type(&column.name).is_none())
        };
        let widens = |receipt: &Receipt| {
            inferred().any(|column| receipt.shape.evidence_of(&column.name).above(&column.ty) != column.ty)
        };
        let culprits = node.slots.iter().filter(|slot| {
            node.table.source().is_some() && slot.is_staged() && slot.receipt.as_deref().is_some_and(widens)
        });
        let culprits: Vec<_> = culprits.map(|slot| slot.span).collect();
        let table = node.table;
        if culprits.is_empty() {
            return self.fail_table(index, error.about(&table.name));
        }
        culprits.into_iter().for_each(|span| self.ledger.fail(index, span, error.clone().about(table.subject(span))));
        self.start_over(index);
    }
}

impl Graph<'_> {
    /// Gives each undeclared column of a source the type that one build over all these would infer.
    pub(super) fn narrowest<'s>(
        &self,
        index: usize,
        columns: &[Column],
        shapes: impl Iterator<Item = &'s Arc<Shape>>,
    ) -> Vec<Column> {
        let (mut joined, mut last) = (vec![Evidence::default(); columns.len()], None);
        for shape in shapes.filter(|shape| last.replace(*shape) != Some(*shape)) {
            columns.iter().zip(&mut joined).for_each(|(column, all)| all.join(&shape.evidence_of(&column.name)));
        }
        let mut columns = columns.to_vec();
        for (at, all) in joined.into_iter().enumerate() {
            if self.nodes[index].table.declared_type(&columns[at].name).is_none()
                && all.ty != Type::Unknown
                && all.ty != columns[at].ty
            {
                let narrows = all.above(&columns[at].ty) == columns[at].ty;
                let current = std::mem::replace(&mut columns[at].ty, all.ty);
                if narrows && self.broken_by(index, &columns).is_some() {
                    columns[at].ty = current;
                }
            }
        }
        columns
    }
}

const REBUILD_ALL: &str = "build every span of the model: run it with no range, and mend what fails";

/// Gives the nearest double for each decimal or integer whose column is one now, as the query itself would.
fn to_doubles(batch: &RecordBatch, columns: &[Column]) -> Result<RecordBatch> {
    let convert = |(array, column): (&ArrayRef, &Column)| {
        let is_rounded = column.ty == Type::Double && array.data_type().is_numeric();
        let array = match array.data_type() {
            _ if !is_rounded => array.clone(),
            // Arrow's own cast divides, and so can miss the nearest.
            DataType::Decimal128(..) => cast(&cast(array, &DataType::Utf8)?, &DataType::Float64)?,
            _ => cast(array, &DataType::Float64)?,
        };
        Ok((column.name.clone(), array))
    };
    let arrays: Vec<_> = batch.columns().iter().zip(columns).map(convert).collect::<Result<_>>()?;
    Ok(RecordBatch::try_from_iter(arrays)?)
}

/// A batch's values as `columns`, exactly. Those that it lacks are NULL.
pub(super) fn convert_batch(table: &Table, batch: &RecordBatch, columns: &[Column]) -> Result<Vec<ArrayRef>> {
    convert(table, batch, columns, REBUILD_ALL)
}

/// `hint` is for a model's value that does not fit.
fn convert(table: &Table, batch: &RecordBatch, columns: &[Column], hint: &str) -> Result<Vec<ArrayRef>> {
    let convert = |column: &Column| match column_named(batch, &column.name) {
        None => Ok(new_null_array(&column.ty.arrow(&Zone::utc()), batch.num_rows())),
        Some(array) => cast_exactly(array, &column.ty, &table.spelling()).map_err(|misfit| {
            let hint = if table.source().is_some() { "declare a type that holds it" } else { hint };
            misfit.error.about(format_args!("column {} cannot become {}", column.name, column.ty)).hint(hint)
        }),
    };
    columns.iter().map(convert).collect()
}

/// A source's column whose values would not become the text that they were read from, as `columns`.
pub(super) fn respelling<'s>(shape: &'s Shape, columns: &[Column]) -> Option<&'s str> {
    let is_respelled = |old: &&Column| {
        find_column(columns, &old.name)
            .is_some_and(|new| shape.evidence_of(&old.name).is_respelled_by(&old.ty, &columns[new].ty))
    };
    shape.columns.iter().find(is_respelled).map(|column| column.name.as_str())
}

pub(super) fn cannot_become_text(name: &str, subject: &str) -> Error {
    Error::data(format!("column {name} cannot become text: {subject} no longer has its values as they were written"))
        .hint(format!("fix the input; or declare columns = {{ {name} = \"text\" }} to keep the old values as they print (2.50 as 2.5)"))
}
