//! `run` and `rebuild`.

use std::sync::Arc;

use spanwise_engine::{Failure, Report, Request, Result};

use crate::arguments::{Global, Range, Selection};
use crate::progress::Progress;
use crate::{Succeeded, output};

/// A table's further errors are only counted: they mostly have one cause.
const ERRORS_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Take what a source has now, although rows that it had before are gone
    #[arg(long)]
    allow_loss: bool,
}

#[derive(clap::Args)]
pub struct Rebuild {
    /// A table or an export
    table: String,
    /// Spans such as 2025-02-14; a month or a year stands for all of its spans
    #[arg(value_name = "SPAN")]
    spans: Vec<String>,
    /// Every span
    #[arg(long, conflicts_with_all = ["spans", "from", "through", "until"])]
    all: bool,
    #[command(flatten)]
    range: Range,
    /// Take what a source has now, although rows that it had before are gone
    #[arg(long)]
    allow_loss: bool,
}

impl From<Arguments> for Request {
    fn from(arguments: Arguments) -> Self {
        Self { allow_loss: arguments.allow_loss, ..arguments.selection.into() }
    }
}

pub fn run(global: &Global, arguments: Arguments) -> Result<Succeeded> {
    execute(global, &arguments.into(), true)
}

pub fn rebuild(global: &Global, Rebuild { table, spans, all, range, allow_loss }: Rebuild) -> Result<Succeeded> {
    execute(global, &Request { tables: vec![table], range: range.into(), spans, rebuild: true, allow_loss }, all)
}

pub fn execute(global: &Global, request: &Request, all_spans: bool) -> Result<Succeeded> {
    let (project, mut options) = global.open()?;
    project.check_request(request, all_spans)?;
    let progress = Arc::new(Progress::new(global.progress));
    let shown = progress.clone();
    options.on_event = Arc::new(move |event| shown.show(event));
    crate::signals::stop_on_signal(&options.stop)?;
    let report = project.run(request, &options);
    progress.clear();
    let report = report?;
    print_errors(&report);
    if global.json {
        output::json(&report)?;
    } else {
        print_summary(&report);
    }
    if report.stopped {
        output::note("Stopped. Finished spans are committed, and the next run does the rest.");
    }
    Ok(report.succeeded())
}

pub fn print_failures(failures: &[Failure]) {
    failures.iter().take(ERRORS_SHOWN).for_each(|failure| output::error(&failure.error));
    if failures.len() > ERRORS_SHOWN {
        output::note(format_args!("and {} more; --json lists them all", failures.len() - ERRORS_SHOWN));
    }
}

fn print_errors(report: &Report) {
    report.tables.iter().for_each(|(_, table)| print_failures(&table.failed));
    let failed: usize = report.tables.iter().map(|(_, table)| table.failed.len()).sum();
    let blocked = report.tables.iter().filter(|(_, table)| !table.blocked.is_empty());
    let blocked: String =
        blocked.map(|(name, table)| format!("; {name} {} is blocked", output::spans(&table.blocked))).collect();
    match failed {
        0 => {}
        1 => output::note(format_args!("The partition keeps its previous rows{blocked}.")),
        _ => output::note(format_args!("The partitions keep their previous rows{blocked}.")),
    }
}

fn print_summary(report: &Report) {
    let width = output::name_width(&report.tables);
    for (name, table) in &report.tables {
        let failed: Vec<_> = table.failed.iter().map(|failure| failure.span.clone()).collect();
        let rows = format!(", {}", output::count(table.rows, "row"));
        let lists = [
            ("built", &table.built, &*rows),
            ("unchanged", &table.unchanged, ""),
            ("kept", &table.kept, ""),
            ("removed", &table.removed, ""),
            ("failed", &failed, ""),
            ("blocked", &table.blocked, ""),
            ("waiting", &table.waiting, ""),
        ];
        let parts = lists.iter().filter(|(_, spans, _)| !spans.is_empty());
        let mut parts: Vec<_> =
            parts.map(|(word, spans, more)| format!("{word} {}{more}", output::spans(spans))).collect();
        if table.outside > 0 {
            parts.push(format!("left out {} outside the range", output::count(table.outside, "row")));
        }
        output::line(format_args!(
            "{name:width$}  {}",
            if parts.is_empty() {
                if report.stopped { "nothing built" } else { "up to date" }.into()
            } else {
                parts.join("; ")
            }
        ));
    }
}
