use serde_json::json;
use spanwise_engine::{Request, Result};

use crate::arguments::Global;
use crate::{Succeeded, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A source or a model
    table: String,
    /// The version to go back to, as `log` shows it
    #[arg(long, value_name = "VERSION")]
    to: u64,
}

pub fn run(global: &Global, Arguments { table, to }: &Arguments) -> Result<Succeeded> {
    let (project, options) = global.open()?;
    let version = project.rollback(table, *to, &options)?;
    // The rollback stands whether or not the next run can be planned.
    let mut next = project.plan(&Request::default(), &options);
    next.iter_mut().for_each(|plan| plan.tables.retain(|(_, table)| !table.steps.is_empty()));
    if global.json {
        output::json(
            &json!({"tables": {table: {"restored": to, "version": version}}, "next_run": next.as_ref().ok()}),
        )?;
    } else {
        output::line(format_args!("{table}  rolled back to version {to}, as version {version}"));
    }
    match &next {
        Err(error) => output::note(format_args!("warning: the next run cannot be planned: {error}")),
        Ok(_) if global.json => {}
        Ok(plan) if plan.tables.is_empty() => output::line("The next run has nothing to do."),
        Ok(plan) => {
            output::line("The next run will do this:");
            super::plan::print(plan);
        }
    }
    Ok(true)
}
