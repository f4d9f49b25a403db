//! What needs the whole Delta log: the live files as other readers find them, and checkpoints.
//!
//! The Delta library works on a copy of the log in memory, so that every write to the warehouse goes
//! through its `Store`, which syncs.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltalake_core::{DeltaTable, DeltaTableError, checkpoints};
use object_store::memory::InMemory;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::file::metadata::ParquetMetaDataReader;
use rayon::prelude::*;
use url::Url;

use super::delta::APP_ID;
use super::log::{LAST_CHECKPOINT, Log, Record, log_folder, version_of};
use super::snapshot::{damaged, required};
use super::{DataFile, PARTITION_KEY, Snapshot};
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Store, wait_for_io};

pub(super) struct Replayed {
    pub version: u64,
    /// The reader and writer versions that the table asks for.
    pub protocol: (i32, i32),
    pub root_id: Option<i64>,
    /// Each partition's files and rows, by key.
    pub partitions: BTreeMap<String, (Vec<DataFile>, u64)>,
}

/// The files of a log, by name.
type Files = Vec<(String, Bytes)>;

/// The last checkpoint up to a version, and the entries from there to it.
fn files_for(store: &dyn Store, folder: &str, version: u64) -> Result<Files> {
    let log = Log::whole(store, folder)?;
    let checkpoint = log.checkpoints.range(..=version).next_back().copied();
    let parts = log.names.iter().filter(|name| name.contains(".checkpoint.") && version_of(name) == checkpoint);
    let entries = (checkpoint.unwrap_or(0)..=version).map(|version| format!("{version:020}.json"));
    let read = |name: String| {
        let path = format!("{}/{name}", log_folder(folder));
        let bytes = required(store, &path, None)?;
        // The library's own errors do not always name the file.
        match name.ends_with(".parquet") {
            true => ParquetMetaDataReader::new().parse_and_finish(&bytes).map(drop).map_err(|_| "it is not Parquet"),
            false => Record::parse(&bytes, false, true).map(drop),
        }
        .map_err(|why| damaged(store, &path, why))?;
        Ok((name, bytes))
    };
    parts.cloned().chain(entries).collect::<Vec<_>>().into_par_iter().map(read).collect()
}

fn with_table<T: Send + 'static, F: Future<Output = Result<T, DeltaTableError>> + Send>(
    place: String,
    files: Files,
    work: impl FnOnce(DeltaTable, Arc<dyn ObjectStore>) -> F + Send + 'static,
) -> Result<T> {
    let run = async move {
        let memory = Arc::new(InMemory::new());
        let log = Arc::new(PrefixStore::new(memory.clone(), "table/_delta_log"));
        for (name, bytes) in files {
            log.put(&name.into(), bytes.into()).await?;
        }
        let url = Url::parse("memory:///table/").map_err(DeltaTableError::generic)?;
        let folder = Arc::new(PrefixStore::new(memory.clone(), "table"));
        let mut table = DeltaTable::new(default_logstore(folder, memory, &url, &StorageConfig::default()));
        table.load().await?;
        work(table, log).await
    };
    let action = format!("cannot read the Delta log of {place}");
    wait_for_io(async move { run.await.map_err(|error| Error::io(action, error)) })
}

pub(super) fn replay(store: &dyn Store, folder: &str, version: u64) -> Result<Replayed> {
    with_table(store.describe(folder), files_for(store, folder, version)?, async |table, _| {
        let state = table.snapshot()?;
        let mut partitions: BTreeMap<String, (Vec<DataFile>, u64)> = BTreeMap::new();
        for file in state.log_data() {
            let key = file.partition_values_map().remove(PARTITION_KEY).flatten().unwrap_or_default();
            let (files, rows) = partitions.entry(key).or_default();
            files.push(DataFile {
                path: file.path().into(),
                size: file.size() as u64,
                checksum: None,
                holds: None,
                stats: None,
            });
            *rows += file.num_records().unwrap_or(1) as u64;
        }
        Ok(Replayed {
            version: state.version(),
            protocol: (state.protocol().min_reader_version(), state.protocol().min_writer_version()),
            root_id: state.transaction_version(table.log_store().as_ref(), APP_ID).await?,
            partitions,
        })
    })
}

pub(super) fn checkpoint(store: &dyn Store, folder: &str, version: u64) -> Result<()> {
    checkpoint_of(files_for(store, folder, version)?, store, folder, version)
}

/// Stores the state at the end of these files as the checkpoint of `version`.
pub(super) fn checkpoint_of(files: Files, store: &dyn Store, folder: &str, version: u64) -> Result<()> {
    let name = |version: u64| format!("{version:020}.checkpoint.parquet");
    let bytes = with_table(store.describe(folder), files, async move |table, log| {
        checkpoints::create_checkpoint(&table, None).await?;
        Ok(log.get(&name(table.snapshot()?.version()).into()).await?.bytes().await?)
    })?;
    let actions = ParquetMetaDataReader::new().parse_and_finish(&bytes)?.file_metadata().num_rows();
    let log = log_folder(folder);
    if !store.create(&format!("{log}/{}", name(version)), bytes.into())? {
        return Ok(());
    }
    let hint = serde_json::json!({"version": version, "size": actions});
    store.replace(&format!("{log}/{LAST_CHECKPOINT}"), hint.to_string().into_bytes())
}

impl Snapshot {
    /// Fails unless other readers find just the files that the receipts list.
    pub fn verify_log(&self, store: &dyn Store) -> Result<()> {
        let Some(version) = self.version() else { return Ok(()) };
        let live = replay(store, &self.folder, version)?;
        let mut found: Vec<_> = live.partitions.values().flat_map(|(files, _)| files).map(|file| &file.path).collect();
        let mut listed: Vec<_> = self.receipts.values().flat_map(|own| &own.files).map(|file| &file.path).collect();
        found.sort_unstable();
        listed.sort_unstable();
        if found == listed {
            return Ok(());
        }
        let log = store.describe(&log_folder(&self.folder));
        Err(Error::new(ErrorKind::Damage, format!("{log} lists other files than the receipts do")))
    }
}
