use std::ops::ControlFlow;

use arrow::array::{RecordBatch, RecordBatchReader};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::reader::ChunkReader;
use spanwise_engine::connector::Intake;
use spanwise_engine::{Error, Result};

const BATCH_ROWS: usize = 8192;

pub(super) fn read(file: impl ChunkReader + 'static, name: &str, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
    let invalid =
        |error: Error| error.about("the Parquet file is not valid").at(name).hint("it may have been cut short");
    let reader =
        ParquetRecordBatchReaderBuilder::try_new(file).and_then(|builder| builder.with_batch_size(BATCH_ROWS).build());
    let reader = reader.map_err(|error| invalid(error.into()))?;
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
