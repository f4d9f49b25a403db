//! The files of a Delta log: which there are, what each entry says, and adding one.

use std::collections::BTreeSet;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::delta::{APP_ID, Summary, checksum};
use super::snapshot::{damaged, required};
use crate::error::{Error, Result};
use crate::store::Store;

pub(super) const LAST_CHECKPOINT: &str = "_last_checkpoint";
/// Opening a table reads this much of its last entry, and checks the entry if that is all of it.
const HEAD_BYTES: u64 = 128 << 10;

/// A past commit of a table.
#[derive(Debug, Serialize)]
pub struct Commit {
    pub version: u64,
    /// In microseconds since 1970.
    #[serde(serialize_with = "crate::time::as_text")]
    pub time: i64,
    /// Spanwise's command, or the operation of another program.
    pub command: String,
    pub foreign: bool,
    /// How many spans got other rows, and the first and last of them.
    pub spans: u64,
    pub range: Option<(String, String)>,
    /// The rows in those spans after the commit, and before it.
    pub rows: u64,
    pub rows_before: u64,
}

/// The parts of an action that Spanwise reads.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    commit_info: Option<Info>,
    txn: Option<Txn>,
    remove: Option<File>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    timestamp: i64,
    operation: String,
    spanwise: Option<Summary>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Txn {
    app_id: String,
    version: i64,
}

#[derive(Deserialize)]
struct File {
    path: String,
}

/// What one entry says.
#[derive(Default)]
pub(super) struct Record {
    info: Info,
    /// `None` if another program wrote it.
    pub root_id: Option<u64>,
    pub removed: Vec<String>,
}

impl Record {
    /// Of an entry that Spanwise wrote, only the first lines are read unless `whole`.
    pub fn read(store: &dyn Store, folder: &str, version: u64, whole: bool) -> Result<Self> {
        let path = entry_path(folder, version);
        let bytes = required(store, &path, (!whole).then_some(HEAD_BYTES))?;
        let is_cut = !whole && bytes.len() as u64 == HEAD_BYTES;
        match Self::parse(&bytes, is_cut, whole) {
            Err(_) if is_cut => Self::read(store, folder, version, true),
            record => record.map_err(|why| damaged(store, &path, why)),
        }
    }

    pub fn parse(bytes: &[u8], is_cut: bool, whole: bool) -> Result<Self, &'static str> {
        const NO_ENTRY: &str = "it is not a Delta log entry";
        let mut record = Self::default();
        let mut lines = bytes.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).peekable();
        let first = lines.peek().ok_or(NO_ENTRY)?.len();
        for line in lines {
            let line: Line = serde_json::from_slice(line).map_err(|_| NO_ENTRY)?;
            if let Some(info) = line.commit_info {
                let rest = bytes.get(first + 1..).unwrap_or_default();
                if !is_cut && info.spanwise.as_ref().is_some_and(|summary| summary.checksum != checksum(rest)) {
                    return Err("its checksum is wrong");
                }
                record.info = info;
            }
            if let Some(txn) = line.txn.filter(|txn| txn.app_id == APP_ID && record.info.spanwise.is_some()) {
                record.root_id = Some(txn.version as u64);
                if !whole {
                    return Ok(record);
                }
            }
            record.removed.extend(line.remove.map(|file| percent_decode_str(&file.path).decode_utf8_lossy().into()));
        }
        if is_cut { Err(NO_ENTRY) } else { Ok(record) }
    }
}

pub(super) fn log_folder(folder: &str) -> String {
    format!("{folder}/_delta_log")
}

pub(super) fn entry_path(folder: &str, version: u64) -> String {
    format!("{folder}/_delta_log/{version:020}.json")
}

/// The version that a file of the log belongs to.
pub(super) fn version_of(name: &str) -> Option<u64> {
    name.split_once('.').filter(|(digits, _)| digits.len() == 20)?.0.parse().ok()
}

/// The root that a log entry names, or `None` if another program wrote the entry.
pub(super) fn root_named_by(store: &dyn Store, folder: &str, version: u64) -> Result<Option<u64>> {
    Ok(Record::read(store, folder, version, false)?.root_id)
}

