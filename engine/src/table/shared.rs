//! The columns of a partition that several jobs read, decoded once.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{FieldRef, Schema};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Batches, column_named};
use crate::error::Result;

/// By the place of a file in its partition.
#[derive(Default)]
pub(crate) struct Shared(Mutex<HashMap<usize, Arc<Mutex<Decoded>>>>);

#[derive(Default)]
struct Decoded {
    /// The rows of each batch, once anything has been read.
    rows: Option<Vec<usize>>,
    /// By name; `None` for a column that the file lacks.
    columns: HashMap<String, Option<Vec<ArrayRef>>>,
}

impl Shared {
    /// `read` gets the names that no job has read yet. Its batches must always have the same lengths.
    pub(super) fn read(
        &self,
        file: usize,
        names: &[&String],
        read: impl FnOnce(&[&String]) -> Result<Batches>,
    ) -> Result<Batches> {
        let file = self.0.lock().entry(file).or_default().clone();
        let Decoded { rows, columns } = &mut *file.lock();
        let missing: Vec<_> =
            names.iter().copied().filter(|name| !columns.contains_key(&name.to_lowercase())).collect();
        if !missing.is_empty() || rows.is_none() {
            let batches: Vec<_> = read(&missing)?.collect::<Result<_>>()?;
            let arrays = |name: &String| batches.iter().map(|batch| column_named(batch, name).cloned()).collect();
            columns.extend(missing.iter().map(|name| (name.to_lowercase(), arrays(name))));
            *rows = Some(batches.iter().map(RecordBatch::num_rows).collect());
        }
        let batch = |(at, rows): (usize, &usize)| {
            let arrays =
                names.iter().filter_map(|name| Some((name, columns[&name.to_lowercase()].as_ref()?[at].clone())));
            let (fields, arrays): (Vec<FieldRef>, _) = arrays
                .map(|(name, array)| {
                    (arrow::datatypes::Field::new(*name, array.data_type().clone(), true).into(), array)
                })
                .unzip();
            Ok(RecordBatch::try_new_with_options(
                Schema::new(fields).into(),
                arrays,
                &RecordBatchOptions::new().with_row_count(Some(*rows)),
            )?)
        };
        Ok(Box::new(rows.iter().flatten().enumerate().map(batch).collect::<Vec<_>>().into_iter()))
    }
}
