//! Finds a CSV file's delimiter and its header, which may have a title above it.

use spanwise_engine::values::same_name;
use spanwise_engine::{Error, Result};

use super::Dialect;
use super::chunks::Chunks;
use super::csv_scan::Scanner;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header must be among this many first records.
const RECORDS: usize = 50;

#[derive(Clone)]
pub(crate) struct Header {
    pub delimiter: u8,
    /// A name for each field; empty where the file gives none.
    pub names: Vec<String>,
    /// The bytes up to the end of the header.
    pub length: usize,
}

/// The first records that are not blank, each as a candidate. The flag says if there is more to read.
fn candidates(chunks: &Chunks, delimiter: u8) -> (Vec<Header>, bool) {
    let data = chunks.bytes();
    let mut scanner = Scanner::new(data, delimiter, chunks.is_last);
    let (mut found, mut fields, mut unescaped) = (Vec::new(), Vec::new(), Vec::new());
    while found.len() < RECORDS {
        match scanner.record(&mut fields, &mut unescaped) {
            Ok(true) => {}
            ended => return (found, ended.is_ok() && !chunks.is_last),
        }
        let names = fields.iter().map(|cell| {
            let range = cell.range();
            let bytes =
                data.get(range.clone()).unwrap_or_else(|| &unescaped[range.start - data.len()..range.end - data.len()]);
            String::from_utf8_lossy(bytes).trim().to_owned()
        });
        let header = Header { delimiter, names: names.collect(), length: scanner.at };
        // Excel reads a first line such as `sep=;` as the delimiter.
        if header.names.iter().any(|name| !name.is_empty())
            && !(found.is_empty() && header.names[0].starts_with("sep="))
        {
            found.push(header);
        }
    }
    (found, false)
}

/// Returns `None` for a file with nothing in it.
pub(super) fn find(chunks: &mut Chunks, dialect: &Dialect) -> Result<Option<Header>> {
    let delimiters = dialect.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let has_time = |header: &Header| {
        dialect.time.as_ref().is_some_and(|time| header.names.iter().any(|name| same_name(name, time)))
    };
    loop {
        chunks.fill()?;
        let mut readings = Vec::new();
        for delimiter in delimiters {
            let (mut records, cut_short) = candidates(chunks, *delimiter);
            if let Some(at) = records.iter().position(has_time).filter(|at| records[*at].names.len() > 1) {
                return Ok(Some(records.swap_remove(at)));
            }
            readings.push((records, cut_short));
        }
        if readings[0].1 && chunks.bytes().len() < 1 << 20
            || readings.iter().all(|(records, cut_short)| records.is_empty() && *cut_short)
        {
            continue;
        }
        return match by_shape(readings.into_iter().map(|(records, _)| records)) {
            None if chunks.bytes().contains(&b'"') => {
                Err(Error::data("the header has a quote that is not closed properly").at(chunks.place(0)))
            }
            header => Ok(header),
        };
    }
}

/// With no name to go by: the delimiter that splits most records alike, and the first record under
/// it that is more than a title in one cell.
fn by_shape(readings: impl Iterator<Item = Vec<Header>>) -> Option<Header> {
    let scored = readings.enumerate().filter_map(|(order, mut records)| {
        let is_split = |record: &Header| record.names.iter().filter(|name| !name.is_empty()).count() > 1;
        let at = records.iter().position(is_split).or((!records.is_empty()).then_some(0))?;
        let width = records[at].names.len();
        let alike = records[at..].iter().filter(|record| record.names.len() == width).count();
        // A stray delimiter in a list of single values makes no header.
        let splits = width > 1 && (at == 0 || (alike == records.len() - at && alike > 1));
        let header = records.swap_remove(if splits { at } else { 0 });
        Some(((splits, alike * usize::from(splits), header.names.len(), std::cmp::Reverse(order)), header))
    });
    scored.max_by_key(|(score, _)| *score).map(|(_, header)| header)
}
