//! Opens a table whose last commit was made by another Delta client.
//!
//! The log is replayed to learn which files are live. A partition whose files are not its receipt's
//! gets a receipt for what is there, with a digest that matches no build, so that it and whatever
//! reads it go stale.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltalake_core::{DeltaTable, DeltaTableError};
use object_store::ObjectStore;
use object_store::prefix::PrefixStore;
use url::Url;

use super::delta::APP_ID;
use super::{DataFile, Digest, PARTITION_KEY, Receipt, Shape, Snapshot};
use crate::error::{Error, Result, quote};
use crate::store::{Store, wait_for_io};

struct Replayed {
    version: u64,
    /// The reader and writer versions that the table asks for.
    protocol: (i32, i32),
    root_id: Option<i64>,
    /// Each partition's files and rows, by key.
    partitions: BTreeMap<String, (Vec<DataFile>, u64)>,
}

async fn replay((objects, warehouse): (Arc<dyn ObjectStore>, Url), folder: &str) -> Result<Replayed, DeltaTableError> {
    let url = warehouse.join(&format!("{folder}/")).map_err(DeltaTableError::generic)?;
    let prefixed = Arc::new(PrefixStore::new(objects.clone(), object_store::path::Path::from_url_path(url.path())?));
    let mut table = DeltaTable::new(default_logstore(prefixed, objects, &url, &StorageConfig::default()));
    table.load().await?;
    let state = table.snapshot()?;
    let mut partitions: BTreeMap<String, (Vec<DataFile>, u64)> = BTreeMap::new();
    for file in state.log_data() {
        let key = file.partition_values_map().remove(PARTITION_KEY).flatten().unwrap_or_default();
        let (files, rows) = partitions.entry(key).or_default();
        files.push(DataFile { path: file.path().into(), size: file.size() as u64, stats: None });
        *rows += file.num_records().unwrap_or(1) as u64;
    }
    Ok(Replayed {
        version: state.version(),
        protocol: (state.protocol().min_reader_version(), state.protocol().min_writer_version()),
        root_id: state.transaction_version(table.log_store().as_ref(), APP_ID).await?,
        partitions,
    })
}

pub(super) fn reconcile(store: &dyn Store, empty: Snapshot) -> Result<Snapshot> {
    let (objects, folder) = (store.objects()?, empty.folder.clone());
    let place = store.describe(&folder);
    let action = format!("cannot read the Delta log of {place}");
    let live = wait_for_io(async move { replay(objects, &folder).await.map_err(|error| Error::io(action, error)) })?;
    let refuse =
        |why: &str| Error::project(format!("{place} {why}")).hint("move it away, or give the table another name");
    let root_id = live.root_id.ok_or_else(|| refuse("is a Delta table that Spanwise did not create"))?;
    if live.protocol.0 > 1 || live.protocol.1 > 2 {
        return Err(refuse("was given Delta features that Spanwise does not support"));
    }
    let mut snapshot = empty.with_root(store, root_id as u64)?;
    snapshot.load(store)?;
    let Some(root) = &mut snapshot.root else { return Ok(snapshot) };
    (root.version, root.seal) = (live.version, None);
    root.chunks.clear();
    let calendar = &root.layout.calendar;
    let mut partitions: BTreeMap<_, _> = snapshot.receipts.values().map(|r| (r.span, Default::default())).collect();
    for (key, partition) in live.partitions {
        let span = calendar
            .parse(&key)
            .map(|named| calendar.span_at(named.start))
            .ok()
            .filter(|span| calendar.key(*span) == key);
        partitions.insert(
            span.ok_or_else(|| refuse(&format!("has a partition {} that is no span", quote(&key))))?,
            partition,
        );
    }
    let shape = Arc::new(Shape { columns: root.columns.clone(), ..Shape::default() });
    for (span, (mut files, rows)) in partitions {
        let blank = || Arc::new(Receipt { shape: shape.clone(), ..Receipt::empty(span, 0, Receipt::UNKNOWN) });
        let receipt = snapshot.receipts.entry(span.start).or_insert_with(blank);
        if files.len() != receipt.files.len() || !files.iter().all(|file| receipt.files.contains(file)) {
            files.sort_by(|a, b| a.path.cmp(&b.path));
            let hashes = files.iter().map(|file| xxhash_rust::xxh3::xxh3_128(file.path.as_bytes()));
            let digest = Digest { rows, sum: hashes.fold(0, u128::wrapping_add) };
            *receipt = Arc::new(Receipt {
                files,
                digest,
                owners: Vec::new(),
                definition: Receipt::UNKNOWN,
                ..Receipt::clone(receipt)
            });
        }
    }
    Ok(snapshot)
}
