//! Reads pieces whose rows may belong to any span, types them, and scatters them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::mpsc::sync_channel;
use std::time::Instant;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use foldhash::HashSet;
use parking_lot::Mutex;

use super::conform::respelling;
use super::intake::{self, Destination, Scope};
use super::job::came_back_empty;
use super::scatter::{Fragments, Scatter, scatter_each};
use super::{Event, Options, Owned};
use crate::connector::{Input, Piece};
use crate::error::{Error, Result, guarded};
use crate::plan::{Graph, Node};
use crate::project::{Project, SourceRole, Table};
use crate::stop::Stop;
use crate::table::{Content, Loaded, Manifest, Reading, Shape, Snapshot, hidden_columns};
use crate::time::{Span, Zone};
use crate::values::{Column, grow, schema_of};

/// A piece that was read to its end.
pub(super) struct Read {
    pub loaded: Loaded,
    pub shape: Shape,
    widened: Vec<Error>,
    /// Of its files.
    pub checksums: Vec<u64>,
    /// How many of its rows were left out for their time.
    pub outside: u64,
    /// The tag of its rows; those of an abandoned first reading have another.
    pub tag: u32,
}

pub(super) struct Gathered {
    pub reads: Vec<Read>,
    pub fragments: Fragments,
    /// The columns that hold the stored values and all that were read.
    pub columns: Vec<Column>,
    /// By owner.
    pub failures: BTreeMap<u32, Error>,
    /// Whether no piece was left for another round.
    pub is_complete: bool,
}

impl Gathered {
    /// The pieces that have not failed since they were read.
    pub fn sound(&self) -> impl Iterator<Item = &Read> {
        self.reads.iter().filter(|read| !self.failures.contains_key(&read.loaded.owner))
    }

    /// The owners whose stored rows go, and the manifest once the sound pieces have taken their place.
    pub fn manifest(&self, old: &Manifest, gone: &BTreeSet<u32>) -> (BTreeSet<u32>, Manifest) {
        let owners = self.sound().map(|read| &read.loaded.owner).chain(gone);
        let replaced = owners.copied().filter(|owner| !self.failures.contains_key(owner)).collect();
        let manifest = old.replace(&replaced, self.sound().map(|read| (&read.loaded, &read.shape)));
        (replaced, manifest)
    }
}

pub(super) struct Gather<'a> {
    table: &'a Table,
    source: &'a SourceRole,
    options: &'a Options,
    allow_loss: bool,
    project: &'a Project,
    stored: &'a Snapshot,
    /// Those of the files in the manifest.
    checksums: HashSet<u64>,
    /// If each piece is the fetch of the span that is its extent: what the spans list, by their start.
    pub by_span: Option<BTreeMap<i64, Vec<Piece>>>,
    /// Inputs that are at hand, by owner.
    pub fetched: Mutex<BTreeMap<u32, Result<Box<dyn Input>>>>,
    /// Once a piece has been read and this time has passed, owners from this one on wait for another round.
    pub deadline: Option<(Instant, u32)>,
    tags: AtomicU32,
}

impl<'a> Gather<'a> {
    pub fn new(graph: &'a Graph, index: usize, source: &'a SourceRole) -> Self {
        let Node { table, stored, .. } = &graph.nodes[index];
        let (by_span, fetched, deadline, tags) = Default::default();
        Self {
            table,
            source,
            options: graph.options,
            allow_loss: graph.request.allow_loss,
            project: graph.project,
            stored,
            checksums: stored.manifest.pieces.iter().filter_map(|loaded| Some(loaded.content?.checksum)).collect(),
            by_span,
            fetched,
            deadline,
            tags,
        }
    }

