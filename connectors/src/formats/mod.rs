//! File formats. The readers only find where each value is; the engine decides what it means.

mod chunks;
mod container;
mod csv;
mod csv_header;
mod csv_scan;
mod csv_write;
mod dialect;
mod header;
mod json;
mod json_record;
mod map_keys;
mod pointer;
mod section;
mod sheet;
mod typed;
mod workbook;
mod write;

use std::io::Read;
use std::ops::ControlFlow;

pub(crate) use dialect::with_dialect_keys;
pub use dialect::{Dialect, Quote};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
pub(crate) use pointer::{LAST_ITEM, Scalar, pointer, scalar, value_at, written};
use spanwise_engine::connector::{Intake, Portion};
use spanwise_engine::store::Blob;
use spanwise_engine::{Error, Result};
pub(crate) use typed::hand_over;
pub(crate) use write::json_texts;
pub use write::{Encoder, OutputFormat, Style};

use self::chunks::Chunks;
use self::container::{Allowance, Packing, cannot_read, invalid_archive};
pub(crate) use section::Section;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    /// One array of objects.
    Json,
    /// Objects one after the other, or in arrays.
    JsonLines,
    Parquet,
    /// An Arrow IPC file or stream.
    Arrow,
    Workbook,
    /// A folder, which only a `files` source reads.
    Delta,
    /// That of the file inside. No setting names it.
    Archive,
}

impl Format {
    const NAMES: [(&str, Self); 10] = [
        ("csv", Self::Csv),
        ("tsv", Self::Csv),
        ("json", Self::Json),
        ("jsonl", Self::JsonLines),
        ("ndjson", Self::JsonLines),
        ("parquet", Self::Parquet),
        ("pq", Self::Parquet),
        ("arrow", Self::Arrow),
        ("xlsx", Self::Workbook),
        ("delta", Self::Delta),
    ];
    /// The endings of compressed files, with those that are only known so as to be refused by name.
    const PACKINGS: [&str; 6] = ["gz", "gzip", "zst", "zip", "bz2", "xz"];

    /// The format that a file's name stands for, or else that of a folder which is named like a file.
    pub fn of_file(path: &str) -> Option<Self> {
        let name = path.rsplit('/').find(|name| name.contains('.'))?.to_lowercase();
        let of_extension = |name: &str| match name.rsplit_once('.')?.1 {
            // Files named `.json` hold lines as often as arrays.
            "json" => Some(Self::JsonLines),
            "arrows" | "feather" | "ipc" => Some(Self::Arrow),
            "xlsm" | "xls" | "xlsb" | "ods" => Some(Self::Workbook),
            "zip" | "tar" | "tgz" | "7z" | "rar" | "bz2" | "xz" => Some(Self::Archive),
            "delta" => None,
            extension => Self::NAMES.iter().find(|(known, _)| *known == extension).map(|(_, format)| *format),
        };
        of_extension(Self::without_packing(&name)).or_else(|| of_extension(&name))
    }

    /// `a.csv.gz` as `a.csv`.
    pub(crate) fn without_packing(name: &str) -> &str {
        let is_packing = |ending: &str| Self::PACKINGS.iter().any(|known| known.eq_ignore_ascii_case(ending));
        name.rsplit_once('.').filter(|(_, ending)| is_packing(ending)).map_or(name, |(stem, _)| stem)
    }
}

pub(crate) fn unknown_format(name: &str) -> Error {
    Error::data("the file's name does not tell its format")
        .at(name)
        .hint("set format = \"csv\", \"json\", \"parquet\", \"arrow\" or \"xlsx\"")
}

impl Dialect {
    /// The declared format. A file or a program has lines of JSON as often as an array.
    pub fn file_format(&self) -> Option<Format> {
        self.format.map(|format| if format == Format::Json { Format::JsonLines } else { format })
    }

    /// Reads a whole file, which may be compressed. `name` is for messages.
    pub fn read(&self, format: Format, name: &str, blob: Blob, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
        let head = container::head(&blob, name)?;
        let allowance = Allowance::of(&blob);
        match Packing::of(&head) {
            Packing::Plain => {
                container::refuse_other(&head, format, name)?;
                self.read_plain(format, name, blob, intake)
            }
            Packing::Gzip => {
                self.read_unpacked(format, name, &mut MultiGzDecoder::new(blob.reader()), allowance, intake)
            }
            Packing::Zstd => {
                let mut bytes = zstd::Decoder::new(blob.reader()).map_err(|error| cannot_read(name, error))?;
                self.read_unpacked(format, name, &mut bytes, allowance, intake)
            }
            Packing::Zip => {
                let mut archive = container::open_archive(&blob, name)?;
                if workbook::is_document(&archive) {
                    return match format {
                        Format::Workbook | Format::Archive => workbook::read(blob, name, self, intake),
                        _ => Err(Error::data("the file is a workbook").at(name).hint("set format = \"xlsx\"")),
                    };
                }
                let (index, member) = container::only_member(&archive, name)?;
                let format = Some(format).filter(|format| *format != Format::Archive).or(Format::of_file(&member));
                let mut bytes = archive.by_index(index).map_err(|error| invalid_archive(error, name))?;
                self.read_unpacked(format.unwrap_or(Format::Archive), name, &mut bytes, allowance, intake)
            }
        }
    }

    fn read_plain(&self, format: Format, name: &str, blob: Blob, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
        match format {
            Format::Parquet => typed::parquet(blob, Portion::WHOLE, name, intake),
            Format::Arrow => typed::arrow(blob, name, intake),
            Format::Workbook => workbook::read(blob, name, self, intake),
            Format::Delta => Err(Error::project("a Delta table is a folder").hint("read it with type = \"files\"")),
            Format::Archive => Err(unknown_format(name)),
            Format::Csv | Format::Json | Format::JsonLines => {
                self.read_text(format, name, &mut blob.reader(), blob.size(), intake)
            }
        }
    }

    fn read_unpacked(
        &self,
        format: Format,
        name: &str,
        bytes: &mut dyn Read,
        allowance: Allowance,
        intake: &mut dyn Intake,
    ) -> Result<ControlFlow<()>> {
        let head = container::head_of(bytes, name)?;
        container::refuse_other(&head, format, name)?;
        let bytes = &mut head.as_slice().chain(bytes);
        match format {
            Format::Csv | Format::Json | Format::JsonLines => self.read_text(format, name, bytes, u64::MAX, intake),
            _ => self.read_plain(format, name, allowance.spool(bytes, name)?, intake),
        }
    }

    fn read_text(
        &self,
        format: Format,
        name: &str,
        bytes: &mut dyn Read,
        size: u64,
        intake: &mut dyn Intake,
    ) -> Result<ControlFlow<()>> {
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
