//! Opens and reads the files that a listing found, each in the version that was listed.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use spanwise_engine::connector::{Input, Intake, Piece};
use spanwise_engine::store::{Blob, Location};
use spanwise_engine::{Error, Result};

use super::listing;
use super::watch::{Checksum, Watch};
use crate::formats::{Dialect, Format, Section, unknown_format};

/// A smaller file is not worth cutting into sections.
const DIVISIBLE_BYTES: u64 = 8 << 20;
/// A cloud's files that were downloaded for their checksums wait for their loading, up to this size in all.
const DOWNLOADED_BYTES: u64 = 64 << 20;

/// Where the pieces lie, and how to read them.
pub(super) struct Folder {
    pub location: Location,
    pub shown: String,
    pub dialect: Dialect,
    pub is_executor: bool,
    pub downloaded: Mutex<Downloaded>,
}

#[derive(Default)]
pub(super) struct Downloaded {
    /// By id and version.
    files: HashMap<(String, String), Blob>,
    bytes: u64,
}

impl Downloaded {
    fn keep(&mut self, piece: &Piece, blob: Blob) {
        if self.bytes + blob.size() > DOWNLOADED_BYTES {
            *self = Self::default();
        }
        self.bytes += blob.size();
        self.files.insert((piece.id.clone(), piece.version.clone()), blob);
    }

    fn take(&mut self, piece: &Piece) -> Option<Blob> {
        self.files.remove(&(piece.id.clone(), piece.version.clone())).inspect(|blob| self.bytes -= blob.size())
    }
}

impl Folder {
    pub fn name(&self, piece: &Piece) -> String {
        format!("{}{}", self.shown, piece.id)
    }

    pub fn is_in_cloud(&self) -> bool {
        matches!(self.location, Location::Cloud(_))
    }

    /// Reading it fails once it is no longer the version that was listed.
    pub fn open(&self, piece: &Piece, checksum: Option<Arc<Checksum>>) -> Result<Blob> {
        let (blob, opened) = match &self.location {
            Location::Cloud(objects) => {
                let tag = Some(piece.version.clone()).filter(|version| !version.starts_with('@'));
                let downloaded = self.downloaded.lock().take(piece);
                (downloaded.map_or_else(|| objects.open_listed(&piece.id, piece.bytes, tag), Ok)?, None)
            }
            Location::Local(root) => {
                let (file, metadata) = self.open_on_disk(root, piece)?;
                (Blob::part_of(file.clone(), 0..metadata.len()), Some((file, metadata)))
            }
        };
        if blob.size() != piece.bytes {
            return Err(Error::changed_while_read(&self.name(piece)));
        }
        Ok(blob.watched_by(Arc::new(Watch { opened, checksum })))
    }

    fn open_on_disk(&self, root: &Path, piece: &Piece) -> Result<(Arc<File>, Metadata)> {
        let opened = File::open(root.join(&piece.id)).and_then(|file| Ok((file.metadata()?, file)));
        match opened {
            Ok((metadata, file)) if listing::version(&metadata) == piece.version => Ok((Arc::new(file), metadata)),
            Err(error) if self.is_executor || error.kind() != io::ErrorKind::NotFound => {
                Err(self.unreadable(piece, error))
            }
            _ if self.is_executor => {
                Err(Error::data(format!("the executor has another {} than the submitter listed", self.name(piece)))
                    .hint("keep source files in a cloud or on a shared disk; if it just changed, run again"))
            }
            _ => Err(Error::changed_while_read(&self.name(piece))),
        }
    }

    fn unreadable(&self, piece: &Piece, error: io::Error) -> Error {
        self.true_cause(piece, Error::io(format_args!("cannot read {}", self.name(piece)), error))
    }

    /// A format's reader takes a file that changed under it for a damaged one.
    fn true_cause(&self, piece: &Piece, error: Error) -> Error {
        if error.is_changed_input() { Error::changed_while_read(&self.name(piece)) } else { error }
    }

