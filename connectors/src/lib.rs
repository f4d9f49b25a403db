//! The systems that Spanwise reads from and exports to, and the file formats that they share.

pub mod files;
pub mod formats;
mod http;

use spanwise_engine::connector::Connectors;

/// Every connector of this crate.
pub fn all() -> Connectors {
    Connectors::default()
        .source("files", files::SOURCE_KEYS, files::source)
        .source("http", http::KEYS, http::source)
        .sink("files", files::SINK_KEYS, files::sink)
}
