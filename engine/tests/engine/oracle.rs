//! Real DuckDB, in a Python process of each thread's own, as the judge of what a query means.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Float64Type};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use spanwise_engine::time::Zone;

/// Numbers, and times and dates as the numbers that they are stored as.
pub type Values = Vec<Option<f64>>;

struct Oracle {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Oracle {
    fn start() -> Self {
        let mut command = Command::new("python");
        command.args(["-c", include_str!("oracle.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().expect("python with duckdb is on the path, as under ./test");
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn ask(&mut self, zone: &Zone, sql: &str, tables: &[(&str, RecordBatch)]) -> RecordBatch {
        let names: Vec<_> = tables.iter().map(|(name, _)| name).collect();
        let header = serde_json::json!({"zone": zone.name(), "sql": sql, "tables": names});
        let mut request = format!("{header}\n").into_bytes();
        for (_, rows) in tables {
            let mut writer = StreamWriter::try_new(&mut request, rows.schema_ref()).unwrap();
            writer.write(rows).and_then(|()| writer.finish()).unwrap();
        }
        self.child.stdin.as_mut().unwrap().write_all(&request).unwrap();
        let mut error = String::new();
        self.answers.read_line(&mut error).unwrap();
        assert_eq!(error, "\n", "DuckDB gave no answer to {sql}");
        let reader = StreamReader::try_new(&mut self.answers, None).unwrap();
        concat_batches(&reader.schema(), &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap()
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        self.child.wait().unwrap();
    }
}

/// DuckDB's answer to `sql` over `tables`, in a session of this zone.
pub fn duckdb(zone: &Zone, sql: &str, tables: &[(&str, RecordBatch)]) -> RecordBatch {
    thread_local!(static ORACLE: RefCell<Oracle> = RefCell::new(Oracle::start()));
    ORACLE.with_borrow_mut(|oracle| oracle.ask(zone, sql, tables))
}

/// The rows in order.
pub fn values(batch: &RecordBatch) -> Vec<Values> {
    let as_numbers = |column: &arrow::array::ArrayRef| {
        let plain =
            if column.data_type().is_temporal() { cast(column, &DataType::Int64).unwrap() } else { column.clone() };
        cast(&plain, &DataType::Float64).unwrap().as_primitive::<Float64Type>().iter().collect::<Values>()
    };
    let columns: Vec<Values> = batch.columns().iter().map(as_numbers).collect();
    let mut rows: Vec<Values> = (0..batch.num_rows()).map(|row| columns.iter().map(|own| own[row]).collect()).collect();
    rows.sort_by(|a, b| a.partial_cmp(b).unwrap());
    rows
}
