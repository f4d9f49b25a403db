//! A table's receipts at one Delta version.
//!
//! Each commit has a `txn` action that names a *root* file under `_spanwise/`. The root names
//! *chunks*, each with the receipts of a stretch of time, so a commit rewrites only the chunks that
//! it touches. All of these files are immutable. Opening a table reads them and the first lines of
//! one log entry, however long the log is.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Log, Manifest, Receipt, Shape, foreign, log, unique_id};
use crate::error::{Error, ErrorKind, Result};
use crate::project::Layout;
use crate::store::Store;
use crate::time::Span;
use crate::values::Column;

pub(super) const FORMAT: u32 = 1;
const SPANS_PER_CHUNK: i64 = 1024;

pub(crate) type Receipts = BTreeMap<i64, Arc<Receipt>>;

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub folder: String,
    /// `None` until the first commit.
    pub root: Option<Root>,
    /// By the start of their span.
    pub receipts: Receipts,
    /// Empty unless the table is keyed, or its pieces are split among its spans.
    pub manifest: Arc<Manifest>,
    /// Whether `receipts` and `manifest` have been read.
    pub(super) loaded: bool,
    /// The file that `root` was read from.
    pub(super) root_id: Option<u64>,
    /// When it was opened. No file that is staged against it is older.
    pub(super) opened: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Root {
    pub(super) format: u32,
    /// The Delta version that these receipts describe.
    pub version: u64,
    pub(super) table_id: String,
    pub layout: Layout,
    pub columns: Vec<Column>,
    /// A hash of where a source's rows came from.
    pub origin: u64,
    /// The `content_hash` of the receipts.
    pub content: u64,
    pub seal: Option<Seal>,
    pub manifest: Option<u64>,
    /// Whether the manifest lists pieces.
    pub is_loose: bool,
    /// The file of each chunk, by the chunk's number.
    pub(super) chunks: BTreeMap<i64, u64>,
    pub(super) swept: Option<Swept>,
    /// The latest version of each input that any of its spans was built from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, u64>,
    /// The hash of the checks that all of its spans are known to meet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<u64>,
}

/// What the last `vacuum` was free to delete.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Swept {
    /// Files from before this time that were not committed.
    pub before: i64,
    /// Whatever only versions before this one need.
    pub oldest: u64,
}

/// Says that a model had nothing left to do, for as long as `hash` comes out the same.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Seal {
    pub extent: Span,
    pub hash: u64,
    /// If the model uses the run's clock: the time during which that reads as it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub during: Option<Span>,
}

/// Changes when any span's rows do.
pub(crate) fn content_hash<'a>(receipts: impl Iterator<Item = &'a Arc<Receipt>>) -> u64 {
    let hashes = receipts.map(|receipt| {
        xxh3_64_with_seed(
            &receipt.digest.sum.to_le_bytes(),
            receipt.span.start as u64 ^ receipt.digest.rows.rotate_right(20),
        )
    });
    hashes.fold(0, u64::wrapping_add)
}

#[derive(Serialize, Deserialize)]
struct Chunk {
    shapes: Vec<Arc<Shape>>,
    /// For each receipt, the place of its shape in `shapes`.
    shape_of: Vec<usize>,
    receipts: Vec<Arc<Receipt>>,
}

impl Root {
    pub(super) fn chunk_of(&self, start: i64) -> i64 {
        start.div_euclid(self.layout.calendar.every.shortest().saturating_mul(SPANS_PER_CHUNK))
    }
}

impl Snapshot {
    pub fn open(store: &dyn Store, folder: String) -> Result<Self> {
        let mut snapshot = Self::open_root(store, folder)?;
        snapshot.load(store).map(|()| snapshot)
    }

    /// Leaves the receipts to `load`.
    pub fn open_root(store: &dyn Store, folder: String) -> Result<Self> {
        match Log::tail(store, &folder)?.unbroken()? {
            None => Ok(Self::empty(folder)),
            Some(version) => Self::root_at(store, folder, version),
        }
    }

    /// The table as an earlier commit left it.
    pub fn at(store: &dyn Store, folder: String, version: u64) -> Result<Self> {
        let mut snapshot = Self::root_at(store, folder, version)?;
        snapshot.load(store).map(|()| snapshot)
    }

    pub(super) fn root_at(store: &dyn Store, folder: String, version: u64) -> Result<Self> {
        match log::root_named_by(store, &folder, version)? {
            Some(id) => Self::empty(folder).with_root(store, id),
            None => foreign::reconcile(store, Self::empty(folder), version),
        }
    }

    pub(super) fn empty(folder: String) -> Self {
        let (receipts, manifest, opened) = (Receipts::new(), Arc::default(), chrono::Utc::now().timestamp_micros());
        Self { folder, root: None, receipts, manifest, loaded: false, root_id: None, opened }
    }

    /// The first version that `vacuum` has left whole.
    pub fn oldest_version(&self) -> u64 {
        self.root.as_ref().and_then(|root| root.swept).map_or(0, |swept| swept.oldest)
    }

    /// Refuses a version that `vacuum` has taken apart.
    pub fn still_has(&self, version: u64) -> Result<()> {
        match self.oldest_version() {
            oldest if version >= oldest => Ok(()),
            oldest => Err(Error::data(format!("version {version} of {} has been vacuumed", self.folder))
                .hint(format!("the oldest that is left is {oldest}"))),
        }
    }

