use spanwise_engine::time::Period;
use spanwise_engine::{ErrorKind, Result};

use crate::arguments::Global;
use crate::{Succeeded, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// Tables or exports [default: all]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Spare whatever was written or replaced within this time
    #[arg(long, value_name = "DURATION", default_value = "7 days")]
    keep: String,
    /// List the files, and delete none
    #[arg(long)]
    dry_run: bool,
}

pub fn run(global: &Global, Arguments { tables, keep, dry_run }: &Arguments) -> Result<Succeeded> {
    let (project, options) = global.open()?;
    let keep = if keep == "0" { Ok(Period::default()) } else { Period::parse(keep) };
    let keep = keep.map_err(|error| error.about("--keep").with_kind(ErrorKind::Usage))?;
    let vacuumed = project.vacuum(tables, keep, *dry_run, &options)?;
    if global.json {
        return output::json(&vacuumed).map(|()| true);
    }
    let (width, verb) = (output::name_width(&vacuumed.tables), if *dry_run { "would delete" } else { "deleted" });
    for (name, deleted) in &vacuumed.tables {
        output::line(match deleted.files.len() {
            0 => format!("{name:width$}  nothing to delete"),
            files => {
                format!("{name:width$}  {verb} {}, {}", output::count(files, "file"), output::bytes(deleted.bytes))
            }
        });
        deleted.files.iter().filter(|_| *dry_run).for_each(|path| output::line(format_args!("  {path}")));
    }
    Ok(true)
}
