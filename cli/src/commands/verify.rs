use spanwise_engine::{Result, TableVerdict, Unjudged};

use crate::arguments::{Global, Selection};
use crate::{Succeeded, output};

pub fn run(global: &Global, selection: Selection) -> Result<Succeeded> {
    let (project, options) = global.open()?;
    let verdict = project.verify(&selection.into(), &options)?;
    for (_, table) in &verdict.tables {
        super::run::print_failures(&table.failed);
    }
    if global.json {
        output::json(&verdict)?;
    }
    let width = output::name_width(&verdict.tables);
    for (name, table) in verdict.tables.iter().filter(|_| !global.json) {
        print_table(&format!("{name:width$}"), table);
    }
    Ok(verdict.succeeded())
}

fn print_table(name: &str, table: &TableVerdict) {
    let keys = |spans: &[Unjudged]| output::spans(&spans.iter().map(|span| span.span.clone()).collect::<Vec<_>>());
    let wrong: Vec<_> = table.failed.iter().map(|failure| failure.span.clone()).collect();
    let wrong = if wrong.is_empty() { String::new() } else { format!("; wrong: {}", output::spans(&wrong)) };
    output::line(format_args!("{name}  verified {}{wrong}", output::count(table.verified, "span")));
    for alike in table.unjudged.chunk_by(|a, b| a.reason == b.reason) {
        output::line(format_args!("  cannot judge {}: {}", keys(alike), alike[0].reason));
    }
}