    pub(super) fn with_root(mut self, store: &dyn Store, id: u64) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = self.receipt_path(id);
        let bytes = required(store, &path, None)?;
        let Versioned { format } = serde_json::from_slice(&bytes).map_err(|error| damaged(store, &path, error))?;
        if format > FORMAT {
            return Err(Error::project(format!(
                "{} has receipts of format {format}, and this Spanwise reads up to {FORMAT}",
                self.folder
            ))
            .at(store.describe(&path))
            .hint("upgrade Spanwise"));
        }
        (self.root, self.root_id) = (Some(self.decode(store, id, &bytes)?), Some(id));
        Ok(self)
    }

    pub fn load(&mut self, store: &dyn Store) -> Result<()> {
        if let Some(root) = self.root.as_ref().filter(|_| !self.loaded) {
            let chunks: Vec<_> =
                root.chunks.par_iter().map(|(_, id)| self.read_chunk(store, *id)).collect::<Result<_>>()?;
            self.receipts = chunks.into_iter().flatten().map(|receipt| (receipt.span.start, receipt)).collect();
            if let Some(id) = root.manifest {
                self.manifest = self.read(store, id)?;
            }
        }
        self.loaded = true;
        Ok(())
    }

    pub(super) fn read<T: DeserializeOwned>(&self, store: &dyn Store, id: u64) -> Result<T> {
        self.decode(store, id, &required(store, &self.receipt_path(id), None)?)
    }

    fn decode<T: DeserializeOwned>(&self, store: &dyn Store, id: u64, bytes: &[u8]) -> Result<T> {
        let path = self.receipt_path(id);
        if with_checksum(id, bytes) != id {
            return Err(damaged(store, &path, "its checksum is wrong"));
        }
        let text = std::str::from_utf8(bytes).map_err(|error| damaged(store, &path, error))?;
        serde_json::from_str(text).map_err(|error| damaged(store, &path, error))
    }

    fn read_chunk(&self, store: &dyn Store, id: u64) -> Result<Vec<Arc<Receipt>>> {
        let path = self.receipt_path(id);
        let mut chunk: Chunk = self.read(store, id)?;
        for (index, receipt) in chunk.receipts.iter_mut().enumerate() {
            let shape = chunk.shape_of.get(index).and_then(|shape| chunk.shapes.get(*shape));
            Arc::make_mut(receipt).shape =
                shape.ok_or_else(|| damaged(store, &path, "a receipt has no shape"))?.clone();
        }
        Ok(chunk.receipts)
    }

    pub(super) fn write_chunk(&self, store: &dyn Store, receipts: Vec<Arc<Receipt>>) -> Result<u64> {
        let mut shapes: Vec<Arc<Shape>> = Vec::new();
        let mut intern = |receipt: &Arc<Receipt>| {
            shapes.iter().rposition(|shape| *shape == receipt.shape).unwrap_or_else(|| {
                shapes.push(receipt.shape.clone());
                shapes.len() - 1
            })
        };
        let shape_of = receipts.iter().map(&mut intern).collect();
        self.write(store, &Chunk { shapes, shape_of, receipts })
    }

    pub(super) fn write(&self, store: &dyn Store, value: &impl Serialize) -> Result<u64> {
        let bytes = serde_json::to_vec(value).map_err(|error| Error::io("cannot encode receipts", error))?;
        let id = with_checksum(unique_id(), &bytes);
        store.put(&self.receipt_path(id), bytes).map(|()| id)
    }

    pub(super) fn receipt_path(&self, id: u64) -> String {
        format!("{}/_spanwise/{id}.json", self.folder)
    }

    pub fn version(&self) -> Option<u64> {
        self.root.as_ref().map(|root| root.version)
    }

    pub fn columns(&self) -> &[Column] {
        self.root.as_ref().map_or(&[], |root| &root.columns)
    }

    /// The rows of some spans, as a message names them, if there are any.
    pub fn describe_spans(&self, is_meant: impl Fn(&Receipt) -> bool) -> Option<String> {
        let meant = self.receipts.values().filter(|receipt| receipt.digest.rows > 0 && is_meant(receipt));
        let counts: Vec<_> = meant.map(|receipt| (receipt.span, receipt.digest.rows)).collect();
        (!counts.is_empty()).then(|| self.describe_rows(counts))
    }

    pub fn describe_rows(&self, counts: impl IntoIterator<Item = (Span, u64)>) -> String {
        self.root.as_ref().map(|root| root.layout.describe_rows(counts)).unwrap_or_default()
    }
}

/// The high bits of a file's id are random, and the low 24 are a checksum of its bytes.
fn with_checksum(id: u64, bytes: &[u8]) -> u64 {
    const LOW: u64 = (1 << 24) - 1;
    id & !LOW | xxh3_64_with_seed(bytes, id & !LOW) & LOW
}

const MEND: &str = "restore it from a backup, or `spanwise rollback` the table to a version that is whole; \
    if there is none, delete the table's folder to build it from nothing";

/// Reads a receipt or a log entry.
pub(super) fn required(store: &dyn Store, path: &str, limit: Option<u64>) -> Result<Bytes> {
    let missing = || Error::new(ErrorKind::Damage, format!("{} is missing", store.describe(path))).hint(MEND);
    store.get(path, limit)?.ok_or_else(missing)
}

pub(super) fn damaged(store: &dyn Store, path: &str, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Damage, format!("{} is damaged: {why}", store.describe(path))).hint(MEND)
}
