//! File formats. The readers only find where each value is; the engine decides what it means.

mod chunks;
mod csv;
mod csv_header;
mod csv_scan;
mod csv_write;
mod json;
mod json_record;
mod section;
mod typed;
mod write;

use std::io::Read;
use std::ops::ControlFlow;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
pub(crate) use json::value_at;
use spanwise_engine::connector::{Context, Intake, Portion};
use spanwise_engine::store::Blob;
use spanwise_engine::{Error, Result, Setting, Settings};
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

/// How a source's bytes are to be read.
#[derive(Debug, Clone, Default)]
pub struct Dialect {
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    /// The steps of a JSON pointer to the array of rows.
    pub records: Vec<String>,
    /// The time column, whose name tells a CSV file's header from a title above it.
    pub time: Option<String>,
}

impl Dialect {
    pub fn from_settings(settings: &Settings, context: &Context) -> Result<Self> {
        let encoding = |label: &str| {
            let unknown =
                || Error::project("this is no known encoding").hint("try \"utf-8\", \"utf-16le\" or \"windows-1252\"");
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)
        };
        Ok(Self {
            format: settings.read("format", |format| format.choice(&Format::NAMES))?,
            delimiter: settings.read("delimiter", delimiter)?,
            encoding: settings.read("encoding", |label| label.parse(encoding))?,
            records: settings.read("records", |text| text.parse(pointer))?.unwrap_or_default(),
            time: context.time.map(String::from),
        })
    }

    /// The settings that affect rows, in a form that does not change between releases.
    pub fn fingerprint(&self) -> String {
        let format = Format::NAMES.iter().find(|(_, format)| Some(*format) == self.format).map_or("", |(name, _)| name);
        let encoding = self.encoding.map_or("", Encoding::name);
        format!("{format} {} {encoding} {}", self.delimiter.unwrap_or(0), self.records.join("/"))
    }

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
            _ => json::read(chunks, format, &self.records, intake),
        }
    }
}

fn delimiter(setting: &Setting) -> Result<u8> {
    match setting.text()?.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err(setting.error("expected one character, such as \";\" or \"\\t\"")),
    }
}

pub(crate) fn pointer(text: &str) -> Result<Vec<String>> {
    if !text.is_empty() && !text.starts_with('/') {
        return Err(Error::project("expected a JSON pointer, such as \"/data/orders\""));
    }
    Ok(text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect())
}
