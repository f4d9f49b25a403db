//! Names a source's columns. Headers match in any letter case and spacing, and the first span or file
//! that has a column gives it its name, in whatever order they were loaded. A column that none has
//! any longer goes.

use std::collections::BTreeSet;

use super::Event;
use super::gather::Gathered;
use crate::plan::Graph;
use crate::sql::identifier;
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
        let mut are_headers_known = true;
        for shape in shapes.filter(|shape| last.replace(*shape) != Some(*shape)) {
            are_headers_known &= !shape.headers.is_empty() || shape.columns.is_empty();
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
        let is_absent = |_: &&mut Column| are_headers_known && last.is_some_and(|last| !last.headers.is_empty());
        let absent: Vec<_> = unnamed.into_iter().filter(is_absent).map(|column| column.name.clone()).collect();
        let keeps_models = |changed: &Vec<Column>| changed == columns || self.broken_by(index, changed).is_none();
        let mut named = Some(named).filter(keeps_models).unwrap_or_else(|| columns.to_vec());
        let table = self.nodes[index].table;
        let renames = table.source().map_or(&[][..], |source| &source.renames);
        for name in absent.iter().filter(|name| table.declared_type(name).is_none() && !table.is_time(name)) {
            let others: Vec<_> = named.iter().filter(|column| !same_name(&column.name, name)).cloned().collect();
            // A model that still reads a renamed column must fail, rather than find only NULLs.
            let is_renamed = renames.iter().any(|(from, _)| same_name(from, name));
            // An API may leave out a field for a while.
            if is_renamed || (self.nodes[index].listed && keeps_models(&others)) {
                named = others;
            }
        }
        named
    }

    /// `rename` applies as rows are read, so it misses those that are not read again.
    pub(super) fn warn_of_missed_renames(&self, index: usize) {
        let node = &self.nodes[index];
        for (from, to) in node
            .table
            .source()
            .filter(|_| node.involved && node.error.is_none())
            .map_or(&[][..], |source| &source.renames)
        {
            if !same_name(from, to) && node.stored.columns().iter().any(|column| column.name == *from) {
                let table = &node.table.name;
                let warning = format!("{table}: rows that were not read again still have {from}, not {to}");
                let hint = format!("rebuild them, or use coalesce({}, {})", identifier(to), identifier(from));
                (self.options.on_event)(Event::Warning(&format!("{warning}\n  hint: {hint}")));
            }
        }
    }

    /// For files that rank by their names.
    pub(super) fn name_gathered_columns(&self, index: usize, gathered: &mut Gathered, gone: &BTreeSet<u32>) {
        let manifest = &self.nodes[index].stored.manifest;
        let staying = manifest.pieces.iter().filter(|old| !gone.contains(&old.owner));
        let stored = staying.filter_map(|old| Some((&old.name, &**manifest.shapes.get(old.shape)?)));
        let mut files: Vec<_> = gathered.sound().map(|read| (&read.loaded.name, &read.shape)).chain(stored).collect();
        files.sort_by_key(|(name, _)| *name);
        files.dedup_by_key(|(name, _)| *name);
        gathered.columns = self.named_by_first(index, &gathered.columns, files.into_iter().map(|(_, shape)| shape));
    }
}
