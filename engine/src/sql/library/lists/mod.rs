//! Functions of lists. Places count from 1, and negative ones from the end.

mod items;
mod reduce;
mod search;
mod shape;

pub(super) use items::{Lists, Picks};

use super::Library;

pub(super) fn register(library: &mut Library) {
    shape::register(library);
    search::register(library);
    reduce::register(library);
}
