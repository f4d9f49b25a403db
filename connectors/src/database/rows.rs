//! Turns the lines that a server sends into Arrow columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, TimeUnit, TimestampMicrosecondType};
use spanwise_engine::connector::Intake;
use spanwise_engine::mirror::{ID, STAMP};
use spanwise_engine::values::{Cell, CellKind, Cells, Type, parse_printed};
use spanwise_engine::{Error, Result, quote};

use super::source::Reading;
use super::{Lines, Printed};

type Misfit = (usize, Error);

/// Where each column's values lie, after the numbers that lead each line.
fn split(lines: &Lines, is_measured: &[bool]) -> Option<Vec<Vec<Cell>>> {
    let mut columns: Vec<Vec<Cell>> = is_measured.iter().map(|_| Vec::with_capacity(lines.ends.len())).collect();
    for line in lines.ranges() {
        let (bytes, mut at) = (&lines.bytes[..line.end], line.start);
        for (cells, is_measured) in columns.iter_mut().zip(is_measured) {
            let rest = bytes.get(at..)?;
            let mut length = rest.iter().position(|byte| *byte == b',').unwrap_or(rest.len());
            if length == 0 {
                cells.push(Cell::NULL);
            } else if *is_measured {
                at += length + 1;
                length = rest[..length].iter().fold(0, |length, digit| length * 10 + usize::from(digit & 15));
                cells.push(Cell::new(CellKind::String, at, length));
            } else {
                cells.push(Cell::new(CellKind::Bare, at, length));
            }
            at += length + 1;
        }
        if at != line.end + 1 {
            return None;
        }
    }
    Some(columns)
}

fn binary<B: AsRef<[u8]>>(cells: &[Cell], read: impl Fn(std::ops::Range<usize>) -> B) -> ArrayRef {
    Arc::new(cells.iter().map(|cell| (!cell.is_null()).then(|| read(cell.range()))).collect::<BinaryArray>())
}

pub(super) fn unhex(digits: &[u8]) -> Vec<u8> {
    let value = |digit: u8| (digit & 15) + 9 * (digit >> 6);
    digits.chunks_exact(2).map(|pair| value(pair[0]) << 4 | value(pair[1])).collect()
}

fn reals(Cells { text, cells }: Cells) -> Result<ArrayRef, Misfit> {
    let read = |(row, cell): (usize, &Cell)| match &text[cell.range()] {
        "" => Ok(None),
        digits => {
            digits.parse().map(Some).map_err(|_| (row, Error::data(format!("{} is not a number", quote(digits)))))
        }
    };
    Ok(Arc::new(cells.iter().enumerate().map(read).collect::<Result<Float64Array, _>>()?))
}

impl Reading {
    /// A server may hold dates that no calendar has.
    fn times(&self, cells: Cells, ty: &Type) -> Result<ArrayRef, Misfit> {
        parse_printed(cells, ty).or_else(|(row, _)| {
            if !self.nulls_invalid_dates {
                let error = Error::data(format!("{} is not a {ty}", quote(&cells.text[cells.cells[row].range()])));
                return Err((
                    row,
                    error.hint("mend the row, or read such values as NULL with invalid_dates = \"null\""),
                ));
            }
            let valid =
                |cell: &Cell| parse_printed(Cells { cells: &[*cell], ..cells }, ty).map_or(Cell::NULL, |_| *cell);
            parse_printed(Cells { cells: &cells.cells.iter().map(valid).collect::<Vec<_>>(), ..cells }, ty)
        })
    }

