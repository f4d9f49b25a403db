//! File formats. The readers only find where each value is; the engine decides what it means.

mod chunks;
mod csv;
mod csv_header;
mod csv_scan;
mod csv_write;
mod dialect;
mod header;
mod json;
mod json_record;
mod pointer;
mod section;
mod typed;
mod write;

use std::io::Read;
use std::ops::ControlFlow;

pub(crate) use dialect::with_dialect_keys;
pub use dialect::{Dialect, Quote};
use encoding_rs_io::DecodeReaderBytesBuilder;
pub(crate) use pointer::{pointer, value_at};
use spanwise_engine::connector::{Intake, Portion};
use spanwise_engine::store::Blob;
use spanwise_engine::{Error, Result};
pub(crate) use write::json_texts;
pub use write::{Encoder, OutputFormat, Style};

use self::chunks::Chunks;
pub(crate) use section::Section;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    /// One array of objects.
    Json,
    /// Objects one after the other, or in arrays.
    JsonLines,
    Parquet,
    /// An Arrow IPC stream.
    Arrow,
}

impl Format {
    const NAMES: [(&str, Self); 8] = [
        ("csv", Self::Csv),
        ("tsv", Self::Csv),
        ("json", Self::Json),
        ("jsonl", Self::JsonLines),
        ("ndjson", Self::JsonLines),
        ("parquet", Self::Parquet),
        ("pq", Self::Parquet),
        ("arrow", Self::Arrow),
    ];

    /// The format that a file's name stands for. Files named `.json` hold lines as often as arrays.
    pub fn of_file(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let (_, extension) = name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit_once('.')?;
        let format = Self::NAMES.iter().find(|(known, _)| *known == extension)?.1;
        Some(if format == Self::Json { Self::JsonLines } else { format })
    }
}

impl Dialect {
    /// The declared format. A file or a program has lines of JSON as often as an array.
    pub fn file_format(&self) -> Option<Format> {
        self.format.map(|format| if format == Format::Json { Format::JsonLines } else { format })
    }

    /// Reads a whole file. `name` is for messages, and says whether it is compressed.
    pub fn read(&self, format: Format, name: &str, blob: Blob, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
        let failed = |error| Error::io(format_args!("cannot read {name}"), error);
        match format {
            Format::Parquet => return typed::parquet(blob, Portion::WHOLE, name, intake),
            Format::Arrow => return typed::arrow(blob, name, intake),
            _ => {}
        }
        let (size, bytes) = (blob.size(), blob.reader());
        let (size, bytes): (u64, Box<dyn Read>) = match name.rsplit('.').next().map(str::to_lowercase).as_deref() {
            Some("gz") => (u64::MAX, Box::new(flate2::read::MultiGzDecoder::new(bytes))),
            Some("zst") => (u64::MAX, Box::new(zstd::Decoder::new(bytes).map_err(failed)?)),
            _ => (size, Box::new(bytes)),
        };
        let encoding = self.encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
        let text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .utf8_passthru(true)
            .strip_bom(true)
            .bom_override(true)
            .build(bytes);
        let chunks = Chunks::new(Box::new(text), name, size);
        match format {
            Format::Csv => csv::read(chunks, self, intake),
            _ => json::read(chunks, format, self, intake),
        }
    }
}
