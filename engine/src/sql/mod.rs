//! SQL on DataFusion: names, exact arithmetic, scans, pruning, and the proof of what a span reads.

mod aggregates;
mod bind;
mod casts;
mod decimals;
mod dialect;
mod distribute;
mod exact;
mod filters;
pub mod functions;
mod grouping;
mod instants;
mod interactive;
mod joins;
mod library;
mod lineage;
mod maps;
mod model;
mod operands;
mod proof;
mod prune;
mod query;
mod refusals;
mod scan;
mod spill;
mod statement;
#[cfg(test)]
mod stock_tests;
mod typed;
mod types;
mod using;

pub(crate) use distribute::Reading;
pub use interactive::Rows;
pub(crate) use model::{BindError, BoundModel, result_columns};
pub(crate) use query::{Query, Session};
pub(crate) use scan::InputTable;
pub use statement::split_statements;
pub(crate) use statement::{ModelSql, Parsed, identifier, parse_condition};