    fn column(&self, printed: &Printed, cells: Cells, bytes: &[u8]) -> Result<ArrayRef, Misfit> {
        Ok(match printed {
            Printed::Plain(ty @ (Type::Date | Type::Timestamp)) => self.times(cells, ty)?,
            Printed::Plain(ty) => parse_printed(cells, ty).map_err(|(row, error)| {
                (row, Error::data(error.message()).hint("mend the row, or leave the column out with `exclude`"))
            })?,
            Printed::WallClock => {
                let times = self.times(cells, &Type::Timestamp)?.as_primitive::<TimestampMicrosecondType>().clone();
                Arc::new(times.with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None)))
            }
            Printed::Real { single: false } => reals(cells)?,
            Printed::Real { single: true } => {
                cast(&reals(cells)?, &DataType::Float32).map_err(|error| (0, error.into()))?
            }
            Printed::Text => parse_printed(cells, &Type::Text)?,
            Printed::Bytes => binary(cells.cells, |range| &bytes[range]),
            Printed::Hex => binary(cells.cells, |range| unhex(&bytes[range])),
        })
    }

    /// Passes on a batch with each row's id and stamp. One without rows tells the columns.
    pub(super) fn decode(&self, lines: &Lines, intake: &mut dyn Intake) -> Result<()> {
        let local_hash = self.server.local_hash();
        let leading = usize::from(self.ids.column.is_none()) + usize::from(local_hash.is_none());
        let is_measured: Vec<bool> =
            std::iter::repeat_n(false, leading).chain(self.columns.iter().map(|column| column.is_measured())).collect();
        let unreadable = || {
            Error::data("a row is too long for the server to send")
                .hint("raise max_allowed_packet, or `exclude` its longest column")
        };
        let cells = split(lines, &is_measured).ok_or_else(unreadable)?;
        let (numbers, cells) = cells.split_at(leading);
        let locate = |row: usize| {
            let shown = |name: &String| {
                let cell = cells[self.columns.iter().position(|column| column.name == *name)?].get(row)?;
                Some(format!("{name} = {}", quote(&String::from_utf8_lossy(&lines.bytes[cell.range()]))))
            };
            let key: Vec<_> = self.key.iter().take(4).filter_map(|column| shown(&column.name)).collect();
            if key.is_empty() {
                self.table.name.clone()
            } else {
                format!("{}, the row with {}", self.table.name, key.join(", "))
            }
        };
        // With the bytes of binary columns blanked out, the rest must be text.
        let mut blanked = std::borrow::Cow::from(&lines.bytes);
        for (_, cells) in
            self.columns.iter().zip(cells).filter(|(column, _)| matches!(column.printed, Some((_, Printed::Bytes))))
        {
            cells.iter().for_each(|cell| blanked.to_mut()[cell.range()].fill(b' '));
        }
        let text = simdutf8::compat::from_utf8(&blanked).map_err(|error| {
            Error::data("a text is not valid UTF-8")
                .at(locate(lines.ends.partition_point(|end| *end <= error.valid_up_to())))
        })?;
        let mut arrays = Vec::new();
        for (column, cells) in self.columns.iter().zip(cells) {
            let Some((_, printed)) = &column.printed else { continue };
            let array = self.column(printed, Cells { text, cells }, &lines.bytes);
            arrays.push((
                &*column.name,
                array.map_err(|(row, error)| error.at(format!("{}, column {}", locate(row), column.name)))?,
            ));
        }
        let number =
            |at: usize| parse_printed(Cells { text, cells: &numbers[at] }, &Type::BigInt).map_err(|(_, error)| error);
        let ids = match arrays.iter().find(|(name, _)| Some(*name) == self.ids.column.as_deref()) {
            Some((_, keys)) if let Some(unsigned) = keys.as_primitive_opt::<Decimal128Type>() => {
                Arc::new(unsigned.unary::<_, Int64Type>(|key| key as i64 ^ i64::MIN))
            }
            Some((_, keys)) => cast(keys, &DataType::Int64)?,
            None => number(0)?,
        };
        let stamps = match local_hash {
            Some(hash) => {
                let (mut scratch, led) =
                    (Vec::new(), |row: usize| numbers.last().map(|cells| cells[row].range().end + 1));
                let stamp = |(row, line): (usize, std::ops::Range<usize>)| {
                    hash(&lines.bytes[led(row).unwrap_or(line.start)..line.end], &mut scratch)
                };
                Arc::new(Int64Array::from_iter_values(lines.ranges().enumerate().map(stamp).collect::<Vec<_>>()))
            }
            None => number(leading - 1)?,
        };
        let arrays = arrays.into_iter().chain([(ID, ids), (STAMP, stamps)]).map(|(name, array)| (name, array, true));
        intake.typed(&RecordBatch::try_from_iter_with_nullable(arrays)?, &locate).map(drop)
    }
}
