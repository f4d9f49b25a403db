//! Exports to a database.
//!
//! No commit can cover both the warehouse and the destination. So the spans to send are first marked
//! as undelivered, in a commit that also records all that is about to be sent, and the marks are
//! cleared as they arrive. That first commit is made while the destination is locked, and only if no
//! other run has committed since this one planned, so older rows are never sent after newer ones.

mod difference;
mod keys;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use difference::{Differ, Difference};
use rayon::prelude::*;

use super::Pass;
use crate::connector::Piece;
use crate::destination::{Batches, Change, Destination, Outline, Receiver};
use crate::error::{Error, ErrorKind, Result, guarded, nearest, quote};
use crate::plan::{Graph, State};
use crate::project::{ExportRole, Project, Table};
use crate::stop::Stop;
use crate::table::{Feed, InputRead, Part, Receipt, Shape, Snapshot, Swap, discard};
use crate::time::{Span, Zone};
use crate::values::{Type, find_column, schema_of};

/// A span that is to be sent.
struct Stale {
    feed: Feed,
    /// Its receipt while it is on its way.
    marked: Receipt,
    difference: Option<Difference>,
}

struct Publisher<'a> {
    project: &'a Project,
    table: &'a Table,
    outline: Outline,
    stored: Snapshot,
    /// The version of the table that is exported.
    input: (String, u64),
    origin: u64,
}

impl Table {
    /// What an export's receipts record of a database: which one they are about.
    pub(crate) fn addressee(&self) -> Vec<Piece> {
        let id = self.export().map_or(0, |export| export.addressee);
        vec![Piece { id: format!("{id:x}"), version: String::new(), bytes: 0, arrived: None }]
    }
}

pub(crate) fn origin_of(identity: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(identity.as_bytes())
}

impl Pass<'_> {
    pub(super) fn publish(&mut self, index: usize, role: &ExportRole, destination: &dyn Destination) {
        self.decide_export(index);
        let (pool, node) = (self.pool, &self.graph.nodes[index]);
        let (table, input) = (node.table, &self.graph.nodes[node.table.inputs[0]]);
        if node.error.is_some() || input.error.is_some() || input.is_relaid() || self.is_suspended(index) {
            return;
        }
        let (graph, ledger) = (&mut self.graph, &mut *self.ledger);
        match pool.install(|| guarded(|| graph.publish(index, role, destination, ledger))) {
            Ok(true) => {}
            Ok(false) => self.start_over(index),
            Err(error) => {
                let error = error.about(&table.name);
                self.ledger.fail_table(index, error.clone());
                self.graph.nodes[index].error = Some(error);
            }
        }
    }
}

