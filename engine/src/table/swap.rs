//! The atomic swap.
//!
//! Data files and receipts are written under fresh names and synced; then one log entry, created
//! only if its version is free, makes all of them current. If another run took the version, the
//! swap goes on with those of its changes whose receipts that run left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::delta::Entry;
use super::snapshot::{FORMAT, Root, Swept};
use super::{DataFile, Manifest, Receipt, Seal, Snapshot, content_hash, log, replay};
use crate::error::Result;
use crate::project::{Layout, Table};
use crate::store::Store;
use crate::time::HOUR;
use crate::values::Column;

const COMMITS_PER_CHECKPOINT: u64 = 100;
/// How far the clocks of a store and of the machines that use it are taken to differ at most.
pub(super) const CLOCK_SKEW: i64 = HOUR;

pub(crate) struct Swap {
    /// The command that is named in the log.
    pub operation: &'static str,
    pub layout: Layout,
    pub columns: Vec<Column>,
    pub origin: u64,
    pub seal: Option<Seal>,
    /// The hash of the checks that the changes have met.
    pub checks: Option<u64>,
    /// Whether the other spans have been held against them too.
    pub is_all_checked: bool,
    /// The version of each input that the changes were built from.
    pub inputs: BTreeMap<String, u64>,
    /// A new manifest. An empty one takes the table's away.
    pub manifest: Option<Arc<Manifest>>,
    /// By span start: the new receipt, or `None` to remove the partition.
    pub changes: BTreeMap<i64, Option<Arc<Receipt>>>,
}

#[must_use]
pub(crate) struct Swapped {
    /// Changes that another run got ahead of. They must be decided again.
    pub lost: BTreeSet<i64>,
    /// Whether another run committed since the snapshot was read.
    pub overtaken: bool,
}

impl Swap {
    pub fn new(
        operation: &'static str,
        table: &Table,
        columns: Vec<Column>,
        changes: BTreeMap<i64, Option<Arc<Receipt>>>,
    ) -> Self {
        Self {
            operation,
            layout: table.layout.clone(),
            columns,
            origin: table.origin(),
            seal: None,
            checks: table.checks_hash(),
            is_all_checked: false,
            inputs: BTreeMap::new(),
            manifest: None,
            changes,
        }
    }

    /// Changes no rows, and records that all of them meet the table's checks.
    pub fn checked(table: &Table, root: &Root) -> Self {
        Self { checks: table.checks_hash(), ..Self::like("check", root) }
    }

    /// Makes `amended` of `base`, of which it is a changed copy.
    pub fn between(operation: &'static str, base: &Snapshot, amended: &Snapshot) -> Option<Self> {
        let differs =
            |start: &&i64| base.receipts.get(start).map(Arc::as_ptr) != amended.receipts.get(start).map(Arc::as_ptr);
        let changes = base.receipts.keys().filter(differs).map(|start| (*start, amended.receipts.get(start).cloned()));
        let manifest = (!Arc::ptr_eq(&base.manifest, &amended.manifest)).then(|| amended.manifest.clone());
        Some(Self { manifest, changes: changes.collect(), ..Self::like(operation, amended.root.as_ref()?) })
    }

    /// Gives a table all that `root` says of it, other than its receipts.
    pub(super) fn like(operation: &'static str, root: &Root) -> Self {
        let Root { layout, columns, origin, seal, checks, .. } = root.clone();
        Self {
            operation,
            layout,
            columns,
            origin,
            seal,
            checks,
            is_all_checked: true,
            inputs: BTreeMap::new(),
            manifest: None,
            changes: BTreeMap::new(),
        }
    }

    /// Commits over `snapshot`, which then is the table's new state.
    pub fn commit(mut self, store: &dyn Store, snapshot: &mut Snapshot) -> Result<Swapped> {
        let mut outcome = Swapped { lost: BTreeSet::new(), overtaken: false };
        loop {
            let mut written = Vec::new();
            if let Some(next) = self.attempt(store, snapshot, &mut written)? {
                *snapshot = next;
                if let Some(version) = snapshot.version().filter(|at| *at > 0 && at % COMMITS_PER_CHECKPOINT == 0) {
                    // The commit stands without it, and a later one has another try.
                    let _ = replay::checkpoint(store, &snapshot.folder, version);
                }
                return Ok(outcome);
            }
            for id in written {
                store.delete(&snapshot.receipt_path(id))?;
            }
            let newer = Snapshot { opened: snapshot.opened, ..Snapshot::open(store, snapshot.folder.clone())? };
            let rebases = self.can_follow(snapshot, &newer);
            self.changes.retain(|start, _| {
                let untouched = rebases && snapshot.receipts.get(start) == newer.receipts.get(start);
                untouched || !outcome.lost.insert(*start)
            });
            (outcome.overtaken, self.seal) = (true, None);
            self.is_all_checked = false;
            *snapshot = newer;
            if self.changes.is_empty() {
                return Ok(outcome);
            }
        }
    }

    /// Whether changes that were planned against `base` make sense in the table that `newer` is.
    fn can_follow(&self, base: &Snapshot, newer: &Snapshot) -> bool {
        let Some(root) = &newer.root else { return false };
        let same_spans = |root: &Root| root.layout.agrees_with(&self.layout);
        let reshapes = base.root.as_ref().is_some_and(|base| !same_spans(base) || base.columns != self.columns);
        let is_new = |swept: &Swept| base.root.as_ref().is_none_or(|base| base.swept != Some(*swept));
        // A vacuum commits before it deletes, so this is how a run learns that its files may be gone.
        let swept = root.swept.filter(is_new).is_some_and(|swept| swept.before > base.opened - CLOCK_SKEW);
        self.manifest.is_none() && !swept && !reshapes && same_spans(root) && root.columns == self.columns
    }

