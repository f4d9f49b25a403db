//! Brings a source's records in line with its entry and its listing, before any span is decided.
//!
//! The changes are made to the node's snapshot, so that `plan` and `status` see them too. A run commits
//! them first, and then plans again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::open::declared;
use super::{Node, Request};
use crate::connector::Piece;
use crate::error::Result;
use crate::project::{Project, SourceRole};
use crate::run::{Owned, owner_of};
use crate::table::{Loaded, Receipt, Snapshot};

impl Node<'_> {
    /// Takes the pieces by span, or else the loose ones. Returns the owners whose rows another file holds too.
    pub(super) fn reconcile(
        &mut self,
        project: &Project,
        request: &Request,
        source: &SourceRole,
        dated: &BTreeMap<i64, Vec<Piece>>,
        loose: &[Piece],
    ) -> Result<BTreeSet<u32>> {
        self.guard_source(project, source, request)?;
        // The rows are split again first.
        if self.is_relaid() {
            return Ok(BTreeSet::new());
        }
        let mut originals = BTreeSet::new();
        if source.stores && source.connector.reads_files() {
            if self.is_loose(source) {
                self.adopt_dated_files(source);
                originals = self.follow_loose_files(project, source, loose)?;
            } else {
                self.follow_dated_files(project, source, dated)?;
            }
        }
        self.trim(source, request);
        Ok(originals)
    }

    pub(super) fn amend(&mut self) -> &mut Snapshot {
        self.unamended.get_or_insert_with(|| self.stored.clone());
        &mut self.stored
    }

    pub(super) fn undo_amendments(&mut self) {
        if let Some(stored) = self.unamended.take() {
            self.stored = stored;
        }
    }

    pub fn owned<'n>(&'n self, project: &'n Project) -> Owned<'n> {
        Owned { project, table: self.table, stored: &self.stored }
    }

    pub(super) fn remove_receipts(&mut self, goes: impl Fn(&Receipt) -> bool) {
        if self.stored.receipts.values().any(|receipt| goes(receipt)) {
            self.amend().receipts.retain(|_, receipt| !goes(receipt));
        }
    }

    /// Once a path has lost its templates, the files that were picked for a span own its rows together.
    fn adopt_dated_files(&mut self, source: &SourceRole) {
        if !self.stored.manifest.pieces.is_empty() {
            return;
        }
        let mut owners = BTreeMap::new();
        let mut files = BTreeMap::new();
        let mut receipts = Vec::new();
        for (old, first) in self.stored.receipts.values().filter_map(|old| Some((old, old.pieces.first()?))) {
            let own = owner_of(old.span.start);
            let owner = *owners.entry(&first.id).or_insert(own);
            // Another program has changed the rows, or a keyed table's would have to be written again.
            if old.definition == Receipt::UNKNOWN || (source.keying.is_some() && owner != own) {
                return;
            }
            let extent = if source.drop_outside { old.span } else { declared(self.table).hull(old.span) };
            for file in Loaded::all_of(source, old, owner, extent) {
                files.insert(file.name.clone(), (Loaded { clipped: source.drop_outside, ..file }, &*old.shape));
            }
            let runs = Vec::from_iter((!old.is_keyed()).then_some((owner, old.digest.rows)));
            receipts.push(Receipt {
                pieces: Vec::new(),
                contents: Vec::new(),
                bad_rows: Vec::new(),
                owners: runs,
                ..Receipt::clone(old)
            });
        }
        if files.is_empty() {
            return;
        }
        let mut manifest =
            self.stored.manifest.replace(&Default::default(), files.values().map(|(file, shape)| (file, *shape)));
        manifest.keyed = self.stored.manifest.keyed.clone();
        let stored = self.amend();
        stored.manifest = Arc::new(manifest);
        stored.receipts.extend(receipts.into_iter().map(|receipt| (receipt.span.start, Arc::new(receipt))));
    }

    /// Takes out the spans that a load from nothing would not have, and that hold no history.
    fn trim(&mut self, source: &SourceRole, request: &Request) {
        let extent = declared(self.table);
        let first_with_rows = || self.stored.receipts.values().find(|receipt| receipt.digest.rows > 0);
        if !source.stores {
            self.remove_receipts(|receipt| receipt.span.intersect(extent).is_empty());
        } else if source.connector.is_loose()
            && self.table.start.is_none()
            // Only such a request takes the spans out of the models too.
            && request.retires()
            && let Some(start) = first_with_rows().map(|first| first.span.start)
        {
            self.remove_receipts(|receipt| receipt.span.start < start);
        }
    }
}
