//! Keyed tables: one row per key across all spans.
//!
//! A keyed table keeps every row of every piece that it has loaded. The winner of each key is in the
//! table's files, and the others are in its *shadows*. A row's rank depends on the row alone, so the
//! winners are the same in whatever order pieces came, and taking a piece back is just removing its
//! rows and letting the shadows of the keys that it held compete again.
//!
//! `upsert` does that for rows that have been gathered. The three kinds of keyed source differ only in
//! what a piece is: a file (`pieces`), the fetch of a span (`spans`), or an id of a database (`pull`).

mod arrivals;
mod cursor;
mod pieces;
mod pull;
mod ranges;
mod resolve;
mod rewrite;
mod spans;
mod unkey;
mod upsert;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
pub(super) use resolve::{IdSet, Ids, integer_key};
pub(crate) use spans::owner_of;
use upsert::Upserted;

use super::checks::Checker;
use super::gather::Gathered;
use super::job::unstage;
use super::load::Load;
use crate::error::{Error, Result};
use crate::plan::Graph;
use crate::table::{Manifest, Part, Receipt, Shape, discard};
use crate::time::Span;

impl Graph<'_> {
    /// The receipts of the spans that an upsert changed, and the manifest with its shadows.
    fn receipts_of(&self, index: usize, upserted: Upserted, mut manifest: Manifest, run: u64) -> Load {
        let (node, Upserted { spans, state, columns }) = (&self.nodes[index], upserted);
        let shape = Arc::new(Shape { columns: columns.clone(), ..Shape::default() });
        let receipt = |(span, files): (Span, Vec<_>)| {
            let mut receipt =
                Receipt { shape: shape.clone(), files, ..Receipt::empty(span, run, node.table.fingerprint) };
            receipt.files.iter().filter_map(|file| file.holds).for_each(|holds| receipt.digest += holds.digest);
            Arc::new(receipt)
        };
        manifest.keyed = Some(state);
        Load { columns, manifest, receipts: spans.into_iter().map(receipt).collect() }
    }

    /// The spans of a load that fail the table's checks. If there are any, its files are deleted.
    fn check(&self, index: usize, load: &Load) -> BTreeMap<Span, Error> {
        let (project, table) = (self.project, self.nodes[index].table);
        let (checker, share) = (Checker::new(self.options.now), self.options.share());
        let check = |receipt: &Arc<Receipt>| {
            let error = checker.check(project, table, Part::stored(receipt.clone()), share).err()?;
            Some((receipt.span, error.about(format_args!("span {}", table.key(receipt.span)))))
        };
        let failed: BTreeMap<_, _> = load.receipts.par_iter().filter_map(check).collect();
        if !failed.is_empty() {
            self.abandon(index, load);
        }
        failed
    }

    fn abandon(&self, index: usize, load: &Load) {
        let (project, table, stored) = (self.project, self.nodes[index].table, &self.nodes[index].stored);
        for receipt in &load.receipts {
            unstage(project, table, receipt, stored.receipts.get(&receipt.span.start).map(Arc::as_ref));
        }
        discard(
            &*project.store,
            table,
            load.manifest.shadows().iter().filter(|file| !stored.manifest.shadows().contains(file)),
        );
    }

    /// Repeats an upsert without the pieces that have rows in a span that fails its checks.
    fn until_checked(
        &self,
        index: usize,
        gathered: &mut Gathered,
        upsert: impl Fn(&Gathered) -> Result<Load>,
    ) -> Result<Load> {
        loop {
            let load = upsert(gathered)?;
            let failed = self.check(index, &load);
            let owners: BTreeMap<u32, u32> = gathered.sound().map(|read| (read.tag, read.loaded.owner)).collect();
            match failed.values().next() {
                None => return Ok(load),
                Some(error) if owners.is_empty() => return Err(error.clone()),
                Some(_) => {}
            }
            for (span, error) in failed {
                let tags = gathered.fragments.get(&span).into_iter().flatten().flat_map(|fragment| &fragment.runs);
                let culprits: BTreeSet<&u32> = tags.filter_map(|(tag, _)| owners.get(tag)).collect();
                let culprits = if culprits.is_empty() { owners.values().collect() } else { culprits };
                gathered.failures.extend(culprits.into_iter().map(|owner| (*owner, error.clone())));
            }
        }
    }
}
