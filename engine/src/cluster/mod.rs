//! What it takes to run jobs and queries on other machines, apart from how they get there.
//!
//! Both travel as DataFusion plans with an [`Errand`] at their leaves. A [`Cluster`] runs such a plan
//! wherever a [`Workshop`] is in the session's configuration. Executors read and write the warehouse
//! themselves, with their own credentials; only the submitter commits.

mod errand;
mod workshop;

use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
pub use errand::Errand;
pub(crate) use errand::Header;
use futures::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use workshop::Workshop;

use crate::error::{Details, Error, Result};
use crate::project::{Brief, Project};
use crate::sql::Reading;
pub use crate::sql::{Barrier, functions};
use crate::table::unique_id;
use crate::time::Zone;

/// All processes of a cluster must have the same.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub trait Cluster: Send + Sync {
    /// How many jobs its executors can run at once, as of now.
    fn cores(&self) -> usize;

    /// Runs a plan whose SQL is in `zone`. The future is polled on a tokio runtime.
    fn execute(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        zone: &Zone,
    ) -> BoxFuture<'static, Result<SendableRecordBatchStream>>;
}

/// What all items of an errand share.
#[derive(Serialize, Deserialize)]
pub(crate) struct Mandate {
    pub id: u64,
    pub brief: Brief,
    /// Without it, each item is a chain of jobs.
    pub reading: Option<Reading>,
}

impl Mandate {
    pub fn new(project: &Project, reading: Option<Reading>) -> Self {
        Self { id: unique_id(), brief: project.brief(), reading }
    }

    /// A file that is in the warehouse while the submitter waits for jobs. An executor that does not see
    /// it has another warehouse, or is too late.
    pub fn beacon(id: u64) -> String {
        format!("{BEACONS}/{id:016x}")
    }
}

pub(crate) const BEACONS: &str = "_cluster";

pub(crate) fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::io("cannot encode a message", error))
}

pub(crate) fn decode<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| Error::io("cannot decode a message", error).hint(SAME_BUILD))
}

const SAME_BUILD: &str = "run the same version of Spanwise on every machine of a cluster";

/// Refuses a peer of another version.
pub fn check_version(peer: &str, version: &str) -> Result<()> {
    match version {
        VERSION => Ok(()),
        _ => Err(Error::usage(format!("{peer} runs Spanwise {version}, and this is {VERSION}")).hint(SAME_BUILD)),
    }
}

const ERROR_MARK: &str = "spanwise-error:";

/// An error as one word, which can be found again in whatever a scheduler wraps around it.
pub fn wrap_error(error: Error) -> Result<String> {
    Ok(format!("{ERROR_MARK}{}", utf8_percent_encode(&encode(&Details::from(error))?, NON_ALPHANUMERIC)))
}

pub fn unwrap_error(text: &str) -> Option<Error> {
    let word = text.split_once(ERROR_MARK)?.1.split(|c: char| c != '%' && !c.is_ascii_alphanumeric()).next()?;
    decode::<Details>(&Vec::from_iter(percent_decode_str(word))).ok().map(Error::from)
}
