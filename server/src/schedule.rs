//! Runs the project at the start, which catches up, and then whenever a span closes.

use std::time::Duration;

use spanwise_engine::time::{MINUTE, SECOND};

use crate::Server;
use crate::jobs::Submission;

const FIRST_RETRY: i64 = 2 * SECOND;
const LONGEST_RETRY: i64 = 15 * MINUTE;
/// The clock is read again this often, since a machine may be suspended.
const TICK: Duration = Duration::from_millis(100);

impl Server {
    pub(crate) fn keep_schedule(&self) {
        let (stop, mut retry) = (&self.settings.options.stop, FIRST_RETRY);
        while self.settings.has_schedule && !stop.is_requested() {
            let started = self.now();
            let failed = self.submit(Submission::default(), true).is_some_and(|job| self.run(&job));
            let pause = (self.settings.poll.as_micros() as i64).min(if failed { retry } else { i64::MAX });
            retry = if failed { LONGEST_RETRY.min(2 * retry) } else { FIRST_RETRY };
            // Counted from the start, so that a span that closed during the run is not missed.
            let close = self.open().ok().and_then(|(project, _)| project.next_close(started));
            let next = (self.now() + pause).min(close.unwrap_or(i64::MAX));
            self.metrics.set("next_run_timestamp_seconds", &[], (next / SECOND) as u64);
            while self.now() < next && !stop.is_requested() {
                std::thread::sleep(TICK);
            }
        }
    }
}
