//! Formats whose columns have types of their own.

use std::io::BufReader;
use std::ops::ControlFlow;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::FileReader;
use spanwise_engine::connector::{Intake, Portion};
use spanwise_engine::store::Blob;
use spanwise_engine::values::portable;
use spanwise_engine::{Error, ParquetFile, Result};

use super::container::{ARROW_FILE, Seekable, head};

/// A portion of the row groups.
pub(super) fn parquet(file: Blob, portion: Portion, name: &str, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
    let file = ParquetFile::open(file).map_err(|error| error.at(name))?;
    let schema = file.schema();
    hand_over(schema, file.read(&|_| true, portion).map_err(|error| error.at(name))?, name, intake)
}

/// An IPC file or stream.
pub(super) fn arrow(blob: Blob, name: &str, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
    if head(&blob, name)?.starts_with(ARROW_FILE) {
        read(FileReader::try_new(BufReader::new(Seekable::new(blob)), None), "Arrow file", name, intake)
    } else {
        read(portable::read_stream(blob.reader()), "Arrow stream", name, intake)
    }
}

fn read(
    reader: Result<impl RecordBatchReader, ArrowError>,
    kind: &str,
    name: &str,
    intake: &mut dyn Intake,
) -> Result<ControlFlow<()>> {
    let invalid = |error: ArrowError| {
        Error::from(error).about(format_args!("the {kind} is not valid")).at(name).hint("it may have been cut short")
    };
    let reader = reader.map_err(invalid)?;
    hand_over(reader.schema(), reader.map(|batch| batch.map_err(invalid)), name, intake)
}

/// Gives the intake all batches of the file `name`.
pub(crate) fn hand_over(
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    name: &str,
    intake: &mut dyn Intake,
) -> Result<ControlFlow<()>> {
    let mut before = 0;
    // A file with no rows still tells its columns.
    for batch in std::iter::once(Ok(RecordBatch::new_empty(schema))).chain(batches) {
        let batch = batch.map_err(|error| error.at(name))?;
        if intake.typed(&batch, &|row| format!("{name}, row {}", before + row + 1))?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        before += batch.num_rows();
    }
    Ok(ControlFlow::Continue(()))
}
