//! Follows files that were moved or renamed.
//!
//! A moved file's record takes the new name, and from there on it is a file like any other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;

use super::Node;
use super::trace::{Fates, Tracer};
use crate::connector::Piece;
use crate::error::Result;
use crate::project::{Project, SourceRole};
use crate::run::owner_of;
use crate::table::{Loaded, Receipt};
use crate::time::Span;

impl Node<'_> {
    /// For a table with a manifest. Returns the owners whose rows another file holds too.
    pub(super) fn follow_loose_files(
        &mut self,
        project: &Project,
        source: &SourceRole,
        listed: &[Piece],
    ) -> Result<BTreeSet<u32>> {
        let known = &self.stored.manifest.pieces;
        let tracer = Tracer { owned: self.owned(project), source };
        let Fates { mut moved, copied } = tracer.trace(known, listed, Span::ALL)?;
        let originals = known.iter().filter(|old| copied.contains_key(&old.name));
        let mut originals: BTreeSet<u32> = originals.map(|old| old.owner).collect();
        for other in known.iter().filter(|other| !copied.contains_key(&other.name)) {
            originals.remove(&other.owner);
        }
        if !moved.is_empty() {
            for old in &mut Arc::make_mut(&mut self.amend().manifest).pieces {
                if let Some(new) = moved.remove(&old.name) {
                    *old = new;
                }
            }
        }
        Ok(originals)
    }

    /// For files that are picked by their span. One that is named for another span is another file.
    pub(super) fn follow_dated_files(
        &mut self,
        project: &Project,
        source: &SourceRole,
        listed: &BTreeMap<i64, Vec<Piece>>,
    ) -> Result<()> {
        for (start, pieces) in listed {
            let Some(receipt) = self.stored.receipts.get(start).filter(|old| old.pieces != *pieces) else { continue };
            let owner = if receipt.is_keyed() { owner_of(*start) } else { Receipt::UNOWNED };
            let range = if source.keep_outside { Span::ALL } else { receipt.span };
            let known = Loaded::all_of(source, receipt, owner, range);
            let tracer = Tracer { owned: self.owned(project), source };
            let Fates { mut moved, mut copied } = tracer.trace(&known, pieces, range)?;
            if moved.is_empty() && copied.is_empty() {
                continue;
            }
            let mut files: Vec<_> = known.into_iter().map(|old| moved.remove(&old.name).unwrap_or(old)).collect();
            // An original's rows go by reading the span again, which must not cost those of another file.
            let ids: HashSet<_> = pieces.iter().map(|piece| &piece.id).collect();
            if files.iter().any(|file| !ids.contains(&file.piece.id) && !copied.contains_key(&file.name)) {
                copied.clear();
            }
            let copies: HashSet<_> = copied.values().collect();
            files.retain(|file| !copied.contains_key(&file.name));
            files.iter_mut().filter(|file| copies.contains(&file.piece.id)).for_each(|file| file.piece.version.clear());
            files.sort_by(|a, b| a.piece.id.cmp(&b.piece.id));
            let contents = files.iter().filter_map(|file| file.content).collect();
            let pieces = files.into_iter().map(|file| file.piece).collect();
            let amended = Arc::new(Receipt { pieces, contents, ..Receipt::clone(receipt) });
            if amended != *receipt {
                self.amend().receipts.insert(*start, amended);
            }
        }
        Ok(())
    }
}
