use std::ops::{ControlFlow, Range};

use spanwise_engine::connector::Intake;
use spanwise_engine::values::Cell;
use spanwise_engine::{Error, Result};

use super::chunks::{BOM, Chunks, Rows};
use super::csv_header::Header;
use super::csv_scan::Scanner;
use super::{Dialect, csv_header};

pub(super) fn read(mut chunks: Chunks, dialect: &Dialect, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
    match csv_header::read(&mut chunks, dialect)? {
        Some(header) => read_rows(chunks, &header, dialect, intake),
        None => Ok(ControlFlow::Continue(())),
    }
}

pub(super) fn read_rows(
    mut chunks: Chunks,
    header: &Header,
    dialect: &Dialect,
    intake: &mut dyn Intake,
) -> Result<ControlFlow<()>> {
    header.warnings.iter().for_each(|warning| intake.warn(warning.clone()));
    let width = header.names.len();
    let mut rows = Rows { names: header.names.clone(), columns: vec![Vec::new(); width], ..Rows::default() };
    let mut fields = Vec::new();
    loop {
        let data = chunks.bytes();
        let mut scanner = Scanner::new(data, header.marks, chunks.is_last);
        let is_blank = |cell: &Cell| data.get(cell.range()).is_some_and(|text| text.trim_ascii().is_empty());
        let is_name = |(cell, name): (&Cell, &String)| {
            // Files that were joined with `cat` keep their byte-order marks.
            data.get(cell.range()).is_some_and(|text| text.strip_prefix(BOM).unwrap_or(text) == name.as_bytes())
        };
        while !rows.is_full() {
            let start = scanner.at;
            match scanner.record(&mut fields, &mut rows.unescaped) {
                Ok(true) => {}
                Ok(false) => break,
                Err(fault) if fault.is_of_one_line() => {
                    if !scanner.skip_line() {
                        break;
                    }
                    chunks.set_aside(start..scanner.at, fault.error(), intake)?;
                    continue;
                }
                Err(fault) => return Err(fault.error().at(chunks.place(fault.at))),
            }
            if fields.iter().all(is_blank) {
                continue;
            }
            if dialect.pads_short_rows && fields.len() < width {
                fields.resize(width, Cell::NULL);
            }
            if fields.len() != width && !fields.get(width..).is_some_and(|extra| extra.iter().all(is_blank)) {
                chunks.set_aside(
                    start..scanner.at,
                    ragged(&chunks, start..scanner.at, fields.len(), header),
                    intake,
                )?;
            } else if width > 1 && fields.iter().zip(&header.names).all(is_name) {
                let hint = "keep each file apart, or set such lines aside: bad_rows = 10";
                chunks.set_aside(start..scanner.at, Error::data("the row repeats the header").hint(hint), intake)?;
            } else {
                rows.columns.iter_mut().zip(&fields).for_each(|(column, cell)| column.push(*cell));
                rows.places.push(start as u32..scanner.at as u32);
            }
        }
        let end = scanner.at;
        let flow = chunks.emit(&mut rows, end, intake)?;
        if flow.is_break() || (chunks.is_last && chunks.bytes().is_empty()) {
            return Ok(flow);
        }
        chunks.fill()?;
    }
}

fn ragged(chunks: &Chunks, row: Range<usize>, fields: usize, header: &Header) -> Error {
    let width = header.names.len();
    let is_last = chunks.is_last && chunks.bytes()[row.end..].trim_ascii().is_empty();
    let hint = match &chunks.bytes()[row] {
        [b'#', ..] => "if it is a comment, set comment = \"#\"".into(),
        _ if fields == 1 && is_last => "if it is a footer, set it aside: bad_rows = 1".into(),
        _ if fields < width => {
            "if the rest is NULL, set short_rows = \"pad\"; to set such rows aside, set bad_rows = 10".into()
        }
        _ => format!(
            "quote values that contain {:?}, check `delimiter` and `skip`, or set such rows aside: bad_rows = 10",
            char::from(header.marks.delimiter)
        ),
    };
    let fields = if fields == 1 { "1 field".into() } else { format!("{fields} fields") };
    Error::data(format!("the row has {fields}, but the header has {width}")).hint(hint)
}
