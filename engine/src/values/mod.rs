//! Column types, and how input becomes typed values without losing any.
//!
//! Text formats hand over [`Cells`]; this module alone decides what they mean. Each span records the
//! [`Evidence`] of its own values, and a column's type is the join of all of it, so the order in
//! which spans are built makes no difference.

mod as_text;
mod cast;
mod cells;
mod codes;
mod convert;
mod date_format;
mod datetime;
mod evidence;
mod nanos;
mod nested;
mod number;
pub mod portable;
mod rank;
mod spelling;
mod types;

pub(crate) use cast::{cast_exactly, in_zone};
pub use cells::{Cell, CellKind, Cells};
pub(crate) use codes::{TextCodes, append_text};
pub(crate) use convert::{Misfit, convert, examine};
pub(crate) use date_format::DateFormat;
pub use datetime::{looks_like_time, parse_instant};
pub(crate) use evidence::{Evidence, grow};
pub(crate) use nanos::NanoTimes;
pub(crate) use nested::member;
pub(crate) use spelling::Spelling;
pub use spelling::{is_null_marker, looks_like_value};
pub use types::{Column, Type};
pub(crate) use types::{find_column, schema_of};

/// More columns than this are a sign of data in the keys, and would take memory by the square.
pub const MAX_COLUMNS: usize = 4096;

/// Whether two headers name one column: letter case and spacing aside.
pub fn same_name(a: &str, b: &str) -> bool {
    a == b || folded(a).eq(folded(b))
}

/// A name in the form in which it is compared.
pub fn folded(name: &str) -> impl Iterator<Item = char> {
    name.trim().chars().flat_map(char::to_lowercase).map(|c| if c == ' ' || c == '-' { '_' } else { c })
}

/// Reads values that a database has printed, as a type that holds them. A fault comes with its row.
pub fn parse_printed(cells: Cells, ty: &Type) -> Result<arrow::array::ArrayRef, (usize, crate::Error)> {
    let spelling = Spelling { decimal_comma: Some(false), ..Spelling::plain(crate::time::Zone::utc()) };
    convert(cells, ty, &spelling, &mut Evidence::of(Type::Text)).map_err(|misfit| (misfit.row, misfit.error))
}
