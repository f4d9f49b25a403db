//! A span's replies, kept until its job reads them.

use std::fs::File;
use std::io::{self, Seek};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use foldhash::HashSet;
use spanwise_engine::connector::{Input, Intake, Locate};
use spanwise_engine::store::Blob;
use spanwise_engine::time::Span;
use spanwise_engine::values::Cells;
use spanwise_engine::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::client::{BYTES_IN_MEMORY, Reply};
use crate::files::Target;
use crate::formats::{Dialect, Format};

pub(super) struct Page {
    name: String,
    /// `None` for a reply that says it has no content.
    format: Option<Format>,
    body: Blob,
}

impl Page {
    pub fn new(reply: &Reply, name: String, dialect: &Dialect) -> Self {
        let media_type = reply.header("content-type").unwrap_or_default().to_lowercase();
        let by_media_type = [
            ("csv", Format::Csv),
            ("tab-separated", Format::Csv),
            ("ndjson", Format::JsonLines),
            ("jsonl", Format::JsonLines),
            ("parquet", Format::Parquet),
        ];
        let told = by_media_type.iter().find(|(word, _)| media_type.contains(word)).map(|(_, format)| *format);
        let format =
            (reply.status != reqwest::StatusCode::NO_CONTENT).then(|| dialect.format.or(told).unwrap_or(Format::Json));
        Self { name, format, body: reply.body.clone() }
    }

    pub fn count_rows(&self, dialect: &Dialect) -> Result<u64> {
        self.survey(dialect, Rows::default()).map(|rows| rows.count)
    }

    pub fn hash_rows(&self, dialect: &Dialect) -> Result<Rows> {
        self.survey(dialect, Rows { is_hashing: true, ..Rows::default() })
    }

    fn survey(&self, dialect: &Dialect, mut rows: Rows) -> Result<Rows> {
        self.read(dialect, &mut rows).map(|_| rows)
    }

    fn read(&self, dialect: &Dialect, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
        self.format
            .map_or(Ok(ControlFlow::Continue(())), |format| dialect.read(format, &self.name, self.body.clone(), intake))
    }
}

pub(super) struct Fetched {
    pub warning: Option<String>,
    pages: Vec<Page>,
    dialect: Arc<Dialect>,
    bytes_held: u64,
    /// One temporary file for all later pages.
    overflow: Option<Arc<File>>,
}

impl Fetched {
    pub fn new(dialect: Arc<Dialect>) -> Self {
        Self { warning: None, pages: Vec::new(), dialect, bytes_held: 0, overflow: None }
    }

    pub fn keep(&mut self, mut page: Page) -> Result<()> {
        self.bytes_held += page.body.size();
        if self.bytes_held > BYTES_IN_MEMORY as u64 && !self.pages.is_empty() {
            page.body =
                self.spill(&page.body).map_err(|error| Error::io("cannot keep a reply in a temporary file", error))?;
        }
        self.pages.push(page);
        Ok(())
    }

    fn spill(&mut self, body: &Blob) -> io::Result<Blob> {
        let file = self.overflow.take().map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
        let start = (&*file).stream_position()?;
        let length = io::copy(&mut body.reader(), &mut &*file)?;
        Ok(Blob::part_of(self.overflow.insert(file).clone(), start..start + length))
    }

    /// Writes the first page to the span's path, and later ones with their number before the extension.
    pub fn save(&self, raw: &Arc<Target>, span: Span) -> Result<()> {
        let first = raw.name(span);
        let (stem, extension) =
            first.split_at(first.rfind('.').filter(|dot| !first[*dot..].contains('/')).unwrap_or(first.len()));
        let mut names = std::iter::once(first.clone()).chain((2..).map(|page| format!("{stem}.{page}{extension}")));
        for (page, name) in self.pages.iter().zip(&mut names) {
            let mut staged = raw.stage(name.clone())?;
            io::copy(&mut page.body.reader(), &mut staged)
                .map_err(|error| Error::io(format_args!("cannot write {}", raw.describe(&name)), error))?;
            staged.finish()?;
        }
        // An earlier fetch may have had more pages.
        while raw.remove(&names.next().unwrap_or_default())? {}
        raw.sync()
    }
}

impl Input for Fetched {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        self.warning.iter().for_each(|warning| intake.warn(warning.clone()));
        for page in &self.pages {
            if page.read(&self.dialect, intake)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Rows {
    pub count: u64,
    /// Of the rows as they are written, in the formats of text.
    pub hashes: HashSet<u64>,
    is_hashing: bool,
}

impl Intake for Rows {
    fn text(&mut self, _: &[(&str, Cells)], rows: usize, _: Locate) -> Result<ControlFlow<()>> {
        self.count += rows as u64;
        Ok(ControlFlow::Continue(()))
    }

    fn records(
        &mut self,
        _: &[(&str, Cells)],
        rows: usize,
        locate: Locate,
        written: &dyn Fn(usize) -> String,
    ) -> Result<ControlFlow<()>> {
        if self.is_hashing {
            self.hashes.extend((0..rows).map(|row| xxh3_64(written(row).as_bytes())));
        }
        self.text(&[], rows, locate)
    }

    /// A bad row takes up an offset too. The job decides whether it is an error.
    fn set_aside(&mut self, _: Error, _: &str) -> Result<()> {
        self.count += 1;
        Ok(())
    }

    fn typed(&mut self, batch: &RecordBatch, locate: Locate) -> Result<ControlFlow<()>> {
        self.text(&[], batch.num_rows(), locate)
    }
}
