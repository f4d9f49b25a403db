//! Reads what is stored and what the sources list, and lays out each table's slots.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Graph, Node, Request, Slot, State};
use crate::connector::{Listing, Piece};
use crate::error::{Error, Result};
use crate::project::{Project, SourceRole, Table};
use crate::run::Options;
use crate::table::Snapshot;
use crate::time::Span;
use crate::values::{Column, find_column};

/// More spans than this are surely a mistyped `start`. Hourly, it is 228 years.
const MAX_SPANS: usize = 2_000_000;

impl<'a> Graph<'a> {
    /// The whole graph, with a slot for every span.
    pub fn open(project: &'a Project, request: &'a Request, options: &'a Options) -> Result<Self> {
        Self::open_sources(project, request, options)?.load_receipts()
    }

    /// The graph without the slots of models that have nothing to do.
    pub fn open_to_run(project: &'a Project, request: &'a Request, options: &'a Options) -> Result<Self> {
        let mut graph = Self::open_sources(project, request, options)?;
        if !request.rebuild && request.spans.is_empty() {
            graph.find_dormant();
        }
        graph.load_receipts()
    }

    fn load_receipts(mut self) -> Result<Self> {
        let store = &*self.project.store;
        self.nodes
            .par_iter_mut()
            .filter(|node| node.involved && !node.dormant)
            .try_for_each(|node| node.stored.load(store))?;
        Ok(self)
    }

    fn open_sources(project: &'a Project, request: &'a Request, options: &'a Options) -> Result<Self> {
        let open = |(table, involved): (&'a Table, bool)| {
            let list = || {
                table
                    .source()
                    .filter(|_| involved)
                    .map(|source| source.connector.list(due_range(table, declared(table), options.now)))
            };
            let open = if table.source().is_some() { Snapshot::open } else { Snapshot::open_root };
            let (stored, listing) = rayon::join(|| open(&*project.store, table.folder()), list);
            let (columns, model, unbound, error, slots) = Default::default();
            let mut node = Node {
                table,
                stored: stored?,
                involved,
                dormant: false,
                lookback: Span::EMPTY,
                columns,
                model,
                unbound,
                extent: Span::EMPTY,
                listed: true,
                error,
                slots,
            };
            if let Some(source) = table.source() {
                node.columns = stored_columns(&node, source);
                node.take_listing(listing.unwrap_or_else(|| Ok(Listing::Pieces(BTreeMap::new()))), options.now)?;
            }
            Ok(node)
        };
        let nodes = project.tables.par_iter().zip(involved(project, request)?).map(open).collect::<Result<_>>()?;
        Ok(Self { project, options, request, nodes })
    }
}

/// The targets, what a rebuild of them may make stale, and all that those read.
fn involved(project: &Project, request: &Request) -> Result<Vec<bool>> {
    let mut involved = vec![request.tables.is_empty(); project.tables.len()];
    for name in &request.tables {
        involved[project.find(name)?] = true;
    }
    for (index, table) in project.tables.iter().enumerate().filter(|_| request.rebuild) {
        involved[index] |= table.inputs.iter().any(|input| involved[*input]);
    }
    for (index, table) in project.tables.iter().enumerate().rev() {
        let needed = involved[index];
        table.inputs.iter().for_each(|input| involved[*input] |= needed);
    }
    Ok(involved)
}

fn declared(table: &Table) -> Span {
    Span::new(table.start.unwrap_or(i64::MIN), table.end.unwrap_or(i64::MAX))
}

/// The part of `extent` that a run at `now` builds.
pub(super) fn due_range(table: &Table, extent: Span, now: i64) -> Span {
    if table.calendar().is_whole() {
        return Span::ALL;
    }
    let open = table.calendar().span_at(now);
    Span::new(extent.start, extent.end.min(if table.partial { open.end } else { open.start }))
}

/// A source's stored columns, as the project now declares them.
fn stored_columns(node: &Node, source: &SourceRole) -> Vec<Column> {
    let seen_any = node.stored.receipts.values().any(|receipt| !receipt.shape.columns.is_empty());
    let stored = if seen_any { node.stored.columns() } else { &[] };
    let as_declared = |column: &Column| {
        Column::new(&column.name, node.table.declared_type(&column.name).unwrap_or(&column.ty).clone())
    };
    let mut columns: Vec<_> = stored.iter().filter(|column| !source.excludes(&column.name)).map(as_declared).collect();
    if !columns.is_empty() {
        node.table.add_declared(&mut columns);
    }
    columns
}

