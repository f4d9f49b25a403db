//! `CAST` and `TRY_CAST`.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{cast as arrow_cast, try_cast};

use super::library::{Context, Library};
use super::typed::Typed;
use crate::error::Result;

/// What becomes of a value that the type cannot hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OnFailure {
    Error,
    Null,
}

pub(super) fn register(_: &mut Library) {}

pub(super) fn cast(value: Typed, to: &DataType, on_failure: OnFailure, context: &Context) -> Result<Typed> {
    if value.ty == *to {
        return Ok(Typed::new(value.expr, value.ty));
    }
    let is_constant = value.constant().is_some();
    let expr = match on_failure {
        OnFailure::Error => arrow_cast(value.expr, to.clone()),
        OnFailure::Null => try_cast(value.expr, to.clone()),
    };
    let cast = Typed::new(expr, to.clone());
    Ok(if is_constant { context.fold(cast) } else { cast })
}
