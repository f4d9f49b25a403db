use spanwise_engine::time::Every;
use spanwise_engine::{Result, SpanState, SpanStatus, TableStatus};

use crate::arguments::{Global, Selection};
use crate::{Succeeded, output};

const STATES: [(SpanState, char, &str); 5] = [
    (SpanState::Built, '#', "built"),
    (SpanState::Stale, '~', "stale"),
    (SpanState::Missing, '.', "missing"),
    (SpanState::Waiting, 'w', "waiting"),
    (SpanState::Failed, 'X', "failed"),
];
const REASONS_SHOWN: usize = 5;

pub fn run(global: &Global, selection: Selection) -> Result<Succeeded> {
    let (project, options) = global.open()?;
    let status = project.status(&selection.into(), &options)?;
    if global.json {
        return output::json(&status).map(|()| true);
    }
    status.tables.iter().for_each(|(name, table)| print_table(name, table));
    output::line(STATES.map(|(_, mark, word)| format!("{mark} {word}")).join("  "));
    Ok(true)
}

fn print_table(name: &str, table: &TableStatus) {
    let counts =
        STATES.iter().map(|(state, _, word)| (table.spans.iter().filter(|span| span.state == *state).count(), word));
    let counts: Vec<_> =
        counts.filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
    let counts = if counts.is_empty() { "no spans".into() } else { counts.join(", ") };
    let stored = if table.bytes > 0 { format!(", {}", output::bytes(table.bytes)) } else { String::new() };
    let failed = if table.error.is_some() { "failed; " } else { "" };
    output::line(format_args!("{name}: {failed}{counts}; {}{stored}", output::count(table.rows, "row")));
    print_calendar(table);
    let explained = table.spans.iter().filter(|span| matches!(span.state, SpanState::Failed | SpanState::Stale));
    let mut explained: Vec<_> = explained.collect();
    explained.sort_by_key(|span| span.state != SpanState::Failed);
    let reasons = explained.iter().take(REASONS_SHOWN).filter_map(|span| {
        span.reason.as_ref().map(|reason| {
            if span.state == SpanState::Failed { reason.clone() } else { format!("{}: {reason}", span.span) }
        })
    });
    table
        .error
        .iter()
        .cloned()
        .chain(reasons)
        .for_each(|reason| output::line(format_args!("  {}", reason.replace('\n', "\n  "))));
    output::line("");
}

/// A line for each day, month or year. Long stretches of lines in one state are folded.
fn print_calendar(table: &TableStatus) {
    let (label_length, first_place) = match table.every {
        Every::Hour => (10, 0),
        Every::Day => (7, 1),
        Every::Month => (4, 1),
        Every::Week | Every::Quarter | Every::Year => (4, usize::MAX),
        Every::Whole => return,
    };
    let label = |span: &SpanStatus| span.span.chars().take(label_length).collect::<String>();
    let lines: Vec<&[SpanStatus]> = table.spans.chunk_by(|a, b| label(a) == label(b)).collect();
    let is_uniform = |line: &[SpanStatus], state| line.iter().all(|span| span.state == state);
    let print = |line: &[SpanStatus]| {
        let place =
            line[0].span.get(label_length + 1..label_length + 3).and_then(|digits| digits.parse::<usize>().ok());
        let marks: String = line
            .iter()
            .filter_map(|span| STATES.iter().find(|(state, ..)| *state == span.state))
            .map(|(_, mark, _)| mark)
            .collect();
        output::line(format_args!(
            "  {}  {}{marks}",
            label(&line[0]),
            " ".repeat(place.unwrap_or(0).saturating_sub(first_place))
        ));
    };
    for stretch in lines.chunk_by(|a, b| is_uniform(a, a[0].state) && is_uniform(b, a[0].state)) {
        if let [first, _, _, _, .., last] = stretch {
            print(first);
            output::line(format_args!("  {:>label_length$}  ({} more like these)", ":", stretch.len() - 2));
            print(last);
        } else {
            stretch.iter().for_each(|line| print(line));
        }
    }
}
