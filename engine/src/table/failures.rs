//! The errors of the last run, kept for `status`. No decision depends on them.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::store::Store;

/// Error messages by span key.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Failures(pub BTreeMap<String, String>);

impl Failures {
    /// The key of a failure of the table as a whole.
    pub const TABLE: &str = "table";

    fn path(folder: &str) -> String {
        format!("{folder}/_spanwise/failures.json")
    }

    /// A damaged file counts as empty.
    pub fn read(store: &dyn Store, folder: &str) -> Result<Self> {
        let bytes = store.get(&Self::path(folder), None)?;
        Ok(Self(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()))
    }

    pub fn write(&self, store: &dyn Store, folder: &str) -> Result<()> {
        if self.0.is_empty() {
            return store.delete(&Self::path(folder));
        }
        let bytes = serde_json::to_vec(&self.0).map_err(|error| Error::io("cannot encode failures", error))?;
        store.replace(&Self::path(folder), bytes)
    }
}
