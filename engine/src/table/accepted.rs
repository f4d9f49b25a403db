//! Finds the spans that `accept` kept in a table whose receipts are too old to say so themselves.

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;

use super::replay::replay;
use super::{Log, Receipt, Snapshot};
use crate::error::Result;
use crate::store::Store;

impl Snapshot {
    /// The starts of the spans that have not been built since the last `accept` that the log still has.
    pub fn accepted_in_log(&self, store: &dyn Store) -> Result<BTreeSet<i64>> {
        let log = Log::whole(store, &self.folder)?;
        let versions: Vec<u64> = log.versions().collect();
        let accept = |version: &u64| Ok((log.commit(*version)?.command == "accept").then_some(*version));
        let accepts: Vec<Option<u64>> = versions.par_iter().map(accept).collect::<Result<_>>()?;
        let Some(version) = accepts.into_iter().flatten().max() else { return Ok(BTreeSet::new()) };
        let starts = |is_accepted: &dyn Fn(&Arc<Receipt>) -> bool| {
            self.receipts.values().filter(|receipt| is_accepted(receipt)).map(|receipt| receipt.span.start).collect()
        };
        if version >= self.oldest_version() {
            let then = Self::at(store, self.folder.clone(), version)?.receipts;
            return Ok(starts(&|now| then.get(&now.span.start).is_some_and(|then| then.run == now.run)));
        }
        // A vacuum has taken that version's receipts, but the log still names its files.
        let partitions = replay(store, &self.folder, version)?.partitions;
        let then: BTreeSet<&str> = partitions.values().flat_map(|(files, _)| files).map(|file| &*file.path).collect();
        Ok(starts(&|now| now.files.iter().any(|file| then.contains(&*file.path))))
    }
}
