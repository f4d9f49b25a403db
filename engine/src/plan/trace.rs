//! Finds out what has become of loaded files.
//!
//! A new file with the bytes of one that has vanished is that file, moved. Only a file with the size of a
//! vanished one is looked into.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::connector::Piece;
use crate::error::Result;
use crate::project::SourceRole;
use crate::run::{Owned, Owner, with_same_rows};
use crate::table::{Content, Loaded};
use crate::time::Span;

/// Of vanished files with the same bytes, this many are considered for each new one.
const MOST_TWINS: usize = 256;

/// By the names that the files had.
pub(super) struct Fates {
    /// The file's record under its new name.
    pub moved: HashMap<String, Loaded>,
    /// The id of the file that has its bytes, and has a record already.
    pub copied: HashMap<String, String>,
}

/// Records that wait to be matched, by their size and then their checksum.
#[derive(Default)]
struct Originals<'a>(HashMap<u64, HashMap<u64, VecDeque<&'a Loaded>>>);

impl<'a> Originals<'a> {
    fn add(&mut self, old: &'a Loaded) {
        if let Some(content) = old.content {
            self.0.entry(old.piece.bytes).or_default().entry(content.checksum).or_default().push_back(old);
        }
    }

    fn may_have(&self, piece: &Piece) -> bool {
        self.0.contains_key(&piece.bytes)
    }

    /// The likeliest of those with a file's bytes.
    fn take(&mut self, piece: &Piece, checksum: u64, fits: impl Fn(&Loaded) -> bool) -> Option<&'a Loaded> {
        let twins = self.0.get_mut(&piece.bytes)?.get_mut(&checksum)?;
        let unlike = |old: &Loaded| (old.piece.arrived != piece.arrived, old.piece.file_name() != piece.file_name());
        let fitting = twins.iter().enumerate().take(MOST_TWINS).filter(|(_, old)| fits(old));
        let (at, _) = fitting.min_by_key(|(_, old)| unlike(old))?;
        twins.remove(at)
    }
}

pub(super) struct Tracer<'a> {
    pub owned: Owned<'a>,
    pub source: &'a SourceRole,
}