impl Graph<'_> {
    /// Returns whether no other run came first.
    fn publish(
        &mut self,
        index: usize,
        role: &ExportRole,
        destination: &dyn Destination,
        ledger: &mut super::Ledger,
    ) -> Result<bool> {
        let (began, node) = (Instant::now(), &self.nodes[index]);
        let input = &self.nodes[node.table.inputs[0]];
        let (Some(version), mut stale) = (input.stored.version(), self.stale_spans(index, role, ledger)) else {
            return Ok(true);
        };
        if stale.is_empty() {
            return Ok(true);
        }
        let outline = self.outline(index, role)?;
        let mut receiver = destination.open(&outline)?;
        if receiver.was_empty() && node.has_rows() && node.slots.iter().any(|slot| !slot.pieces.is_empty()) {
            // It has been emptied since this run planned.
            return Ok(false);
        }
        let (project, table, origin) = (self.project, node.table, origin_of(&receiver.identity()));
        let mut publisher = Publisher {
            project,
            table,
            outline,
            stored: node.stored.clone(),
            input: (input.table.name.clone(), version),
            origin,
        };
        if !role.key.is_empty() {
            let differ = Differ::new(&publisher, self.options, self.request.rebuild);
            let outcome = stale
                .par_iter_mut()
                .try_for_each(|span| guarded(|| differ.compare(span)))
                .and_then(|()| differ.settle(&mut stale, role.keeps_deleted));
            outcome.inspect_err(|_| publisher.abandon(&stale))?;
        }
        // Once the table has rows again, only these marks tell that it had lost the others.
        let lost = node.slots.iter().filter(|slot| slot.pieces.is_empty()).filter_map(|slot| slot.base.as_deref());
        let mut marks: BTreeMap<_, _> =
            node.stored.receipts.keys().filter(|_| node.is_relaid()).map(|start| (*start, None)).collect();
        marks.extend(
            lost.map(|old| (old.span.start, Some(Arc::new(Receipt { open: true, run: ledger.run, ..old.clone() })))),
        );
        marks.extend(stale.iter().map(|span| (span.marked.span.start, Some(Arc::new(span.marked.clone())))));
        if !publisher.commit(marks)? {
            publisher.abandon(&stale);
            return Ok(false);
        }
        let mut delivered = Vec::new();
        let outcome = publisher.send(&stale, &mut *receiver, self.options.commit_every, &mut delivered);
        let node = &mut self.nodes[index];
        for receipt in delivered {
            ledger.commit(index, receipt.span, None, Some(&receipt), true);
            let slots = node.meeting(receipt.span);
            node.slots[slots].iter_mut().for_each(|slot| slot.state = State::Fresh);
        }
        node.stored = publisher.stored.clone();
        match outcome {
            Ok(true) => Ok(true),
            Err(error) if publisher.confirm().is_ok() || error.kind() == ErrorKind::Stopped => Err(error),
            _ => publisher.give_way(began.elapsed()).map(|()| false),
        }
    }

    /// A row may move between any two spans, so an export with a key takes every span that is stale.
    fn stale_spans(&self, index: usize, role: &ExportRole, ledger: &super::Ledger) -> Vec<Stale> {
        let node = &self.nodes[index];
        let (table, input) = (node.table, &self.nodes[node.table.inputs[0]]);
        let shape = Arc::new(Shape { columns: input.stored.columns().to_vec(), ..Shape::default() });
        let mut spans: BTreeMap<Span, bool> =
            node.slots.iter().filter(|slot| slot.is_pending()).map(|slot| (slot.span, slot.forced)).collect();
        let old = |span: Span| node.stored.receipts.get(&span.start).filter(|_| !node.is_relaid());
        let digest =
            |span: Span| input.stored.receipts.get(&span.start).map(|receipt| receipt.digest).unwrap_or_default();
        let is_lost = |span: Span| {
            node.slots.get(node.meeting(span).start).is_some_and(|slot| slot.span == span && slot.pieces.is_empty())
        };
        if !role.key.is_empty() {
            let with_rows = input.stored.receipts.values().filter(|receipt| receipt.digest.rows > 0);
            for span in
                with_rows.chain(node.stored.receipts.values().filter(|_| !node.is_relaid())).map(|receipt| receipt.span)
            {
                let is_sent =
                    |old: &Arc<Receipt>| !old.open && old.definition == table.fingerprint && old.digest == digest(span);
                if !old(span).is_some_and(is_sent) || is_lost(span) {
                    spans.entry(span).or_default();
                }
            }
        }
        let is_ours = |old: &&Arc<Receipt>| old.pieces == table.addressee();
        // What was sent under another calendar is still there, and some of it may have to go.
        let mut earlier: Vec<_> = node
            .stored
            .receipts
            .values()
            .filter(|_| node.is_relaid())
            .filter(is_ours)
            .flat_map(|old| old.sent.clone())
            .collect();
        let stale = |(span, forced): (Span, bool)| {
            let old = old(span).filter(is_ours);
            let mut sent = [old.map(|old| old.sent.clone()).unwrap_or_default(), std::mem::take(&mut earlier)].concat();
            // Only rows that are in every index count as sent, so an empty one casts doubt on all.
            if forced || is_lost(span) || old.is_none_or(|old| old.open && old.sent.len() < 2) {
                sent.insert(0, Vec::new());
            }
            let parts = input
                .stored
                .receipts
                .get(&span.start)
                .filter(|receipt| receipt.digest.rows > 0)
                .cloned()
                .map(Part::stored);
            let marked = Receipt {
                digest: digest(span),
                shape: shape.clone(),
                pieces: table.addressee(),
                inputs: vec![InputRead { table: input.table.name.clone(), range: None, digest: digest(span) }],
                sent: if role.key.is_empty() { Vec::new() } else { sent },
                open: true,
                ..Receipt::empty(span, ledger.run, table.fingerprint)
            };
            let feed = Feed {
                lake: input.table.lake(&shape.columns),
                ..self.project.feed(input.table, Vec::from_iter(parts))
            };
            Stale { feed, marked, difference: None }
        };
        spans.into_iter().map(stale).collect()
    }

    fn outline(&self, index: usize, role: &ExportRole) -> Result<Outline> {
        let (table, input) = (self.nodes[index].table, &self.nodes[self.nodes[index].table.inputs[0]]);
        let columns = input.stored.columns().to_vec();
        let place = |name: &String| {
            find_column(&columns, name).ok_or_else(|| {
                let nearest = nearest(name, columns.iter().map(|column| &*column.name)).unwrap_or_default();
                Error::data(format!("`key` names {}, which {} does not have", quote(name), input.table.name))
                    .hint(format!("the nearest is `{nearest}`"))
            })
        };
        let with_rows = input.stored.receipts.values().filter(|receipt| receipt.digest.rows > 0);
        Ok(Outline {
            key: role.key.iter().map(place).collect::<Result<_>>()?,
            time: table.layout.time_index(&columns).filter(|_| !table.calendar().is_whole()),
            every: table.calendar().every,
            extent: with_rows.fold(Span::EMPTY, |hull, receipt| hull.hull(receipt.span)),
            columns,
        })
    }
}

