//! Stored tables: Parquet files, receipts and the swap. No other module knows Delta.

mod accepted;
mod bad_rows;
mod checksum;
mod content;
mod delta;
mod digest;
mod encode;
mod external;
mod external_file;
mod failures;
mod foreign;
mod keyed;
mod lake;
mod leaves;
mod log;
mod manifest;
mod meaning;
mod parquet_file;
mod reader;
mod receipt;
mod replay;
mod restore;
mod shared;
mod snapshot;
mod swap;
mod vacuum;
mod writer;

pub(crate) use bad_rows::{BadRow, BadRows};
pub(crate) use content::Content;
pub(crate) use digest::{Digest, row_hashes};
pub use encode::ParquetEncoder;
pub use external::{DeltaSnapshot, LiveFile, PartitionValues};
pub use external_file::DeltaFile;
pub(crate) use failures::Failures;
pub(crate) use keyed::{Holding, Keyed, ORIGIN, STAMP, hidden_columns};
pub(crate) use lake::Lake;
pub use log::Commit;
pub(crate) use log::Log;
pub(crate) use manifest::{Loaded, Manifest};
pub(crate) use meaning::{Meaning, Reading};
pub use parquet_file::ParquetFile;
pub(crate) use reader::{Batches, Feed, Part, Slice, column_named, instants, read_file};
pub(crate) use receipt::{DataFile, InputRead, Kept, Receipt, Shape};
pub(crate) use restore::restore;
pub(crate) use shared::Shared;
pub(crate) use snapshot::{Seal, Snapshot, content_hash};
pub(crate) use swap::Swap;
pub(crate) use vacuum::vacuum;
pub(crate) use writer::{PartitionWriter, Written, discard};

/// The Delta partition column, which holds each span's key.
pub(crate) const PARTITION_KEY: &str = "partition_key";

/// A positive `i64` that no other writer will draw.
pub(crate) fn unique_id() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    (high ^ low) >> 1
}
