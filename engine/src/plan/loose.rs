//! Decides which pieces to load, where a piece may have rows in any span.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::connector::Piece;
use crate::error::{Error, Result};
use crate::project::{SourceRole, Table};
use crate::table::{Loaded, Receipt, Snapshot};
use crate::time::Span;

#[derive(Default)]
pub(crate) struct Loose {
    /// Each listed piece, with its manifest entry as it would start out if it were read now.
    listed: Vec<Loaded>,
    /// The owners whose rows are out of date, new ones included.
    pub stale: BTreeSet<u32>,
    /// The first piece that is new or has changed, and which.
    pub cause: Option<(Piece, &'static str)>,
    /// The loaded pieces that are no longer listed.
    vanished: Vec<Loaded>,
    /// Whether some new owners take over stored rows, so that they cannot wait for a later commit.
    pub parts_owners: bool,
    drops_vanished: bool,
    /// Whether some stored rows are not known to be from any piece.
    has_unowned_rows: bool,
    /// Whether they are those of a key that was taken away, and all their pieces are still there.
    can_load_afresh: bool,
    /// Since the path was edited: the owners of vanished pieces that new ones may be copies of.
    maybe_moved: BTreeSet<u32>,
}

impl Loose {
    /// `extent` is the time whose rows are wanted, and `due` that whose arrivals are.
    pub fn new(
        table: &Table,
        source: &SourceRole,
        stored: &Snapshot,
        pieces: Vec<Piece>,
        extent: Span,
        due: Span,
    ) -> Self {
        let mut known: HashMap<&str, &Loaded> =
            stored.manifest.pieces.iter().map(|loaded| (&*loaded.name, loaded)).collect();
        let mut next_owner = known.values().map(|loaded| loaded.owner + 1).max().unwrap_or(0);
        let is_unowned = |receipt: &Arc<Receipt>| {
            !(source.keying.is_some() && receipt.is_keyed())
                && receipt.runs().iter().any(|(owner, _)| *owner == Receipt::UNOWNED)
        };
        let has_unowned_rows = stored.receipts.values().any(is_unowned);
        let mut loose = Self { drops_vanished: source.drop_vanished, has_unowned_rows, ..Self::default() };
        let first_new = next_owner;
        for piece in pieces {
            let (entry, why) = match known.remove(&*source.connector.identity(&piece)) {
                None if source.by_arrival && !piece.arrived.is_some_and(|arrived| due.contains(arrived)) => continue,
                None => {
                    next_owner += 1;
                    (Loaded::new(&*source.connector, piece, next_owner - 1, extent), Some("is new"))
                }
                Some(old) => {
                    let changed = (&old.piece.version, old.piece.bytes) != (&piece.version, piece.bytes);
                    let redefined = old.definition != table.fingerprint || (old.clipped && !old.extent.covers(extent));
                    let piece = Piece { arrived: old.piece.arrived.or(piece.arrived), ..piece };
                    let why = changed.then_some("changed").or(redefined.then_some("is read by a changed definition"));
                    (Loaded { piece, extent: old.extent.hull(extent), ..old.clone() }, why)
                }
            };
            if let Some(why) = why {
                loose.stale.insert(entry.owner);
                loose.cause.get_or_insert_with(|| (entry.piece.clone(), why));
            }
            loose.listed.push(entry);
        }
        loose.vanished = known.into_values().cloned().collect();
        loose.vanished.sort_by_key(|loaded| loaded.owner);
        loose.can_load_afresh = stored.manifest.keyed.is_some()
            && loose.vanished.is_empty()
            && stored.receipts.values().all(|receipt| receipt.is_keyed());
        if source.keying.is_some() {
            loose.part_shared_owners(next_owner);
        }
        if stored.root.as_ref().is_some_and(|root| root.origin != table.origin()) {
            // Files that are named by their span hold the same rows under any name.
            let key = |loaded: &Loaded| {
                loaded.name.rsplit('/').next().filter(|_| source.connector.is_loose()).map(String::from)
            };
            let new: BTreeSet<_> = loose.listed.iter().filter(|loaded| loaded.owner >= first_new).map(key).collect();
            loose.maybe_moved =
                loose.vanished.iter().filter(|gone| new.contains(&key(gone))).map(|gone| gone.owner).collect();
        }
        if let Some(first) = loose.vanished.first().filter(|_| source.drop_vanished) {
            loose.cause.get_or_insert_with(|| (first.piece.clone(), "has vanished"));
            loose.stale.extend(loose.vanished.iter().map(|loaded| loaded.owner));
        }
        loose
    }

