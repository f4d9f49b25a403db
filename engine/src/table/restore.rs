//! Makes an earlier version of a table current again, as a new commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::checksum::Checked;
use super::replay::{checkpoint_of, replay};
use super::snapshot::damaged;
use super::{Log, Receipt, Snapshot, Swap, delta, foreign};
use crate::error::{Error, Result};
use crate::store::Store;

/// Returns the new version, or `None` if another commit came first.
pub(crate) fn restore(store: &dyn Store, folder: &str, version: u64) -> Result<Option<u64>> {
    let latest = Log::whole(store, folder)?.latest();
    let Some(latest) = latest.filter(|latest| version <= *latest) else {
        return Err(Error::usage(format!("{folder} has no version {version}")).hint("`spanwise log` lists them"));
    };
    let mut current = Snapshot::open(store, folder.into());
    if let Ok(current) = &current {
        current.still_has(version)?;
    }
    let target = Snapshot::at(store, folder.into(), version)?;
    let replayed = replay(store, folder, current.as_ref().ok().and_then(Snapshot::version).unwrap_or(latest));
    let log_is_broken = replayed.is_err();
    if current.as_ref().is_err_and(|error| error.is_damage()) {
        current = Ok(salvage(store, &target, latest, replayed)?);
    }
    let (mut current, Some(root)) = (current?, &target.root) else { return Ok(None) };
    let differs =
        |(start, receipt): &(&i64, &Arc<Receipt>)| log_is_broken || current.receipts.get(start) != Some(receipt);
    let restored = target.receipts.par_iter().filter(differs).map(|(start, receipt)| {
        with_statistics(store, folder, receipt).map(|receipt| (*start, Some(Arc::new(receipt))))
    });
    let mut changes: BTreeMap<_, _> = restored.collect::<Result<_>>()?;
    changes.extend(
        current.receipts.keys().filter(|start| !target.receipts.contains_key(start)).map(|start| (*start, None)),
    );
    let swap =
        || Swap { manifest: Some(target.manifest.clone()), changes: changes.clone(), ..Swap::like("rollback", root) };
    if swap().commit(store, &mut current)?.overtaken {
        return Ok(None);
    }
    if let (true, Some(root), Some(root_id)) = (log_is_broken, &current.root, current.root_id) {
        // Readers start from the last checkpoint, so one that stands alone hides the damage before it.
        let whole = swap().entry(&Snapshot::empty(folder.into()), root, root_id)?;
        checkpoint_of(vec![(format!("{:020}.json", 0), whole.into())], store, folder, root.version)?;
    }
    Ok(current.version())
}

/// What to commit over when the latest version cannot be read: the files that its log has live, if
/// that is readable.
fn salvage(
    store: &dyn Store,
    target: &Snapshot,
    latest: u64,
    live: Result<super::replay::Replayed>,
) -> Result<Snapshot> {
    let mut base = match live {
        Ok(live) => foreign::adopt(store, target.clone(), live)?,
        Err(error) if error.is_damage() => target.clone(),
        Err(error) => return Err(error),
    };
    if let Some(root) = &mut base.root {
        // The schema in the log is not known either, so the commit must state it.
        (root.version, root.columns) = (latest, Vec::new());
    }
    Ok(base)
}

/// Reading each footer also shows that the files are still there.
fn with_statistics(store: &dyn Store, folder: &str, receipt: &Receipt) -> Result<Receipt> {
    let mut receipt = receipt.clone();
    for file in &mut receipt.files {
        let path = format!("{folder}/{}", file.path);
        let (_, metadata) = Checked::open(store.open(&path)?, file).map_err(|error| damaged(store, &path, error))?;
        file.stats = Some(delta::file_stats(&receipt.shape.columns, &metadata));
    }
    Ok(receipt)
}