impl Publisher<'_> {
    /// Returns whether no other run came first, in which case nothing is committed.
    fn commit(&mut self, changes: BTreeMap<i64, Option<Arc<Receipt>>>) -> Result<bool> {
        let swap = Swap {
            origin: self.origin,
            inputs: [self.input.clone()].into(),
            manifest: Some(Arc::default()),
            ..Swap::new("run", self.table, self.outline.columns.clone(), changes)
        };
        let mut stored = self.stored.clone();
        let is_first = !swap.commit(&*self.project.store, &mut stored)?.overtaken;
        self.stored = if is_first { stored } else { self.stored.clone() };
        Ok(is_first)
    }

    fn abandon(&self, stale: &[Stale]) {
        let indexes = stale.iter().filter(|span| span.difference.is_some()).filter_map(|span| span.marked.sent.last());
        discard(&*self.project.store, self.table, indexes.flatten());
    }

    fn latest(&self) -> Result<Option<u64>> {
        Ok(Snapshot::open_root(&*self.project.store, self.stored.folder.clone())?.version())
    }

    fn confirm(&self) -> Result<()> {
        if self.latest()? == self.stored.version() {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Io, "another run has taken over"))
        }
    }

    /// Waits a while for the run that has taken over, or else the two could stop each other for ever.
    fn give_way(&self, worked: Duration) -> Result<()> {
        let (until, mut is_done) = (Instant::now() + Duration::from_secs(5) + 3 * worked, false);
        while !is_done && Instant::now() < until {
            Stop::sleep(Duration::from_millis(200))?;
            is_done = !Snapshot::open(&*self.project.store, self.stored.folder.clone())?
                .receipts
                .values()
                .any(|receipt| receipt.open);
        }
        Ok(())
    }

    /// Returns whether no other run took over. `delivered` gets the receipts that were committed.
    fn send(
        &mut self,
        stale: &[Stale],
        receiver: &mut dyn Receiver,
        commit_every: Duration,
        delivered: &mut Vec<Arc<Receipt>>,
    ) -> Result<bool> {
        let groups = groups(stale, receiver.limits());
        // A database may take two spellings for one key, so those that go must go before any come.
        let deletes_first = groups.len() > 1;
        for group in groups.iter().filter(|group| deletes_first && group.iter().any(Stale::deletes)) {
            self.apply(receiver, group, &[])?;
        }
        let (mut arrived, mut last_commit) = (Vec::new(), Instant::now());
        for (at, group) in groups.iter().enumerate() {
            let outcome = self.apply(receiver, if deletes_first { &[] } else { group }, group);
            arrived.extend(group.iter().filter(|_| outcome.is_ok()).map(|span| {
                Arc::new(Receipt {
                    open: false,
                    sent: Vec::from_iter(span.marked.sent.last().cloned()),
                    ..span.marked.clone()
                })
            }));
            if !arrived.is_empty()
                && (outcome.is_err() || at + 1 == groups.len() || last_commit.elapsed() >= commit_every)
            {
                if !self.commit(arrived.iter().map(|receipt| (receipt.span.start, Some(receipt.clone()))).collect())? {
                    return Ok(false);
                }
                delivered.append(&mut arrived);
                last_commit = Instant::now();
            }
            outcome?;
        }
        Ok(true)
    }

    fn apply(&self, receiver: &mut dyn Receiver, deleting: &[Stale], sending: &[Stale]) -> Result<()> {
        if !deleting.iter().any(Stale::deletes)
            && !self.outline.key.is_empty()
            && sending.iter().all(|span| span.rows() == 0)
        {
            return Ok(());
        }
        let mut cleared: Vec<_> = sending
            .iter()
            .filter(|_| self.outline.key.is_empty())
            .map(|span| self.values_within(span.marked.span))
            .collect();
        cleared.dedup_by(|next, kept| (kept.end == next.start).then(|| kept.end = next.end).is_some());
        let schema = schema_of(&self.outline.columns, &Zone::utc());
        let rows = sending.iter().flat_map(|span| -> Batches {
            match span.difference.as_ref().and_then(|difference| difference.changed.as_ref()) {
                Some(changed) => Box::new(changed.iter().map(|rows| rows.read())),
                None => span.feed.clone().read_all(schema.clone()),
            }
        });
        let deleted = deleting.iter().flat_map(|span| &span.difference).flat_map(|difference| &difference.gone);
        receiver.apply(Change {
            cleared,
            deleted: Box::new(deleted.map(|keys| keys.read())),
            rows: Box::new(rows.map(|batch| Stop::check().and(batch))),
            version: self.stored.version().unwrap_or(0),
            confirm: &|| self.confirm(),
        })
    }

    fn values_within(&self, span: Span) -> std::ops::Range<i64> {
        let is_date = self.outline.time.is_some_and(|time| self.outline.columns[time].ty == Type::Date);
        let Span { start, end } = if is_date { self.table.calendar().dates_within(span) } else { span };
        start..end
    }
}

impl Stale {
    fn deletes(&self) -> bool {
        self.difference.as_ref().is_some_and(|difference| !difference.gone.is_empty())
    }

    fn rows(&self) -> u64 {
        let changed = self.difference.as_ref().and_then(|difference| difference.changed.as_ref());
        changed.map_or(self.marked.digest.rows, |changed| changed.iter().map(|rows| rows.rows()).sum())
    }
}

fn groups(mut stale: &[Stale], (most_rows, most_time): (u64, i64)) -> Vec<&[Stale]> {
    let mut groups = Vec::new();
    while !stale.is_empty() {
        let (mut rows, mut time) = (0, 0_i64);
        let mut has_room = |span: &&Stale| {
            let had_room = rows < most_rows && time < most_time;
            (rows, time) =
                (rows + span.rows(), time.saturating_add(span.marked.span.end.saturating_sub(span.marked.span.start)));
            had_room
        };
        let count = stale.iter().take_while(&mut has_room).count();
        groups.extend(stale.split_off(..count));
    }
    groups
}
