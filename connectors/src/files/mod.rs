//! Files as a source and as an export.

mod listing;
mod pattern;
mod propose;
mod sink;
mod source;
mod target;

pub use propose::propose;
pub(crate) use sink::{SINK_KEYS, sink};
pub(crate) use source::{SOURCE_KEYS, source};
pub(crate) use target::{Target, spooled_blob};
