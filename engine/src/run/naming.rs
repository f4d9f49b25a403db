//! Names a source's columns. Headers match in any letter case and spacing, and the first span or file
//! that has a column gives it its name, in whatever order they were loaded.

use super::gather::Gathered;
use crate::plan::Graph;
use crate::table::Shape;
use crate::values::{Column, Type, same_name};

impl Graph<'_> {
    /// `shapes` are in the order of their spans or files.
    pub(super) fn named_by_first<'s>(
        &self,
        index: usize,
        columns: &[Column],
        shapes: impl Iterator<Item = &'s Shape>,
    ) -> Vec<Column> {
        let mut named = columns.to_vec();
        let mut unnamed: Vec<_> = named.iter_mut().collect();
        let mut last = None;
        for shape in shapes.filter(|shape| last.replace(*shape) != Some(*shape)) {
            unnamed.retain_mut(|column| {
                let exact = shape.headers.iter().find(|header| **header == column.name);
                match exact.or_else(|| shape.headers.iter().find(|header| same_name(header, &column.name))) {
                    Some(header) => column.name.clone_from(header),
                    // Rows whose headers are not on record keep the name that they have.
                    None => return shape.evidence_of(&column.name).ty == Type::Unknown,
                }
                false
            });
            if unnamed.is_empty() {
                break;
            }
        }
        if named == columns || self.broken_by(index, &named).is_none() { named } else { columns.to_vec() }
    }

    /// For files that rank by their names.
    pub(super) fn name_gathered_columns(&self, index: usize, gathered: &mut Gathered) {
        let manifest = &self.nodes[index].stored.manifest;
        let stored = manifest.pieces.iter().filter_map(|old| Some((&old.name, &**manifest.shapes.get(old.shape)?)));
        let mut files: Vec<_> = gathered.sound().map(|read| (&read.loaded.name, &read.shape)).chain(stored).collect();
        files.sort_by_key(|(name, _)| *name);
        files.dedup_by_key(|(name, _)| *name);
        gathered.columns = self.named_by_first(index, &gathered.columns, files.into_iter().map(|(_, shape)| shape));
    }
}
