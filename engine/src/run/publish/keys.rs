//! Looks at the keys of an export across its spans. A key that left one span and came to another is
//! not deleted, and one that is in two rows is refused, since the destination would keep only one.

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use foldhash::HashSet;
use rayon::prelude::*;

use super::Stale;
use super::difference::Differ;
use crate::error::{Error, Result, quote};
use crate::run::conform::convert_batch;
use crate::run::keyed::{IdSet, Ids};
use crate::table::DataFile;

/// An id in a vector, with a copy, and in the sets that are made of those.
const BYTES_PER_KEY: u64 = 96;

impl Differ<'_> {
    fn ids(&self, batch: &RecordBatch) -> Result<Vec<u128>> {
        let ids = Ids::of(&self.key, &convert_batch(self.publisher.table, batch, &self.key)?)?;
        Ok((0..batch.num_rows()).map(|row| ids.exact(row)).collect())
    }

    /// Leaves in each span's `gone` only the keys to delete. Keys are taken a share at a time if they are many.
    pub(super) fn settle(&self, stale: &mut [Stale], keeps_deleted: bool) -> Result<()> {
        let gone = |span: &Stale| {
            span.difference.iter().flat_map(|difference| &difference.gone).map(|keys| keys.rows()).sum::<u64>()
        };
        let keys: u64 = stale.iter().map(|span| span.rows() + gone(span)).sum();
        let shares = (keys * BYTES_PER_KEY).div_ceil(self.options.share_among(1).bytes as u64);
        for share in 0..shares {
            let is_in_share =
                |id: &u128| (*id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(24) % shares == share;
            let of_span = |span: &Stale| {
                let mut ids = Vec::new();
                let mut take = |batch: Result<RecordBatch>| {
                    self.ids(&batch?).map(|own| ids.extend(own.into_iter().filter(is_in_share)))
                };
                match span.difference.as_ref().and_then(|difference| difference.changed.as_ref()) {
                    Some(changed) => changed.iter().try_for_each(|rows| take(rows.read_only(&self.key)))?,
                    None => span
                        .marked
                        .sent
                        .last()
                        .into_iter()
                        .flatten()
                        .try_for_each(|file| self.read(file, &self.key)?.try_for_each(&mut take))?,
                }
                Ok(ids)
            };
            let mut coming = stale.par_iter().map(of_span).collect::<Result<Vec<_>>>()?.concat();
            coming.par_sort_unstable();
            let (mut was_sent, mut deleted) = (vec![false; coming.len()], HashSet::default());
            for difference in stale.iter_mut().flat_map(|span| &mut span.difference) {
                let mut goes = |id: &u128| match coming.binary_search(id) {
                    _ if !is_in_share(id) => true,
                    Ok(at) => {
                        was_sent[at] = true;
                        false
                    }
                    Err(_) => !keeps_deleted && deleted.insert(*id),
                };
                for keys in std::mem::take(&mut difference.gone) {
                    let keys = keys.read()?;
                    difference.gone.extend(self.keep(&keys, self.ids(&keys)?.iter().map(&mut goes).collect())?);
                }
            }
            // A key that is new may also be in a row that stays, unless none does.
            let is_all_new = self.indexes(stale).filter_map(|file| Some(file.holds?.digest.rows)).sum::<u64>()
                == stale.iter().map(Stale::rows).sum::<u64>();
            let new = coming.iter().zip(was_sent).filter(|(_, was_sent)| !was_sent && !is_all_new).map(|(id, _)| id);
            let twice = coming.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| &pair[0]).take(1);
            self.refuse_repeated(stale, &IdSet::new(new.chain(twice).map(|id| *id as i64).collect()))?;
        }
        Ok(())
    }

    /// The index of every span, as it will be.
    fn indexes<'s>(&'s self, stale: &'s [Stale]) -> impl Iterator<Item = &'s DataFile> {
        let stored = &self.publisher.stored;
        let is_same_calendar =
            stored.root.as_ref().is_some_and(|root| root.layout.agrees_with(&self.publisher.table.layout));
        let fresh = stored.receipts.values().filter(move |old| {
            is_same_calendar && stale.binary_search_by_key(&old.span, |span| span.marked.span).is_err()
        });
        fresh
            .map(|old| &old.sent)
            .chain(stale.iter().map(|span| &span.marked.sent))
            .filter_map(|sent| sent.last())
            .flatten()
    }

    fn refuse_repeated(&self, stale: &[Stale], suspects: &IdSet) -> Result<()> {
        let files: Vec<_> =
            self.indexes(stale).filter(|file| suspects.meets(file.holds.and_then(|holds| holds.keys))).collect();
        let of_file = |file: &&DataFile| {
            let mut found = Vec::new();
            self.read(file, &self.key)?.try_for_each(|batch| {
                self.ids(&batch?).map(|ids| found.extend(ids.into_iter().filter(|id| suspects.contains(*id as i64))))
            })?;
            Ok(found)
        };
        let mut found = files.par_iter().map(of_file).collect::<Result<Vec<_>>>()?.concat();
        found.par_sort_unstable();
        let Some(twice) = found.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0]) else { return Ok(()) };
        for batch in
            files.iter().map(|file| self.read(file, &self.key)).collect::<Result<Vec<_>>>()?.into_iter().flatten()
        {
            let batch = batch?;
            if let Some(row) = self.ids(&batch)?.iter().position(|id| *id == twice) {
                let cells = self.key.iter().zip(batch.columns()).map(|(column, array)| {
                    Ok(format!("{} = {}", column.name, quote(&array_value_to_string(array, row)?)))
                });
                let key = cells.collect::<Result<Vec<_>>>()?.join(", ");
                return Err(
                    Error::data(format!("more than one row has {key}")).hint("name a `key` that tells all rows apart")
                );
            }
        }
        Ok(())
    }
}
