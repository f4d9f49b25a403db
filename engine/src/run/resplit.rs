//! Cuts a source's stored rows by its new calendar or time column, in one commit. The input may be
//! long gone, so nothing is fetched.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use rayon::prelude::*;

use super::Ledger;
use crate::error::{Error, Result};
use crate::plan::Graph;
use crate::project::{Project, Table};
use crate::table::{Feed, Part, PartitionWriter, Receipt, Shape, Snapshot, Swap, Written, discard, instants};
use crate::time::{Span, Zone};
use crate::values::{Column, Type, cast_exactly, schema_of};

/// Rows are sorted into their spans in memory, and written out whenever there are this many bytes.
const BUFFER_BYTES: usize = 128 << 20;

impl Graph<'_> {
    /// Returns whether it found a table to split, in which case the graph is out of date.
    pub(super) fn resplit(&mut self, ledger: &mut Ledger) -> Result<bool> {
        let is_due = |index: &usize| {
            let node = &self.nodes[*index];
            node.involved && node.table.source().is_some() && node.is_relaid()
        };
        let Some(index) = (0..self.nodes.len()).find(is_due) else { return Ok(false) };
        let (project, node) = (self.project, &mut self.nodes[index]);
        let table = node.table;
        let (columns, receipts) =
            split(project, table, &node.stored, ledger.run).map_err(|error| error.about(&table.name))?;
        let mut changes: BTreeMap<_, _> = node.stored.receipts.keys().map(|start| (*start, None)).collect();
        changes.extend(receipts.iter().map(|receipt| (receipt.span.start, Some(receipt.clone()))));
        let origin = node.stored.root.as_ref().map_or(0, |root| root.origin);
        let swap = Swap { operation: "resplit", layout: table.layout.clone(), columns, origin, seal: None, changes };
        let landed = !swap.commit(&*project.store, &mut node.stored)?.overtaken;
        for receipt in receipts {
            if landed {
                ledger.commit(index, receipt.span, None, Some(&receipt), false)
            } else {
                discard(&*project.store, table, &receipt.files)
            }
        }
        Ok(true)
    }
}

fn split(project: &Project, table: &Table, stored: &Snapshot, run: u64) -> Result<(Vec<Column>, Vec<Arc<Receipt>>)> {
    let (calendar, mut columns) = (table.calendar(), stored.columns().to_vec());
    let time = table.layout.time_index(&columns);
    if time.is_none() && !calendar.is_whole() && stored.receipts.values().any(|receipt| receipt.digest.rows > 0) {
        return Err(Error::project(
            "its calendar changed, but its stored rows do not have the `time` column to be split by",
        )
        .hint("name a stored column, or give the source a new name to load it afresh"));
    }
    let feed =
        |receipt: &Arc<Receipt>| Feed { parts: vec![Part::stored(receipt.clone())], ..project.feed(table, Vec::new()) };
    let schema = schema_of(&columns, &Zone::utc());
    if let Some(time) = time.filter(|time| !columns[*time].ty.is_time()) {
        columns[time].ty = Type::Timestamp;
    }
    let shape = Shape { columns: columns.clone(), ..Shape::default() };
    let scatter = |old: &Arc<Receipt>| scatter(project, table, &shape, time, feed(old).read_all(schema.clone()));
    let fragments: Vec<_> =
        stored.receipts.values().collect::<Vec<_>>().into_par_iter().map(scatter).collect::<Result<_>>()?;

    let mut new: BTreeMap<Span, (Receipt, Vec<&Arc<Receipt>>)> = BTreeMap::new();
    let blank = |span| (Receipt::empty(span, run, table.fingerprint), Vec::new());
    for (old, fragments) in stored.receipts.values().zip(fragments) {
        for (span, written) in fragments {
            let (receipt, from) = new.entry(span).or_insert_with(|| blank(span));
            receipt.files.extend(written.files);
            receipt.digest += written.digest;
            from.push(old);
        }
        for span in calendar.spans(old.span).take_while(|_| old.span != Span::ALL) {
            new.entry(span).or_insert_with(|| blank(span));
        }
    }
    let receipts = new.into_values().map(|(mut receipt, from)| {
        let mut evidence = vec![crate::values::Evidence::default(); columns.len()];
        for old in from {
            columns.iter().zip(&mut evidence).for_each(|(column, all)| all.join(&old.shape.evidence_of(&column.name)));
            receipt.pieces.extend(old.pieces.iter().cloned());
            receipt.definition = if old.definition == table.fingerprint { receipt.definition } else { old.definition };
        }
        time.inspect(|time| evidence[*time].ty = columns[*time].ty.clone());
        receipt.pieces.sort_by(|a, b| a.id.cmp(&b.id));
        receipt.pieces.dedup();
        receipt.open = !calendar.is_whole() && !was_fetched(stored, receipt.span);
        Arc::new(Receipt { shape: Arc::new(Shape { evidence, ..shape.clone() }), ..receipt })
    });
    Ok((columns.clone(), receipts.collect()))
}