/// Writes an entry unless its version is taken. After an error, it may or may not be there.
pub(super) fn append(store: &dyn Store, folder: &str, version: u64, entry: Vec<u8>, root_id: u64) -> Result<bool> {
    let path = entry_path(folder, version);
    for pause in [10, 100, 1000, 0] {
        let created = match store.create(&path, entry.clone()) {
            Ok(true) => return Ok(true),
            other => other,
        };
        // A refusal or an error does not prove that the entry is not ours: a reply may have been lost.
        match (root_named_by(store, folder, version), created) {
            (Ok(named), _) if named == Some(root_id) => return store.sync(&[path]).map(|()| true),
            (Ok(_), _) => return Ok(false),
            (Err(_), Err(error)) => return Err(error),
            (Err(error), _) if pause == 0 => return Err(error),
            // S3 also refuses a write while another to the same name is under way, which may yet fail.
            _ => std::thread::sleep(Duration::from_millis(pause)),
        }
    }
    unreachable!("the last attempt returns")
}

/// A listing of a table's log.
pub(crate) struct Log<'a> {
    store: &'a dyn Store,
    folder: &'a str,
    pub(super) names: Vec<String>,
    entries: BTreeSet<u64>,
    pub(super) checkpoints: BTreeSet<u64>,
}

impl<'a> Log<'a> {
    pub fn whole(store: &'a dyn Store, folder: &'a str) -> Result<Self> {
        Self::list(store, folder, None)
    }

    /// From the last checkpoint on, so that it is short however long the log is.
    pub(super) fn tail(store: &'a dyn Store, folder: &'a str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Hint {
            version: u64,
        }
        let hint = store.get(&format!("{}/{LAST_CHECKPOINT}", log_folder(folder)), None)?;
        let hint = hint.and_then(|bytes| serde_json::from_slice::<Hint>(&bytes).ok());
        match Self::list(store, folder, hint.as_ref().map(|hint| hint.version))? {
            log if hint.is_some() && log.checkpoints.is_empty() => Self::whole(store, folder),
            log => Ok(log),
        }
    }

    fn list(store: &'a dyn Store, folder: &'a str, from: Option<u64>) -> Result<Self> {
        let names = store.list(&log_folder(folder), &from.map(|from| format!("{from:020}")).unwrap_or_default())?;
        let versions = |is_kind: fn(&str) -> bool| {
            names.iter().filter_map(|name| version_of(name).filter(|_| is_kind(&name[20..]))).collect()
        };
        let (entries, checkpoints) = (versions(|end| end == ".json"), versions(|end| end.starts_with(".checkpoint.")));
        Ok(Self { store, folder, names, entries, checkpoints })
    }

    pub fn latest(&self) -> Option<u64> {
        self.entries.last().max(self.checkpoints.last()).copied()
    }

    /// The latest version, if every entry that other readers need for it is there.
    pub(super) fn unbroken(&self) -> Result<Option<u64>> {
        let first = self.checkpoints.last().map_or(0, |checkpoint| checkpoint + 1);
        // A listing can miss an entry that was added while it ran.
        for version in (first..self.latest().unwrap_or(0)).filter(|version| !self.entries.contains(version)) {
            required(self.store, &entry_path(self.folder, version), Some(1))?;
        }
        Ok(self.latest())
    }

    /// The versions that still have their entries, oldest first.
    pub fn versions(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.entries.iter().copied()
    }

    pub fn commit(&self, version: u64) -> Result<Commit> {
        let Info { timestamp, operation, spanwise } = Record::read(self.store, self.folder, version, false)?.info;
        let foreign = spanwise.is_none();
        let Summary { command, spans, range, added, removed, .. } =
            spanwise.unwrap_or(Summary { command: operation, ..Summary::default() });
        let time = timestamp.saturating_mul(1000);
        Ok(Commit { version, time, command, foreign, spans, range, rows: added, rows_before: removed })
    }

    /// The version that was current at a time, unless the log begins after it.
    pub fn version_at(&self, time: i64) -> Result<Option<u64>> {
        let (versions, mut failure): (Vec<u64>, Option<Error>) = (self.versions().collect(), None);
        let earlier = versions.partition_point(|version| {
            self.commit(*version).map_err(|error| failure = Some(error)).is_ok_and(|commit| commit.time <= time)
        });
        failure.map_or(Ok(versions[..earlier].last().copied()), Err)
    }
}
