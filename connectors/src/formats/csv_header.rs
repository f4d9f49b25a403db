//! Finds a CSV file's delimiter, and reads its first lines for the header.

use std::cmp::Reverse;

use spanwise_engine::{Error, Result};

use super::Dialect;
use super::chunks::Chunks;
use super::csv_scan::{Malformed, Marks, Scanner};
use super::header::{self, Line, SAMPLE_LINES};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Fewer lines will do for a sample if they are this long together.
const SAMPLE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Header {
    pub marks: Marks,
    pub names: Vec<String>,
    /// The bytes up to the first row.
    pub length: u64,
    pub warnings: Vec<String>,
}

/// The first lines, as one delimiter splits them.
struct Sample {
    marks: Marks,
    lines: Vec<Line>,
    /// Where each line ends.
    ends: Vec<usize>,
    fault: Option<Malformed>,
    /// Whether the chunk ended before the sample did.
    is_cut_short: bool,
}

impl Sample {
    fn new(chunks: &Chunks, marks: Marks) -> Self {
        let data = chunks.bytes();
        let mut scanner = Scanner::new(data, marks, chunks.is_last);
        let mut sample = Self { marks, lines: Vec::new(), ends: Vec::new(), fault: None, is_cut_short: false };
        let (mut fields, mut unescaped) = (Vec::new(), Vec::new());
        let mut next_number = chunks.line(0);
        while sample.lines.len() < SAMPLE_LINES {
            let (start, number) = (scanner.at, next_number);
            match scanner.record(&mut fields, &mut unescaped) {
                Ok(true) => {}
                Ok(false) => return Self { is_cut_short: !chunks.is_last, ..sample },
                Err(fault) => return Self { fault: Some(fault), ..sample },
            }
            next_number += memchr::memchr_iter(b'\n', &data[start..scanner.at]).count().max(1);
            let cells = fields.iter().map(|cell| {
                let range = cell.range();
                let in_unescaped = || &unescaped[range.start - data.len()..range.end - data.len()];
                String::from_utf8_lossy(data.get(range.clone()).unwrap_or_else(in_unescaped)).trim().to_owned()
            });
            let line = Line { number, cells: cells.collect() };
            if line.width() > 0 {
                sample.lines.push(line);
                sample.ends.push(scanner.at);
            }
        }
        sample
    }

    fn split_lines(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(|line| line.cells.len() > 1)
    }

    /// How well the delimiter fits: the most lines that it splits alike, and into how many cells.
    fn fit(&self, dialect: &Dialect) -> (bool, usize, usize) {
        let alike = |cells: usize| self.split_lines().filter(|line| line.cells.len() == cells).count();
        let fit =
            |cells: usize| (dialect.header.as_ref().is_some_and(|names| names.len() == cells), alike(cells), cells);
        self.split_lines().map(|line| fit(line.cells.len())).max().unwrap_or_default()
    }
}

/// Reads up to the first row. Returns `None` for a file with nothing in it.
pub(super) fn read(chunks: &mut Chunks, dialect: &Dialect) -> Result<Option<Header>> {
    chunks.fill()?;
    // Excel reads a first line such as `sep=;` as the delimiter.
    let announced = match chunks.bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    };
    let skipped = chunks.skip_lines(dialect.skip.unwrap_or(0).max(announced.iter().count()))?;
    let delimiter = dialect.delimiter.or(announced);
    let mut sample = best_sample(chunks, delimiter.as_ref().map_or(&DELIMITERS, std::slice::from_ref), dialect)?;
    if sample.lines.is_empty() {
        let unreadable = |fault: Malformed| fault.error().at(chunks.place(fault.at));
        return sample.fault.map_or(Ok(None), |fault| Err(unreadable(fault)));
    }
    let find = |sample: &Sample| header::find(&sample.lines, dialect, &|line| chunks.place_of_line(line));
    let mut header = find(&sample)?;
    if header.names.len() == 1 && delimiter.is_none() && sample.marks.delimiter != DELIMITERS[0] {
        // A list of single values may have stray delimiters, but so does a table of text under a long title.
        let doubt = sample.split_lines().next().filter(|_| sample.split_lines().count() > 1).map(|line| {
            let hint = format!("if the header is there, set skip = {}; if not, set delimiter = \",\"", line.number - 1);
            let delimiter = char::from(sample.marks.delimiter);
            let error = Error::data(format!("read as one column, although some lines have {delimiter:?}"));
            error.at(chunks.place_of_line(line.number)).hint(hint).to_string()
        });
        let single = Sample::new(chunks, Marks::new(DELIMITERS[0], dialect));
        if sample.lines[0].cells.len() == 1 && !single.lines.is_empty() {
            header = find(&single)?;
            header.warnings.extend(doubt);
            sample = single;
        }
    }
    let length = header.lines.checked_sub(1).map_or(0, |last| sample.ends[last]);
    let line = chunks.text(length)?.lines().next_back().unwrap_or_default();
    let marks = sample.marks.for_rows(line.as_bytes(), header.names.len(), dialect);
    chunks.consume(length);
    Ok(Some(Header { marks, names: header.names, length: skipped + length as u64, warnings: header.warnings }))
}

fn best_sample(chunks: &mut Chunks, delimiters: &[u8], dialect: &Dialect) -> Result<Sample> {
    loop {
        let mut samples = Vec::new();
        for delimiter in delimiters {
            let sample = Sample::new(chunks, Marks::new(*delimiter, dialect));
            if sample.split_lines().any(|line| line.names_a_column(dialect)) && dialect.header.is_none() {
                return Ok(sample);
            }
            samples.push(sample);
        }
        let is_short = samples[0].is_cut_short && chunks.bytes().len() < SAMPLE_BYTES;
        if !is_short && !samples.iter().all(|sample| sample.lines.is_empty() && sample.is_cut_short) {
            let best = (0..samples.len()).max_by_key(|at| (samples[*at].fit(dialect), Reverse(*at)));
            return Ok(samples.swap_remove(best.unwrap_or(0)));
        }
        chunks.fill()?;
    }
}
