use spanwise_engine::{Commit, Result};

use crate::arguments::Global;
use crate::{Succeeded, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// Tables or exports [default: all]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// How many commits of each to show, newest first
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
    limit: usize,
}

pub fn run(global: &Global, Arguments { tables, limit }: &Arguments) -> Result<Succeeded> {
    let (project, options) = global.open()?;
    let history = project.log(tables, *limit, &options)?;
    if global.json {
        return output::json(&history).map(|()| true);
    }
    for (name, commits) in &history.tables {
        output::line(format_args!("{name}{}", if commits.is_empty() { ": no commits" } else { "" }));
        for commit in commits {
            let time = project.zone().show(commit.time);
            output::line(format_args!("{:>6}  {time}  {:8}  {}", commit.version, commit.command, change(commit)));
        }
    }
    Ok(true)
}

fn change(commit: &Commit) -> String {
    let spans = match (&commit.range, commit.spans) {
        _ if commit.foreign => return "by another program".into(),
        (None, _) => return "no rows changed".into(),
        (Some((only, _)), 1) => only.clone(),
        (Some((first, last)), spans) => format!("{} ({first} .. {last})", output::count(spans, "span")),
    };
    format!("{spans}: {}, before {}", output::count(commit.rows, "row"), indicatif::HumanCount(commit.rows_before))
}
