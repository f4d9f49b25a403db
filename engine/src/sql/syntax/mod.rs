//! From text to a syntax tree.

mod grammar;
mod respell;
mod statement;
mod templates;

pub(super) use grammar::parse_expression;
pub(super) use respell::PIVOT_GROUPS;
pub use statement::split_statements;
pub(crate) use statement::{Parsed, identifier, parse_condition};
pub(crate) use templates::ModelSql;
