//! Sends ready jobs to a cluster, a little ahead of its cores, and takes in what comes back.

use std::collections::{BTreeSet, BinaryHeap};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use foldhash::HashMap;
use futures::TryStreamExt;
use parking_lot::MutexGuard;
use rayon::Scope;

use super::{Board, Shared};
use crate::cluster::{BEACONS, Cluster, Errand, Header, Mandate, decode, encode};
use crate::error::{Details, Error, Result};
use crate::plan::{Graph, SlotId};
use crate::project::Project;
use crate::run::order::{Order, Outcome};
use crate::store::{Store, io_runtime};
use crate::time::{DAY, Zone};

/// How soon a job that a local one has made ready is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// Bounds the work that is lost with an executor.
const LONGEST_CHAIN: usize = 64;

type Answer = (Vec<SlotId>, Result<Vec<Option<Outcome>>>);

/// Carries chains to a cluster for as long as it lives.
struct Courier {
    cluster: Arc<dyn Cluster>,
    store: Arc<dyn Store>,
    beacon: String,
    mandate: Arc<str>,
}

impl Courier {
    fn new(cluster: &Arc<dyn Cluster>, project: &Project) -> Result<Self> {
        let (mandate, store) = (Mandate::new(project, None), project.store.clone());
        let (beacon, long_ago) = (Mandate::beacon(mandate.id), chrono::Utc::now().timestamp_micros() - 30 * DAY);
        store.replace(&beacon, b"A run is using a cluster.\n".into())?;
        for of_killed_run in store.inventory(BEACONS)?.iter().filter(|other| other.modified < long_ago) {
            store.delete(&of_killed_run.path)?;
        }
        Ok(Self { cluster: cluster.clone(), store, beacon, mandate: encode(&mandate)?.into() })
    }

    fn send(&self, graph: &Graph, run: u64, chain: Vec<SlotId>, answers: mpsc::Sender<Answer>) -> Result<()> {
        let orders: Vec<_> = chain.iter().map(|id| Order::new(graph, *id, run, &chain)).collect();
        let label = graph.nodes[chain[0].0].table.subject(graph.nodes[chain[0].0].slots[chain[0].1].span);
        let header = Header { label, mandate: self.mandate.clone(), schema: Errand::messages()?, rows: 1 };
        let running = self.cluster.execute(Errand::plan(header, &[encode(&orders)?])?, &Zone::utc());
        let (store, unsent) =
            (self.store.clone(), chain.iter().flat_map(|id| staged_here(graph, *id)).collect::<Vec<_>>());
        let answer = async move {
            if !unsent.is_empty() {
                let synced = tokio::task::spawn_blocking(move || store.sync(&unsent)).await;
                synced.map_err(|error| Error::io("cannot sync", error))??;
            }
            let batches: Vec<_> = running.await?.try_collect().await?;
            let text = batches.iter().flat_map(Errand::texts).next().unwrap_or_default();
            Ok(decode::<Result<_, Details>>(text.as_bytes())??)
        };
        let stop = graph.options.stop.clone();
        io_runtime()?.spawn(async move { answers.send((chain, stop.or_else(answer).await.flatten())).is_ok() });
        Ok(())
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        let _ = self.store.delete(&self.beacon);
    }
}

/// The files that a slot reads and that this process may still be uploading.
fn staged_here<'g>(graph: &'g Graph, (node, slot): SlotId) -> impl Iterator<Item = String> + 'g {
    let inputs = graph.nodes[node].table.inputs.iter().map(|input| &graph.nodes[*input]);
    inputs.zip(&graph.nodes[node].slots[slot].reads).filter(|(input, _)| !input.table.is_portable()).flat_map(
        |(input, read)| {
            let staged = input.slots[read.slots.clone()].iter().filter(|slot| slot.is_staged());
            let files = staged.flat_map(|slot| &slot.receipt).flat_map(|receipt| &receipt.files);
            files.map(|file| format!("{}/{}", input.table.folder(), file.path))
        },
    )
}

