//! Where a warehouse's bytes live. Paths are relative to the warehouse, with `/` between folders.

mod aws;
mod blob;
mod cloud;
mod disk;
mod listings;
mod objects;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

pub use blob::{Blob, BlobReader, Watcher};
use bytes::Bytes;
pub use disk::Disk;
pub use objects::Objects;
use tokio::runtime::Runtime;

use crate::error::{Error, Result};

/// Calls block, and may come from any thread.
pub trait Store: Send + Sync {
    /// Called before a run writes. Refuses a store on which commits would not be safe.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Writes a file that nothing names yet. It can be read at once, but may fail or be lost until
    /// it is synced.
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()>;

    /// Makes these files durable.
    fn sync(&self, paths: &[String]) -> Result<()>;

    /// Writes a file atomically and durably, unless it exists. Returns whether it did.
    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool>;

    /// Writes a file atomically and durably, over any that exists.
    fn replace(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.put(path, bytes)?;
        self.sync(&[path.into()])
    }

    /// Up to `limit` bytes from the start of a file, or `None` if there is no such file.
    fn get(&self, path: &str, limit: Option<u64>) -> Result<Option<Bytes>>;

    fn open(&self, path: &str) -> Result<Blob> {
        self.require(path, None).map(Blob::from)
    }

    /// The names of the files directly in a folder that sort after `after`, in any order.
    fn list(&self, folder: &str, after: &str) -> Result<Vec<String>>;

    /// Every file at any depth below a folder.
    fn inventory(&self, folder: &str) -> Result<Vec<StoredFile>>;

    /// Removes a file if it exists.
    fn delete(&self, path: &str) -> Result<()>;

    /// The name of a file in messages.
    fn describe(&self, path: &str) -> String;

    /// Reads a file that must exist.
    fn require(&self, path: &str, limit: Option<u64>) -> Result<Bytes> {
        let missing = || std::io::Error::from(std::io::ErrorKind::NotFound);
        self.get(path, limit)?.ok_or_else(|| Error::io(format_args!("cannot read {}", self.describe(path)), missing()))
    }
}

#[derive(Debug, Clone)]
pub struct StoredFile {
    pub path: String,
    pub size: u64,
    /// In microseconds since 1970.
    pub modified: i64,
}

/// A folder that a project names.
#[derive(Clone)]
pub enum Location {
    Local(PathBuf),
    Cloud(Arc<Objects>),
}

impl Location {
    /// Reads a URL, or a path that is relative to `dir`.
    pub fn parse(text: &str, dir: &Path) -> Result<Self> {
        match text.split_once("://") {
            None => Ok(Self::Local(dir.join(text))),
            Some(("file", path)) => Ok(Self::Local(dir.join(path))),
            Some(_) => Objects::open(text).map(|objects| Self::Cloud(Arc::new(objects))),
        }
    }

    pub fn into_store(self) -> Arc<dyn Store> {
        match self {
            Self::Local(root) => Arc::new(Disk::new(root)),
            Self::Cloud(objects) => objects,
        }
    }
}

pub(crate) fn io_runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
        let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("spanwise-io").enable_all().build();
        runtime.map_err(|error| Error::io("cannot start threads", error))
    });
    RUNTIME.as_ref().map_err(Error::clone)
}

/// Runs network I/O on the runtime that is kept for it, and waits. Safe inside another runtime.
pub fn wait_for_io<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (sender, receiver) = std::sync::mpsc::sync_channel(1);
    io_runtime()?.spawn(async move { sender.send(work.await) });
    receiver.recv().map_err(|error| Error::io("an I/O task ended early", error))?
}