    /// `with_the_rest` adds the other pieces that can be read again, should a wider type need that.
    pub fn run(
        mut self,
        (graph, index): (&Graph, usize),
        mut wanted: Vec<Loaded>,
        with_the_rest: impl Fn(Vec<Loaded>) -> Vec<Loaded>,
    ) -> Result<Gathered> {
        let node = &graph.nodes[index];
        // A database says what its types are.
        let is_inferred = self.source.connector.mirror().is_none();
        let mut columns = if is_inferred { node.columns.clone() } else { Vec::new() };
        let (mut failures, mut is_complete) = (BTreeMap::new(), true);
        (self.options.on_event)(Event::Planned { table: &self.table.name, spans: wanted.len() });
        loop {
            let (outcomes, fragments) = self.read_all(&wanted, &columns)?;
            Stop::check()?;
            (is_complete, self.deadline) = (is_complete && outcomes.iter().all(Option::is_some), None);
            let (before, mut reads) = (columns.clone(), Vec::new());
            for (loaded, result) in wanted.iter().zip(outcomes).filter_map(|(loaded, read)| Some((loaded, read?))) {
                let grown = result.and_then(|read| {
                    let grown = grow(&columns, &read.shape.columns);
                    match read.widened.first().filter(|_| node.has_rows() && graph.broken_by(index, &grown).is_some()) {
                        Some(witness) => Err(witness.clone()),
                        None => Ok((grown, read)),
                    }
                });
                match grown {
                    Ok((grown, read)) => {
                        columns = grown;
                        reads.push(read);
                    }
                    Err(error) => failures.extend([(loaded.owner, error)]),
                }
            }
            // Values whose spelling a wider type would change are read again, as text from the start.
            let respells = |shape: &Shape| is_inferred && columns != before && respelling(shape, &columns).is_some();
            let stored_too = node.stored.receipts.values().any(|receipt| respells(&receipt.shape));
            if !stored_too && !reads.iter().any(|read| respells(&read.shape)) {
                return Ok(Gathered { reads, fragments, columns, failures, is_complete });
            }
            wanted = reads.into_iter().map(|read| read.loaded).collect();
            if stored_too {
                wanted = with_the_rest(wanted);
                wanted.retain(|loaded| !failures.contains_key(&loaded.owner));
            }
        }
    }

    /// `None` is a piece that was left for another round.
    fn read_all(&self, pieces: &[Loaded], columns: &[Column]) -> Result<(Vec<Option<Result<Read>>>, Fragments)> {
        // Only new columns are passed on: a wider type may yet be refused.
        let (known, any_read) = (Mutex::new(columns.to_vec()), AtomicBool::new(false));
        let fetch = |loaded: &Loaded| {
            let is_late = self.deadline.is_some_and(|(time, first)| loaded.owner >= first && Instant::now() >= time);
            let waits = Stop::check().is_err() || (is_late && any_read.load(Ordering::Relaxed));
            (!waits).then(|| guarded(|| self.fetch(loaded)))
        };
        let read = |loaded: &Loaded, input: Result<Box<dyn Input>>, scatter: &mut Scatter| {
            let floor = known.lock().clone();
            let read = guarded(|| self.read(loaded, &*input?, &floor, scatter));
            if let Some(read) = read.as_ref().ok().filter(|read| read.widened.is_empty()) {
                let mut known = known.lock();
                *known = grow(&known, &read.shape.columns);
            }
            (self.options.on_event)(Event::Settled { table: &self.table.name });
            any_read.fetch_or(read.is_ok(), Ordering::Relaxed);
            read
        };
        let (sorting, fetchers) = ((&self.table.layout, self.options), self.source.connector.concurrency());
        if fetchers == 0 {
            return scatter_each(pieces, sorting, |loaded, scatter| Some(read(loaded, fetch(loaded)?, scatter)));
        }
        // Each fetcher holds its input until the worker that reads that piece takes it.
        let (senders, receivers): (Vec<_>, Vec<_>) = pieces.iter().map(|_| sync_channel(0)).unzip();
        let (queue, stop) = (Mutex::new(pieces.iter().zip(senders)), Stop::current());
        std::thread::scope(|threads| {
            for _ in 0..fetchers.min(pieces.len()) {
                threads.spawn(|| {
                    stop.govern_this_thread();
                    let mut rest = std::iter::from_fn(|| queue.lock().next());
                    rest.all(|(loaded, sender)| sender.send(fetch(loaded)).is_ok())
                });
            }
            let ahead: Vec<_> = pieces.iter().zip(receivers.into_iter().map(Mutex::new)).collect();
            scatter_each(&ahead, sorting, |(loaded, input), scatter| {
                Some(read(loaded, input.lock().recv().ok()??, scatter))
            })
        })
    }

