//! Runs and rebuilds. Those that users submit run in turn, beside the schedule's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spanwise_engine::time::{SECOND, Zone};
use spanwise_engine::{Error, Event, Report, Request, Result, Stop, TimeRange};

use crate::Server;

pub(crate) const MOST_QUEUED: usize = 1000;
const ENDED_KEPT: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Submission {
    command: Command,
    table: Option<String>,
    #[serde(default)]
    spans: Vec<String>,
    from: Option<String>,
    through: Option<String>,
    until: Option<String>,
    #[serde(default)]
    pub all: bool,
    #[serde(default)]
    allow_loss: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Command {
    #[default]
    Run,
    Rebuild,
}

impl Submission {
    pub fn request(&self) -> Result<Request> {
        let Self { command, table, spans, from, through, until, all, allow_loss } = self.clone();
        let (rebuild, range) = (command == Command::Rebuild, TimeRange { from, through, until });
        if table.is_none() && (rebuild || !spans.is_empty()) {
            return Err(Error::usage("`table` is missing"));
        } else if all && !(spans.is_empty() && range.is_unbounded()) {
            return Err(Error::usage("give `all`, or spans or a range, not both"));
        }
        Ok(Request { tables: Vec::from_iter(table), range, spans, rebuild, allow_loss })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl State {
    fn name(self) -> &'static str {
        ["queued", "running", "succeeded", "failed", "cancelled"][self as usize]
    }
}

pub(crate) struct Job {
    pub id: String,
    submission: Submission,
    is_scheduled: bool,
    stop: Stop,
    record: Mutex<Record>,
}

struct Record {
    state: State,
    /// When it was submitted, started and ended.
    times: [Option<i64>; 3],
    /// For each table: the spans that are done with, and all that it looks at.
    progress: BTreeMap<String, (usize, usize)>,
    warnings: BTreeSet<String>,
    outcome: Option<Result<Arc<Report>>>,
}

impl Job {
    fn state(&self) -> State {
        self.record.lock().state
    }

    fn note(&self, event: Event<&str>) {
        let mut record = self.record.lock();
        match event {
            Event::Planned { table, spans } => record.progress.extend([(table.into(), (0, spans))]),
            Event::Settled { table } => record.progress.get_mut(table).into_iter().for_each(|(done, _)| *done += 1),
            Event::Warning(warning) => record.warnings.extend([warning.into()]),
        }
    }

    pub fn describe(&self, with_report: bool) -> impl Serialize + use<'_> {
        #[derive(Serialize)]
        struct Described<'a> {
            #[serde(flatten)]
            submission: &'a Submission,
            #[serde(flatten)]
            rest: Value,
            /// Not a `Value`, which would sort its tables by name.
            report: Option<Arc<Report>>,
        }
        let Record { state, times, progress, warnings, outcome } = &*self.record.lock();
        let [submitted, started, ended] = times.map(|time| time.map(|time| Zone::utc().show(time)));
        let progress: BTreeMap<_, _> =
            progress.iter().map(|(table, (done, total))| (table, json!({"done": done, "total": total}))).collect();
        let (report, error) =
            (outcome.as_ref().and_then(|own| own.as_ref().ok()), outcome.as_ref().and_then(first_error));
        let rest = json!({
            "id": self.id, "state": state.name(), "scheduled": self.is_scheduled,
            "submitted_at": submitted, "started_at": started, "ended_at": ended,
            "progress": progress, "warnings": warnings, "error": error,
        });
        Described { submission: &self.submission, rest, report: report.filter(|_| with_report).cloned() }
    }
}

fn first_error(outcome: &Result<Arc<Report>>) -> Option<&Error> {
    match outcome {
        Ok(report) => report.tables.iter().find_map(|(_, table)| Some(&table.failed.first()?.error)),
        Err(error) => Some(error),
    }
}

#[derive(Default)]
pub(crate) struct Jobs {
    /// The oldest comes first.
    all: Mutex<VecDeque<Arc<Job>>>,
    submitted: Condvar,
}

impl Jobs {
    pub fn newest_first(&self) -> Vec<Arc<Job>> {
        self.all.lock().iter().rev().cloned().collect()
    }

