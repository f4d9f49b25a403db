//! Turns a column of text into an Arrow array.
//!
//! Each type has a tight loop for values spelled the usual way, and hands any other value to one
//! general, slower reader. Both note the evidence of what they read.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray, new_null_array};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};

use super::date_format::readings;
use super::datetime::{CUT_NANOSECONDS, Moment, Unreadable};
use super::evidence::EXACT_IN_DOUBLE;
use super::number::{Number, eight_digits, plain_decimal, plain_integer, short_decimal, ungroup};
use super::{Cell, Cells, Evidence, Spelling, Type, nested};
use crate::error::{Error, quote};
use crate::time::{DAY, Zone};

/// A value that its column's type cannot hold.
#[derive(Debug)]
pub(crate) struct Misfit {
    pub row: usize,
    pub error: Error,
}

const POWERS: [i64; 19] = {
    let mut powers = [1; 19];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Joins the evidence of these values into `evidence`, stopping once only text can hold them.
pub(crate) fn examine(cells: Cells, of_times: bool, spelling: &Spelling, evidence: &mut Evidence) {
    let mut times = spelling.times();
    for (row, cell) in cells.cells.iter().enumerate() {
        if evidence.ty == Type::Text || (of_times && evidence.ty == Type::Timestamp) {
            return;
        }
        if cell.is_null() {
            continue;
        }
        if cell.is_nested() && !of_times {
            return evidence.join(&nested::evidence(cells, cells.get(row), spelling));
        }
        let plain = !of_times && !cell.is_string() && spelling.date_formats.is_empty();
        match (plain_integer(cells.bytes(*cell)).filter(|_| plain), cells.get(row)) {
            (Some(value), _) if evidence.ty == Type::BigInt => {
                evidence.beyond_double |= value.unsigned_abs() > EXACT_IN_DOUBLE;
            }
            (None, _) if evidence.ty == Type::Timestamp && times.certain(cells.bytes(*cell)).is_ok() => {}
            (_, text) if text.trim().is_empty() && !cell.is_string() => evidence.respelled = true,
            (_, text) => evidence.join(&spelling.classify(text, cell.is_string(), of_times, &mut times)),
        }
    }
}

/// Reads the values as `ty`, and joins what they show into `evidence`. The caller must read them
/// again as a wider type if the evidence asks for one. Blank text is NULL in all types but text.
pub(crate) fn convert(
    cells: Cells,
    ty: &Type,
    spelling: &Spelling,
    evidence: &mut Evidence,
) -> Result<ArrayRef, Misfit> {
    let mut reader = Reader { cells, ty, spelling, evidence };
    match ty {
        Type::TinyInt => reader.integers::<Int8Type>(),
        Type::SmallInt => reader.integers::<Int16Type>(),
        Type::Int => reader.integers::<Int32Type>(),
        Type::BigInt => reader.integers::<Int64Type>(),
        Type::Decimal(precision, scale) => reader.decimals(*precision, *scale),
        Type::Double => reader.doubles(),
        Type::Float => reader.primitives::<Float32Type>(|_, _| None, |text| float(&spelling.declared_number(text))),
        Type::Timestamp => reader.timestamps(),
        Type::Date => reader.dates(),
        Type::Boolean => reader.booleans(),
        Type::Text => Ok(reader.texts()),
        Type::Binary => arrow::compute::cast(&reader.texts(), &ty.arrow(&Zone::utc()))
            .map_err(|error| Misfit { row: 0, error: error.into() }),
        Type::List(_) | Type::Struct(_) => nested::read(cells, ty, spelling, reader.evidence),
        Type::Unknown | Type::Map(..) => match (0..cells.cells.len()).find(|row| !is_void(cells.get(*row))) {
            Some(row) => Err(reader.misfit(row, Unreadable::NotATime)),
            None => Ok(new_null_array(&ty.arrow(&Zone::utc()), cells.cells.len())),
        },
    }
}

/// Whether a value is nothing, or an object with nothing in it.
fn is_void(text: &str) -> bool {
    text.trim_matches(|c: char| c.is_whitespace() || c == '{' || c == '}').is_empty()
}

fn float<F: std::str::FromStr + std::fmt::LowerExp>(text: &str) -> Result<F, Unreadable> {
    // What is not made of digits may still be NaN or an infinity.
    Number::parse(text).map_or_else(|| text.parse().ok(), |number| number.float()).ok_or(Unreadable::NotATime)
}

struct Reader<'a> {
    cells: Cells<'a>,
    ty: &'a Type,
    spelling: &'a Spelling,
    evidence: &'a mut Evidence,
}

