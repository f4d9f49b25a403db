//! Deletes what no version since some time needs.
//!
//! A file counts from when it was replaced, not from when it was written. One that no commit names
//! may be staged by a run that is still going, so it counts from when it was written. A vacuum first
//! commits what it is about to delete: a run or a rollback that relied on any of it then loses the
//! race for the next version, and decides again.

use foldhash::HashSet;
use rayon::prelude::*;

use super::log::{Record, log_folder, version_of};
use super::snapshot::Swept;
use super::swap::CLOCK_SKEW;
use super::{Log, Manifest, Snapshot, Swap};
use crate::error::Result;
use crate::store::{Store, StoredFile};

/// Requests wait far longer than they work.
const DELETES_AT_ONCE: usize = 32;

/// Returns the files that it deleted, or would; `None` if another commit came first.
pub(crate) fn vacuum(store: &dyn Store, folder: &str, before: i64, dry_run: bool) -> Result<Option<Vec<StoredFile>>> {
    let mut snapshot = Snapshot::open(store, folder.into())?;
    let Some(latest) = snapshot.version() else { return Ok(Some(Vec::new())) };
    let log = Log::whole(store, folder)?;
    let oldest = log.version_at(before)?.or(log.versions().next()).unwrap_or(0);
    let oldest = oldest.max(snapshot.oldest_version()).min(latest);
    let needed = needed(store, &snapshot, oldest..=latest)?;
    let (first_in_log, log) = (log.checkpoints.range(..=oldest).next_back().copied().unwrap_or(0), log_folder(folder));
    let is_unneeded = |file: &StoredFile| {
        let (within, name) = file.path.rsplit_once('/').unwrap_or_default();
        let is_hidden = file.path[folder.len()..].split('/').any(|name| name.starts_with(['_', '.']));
        match name.rsplit_once('.') {
            Some((_, "tmp")) if is_hidden => file.modified < before - CLOCK_SKEW,
            _ if within == log => version_of(name).is_some_and(|version| version < first_in_log),
            _ if file.modified >= before || needed.contains(&file.path) => false,
            Some((id, "json")) => id.parse().is_ok_and(|id| snapshot.receipt_path(id) == file.path),
            Some((_, "parquet")) => !is_hidden || within.strip_prefix(folder) == Some("/_spanwise"),
            _ => false,
        }
    };
    let mut files: Vec<_> = store.inventory(folder)?.into_iter().filter(is_unneeded).collect();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    // The root that the last vacuum replaced is no reason for another commit.
    let is_leftover = |file: &StoredFile| !file.path.starts_with(&log) && file.path.ends_with(".json");
    if files.len() == 1 && is_leftover(&files[0]) && snapshot.oldest_version() + 1 == latest {
        files.clear();
    }
    let Some(root) = snapshot.root.as_mut().filter(|_| !dry_run && !files.is_empty()) else { return Ok(Some(files)) };
    root.swept = Some(Swept { before, oldest });
    if Swap::like("vacuum", root).commit(store, &mut snapshot)?.overtaken {
        return Ok(None);
    }
    std::thread::scope(|scope| {
        let shares = files.chunks(files.len().div_ceil(DELETES_AT_ONCE));
        let threads: Vec<_> =
            shares.map(|share| scope.spawn(|| share.iter().try_for_each(|file| store.delete(&file.path)))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    Ok(Some(files))
}

/// The data files and receipts of these versions, the last of which is `latest`'s.
fn needed(store: &dyn Store, latest: &Snapshot, versions: std::ops::RangeInclusive<u64>) -> Result<HashSet<String>> {
    let (folder, oldest) = (&latest.folder, *versions.start());
    let of_version = |version: u64| {
        let record = Record::read(store, folder, version, version > oldest)?;
        let mut paths: Vec<_> =
            record.removed.iter().filter(|_| version > oldest).map(|path| format!("{folder}/{path}")).collect();
        // Another program's commit rests on the root before it.
        let root_id = match record.root_id {
            None if version == oldest => Snapshot::root_at(store, folder.clone(), version)?.root_id,
            named => named,
        };
        if let Some(id) = root_id {
            let root = Snapshot::empty(folder.clone()).with_root(store, id)?.root;
            let named = root.iter().flat_map(|root| root.chunks.values().chain(&root.manifest));
            paths.extend(named.chain([&id]).map(|id| latest.receipt_path(*id)));
            if let Some(manifest) = root.and_then(|root| root.manifest) {
                let manifest: Manifest = latest.read(store, manifest)?;
                paths.extend(manifest.shadows().iter().map(|file| format!("{folder}/{}", file.path)));
            }
        }
        Ok(paths)
    };
    let past: Vec<Vec<String>> = versions.into_par_iter().map(of_version).collect::<Result<_>>()?;
    let live = latest
        .receipts
        .values()
        .flat_map(|receipt| receipt.files.iter().chain(receipt.sent.iter().flatten()))
        .map(|file| format!("{folder}/{}", file.path));
    Ok(past.into_iter().flatten().chain(live).collect())
}
