//! A keyed table whose pieces are the fetches of its spans. They rank by time. A span's receipt
//! records its fetch, although the rows that it holds are those that won.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::upsert::Upsert;
use crate::connector::Piece;
use crate::error::Result;
use crate::plan::{Graph, Slot};
use crate::project::{Keying, SourceRole};
use crate::run::Ledger;
use crate::run::conform::{cannot_become_text, respelling};
use crate::run::gather::{Gather, Gathered};
use crate::run::load::Load;
use crate::run::resplit::{columns_to_split_by, was_fetched};
use crate::table::{Content, Loaded, Manifest, Receipt, Shape};
use crate::time::{MINUTE, Span};
use crate::values::{Column, Evidence};

const MIDDLE: i64 = 1 << 31;

/// The owner of a span's fetch is its start in minutes, so that a span of any calendar is a range of owners.
pub(crate) fn owner_of(start: i64) -> u32 {
    (start.div_euclid(MINUTE) + MIDDLE).clamp(0, i64::from(Receipt::UNOWNED) - (1 << 24)) as u32
}

pub(super) fn start_of(origin: i64) -> i64 {
    (origin - MIDDLE) * MINUTE + MINUTE - 1
}

/// The table's columns, with what one fetch showed of them.
fn as_shown(columns: &[Column], fetched: &Shape) -> Arc<Shape> {
    Arc::new(Shape { headers: fetched.headers.clone(), ..with_evidence(columns, |name| fetched.evidence_of(name)) })
}

pub(super) fn with_evidence(columns: &[Column], evidence: impl Fn(&str) -> Evidence) -> Shape {
    let evidence = columns.iter().map(|column| evidence(&column.name)).collect();
    Shape { columns: columns.to_vec(), evidence, ..Shape::default() }
}

