//! A keyed table whose pieces are files with rows of any span. They rank by their names.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::upsert::Upsert;
use crate::error::Result;
use crate::plan::Graph;
use crate::project::Keying;
use crate::run::conform::{cannot_become_text, respelling};
use crate::run::gather::Gathered;
use crate::run::load::Load;
use crate::table::{Loaded, Manifest};

impl Graph<'_> {
    pub(in crate::run) fn upsert_pieces(
        &self,
        index: usize,
        keying: &Keying,
        gathered: &mut Gathered,
        gone: &BTreeSet<u32>,
        run: u64,
    ) -> Result<Load> {
        let (table, stored) = (self.nodes[index].table, &self.nodes[index].stored);
        self.until_checked(index, gathered, |gathered| {
            let (replaced, manifest) = gathered.manifest(&stored.manifest, gone);
            let columns = self.narrowest(index, &gathered.columns, manifest.shapes.iter());
            let stays = manifest.pieces.iter().filter(|loaded| !replaced.contains(&loaded.owner));
            let mut respelled = stays.filter_map(|loaded| respelling(manifest.shapes.get(loaded.shape)?, &columns));
            if let Some(name) = respelled.find(|name| table.declared_type(name).is_none()) {
                return Err(cannot_become_text(name, "a vanished file"));
            }
            let places = self.order_of(index, &manifest);
            let order = |origin: i64| places.get(&origin).copied().unwrap_or(-1);
            let mut upsert = Upsert::new(self, index, columns, keying)?;
            upsert.order = &order;
            upsert.retracted = replaced.iter().map(|owner| i64::from(*owner)..=i64::from(*owner)).collect();
            let upserted = upsert.run(&gathered.fragments, &gathered.sound().map(|read| read.tag).collect())?;
            Ok(self.receipts_of(index, upserted, manifest, run))
        })
    }

    /// Each owner's place among the pieces: by the span that it arrived in, if that places rows, then by name.
    pub(super) fn order_of(&self, index: usize, manifest: &Manifest) -> HashMap<i64, i64> {
        let table = self.nodes[index].table;
        let by_arrival = table.source().is_some_and(|source| source.by_arrival);
        let span =
            |loaded: &Loaded| loaded.piece.arrived.filter(|_| by_arrival).map(|at| table.calendar().span_at(at).start);
        let mut pieces: Vec<_> =
            manifest.pieces.iter().map(|loaded| (span(loaded), &loaded.name, loaded.owner)).collect();
        pieces.sort_unstable();
        pieces.into_iter().map(|(_, _, owner)| owner.into()).zip(0..).collect()
    }
}
