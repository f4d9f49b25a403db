//! A file that is open for reading, wherever it lies.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::file::reader::{ChunkReader, Length};

use crate::error::Result;

/// A remote file is fetched in blocks, and the latest are kept: Parquet reads its columns in turn.
const BLOCK_BYTES: u64 = 4 << 20;
const BLOCKS_KEPT: usize = 16;

type FetchRange = dyn Fn(Range<u64>) -> Result<Bytes> + Send + Sync;

#[derive(Clone)]
pub struct Blob {
    len: u64,
    content: Content,
    watcher: Option<Arc<dyn Watcher>>,
}

/// Sees the bytes that a blob takes from a file or a cloud, before its reader does. An error fails the read.
pub trait Watcher: Send + Sync {
    fn saw(&self, at: u64, bytes: &[u8]) -> io::Result<()>;
}

#[derive(Clone)]
enum Content {
    Bytes(Bytes),
    /// With the offset at which the blob starts.
    File(Arc<File>, u64),
    Remote(Arc<Remote>),
}

struct Remote {
    fetch: Box<FetchRange>,
    blocks: Mutex<VecDeque<(u64, Bytes)>>,
}

impl From<Bytes> for Blob {
    fn from(bytes: Bytes) -> Self {
        Self { len: bytes.len() as u64, content: Content::Bytes(bytes), watcher: None }
    }
}

impl Blob {
    pub fn of_file(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self::part_of(Arc::new(file), 0..len))
    }

    pub fn part_of(file: Arc<File>, range: Range<u64>) -> Self {
        Self { len: range.end - range.start, content: Content::File(file, range.start), watcher: None }
    }

    pub(super) fn remote(len: u64, fetch: Box<FetchRange>) -> Self {
        Self { len, content: Content::Remote(Arc::new(Remote { fetch, blocks: Mutex::default() })), watcher: None }
    }

    pub fn watched_by(self, watcher: Arc<dyn Watcher>) -> Self {
        Self { watcher: Some(watcher), ..self }
    }

    fn show(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.watcher.as_ref().map_or(Ok(()), |watcher| watcher.saw(at, bytes))
    }

    pub fn size(&self) -> u64 {
        self.len
    }

    pub fn reader(&self) -> BlobReader {
        self.reader_at(0)
    }

    pub fn reader_at(&self, at: u64) -> BlobReader {
        BlobReader { blob: self.clone(), at }
    }

    fn read_at(&self, at: u64, out: &mut [u8]) -> io::Result<usize> {
        let wanted = out.len().min(self.len.saturating_sub(at).try_into().unwrap_or(usize::MAX));
        match &self.content {
            _ if wanted == 0 => Ok(0),
            Content::Bytes(bytes) => (&bytes[at as usize..]).read(out),
            Content::File(file, start) => {
                let read = file.read_at(&mut out[..wanted], start + at)?;
                self.show(at, &out[..read])?;
                if read == 0 { Err(io::Error::other("the file shrank while it was read")) } else { Ok(read) }
            }
            Content::Remote(remote) => {
                let start = at - at % BLOCK_BYTES;
                let mut blocks = remote.blocks.lock();
                let block =
                    match blocks.iter().position(|(kept, _)| *kept == start).and_then(|place| blocks.remove(place)) {
                        Some((_, block)) => block,
                        None => {
                            let block =
                                (remote.fetch)(start..self.len.min(start + BLOCK_BYTES)).map_err(io::Error::other)?;
                            self.show(start, &block)?;
                            block
                        }
                    };
                blocks.truncate(BLOCKS_KEPT - 1);
                blocks.push_front((start, block.clone()));
                block.get((at - start) as usize..).unwrap_or_default().read(out)
            }
        }
    }
}

pub struct BlobReader {
    blob: Blob,
    at: u64,
}

impl Read for BlobReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.blob.read_at(self.at, out).inspect(|read| self.at += *read as u64)
    }
}

impl Length for Blob {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Blob {
    type T = io::BufReader<BlobReader>;

    /// Parquet reads only page headers and footers this way.
    fn get_read(&self, at: u64) -> parquet::errors::Result<Self::T> {
        Ok(io::BufReader::with_capacity(512, BlobReader { blob: self.clone(), at }))
    }

    fn get_bytes(&self, at: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if let Content::Bytes(bytes) = &self.content {
            return bytes.get_bytes(at, length);
        }
        let mut bytes = vec![0; length.min(self.len.saturating_add(1) as usize)];
        BlobReader { blob: self.clone(), at }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
