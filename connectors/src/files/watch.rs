//! Watches the bytes of a file as they are read: that they are of one version, and what their checksum is.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::Mutex;
use spanwise_engine::connector::CHANGED_WHILE_READ;
use spanwise_engine::store::{Blob, Watcher};
use xxhash_rust::xxh3::Xxh3Default;

/// Stored checksums depend on it. A cloud's files are fetched in whole blocks of this size.
const BLOCK_BYTES: u64 = 4 << 20;
const BUFFER_BYTES: u64 = 256 << 10;

pub(super) struct Watch {
    /// A file on a disk, as it was when it was opened. In a cloud, each request names the version.
    pub opened: Option<(Arc<File>, Metadata)>,
    pub checksum: Option<Arc<Checksum>>,
}

impl Watcher for Watch {
    /// A write stamps the file before its bytes can be seen, so a look after each read finds them all.
    fn saw(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        if let Some((file, then)) = &self.opened
            && was_written(then, &file.metadata()?)
        {
            return Err(io::Error::other(format!("it {CHANGED_WHILE_READ}")));
        }
        if let Some(checksum) = &self.checksum {
            checksum.add(at, bytes);
        }
        Ok(())
    }
}

/// Deleting a file, or renaming another over it, stamps it too, but leaves its bytes to whoever has it open.
fn was_written(then: &Metadata, now: &Metadata) -> bool {
    let modified = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
    let changed = |file: &Metadata| (file.ctime(), file.ctime_nsec());
    modified(then) != modified(now) || (changed(then) != changed(now) && now.nlink() > 0)
}

/// A hash of the hashes of a file's blocks, so that its sections can be read in any order.
pub(super) struct Checksum(Vec<Mutex<Block>>);

struct Block {
    hasher: Xxh3Default,
    /// The first byte of the file that is still to be hashed.
    next: u64,
    end: u64,
}

impl Checksum {
    pub fn new(size: u64) -> Self {
        let block = |start: u64| Block { hasher: Xxh3Default::new(), next: start, end: size.min(start + BLOCK_BYTES) };
        Self((0..size).step_by(BLOCK_BYTES as usize).map(block).map(Mutex::new).collect())
    }

    /// Takes those of the bytes that a block is waiting for.
    fn add(&self, at: u64, bytes: &[u8]) {
        let end = at + bytes.len() as u64;
        for block in self.0.iter().take(end.div_ceil(BLOCK_BYTES) as usize).skip((at / BLOCK_BYTES) as usize) {
            let mut block = block.lock();
            if (at..end).contains(&block.next) {
                let until = end.min(block.end);
                let wanted = &bytes[(block.next - at) as usize..(until - at) as usize];
                block.hasher.update(wanted);
                block.next = until;
            }
        }
    }

    pub fn is_complete(&self) -> bool {
        self.0.iter().all(|block| block.lock().missing().is_none())
    }

    /// Reads the bytes that no reader has asked for in their order.
    pub fn complete(&self, blob: &Blob) -> io::Result<()> {
        let mut buffer = Vec::new();
        for block in &self.0 {
            let missing = || block.lock().missing();
            while let Some(rest) = missing() {
                buffer.resize((rest.end - rest.start).min(BUFFER_BYTES) as usize, 0);
                blob.reader_at(rest.start).read_exact(&mut buffer)?;
                self.add(rest.start, &buffer);
            }
        }
        Ok(())
    }

    pub fn value(&self) -> u64 {
        let mut whole = Xxh3Default::new();
        self.0.iter().for_each(|block| whole.update(&block.lock().hasher.digest().to_le_bytes()));
        whole.digest()
    }
}

impl Block {
    fn missing(&self) -> Option<Range<u64>> {
        (self.next < self.end).then_some(self.next..self.end)
    }
}
