//! Where a query's sorts and groupings spill to: files without names, so that a kill leaves none behind.

use std::fs::File;
use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::Stream;
use parquet::file::reader::ChunkReader;

use crate::error::cannot_spill;
use crate::store::Blob;

const READ_BYTES: u64 = 128 << 10;

/// An environment in which one query has this much memory.
pub(super) fn limited(shared: &RuntimeEnv, bytes: usize) -> Result<Arc<RuntimeEnv>> {
    let disk = DiskManagerBuilder::default().with_temp_file_factory(Arc::new(Unnamed)).build()?;
    let memory_pool = Arc::new(FairSpillPool::new(bytes));
    Ok(Arc::new(RuntimeEnv { memory_pool, disk_manager: Arc::new(disk), ..shared.clone() }))
}

struct Unnamed;

#[derive(Clone)]
struct Spilled(Arc<File>);

impl TempFileFactory for Unnamed {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Spilled(Arc::new(tempfile::tempfile().map_err(cannot_spill)?))))
    }
}

impl SpillFile for Spilled {
    fn size(&self) -> Option<u64> {
        self.0.metadata().ok().map(|metadata| metadata.len())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        // A file may be read while it still grows.
        let (file, mut at) = (self.clone(), 0);
        let parts = std::iter::from_fn(move || {
            let end = file.size()?.min(at + READ_BYTES);
            let part = Blob::part_of(file.0.clone(), std::mem::replace(&mut at, end)..end);
            (part.size() > 0).then(|| Ok(part.get_bytes(0, part.size() as usize)?))
        });
        Ok(Box::pin(futures::stream::iter(parts)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Spilled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(|error| io::Error::other(cannot_spill(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Spilled {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
