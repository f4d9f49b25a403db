//! Keeps the files of a Delta, Iceberg or Hudi table from being read as loose Parquet.
//!
//! Such a folder also holds files that were replaced or never committed. Only its metadata tells which are live.

use std::collections::BTreeSet;
use std::path::Path;

use rayon::prelude::*;
use spanwise_engine::store::{Disk, Location, Objects, Store};
use spanwise_engine::{Error, Result};

use crate::formats::Format;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Delta,
    Hudi,
    Iceberg,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Delta, Self::Hudi, Self::Iceberg];

    fn metadata_folder(self) -> &'static str {
        match self {
            Self::Delta => "_delta_log",
            Self::Hudi => ".hoodie",
            Self::Iceberg => "metadata",
        }
    }

    /// Whether a file in the metadata folder shows that there is a table.
    fn is_shown_by(self, name: &str) -> bool {
        let is_numbered = name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
        self != Self::Iceberg || (is_numbered && name.contains(".metadata.json"))
    }

    /// Of the table whose folder this is.
    fn of(folder: &dyn Store, kinds: &[Self]) -> Option<Self> {
        // A folder above the project's may be closed to it.
        let names = |kind: Self| folder.list(kind.metadata_folder(), "").unwrap_or_default();
        kinds.iter().copied().find(|kind| names(*kind).iter().any(|name| kind.is_shown_by(name)))
    }

    pub fn on_disk(folder: &Path) -> Option<Self> {
        Self::of(&Disk::new(folder.to_owned()), &Self::ALL)
    }

    pub fn refusal(self, folder: &str) -> Error {
        let folder = Some(folder.trim_end_matches('/')).filter(|folder| !folder.is_empty()).unwrap_or(".");
        let read_elsewhere = "export its rows to Parquet with a program that reads such tables";
        let (name, hint) = match self {
            Self::Delta => ("a Delta", format!("set path = {folder:?} and format = \"delta\"")),
            Self::Hudi => ("a Hudi", read_elsewhere.into()),
            Self::Iceberg => ("an Iceberg", read_elsewhere.into()),
        };
        Error::data(format!("{folder} is {name} table, so not all of its files hold live rows")).hint(hint)
    }
}

/// Trino gives its files no extension.
fn may_be_parquet(path: &str) -> bool {
    Path::new(path).extension().is_none() || Format::of_file(path) == Some(Format::Parquet)
}

/// Each folder on the way to a file, ending in `/`.
fn folders_to(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[..=slash])
}

/// Fails if a table holds any of these files. Their paths are below `base`, which the project writes as `shown`.
/// In a cloud it asks only about the folders that they all share; `refuse_listed` sees to the others.
pub(super) fn refuse<'a>(base: &Location, shown: &str, files: impl Iterator<Item = &'a str>) -> Result<()> {
    let files: Vec<&str> = files.filter(|file| may_be_parquet(file)).collect();
    let Some(first) = files.first() else { return Ok(()) };
    let found = match base {
        Location::Local(root) => {
            let below = BTreeSet::from_iter(files.iter().flat_map(|file| folders_to(file)));
            let below = below.into_iter().map(|folder| (root.join(folder), format!("{shown}{folder}")));
            let written = Path::new(shown).ancestors().zip(root.ancestors());
            let written = written.map(|(shown, folder)| (folder.to_owned(), shown.display().to_string()));
            // The path may lead through a link, or start within the table.
            let real = root.canonicalize().unwrap_or_default();
            let real = real.ancestors().map(|folder| (folder.to_owned(), folder.display().to_string()));
            let folders: Vec<_> = below.chain(written).chain(real).collect();
            folders.into_par_iter().with_min_len(256).find_map_first(|(path, name)| Some((Kind::on_disk(&path)?, name)))
        }
        Location::Cloud(objects) => {
            let shared = folders_to(first).take_while(|folder| files.iter().all(|file| file.starts_with(folder)));
            let folders = objects.ancestors_of(shared.last().unwrap_or_default());
            let ask = |folder: &Objects| {
                // A bucket may have a huge `metadata` folder of its own, so it is listed only beside Iceberg's `data`.
                let url = folder.describe("");
                let is_in_data = folders[0].describe("").starts_with(&format!("{url}data/"));
                Some((Kind::of(folder, if is_in_data { &Kind::ALL } else { &[Kind::Delta, Kind::Hudi] })?, url))
            };
            std::thread::scope(|threads| {
                let asked: Vec<_> = folders.iter().map(|folder| threads.spawn(move || ask(folder))).collect();
                asked.into_iter().find_map(|answer| answer.join().ok().flatten())
            })
        }
    };
    found.map_or(Ok(()), |(kind, folder)| Err(kind.refusal(&folder)))
}

/// Fails if a cloud's listing of `all` files shows a table that holds one of those that `matched`.
pub(super) fn refuse_listed<'a>(
    objects: &Objects,
    all: impl Iterator<Item = &'a str>,
    matched: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let table_of = |path: &'a str| {
        let (folder, name) = path.rsplit_once('/')?;
        let (table, metadata) = folder.split_at(folder.rfind('/').map_or(0, |slash| slash + 1));
        let kind = Kind::ALL.into_iter().find(|kind| kind.metadata_folder() == metadata && kind.is_shown_by(name))?;
        Some((table, kind))
    };
    let tables: foldhash::HashMap<&str, Kind> = all.filter_map(table_of).collect();
    let mut folders = matched
        .filter(|file| !tables.is_empty() && may_be_parquet(file))
        .flat_map(|file| std::iter::once("").chain(folders_to(file)));
    let found = folders.find_map(|folder| Some(tables.get(folder)?.refusal(&objects.describe(folder))));
    found.map_or(Ok(()), Err)
}
