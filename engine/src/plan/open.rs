//! Reads what is stored and what the sources list, and lays out each table's slots.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::{Graph, Loose, Node, Request, Slot, State};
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
        if !request.rebuild && request.spans.is_empty() && request.range.is_unbounded() {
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
        let is_narrow = !request.spans.is_empty() || !request.range.is_unbounded();
        let open = |((table, involved), stored): ((&'a Table, bool), Snapshot)| {
            let mut node = Node::new(table, involved, stored);
            if let Some(source) = table.source() {
                let is_loose = node.is_loose(source);
                let list = || (involved && !is_narrow).then(|| list(table, source, is_loose, Span::ALL, options.now));
                let (loaded, listing) = rayon::join(|| node.stored.load(&*project.store), list);
                loaded?;
                node.take_listing(project, request, listing, options.now)?;
            }
            Ok(node)
        };
        let nodes = project
            .tables
            .par_iter()
            .zip(involved(project, request)?)
            .zip(open_roots(project)?)
            .map(open)
            .collect::<Result<_>>()?;
        let mut graph = Self { project, options, request, nodes };
        if is_narrow {
            graph.list_what_is_needed()?;
        }
        Ok(graph)
    }

    /// Selects spans before anything is listed, to learn which part of each source to list.
    fn list_what_is_needed(&mut self) -> Result<()> {
        let guess = self.ranges_to_list();
        self.list(&guess)?;
        // What was found may have begun the history earlier, and so have brought more spans in.
        if self.ranges_to_list().iter().zip(&guess).any(|(needed, listed)| !listed.covers(*needed)) {
            self.list(&vec![Span::ALL; guess.len()])?;
        }
        Ok(())
    }

    fn ranges_to_list(&mut self) -> Vec<Span> {
        let is_known =
            self.bind().and_then(|()| self.select()).is_ok() && self.nodes.iter().all(|node| node.unbound.is_none());
        let range = |node: &Node| {
            let wanted =
                node.slots.iter().filter(|slot| slot.wanted).fold(Span::EMPTY, |hull, slot| hull.hull(slot.span));
            // Without a `start`, files may have appeared before the first span that is stored.
            let is_inside = !wanted.is_empty() && (node.table.start.is_some() || wanted.start > node.extent.start);
            if is_known && is_inside && node.table.source().is_some() { wanted } else { Span::ALL }
        };
        self.nodes.iter().map(range).collect()
    }

    fn list(&mut self, ranges: &[Span]) -> Result<()> {
        let Self { project, request, .. } = *self;
        let now = self.options.now;
        self.nodes.par_iter_mut().zip(ranges).filter(|(node, _)| node.involved).try_for_each(|(node, range)| {
            let Some(source) = node.table.source() else { return Ok(()) };
            node.undo_amendments();
            node.take_listing(project, request, Some(list(node.table, source, node.is_loose(source), *range, now)), now)
        })
    }
}

/// No table is older than one that was built from it, or its rows would replace newer results.
fn open_roots(project: &Project) -> Result<Vec<Snapshot>> {
    let open = |table: &Table| Snapshot::open_root(&*project.store, table.folder());
    let mut roots: Vec<Snapshot> = project.tables.par_iter().map(open).collect::<Result<_>>()?;
    for (index, table) in project.tables.iter().enumerate().rev() {
        let read_at = |later: &Snapshot| later.root.as_ref()?.inputs.get(&table.name).copied();
        if roots[index + 1..].iter().filter_map(read_at).max() > roots[index].version() {
            roots[index] = open(table)?;
        }
    }
    Ok(roots)
}

