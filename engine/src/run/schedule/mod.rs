//! Runs a pass's jobs on rayon, depth first.
//!
//! Workers share one board. Each takes the ready job that comes first, with models before sources so
//! that they find their input in memory, and on finishing asks the decision again for the slots that
//! were waiting on it. A slot watches only one unsettled input at a time, so a model that reads all
//! of history costs no more edges than one that reads a day. Sources that wait on the network are
//! fetched by threads of their own, a few spans ahead of the workers. With a cluster, another thread
//! sends it the jobs that it can run.

mod dispatch;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rayon::Scope;

use super::checks::Checker;
use super::job::{Job, Staged};
use super::{Event, Pass};
use crate::error::{Result, guarded};
use crate::plan::{SlotId, State};
use crate::project::Table;

/// The most that one span's staged rows may take of memory.
const KEPT_BYTES_PER_SPAN: usize = 64 << 20;
/// A job over fewer rows is not worth splitting among idle cores.
const WIDE_ROWS: u64 = 500_000;

/// How often the thread that commits looks at the clock, and whether it has been asked to stop.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// A job that can start. The greatest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ready {
    is_derived: bool,
    start: Reverse<i64>,
    /// Later nodes are further downstream.
    id: SlotId,
}

struct Board<'p, 'a> {
    pass: &'p mut Pass<'a>,
    ready: BinaryHeap<Ready>,
    for_cluster: Vec<Ready>,
    /// For each node: slots to fetch, and how many are being fetched or wait for a worker.
    to_fetch: Vec<(VecDeque<usize>, usize)>,
    watchers: HashMap<SlotId, Vec<SlotId>>,
    /// For each slot: how many pending slots read it.
    readers: Vec<Vec<i32>>,
    kept_bytes: usize,
    /// The shared slots that a running job reads, with that job.
    in_use: HashMap<SlotId, SlotId>,
    workers: usize,
    running: usize,
    fetchers: usize,
    next_commit: Instant,
    /// No more jobs start until a source's partitions have been given its new types.
    paused: bool,
}

struct Shared<'p, 'a> {
    board: Mutex<Board<'p, 'a>>,
    /// Signalled when a fetched input was taken, and when a worker or a fetcher ends.
    changed: Condvar,
    checkers: Vec<Checker>,
    cores: usize,
}

impl Pass<'_> {
    /// Runs the pending jobs of the tables that `takes_part`, committing from time to time.
    /// Returns whether it paused, because a source has to be conformed before it can be committed.
    pub(super) fn run_jobs(&mut self, takes_part: impl Fn(&Table) -> bool) -> bool {
        let (pool, options) = (self.pool, self.graph.options);
        let checkers = self.graph.nodes.iter().map(|_| Checker::new(options.now)).collect();
        let board = Board::new(self, takes_part);
        let fetchers: Vec<usize> = (0..board.to_fetch.len())
            .flat_map(|node| vec![node; board.concurrency(node).min(board.to_fetch[node].0.len())])
            .collect();
        let has_remote_jobs =
            !board.for_cluster.is_empty() || board.watchers.values().flatten().any(|id| board.is_remote(id.0));
        let cluster = options.cluster.as_ref().filter(|_| has_remote_jobs);
        let board = Mutex::new(Board { fetchers: fetchers.len() + usize::from(cluster.is_some()), ..board });
        let shared = &Shared { board, changed: Condvar::new(), checkers, cores: options.workers() };
        pool.in_place_scope(|scope| {
            std::thread::scope(|threads| {
                for node in fetchers {
                    threads.spawn(move || {
                        options.stop.govern_this_thread();
                        shared.fetch(node, scope);
                    });
                }
                let mut board = shared.board.lock();
                if let Some(cluster) = cluster {
                    threads.spawn(|| shared.dispatch(cluster, scope));
                }
                shared.start_workers(&mut board, scope);
                while board.workers + board.fetchers > 0 {
                    if board.is_time_to_commit() {
                        board.commit();
                        shared.changed.notify_all();
                    }
                    shared.changed.wait_for(&mut board, LOOK_EVERY);
                    if board.is_winding_down() {
                        shared.changed.notify_all();
                    }
                }
                board.paused && !options.stop.is_requested()
            })
        })
    }
}

