use spanwise_engine::Result;

use crate::arguments::Global;
use crate::{Succeeded, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The model
    table: String,
}

pub fn run(global: &Global, Arguments { table }: &Arguments) -> Result<Succeeded> {
    let (project, options) = global.open()?;
    let accepted = project.accept(table, &options)?;
    if global.json {
        output::json(&serde_json::json!({"tables": {table: {"accepted": accepted}}}))?;
    } else if accepted.is_empty() {
        output::line(format_args!("{table}  has no span that was built under another definition"));
    } else {
        output::line(format_args!("{table}  accepted {}", output::spans(&accepted)));
    }
    Ok(true)
}