    pub fn find(&self, id: &str) -> Option<Arc<Job>> {
        self.all.lock().iter().rfind(|job| job.id == id).cloned()
    }
}

impl Server {
    /// `None` if the queue is full.
    pub(crate) fn submit(&self, submission: Submission, is_scheduled: bool) -> Option<Arc<Job>> {
        let mut all = self.jobs.all.lock();
        let has_ended = |job: &Arc<Job>| !matches!(job.state(), State::Queued | State::Running);
        let ended = all.iter().filter(|job| has_ended(job)).count();
        if all.len() - ended > MOST_QUEUED && !is_scheduled {
            return None;
        } else if let Some(oldest) = all.iter().position(has_ended).filter(|_| ended >= ENDED_KEPT) {
            all.remove(oldest);
        }
        let (progress, warnings, outcome) = Default::default();
        let record = Mutex::new(Record {
            state: State::Queued,
            times: [Some(self.now()), None, None],
            progress,
            warnings,
            outcome,
        });
        let (id, stop) = (uuid::Uuid::new_v4().simple().to_string(), self.settings.options.stop.child());
        all.push_back(Arc::new(Job { id, submission, is_scheduled, stop, record }));
        self.jobs.submitted.notify_one();
        all.back().cloned()
    }

    pub(crate) fn cancel(&self, job: &Job) {
        job.stop.request();
        let mut record = job.record.lock();
        if record.state == State::Queued {
            (record.state, record.times[2]) = (State::Cancelled, Some(self.now()));
            self.count(State::Cancelled, None);
        }
    }

    pub(crate) fn run_submitted(&self) {
        while !self.settings.options.stop.is_requested() {
            let mut all = self.jobs.all.lock();
            match all.iter().find(|job| !job.is_scheduled && job.state() == State::Queued).cloned() {
                Some(job) => parking_lot::MutexGuard::unlocked(&mut all, || self.run(&job)),
                None => self.jobs.submitted.wait_for(&mut all, Duration::from_millis(100)).timed_out(),
            };
        }
    }

    /// Returns whether it failed.
    pub(crate) fn run(&self, job: &Arc<Job>) -> bool {
        match &mut *job.record.lock() {
            record if record.state == State::Queued => {
                (record.state, record.times[1]) = (State::Running, Some(self.now()))
            }
            _ => return false,
        }
        let outcome = self.open().and_then(|(project, mut options)| {
            let noted = job.clone();
            (options.stop, options.on_event) =
                (job.stop.clone(), Arc::new(move |event: Event<&str>| noted.note(event)));
            Arc::new(project).submit(job.submission.request()?, &options).wait().map(Arc::new)
        });
        let state = match &outcome {
            Ok(report) if report.succeeded() => State::Succeeded,
            _ if job.stop.is_requested() => State::Cancelled,
            _ => State::Failed,
        };
        self.count(state, outcome.as_deref().ok());
        let why = first_error(&outcome).map(|error| format!(": {error}")).unwrap_or_default();
        (self.settings.log)(&format!(
            "{} job {} {}{why}",
            Zone::utc().show(self.now() / SECOND * SECOND),
            job.id,
            state.name()
        ));
        let mut record = job.record.lock();
        (record.state, record.times[2], record.outcome) = (state, Some(self.now()), Some(outcome));
        state == State::Failed
    }

    fn count(&self, state: State, report: Option<&Report>) {
        self.metrics.add("jobs_total", &[("state", state.name())], 1);
        if state == State::Succeeded {
            self.metrics.set("last_success_timestamp_seconds", &[], (self.now() / SECOND) as u64);
        }
        for (name, table) in report.iter().flat_map(|report| &report.tables) {
            self.metrics.add("rows_built_total", &[("table", name)], table.rows);
            for (outcome, spans) in
                [("built", table.built.len()), ("unchanged", table.unchanged.len()), ("failed", table.failed.len())]
            {
                self.metrics.add("spans_total", &[("table", name), ("outcome", outcome)], spans as u64);
            }
        }
    }

    pub(crate) fn metrics_text(&self) -> String {
        for state in [State::Queued, State::Running] {
            let count = self.jobs.all.lock().iter().filter(|job| job.state() == state).count();
            self.metrics.set("jobs", &[("state", state.name())], count as u64);
        }
        self.metrics.text()
    }
}
