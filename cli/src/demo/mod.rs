//! `demo`: a backfill, a corrupt day and its repair, through the same code as the other commands.

mod api;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use api::Api;
use chrono::NaiveDate;
use spanwise_engine::{Error, Request, Result};

use crate::arguments::Global;
use crate::commands::{run::execute, sql};
use crate::{Succeeded, output};

const PROJECT: &str = include_str!("spanwise.toml");
const BAD_DAY: &str = "2025-02-14";
const TOTALS: &str = "SELECT CAST(date_hour AS date) AS day, sum(num_donuts) AS donuts FROM hourly \
                      WHERE date_hour >= '2025-02-13' AND date_hour < '2025-02-16' GROUP BY 1 ORDER BY 1";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to make the project
    #[arg(id = "folder", value_name = "DIR", default_value = "donuts")]
    dir: PathBuf,
    /// Keep the API up afterwards, until interrupted
    #[arg(long)]
    serve: bool,
}

pub fn run(global: &Global, arguments: &Arguments) -> Result<Succeeded> {
    let api = Api::start()?;
    let dir = if global.dir == Path::new(".") { arguments.dir.clone() } else { global.dir.join(&arguments.dir) };
    make_project(&dir, api.port)?;
    let global = &Global { dir: dir.clone(), now: None, ..global.clone() };
    // With --json, standard output holds only the commands' results.
    let say = |text: &str| if global.json { output::note(text) } else { output::line(text) };
    let totals = || {
        say(&format!("\n$ spanwise sql \"{TOTALS}\""));
        sql::run(global, &sql::Arguments::of(TOTALS))
    };

    say(&format!("Made the project {}; its donut API is on 127.0.0.1:{}.", dir.display(), api.port));
    say(&format!(
        "\n1. Backfill February. At the source, {BAD_DAY} is corrupt: it has 100 times its donuts.\n\n$ spanwise run"
    ));
    api.corrupt(BAD_DAY.parse::<NaiveDate>().ok());
    if !execute(global, &Request::default(), true)? || !totals()? {
        return Ok(false);
    }

    say(&format!("\n2. The shop mends its records. Repair that one day.\n\n$ spanwise rebuild orders {BAD_DAY}"));
    api.corrupt(None);
    let (requests, before) = (api.take_requests(), data_files(&dir)?);
    let repair =
        Request { tables: vec!["orders".into()], spans: vec![BAD_DAY.into()], rebuild: true, ..Request::default() };
    if !execute(global, &repair, true)? || !totals()? {
        return Ok(false);
    }
    say(&format!(
        "\nThe backfill made {requests} requests and wrote {} files. The repair made {} and wrote:",
        before.len(),
        api.take_requests()
    ));
    data_files(&dir)?.difference(&before).for_each(|(file, _)| say(&format!("  {}", file.display())));

    say("\n3. Nothing is left to do.\n\n$ spanwise run");
    let succeeded = execute(global, &Request::default(), true)?;
    say(&format!("\nTry `spanwise -C {0} status` or `spanwise -C {0} sql`.", dir.display()));
    if arguments.serve {
        say("The API stays up until you press Ctrl-C.");
        loop {
            std::thread::park();
        }
    }
    Ok(succeeded)
}

/// Starts afresh in a folder that is new, empty, or an earlier demo that nobody has edited.
fn make_project(dir: &Path, port: u16) -> Result<()> {
    let without_port =
        |text: &str| text.lines().filter(|line| !line.starts_with("url = \"http://127.0.0.1:")).collect::<String>();
    let is_demo = fs::read_to_string(dir.join("spanwise.toml"))
        .is_ok_and(|text| without_port(&text) == without_port(PROJECT))
        && fs::read_to_string(dir.join("models/hourly.sql")).is_ok_and(|sql| sql == include_str!("hourly.sql"));
    if !is_demo && fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::usage(format!("{} has other files in it", dir.display()))
            .hint("name a new folder: spanwise demo DIR"));
    }
    let write = || {
        let tables =
            ["warehouse/orders", "warehouse/hourly", "warehouse/_exports/summary"].map(|table| dir.join(table));
        tables.iter().filter(|table| table.exists()).try_for_each(fs::remove_dir_all)?;
        fs::create_dir_all(dir.join("models"))?;
        fs::write(dir.join("models/hourly.sql"), include_str!("hourly.sql"))?;
        fs::write(dir.join("spanwise.toml"), PROJECT.replace("PORT", &port.to_string()))
    };
    write().map_err(|error| Error::io(format_args!("cannot write {}", dir.display()), error))
}

/// Each partition's and export's file, with the time it was written.
fn data_files(dir: &Path) -> Result<BTreeSet<(PathBuf, SystemTime)>> {
    let list = || -> io::Result<_> {
        let mut files = BTreeSet::new();
        for folder in ["warehouse/orders", "warehouse/hourly", "out"] {
            for entry in fs::read_dir(dir.join(folder))? {
                let entry = entry?;
                if entry.file_type()?.is_file() {
                    files.insert((Path::new(folder).join(entry.file_name()), entry.metadata()?.modified()?));
                }
            }
        }
        Ok(files)
    };
    list().map_err(|error| Error::io(format_args!("cannot list {}", dir.display()), error))
}