impl Reader<'_> {
    #[inline(always)]
    fn primitives<T: ArrowPrimitiveType>(
        &mut self,
        mut usual: impl FnMut(&[u8], Cell) -> Option<T::Native>,
        mut general: impl FnMut(&str) -> Result<T::Native, Unreadable>,
    ) -> Result<ArrayRef, Misfit> {
        let rows = self.cells.cells.len();
        let mut values = vec![T::Native::default(); rows];
        let mut nulls = NullBufferBuilder::new(rows);
        for (row, (cell, slot)) in self.cells.cells.iter().zip(&mut values).enumerate() {
            let value = match usual(self.cells.bytes(*cell), *cell) {
                None if !cell.is_null() => self.unusual(row, &mut general)?,
                value => value,
            };
            match value {
                Some(value) => *slot = value,
                None => {
                    nulls.append_n_non_nulls(row - nulls.len());
                    nulls.append_null();
                }
            }
        }
        nulls.append_n_non_nulls(rows - nulls.len());
        let array = PrimitiveArray::<T>::new(values.into(), nulls.finish());
        Ok(Arc::new(array.with_data_type(self.ty.arrow(&Zone::utc()))))
    }

    #[cold]
    fn unusual<V>(
        &mut self,
        row: usize,
        read: &mut impl FnMut(&str) -> Result<V, Unreadable>,
    ) -> Result<Option<V>, Misfit> {
        let one = Cells { text: self.cells.text, cells: &self.cells.cells[row..=row] };
        examine(one, false, self.spelling, self.evidence);
        match self.cells.get(row).trim() {
            text if text.is_empty() || self.spelling.marks_null(text) => Ok(None),
            text => read(text).map(Some).map_err(|why| self.misfit(row, why)),
        }
    }

    fn misfit(&self, row: usize, why: Unreadable) -> Misfit {
        let (text, ty) = (self.cells.get(row), self.ty);
        let value = quote(text);
        let is_number = |text: &str| Number::parse(text.trim()).is_some();
        let error = match why {
            Unreadable::Ambiguous => Error::data(format!("the date {value} is ambiguous")).hint(readings(text)),
            Unreadable::TooFine => {
                Error::data(format!("{value} is finer than the microseconds that a timestamp holds"))
                    .hint(CUT_NANOSECONDS)
            }
            Unreadable::Skipped => {
                Error::data(format!("{value} does not exist in {}: clocks skipped it", self.spelling.zone.name()))
                    .hint("set input_timezone to the zone that the input is written in")
            }
            _ if ty.is_time() && text.starts_with("0000-00-00") => Error::data(format!("{value} is not a {ty}"))
                .hint(format!("if it stands for none, set null = [{value}]")),
            _ if ty.is_time()
                && is_number(text)
                && text.trim().split('.').next().is_some_and(|days| days.len() == 5) =>
            {
                Error::data(format!("{value} is not a {ty}"))
                    .hint("if it is a spreadsheet's count of days, format that column as dates there")
            }
            _ if ty.is_time() && !self.spelling.date_formats.is_empty() => {
                Error::data(format!("{value} is not a {ty}"))
                    .hint("fix the input, or add how it is written to `date_format`, which may be a list")
            }
            _ if ty.is_time() => Error::data(format!("{value} is not a {ty}"))
                .hint("fix the input, or say how it is written, such as date_format = \"%d/%m/%Y %H:%M\""),
            _ if is_number(&self.spelling.declared_number(text)) && *ty != Type::Boolean => {
                Error::data(format!("{value} does not fit {ty} exactly"))
            }
            _ if self.spelling.decimal_comma.is_none()
                && (is_number(&ungroup(text, '.', ',')) || Spelling::is_grouped_number(text))
                && text.contains(',') =>
            {
                Error::data(format!("{value} is not a {ty}"))
                    .hint("set decimal_comma = true if its comma is a decimal point, or false if it groups thousands")
            }
            _ => Error::data(format!("{value} is not {} {ty}", if *ty == Type::Int { "an" } else { "a" })),
        };
        Misfit { row, error }
    }

    fn integers<T: ArrowPrimitiveType<Native: TryFrom<i64> + TryFrom<i128>>>(&mut self) -> Result<ArrayRef, Misfit> {
        let (spelling, cells) = (self.spelling, self.cells);
        let (mut sizes, mut any) = (0, false);
        let array = self.primitives::<T>(
            |text, cell| {
                let short = cells.word(cell).and_then(eight_digits).filter(|_| (text[0] != b'0') | (text.len() == 1));
                let value =
                    short.map(|value| value as i64).or_else(|| plain_integer(text)).filter(|_| !cell.is_string())?;
                (sizes, any) = (value.unsigned_abs().max(sizes), true);
                value.try_into().ok()
            },
            |text| {
                let value = Number::parse(&spelling.declared_number(text)).and_then(|number| number.scaled(0));
                value.and_then(|value| value.try_into().ok()).ok_or(Unreadable::NotATime)
            },
        );
        if any {
            self.evidence.join(&Evidence { beyond_double: sizes > EXACT_IN_DOUBLE, ..Evidence::of(Type::BigInt) });
        }
        array
    }

    /// Runs `read` with a parser of plain numbers of up to 15 digits, and notes what that met.
    #[inline]
    fn fractions<T: ArrowPrimitiveType>(
        &mut self,
        usual: impl Fn(i64, usize) -> Option<T::Native>,
        general: impl Fn(&str) -> Result<T::Native, Unreadable>,
    ) -> Result<ArrayRef, Misfit> {
        let (spelling, cells) = (self.spelling, self.cells);
        let point = if spelling.decimal_comma == Some(true) { b',' } else { b'.' };
        let (mut any, mut fractional, mut respelled) = (false, false, false);
        let array = self.primitives::<T>(
            |text, cell| {
                let short = cells.word(cell).filter(|_| text[0] > b'0').and_then(|word| short_decimal(word, point));
                let (digits, scale) =
                    short.or_else(|| plain_decimal(text, point)).filter(|_| text.len() <= 15 && !cell.is_string())?;
                any = true;
                fractional |= scale > 0;
                respelled |= scale > 0 && (text.last() == Some(&b'0') || point == b',');
                usual(digits, scale)
            },
            |text| general(&spelling.declared_number(text)),
        );
        if any {
            self.evidence
                .join(&Evidence { respelled, ..Evidence::of(if fractional { Type::Double } else { Type::BigInt }) });
        }
        array
    }

    fn decimals(&mut self, precision: u8, scale: i8) -> Result<ArrayRef, Misfit> {
        let limit = 10_u128.pow(precision.into());
        let fitting = move |value: i128| (value.unsigned_abs() < limit).then_some(value);
        self.fractions::<Decimal128Type>(
            |digits, given| {
                fitting(i128::from(digits) * i128::from(*POWERS.get((scale as usize).checked_sub(given)?)?))
            },
            |text| Number::parse(text).and_then(|number| fitting(number.scaled(scale)?)).ok_or(Unreadable::NotATime),
        )
    }

    fn doubles(&mut self) -> Result<ArrayRef, Misfit> {
        // Both numbers are exact as doubles, so their quotient is correctly rounded.
        self.fractions::<Float64Type>(|digits, scale| Some(digits as f64 / POWERS[scale] as f64), float)
    }

    fn timestamps(&mut self) -> Result<ArrayRef, Misfit> {
        let (mut usual, mut general) = (self.spelling.times(), self.spelling.times());
        let mut any = false;
        let array = self.primitives::<TimestampMicrosecondType>(
            |text, _| {
                let moment = usual.certain(text).ok().filter(|moment| !matches!(moment, Moment::Date(_)))?;
                any = true;
                usual.instant(moment).ok()
            },
            |text| general.any(text).and_then(|moment| general.instant(moment)),
        );
        if any {
            self.evidence.join(&Evidence { respelled: true, ..Evidence::of(Type::Timestamp) });
        }
        array
    }

    fn dates(&mut self) -> Result<ArrayRef, Misfit> {
        let (mut usual, mut general) = (self.spelling.times(), self.spelling.times());
        let mut any = false;
        let array = self.primitives::<Date32Type>(
            |text, _| {
                let Ok(Moment::Date(date)) = usual.certain(text) else { return None };
                any = true;
                Some((date / DAY) as i32)
            },
            |text| match general.any(text)? {
                Moment::Date(wall) | Moment::Wall(wall) if wall % DAY == 0 => Ok((wall / DAY) as i32),
                _ => Err(Unreadable::NotATime),
            },
        );
        if any {
            self.evidence
                .join(&Evidence { respelled: !self.spelling.date_formats.is_empty(), ..Evidence::of(Type::Date) });
        }
        array
    }

    fn booleans(&mut self) -> Result<ArrayRef, Misfit> {
        let mut general = |text: &str| match &*text.to_lowercase() {
            "true" | "t" | "yes" | "y" | "1" => Ok(true),
            "false" | "f" | "no" | "n" | "0" => Ok(false),
            _ => Err(Unreadable::NotATime),
        };
        let cells = self.cells;
        let values = cells.cells.iter().enumerate().map(|(row, cell)| match cells.bytes(*cell) {
            _ if cell.is_null() => Ok(None),
            word @ (b"true" | b"false") if !cell.is_string() && self.evidence.ty == Type::Boolean => {
                Ok(Some(word == b"true"))
            }
            _ => self.unusual(row, &mut general),
        });
        Ok(Arc::new(values.collect::<Result<BooleanArray, _>>()?))
    }

    fn texts(&mut self) -> ArrayRef {
        examine(self.cells, false, self.spelling, self.evidence);
        Arc::new(self.cells.to_array())
    }
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;
    use crate::values::CellKind;

    /// Spaces around a value send it to the general reader, and the tight loops must agree with that.
    #[test]
    fn the_usual_and_the_general_readers_agree() {
        let mut random = fastrand::Rng::with_seed(1);
        let spelling = Spelling::plain(Zone::utc());
        for _ in 0..100_000 {
            let (ty, mut value) = match random.u8(..4) {
                0 => (Type::BigInt, (random.i64(..) >> random.u8(..64)).to_string()),
                1 => (
                    Type::Decimal(12, 3),
                    format!("{:.*}", random.usize(..5), f64::from(random.i32(..) >> random.u8(..32)) / 77.0),
                ),
                2 => (Type::Double, format!("{:.*}", random.usize(..9), random.f64() * 1000.0)),
                _ => (Type::Timestamp, Zone::utc().show(random.i64(0..1 << 51) / POWERS[random.usize(..7)] * 1000)),
            };
            if random.bool() {
                let at = random.usize(..value.len());
                value.replace_range(at..=at, ["0", ".", "-", ":", "/", "9", "é", "00"][random.usize(..8)]);
            }
            let read = |value: &str| {
                let text = format!("12345678{value}");
                let cells = Cells { text: &text, cells: &[Cell::new(CellKind::Bare, 8, value.len())] };
                let mut evidence = Evidence::default();
                let array = convert(cells, &ty, &spelling, &mut evidence).ok()?;
                Some((array_value_to_string(&array, 0).ok(), evidence.ty, evidence.beyond_double))
            };
            assert_eq!(read(&value), read(&format!(" {value}")), "{value} as {ty}");
        }
    }
}
