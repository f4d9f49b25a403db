use spanwise_engine::Result;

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
        let wrong: Vec<_> = table.failed.iter().map(|failure| failure.span.clone()).collect();
        let wrong = if wrong.is_empty() { String::new() } else { format!("; wrong: {}", output::spans(&wrong)) };
        output::line(format_args!("{name:width$}  verified {}{wrong}", output::count(table.verified, "span")));
    }
    Ok(verdict.succeeded())
}
