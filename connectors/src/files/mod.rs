//! Files as a source and as an export.

mod delta;
mod folder;
mod listing;
mod pattern;
mod propose;
mod sink;
mod source;
mod tables;
mod target;
mod watch;

use std::sync::Arc;

pub use propose::propose;
pub(crate) use sink::{SINK_KEYS, sink};
pub(crate) use source::SOURCE_KEYS;
use spanwise_engine::connector::{Context, Source};
use spanwise_engine::{Result, Settings};
pub(crate) use target::{Target, spooled_blob};

use crate::formats::{Dialect, Format};

pub(crate) fn source(settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    match Dialect::from_settings(settings, context)?.format {
        Some(Format::Delta) => delta::source(settings, context),
        _ => source::source(settings, context),
    }
}
