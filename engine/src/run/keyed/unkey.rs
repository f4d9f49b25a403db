//! Makes an ordinary table of one whose `key` has been taken away. The rows that lost come back from the
//! shadows, so their input need not be there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::spans::{owner_of, with_evidence};
use super::upsert::Upsert;
use crate::error::{Error, Result};
use crate::plan::Graph;
use crate::project::Keying;
use crate::run::Ledger;
use crate::run::load::Load;
use crate::run::scatter::{Runs, extend_runs};
use crate::table::{Manifest, Receipt, Shape};
use crate::values::Evidence;

impl Graph<'_> {
    pub(in crate::run) fn unkey(&mut self, index: usize, ledger: &mut Ledger) -> Result<()> {
        let stored = &self.nodes[index].stored;
        let upsert = Upsert::new(self, index, stored.columns().to_vec(), &Keying::default())?;
        let upserted = upsert.run(&BTreeMap::new(), &BTreeSet::new())?;
        let mut load = self.receipts_of(index, upserted, Manifest::clone(&stored.manifest), ledger.run);
        self.give_owners(index, &mut load).inspect_err(|_| self.abandon(index, &load))?;
        load.manifest.keyed = None;
        self.commit_load(index, load, false, ledger).map(drop)
    }

    /// Moves what the files say of their rows' origins into the receipts.
    fn give_owners(&self, index: usize, load: &mut Load) -> Result<()> {
        let node = &self.nodes[index];
        let shapes = load.manifest.shapes_by_owner();
        let mut strays = Vec::new();
        for receipt in load.receipts.iter_mut().map(Arc::make_mut) {
            let span = receipt.span;
            let old = node.stored.receipts.get(&span.start);
            let origins = node.owned(self.project).origins(&receipt.files)?;
            let mut owners = Runs::new();
            let mut from: Vec<&Arc<Shape>> = Vec::new();
            if shapes.is_empty() {
                let is_own = |origin: &u32| (owner_of(span.start)..=owner_of(span.end - 1)).contains(origin);
                let rows: u64 = origins.iter().filter(|(origin, _)| !is_own(origin)).map(|(_, rows)| rows).sum();
                strays.extend((rows > 0).then_some((span, rows)));
                from.extend(old.map(|old| &old.shape));
            } else {
                for (origin, rows) in &origins {
                    extend_runs(
                        &mut owners,
                        if shapes.contains_key(origin) { *origin } else { Receipt::UNOWNED },
                        *rows,
                    );
                }
                let distinct: BTreeSet<_> = owners.iter().map(|(owner, _)| owner).collect();
                from.extend(distinct.into_iter().filter_map(|owner| shapes.get(owner)).flatten());
            }
            let shape = with_evidence(&load.columns, |name| match from.is_empty() {
                true => receipt.shape.evidence_of(name),
                false => Evidence::of_all(from.iter().map(|shape| shape.evidence_of(name))),
            });
            let mut files = std::mem::take(&mut receipt.files);
            files.iter_mut().for_each(|file| file.holds = None);
            let record = old.map_or(&*receipt, Arc::as_ref).clone();
            *receipt = Receipt {
                run: receipt.run,
                digest: receipt.digest,
                shape: shape.into(),
                files,
                owners,
                fetched: None,
                ..record
            };
        }
        if strays.is_empty() || !node.listed || self.request.allow_loss {
            return Ok(());
        }
        let rows = node.stored.describe_rows(strays);
        Err(Error::data("without `key`, rows cannot be kept outside the span of their file")
            .hint(format!("set `key` again; or --allow-loss gives up {rows}")))
    }
}
