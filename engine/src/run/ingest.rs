//! A source's job.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::intake::{self, Destination, Scope, Typed};
use super::job::{Job, Staged, came_back_empty, on_threads};
use crate::connector::Input;
use crate::error::{Error, Result};
use crate::project::SourceRole;
use crate::table::{Content, Lake, PartitionWriter, Reading, Shape, Written};
use crate::values::{Column, Evidence, grow};

/// A source's writer, which starts once the first rows have shown their types.
struct Partition<'j, 'a> {
    job: &'j Job<'a>,
    writer: Option<PartitionWriter<'a>>,
}

impl Destination for Partition<'_, '_> {
    fn write(&mut self, shape: &Shape, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        self.writer.get_or_insert_with(|| self.job.writer(shape)).write(arrays, rows)
    }

    fn restart(&mut self) -> bool {
        self.writer.take().is_some()
    }
}

impl<'a> Job<'a> {
    pub(super) fn ingest(&mut self, source: &'a SourceRole) -> Result<Staged> {
        let span = self.terms.span;
        if !source.stores {
            let (digest, shape) = Lake::survey(self.table, source, span, &self.terms.pieces, &self.terms.columns)?;
            return Ok(self.stage(shape.into(), Written { files: Vec::new(), digest, kept: None }));
        }
        let input =
            self.fetched.get_mut().take().unwrap_or_else(|| source.connector.fetch(span, &self.terms.pieces))?;
        let divided = self.read_divided(&*input);
        let (typed, writer) = divided.map_or_else(|| self.read(&*input, &self.terms.columns), Ok)?;
        let checksums = input.checksums()?;
        let written = writer.finish(self.keepable())?;
        let had = self.previous.as_ref().map_or(0, |previous| previous.digest.rows);
        if written.digest.rows == 0 && had > 0 && !self.terms.allow_loss && !source.drop_vanished {
            let piece =
                self.terms.pieces.first().filter(|_| self.terms.listed).map(|piece| source.connector.describe(piece));
            let rows = self.table.layout.describe_rows([(span, had)]);
            return Err(typed
                .all_bad()
                .unwrap_or_else(|| piece.into_iter().fold(came_back_empty(had, &rows), Error::at)));
        }
        let mut staged = self.stage(typed.shape.into(), written);
        let receipt = Arc::make_mut(&mut staged.receipt);
        receipt.bad_rows = typed.bad_rows;
        receipt.contents = Content::of_span(&receipt.pieces, &checksums, self.previous.as_deref());
        receipt.reading = Reading::of(source);
        Ok(Staged { widened: typed.widened, warnings: typed.warnings, outside: typed.outside, ..staged })
    }

    fn read(&self, input: &dyn Input, floor: &[Column]) -> Result<(Typed, PartitionWriter<'a>)> {
        let mut partition = Partition { job: self, writer: None };
        let typed = intake::read(self.table, Scope::Span(self.terms.span), input, floor, Some(&mut partition))?;
        let writer = partition.writer.unwrap_or_else(|| self.writer(&typed.shape));
        Ok((typed, writer))
    }

    /// Reads a part on each of the job's cores. It gives up on anything but the result that one reading of
    /// the whole would have, so errors always come from that, with their true lines.
    fn read_divided(&mut self, input: &dyn Input) -> Option<(Typed, PartitionWriter<'a>)> {
        let cores = self.share.cores;
        let mut parts =
            Some(cores).filter(|cores| *cores > 1).map(|cores| input.divide(cores)).filter(|parts| parts.len() > 1)?;
        (self.share.bytes, self.room) = (self.share.bytes / cores, 0);
        let (job, mut columns) = (&*self, self.terms.columns.clone());
        // The second round starts from the types that all parts need.
        for _ in 0..2 {
            let read = on_threads(parts.iter_mut(), |part: &mut Box<dyn Input>| job.read(&**part, &columns));
            let (typed, writers): (Vec<Typed>, Vec<_>) = read.into_iter().collect::<Result<_>>().ok()?;
            let has_widened = typed.iter().any(|part| !part.widened.is_empty()) && columns == job.terms.columns;
            if has_widened || typed.iter().any(|part| !part.bad_rows.is_empty()) {
                return None;
            }
            columns = typed.iter().fold(columns, |columns, part| grow(&columns, &part.shape.columns));
            if typed.iter().all(|part| part.shape.columns == columns) {
                let shape = joined(&typed)?;
                let mut whole = job.writer(&shape);
                let finished = on_threads(writers, |writer| writer.finish(None));
                let is_whole = finished.iter().all(Result::is_ok);
                finished.into_iter().flatten().for_each(|written| whole.absorb(written));
                let outside = typed.iter().map(|part| part.outside).sum();
                let warnings = warnings_of(typed);
                return is_whole.then_some((Typed { shape, outside, warnings, ..Typed::default() }, whole));
            }
        }
        None
    }
}

/// A part counts lines from its own start, so only the first one's places are true.
fn warnings_of(parts: Vec<Typed>) -> Vec<String> {
    let mut parts = parts.into_iter().map(|part| part.warnings);
    let first = parts.next().unwrap_or_default();
    let without_place =
        |warning: String| Vec::from_iter(warning.lines().filter(|line| !line.starts_with("  --> "))).join("\n");
    first.into_iter().chain(parts.flatten().map(without_place)).collect()
}

/// The shape of parts with the same columns, unless their values together need wider ones.
fn joined(parts: &[Typed]) -> Option<Shape> {
    let mut shape = parts[0].shape.clone();
    for part in &parts[1..] {
        shape.evidence.iter_mut().zip(&part.shape.evidence).for_each(|(all, own)| all.join(own));
        part.shape.headers.iter().enumerate().for_each(|(at, name)| shape.note_header(at, name));
    }
    let holds = |(column, evidence): (&Column, &Evidence)| evidence.above(&column.ty) == column.ty;
    shape.columns.iter().zip(&shape.evidence).all(holds).then_some(shape)
}
