//! Recognises moved files by their rows, where no checksum of their bytes was recorded.
//!
//! The stored rows of an owner are compared with what its files give, with a new file of the same size
//! in the place of each that has vanished.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{ArrayRef, RecordBatch};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Owned;
use super::conform::convert_batch;
use super::intake::{self, Destination, Scope};
use crate::connector::Piece;
use crate::error::{Result, guarded};
use crate::project::{ARRIVED_AT, FILE, SourceRole, Table};
use crate::table::{Digest, Loaded, Shape, instants, row_hashes};
use crate::time::{Span, Zone};
use crate::values::{Column, Type, same_name, schema_of};

/// The files of one owner.
#[derive(Default)]
pub(crate) struct Owner<'a> {
    pub vanished: Vec<&'a Loaded>,
    pub listed: Vec<&'a Piece>,
}

/// Pairs vanished files with the new files that they have become. Their rows are stored within `range`.
pub(crate) fn with_same_rows<'a>(
    owned: Owned,
    source: &SourceRole,
    mut owners: BTreeMap<u32, Owner<'a>>,
    new: &[&'a Piece],
    range: Span,
) -> Result<Vec<(&'a Loaded, &'a Piece)>> {
    let mut by_size: HashMap<u64, Vec<&Piece>> = HashMap::default();
    new.iter().for_each(|piece| by_size.entry(piece.bytes).or_default().push(piece));
    owners.retain(|_, owner| owner.vanished.iter().all(|old| by_size.contains_key(&old.piece.bytes)));
    let mut extents: HashMap<u64, Span> = HashMap::default();
    let mut files: Vec<(&Piece, Span)> = Vec::new();
    for owner in owners.values() {
        let extent = owner.vanished.first().filter(|_| !source.by_arrival).map_or(Span::ALL, |old| old.extent);
        extents.extend(owner.vanished.iter().map(|old| (old.piece.bytes, extent)));
        files.extend(owner.listed.iter().map(|piece| (*piece, extent)));
    }
    files.extend(new.iter().filter_map(|piece| Some((*piece, *extents.get(&piece.bytes)?))));
    let old_files = owners.values().flat_map(|owner| &owner.vanished).map(|old| &old.piece);
    let columns = columns_in_bytes(owned, source, files.iter().map(|(piece, _)| *piece).chain(old_files));
    if files.is_empty() || columns.is_empty() {
        return Ok(Vec::new());
    }

    let read = |(piece, extent): &(&'a Piece, Span)| {
        let mut rows = Rows { table: owned.table, columns: &columns, digest: Digest::default(), time: Span::EMPTY };
        let outcome = guarded(|| {
            let input = source.connector.fetch(Span::ALL, std::slice::from_ref(*piece))?;
            intake::read(owned.table, Scope::Loose(*extent, piece), &*input, owned.stored.columns(), Some(&mut rows))
        });
        // A fault is for its loading to report.
        outcome.ok().map(|_| (&*piece.id, (rows.digest, rows.time)))
    };
    let given: HashMap<&str, (Digest, Span)> =
        files.par_iter().filter_map(read).collect::<Vec<_>>().into_iter().collect();
    let digest_of = |piece: &Piece| given.get(&*piece.id).map(|(digest, _)| *digest);
    let counts: HashSet<_> = new.iter().filter_map(|piece| Some((piece.bytes, digest_of(piece)?.rows))).collect();
    let may_match = |old: &&Loaded| old.rows == 0 || counts.contains(&(old.piece.bytes, old.rows));
    owners.retain(|_, owner| owner.vanished.iter().all(may_match));

    let time = given.values().fold(Span::EMPTY, |hull, (_, time)| hull.hull(*time));
    let mut stored: BTreeMap<u32, Digest> = BTreeMap::new();
    owned.visit(&owners.keys().copied().collect(), range.intersect(time), &columns, &mut |owner, batch| {
        *stored.entry(owner).or_default() += digest(owned.table, &columns, &batch)?;
        Ok(())
    })?;

    let mut moves = Vec::new();
    let mut taken = BTreeSet::new();
    for (number, owner) in &owners {
        let is_match = |stand_ins: &Vec<&Piece>| {
            let mut all = Digest::default();
            let is_read =
                owner.listed.iter().chain(stand_ins).all(|piece| digest_of(piece).map(|own| all += own).is_some());
            is_read && stored.get(number) == Some(&all)
        };
        let free = |old: &Loaded| {
            let same_size = by_size.get(&old.piece.bytes).into_iter().flatten().copied();
            same_size.filter(|piece| !taken.contains(&piece.id)).collect::<Vec<_>>()
        };
        let found = match owner.vanished[..] {
            [old] => free(old).into_iter().map(|piece| vec![piece]).find(is_match),
            _ => likeliest(&owner.vanished, free).filter(is_match),
        };
        for (old, piece) in owner.vanished.iter().zip(found.unwrap_or_default()) {
            taken.insert(&piece.id);
            moves.push((*old, piece));
        }
    }
    Ok(moves)
}

