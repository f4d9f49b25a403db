//! A warehouse in a local folder, with the syncs that `object_store` leaves out.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
use url::Url;

use super::{Blob, Store};
use crate::error::{Error, Result};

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
    fn sync_paths(paths: &[PathBuf]) -> io::Result<()> {
        let folders: BTreeSet<&Path> = paths.iter().filter_map(|path| path.parent()).collect();
        #[cfg(target_os = "linux")]
        if paths.len() > FEW_FILES {
            use std::os::unix::fs::MetadataExt;
            let mut devices = BTreeSet::new();
            for folder in folders {
                let folder = File::open(folder)?;
                if devices.insert(folder.metadata()?.dev()) {
                    rustix::fs::syncfs(&folder)?;
                }
            }
            return Ok(());
        }
        for path in paths.iter().map(PathBuf::as_path).chain(folders) {
            File::open(path)?.sync_all()?;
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
        Self::sync_paths(&paths).map_err(self.failure("sync", ""))?;
        folders.clear();
        Ok(())
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        let full = self.root.join(path);
        let staging = full.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
        let link = || {
            let mut file = self.create_file(&staging)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::hard_link(&staging, &full)
        };
        let linked = link();
        let _ = fs::remove_file(&staging);
        match linked {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            linked => {
                linked.map_err(self.failure("write", path))?;
                self.sync(&[path.into()]).map(|()| true)
            }
        }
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

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let names = match fs::read_dir(self.root.join(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => {
                entries.and_then(|all| all.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect())
            }
        };
        names.map_err(self.failure("list", folder))
    }

    fn delete(&self, path: &str) -> Result<()> {
        match fs::remove_file(self.root.join(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(self.failure("delete", path)),
        }
    }

    fn objects(&self) -> Result<(Arc<dyn ObjectStore>, Url)> {
        let url = |root| Url::from_directory_path(root).map_err(|()| ErrorKind::InvalidFilename.into());
        Ok((
            Arc::new(LocalFileSystem::new()),
            self.root.canonicalize().and_then(url).map_err(self.failure("open", ""))?,
        ))
    }

    fn describe(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }
}
