//! Runs jobs and commits their results.
//!
//! A run is a series of *passes*, usually one. A pass plans against the stored tables, runs the
//! pending jobs, and swaps their results in, upstream first. Three things leave work for another pass:
//! a source whose columns turned out other than its models were planned for, a model whose rows turned
//! out to lie beyond the time of its inputs, and a commit that another run got ahead of.

mod accept;
mod checks;
mod commit;
mod compute;
mod confine;
mod conform;
mod export;
mod gather;
mod ingest;
mod intake;
mod job;
mod keep;
mod keyed;
mod load;
mod naming;
mod order;
mod owned;
mod publish;
mod report;
mod resplit;
mod same_rows;
mod sample;
mod scatter;
mod schedule;
mod spill;
mod split;
mod verify;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use checks::Checker;
use commit::Pass;
pub(crate) use keyed::owner_of;
pub(crate) use order::Workbench;
pub(crate) use owned::Owned;
use parking_lot::Mutex;
pub(crate) use publish::origin_of;
pub use report::{Failure, Report, TableReport};
pub(crate) use report::{Ledger, by_name};
pub(crate) use same_rows::{Owner, with_same_rows};
pub use verify::{TableVerdict, Unjudged, Verdict};

use crate::cluster::Cluster;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::{Graph, Request};
use crate::project::Project;
use crate::stop::Stop;

/// Query planning recurses deeply.
pub(crate) const STACK_BYTES: usize = 16 << 20;
/// Of runs that race for a span, one wins each pass, and a long split takes a pass for each commit.
/// This is far more than either needs.
const MAX_PASSES: usize = 10_000;
/// How often a run starts over on files that changed while it read them.
const MAX_RELISTINGS: usize = 2;

type OnEvent = dyn Fn(Event<&str>) + Send + Sync;

#[derive(Clone)]
pub struct Options {
    /// The time that the command takes it to be, in microseconds since 1970.
    pub now: i64,
    pub jobs: NonZeroUsize,
    /// The bytes that the command may use; by default, three quarters of the machine's or its cgroup's.
    pub memory: usize,
    /// How long a run works before it commits what it has.
    pub commit_every: Duration,
    pub stop: Stop,
    /// Called from any thread; it must return quickly.
    pub on_event: Arc<OnEvent>,
    /// Where jobs and queries run, if not here.
    pub cluster: Option<Arc<dyn Cluster>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event<Text = String> {
    /// This many of a table's spans are about to be looked at. A later pass may plan it again.
    Planned {
        table: Text,
        spans: usize,
    },
    /// One of them is done with.
    Settled {
        table: Text,
    },
    Warning(Text),
}

impl From<Event<&str>> for Event {
    fn from(event: Event<&str>) -> Self {
        match event {
            Event::Planned { table, spans } => Self::Planned { table: table.into(), spans },
            Event::Settled { table } => Self::Settled { table: table.into() },
            Event::Warning(warning) => Self::Warning(warning.into()),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            now: chrono::Utc::now().timestamp_micros(),
            jobs: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            memory: crate::budget::default_memory(),
            stop: Stop::default(),
            commit_every: Duration::from_secs(30),
            on_event: Arc::new(|_| {}),
            cluster: None,
        }
    }
}

impl Project {
    /// Brings what `request` selects up to date. Jobs that fail are in the report, not in the error.
    pub fn run(&self, request: &Request, options: &Options) -> Result<Report> {
        let options = &Options { on_event: self.warning_once(options.on_event.clone()), ..options.clone() };
        let pool = pool(options)?;
        let mut ledger = Ledger::new(self);
        let mut relistings = 0..MAX_RELISTINGS;
        let pass = || {
            let planned = pool.install(|| {
                let mut graph = Graph::open_to_run(self, request, options)?;
                if graph.commit_amendments(&mut ledger)? || graph.resplit(&mut ledger)? {
                    return Ok(None);
                }
                graph.assess_with_samples(&ledger)?;
                Ok::<_, Error>((options.stop.is_requested() || !graph.load(&mut ledger)).then_some(graph))
            });
            let report = planned?.map_or(Ok(None), |graph| Pass::new(graph, &mut ledger, &pool).run())?;
            let may_retry = report.as_ref().is_some_and(|report| !report.stopped) && relistings.next().is_some();
            Ok(report.filter(|_| !(may_retry && ledger.pardon_changed_inputs())))
        };
        self.store.prepare().and_then(|()| until_uncontended(pass)).map_err(|error| self.hide_secrets(error))
    }

    /// Passes on only the first of the warnings that start with the same line, since each file may give one.
    fn warning_once(&self, on_event: Arc<OnEvent>) -> Arc<OnEvent> {
        let secrets = self.secrets.clone();
        let shown = Mutex::new(BTreeSet::new());
        Arc::new(move |event| match event {
            Event::Warning(warning) if shown.lock().insert(warning.lines().next().map(String::from)) => {
                on_event(Event::Warning(&secrets.hide_in(warning)));
            }
            Event::Warning(_) => {}
            event => on_event(event),
        })
    }

    pub(crate) fn in_pool<T: Send>(&self, options: &Options, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        pool(options)?.install(work).map_err(|error| self.hide_secrets(error))
    }
}

/// Repeats an attempt that gives `None` when it has to decide again.
pub(crate) fn until_uncontended<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let outcome = (0..MAX_PASSES).find_map(|_| attempt().transpose());
    outcome.unwrap_or_else(|| {
        Err(Error::new(ErrorKind::Io, "other runs keep changing the same tables").hint("try again once they are done"))
    })
}

fn pool(options: &Options) -> Result<rayon::ThreadPool> {
    let stop = options.stop.clone();
    rayon::ThreadPoolBuilder::new()
        .num_threads(options.workers())
        .stack_size(STACK_BYTES)
        .thread_name(|n| format!("spanwise-{n}"))
        .start_handler(move |_| stop.govern_this_thread())
        .build()
        .map_err(|error| Error::io("cannot start threads", error))
}