impl<'p, 'a> Shared<'p, 'a> {
    fn start_workers<'s>(&'s self, board: &mut Board, scope: &Scope<'s>) {
        while !board.is_winding_down() && board.workers < self.cores.min(board.running + board.ready.len()) {
            board.workers += 1;
            scope.spawn(|scope| self.work(scope));
        }
    }

    fn work<'s>(&'s self, scope: &Scope<'s>) {
        let mut board = self.board.lock();
        while let Some((id, mut job)) = board.next_job() {
            if board.concurrency(id.0) > 0 {
                self.changed.notify_all();
            }
            let jobs = board.running
                + board.ready.len()
                + board.to_fetch.iter().map(|(queue, _)| queue.len()).sum::<usize>()
                + 1;
            if job.input_rows() >= WIDE_ROWS {
                job.share = board.pass.graph.options.share_among(jobs);
            }
            board.running += 1;
            let result = MutexGuard::unlocked(&mut board, || job.run(&self.checkers[id.0]));
            board.running -= 1;
            if result.is_ok() || !board.pass.graph.options.stop.is_requested() {
                board.finish(id, result);
            }
            // Committing may wait on rayon, so it is left to a thread that is no worker.
            if board.is_time_to_commit() && !board.ready.is_empty() {
                self.changed.notify_all();
                self.changed.wait(&mut board);
            }
            self.start_workers(&mut board, scope);
        }
        board.workers -= 1;
        self.changed.notify_all();
    }

    fn fetch<'s>(&'s self, node: usize, scope: &Scope<'s>) {
        let mut board = self.board.lock();
        let (table, ahead) = (board.pass.graph.nodes[node].table, board.concurrency(node) + self.cores);
        while let (Some(source), false) = (
            table.source(),
            board.to_fetch[node].0.is_empty() || board.pass.is_suspended(node) || board.is_winding_down(),
        ) {
            let (queue, in_hand) = &mut board.to_fetch[node];
            let Some(slot) = queue.pop_front_if(|_| *in_hand < ahead) else {
                self.changed.wait(&mut board);
                continue;
            };
            *in_hand += 1;
            let wanted = &board.pass.graph.nodes[node].slots[slot];
            if wanted.fetched.is_none() {
                let (span, pieces) = (wanted.span, wanted.pieces.clone());
                let input = MutexGuard::unlocked(&mut board, || guarded(|| source.connector.fetch(span, &pieces)));
                board.pass.graph.nodes[node].slots[slot].fetched = Some(input);
            }
            board.make_ready((node, slot));
            self.start_workers(&mut board, scope);
        }
        board.fetchers -= 1;
        self.changed.notify_all();
    }
}

impl<'p, 'a> Board<'p, 'a> {
    fn new(pass: &'p mut Pass<'a>, takes_part: impl Fn(&Table) -> bool) -> Self {
        let nodes = &pass.graph.nodes;
        let mut pending = Vec::new();
        // Counted as differences first, so that a long range costs no more than a short one.
        let mut readers: Vec<Vec<i32>> = nodes.iter().map(|node| vec![0; node.slots.len() + 1]).collect();
        for (index, node) in
            nodes.iter().enumerate().filter(|(index, node)| takes_part(node.table) && !pass.is_suspended(*index))
        {
            let before = pending.len();
            for (at, slot) in node.slots.iter().enumerate() {
                let State::Pending { after, .. } = slot.state else { continue };
                pending.push(((index, at), after));
                for (input, read) in node.table.inputs.iter().zip(&slot.reads) {
                    readers[*input][read.slots.start] += 1;
                    readers[*input][read.slots.end] -= 1;
                }
            }
            if pending.len() > before {
                (pass.graph.options.on_event)(Event::Planned {
                    table: &node.table.name,
                    spans: pending.len() - before,
                });
            }
        }
        for counts in &mut readers {
            (1..counts.len()).for_each(|at| counts[at] += counts[at - 1]);
        }
        let to_fetch = nodes.iter().map(|_| Default::default()).collect();
        let (ready, watchers) = Default::default();
        let (next_commit, (kept_bytes, in_use, workers, running, fetchers, paused)) =
            (Instant::now() + pass.graph.options.commit_every, Default::default());
        let mut board = Self {
            pass,
            ready,
            for_cluster: Vec::new(),
            to_fetch,
            watchers,
            readers,
            kept_bytes,
            in_use,
            workers,
            running,
            fetchers,
            next_commit,
            paused,
        };
        for (id, after) in pending {
            match after {
                Some(input) => board.watchers.entry(input).or_default().push(id),
                None if board.concurrency(id.0) > 0 => board.to_fetch[id.0].0.push_back(id.1),
                None => board.make_ready(id),
            }
        }
        board
    }