/// A new file for each vanished one, under the same name if there is one.
fn likeliest<'a>(vanished: &[&Loaded], free: impl Fn(&Loaded) -> Vec<&'a Piece>) -> Option<Vec<&'a Piece>> {
    let mut taken = BTreeSet::new();
    let choose = |old: &&Loaded| {
        let others = free(old).into_iter().filter(|piece| !taken.contains(&piece.id));
        let piece = others.min_by_key(|piece| piece.file_name() != old.piece.file_name())?;
        taken.insert(&piece.id);
        Some(piece)
    };
    vanished.iter().map(choose).collect()
}

/// The stored columns whose values do not depend on where a file lies.
fn columns_in_bytes<'a>(owned: Owned, source: &SourceRole, files: impl Iterator<Item = &'a Piece>) -> Vec<Column> {
    let mut added: BTreeSet<_> =
        files.flat_map(|piece| source.connector.constants(piece)).map(|(name, _)| name).collect();
    added.extend([ARRIVED_AT, FILE].into_iter().filter(|_| source.by_arrival).map(String::from));
    let is_in_bytes = |column: &&Column| {
        column.ty != Type::Unknown
            && !source.excludes(&column.name)
            && !added.iter().any(|name| same_name(name, &column.name))
    };
    owned.stored.columns().iter().filter(is_in_bytes).cloned().collect()
}

fn digest(table: &Table, columns: &[Column], batch: &RecordBatch) -> Result<Digest> {
    let hashes = row_hashes(columns, &convert_batch(table, batch, columns)?);
    Ok(Digest { rows: hashes.len() as u64, sum: hashes.into_iter().fold(0, u128::wrapping_add) })
}

/// The digest of some columns of a file's rows.
struct Rows<'a> {
    table: &'a Table,
    columns: &'a [Column],
    digest: Digest,
    /// The time in which the same rows would be stored.
    time: Span,
}

impl Destination for Rows<'_> {
    fn write(&mut self, shape: &Shape, arrays: &[ArrayRef], _: usize) -> Result<()> {
        let layout = &self.table.layout;
        let batch = RecordBatch::try_new(schema_of(&shape.columns, &Zone::utc()), arrays.to_vec())?;
        self.digest += digest(self.table, self.columns, &batch)?;
        self.time = match layout.time_index(self.columns).and(layout.time_index(&shape.columns)) {
            Some(time) => instants(&arrays[time], &layout.calendar)?
                .iter()
                .fold(self.time, |hull, at| hull.hull(Span::new(*at, at.saturating_add(1)))),
            None => Span::ALL,
        };
        Ok(())
    }

    fn restart(&mut self) -> bool {
        std::mem::take(&mut self.digest).rows > 0
    }
}
