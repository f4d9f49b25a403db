//! The systems that Spanwise reads from and exports to, and the file formats that they share.
//!
//! Pass [`all`] to `Project::open`, with any connectors of your own added:
//!
//! ```
#![doc = include_str!("../examples/extend.rs")]
//! ```

mod bigquery;
mod command;
pub mod database;
pub mod files;
pub mod formats;
mod http;
mod synthetic;

use database::Kind;
use spanwise_engine::connector::Connectors;

/// Every connector of this crate.
pub fn all() -> Connectors {
    Connectors::default()
        .source("files", files::SOURCE_KEYS, files::source)
        .source("command", command::KEYS, command::source)
        .source("synthetic", synthetic::KEYS, synthetic::source)
        .source("http", http::KEYS, http::source)
        .source("mysql", database::SOURCE_KEYS, |settings, context| database::source(Kind::MySql, settings, context))
        .source("postgres", database::SOURCE_KEYS, |settings, context| {
            database::source(Kind::Postgres, settings, context)
        })
        .sink("files", files::SINK_KEYS, files::sink)
        .sink("mysql", database::EXPORT_KEYS, |settings, context| database::export(Kind::MySql, settings, context))
        .sink("postgres", database::EXPORT_KEYS, |settings, context| {
            database::export(Kind::Postgres, settings, context)
        })
        .sink("bigquery", bigquery::KEYS, bigquery::export)
}