fn list(table: &Table, source: &SourceRole, is_loose: bool, range: Span, now: i64) -> Result<Listing> {
    if is_loose {
        source.connector.list_all()
    } else {
        source.connector.list(due_range(table, declared(table), now).intersect(range))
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
    for (index, table) in project.tables.iter().enumerate() {
        involved[index] |= table.source().and_then(|source| source.shows_bad_rows_of).is_some_and(|of| involved[of]);
    }
    Ok(involved)
}

pub(super) fn declared(table: &Table) -> Span {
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

fn refuse_too_many(table: &Table, due: Span) -> Result<()> {
    let calendar = table.calendar();
    if !calendar.is_whole() && due.end.saturating_sub(due.start) / calendar.every.shortest() > MAX_SPANS as i64 {
        return Err(
            Error::project(format!("{} would have more than {MAX_SPANS} spans", table.name)).hint("set its `start`")
        );
    }
    Ok(())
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

impl<'a> Node<'a> {
    fn new(table: &'a Table, involved: bool, stored: Snapshot) -> Self {
        let (columns, model, unbound, loose, error, slots) = Default::default();
        let (extent, lookback) = (Span::EMPTY, Span::EMPTY);
        Self {
            table,
            stored,
            unamended: None,
            involved,
            dormant: false,
            columns,
            model,
            unbound,
            rewired: Vec::new(),
            accepted: None,
            extent,
            inherited: Span::EMPTY,
            listed: true,
            loose,
            lookback,
            error,
            slots,
        }
    }

    pub(super) fn is_loose(&self, source: &SourceRole) -> bool {
        source.stores && (source.connector.is_loose() || self.stored.root.as_ref().is_some_and(|root| root.is_loose))
    }

    /// The time whose spans are due, in a history that begins at `start`.
    pub fn due(&self, start: i64, now: i64) -> Result<Span> {
        let table = self.table;
        let due = due_range(table, Span::new(start, table.end.unwrap_or(i64::MAX)), now);
        refuse_too_many(table, due).map(|()| due)
    }

    fn take_listing(
        &mut self,
        project: &Project,
        request: &Request,
        listing: Option<Result<Listing>>,
        now: i64,
    ) -> Result<()> {
        let table = self.table;
        let Some(source) = table.source() else { return Ok(()) };
        let has_listing = listing.is_some();
        let had_pieces = || {
            let same_origin = self.stored.root.as_ref().is_some_and(|root| root.origin == table.origin());
            let has_pieces = self.stored.receipts.values().any(|receipt| !receipt.pieces.is_empty());
            same_origin && (has_pieces || !self.stored.manifest.pieces.is_empty() || source.drop_vanished)
        };
        let mut pieces: BTreeMap<i64, Vec<Piece>> = BTreeMap::new();
        let mut loose = Vec::new();
        match listing {
            None => {}
            Some(Ok(Listing::Pieces(listed))) => pieces = listed,
            Some(Ok(Listing::Loose(listed))) => loose = listed,
            Some(Ok(Listing::Unknown)) => self.listed = false,
            // Raw files expire. That all of them have is no reason to stop.
            Some(Ok(Listing::Nothing(_))) if had_pieces() => {}
            Some(Ok(Listing::Nothing(error)) | Err(error)) => self.error = Some(error.about(&table.name)),
        }
        let mut originals = BTreeSet::new();
        if has_listing && self.error.is_none() {
            match self.reconcile(project, request, source, &pieces, &loose) {
                Ok(found) => originals = found,
                Err(error) => {
                    self.undo_amendments();
                    self.error = Some(error.about(&table.name));
                }
            }
        }
        self.columns = stored_columns(self, source);
        if self.involved && self.listed && self.is_loose(source) {
            let due = due_range(table, declared(table), now);
            self.loose = Some(Loose::new(table, source, &self.stored, loose, due, originals));
        }
        // No later commit may come to record that the files have been found under the new path.
        if self.unamended.is_some()
            && !self.has_pieces_to_split()
            && let Some(root) = &mut self.stored.root
        {
            root.origin = table.origin();
        }
        // A table that was whole says nothing of its time until it has been split.
        let dated =
            || self.stored.receipts.values().filter(|receipt| receipt.span != Span::ALL || table.calendar().is_whole());
        let stored = dated().filter(|receipt| receipt.digest.rows > 0);
        let history = table.calendar().round_out(stored.fold(Span::EMPTY, |hull, receipt| hull.hull(receipt.span)));
        let first_stored = dated().next().map(|first| table.calendar().span_at(first.span.start).start);
        let first_seen = pieces
            .keys()
            .next()
            .copied()
            .into_iter()
            .chain(first_stored.filter(|_| !self.is_relaid() || !history.is_empty()))
            .min();
        let extent = Span::new(table.start.or(first_seen).unwrap_or(i64::MAX), table.end.unwrap_or(i64::MAX));
        self.lay_out(extent, now)?;
        let closed = self.slots.iter().rev().filter(|slot| slot.due && slot.span.end <= now);
        self.lookback = closed.take(source.lookback).fold(Span::EMPTY, |hull, slot| hull.hull(slot.span));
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
        refuse_too_many(table, due)?;
        let slot = |span, due, receipt: Option<_>| {
            let (pieces, fetched, reads, kept, shared) = Default::default();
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
                shared,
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
