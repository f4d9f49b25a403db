//! A project as it is sent to a cluster's executors: as written, so that each `${NAME}` is read from their
//! own environment, and without the settings of whatever they do not run.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::TABLE_KEYS;
use super::settings::process_environment;
use super::{Project, Settings};
use crate::connector::{Connectors, Input, Listing, Piece, Source};
use crate::error::{Error, Result};
use crate::time::Span;

const ELSEWHERE: &str = "elsewhere";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Brief {
    pub(super) dir: PathBuf,
    pub(super) settings: Settings,
    /// The models' SQL, by path.
    pub(super) files: BTreeMap<String, String>,
}

impl Project {
    pub(crate) fn brief(&self) -> Brief {
        let mut brief = self.written.clone();
        brief.settings.retain(|section| section != "exports");
        for table in self.tables.iter().filter(|table| !table.is_portable() && table.lake(&[]).is_none()) {
            if let Some(entry) = brief.settings.table_mut("sources").and_then(|sources| sources.table_mut(&table.name))
            {
                entry.retain(|key| TABLE_KEYS.contains(&key) || ["by", "bad_rows"].contains(&key));
                entry.push_text("type", ELSEWHERE);
            }
        }
        brief
    }
}

impl Brief {
    pub fn open(self, connectors: Connectors) -> Result<Project> {
        let connectors = Connectors { is_executor: true, ..connectors }
            .source(ELSEWHERE, &[], |settings, _| Ok(Arc::new(Elsewhere { is_loose: settings.get("by").is_some() })));
        let read = |file: &str| self.files.get(file).cloned().ok_or(io::ErrorKind::NotFound.into());
        Project::check(self.settings, &self.dir, &read, &connectors, process_environment())
    }
}

/// A source of which executors read only the stored rows.
struct Elsewhere {
    is_loose: bool,
}

impl Source for Elsewhere {
    fn list(&self, _: Span) -> Result<Listing> {
        Ok(Listing::Unknown)
    }

    fn is_loose(&self) -> bool {
        self.is_loose
    }

    fn fetch(&self, _: Span, _: &[Piece]) -> Result<Box<dyn Input>> {
        Err(Error::usage("only the submitter fetches this source"))
    }

    fn origin(&self) -> String {
        ELSEWHERE.into()
    }
}
