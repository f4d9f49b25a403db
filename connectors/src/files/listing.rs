//! Lists the files that a pattern matches, on a disk or in a cloud.

use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rayon::prelude::*;
use spanwise_engine::connector::Piece;
use spanwise_engine::store::{Location, Objects};
use spanwise_engine::{Error, Result};

use super::pattern::Pattern;
use super::tables;

/// File systems stamp changes with a clock that ticks this slowly.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Each match in one folder below the pattern's base, with what its template fields stand for.
/// `None` if a disk has no such folder.
pub(super) fn list(base: &Location, folder: &str, pattern: &Pattern) -> Result<Option<Vec<(String, Piece)>>> {
    if let Some(name) = pattern.plain_name() {
        refuse_folder(base, &pattern.base, name)?;
    }
    match base {
        Location::Cloud(objects) => in_cloud(objects, folder, pattern).map(Some),
        Location::Local(root) => match on_disk(root, folder, pattern) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            listed => listed
                .map(Some)
                .map_err(|error| Error::io(format_args!("cannot list {}", root.join(folder).display()), error)),
        },
    }
}

/// Fails if the path, which is `name` below `base`, is that of a folder.
fn refuse_folder(base: &Location, shown: &str, name: &str) -> Result<()> {
    let is_folder = match base {
        Location::Local(root) => root.join(name).is_dir(),
        Location::Cloud(objects) => objects.walk(name)?.iter().any(|(id, _)| id != name),
    };
    if !is_folder {
        return Ok(());
    }
    let files = if name.is_empty() { "**".into() } else { format!("{name}/**") };
    tables::refuse(base, shown, std::iter::once(&*files))?;
    Err(Error::data(format!("{shown}{name} is a folder"))
        .at("spanwise.toml")
        .hint(format!("name its files: path = \"{shown}{files}\"")))
}

fn in_cloud(objects: &Objects, folder: &str, pattern: &Pattern) -> Result<Vec<(String, Piece)>> {
    let all = objects.walk(folder)?;
    let matches = all.iter().filter(|(id, _)| !id.split('/').any(|name| pattern.skips(name)));
    let pieces = matches.filter_map(|(id, file)| {
        let arrived = file.last_modified.timestamp_micros();
        let version = file.e_tag.clone().unwrap_or_else(|| format!("@{arrived:x}"));
        Some((pattern.key_of(id)?, Piece { id: id.clone(), version, bytes: file.size, arrived: Some(arrived) }))
    });
    let pieces: Vec<_> = pieces.collect();
    tables::refuse_listed(objects, all.iter().map(|(id, _)| &**id), pieces.iter().map(|(_, piece)| &*piece.id))?;
    Ok(pieces)
}

fn on_disk(root: &Path, folder: &str, pattern: &Pattern) -> io::Result<Vec<(String, Piece)>> {
    let mut entries = Vec::new();
    walk(&root.join(folder), folder, pattern, &mut entries)?;
    let matches = entries.into_par_iter().with_min_len(256).filter_map(|(id, entry)| {
        let key = pattern.key_of(&id)?;
        match entry.metadata().and_then(|own| if own.is_symlink() { fs::metadata(entry.path()) } else { Ok(own) }) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            metadata => Some(metadata.map(|metadata| (changed_at(&metadata), (key, piece(id, &metadata))))),
        }
    });
    let (changes, pieces): (Vec<Duration>, Vec<_>) = matches.collect::<io::Result<Vec<_>>>()?.into_iter().unzip();
    // A second edit within the same tick would keep the version, so reading starts after the tick.
    let (newest, now) =
        (changes.into_iter().max().unwrap_or_default(), std::time::UNIX_EPOCH.elapsed().unwrap_or_default());
    std::thread::sleep((newest + CLOCK_TICK).saturating_sub(now).min(CLOCK_TICK));
    Ok(pieces)
}

/// Finds the entries that may match, each with its path below the base.
fn walk(folder: &Path, prefix: &str, pattern: &Pattern, found: &mut Vec<(String, DirEntry)>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if pattern.skips(&name) {
            continue;
        }
        let kind = entry.file_type()?;
        if !(kind.is_dir() || (kind.is_symlink() && entry.path().is_dir())) {
            found.push((format!("{prefix}{name}"), entry));
        } else if pattern.may_be_in(&format!("{prefix}{name}")) {
            match walk(&entry.path(), &format!("{prefix}{name}/"), pattern, found) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                walked => walked?,
            }
        }
    }
    Ok(())
}

fn changed_at(metadata: &Metadata) -> Duration {
    Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

fn modified_at(metadata: &Metadata) -> i64 {
    metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec())
}

/// Tools that restore a file's modification time cannot restore the time of its last change.
pub(super) fn version(metadata: &Metadata) -> String {
    format!("{:x}-{:x}", modified_at(metadata), changed_at(metadata).as_nanos() as u64)
}

fn piece(id: String, metadata: &Metadata) -> Piece {
    Piece {
        id,
        version: version(metadata),
        bytes: metadata.len(),
        arrived: Some(modified_at(metadata).div_euclid(1000)),
    }
}
