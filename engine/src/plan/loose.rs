//! Decides which pieces to load, where a piece may have rows in any span.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::open::declared;
use crate::connector::Piece;
use crate::error::{Error, Result};
use crate::project::{SourceRole, Table};
use crate::run::Owned;
use crate::table::{Loaded, Reading, Receipt, Snapshot};
use crate::time::Span;

#[derive(Default)]
pub(crate) struct Loose {
    /// Each listed piece, with its manifest entry as it would start out if it were read now.
    listed: Vec<Loaded>,
    /// The owners whose rows are out of date, new ones included.
    pub stale: BTreeSet<u32>,
    /// The first piece that is new or has changed, and which.
    pub cause: Option<(Piece, String)>,
    /// The loaded pieces that are no longer listed.
    vanished: Vec<Loaded>,
    /// Whether some new owners take over stored rows, so that they cannot wait for a later commit.
    pub parts_owners: bool,
    drops_vanished: bool,
    /// Whether some stored rows are not known to be from any piece.
    has_unowned_rows: bool,
    /// The owners of vanished pieces that new ones may be, although they do not match.
    maybe_moved: BTreeSet<u32>,
    /// The owners of vanished pieces whose copies have taken their place.
    originals: BTreeSet<u32>,
}

impl Loose {
    /// `due` is the time whose arrivals are wanted.
    pub fn new(
        table: &Table,
        source: &SourceRole,
        stored: &Snapshot,
        pieces: Vec<Piece>,
        due: Span,
        originals: BTreeSet<u32>,
    ) -> Self {
        let extent = declared(table);
        let mut known: HashMap<&str, &Loaded> =
            stored.manifest.pieces.iter().map(|loaded| (&*loaded.name, loaded)).collect();
        let mut next_owner = known.values().map(|loaded| loaded.owner + 1).max().unwrap_or(0);
        let is_unowned = |receipt: &Arc<Receipt>| {
            !(source.keying.is_some() && receipt.is_keyed())
                && receipt.runs().iter().any(|(owner, _)| *owner == Receipt::UNOWNED)
        };
        let has_unowned_rows = stored.receipts.values().any(is_unowned);
        let mut loose = Self { drops_vanished: source.drop_vanished, has_unowned_rows, originals, ..Self::default() };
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
                    let arrived = old.piece.arrived.filter(|_| source.by_arrival).or(piece.arrived);
                    let piece = Piece { arrived, ..piece };
                    let change = if old.piece.version.is_empty() { "has been moved" } else { "changed" };
                    let why = changed.then_some(change).or(redefined.then_some("is read by a changed definition"));
                    (Loaded { piece, extent: old.extent.hull(extent), ..old.clone() }, why)
                }
            };
            if let Some(why) = why {
                loose.stale.insert(entry.owner);
                loose.cause.get_or_insert_with(|| (entry.piece.clone(), why.into()));
            }
            loose.listed.push(entry);
        }
        loose.vanished = known.into_values().cloned().collect();
        loose.vanished.sort_by_key(|loaded| loaded.owner);
        if let Some(first) = loose.vanished.iter().find(|gone| loose.originals.contains(&gone.owner)) {
            loose.cause.get_or_insert_with(|| (first.piece.clone(), "has been moved".into()));
            loose.stale.extend(&loose.originals);
            loose.vanished.retain(|gone| !loose.originals.contains(&gone.owner));
        }
        loose.find_outdated(source, first_new);
        if source.keying.is_some() {
            loose.part_shared_owners(next_owner);
        }
        let is_path_edited = stored.root.as_ref().is_some_and(|root| root.origin != table.origin());
        loose.find_maybe_moved(source, first_new, is_path_edited);
        if is_path_edited && source.connector.is_table() {
            // A table speaks only for the rows that came from it.
            loose.drops_vanished = false;
            loose.maybe_moved.extend(loose.vanished.iter().map(|gone| gone.owner));
        }
        if let Some(first) = loose.vanished.first().filter(|_| source.drop_vanished) {
            loose.cause.get_or_insert_with(|| (first.piece.clone(), "has vanished".into()));
            loose.stale.extend(loose.vanished.iter().map(|loaded| loaded.owner));
        }
        loose
    }

    /// Has the pieces that an earlier release loaded read again, where that loses nothing.
    fn find_outdated(&mut self, source: &SourceRole, first_new: u32) {
        let is_outdated = |loaded: &&Loaded| loaded.owner < first_new && loaded.reading != Reading::of(source);
        let mut cause = None;
        for loaded in self.listed.iter().filter(is_outdated).filter(|_| !self.has_unowned_rows) {
            if let Some(why) = loaded.reading.difference(source).filter(|_| !self.has_lost_a_piece(loaded.owner)) {
                self.stale.insert(loaded.owner);
                cause.get_or_insert_with(|| (loaded.piece.clone(), why));
            }
        }
        self.cause = cause.or(self.cause.take());
    }

    fn has_lost_a_piece(&self, owner: u32) -> bool {
        self.vanished.binary_search_by_key(&owner, |loaded| loaded.owner).is_ok()
    }

    /// A file may have changed on its way to an edited path, and one without a checksum may now give other rows.
    fn find_maybe_moved(&mut self, source: &SourceRole, first_new: u32, is_path_edited: bool) {
        // Files that are named by their span hold the same rows under any name.
        let name = |loaded: &Loaded| source.connector.is_loose().then(|| loaded.piece.file_name().to_owned());
        let stamp = |loaded: &Loaded| (name(loaded), loaded.piece.bytes, loaded.piece.arrived);
        let new = || self.listed.iter().filter(|loaded| loaded.owner >= first_new && !self.vanished.is_empty());
        let names: BTreeSet<_> = new().filter(|_| is_path_edited).map(name).collect();
        let stamps: BTreeSet<_> = new().filter(|loaded| loaded.piece.arrived.is_some()).map(stamp).collect();
        let wholes: BTreeSet<_> = new().filter_map(|loaded| source.connector.whole_of(&loaded.piece)).collect();
        let is_suspect = |gone: &&Loaded| {
            names.contains(&name(gone))
                || (gone.content.is_none() && stamps.contains(&stamp(gone)))
                || source.connector.whole_of(&gone.piece).is_some_and(|whole| wholes.contains(whole))
        };
        self.maybe_moved = self.vanished.iter().filter(is_suspect).map(|gone| gone.owner).collect();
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

    /// Fails if loading the pieces would lose rows, or hold them twice.
    pub fn refuse_loss(&self, owned: Owned) -> Result<()> {
        let is_at_stake = |gone: &&Loaded| {
            !self.drops_vanished && (self.maybe_moved.contains(&gone.owner) || self.stale.contains(&gone.owner))
        };
        let mut owners: BTreeSet<_> = self.vanished.iter().filter(is_at_stake).map(|gone| gone.owner).collect();
        let why = if self.has_unowned_rows {
            owners.insert(Receipt::UNOWNED);
            "some stored rows are not known to be from any file, so loading files could hold them twice".into()
        } else if let Some(gone) = self.vanished.iter().find(is_at_stake) {
            format!("{} has vanished, and its rows cannot be told from those of the files that are there", gone.name)
        } else {
            return Ok(());
        };
        let rows = owned.describe(&owners)?;
        Err(Error::data(why).hint(format!("with --allow-loss, the files that are there now replace {rows}")))
    }

    pub fn to_load(&self) -> Vec<Loaded> {
        if self.has_unowned_rows { self.listed.clone() } else { self.pending().cloned().collect() }
    }

    /// The owners whose rows go although nothing is read in their place.
    pub fn gone(&self, allow_loss: bool) -> BTreeSet<u32> {
        let vanished = self
            .vanished
            .iter()
            .map(|loaded| loaded.owner)
            .filter(|owner| self.drops_vanished || (allow_loss && self.maybe_moved.contains(owner)));
        vanished
            .chain(self.originals.iter().copied())
            .chain((allow_loss && self.has_unowned_rows).then_some(Receipt::UNOWNED))
            .collect()
    }

    /// `wanted`, and every other piece that can be read again without loss.
    pub fn with_all_that_remain(&self, wanted: Vec<Loaded>) -> Vec<Loaded> {
        let skipped: BTreeSet<u32> = wanted.iter().chain(&self.vanished).map(|loaded| loaded.owner).collect();
        self.listed.iter().filter(|loaded| !skipped.contains(&loaded.owner)).cloned().chain(wanted).collect()
    }
}