    fn is_winding_down(&self) -> bool {
        self.paused || self.pass.graph.options.stop.is_requested()
    }

    fn is_time_to_commit(&self) -> bool {
        !self.paused && Instant::now() >= self.next_commit
    }

    fn commit(&mut self) {
        self.pass.commit_so_far();
        self.paused = (0..self.readers.len()).any(|node| self.pass.has_outgrown_types(node));
        self.next_commit = Instant::now() + self.pass.graph.options.commit_every;
    }

    fn is_remote(&self, node: usize) -> bool {
        self.pass.graph.options.cluster.is_some() && self.pass.graph.nodes[node].table.is_portable()
    }

    fn concurrency(&self, node: usize) -> usize {
        self.pass.graph.nodes[node]
            .table
            .source()
            .filter(|source| source.stores && !self.is_remote(node))
            .map_or(0, |source| source.connector.concurrency())
    }

    fn make_ready(&mut self, (node, slot): SlotId) {
        let of = &self.pass.graph.nodes[node];
        let ready = Ready {
            is_derived: of.table.source().is_none(),
            start: Reverse(of.slots[slot].span.start),
            id: (node, slot),
        };
        if self.is_remote(node) { self.for_cluster.push(ready) } else { self.ready.push(ready) }
    }

    /// The slots that a job reads, of those inputs where that is just one with a span.
    fn sole_inputs(&self, (node, slot): SlotId) -> impl Iterator<Item = SlotId> {
        let nodes = &self.pass.graph.nodes;
        let reads = nodes[node].table.inputs.iter().zip(&nodes[node].slots[slot].reads);
        reads
            .filter(|(input, read)| read.slots.len() == 1 && !nodes[**input].table.calendar().is_whole())
            .map(|(input, read)| (*input, read.slots.start))
    }

    /// A job whose input another is decoding would wait for that, so it is left to follow it if there is other work.
    fn pop_ready(&mut self) -> Option<SlotId> {
        let mut passed = Vec::new();
        while self
            .ready
            .peek()
            .is_some_and(|first| self.sole_inputs(first.id).any(|input| self.in_use.contains_key(&input)))
        {
            passed.extend(self.ready.pop());
        }
        let next = self.ready.pop().or_else(|| (!passed.is_empty()).then(|| passed.remove(0)));
        self.ready.extend(passed);
        next.map(|ready| ready.id)
    }

    /// Has a job leave the columns that it decodes for the others that read them, as far as they fit.
    fn share_inputs(&mut self, id: SlotId) {
        let table = self.pass.graph.nodes[id.0].table;
        for (at, input) in table.inputs.iter().enumerate() {
            for read in self.pass.graph.nodes[id.0].slots[id.1].reads[at].slots.clone() {
                let slot = &self.pass.graph.nodes[*input].slots[read];
                let bytes = self.bytes_if_shared((*input, read));
                let fits =
                    bytes <= KEPT_BYTES_PER_SPAN && self.kept_bytes + bytes <= self.pass.graph.options.kept_bytes();
                if self.readers[*input][read] > 1
                    && slot.kept.is_none()
                    && slot.shared.is_none()
                    && !slot.is_pending()
                    && fits
                {
                    self.kept_bytes += bytes;
                    self.pass.graph.nodes[*input].slots[read].shared = Some(Arc::default());
                }
            }
        }
        let shared: Vec<_> = self
            .sole_inputs(id)
            .filter(|(node, slot)| self.pass.graph.nodes[*node].slots[*slot].shared.is_some())
            .collect();
        self.in_use.extend(shared.into_iter().map(|input| (input, id)));
    }

