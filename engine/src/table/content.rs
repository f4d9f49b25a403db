//! What tells a loaded file from others, whatever its name.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::Receipt;
use crate::connector::Piece;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Content {
    pub checksum: u64,
    /// Whether a file with these bytes had been loaded before this one was.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
}

impl Content {
    /// `own` is what the file held when it was last read, and `loaded` the checksums of all files until now.
    pub fn new(checksum: u64, own: Option<Self>, loaded: &HashSet<u64>) -> Self {
        own.filter(|own| own.checksum == checksum).unwrap_or(Self { checksum, is_copy: loaded.contains(&checksum) })
    }

    /// For the files of a span that has been read again.
    pub fn of_span(pieces: &[Piece], checksums: &[u64], previous: Option<&Receipt>) -> Vec<Self> {
        let before = previous.iter().flat_map(|receipt| receipt.pieces.iter().zip(&receipt.contents));
        let own: HashMap<&str, Self> = before.map(|(piece, content)| (&*piece.id, *content)).collect();
        let loaded = own.values().map(|content| content.checksum).collect();
        let content = |(piece, checksum): (&Piece, &u64)| Self::new(*checksum, own.get(&*piece.id).copied(), &loaded);
        pieces.iter().zip(checksums).map(content).collect()
    }
}