    fn fetch(&self, loaded: &Loaded) -> Result<Box<dyn Input>> {
        let at_hand = self.fetched.lock().remove(&loaded.owner);
        at_hand.unwrap_or_else(|| match &self.by_span {
            Some(listed) => {
                self.source.connector.fetch(loaded.extent, listed.get(&loaded.extent.start).map_or(&[], |own| own))
            }
            None => self.source.connector.fetch(Span::ALL, std::slice::from_ref(&loaded.piece)),
        })
    }

    fn read(&self, loaded: &Loaded, input: &dyn Input, columns: &[Column], scatter: &mut Scatter) -> Result<Read> {
        let scope = match self.by_span {
            Some(_) => Scope::Span(if self.source.keep_outside { Span::ALL } else { loaded.extent }),
            None => Scope::Loose(loaded.extent, &loaded.piece),
        };
        let mut rows = Tagged { gather: self, loaded, scatter, tag: 0, rows: 0 };
        rows.restart();
        let typed = intake::read(self.table, scope, input, columns, Some(&mut rows))?;
        if rows.rows == 0 && loaded.rows > 0 && !self.allow_loss && !self.source.drop_vanished {
            return Err(typed.all_bad().map_or_else(|| self.came_back_empty(loaded), Ok)?);
        }
        let checksums = input.checksums()?;
        typed.warnings.iter().for_each(|warning| (self.options.on_event)(Event::Warning(warning)));
        let loaded = Loaded {
            rows: rows.rows,
            clipped: typed.outside > 0,
            bad_rows: typed.bad_rows,
            definition: self.table.fingerprint,
            reading: Reading::of(self.source),
            content: checksums.first().map(|checksum| Content::new(*checksum, loaded.content, &self.checksums)),
            ..loaded.clone()
        };
        Ok(Read {
            loaded,
            shape: typed.shape,
            widened: typed.widened,
            checksums,
            outside: typed.outside,
            tag: rows.tag,
        })
    }

    fn came_back_empty(&self, loaded: &Loaded) -> Result<Error> {
        if self.by_span.is_some() {
            return Ok(came_back_empty(loaded.rows, &self.table.layout.describe_rows([(loaded.extent, loaded.rows)])));
        }
        let owned = Owned { project: self.project, table: self.table, stored: self.stored };
        let rows = owned.describe(&[loaded.owner].into())?;
        Ok(came_back_empty(loaded.rows, &rows).at(self.source.connector.describe(&loaded.piece)))
    }
}

/// Hands a piece's rows to a scatter.
struct Tagged<'a, 's> {
    gather: &'a Gather<'a>,
    loaded: &'a Loaded,
    scatter: &'a mut Scatter<'s>,
    tag: u32,
    rows: u64,
}

impl Destination for Tagged<'_, '_> {
    fn write(&mut self, shape: &Shape, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        let Gather { table, source, .. } = self.gather;
        let (mut columns, mut arrays) = (shape.columns.clone(), arrays.to_vec());
        if source.keying.is_some() && source.connector.mirror().is_none() {
            columns.extend(hidden_columns());
            arrays.push(Arc::new(Int64Array::from_value(self.loaded.owner.into(), rows)));
            arrays.push(Arc::new(Int64Array::from_iter_values((self.rows as i64..).take(rows))));
        }
        self.rows += rows as u64;
        let batch = RecordBatch::try_new(schema_of(&columns, &Zone::utc()), arrays)?;
        match table.layout.time_index(&columns) {
            None if !table.calendar().is_whole() => {
                self.scatter.push_at(batch, &vec![self.loaded.extent.start; rows], self.tag)
            }
            time => self.scatter.push(batch, time, self.tag),
        }
    }

    fn restart(&mut self) -> bool {
        self.tag = self.gather.tags.fetch_add(1, Ordering::Relaxed);
        std::mem::take(&mut self.rows) > 0
    }
}
