//! An executor's side of an errand.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result as PlanResult;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;

use super::errand::{Header, message};
use super::{Errand, Mandate, decode, encode};
use crate::connector::Connectors;
use crate::error::{Details, Error, Result};
use crate::run::{Options, STACK_BYTES, Workbench};
use crate::sql::Reading;
use crate::stop::Stop;
use crate::table::Batches;

/// The projects of this many runs and scans are kept open.
const KEPT_OPEN: usize = 16;

pub struct Workshop {
    connectors: fn() -> Connectors,
    options: Options,
    open: Mutex<VecDeque<(Arc<str>, Arc<Opened>)>>,
}

struct Opened {
    id: u64,
    bench: Workbench,
    reading: Option<Reading>,
}

struct StopOnDrop(Stop);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}

impl Workshop {
    /// `options` say how many jobs share how much memory.
    pub fn new(connectors: fn() -> Connectors, options: Options) -> Self {
        Self { connectors, options, open: Mutex::default() }
    }

    /// Jobs and reads block, so they get a thread of their own.
    pub(super) fn perform(
        self: Arc<Self>,
        header: Arc<Header>,
        items: RecordBatch,
    ) -> impl Stream<Item = PlanResult<RecordBatch>> + Send {
        let ((sender, mut batches), stop) = (tokio::sync::mpsc::channel(2), Stop::default());
        let guard = StopOnDrop(stop.clone());
        let work = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            stop.govern_this_thread();
            let rows = |item| self.rows(&header, item).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
            Errand::texts(&items).flat_map(rows).all(|batch| sender.blocking_send(batch.map_err(Into::into)).is_ok())
        });
        // Without this, a thread that panicked would pass for the end of the rows.
        let verdict = async move {
            let _guard = guard;
            let ended =
                work.map_err(|error| Error::io("cannot start a thread", error)).map(std::thread::JoinHandle::join);
            ended
                .and_then(|joined| joined.map_err(|_| Error::data("internal error: a panic")))
                .err()
                .map(|error| Err(error.into()))
        };
        futures::stream::poll_fn(move |context| batches.poll_recv(context))
            .chain(futures::stream::once(verdict).filter_map(std::future::ready))
    }

    fn rows(&self, header: &Header, item: &str) -> Result<Batches> {
        let opened = self.open(&header.mandate).map_err(|error| error.about("on an executor"));
        if let Ok(Opened { bench, reading: Some(reading), .. }) = opened.as_deref() {
            return reading.read(&bench.project, item, header.schema.clone());
        } else if header.schema != Errand::messages()? {
            opened.clone()?;
        }
        // A job's failure is an answer: as an error of the plan it would lose its parts.
        let outcomes = opened.and_then(|opened| opened.bench.run_chain(opened.id, item, self.options.share()));
        Ok(Box::new(std::iter::once(Ok(message(&encode(&outcomes.map_err(Details::from))?)?))))
    }

    fn open(&self, mandate: &Arc<str>) -> Result<Arc<Opened>> {
        let mut open = self.open.lock();
        if let Some((_, opened)) = open.iter().find(|(known, _)| known == mandate) {
            return Ok(opened.clone());
        }
        let Mandate { id, brief, reading } = decode(mandate.as_bytes())?;
        let opened = Arc::new(Opened { id, bench: Workbench::new(brief.open((self.connectors)())?), reading });
        open.push_front((mandate.clone(), opened.clone()));
        open.truncate(KEPT_OPEN);
        Ok(opened)
    }
}
