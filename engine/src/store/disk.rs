//! A warehouse in a local folder, with the syncs that `object_store` leaves out.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Blob, Store, StoredFile};
use crate::error::{Error, Result};
use crate::time::SECOND;

/// Up to this many files are synced one by one, which does not wait for other programs' writes.
const FEW_FILES: usize = 16;
/// Smaller files are read whole, and left to the next sync to write out.
const LARGE_FILE: usize = 256 << 10;

pub struct Disk {
    root: PathBuf,
    /// Folders whose names may not have reached the disk.
    unsynced: Mutex<Vec<PathBuf>>,
}

impl Disk {
    pub fn new(root: PathBuf) -> Self {
        Self { root, unsynced: Mutex::default() }
    }

    /// Creates a folder and those above it. Returns the new ones, whose names are yet to be synced.
    pub fn create_folders(folder: &Path) -> io::Result<Vec<PathBuf>> {
        let missing = folder.ancestors().take_while(|folder| !folder.exists()).map(Path::to_owned).collect();
        fs::create_dir_all(folder).map(|()| missing)
    }

    /// Creates a file, and the folders above it.
    fn create_file(&self, path: &Path) -> io::Result<File> {
        match (File::create(path), path.parent()) {
            (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
                let missing = Self::create_folders(folder)?;
                self.unsynced.lock().extend(missing);
                File::create(path)
            }
            (created, _) => created,
        }
    }

    /// Makes the contents and the names of `paths` durable.
    fn sync_paths(paths: &[PathBuf]) -> Result<()> {
        let failure = |path: &Path, error| Error::io(format_args!("cannot sync {}", path.display()), error);
        let folders: BTreeSet<&Path> = paths.iter().filter_map(|path| path.parent()).collect();
        #[cfg(target_os = "linux")]
        if paths.len() > FEW_FILES {
            let mut devices = BTreeSet::new();
            let mut sync = |folder: File| match devices.insert(folder.metadata()?.dev()) {
                true => Ok(rustix::fs::syncfs(&folder)?),
                false => Ok(()),
            };
            return folders
                .into_iter()
                .try_for_each(|folder| File::open(folder).and_then(&mut sync).map_err(|error| failure(folder, error)));
        }
        let sync = |path| File::open(path).and_then(|file| file.sync_all()).map_err(|error| failure(path, error));
        paths.iter().map(PathBuf::as_path).chain(folders).try_for_each(sync)
    }

    /// Writes a hidden file, syncs it, and gives it its name with `publish`.
    fn write_whole(&self, path: &str, bytes: &[u8], publish: fn(&Path, &Path) -> io::Result<()>) -> io::Result<()> {
        let full = self.root.join(path);
        let staging = full.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
        let written = self.create_file(&staging).and_then(|mut file| {
            file.write_all(bytes)?;
            file.sync_all()?;
            publish(&staging, &full)
        });
        let _ = fs::remove_file(&staging);
        written
    }

    fn walk(&self, folder: &str, files: &mut Vec<StoredFile>) -> io::Result<()> {
        for entry in fs::read_dir(self.root.join(folder))? {
            let entry = entry?;
            let path = format!("{folder}/{}", entry.file_name().to_string_lossy());
            match entry.metadata() {
                Ok(metadata) if metadata.is_dir() => self.walk(&path, files)?,
                Ok(metadata) => {
                    let modified = metadata.mtime() * SECOND + metadata.mtime_nsec() / 1000;
                    files.push(StoredFile { path, size: metadata.len(), modified });
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn failure(&self, action: &str, path: &str) -> impl FnOnce(io::Error) -> Error {
        move |error| Error::io(format_args!("cannot {action} {}", self.describe(path)), error)
    }
}

/// Starts writing a file out now, so that the disk works while the cores do.
fn start_writeback(file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

impl Store for Disk {
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let full = self.root.join(path);
        let mut file = self.create_file(&full).map_err(self.failure("write", path))?;
        if let Err(error) = file.write_all(&bytes) {
            let _ = fs::remove_file(&full);
            return Err(self.failure("write", path)(error));
        }
        if bytes.len() >= LARGE_FILE {
            start_writeback(&file);
        }
        Ok(())
    }

    fn sync(&self, paths: &[String]) -> Result<()> {
        // The lock is held throughout, so that a second caller cannot return before the folders are safe.
        let mut folders = self.unsynced.lock();
        let paths: Vec<PathBuf> =
            paths.iter().map(|path| self.root.join(path)).chain(folders.iter().cloned()).collect();
        Self::sync_paths(&paths)?;
        folders.clear();
        Ok(())
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        match self.write_whole(path, &bytes, |from, to| fs::hard_link(from, to)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            linked => {
                linked.map_err(self.failure("write", path))?;
                self.sync(&[path.into()]).map(|()| true)
            }
        }
    }

    fn replace(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.write_whole(path, &bytes, |from, to| fs::rename(from, to)).map_err(self.failure("write", path))?;
        self.sync(&[path.into()])
    }

    fn get(&self, path: &str, limit: Option<u64>) -> Result<Option<Bytes>> {
        let full = self.root.join(path);
        let read = match limit {
            None => fs::read(full),
            Some(limit) => File::open(full).and_then(|file| {
                let mut bytes = Vec::with_capacity(limit as usize);
                file.take(limit).read_to_end(&mut bytes).map(|_| bytes)
            }),
        };
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(|bytes| Some(bytes.into())).map_err(self.failure("read", path)),
        }
    }

    fn open(&self, path: &str) -> Result<Blob> {
        let open = || {
            let mut file = File::open(self.root.join(path))?;
            let size = file.metadata()?.len() as usize;
            if size >= LARGE_FILE {
                return Blob::of_file(file);
            }
            let mut bytes = vec![0; size];
            file.read_exact(&mut bytes).map(|()| Bytes::from(bytes).into())
        };
        open().map_err(self.failure("read", path))
    }

    fn list(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        let names: io::Result<Vec<String>> = match fs::read_dir(self.root.join(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => {
                entries.and_then(|all| all.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect())
            }
        };
        Ok(names.map_err(self.failure("list", folder))?.into_iter().filter(|name| **name > *after).collect())
    }

    fn inventory(&self, folder: &str) -> Result<Vec<StoredFile>> {
        let mut files = Vec::new();
        self.walk(folder, &mut files).map(|()| files).map_err(self.failure("list", folder))
    }

    fn delete(&self, path: &str) -> Result<()> {
        match fs::remove_file(self.root.join(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(self.failure("delete", path)),
        }
    }

    fn describe(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }
}