    fn bytes_if_shared(&self, (node, slot): SlotId) -> usize {
        let Some(receipt) = &self.pass.graph.nodes[node].slots[slot].receipt else { return 0 };
        let stored = receipt.bytes()
            + receipt.pieces.iter().filter(|_| receipt.files.is_empty()).map(|piece| piece.bytes).sum::<u64>();
        (receipt.digest.rows * 12 * receipt.shape.columns.len() as u64).max(4 * stored) as usize
    }

    fn next_job(&mut self) -> Option<(SlotId, Job<'a>)> {
        while !self.is_winding_down() {
            let (node, slot) = self.pop_ready()?;
            self.to_fetch[node].1 = self.to_fetch[node].1.saturating_sub(1);
            let fetched = self.pass.graph.nodes[node].slots[slot].fetched.take();
            if !self.pass.is_suspended(node) {
                self.share_inputs((node, slot));
                let mut job = Job::new(&self.pass.graph, (node, slot), self.pass.ledger.run, fetched);
                if self.readers[node][slot] > 0 && !self.pass.is_reshaped(node) {
                    job.room =
                        self.pass.graph.options.kept_bytes().saturating_sub(self.kept_bytes).min(KEPT_BYTES_PER_SPAN);
                }
                return Some(((node, slot), job));
            }
        }
        None
    }

    fn finish(&mut self, id: SlotId, result: Result<Staged>) {
        self.in_use.retain(|_, job| *job != id);
        self.pass.stage(id, result);
        self.kept_bytes += self.bytes_kept_by(id);
        let mut settled = vec![id];
        while let Some(id) = settled.pop() {
            (self.pass.graph.options.on_event)(Event::Settled { table: &self.pass.graph.nodes[id.0].table.name });
            self.release_inputs(id);
            for watcher in self.watchers.remove(&id).unwrap_or_default() {
                if self.pass.is_suspended(watcher.0) {
                    continue;
                }
                let state = self.pass.graph.decide_again(watcher, self.pass.ledger);
                match state {
                    State::Pending { after: Some(input), .. } => self.watchers.entry(input).or_default().push(watcher),
                    State::Pending { after: None, .. } => self.make_ready(watcher),
                    _ => settled.push(watcher),
                }
                self.pass.graph.nodes[watcher.0].slots[watcher.1].state = state;
            }
        }
    }

    fn bytes_kept_by(&self, (node, slot): SlotId) -> usize {
        if self.pass.graph.nodes[node].slots[slot].shared.is_some() {
            return self.bytes_if_shared((node, slot));
        }
        self.pass.graph.nodes[node].slots[slot]
            .kept
            .iter()
            .flat_map(|kept| kept.iter())
            .map(|batch| batch.get_array_memory_size())
            .sum()
    }

    /// Frees the rows that no pending slot reads any more.
    fn release_inputs(&mut self, (node, slot): SlotId) {
        let table = self.pass.graph.nodes[node].table;
        for (at, input) in table.inputs.iter().enumerate() {
            for read in self.pass.graph.nodes[node].slots[slot].reads[at].slots.clone() {
                self.readers[*input][read] -= 1;
                if self.readers[*input][read] == 0 {
                    self.kept_bytes = self.kept_bytes.saturating_sub(self.bytes_kept_by((*input, read)));
                    let slot = &mut self.pass.graph.nodes[*input].slots[read];
                    (slot.kept, slot.shared) = (None, None);
                }
            }
        }
    }
}