impl Table {
    /// Appends the columns that the project names and the input has not shown.
    pub(crate) fn add_declared(&self, columns: &mut Vec<Column>) {
        let time = self.layout.time.iter().filter(|time| self.declared_type(time).is_none());
        for column in
            time.map(|time| Column::new(time, crate::values::Type::Timestamp)).chain(self.declared.iter().cloned())
        {
            if find_column(columns, &column.name).is_none() {
                columns.push(column);
            }
        }
    }

    /// A hash of where a source's rows come from.
    pub(crate) fn origin(&self) -> u64 {
        self.source().map_or(0, |source| xxhash_rust::xxh3::xxh3_64(source.connector.origin().as_bytes()))
    }
}

impl Node<'_> {
    fn take_listing(&mut self, listing: Result<Listing>, now: i64) -> Result<()> {
        let table = self.table;
        let had_pieces = || {
            let same_origin = self.stored.root.as_ref().is_some_and(|root| root.origin == table.origin());
            same_origin && self.stored.receipts.values().any(|receipt| !receipt.pieces.is_empty())
        };
        let mut pieces: BTreeMap<i64, Vec<Piece>> = BTreeMap::new();
        match listing {
            Ok(Listing::Pieces(listed)) => pieces = listed,
            Ok(Listing::Unknown) => self.listed = false,
            // Raw files expire. That all of them have is no reason to stop.
            Ok(Listing::Nothing(_)) if had_pieces() => {}
            Ok(Listing::Nothing(error)) | Err(error) => self.error = Some(error.about(&table.name)),
        }
        let stored = self.stored.receipts.values().filter(|receipt| receipt.digest.rows > 0);
        let history = table.calendar().round_out(stored.fold(Span::EMPTY, |hull, receipt| hull.hull(receipt.span)));
        let first_seen =
            pieces.keys().next().copied().into_iter().chain((!history.is_empty()).then_some(history.start)).min();
        let extent = Span::new(table.start.or(first_seen).unwrap_or(i64::MAX), table.end.unwrap_or(i64::MAX));
        self.lay_out(extent, now)?;
        let closed = self.slots.iter().rev().filter(|slot| slot.due && slot.span.end <= now);
        self.lookback = closed
            .take(table.source().map_or(0, |source| source.lookback))
            .fold(Span::EMPTY, |hull, slot| hull.hull(slot.span));
        // Stored rows stay part of the history, whatever `start` and `through` have become.
        self.extent = extent.hull(history);
        for slot in &mut self.slots {
            slot.pieces = pieces.remove(&slot.span.start).unwrap_or_default();
        }
        Ok(())
    }

    /// Makes a slot for each span that is due within `extent`, and for each stored one.
    pub(super) fn lay_out(&mut self, extent: Span, now: i64) -> Result<()> {
        let (table, calendar) = (self.table, self.table.calendar());
        self.extent = if calendar.is_whole() { Span::ALL } else { extent };
        let due = due_range(table, extent, now);
        if !calendar.is_whole() && due.end.saturating_sub(due.start) / calendar.every.shortest() > MAX_SPANS as i64 {
            return Err(Error::project(format!("{} would have more than {MAX_SPANS} spans", table.name))
                .hint("check its `start`"));
        }
        let slot = |span, due, receipt: Option<_>| {
            let (pieces, fetched, reads, kept) = Default::default();
            Slot {
                span,
                base: receipt.clone(),
                receipt,
                due,
                wanted: false,
                forced: false,
                state: State::Idle,
                pieces,
                fetched,
                reads,
                kept,
            }
        };
        let relaid = self.is_relaid();
        let mut stored = self.stored.receipts.values().filter(|_| !relaid).peekable();
        let mut slots = Vec::with_capacity(self.stored.receipts.len());
        for span in calendar.spans(due) {
            while let Some(earlier) = stored.next_if(|receipt| receipt.span.start < span.start) {
                slots.push(slot(earlier.span, false, Some(earlier.clone())));
            }
            slots.push(slot(span, true, stored.next_if(|receipt| receipt.span.start == span.start).cloned()));
        }
        slots.extend(stored.map(|later| slot(later.span, false, Some(later.clone()))));
        self.slots = slots;
        Ok(())
    }
}
