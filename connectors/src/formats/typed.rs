//! Formats whose columns have types of their own.

use std::ops::ControlFlow;

use arrow::array::{RecordBatch, RecordBatchReader};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use spanwise_engine::connector::{Intake, Portion};
use spanwise_engine::store::Blob;
use spanwise_engine::values::portable;
use spanwise_engine::{Error, Result};

const BATCH_ROWS: usize = 8192;

/// A portion of the row groups.
pub(super) fn parquet(file: Blob, portion: Portion, name: &str, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).and_then(|builder| {
        let groups = portion.among(builder.metadata().num_row_groups()).collect();
        builder.with_row_groups(groups).with_batch_size(BATCH_ROWS).build()
    });
    read(reader.map_err(Error::from), "Parquet file", name, intake)
}

pub(super) fn arrow(stream: Blob, name: &str, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
    read(portable::read_stream(stream.reader()).map_err(Error::from), "Arrow stream", name, intake)
}

fn read(
    reader: Result<impl RecordBatchReader>,
    kind: &str,
    name: &str,
    intake: &mut dyn Intake,
) -> Result<ControlFlow<()>> {
    let invalid =
        |error: Error| error.about(format_args!("the {kind} is not valid")).at(name).hint("it may have been cut short");
    let reader = reader.map_err(invalid)?;
    // A file with no rows still tells its columns.
    let (empty, mut before) = (RecordBatch::new_empty(reader.schema()), 0);
    for batch in std::iter::once(Ok(empty)).chain(reader) {
        let batch = batch.map_err(|error| invalid(error.into()))?;
        if intake.typed(&batch, &|row| format!("{name}, row {}", before + row + 1))?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        before += batch.num_rows();
    }
    Ok(ControlFlow::Continue(()))
}
