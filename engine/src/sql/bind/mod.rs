//! Turns a parsed statement into a plan.

use super::library::{Context, Grouping};
use super::typed::Typed;
use crate::error::{Error, Result};

pub(super) fn expand(sql: &str, _: Vec<Typed>, _: &Context, _: Option<&mut dyn Grouping>) -> Result<Typed> {
    Err(Error::internal(format!("cannot bind {sql}")))
}
