use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use spanwise_connectors::database::{self, Proposal};
use spanwise_connectors::files;
use spanwise_engine::{Error, Project, Result};

use crate::arguments::Global;
use crate::{Succeeded, output};

const STARTER: &str = r#"# warehouse = "warehouse"
# timezone = "UTC"

# [sources.orders]
# type = "files"
# path = "data/{{ ds }}.csv"
# time = "order_time"
# every = "day"

# [models.hourly]
# time = "hour"
# sql = "SELECT date_trunc('hour', order_time) AS hour, count(*) AS orders FROM orders GROUP BY 1"
"#;

#[derive(clap::Args)]
pub struct Arguments {
    /// A data file, a folder of them or a database's URL; or a new folder for the project
    path: Option<PathBuf>,
}

pub fn run(global: &Global, Arguments { path }: &Arguments) -> Result<Succeeded> {
    let is_data =
        |path: &PathBuf| path.is_file() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some());
    let data = path.iter().flat_map(|path| [global.dir.join(path), path.clone()]).find(is_data);
    if let Some(url) = path.as_ref().map(|path| path.to_string_lossy())
        && let Some(scheme) = scheme(&url).filter(|_| data.is_none() || url.contains("://"))
    {
        // No message repeats the URL, which may hold a password.
        let Proposal { entries, variable } = database::propose(&global.dir, &url)?.ok_or_else(|| {
            Error::usage(format!("`init` cannot look into a URL that starts with {scheme}:")).hint(
                "it takes local files, postgres:// and mysql://; for other sources, run it alone and edit spanwise.toml",
            )
        })?;
        return write(global, &global.dir, Some(entries), variable);
    }
    let dir = match (path, &data) {
        (Some(path), None) if path.extension().is_some() => {
            return Err(Error::usage(format!("there is no file {}", path.display())));
        }
        (Some(path), None) => global.dir.join(path),
        _ => global.dir.clone(),
    };
    create(&dir)?;
    write(global, &dir, data.map(|data| files::propose(&dir, &data)).transpose()?, None)
}

/// What comes before the colon, if the text looks like a URL.
fn scheme(text: &str) -> Option<&str> {
    let (scheme, _) = text.trim().split_once(':')?;
    let is_plain = scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
    (is_plain && (text.contains("://") || scheme.starts_with(char::is_alphabetic))).then_some(scheme)
}

fn create(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).map_err(|error| Error::io(format_args!("cannot create {}", dir.display()), error))
}

/// Starts the project in `dir`, or adds to it. The `entry` may read a password from `variable`.
fn write(global: &Global, dir: &Path, entry: Option<String>, variable: Option<String>) -> Result<Succeeded> {
    let file = dir.join("spanwise.toml");
    let cannot_write = |error| Error::io(format_args!("cannot write {}", file.display()), error);
    let existing = file.exists().then(|| fs::read_to_string(&file)).transpose().map_err(cannot_write)?;
    let text = match (&existing, &entry) {
        (Some(_), None) => {
            return Err(Error::usage(format!("{} exists already", file.display()))
                .hint("name data files to add a source to it"));
        }
        (Some(existing), Some(entry)) => format!("{existing}\n{entry}"),
        (None, entry) => entry.as_deref().unwrap_or(STARTER).into(),
    };
    let to_be_set = variable.clone();
    let environment =
        move |name: &str| std::env::var(name).ok().or_else(|| (to_be_set.as_deref() == Some(name)).then(String::new));
    Project::parse(&text, dir, &spanwise_connectors::all(), Arc::new(environment))
        .map_err(|error| error.about("the source cannot be added"))?;
    create(dir)?;
    fs::write(&file, text).map_err(cannot_write)?;
    if global.json {
        let written = serde_json::json!({"project": file, "entry": entry, "password_variable": variable});
        return output::json(&written).map(|()| true);
    }
    let Some(entry) = entry else {
        output::line(format_args!("Wrote {}. Describe a source in it, then `spanwise run`.", file.display()));
        return Ok(true);
    };
    output::line(format_args!("Wrote this to {}:\n\n{entry}", file.display()));
    if let Some(variable) = variable {
        output::line(format_args!("The password is not in the file. Keep it in {variable}, spelled as in a URL."));
    }
    output::line(format_args!("Load it with `spanwise run`."));
    Ok(true)
}
