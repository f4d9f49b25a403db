use spanwise_engine::{Action, Plan, Result};

use crate::arguments::Global;
use crate::{Succeeded, output};

pub fn run(global: &Global, arguments: super::run::Arguments) -> Result<Succeeded> {
    let (project, options) = global.open()?;
    let plan = project.plan(&arguments.into(), &options)?;
    if global.json {
        output::json(&plan)?;
    } else {
        print(&plan);
    }
    Ok(plan.tables.iter().all(|(_, table)| table.steps.iter().all(|step| step.action != Action::Fail)))
}

pub fn print(plan: &Plan) {
    for (name, table) in &plan.tables {
        output::line(format_args!("{name}: {} up to date", output::count(table.fresh, "span")));
        for step in &table.steps {
            let action = match step.action {
                Action::Build => "build",
                Action::Check => "build if its input changes:",
                Action::Split => "split files among spans",
                Action::Sync => "sync",
                Action::Keep => "keep",
                Action::Validate => "check the stored rows of",
                Action::Remove => "remove",
                Action::Wait => "wait with",
                Action::Block => "cannot build",
                Action::Fail => "fail",
            };
            let reads = if step.bytes > 0 { format!(", reading {}", output::bytes(step.bytes)) } else { String::new() };
            let others = if step.spans.len() > 1 && !matches!(step.action, Action::Wait | Action::Validate) {
                "the first: "
            } else {
                ""
            };
            output::line(format_args!(
                "  {}{reads}\n    {others}{}",
                format!("{action} {}", output::spans(&step.spans)).trim_end(),
                step.reason.replace('\n', "\n    ")
            ));
        }
    }
}
