//! Exports run once the tables that they read are committed. These are the ones that send each span by itself.
//!
//! A destination is outside the warehouse, so no commit can cover both. Spans are therefore marked
//! as undelivered first, and the mark is cleared only after they arrive: whenever a run dies in
//! between, the next one sends them again, even if the table has meanwhile changed back.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};

use super::Pass;
use crate::budget::Share;
use crate::connector::{Piece, Sink, SpanSink};
use crate::error::Result;
use crate::plan::State;
use crate::sql::{InputTable, Parsed, Session, identifier};
use crate::stop::Stop;
use crate::table::{Feed, Receipt, instants};
use crate::time::Span;
use crate::values::{Column, schema_of};

impl Pass<'_> {
    pub(super) fn export(&mut self) {
        let mut exports = Vec::new();
        for index in 0..self.graph.nodes.len() {
            let (table, involved) = (self.graph.nodes[index].table, self.graph.nodes[index].involved);
            match table.export().filter(|_| involved).map(|role| (role, &role.sink)) {
                Some((role, Sink::Table { destination, .. })) => self.publish(index, role, &**destination),
                Some(_) => exports.push(index),
                None => {}
            }
        }
        if exports.is_empty() {
            return;
        }
        exports.iter().for_each(|index| self.mark_undelivered(*index));
        self.run_jobs(|table| table.span_sink().is_some());
        for index in exports {
            if !self.is_suspended(index) {
                self.commit(index);
            }
            self.resend_what_was_overtaken(index);
        }
    }

    /// Decides the spans that were waiting for their input's jobs.
    pub(super) fn decide_export(&mut self, index: usize) {
        for at in 0..self.graph.nodes[index].slots.len() {
            if self.graph.nodes[index].slots[at].is_pending() {
                self.graph.nodes[index].slots[at].state = self.graph.decide_again((index, at), self.ledger);
            }
        }
    }

    fn mark_undelivered(&mut self, index: usize) {
        self.decide_export(index);
        let node = &mut self.graph.nodes[index];
        let (table, spans) = (node.table, node.slots.iter().map(|slot| slot.span).collect::<Vec<_>>());
        if let (Some(sink), true) = (table.span_sink(), node.slots.iter().any(|slot| slot.is_pending()))
            && let Err(error) = sink.check(&spans)
        {
            return self.fail_table(index, error.about(&table.name));
        }
        for slot in node.slots.iter_mut().filter(|slot| slot.is_pending()) {
            slot.receipt =
                Some(Arc::new(Receipt { open: true, ..Receipt::empty(slot.span, self.ledger.run, table.fingerprint) }));
        }
        self.commit(index);
    }

    /// If another run delivered a span while this one did, nobody knows whose rows arrived last.
    fn resend_what_was_overtaken(&mut self, index: usize) {
        for slot in &self.graph.nodes[index].slots {
            if slot.is_staged() && matches!(slot.state, State::Fresh) {
                self.ledger.doubt(index, slot.span);
            }
        }
    }
}

/// Sends one span's rows in order of time.
pub(super) fn send(
    sink: &dyn SpanSink,
    span: Span,
    columns: &[Column],
    feed: Feed,
    share: Share,
) -> Result<Vec<Piece>> {
    let (layout, zone) = (feed.layout.clone(), feed.layout.calendar.zone.clone());
    let schema = schema_of(columns, &zone);
    let mut delivery = sink.replace(span, schema.clone())?;
    match layout.time_index(columns) {
        Some(time) if !is_sorted(feed.clone(), &columns[time])? => {
            let session =
                Session::new(vec![InputTable::new(0, "span", columns.to_vec(), &layout, &zone, 0)], &zone, &[], 0)?;
            let query = session
                .plan(Parsed::new(&format!("SELECT * FROM span ORDER BY {}", identifier(&columns[time].name)))?)?;
            for batch in query.run(vec![feed], share)? {
                let batch = batch?;
                let arrays = batch
                    .columns()
                    .iter()
                    .zip(schema.fields())
                    .map(|(array, field)| arrow::compute::cast(array, field.data_type()));
                let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                delivery.write(&RecordBatch::try_new_with_options(
                    schema.clone(),
                    arrays.collect::<Result<_, _>>()?,
                    &options,
                )?)?;
            }
        }
        _ => feed.read_all(schema).try_for_each(|batch| Stop::check().and_then(|()| delivery.write(&batch?)))?,
    }
    delivery.finish()
}

/// Rows usually are in order already, and reading one column is far cheaper than a sort.
fn is_sorted(feed: Feed, time: &Column) -> Result<bool> {
    let (calendar, mut last) = (feed.layout.calendar.clone(), i64::MIN);
    for batch in feed.read_all(schema_of(std::slice::from_ref(time), &calendar.zone)) {
        if !instants(batch?.column(0), &calendar)?
            .iter()
            .all(|instant| std::mem::replace(&mut last, *instant) <= *instant)
        {
            return Ok(false);
        }
    }
    Ok(true)
}
