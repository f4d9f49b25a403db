//! Checksums of data files. Packed integers decode to other values when a bit flips, so without these
//! a damaged file would give wrong rows rather than an error.
//!
//! The footer lists a hash of each column chunk, and the receipt has a hash of the footer. A reader
//! therefore checks only the columns that it reads.

use std::ops::Range;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedFileWriter;
use xxhash_rust::xxh3::xxh3_64;

use super::DataFile;
use crate::store::Blob;

const KEY: &str = "spanwise.xxh3";

fn range_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = chunk.byte_range();
    start..start + length
}

fn fault(why: impl Into<String>) -> ParquetError {
    ParquetError::General(why.into())
}

/// Ends a file. Returns its bytes, its metadata and the hash of its footer.
pub(super) fn finish(mut writer: SerializedFileWriter<Vec<u8>>) -> Result<(Vec<u8>, ParquetMetaData, u64)> {
    writer.flush()?;
    let hash = |at: Range<u64>| format!("{:x}", xxh3_64(&writer.inner()[at.start as usize..at.end as usize]));
    let chunks = writer.flushed_row_groups().iter().flat_map(|group| group.columns());
    let hashes = chunks.map(range_of).map(hash).collect::<Vec<_>>().join(" ");
    writer.append_key_value_metadata(KeyValue::new(KEY.into(), hashes));
    let metadata = writer.finish()?;
    let bytes = std::mem::take(writer.inner_mut());
    let length = (&bytes[bytes.len() - 8..]).get_u32_le() as usize;
    let checksum = xxh3_64(&bytes[bytes.len() - 8 - length..bytes.len() - 8]);
    Ok((bytes, metadata, checksum))
}

/// A data file that is read a whole column chunk at a time.
pub(super) struct Checked {
    blob: Blob,
    /// In the order of the file.
    chunks: Vec<Chunk>,
    /// For each column: the start and the bytes of the chunk that was read last.
    held: Mutex<Vec<(u64, Bytes)>>,
}

struct Chunk {
    range: Range<u64>,
    column: usize,
    hash: Option<u64>,
}

impl Checked {
    pub fn open(blob: Blob, file: &DataFile) -> Result<(Self, ParquetMetaData)> {
        let Some(end) = blob.size().checked_sub(8).filter(|_| blob.size() == file.size) else {
            return Err(fault(format!("it has {} bytes, not {}", blob.size(), file.size)));
        };
        let length = blob.get_bytes(end, 4)?.get_u32_le();
        let start = end.checked_sub(length.into()).ok_or_else(|| fault("it has no footer"))?;
        let footer = blob.get_bytes(start, length as usize)?;
        if file.checksum.is_some_and(|checksum| checksum != xxh3_64(&footer)) {
            return Err(fault("its footer's checksum is wrong"));
        }
        let metadata = ParquetMetaDataReader::decode_metadata(&footer)?;
        let listed = metadata.file_metadata().key_value_metadata().filter(|_| file.checksum.is_some());
        let listed = listed.and_then(|pairs| pairs.iter().find(|pair| pair.key == KEY)?.value.as_deref());
        let mut hashes = listed.unwrap_or_default().split(' ').map(|hash| u64::from_str_radix(hash, 16).ok());
        let chunks = metadata.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
        let mut chunks: Vec<_> = chunks
            .map(|(column, chunk)| Chunk { range: range_of(chunk), column, hash: hashes.next().flatten() })
            .collect();
        chunks.sort_by_key(|chunk| chunk.range.start);
        let held = vec![(u64::MAX, Bytes::new()); metadata.file_metadata().schema_descr().num_columns()];
        Ok((Self { blob, chunks, held: Mutex::new(held) }, metadata))
    }

    /// The bytes from `at` to the end of its chunk.
    fn rest_of_chunk(&self, at: u64) -> Result<Bytes> {
        let chunk = self.chunks.get(self.chunks.partition_point(|chunk| chunk.range.end <= at));
        let Chunk { range, column, hash } =
            chunk.filter(|chunk| chunk.range.contains(&at)).ok_or_else(|| fault("a page is in no column"))?;
        let held = &mut self.held.lock()[*column];
        if held.0 != range.start {
            let bytes = self.blob.get_bytes(range.start, (range.end - range.start) as usize)?;
            if hash.is_some_and(|hash| hash != xxh3_64(&bytes)) {
                return Err(fault("a column's checksum is wrong"));
            }
            *held = (range.start, bytes);
        }
        Ok(held.1.slice((at - range.start) as usize..))
    }
}

impl Length for Checked {
    fn len(&self) -> u64 {
        self.blob.size()
    }
}

impl ChunkReader for Checked {
    type T = Reader<Bytes>;

    fn get_read(&self, at: u64) -> Result<Self::T> {
        self.rest_of_chunk(at).map(Buf::reader)
    }

    fn get_bytes(&self, at: u64, length: usize) -> Result<Bytes> {
        if length == 0 { Ok(Bytes::new()) } else { self.rest_of_chunk(at)?.get_bytes(0, length) }
    }
}