    fn attempt(&self, store: &dyn Store, base: &Snapshot, written: &mut Vec<u64>) -> Result<Option<Snapshot>> {
        let old = base.root.as_ref();
        let mut root = Root {
            format: FORMAT,
            version: base.version().map_or(0, |version| version + 1),
            table_id: old.map_or_else(|| uuid::Uuid::new_v4().to_string(), |old| old.table_id.clone()),
            layout: self.layout.clone(),
            columns: self.columns.clone(),
            origin: self.origin,
            content: 0,
            seal: self.seal,
            manifest: old.and_then(|old| old.manifest),
            is_loose: old.is_some_and(|old| old.is_loose),
            chunks: old.filter(|old| old.layout == self.layout).map(|old| old.chunks.clone()).unwrap_or_default(),
            swept: old.and_then(|old| old.swept),
            inputs: old.map(|old| old.inputs.clone()).unwrap_or_default(),
            checks: self.checks.filter(|_| self.is_all_checked || old.is_none_or(|old| old.checks == self.checks)),
        };
        for (input, version) in &self.inputs {
            root.inputs.entry(input.clone()).and_modify(|known| *known = *version.max(known)).or_insert(*version);
        }
        let mut receipts = base.receipts.clone();
        for (start, change) in &self.changes {
            root.chunks.remove(&root.chunk_of(*start));
            match change {
                Some(receipt) => receipts.insert(*start, receipt.clone()),
                None => receipts.remove(start),
            };
        }
        root.content = content_hash(receipts.values());
        let mut unwritten: BTreeMap<i64, Vec<_>> = BTreeMap::new();
        for (start, receipt) in receipts.iter().filter(|(start, _)| !root.chunks.contains_key(&root.chunk_of(**start)))
        {
            unwritten.entry(root.chunk_of(*start)).or_default().push(receipt.clone());
        }
        for (number, chunk) in unwritten {
            let id = base.write_chunk(store, chunk)?;
            root.chunks.insert(number, id);
            written.push(id);
        }
        if let Some(manifest) = &self.manifest {
            root.is_loose = !manifest.pieces.is_empty();
            root.manifest = (!manifest.is_empty()).then(|| base.write(store, manifest)).transpose()?;
            written.extend(root.manifest);
        }
        let root_id = base.write(store, &root)?;
        written.push(root_id);
        let entry = self.entry(base, &root, root_id)?;
        let files = self
            .changes
            .values()
            .flatten()
            .flat_map(|receipt| only_in(receipt, base.receipts.get(&receipt.span.start).map(Arc::as_ref)))
            .chain(
                self.changes
                    .values()
                    .flatten()
                    .filter(|receipt| receipt.open)
                    .filter_map(|receipt| receipt.sent.last())
                    .flatten(),
            )
            .chain(
                self.manifest
                    .iter()
                    .flat_map(|new| new.shadows())
                    .filter(|file| !base.manifest.shadows().contains(file)),
            )
            .map(|file| format!("{}/{}", base.folder, file.path));
        // Whoever made the table's folder may have died before its name was safe.
        let folder = old.is_none().then(|| base.folder.clone());
        store.sync(&files.chain(written.iter().map(|id| base.receipt_path(*id))).chain(folder).collect::<Vec<_>>())?;
        if !log::append(store, &base.folder, root.version, entry, root_id)? {
            return Ok(None);
        }
        Ok(Some(Snapshot {
            folder: base.folder.clone(),
            root: Some(root),
            receipts,
            manifest: self.manifest.as_ref().unwrap_or(&base.manifest).clone(),
            loaded: true,
            root_id: Some(root_id),
            opened: base.opened,
        }))
    }

    pub(super) fn entry(&self, base: &Snapshot, root: &Root, root_id: u64) -> Result<Vec<u8>> {
        let mut entry = Entry::new(root_id, self.operation)?;
        if base.root.is_none() {
            entry.protocol()?;
        }
        if base.root.as_ref().is_none_or(|old| old.columns != root.columns) {
            entry.metadata(root)?;
        }
        let (old_calendar, calendar) = (&base.root.as_ref().unwrap_or(root).layout.calendar, &root.layout.calendar);
        for (start, new) in &self.changes {
            let (old, new) = (base.receipts.get(start).map(Arc::as_ref), new.as_deref());
            let Some(key) = new.map(|new| calendar.key(new.span)).or_else(|| Some(old_calendar.key(old?.span))) else {
                continue;
            };
            if let Some(old) = old {
                only_in(old, new).try_for_each(|file| entry.remove(&old_calendar.key(old.span), file))?;
            }
            new.iter().flat_map(|new| only_in(new, old)).try_for_each(|file| entry.add(&key, file))?;
            let [before, after] = [old, new].map(|receipt| receipt.map(|receipt| receipt.digest));
            if before != after {
                let summary = &mut entry.summary;
                summary.spans += 1;
                summary.removed += before.map_or(0, |digest| digest.rows);
                summary.added += after.map_or(0, |digest| digest.rows);
                summary.range = Some((summary.range.take().map_or_else(|| key.clone(), |(first, _)| first), key));
            }
        }
        Ok(entry.into_bytes())
    }
}

fn only_in<'a>(receipt: &'a Receipt, other: Option<&'a Receipt>) -> impl Iterator<Item = &'a DataFile> {
    let others: foldhash::HashSet<&str> = other.iter().flat_map(|other| &other.files).map(|file| &*file.path).collect();
    receipt.files.iter().filter(move |file| !others.contains(&*file.path))
}