    /// After a change of calendar, the files of one span share an owner. Rows rank by their file, so
    /// those files are read again, each as its own owner, unless one of them has vanished.
    fn part_shared_owners(&mut self, mut next_owner: u32) {
        let mut seen = BTreeSet::new();
        for loaded in &mut self.listed {
            if !seen.insert(loaded.owner) && !self.vanished.iter().any(|gone| gone.owner == loaded.owner) {
                self.stale.extend([std::mem::replace(&mut loaded.owner, next_owner), next_owner]);
                (next_owner, self.parts_owners) = (next_owner + 1, true);
            }
        }
    }

    /// Has the pieces that own a partition's rows read again, if they are still there.
    pub fn force(&mut self, receipt: &Receipt) {
        let is_there = |owner: &u32| self.vanished.binary_search_by_key(owner, |loaded| loaded.owner).is_err();
        if !receipt.is_keyed() {
            return self.stale.extend(receipt.runs().into_iter().map(|(owner, _)| owner).filter(is_there));
        }
        // A keyed partition records only the first and the last owner of each file.
        let origins: Vec<_> = receipt.files.iter().filter_map(|file| Some(file.holds?.origins)).collect();
        let may_own = |owner: &u32| origins.iter().any(|(low, high)| (*low..=*high).contains(&i64::from(*owner)));
        self.stale.extend(self.listed.iter().map(|loaded| loaded.owner).filter(may_own).filter(is_there));
    }

    pub fn has_work(&self) -> bool {
        !self.stale.is_empty()
    }

    pub fn pending(&self) -> impl Iterator<Item = &Loaded> {
        self.listed.iter().filter(|loaded| self.stale.contains(&loaded.owner))
    }

    /// The pieces to read, unless that would lose rows or hold them twice.
    pub fn to_load(&self, allow_loss: bool) -> Result<Vec<Loaded>> {
        let refuse = |why: String| {
            Err(Error::data(why).hint("with --allow-loss, the files that are there now replace those rows"))
        };
        if self.has_unowned_rows {
            return if allow_loss || self.can_load_afresh {
                Ok(self.listed.clone())
            } else {
                refuse(
                    "some stored rows are not known to be from any file, so loading files could hold them twice".into(),
                )
            };
        }
        match self
            .vanished
            .iter()
            .find(|gone| self.maybe_moved.contains(&gone.owner) || self.stale.contains(&gone.owner))
        {
            Some(gone) if !allow_loss && !self.drops_vanished => refuse(format!(
                "{} has vanished, and its rows cannot be told from those of the files that are there",
                gone.name
            )),
            _ => Ok(self.pending().cloned().collect()),
        }
    }

    /// The owners whose rows go although nothing is read in their place.
    pub fn gone(&self, allow_loss: bool) -> BTreeSet<u32> {
        let vanished = self
            .vanished
            .iter()
            .map(|loaded| loaded.owner)
            .filter(|owner| self.drops_vanished || (allow_loss && self.maybe_moved.contains(owner)));
        vanished
            .chain(((allow_loss || self.can_load_afresh) && self.has_unowned_rows).then_some(Receipt::UNOWNED))
            .collect()
    }

    /// `wanted`, and every other piece that can be read again without loss.
    pub fn with_all_that_remain(&self, wanted: Vec<Loaded>) -> Vec<Loaded> {
        let skipped: BTreeSet<u32> = wanted.iter().chain(&self.vanished).map(|loaded| loaded.owner).collect();
        self.listed.iter().filter(|loaded| !skipped.contains(&loaded.owner)).cloned().chain(wanted).collect()
    }
}