impl Graph<'_> {
    pub(in crate::run) fn load_spans(
        &mut self,
        index: usize,
        source: &SourceRole,
        keying: &Keying,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let slots = self.nodes[index].slots.iter_mut();
        let samples = slots
            .filter_map(|slot| Some((owner_of(slot.span.start), slot.fetched.take()?)))
            .collect::<BTreeMap<_, _>>();
        let node = &self.nodes[index];
        let fetch = |slot: &Slot| {
            let piece = Piece { id: node.table.key(slot.span), version: String::new(), bytes: 0, arrived: None };
            let rows = slot.base.as_ref().map_or(0, |old| old.fetched.unwrap_or(old.digest.rows));
            Loaded { rows, ..Loaded::new(&*source.connector, piece, owner_of(slot.span.start), slot.span) }
        };
        let with_the_rest = |wanted: Vec<Loaded>| {
            let taken: BTreeSet<Span> = wanted.iter().map(|loaded| loaded.extent).collect();
            let is_there = |slot: &&Slot| {
                !slot.pieces.is_empty() && slot.base.as_ref().is_some_and(|old| old.pieces == slot.pieces)
            };
            node.slots
                .iter()
                .filter(is_there)
                .filter(|slot| !taken.contains(&slot.span))
                .map(fetch)
                .chain(wanted)
                .collect()
        };
        let mut gather = Gather::new(self, index, source);
        gather.by_span = Some(node.slots.iter().map(|slot| (slot.span.start, slot.pieces.clone())).collect());
        (gather.fetched, gather.deadline) = (samples.into(), Some((self.round_deadline(ledger), 0)));
        let wanted = node.slots.iter().filter(|slot| slot.is_pending()).map(fetch).collect();
        let mut gathered = gather.run((self, index), wanted, with_the_rest)?;
        node.table.add_declared(&mut gathered.columns);
        let began = Instant::now();
        let load = self
            .until_checked(index, &mut gathered, |gathered| self.upsert_spans(index, keying, gathered, ledger.run))?;
        ledger.last_writing = began.elapsed();
        for slot in &node.slots {
            if let Some(error) = gathered.failures.remove(&owner_of(slot.span.start)) {
                gathered.reads.retain(|read| read.loaded.extent != slot.span);
                ledger.fail(index, slot.span, error.about(node.table.subject(slot.span)));
            }
        }
        if load.receipts.is_empty() || self.commit_load(index, load, false, ledger)? {
            for read in &gathered.reads {
                ledger.mark_built(index, read.loaded.extent);
                ledger.leave_out(index, || read.loaded.piece.id.clone(), read.outside);
            }
            ledger.finish_split(index);
        }
        Ok(())
    }

    fn upsert_spans(&self, index: usize, keying: &Keying, gathered: &Gathered, run: u64) -> Result<Load> {
        let (node, now) = (&self.nodes[index], self.options.now);
        let (table, stored) = (node.table, &node.stored);
        let reads: BTreeMap<Span, _> = gathered.sound().map(|read| (read.loaded.extent, read)).collect();
        let stay = || {
            stored
                .receipts
                .values()
                .filter(|old| !reads.contains_key(&old.span) && old.fetched.unwrap_or(old.digest.rows) > 0)
        };
        let shapes: Vec<_> = reads.values().map(|read| Arc::new(read.shape.clone())).collect();
        let columns = self.narrowest(index, &gathered.columns, stay().map(|old| &old.shape).chain(&shapes));
        let of_reads = reads.iter().map(|(span, read)| (*span, &read.shape));
        let in_order: BTreeMap<_, _> = stay().map(|old| (old.span, &*old.shape)).chain(of_reads).collect();
        let columns = self.named_by_first(index, &columns, in_order.into_values());
        for old in stay() {
            if let Some(name) = respelling(&old.shape, &columns).filter(|name| table.declared_type(name).is_none()) {
                return Err(cannot_become_text(name, &table.subject(old.span)));
            }
        }
        let mut upsert = Upsert::new(self, index, columns, keying)?;
        upsert.retracted =
            reads.keys().map(|span| owner_of(span.start).into()..=owner_of(span.end - 1).into()).collect();
        let mut upserted = upsert.run(&gathered.fragments, &reads.values().map(|read| read.tag).collect())?;
        for span in reads.keys() {
            upserted
                .spans
                .entry(*span)
                .or_insert_with(|| stored.receipts.get(&span.start).map(|old| old.files.clone()).unwrap_or_default());
        }
        let mut load = self.receipts_of(index, upserted, Manifest::default(), run);
        for receipt in load.receipts.iter_mut().map(Arc::make_mut) {
            let span = receipt.span;
            match (reads.get(&span), stored.receipts.get(&span.start)) {
                (Some(read), old) => {
                    receipt.shape = as_shown(&load.columns, &read.shape);
                    receipt.pieces = node.slots[node.meeting(span).start].pieces.clone();
                    receipt.contents = Content::of_span(&receipt.pieces, &read.checksums, old.map(Arc::as_ref));
                    receipt.reading = read.loaded.reading;
                    receipt.open = !node.listed && !table.calendar().is_whole() && span.end > now;
                    receipt.fetched = Some(read.loaded.rows);
                    receipt.bad_rows = read.loaded.bad_rows.clone();
                }
                (None, Some(old)) => {
                    receipt.shape = as_shown(&load.columns, &old.shape);
                    (receipt.pieces, receipt.open) = (old.pieces.clone(), old.open);
                    receipt.contents = old.contents.clone();
                    receipt.reading = old.reading;
                    receipt.fetched = old.fetched.or(Some(old.digest.rows));
                    receipt.bad_rows = old.bad_rows.clone();
                    receipt.definition =
                        if old.definition == Receipt::UNKNOWN { !table.fingerprint } else { old.definition };
                }
                (None, None) => (receipt.open, receipt.fetched) = (true, Some(0)),
            }
        }
        Ok(load)
    }

    /// Cuts the stored rows by a new calendar, as `resplit` does for a table without a key.
    pub(in crate::run) fn relay_keyed(
        &mut self,
        index: usize,
        source: &SourceRole,
        keying: &Keying,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let (table, stored) = (self.nodes[index].table, &self.nodes[index].stored);
        // Files that were picked for their spans are listed whole from here on, with the owners that they had.
        let (mut owners, mut first_owners, mut pieces) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (old, first) in stored.receipts.values().filter_map(|old| Some((old, old.pieces.first()?))) {
            let owner = *first_owners.entry(&first.id).or_insert(owner_of(old.span.start));
            owners.insert(i64::from(owner_of(old.span.start)), i64::from(owner));
            let files = Loaded::all_of(source, old, owner, Span::ALL);
            pieces.extend(files.into_iter().map(|loaded| (loaded.piece.id.clone(), (loaded, &*old.shape))));
        }
        let mut manifest =
            stored.manifest.replace(&BTreeSet::new(), pieces.values().map(|(loaded, shape)| (loaded, *shape)));
        let columns = columns_to_split_by(table, stored)?;
        if self.nodes[index].has_new_time_column() {
            manifest.change_time_column(table, &columns);
        }
        let (places, is_mirror) = (self.order_of(index, &manifest), source.connector.mirror().is_some());
        let reown = |origin: i64, instant: i64| match manifest.pieces.is_empty() {
            true => origin.max(owner_of(table.calendar().span_at(instant).start).into()),
            false => owners.get(&origin).copied().unwrap_or(origin),
        };
        let order = |origin: i64| if places.is_empty() { origin } else { places.get(&origin).copied().unwrap_or(-1) };
        let unkeyed = Keying::default();
        let mut upsert = Upsert::new(self, index, columns, if is_mirror { &unkeyed } else { keying })?;
        (upsert.order, upsert.mirrored) = (&order, is_mirror.then_some(Span::ALL));
        upsert.reown = if is_mirror { None } else { Some(&reown) };
        let mut upserted = upsert.run(&BTreeMap::new(), &BTreeSet::new())?;
        for old in stored.receipts.values().filter(|old| old.span != Span::ALL) {
            table.calendar().spans(old.span).for_each(|span| _ = upserted.spans.entry(span).or_default());
        }
        let mut load = self.receipts_of(index, upserted, manifest.clone(), ledger.run);
        let shape = with_evidence(&load.columns, |name| match table.is_time(name) {
            true => Shape { columns: load.columns.clone(), ..Shape::default() }.evidence_of(name),
            false => Evidence::of_all(stored.receipts.values().map(|old| old.shape.evidence_of(name))),
        });
        let shape = Arc::new(shape);
        for receipt in load.receipts.iter_mut().map(Arc::make_mut) {
            (receipt.shape, receipt.open) =
                (shape.clone(), !table.calendar().is_whole() && !was_fetched(stored, receipt.span));
        }
        self.commit_load(index, load, false, ledger).map(drop)
    }
}
