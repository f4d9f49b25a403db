//! SQL: DuckDB's language, run by DataFusion.
//!
//! ```text
//! text ─▶ syntax ─▶ bind ─▶ optimise ─▶ joins, filters, grouping ─▶ scans
//!                    │ └─▶ proof of what a span reads
//!                 library, casts, arithmetic
//! ```

mod aggregates;
mod arithmetic;
mod barrier;
mod bind;
mod casts;
mod distribute;
mod filters;
mod frames;
pub mod functions;
mod grouping;
mod interactive;
mod joins;
mod keys;
mod lambda;
mod library;
mod lineage;
mod maps;
mod model;
mod needs;
mod optimise;
mod physical;
mod proof;
mod prune;
mod query;
mod range_window;
mod scan;
mod session;
mod shared;
mod spill;
#[cfg(test)]
mod stock_tests;
mod syntax;
mod typed;
mod types;
mod wiring;

pub use barrier::Barrier;
pub(crate) use casts::to_text;
pub(crate) use distribute::Reading;
pub use interactive::Rows;
pub(crate) use model::{BindError, BoundModel, result_columns};
pub(crate) use query::Query;
pub(crate) use scan::InputTable;
pub(crate) use session::Session;
pub use syntax::split_statements;
pub(crate) use syntax::{ModelSql, Parsed, identifier, parse_condition};