/// Whether closed spans cover all of `span` from the start of the stored history on.
fn was_fetched(stored: &Snapshot, span: Span) -> bool {
    let first = stored.receipts.range(..=span.start).next_back().or(stored.receipts.first_key_value());
    let mut covered = first.map_or(span.start, |(start, _)| span.start.max(*start));
    for old in stored.receipts.range(first.map_or(span.start, |(start, _)| *start)..).map(|(_, old)| old) {
        if covered >= span.end || old.open || !old.span.contains(covered) {
            break;
        }
        covered = old.span.end;
    }
    covered >= span.end
}

/// Writes one old partition's rows as files of the new spans that they belong to.
fn scatter(
    project: &Project,
    table: &Table,
    shape: &Shape,
    time: Option<usize>,
    batches: crate::table::Batches,
) -> Result<Vec<(Span, Written)>> {
    let (calendar, schema) = (table.calendar(), schema_of(&shape.columns, &Zone::utc()));
    let (mut written, mut sorted, mut bytes) = (Vec::new(), BTreeMap::<Span, Vec<RecordBatch>>::new(), 0);
    let mut batches = batches.peekable();
    while let Some(batch) = batches.next() {
        let mut arrays = batch?.columns().to_vec();
        let mut rows: BTreeMap<Span, Vec<u32>> = BTreeMap::new();
        if let Some(time) = time {
            arrays[time] = cast_exactly(&arrays[time], &shape.columns[time].ty, &table.spelling())
                .map_err(|misfit| misfit.error)?;
            if arrays[time].null_count() > 0 {
                return Err(Error::data(format!(
                    "a stored row has no {}, so it cannot be placed",
                    shape.columns[time].name
                )));
            }
            let mut span = Span::EMPTY;
            for (row, instant) in (0..).zip(instants(&arrays[time], calendar)?.iter()) {
                span = if span.contains(*instant) { span } else { calendar.span_at(*instant) };
                rows.entry(span).or_default().push(row);
            }
        }
        let batch = RecordBatch::try_new(schema.clone(), arrays)?;
        bytes += batch.get_array_memory_size();
        if time.is_none() {
            sorted.entry(Span::ALL).or_default().push(batch.clone());
        }
        for (span, rows) in rows {
            sorted.entry(span).or_default().push(take_record_batch(&batch, &UInt32Array::from(rows))?);
        }
        if bytes >= BUFFER_BYTES || batches.peek().is_none() {
            for (span, batches) in std::mem::take(&mut sorted) {
                let mut writer = PartitionWriter::new(&*project.store, table, span, shape, 0);
                batches.iter().try_for_each(|batch| writer.write(batch.columns(), batch.num_rows()))?;
                written.push((span, writer.finish(None)?));
            }
            bytes = 0;
        }
    }
    Ok(written)
}