impl Tracer<'_> {
    /// The rows of the known files are stored within `range`.
    pub fn trace(&self, known: &[Loaded], listed: &[Piece], range: Span) -> Result<Fates> {
        let mut missing: HashMap<&str, &Loaded> = known.iter().map(|old| (&*old.name, old)).collect();
        let mut new = Vec::new();
        let mut present = Vec::new();
        for piece in listed {
            match missing.remove(&*self.source.connector.identity(piece)) {
                Some(old) => present.push((old, piece)),
                None => new.push(piece),
            }
        }
        let mut vanished = Originals::default();
        let mut unhashed: BTreeMap<u32, Owner> = BTreeMap::new();
        for old in known.iter().filter(|old| missing.contains_key(&*old.name) && self.is_traceable(old)) {
            match old.content {
                Some(_) => vanished.add(old),
                None => unhashed.entry(old.owner).or_default().vanished.push(old),
            }
        }
        let mut displaced = self.displaced(&present, &new);

        let mut moves = Vec::new();
        let mut unmatched = Vec::new();
        let is_suspect = |piece: &Piece| vanished.may_have(piece) || displaced.may_have(piece);
        let checksums: Vec<_> = new.par_iter().map(|piece| is_suspect(piece).then(|| self.checksum(piece))?).collect();
        for (piece, checksum) in new.into_iter().zip(checksums) {
            let fits = |old: &Loaded| self.may_become(old, piece);
            match checksum.and_then(|sum| vanished.take(piece, sum, fits).or_else(|| displaced.take(piece, sum, fits)))
            {
                Some(old) => moves.push((old, piece)),
                None => unmatched.push(piece),
            }
        }
        if !unhashed.is_empty() && !unmatched.is_empty() {
            for (old, piece) in &present {
                unhashed.entry(old.owner).and_modify(|owner| owner.listed.push(piece));
            }
            let alike = with_same_rows(self.owned, self.source, unhashed, &unmatched, range)?;
            moves.extend(alike.into_iter().filter(|(old, piece)| self.may_become(old, piece)));
        }

        for (old, _) in &moves {
            missing.remove(&*old.name);
        }
        let matched: HashSet<&str> = moves.iter().map(|(_, piece)| &*piece.id).collect();
        unmatched.retain(|piece| !matched.contains(&*piece.id));
        for (old, piece) in self.repacked(&missing, &unmatched) {
            missing.remove(&*old.name);
            moves.push((old, piece));
        }
        let incomplete: HashSet<u32> = missing.values().map(|old| old.owner).collect();
        let renamed = |(old, piece): (&Loaded, &Piece)| {
            (old.name.clone(), self.renamed(old, piece, !incomplete.contains(&old.owner)))
        };
        let moved: HashMap<_, _> = moves.into_iter().map(renamed).collect();
        present.retain(|(own, piece)| vanished.may_have(piece) && !moved.contains_key(&own.name));
        Ok(Fates { moved, copied: self.copied(vanished, &present) })
    }

    /// The files that were compressed or unpacked where they lay, as `a.csv` becomes `a.csv.gz`.
    fn repacked<'k>(&self, missing: &HashMap<&str, &'k Loaded>, new: &[&'k Piece]) -> Vec<(&'k Loaded, &'k Piece)> {
        let connector = &self.source.connector;
        let vanished = missing.iter().filter(|_| !new.is_empty());
        let mut vanished: HashMap<_, _> = vanished.map(|(name, old)| (connector.unpacked_name(name), *old)).collect();
        let original =
            |piece: &&'k Piece| Some((vanished.remove(connector.unpacked_name(&connector.identity(piece)))?, *piece));
        new.iter().filter_map(original).collect()
    }

    /// An upload starts out empty, and must not be given the arrival of some other empty file.
    fn is_traceable(&self, old: &Loaded) -> bool {
        !self.source.by_arrival || old.rows > 0
    }

    /// A file that cannot be read matches none, and its loading says why.
    fn checksum(&self, piece: &Piece) -> Option<u64> {
        self.source.connector.checksum(piece).ok()
    }

    /// The files whose names other bytes have taken, if some new file has their size.
    fn displaced<'k>(&self, present: &[(&'k Loaded, &Piece)], new: &[&Piece]) -> Originals<'k> {
        let sizes: HashSet<u64> = new.iter().map(|piece| piece.bytes).collect();
        let mut displaced = Originals::default();
        for (old, piece) in present.iter().filter(|(old, _)| sizes.contains(&old.piece.bytes) && self.is_traceable(old))
        {
            let differs = |content: Content| {
                old.piece.bytes != piece.bytes || self.checksum(piece).is_some_and(|now| now != content.checksum)
            };
            if old.piece.version != piece.version && old.content.is_some_and(differs) {
                displaced.add(old);
            }
        }
        displaced
    }

    /// A cloud moves a file by copying it first, and a move may also overwrite another file.
    fn copied(&self, mut vanished: Originals, present: &[(&Loaded, &Piece)]) -> HashMap<String, String> {
        let original = |(own, piece): &(&Loaded, &Piece)| {
            let content = own.content?;
            let now = if own.piece.version == piece.version { content.checksum } else { self.checksum(piece)? };
            let is_copy = content.is_copy || now != content.checksum;
            let is_either_a_copy = |old: &Loaded| is_copy || old.content.is_some_and(|old| old.is_copy);
            let old = vanished.take(piece, now, |old| is_either_a_copy(old) && self.is_no_coincidence(old, piece))?;
            Some((old.name.clone(), piece.id.clone()))
        };
        present.iter().filter_map(original).collect()
    }

    /// Under other `name=value` folders, the same bytes are other rows.
    fn may_become(&self, old: &Loaded, new: &Piece) -> bool {
        self.has_same_constants(old, new) || self.is_no_coincidence(old, new)
    }

    fn has_same_constants(&self, old: &Loaded, new: &Piece) -> bool {
        let constants = |name: &str| {
            name.rsplit('/').skip(1).filter(|folder| folder.contains('=')).map(String::from).collect::<Vec<_>>()
        };
        constants(&old.name) == constants(&self.source.connector.identity(new))
    }

    /// Files without times in them may well have the same bytes day after day. A move keeps a file's own time.
    fn is_no_coincidence(&self, old: &Loaded, new: &Piece) -> bool {
        let table = self.owned.table;
        let is_dated_by_folder = self.source.connector.constants(new).iter().any(|(name, _)| table.is_time(name));
        let holds_times = table.layout.time.is_some() && !self.source.by_arrival && !is_dated_by_folder;
        holds_times || old.piece.arrived == new.arrived
    }

    /// A record without a version has its file read again. `is_whole` is whether all files of its owner are there.
    fn renamed(&self, old: &Loaded, new: &Piece, is_whole: bool) -> Loaded {
        // A name ranks a keyed table's rows, and is a column by arrival and of rows that were set aside.
        let name_counts = self.source.keying.is_some() || self.source.by_arrival || !old.bad_rows.is_empty();
        let mut piece = new.clone();
        if self.source.by_arrival {
            piece.arrived = old.piece.arrived;
        }
        let has_other_rows = old.piece.bytes != new.bytes || !self.has_same_constants(old, new);
        if (name_counts && is_whole) || has_other_rows || old.piece.version.is_empty() {
            piece.version.clear();
        }
        Loaded { name: self.source.connector.identity(new), piece, ..old.clone() }
    }
}
