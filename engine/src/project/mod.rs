//! A project: its file, checked once into definitions that the rest of the engine can trust.

mod brief;
mod checks;
mod definition;
mod entry;
mod order;
mod reads;
mod settings;
mod source;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub(crate) use brief::Brief;
pub(crate) use checks::Checks;
use datafusion::logical_expr::ScalarUDF;
pub(crate) use definition::{ARRIVED_AT, ExportRole, FILE, Keying, Layout, ModelRole, Role, SourceRole, Table};
use parking_lot::Mutex;
pub(crate) use reads::Reads;
use settings::PROJECT_FILE;
pub use settings::{Environment, Setting, Settings};

use crate::connector::Connectors;
use crate::error::{Error, ErrorKind, Result, nearest, quote};
use crate::secrets::Secrets;
use crate::store::{Location, Store};
use crate::time::Zone;

/// A checked project and its warehouse. Every command is a method of it.
pub struct Project {
    /// Each after the tables that it reads.
    pub(crate) tables: Vec<Table>,
    pub(crate) zone: Zone,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) secrets: Secrets,
    pub(crate) functions: Vec<ScalarUDF>,
    written: Brief,
}

impl Project {
    /// Opens the project in `dir`, reading `${NAME}` from the process's environment.
    pub fn open(dir: impl AsRef<Path>, connectors: &Connectors) -> Result<Self> {
        let file = dir.as_ref().join(PROJECT_FILE);
        let text = std::fs::read_to_string(&file).map_err(|error| {
            Error::io(format_args!("cannot read {}", file.display()), error)
                .with_kind(ErrorKind::Project)
                .hint("start a project with `spanwise init`, or name its folder with -C")
        })?;
        Self::parse(&text, dir, connectors, settings::process_environment())
    }

    /// Checks the text of a project file whose paths are relative to `dir`.
    pub fn parse(text: &str, dir: impl AsRef<Path>, connectors: &Connectors, environment: Environment) -> Result<Self> {
        let dir = std::path::absolute(dir).map_err(|error| Error::io("cannot find the project's folder", error))?;
        let settings = Settings::parse(text.trim_start_matches('\u{feff}'))?;
        Self::check(settings, &dir, &|file| std::fs::read_to_string(dir.join(file)), connectors, environment)
    }

    fn check(
        mut settings: Settings,
        dir: &Path,
        read: order::ReadFile,
        connectors: &Connectors,
        environment: Environment,
    ) -> Result<Self> {
        let (secrets, files) = (Secrets::default(), Mutex::new(BTreeMap::new()));
        let read = |file: &str| read(file).inspect(|text| files.lock().extend([(file.to_owned(), text.clone())]));
        let seen = secrets.clone();
        let environment: Environment =
            Arc::new(move |name| environment(name).inspect(|value| seen.add_variable(name, value)));
        settings.bind(&environment, &secrets);
        let load = || {
            settings.allow(&[&["warehouse", "timezone", "sources", "models", "exports"]])?;
            let zone = settings.read("timezone", |zone| zone.parse(Zone::parse))?.unwrap_or_else(Zone::utc);
            let warehouse = settings.read("warehouse", |path| path.parse(|path| Location::parse(path, dir)))?;
            let store = warehouse.unwrap_or_else(|| Location::Local(dir.join("warehouse"))).into_store();
            let mut tables = Vec::new();
            for entry in order::entries(&settings, &read)? {
                let table = entry.check(&entry::Surroundings {
                    dir,
                    zone: &zone,
                    connectors,
                    store: &store,
                    earlier: &tables,
                })?;
                tables.push(table);
            }
            let written = Brief { dir: dir.into(), settings, files: std::mem::take(&mut files.lock()) };
            Ok(Self { tables, zone, store, secrets: secrets.clone(), functions: connectors.functions.clone(), written })
        };
        load().map_err(|error| secrets.hide(error))
    }

    /// Keeps the warehouse in `store`, whatever the project file says.
    pub fn with_store(mut self, store: Arc<dyn Store>) -> Self {
        for index in 0..self.tables.len() {
            if let Some(source) = self.tables[index].source().and_then(|source| source.shows_bad_rows_of) {
                self.tables[index] = source::bad_rows_table(source, &self.tables, &store);
            }
        }
        self.store = store;
        self
    }

    /// The zone of times that name none.
    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// The next time after `now` at which a span of some table closes.
    pub fn next_close(&self, now: i64) -> Option<i64> {
        let next = |table: &Table| {
            let end = table.calendar().span_at(now.max(table.start.unwrap_or(now))).end;
            (!table.calendar().is_whole() && table.end.is_none_or(|last| end <= last)).then_some(end)
        };
        self.tables.iter().filter_map(next).min()
    }

    pub(crate) fn find(&self, name: &str) -> Result<usize> {
        let names = || self.tables.iter().map(|table| table.name.as_str());
        names().position(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| unknown_table(name, names()))
    }

    /// Takes credentials and the values of environment variables out of an error that is about to leave the engine.
    pub(crate) fn hide_secrets(&self, error: Error) -> Error {
        self.secrets.hide(error)
    }
}

fn unknown_table<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let error = Error::usage(format!("there is no table {}", quote(name)));
    match nearest(name, known) {
        Some(nearest) => error.hint(format!("the nearest is `{nearest}`")),
        None => error.hint("add a [sources.NAME] entry to spanwise.toml"),
    }
}