    pub fn checksum(&self, piece: &Piece) -> Result<u64> {
        let checksum = Checksum::new(piece.bytes);
        let blob = self.open(piece, None)?;
        checksum.complete(&blob).map_err(|error| self.unreadable(piece, error))?;
        if self.is_in_cloud() && piece.bytes <= DOWNLOADED_BYTES {
            self.downloaded.lock().keep(piece, blob);
        }
        Ok(checksum.value())
    }

    fn format(&self, piece: &Piece) -> Result<Format> {
        self.dialect
            .file_format()
            .or_else(|| Format::of_file(&piece.id))
            .ok_or_else(|| unknown_format(&self.name(piece)))
    }

    /// The `name=value` folders of a piece's path, as Hive and Spark write them.
    pub fn constants(&self, piece: &Piece) -> Vec<(String, String)> {
        let decode =
            |text: &str| percent_decode_str(text).decode_utf8_lossy().replace("__HIVE_DEFAULT_PARTITION__", "");
        let name = self.name(piece);
        let folders = name.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
        folders
            .filter_map(|folder| folder.split_once('='))
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, value)| (decode(name), decode(value)))
            .collect()
    }
}

pub(super) struct Listed {
    pub folder: Arc<Folder>,
    pub files: Vec<ListedFile>,
}

#[derive(Clone)]
pub(super) struct ListedFile {
    pub piece: Piece,
    /// If it is open already.
    pub blob: Option<Blob>,
    pub section: Section,
    /// Shared by all of its sections.
    pub checksum: Option<Arc<Checksum>>,
}

impl ListedFile {
    pub fn open(&self, folder: &Folder) -> Result<Blob> {
        self.blob.clone().map_or_else(|| folder.open(&self.piece, self.checksum.clone()), Ok)
    }
}

impl Input for Listed {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        let folder = &*self.folder;
        for file in &self.files {
            let ListedFile { piece, section, checksum, .. } = file;
            let format = folder.format(piece)?;
            let blob = file.open(folder)?;
            intake.constants(folder.constants(piece));
            let flow = folder.dialect.read_section(format, &folder.name(piece), (blob.clone(), section), intake);
            if flow.map_err(|error| folder.true_cause(piece, error))?.is_break() {
                break;
            }
            if let (Some(checksum), Section::Whole) = (checksum, section) {
                checksum.complete(&blob).map_err(|error| folder.unreadable(piece, error))?;
            }
        }
        Ok(())
    }

    fn checksums(&self) -> Result<Vec<u64>> {
        let mut values = Vec::new();
        for (file, checksum) in self.files.iter().filter_map(|file| Some((file, file.checksum.as_ref()?))) {
            if !checksum.is_complete() {
                let completed = checksum.complete(&file.open(&self.folder)?);
                completed.map_err(|error| self.folder.unreadable(&file.piece, error))?;
            }
            values.push(checksum.value());
        }
        Ok(values)
    }

    fn divide(&self, count: usize) -> Vec<Box<dyn Input>> {
        let folder = &self.folder;
        let total: u64 = self.files.iter().map(|file| file.piece.bytes).sum();
        let mut parts = vec![Vec::new(); count];
        let mut before = 0;
        for file in &self.files {
            let piece = &file.piece;
            let is_large = piece.bytes >= DIVISIBLE_BYTES.max(total / 4 / count as u64);
            let blob = is_large.then(|| file.open(folder).ok()).flatten();
            let cut = || folder.dialect.sections(folder.format(piece).ok()?, &piece.id, blob.as_ref()?, count);
            let sections = cut().unwrap_or_else(|| vec![Section::Whole]);
            // In a cloud, each section fetches blocks of its own.
            let blob = blob.filter(|_| !folder.is_in_cloud());
            let bytes = piece.bytes / sections.len() as u64;
            for section in sections {
                let part = (before + bytes / 2) * count as u64 / (total + 1);
                parts[part as usize].push(ListedFile { blob: blob.clone(), section, ..file.clone() });
                before += bytes;
            }
        }
        parts.retain(|files| !files.is_empty());
        parts.into_iter().map(|files| Box::new(Self { folder: folder.clone(), files }) as _).collect()
    }
}
