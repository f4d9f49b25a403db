use std::fs;
use std::path::PathBuf;

use spanwise_connectors::files::propose;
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
    /// A data file or a folder of them; or a new folder for the project
    path: Option<PathBuf>,
}

pub fn run(global: &Global, Arguments { path }: &Arguments) -> Result<Succeeded> {
    let is_data =
        |path: &PathBuf| path.is_file() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some());
    let data = path.iter().flat_map(|path| [global.dir.join(path), path.clone()]).find(is_data);
    let dir = match (path, &data) {
        (Some(path), None) if path.extension().is_some() => {
            return Err(Error::usage(format!("there is no file {}", path.display())));
        }
        (Some(path), None) => global.dir.join(path),
        _ => global.dir.clone(),
    };
    let file = dir.join("spanwise.toml");
    let cannot_write = |error| Error::io(format_args!("cannot write {}", file.display()), error);
    fs::create_dir_all(&dir).map_err(cannot_write)?;
    let existing = file.exists().then(|| fs::read_to_string(&file)).transpose().map_err(cannot_write)?;
    let entry = data.map(|data| propose(&dir, &data)).transpose()?;
    let text = match (&existing, &entry) {
        (Some(_), None) => {
            return Err(Error::usage(format!("{} exists already", file.display()))
                .hint("name data files to add a source to it"));
        }
        (Some(existing), Some(entry)) => format!("{existing}\n{entry}"),
        (None, entry) => entry.as_deref().unwrap_or(STARTER).into(),
    };
    Project::parse(&text, &dir, &spanwise_connectors::all(), std::sync::Arc::new(|name| std::env::var(name).ok()))
        .map_err(|error| error.about("the source cannot be added"))?;
    fs::write(&file, text).map_err(cannot_write)?;
    if global.json {
        return output::json(&serde_json::json!({"project": file, "entry": entry})).map(|()| true);
    }
    match entry {
        Some(entry) => {
            output::line(format_args!("Wrote this to {}:\n\n{entry}\nLoad it with `spanwise run`.", file.display()))
        }
        None => output::line(format_args!("Wrote {}. Describe a source in it, then `spanwise run`.", file.display())),
    }
    Ok(true)
}
