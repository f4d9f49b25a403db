//! Cuts a large file into sections that are read at once.
//!
//! Text is cut where a record seems to start. If that is really inside one, the section before it ends in
//! an open quote or bracket and fails. So when all succeed, every cut was right.

use std::io::Read;
use std::ops::{ControlFlow, Range};

use memchr::memmem;
use spanwise_engine::Result;
use spanwise_engine::connector::{Intake, Portion};
use spanwise_engine::store::Blob;

use super::chunks::{BOM, Chunks};
use super::container::refuse_other;
use super::csv_header::{self, Header};
use super::{Dialect, Format, csv, json, typed};

/// How far to look for the start of a record.
const WINDOW: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) enum Section {
    Whole,
    RowGroups(Portion),
    Csv(Range<u64>, Header),
    /// With the brackets that it lacks before and after.
    Json(Range<u64>, [&'static str; 2]),
}

fn window(blob: &Blob, at: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    blob.reader_at(at).take(WINDOW).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// `find` gives the end of one section and the start of the next, within a window.
fn cut(
    blob: &Blob,
    start: u64,
    count: usize,
    find: impl Fn(&[u8]) -> Option<(usize, usize)>,
) -> Option<Vec<Range<u64>>> {
    let mut ranges = Vec::from_iter(std::iter::once(start..blob.size()));
    for portion in Portion::each(count).skip(1) {
        let at = portion.among(blob.size() as usize).start as u64;
        let ((end, next), last) = (find(&window(blob, at)?)?, ranges.last_mut().filter(|last| last.start <= at)?);
        last.end = at + end as u64;
        ranges.push(at + next as u64..blob.size());
    }
    Some(ranges)
}

impl Dialect {
    /// `None` for a file that can only be read from its start.
    pub(crate) fn sections(&self, format: Format, name: &str, blob: &Blob, count: usize) -> Option<Vec<Section>> {
        if format == Format::Parquet {
            return Some(Portion::each(count).map(Section::RowGroups).collect());
        }
        let head = window(blob, 0)?;
        let is_utf8 = self.encoding.is_none_or(|encoding| encoding == encoding_rs::UTF_8)
            && head.first().is_some_and(|first| *first < 0xfe);
        let is_packed = refuse_other(&head, format, name).is_err();
        let start = if head.starts_with(BOM) { BOM.len() as u64 } else { 0 };
        match format {
            _ if !is_utf8 || is_packed || !self.records.is_empty() => None,
            // A cut after an escaped line break would go unnoticed.
            Format::Csv if self.escape.is_none() => {
                let mut chunks = Chunks::new(Box::new(blob.reader_at(start)), name, blob.size());
                let header = csv_header::read(&mut chunks, self).ok()??;
                let after_line = |bytes: &[u8]| memchr::memchr(b'\n', bytes).map(|end| (end + 1, end + 1));
                let ranges = cut(blob, start + header.length, count, after_line)?;
                Some(ranges.into_iter().map(|range| Section::Csv(range, header.clone())).collect())
            }
            Format::JsonLines if self.skip.is_none() && self.comment.is_none() => {
                // Records start as the first one does, which nested objects seldom do.
                let first = memchr::memchr(b'{', &head)?;
                let opening = &head[first..first + memchr::memchr(b':', &head[first..])?];
                let in_array = head[..first].contains(&b'[');
                let between = |bytes: &[u8]| {
                    memmem::find_iter(bytes, opening).find_map(|next| {
                        let before = bytes[..next].trim_ascii_end();
                        let before = if in_array { before.strip_suffix(b",")?.trim_ascii_end() } else { before };
                        before.ends_with(b"}").then_some((before.len(), next))
                    })
                };
                let bracket = |text, is_lacking: bool| if in_array && is_lacking { text } else { "" };
                let section = |(range, nth): (_, usize)| {
                    Section::Json(range, [bracket("[", nth > 0), bracket("]", nth + 1 < count)])
                };
                Some(cut(blob, start, count, between)?.into_iter().zip(0..).map(section).collect())
            }
            _ => None,
        }
    }

    pub(crate) fn read_section(
        &self,
        format: Format,
        name: &str,
        (blob, section): (Blob, &Section),
        intake: &mut dyn Intake,
    ) -> Result<ControlFlow<()>> {
        let chunks = |range: &Range<u64>, [before, after]: [&'static str; 2]| {
            let bytes = before
                .as_bytes()
                .chain(blob.reader_at(range.start).take(range.end - range.start))
                .chain(after.as_bytes());
            Chunks::new(Box::new(bytes), name, u64::MAX)
        };
        match section {
            Section::Whole => self.read(format, name, blob, intake),
            Section::RowGroups(portion) => typed::parquet(blob, *portion, name, intake),
            Section::Json(range, brackets) => json::read(chunks(range, *brackets), format, self, intake),
            Section::Csv(range, header) => {
                let mut chunks = chunks(range, ["", ""]);
                chunks.fill().and_then(|()| csv::read_rows(chunks, header, self, intake))
            }
        }
    }
}
