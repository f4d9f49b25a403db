//! A table's past: `log`, `rollback` and `vacuum`.

use rayon::prelude::*;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::project::{Project, Table};
use crate::run::{Options, by_name, until_uncontended};
use crate::table::{self, Commit, Failures, Log};
use crate::time::Period;

#[derive(Debug, Serialize)]
pub struct History {
    /// The newest commit comes first.
    #[serde(serialize_with = "by_name")]
    pub tables: Vec<(String, Vec<Commit>)>,
}

#[derive(Debug, Serialize)]
pub struct Vacuumed {
    #[serde(serialize_with = "by_name")]
    pub tables: Vec<(String, Deleted)>,
}

#[derive(Debug, Serialize)]
pub struct Deleted {
    /// Relative to the warehouse.
    pub files: Vec<String>,
    pub bytes: u64,
}

impl Project {
    /// These tables, or all of them.
    fn named(&self, names: &[String]) -> Result<Vec<&Table>> {
        match names {
            [] => Ok(self.tables.iter().collect()),
            _ => names.iter().map(|name| Ok(&self.tables[self.find(name)?])).collect(),
        }
    }

    /// The last `limit` commits of each table.
    pub fn log(&self, tables: &[String], limit: usize, options: &Options) -> Result<History> {
        let commits = |table: &Table| {
            let folder = table.folder();
            let log = Log::whole(&*self.store, &folder)?;
            let versions: Vec<u64> = log.versions().rev().take(limit).collect();
            Ok((table.name.clone(), versions.par_iter().map(|version| log.commit(*version)).collect::<Result<_>>()?))
        };
        self.in_pool(options, || {
            Ok(History { tables: self.named(tables)?.into_iter().map(commits).collect::<Result<_>>()? })
        })
    }

    /// Gives a table the rows, receipts, columns and cursor of an earlier version, in a new commit,
    /// whose version it returns. Whatever read the rows in between goes stale.
    pub fn rollback(&self, table: &str, version: u64, options: &Options) -> Result<u64> {
        self.in_pool(options, || {
            let table = &self.tables[self.find(table)?];
            self.store.prepare()?;
            if table.export().is_some() {
                return Err(Error::usage(format!(
                    "{} is an export, whose destination cannot be rolled back",
                    table.name
                ))
                .hint("roll back the table that it exports, and run"));
            }
            let version = until_uncontended(|| table::restore(&*self.store, &table.folder(), version))?;
            Failures::default().write(&*self.store, &table.folder())?;
            Ok(version)
        })
    }

    /// Deletes the files that nothing needs, sparing any that were written or replaced within `keep`.
    pub fn vacuum(&self, tables: &[String], keep: Period, dry_run: bool, options: &Options) -> Result<Vacuumed> {
        let before = keep.before(options.now, &self.zone);
        let sweep = |table: &Table| {
            let files = until_uncontended(|| table::vacuum(&*self.store, &table.folder(), before, dry_run))?;
            let bytes = files.iter().map(|file| file.size).sum();
            Ok((table.name.clone(), Deleted { files: files.into_iter().map(|file| file.path).collect(), bytes }))
        };
        self.in_pool(options, || {
            if !dry_run {
                self.store.prepare()?;
            }
            Ok(Vacuumed { tables: self.named(tables)?.into_iter().map(sweep).collect::<Result<_>>()? })
        })
    }
}
