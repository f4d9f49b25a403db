//! Opens a table whose last commit was made by another Delta client.
//!
//! The log is replayed to learn which files are live. A partition whose files are not its receipt's
//! gets a receipt for what is there, with a digest that matches no build, so that it and whatever
//! reads it go stale.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::replay::{Replayed, replay};
use super::{Digest, Receipt, Shape, Snapshot};
use crate::error::{Error, Result, quote};
use crate::store::Store;

fn refusal(store: &dyn Store, folder: &str, why: &str) -> Error {
    Error::project(format!("{} {why}", store.describe(folder))).hint("move it away, or give the table another name")
}

pub(super) fn reconcile(store: &dyn Store, empty: Snapshot, version: u64) -> Result<Snapshot> {
    let live = replay(store, &empty.folder, version)?;
    let refuse = |why| refusal(store, &empty.folder, why);
    let root_id = live.root_id.ok_or_else(|| refuse("is a Delta table that Spanwise did not create"))?;
    if live.protocol.0 > 1 || live.protocol.1 > 2 {
        return Err(refuse("was given Delta features that Spanwise does not support"));
    }
    let mut snapshot = empty.with_root(store, root_id as u64)?;
    snapshot.load(store)?;
    adopt(store, snapshot, live)
}

/// Makes a snapshot's receipts list the files that are live.
pub(super) fn adopt(store: &dyn Store, mut snapshot: Snapshot, live: Replayed) -> Result<Snapshot> {
    let refuse = |why: &str| refusal(store, &snapshot.folder, why);
    let Some(root) = &mut snapshot.root else { return Ok(snapshot) };
    (root.version, root.seal) = (live.version, None);
    root.checks = None;
    root.chunks.clear();
    let calendar = &root.layout.calendar;
    let mut partitions: BTreeMap<_, _> = snapshot.receipts.values().map(|r| (r.span, Default::default())).collect();
    for (key, partition) in live.partitions {
        let span = calendar
            .parse(&key)
            .map(|named| calendar.span_at(named.start))
            .ok()
            .filter(|span| calendar.key(*span) == key);
        partitions.insert(
            span.ok_or_else(|| refuse(&format!("has a partition {} that is no span", quote(&key))))?,
            partition,
        );
    }
    let shape = Arc::new(Shape { columns: root.columns.clone(), ..Shape::default() });
    for (span, (mut files, rows)) in partitions {
        let blank = || Arc::new(Receipt { shape: shape.clone(), ..Receipt::empty(span, 0, Receipt::UNKNOWN) });
        let receipt = snapshot.receipts.entry(span.start).or_insert_with(blank);
        if files.len() != receipt.files.len() || !files.iter().all(|file| receipt.files.contains(file)) {
            files.sort_by(|a, b| a.path.cmp(&b.path));
            let hashes = files.iter().map(|file| xxhash_rust::xxh3::xxh3_128(file.path.as_bytes()));
            let digest = Digest { rows, sum: hashes.fold(0, u128::wrapping_add) };
            *receipt = Arc::new(Receipt {
                files,
                digest,
                owners: Vec::new(),
                definition: Receipt::UNKNOWN,
                ..Receipt::clone(receipt)
            });
        }
    }
    Ok(snapshot)
}