impl Shared<'_, '_> {
    pub(super) fn dispatch<'s>(&'s self, cluster: &Arc<dyn Cluster>, scope: &Scope<'s>) {
        let mut board = self.board.lock();
        let (project, options) = (board.pass.graph.project, board.pass.graph.options);
        let (courier, (sender, answers)) = (Courier::new(cluster, project), mpsc::channel::<Answer>());
        // Results that came with an earlier job's, until their own turn.
        let (mut ahead, mut unwanted) = (HashMap::<SlotId, Outcome>::default(), Vec::new());
        let (mut queue, mut in_flight) = (BinaryHeap::new(), 0);
        loop {
            while let Some(ready) = board.for_cluster.pop() {
                match ahead.remove(&ready.id) {
                    Some(outcome) if outcome.inputs == board.pass.graph.inputs_read(ready.id) => {
                        board.finish(ready.id, outcome.unpack())
                    }
                    other => {
                        unwanted.extend(other.map(|outcome| (ready.id, outcome)));
                        queue.push(ready);
                    }
                }
            }
            while in_flight < 2 * cluster.cores().max(1)
                && !board.is_winding_down()
                && let Some(ready) = queue.pop()
            {
                if !board.pass.is_suspended(ready.id.0) {
                    let (graph, run, chain) = (&board.pass.graph, board.pass.ledger.run, board.chain_from(ready.id));
                    match courier
                        .as_ref()
                        .map_err(Error::clone)
                        .and_then(|courier| courier.send(graph, run, chain, sender.clone()))
                    {
                        Ok(()) => in_flight += 1,
                        Err(error) => board.fail(ready.id, error),
                    }
                }
            }
            self.start_workers(&mut board, scope);
            let is_all = queue.is_empty() && board.for_cluster.is_empty() && board.workers == 0 && board.fetchers == 1;
            if in_flight == 0 && (is_all || board.is_winding_down()) {
                break;
            }
            let Ok((chain, answer)) = MutexGuard::unlocked(&mut board, || answers.recv_timeout(LOOK_EVERY)) else {
                continue;
            };
            in_flight -= 1;
            match answer {
                Ok(outcomes) => {
                    ahead.extend(chain.iter().zip(outcomes).filter_map(|(id, outcome)| Some((*id, outcome?))))
                }
                Err(_) if options.stop.is_requested() => {}
                Err(error) => board.fail(chain[0], error),
            }
            if let Some(first) = ahead.remove(&chain[0]) {
                board.finish(chain[0], first.unpack());
            }
        }
        for ((node, _), outcome) in ahead.into_iter().chain(unwanted) {
            outcome.discard(project, board.pass.graph.nodes[node].table);
        }
        drop(courier);
        board.fetchers -= 1;
        self.changed.notify_all();
    }
}

impl Board<'_, '_> {
    fn fail(&mut self, id: SlotId, error: Error) {
        let node = &self.pass.graph.nodes[id.0];
        self.finish(id, Err(error.about(node.table.subject(node.slots[id.1].span))));
    }

    /// A job, and those that wait for nothing but it and each other.
    fn chain_from(&self, first: SlotId) -> Vec<SlotId> {
        let (nodes, mut chain, mut candidates) = (&self.pass.graph.nodes, Vec::new(), BTreeSet::from([first]));
        while let Some(id) = candidates.pop_first().filter(|_| chain.len() < LONGEST_CHAIN) {
            let (table, reads) = (nodes[id.0].table, &nodes[id.0].slots[id.1].reads);
            let mut inputs = table
                .inputs
                .iter()
                .zip(reads)
                .flat_map(|(node, read)| read.slots.clone().rev().map(|slot| (*node, slot)));
            let is_later_span = id.0 == first.0 && id != first;
            let waits = |input: SlotId| nodes[input.0].slots[input.1].is_pending() && !chain.contains(&input);
            if id == first
                || !(is_later_span || self.pass.is_suspended(id.0) || nodes[id.0].model.is_none() || inputs.any(waits))
            {
                chain.push(id);
                candidates
                    .extend(self.watchers.get(&id).into_iter().flatten().filter(|_| !self.pass.is_reshaped(id.0)));
            }
        }
        chain
    }
}
