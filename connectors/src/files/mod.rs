//! Files as a source and as an export.

mod pattern;
mod propose;
mod sink;
mod source;

pub use propose::propose;
pub(crate) use sink::{SINK_KEYS, sink};
pub(crate) use source::{SOURCE_KEYS, source};
