//! From text to JSON, and from JSON to other types.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{Caster, no_cast};
use crate::error::Result;
use crate::sql::types::JSON;

pub(super) fn validate(texts: &ArrayRef) -> Result<ArrayRef> {
    super::each(texts, &JSON, |text: &str| Ok(jiter::JsonValue::parse(text.as_bytes(), true).ok().map(|_| text)))
}

pub(super) fn read(_: &ArrayRef, to: &DataType, _: Caster) -> Result<ArrayRef> {
    Err(no_cast(&JSON, to))
}
