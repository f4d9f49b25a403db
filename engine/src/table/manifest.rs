//! The pieces that a table has loaded, where a piece may have rows in any span, and a keyed table's state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BadRow, Content, DataFile, Keyed, Reading, Receipt, Shape};
use crate::connector::{Piece, Source};
use crate::project::{SourceRole, Table};
use crate::time::Span;
use crate::values::{Column, Evidence};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub pieces: Vec<Loaded>,
    pub shapes: Vec<Arc<Shape>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyed: Option<Keyed>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Loaded {
    /// By arrival, its `arrived` is the time at which it was first seen. Without a version, it has been moved
    /// and must be read again.
    pub piece: Piece,
    /// The source's `identity` of the piece.
    pub name: String,
    /// The number by which receipts name its rows. Pieces that share one are replaced together.
    pub owner: u32,
    pub rows: u64,
    pub definition: u64,
    #[serde(default, skip_serializing_if = "Reading::is_first")]
    pub reading: Reading,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// The time whose rows were taken, and whether it had others.
    pub extent: Span,
    pub clipped: bool,
    /// Its place in the manifest's shapes.
    pub shape: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_rows: Vec<BadRow>,
}

impl Loaded {
    pub fn new(source: &dyn Source, piece: Piece, owner: u32, extent: Span) -> Self {
        Self {
            name: source.identity(&piece),
            piece,
            owner,
            rows: 0,
            definition: 0,
            reading: Reading::default(),
            content: None,
            extent,
            clipped: false,
            shape: 0,
            bad_rows: Vec::new(),
        }
    }

    /// The pieces that were picked for a span. Nothing says which of them a row is from, so they share an owner.
    pub fn all_of(source: &SourceRole, receipt: &Receipt, owner: u32, extent: Span) -> Vec<Self> {
        let is_alone = receipt.pieces.len() == 1 && !source.drop_outside;
        let entry = |(at, piece): (usize, &Piece)| Self {
            rows: if is_alone { receipt.fetched.unwrap_or(receipt.digest.rows) } else { 0 },
            definition: receipt.definition,
            reading: receipt.reading,
            content: receipt.contents.get(at).copied(),
            bad_rows: if at == 0 { receipt.bad_rows.clone() } else { Vec::new() },
            ..Self::new(&*source.connector, piece.clone(), owner, extent)
        };
        receipt.pieces.iter().enumerate().map(entry).collect()
    }
}

impl Manifest {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.keyed.is_none()
    }

    pub fn shadows(&self) -> &[DataFile] {
        self.keyed.as_ref().map_or(&[], |keyed| &keyed.shadows)
    }

    /// The manifest without some owners' pieces, and with others.
    pub fn replace<'a>(&'a self, owners: &BTreeSet<u32>, new: impl Iterator<Item = (&'a Loaded, &'a Shape)>) -> Self {
        let kept = self
            .pieces
            .iter()
            .filter(|old| !owners.contains(&old.owner))
            .filter_map(|old| Some((old, &**self.shapes.get(old.shape)?)));
        let mut next = Self::default();
        for (loaded, shape) in kept.chain(new) {
            let shape = next.shapes.iter().rposition(|known| **known == *shape).unwrap_or_else(|| {
                next.shapes.push(Arc::new(shape.clone()));
                next.shapes.len() - 1
            });
            next.pieces.push(Loaded { shape, ..loaded.clone() });
        }
        next
    }

    /// Takes note that the stored rows are now placed by another of `columns`.
    pub fn change_time_column(&mut self, table: &Table, columns: &[Column]) {
        let Some(time) = table.layout.time_index(columns).map(|at| &columns[at]) else { return };
        for shape in self.shapes.iter_mut().map(Arc::make_mut) {
            if let Some(at) = table.layout.time_index(&shape.columns).filter(|at| *at < shape.evidence.len()) {
                shape.columns[at].ty = time.ty.clone();
                shape.evidence[at] = Evidence { respelled: true, ..Evidence::of(time.ty.clone()) };
            }
        }
        // The rows that were left out may be within the extent now.
        self.pieces.iter_mut().filter(|loaded| loaded.clipped).for_each(|loaded| loaded.definition = Receipt::UNKNOWN);
    }

    pub fn shapes_by_owner(&self) -> BTreeMap<u32, Vec<Arc<Shape>>> {
        let mut shapes: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        self.pieces
            .iter()
            .for_each(|loaded| shapes.entry(loaded.owner).or_default().extend(self.shapes.get(loaded.shape).cloned()));
        shapes
    }
}
