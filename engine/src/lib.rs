//! Spanwise is `make` for time-partitioned data. It keeps a history as the partitions of Delta
//! tables, remembers what each was built from, and recomputes only those that are out of date.
//!
//! ```text
//! project ─▶ plan ─▶ jobs ─▶ staged files ─▶ swap ─▶ report
//! ```
//!
//! Open a [`Project`] with the [`connector::Connectors`] that its file may name; `spanwise-connectors` has the
//! stock ones. [`Project::plan`], [`Project::run`], [`Project::sql`] and the other commands block. A [`Task`]
//! runs one in the background, for plain or async code.
//!
//! ```
//! use std::sync::Arc;
//! use spanwise_engine::{Event, Options, Project, Request, connector::Connectors};
//!
//! let dir = tempfile::tempdir()?;
//! let file = r#"
//!     [models.days]
//!     time = "day"
//!     every = "day"
//!     start = "2025-02-01"
//!     through = "2025-02-03"
//!     sql = "SELECT CAST('{{ ds }}' AS date) AS day"
//! "#;
//! let project = Arc::new(Project::parse(file, &dir, &Connectors::default(), Arc::new(|_| None))?);
//! let options = Options::default();
//!
//! let mut run = project.submit(Request::default(), &options);
//! for event in run.events() {
//!     if let Event::Settled { table } = event {
//!         println!("a span of {table} is done");
//!     }
//! }
//! assert_eq!(run.wait()?.tables[0].1.built, ["2025-02-01", "2025-02-02", "2025-02-03"]);
//!
//! let batches = project.sql("SELECT max(day) FROM days", &options)?.collect::<Result<Vec<_>, _>>()?;
//! assert_eq!(batches[0].num_rows(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod budget;
pub mod cluster;
pub mod connector;
pub mod destination;
mod error;
mod history;
pub mod mirror;
mod plan;
mod program;
mod project;
mod run;
mod secrets;
mod simd;
mod sql;
mod stop;
pub mod store;
mod table;
mod task;
pub mod time;
pub mod values;

pub use arrow;
pub use datafusion;
pub use error::{Error, ErrorKind, Result, quote};
pub use history::{Deleted, History, Vacuumed};
pub use plan::{Action, Plan, Request, SpanState, SpanStatus, Status, Step, TablePlan, TableStatus, TimeRange};
pub use program::Program;
pub use project::{Environment, Project, Setting, Settings};
pub use run::{Event, Failure, Options, Report, TableReport, TableVerdict, Unjudged, Verdict};
pub use secrets::Secrets;
pub use sql::{Rows, split_statements};
pub use stop::Stop;
pub use table::{Commit, DeltaFile, DeltaSnapshot, LiveFile, ParquetEncoder, ParquetFile, PartitionValues};
pub use task::Task;
