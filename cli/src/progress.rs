//! Progress bars and warnings, on standard error. Bars are drawn only on a terminal; elsewhere
//! `--progress` prints lines.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use spanwise_engine::Event;

use crate::output;

#[derive(Default)]
pub struct Progress {
    screen: MultiProgress,
    bars: Mutex<HashMap<String, ProgressBar>>,
    warned: Mutex<HashSet<String>>,
    lines: Option<Mutex<HashMap<String, Tally>>>,
}

struct Tally {
    done: usize,
    spans: usize,
    printed: Instant,
}

impl Progress {
    pub fn new(prints_lines: bool) -> Self {
        Self { lines: prints_lines.then(Mutex::default), ..Self::default() }
    }

    pub fn show(&self, event: Event<&str>) {
        match event {
            Event::Warning(warning) if self.warned.lock().insert(warning.into()) => {
                self.screen.suspend(|| output::note(format_args!("warning: {warning}")));
            }
            _ if self.screen.is_hidden() => self.lines.iter().for_each(|lines| print_line(&mut lines.lock(), event)),
            Event::Planned { table, spans } => {
                let mut bars = self.bars.lock();
                let bar = bars.entry(table.into()).or_insert_with(|| self.add_bar(table));
                bar.set_length(spans as u64);
                bar.reset();
            }
            Event::Settled { table } => self.bars.lock().get(table).into_iter().for_each(|bar| bar.inc(1)),
            Event::Warning(_) => {}
        }
    }

    fn add_bar(&self, table: &str) -> ProgressBar {
        let style = ProgressStyle::with_template("{prefix:>16} {bar:40} {human_pos}/{human_len} spans, {eta} left");
        let bar = self.screen.add(ProgressBar::new(0).with_prefix(table.to_owned()));
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.enable_steady_tick(Duration::from_millis(200));
        bar
    }

    pub fn clear(&self) {
        self.bars.lock().drain().for_each(|(_, bar)| bar.finish_and_clear());
    }
}

fn print_line(tallies: &mut HashMap<String, Tally>, event: Event<&str>) {
    match event {
        Event::Planned { table, spans } => {
            tallies.extend([(table.into(), Tally { done: 0, spans, printed: Instant::now() })])
        }
        Event::Settled { table } if let Some(tally) = tallies.get_mut(table) => {
            tally.done += 1;
            if tally.done == tally.spans || tally.printed.elapsed() >= Duration::from_secs(1) {
                tally.printed = Instant::now();
                output::note(format_args!("{table}: {} of {}", tally.done, output::count(tally.spans, "span")));
            }
        }
        _ => {}
    }
}
