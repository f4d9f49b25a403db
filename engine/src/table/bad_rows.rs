//! Rows that a source set aside, and the table `NAME_bad_rows` that shows them.
//!
//! They are kept with the record of the file or the span that they came from, so they are committed,
//! replaced and rolled back with its other rows. The table is a source that reads those records.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use serde::{Deserialize, Serialize};

use super::Snapshot;
use crate::connector::{Input, Intake, Listing, Piece, Source};
use crate::error::{Error, Result};
use crate::secrets::Secrets;
use crate::store::Store;
use crate::time::{Span, Zone};
use crate::values::{Column, Type, schema_of};

const BATCH_ROWS: usize = 8192;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BadRow {
    file: String,
    line: Option<i64>,
    text: Option<String>,
    reason: String,
}

impl BadRow {
    /// The fault's place is as `Locate` gives it, perhaps with a column.
    pub fn new(fault: &Error, text: Option<String>, secrets: &Secrets) -> Self {
        let place = fault.place().unwrap_or_default();
        let (place, column) = place.rsplit_once(", column ").map_or((place, None), |(row, name)| (row, Some(name)));
        let (file, line) = place.rsplit_once(", line ").or(place.rsplit_once(", row ")).unwrap_or((place, ""));
        let reason: String =
            column.map_or(fault.message().into(), |name| format!("column {name}: {}", fault.message()));
        Self {
            file: secrets.hide_in_data(file),
            line: line.split(',').next().and_then(|line| line.parse().ok()),
            text: text.map(|text| secrets.hide_in_data(&text)),
            reason: secrets.hide_in(&reason),
        }
    }

    fn columns() -> Vec<Column> {
        let types = [("file", Type::Text), ("line", Type::BigInt), ("text", Type::Text), ("reason", Type::Text)];
        types.map(|(name, ty)| Column::new(name, ty)).into()
    }
}

impl Snapshot {
    fn bad_rows(&self) -> Vec<&BadRow> {
        let of_spans = self.receipts.values().flat_map(|receipt| &receipt.bad_rows);
        let mut rows: Vec<_> =
            of_spans.chain(self.manifest.pieces.iter().flat_map(|loaded| &loaded.bad_rows)).collect();
        rows.sort();
        rows
    }

    /// What `NAME_bad_rows` lists while its source is stored like this.
    pub fn bad_rows_piece(&self) -> Piece {
        let bytes = serde_json::to_vec(&self.bad_rows()).unwrap_or_default();
        let version = format!("{:x}", xxhash_rust::xxh3::xxh3_128(&bytes));
        Piece { id: self.folder.clone(), version, bytes: bytes.len() as u64, arrived: None }
    }
}

/// The connector of `NAME_bad_rows`.
pub(crate) struct BadRows {
    pub store: Arc<dyn Store>,
    /// That of the source that sets rows aside.
    pub folder: String,
    /// Whether the source excludes columns, which a row's text may hold.
    pub hides_text: bool,
}

impl Source for BadRows {
    fn list(&self, _: Span) -> Result<Listing> {
        let piece = Snapshot::open(&*self.store, self.folder.clone())?.bad_rows_piece();
        Ok(Listing::Pieces([(Span::ALL.start, vec![piece])].into()))
    }

    fn fetch(&self, _: Span, _: &[Piece]) -> Result<Box<dyn Input>> {
        let stored = Snapshot::open(&*self.store, self.folder.clone())?;
        let shown = |row: &BadRow| BadRow { text: row.text.clone().filter(|_| !self.hides_text), ..row.clone() };
        Ok(Box::new(Listed(stored.bad_rows().into_iter().map(shown).collect())))
    }

    fn origin(&self) -> String {
        self.folder.clone()
    }

    fn fingerprint(&self) -> String {
        self.hides_text.to_string()
    }
}

struct Listed(Vec<BadRow>);

impl Input for Listed {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        let schema = schema_of(&BadRow::columns(), &Zone::utc());
        // An empty batch tells the columns.
        for rows in std::iter::once(&[][..]).chain(self.0.chunks(BATCH_ROWS)) {
            let texts = |text: fn(&BadRow) -> Option<&str>| Arc::new(StringViewArray::from_iter(rows.iter().map(text)));
            let arrays: [ArrayRef; 4] = [
                texts(|row| Some(&row.file)),
                Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.line))),
                texts(|row| row.text.as_deref()),
                texts(|row| Some(&row.reason)),
            ];
            let batch = RecordBatch::try_new(schema.clone(), arrays.into())?;
            if intake.typed(&batch, &|row| rows.get(row).map(|row| row.file.clone()).unwrap_or_default())?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
