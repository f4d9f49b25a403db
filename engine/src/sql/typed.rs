//! An expression with its type. DataFusion works a type out anew each time, at the cost of the whole expression.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::types::{self, TEXT, TIMESTAMP};
use crate::error::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Typed {
    pub expr: Expr,
    pub ty: DataType,
    /// An integer or a string as it was written, which takes the type that its place asks for.
    pub is_literal: bool,
}

impl Typed {
    pub fn new(expr: Expr, ty: DataType) -> Self {
        Self { expr, ty, is_literal: false }
    }

    pub fn of(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self { ty: value.data_type(), expr: literal(value), is_literal: false }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::of(ScalarValue::Utf8View(Some(text.into())))
    }

    pub fn null(ty: &DataType) -> Result<Self> {
        Ok(Self::of(ScalarValue::try_new_null(ty)?))
    }

    /// Its value, if that is the same for all rows. Calls on constants are worked out as they are bound.
    pub fn constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn constant_text(&self) -> Option<&str> {
        self.constant()?.try_as_str()?
    }

    pub fn constant_integer(&self) -> Option<i64> {
        match *self.constant()? {
            ScalarValue::Int8(value) => value.map(Into::into),
            ScalarValue::Int16(value) => value.map(Into::into),
            ScalarValue::Int32(value) => value.map(Into::into),
            ScalarValue::Int64(value) => value,
            _ => None,
        }
    }

    pub fn is_string_literal(&self) -> bool {
        self.is_literal && self.ty == TEXT
    }

    /// An integer literal is a bigint by itself, but counts as the narrowest of `int` and `bigint` among other types.
    pub fn narrow_type(&self) -> DataType {
        let is_int =
            self.is_literal && self.constant_integer().is_some_and(|value| i32::try_from(value.unsigned_abs()).is_ok());
        if is_int { DataType::Int32 } else { self.ty.clone() }
    }
}

/// DataFusion takes a wall time and an instant for equal if their numbers are. Empty metadata tells them apart.
pub(super) fn literal(value: ScalarValue) -> Expr {
    let metadata = (value.data_type() == TIMESTAMP).then(Default::default);
    Expr::Literal(value, metadata)
}

/// The type that holds all these values. `place` says where they meet, such as "CASE".
pub(super) fn common_type<'a>(values: impl IntoIterator<Item = &'a Typed>, place: &str) -> Result<DataType> {
    let mut common = DataType::Null;
    let mut has_string = false;
    let mut has_integer = false;
    for value in values {
        if value.is_string_literal() {
            has_string = true;
            continue;
        }
        has_integer |= value.is_literal;
        common = types::common(&common, &value.narrow_type()).ok_or_else(|| {
            Error::data(format!("{place} cannot mix {} and {}", types::name(&common), types::name(&value.ty)))
                .hint("cast one of them")
        })?;
    }
    Ok(match common {
        DataType::Null if has_string => TEXT,
        DataType::Int32 if has_integer => DataType::Int64,
        common => common,
    })
}
