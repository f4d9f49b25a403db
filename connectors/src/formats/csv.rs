use std::ops::ControlFlow;

use spanwise_engine::connector::Intake;
use spanwise_engine::values::Cell;
use spanwise_engine::{Error, Result};

use super::chunks::{Chunks, Rows};
use super::csv_header::Header;
use super::csv_scan::Scanner;
use super::{Dialect, csv_header};

pub(super) fn read(mut chunks: Chunks, dialect: &Dialect, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
    let Some(header) = csv_header::find(&mut chunks, dialect)? else { return Ok(ControlFlow::Continue(())) };
    chunks.text(header.length)?;
    chunks.consume(header.length);
    read_rows(chunks, header, intake)
}

pub(super) fn read_rows(mut chunks: Chunks, mut header: Header, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
    // Spreadsheets end each line with the delimiters of columns that once had something in them.
    let width = header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    header.names.truncate(width);
    let names = header
        .names
        .into_iter()
        .zip(1..)
        .map(|(name, place)| if name.is_empty() { format!("column_{place}") } else { name });
    let mut rows = Rows { names: names.collect(), columns: vec![Vec::new(); width], ..Rows::default() };
    let mut fields = Vec::new();
    loop {
        let mut scanner = Scanner::new(chunks.bytes(), header.delimiter, chunks.is_last);
        let mut start = 0;
        while !rows.is_full()
            && scanner.record(&mut fields, &mut rows.unescaped).map_err(|fault| {
                Error::data(fault.why)
                    .at(chunks.place(fault.at))
                    .hint("a quote inside a quoted field is written twice: \"5\"\" pipe\"")
            })?
        {
            let is_blank =
                |cell: &Cell| chunks.bytes().get(cell.range()).is_some_and(|text| text.trim_ascii().is_empty());
            if !fields.iter().all(is_blank) {
                if fields.len() != width && !fields.get(width..).is_some_and(|extra| extra.iter().all(is_blank)) {
                    return Err(Error::data(format!(
                        "the row has {} fields, but the header has {width}",
                        fields.len()
                    ))
                    .at(chunks.place(start))
                    .hint(format!(
                        "quote values that contain {:?}, or set `delimiter`",
                        char::from(header.delimiter)
                    )));
                }
                rows.columns.iter_mut().zip(&fields).for_each(|(column, cell)| column.push(*cell));
                rows.starts.push(start as u32);
            }
            start = scanner.at;
        }
        let flow = chunks.emit(&mut rows, start, intake)?;
        if flow.is_break() || (chunks.is_last && chunks.bytes().is_empty()) {
            return Ok(flow);
        }
        chunks.fill()?;
    }
}
