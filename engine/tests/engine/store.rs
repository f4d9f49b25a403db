//! A store in memory that forgets what was not synced, and goes wrong at a chosen step.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use spanwise_engine::store::{Store, StoredFile};
use spanwise_engine::{Error, Result};

pub enum Fault {
    /// The request has no effect.
    Refuse,
    /// It has its effect, but fails.
    LoseReply,
    /// It has its effect; the client's own retry is told that the file exists; the next request fails.
    RefuseOwnRetry,
    /// It fails, and a `create` has its effect when `land_late` is called.
    ArriveLate,
    /// A `put` succeeds, but its file is lost and syncing it fails.
    LoseUpload,
    /// The process dies before the request, or after it.
    Kill,
    KillAfter,
    /// The request waits for something else to happen.
    Delay(Box<dyn FnOnce() + Send>),
}

#[derive(Clone)]
pub struct File {
    pub bytes: Bytes,
    pub synced: bool,
    pub modified: i64,
}

type Watcher = fn(&Disk, &str) -> Result<(), String>;

/// The files that all processes share.
#[derive(Clone, Default)]
pub struct Disk {
    pub files: BTreeMap<String, File>,
    /// Called whenever a file is created, which is how a commit appears.
    pub watcher: Option<Watcher>,
    pub anomalies: Vec<String>,
    /// Defects that the simulation must notice.
    pub ignores_sync: bool,
    pub overwrites: bool,
}

impl Disk {
    pub fn cut_power(&mut self) {
        self.files.retain(|path, file| file.synced || path.len() % 2 == 0);
        for file in self.files.values_mut().filter(|file| !file.synced) {
            file.bytes.truncate(file.bytes.len() / 2);
        }
    }

    fn write(&mut self, path: &str, bytes: Vec<u8>, synced: bool) {
        let modified = chrono::Utc::now().timestamp_micros();
        self.files.insert(path.into(), File { bytes: bytes.into(), synced, modified });
    }

    fn create(&mut self, path: &str, bytes: Vec<u8>) -> bool {
        let is_free = self.overwrites || !self.files.contains_key(path);
        if is_free {
            self.write(path, bytes, true);
            self.anomalies.extend(self.watcher.and_then(|watch| watch(self, path).err()));
        }
        is_free
    }
}

type Trigger = Box<dyn Fn(usize, &str) -> bool + Send>;

#[derive(Default)]
struct Process {
    steps: usize,
    fault: Option<(Trigger, Fault)>,
    /// How many of its next requests fail.
    failing: usize,
    /// The fault that the current request met, if that changes what the request does.
    met: Option<Fault>,
    late: Option<(String, Vec<u8>)>,
}

/// One process's connection to a disk.
#[derive(Default)]
pub struct MemoryStore {
    pub disk: Arc<Mutex<Disk>>,
    process: Mutex<Process>,
}

impl MemoryStore {
    pub fn over(disk: Arc<Mutex<Disk>>) -> Self {
        Self { disk, process: Mutex::default() }
    }

    /// `trigger` gets each step's number and name.
    pub fn fail_at(&self, trigger: impl Fn(usize, &str) -> bool + Send + 'static, fault: Fault) {
        self.process.lock().fault = Some((Box::new(trigger), fault));
    }

    pub fn has_met_fault(&self) -> bool {
        self.process.lock().fault.is_none()
    }

    pub fn land_late(&self) {
        if let Some((path, bytes)) = self.process.lock().late.take() {
            self.disk.lock().create(&path, bytes);
        }
    }

    pub fn step<T>(&self, name: &str, act: impl FnOnce() -> Result<T>) -> Result<T> {
        let failure = || Err(Error::io(format_args!("cannot {name}"), io::Error::other("a simulated fault")));
        let mut process = self.process.lock();
        let step = process.steps;
        process.steps += 1;
        if process.failing > 0 {
            process.failing -= 1;
            return failure();
        }
        let fault = process.fault.take_if(|(trigger, _)| trigger(step, name)).map(|(_, fault)| fault);
        process.failing = match fault {
            Some(Fault::Kill | Fault::KillAfter) => usize::MAX,
            Some(Fault::RefuseOwnRetry) => 1,
            _ => 0,
        };
        match fault {
            Some(Fault::Refuse | Fault::Kill) => failure(),
            Some(Fault::LoseReply | Fault::KillAfter) => {
                drop(process);
                act().and(failure())
            }
            Some(Fault::Delay(other)) => {
                drop(process);
                std::thread::Builder::new().stack_size(16 << 20).spawn(other).unwrap().join().unwrap();
                act()
            }
            met => {
                process.met = met;
                drop(process);
                act()
            }
        }
    }
}

impl Store for MemoryStore {
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.step(&format!("put {path}"), || {
            if !matches!(self.process.lock().met.take(), Some(Fault::LoseUpload)) {
                self.disk.lock().write(path, bytes, false);
            }
            Ok(())
        })
    }

    fn sync(&self, paths: &[String]) -> Result<()> {
        self.step(&format!("sync {}", paths.join(" ")), || {
            let disk = &mut *self.disk.lock();
            for path in paths.iter().filter(|path| path.contains('.')) {
                let missing =
                    || Error::io(format_args!("cannot sync {path}"), io::Error::from(io::ErrorKind::NotFound));
                disk.files.get_mut(path).ok_or_else(missing)?.synced |= !disk.ignores_sync;
            }
            Ok(())
        })
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        self.step(&format!("create {path}"), || {
            let met = self.process.lock().met.take();
            if let Some(Fault::ArriveLate) = met {
                self.process.lock().late = Some((path.into(), bytes));
                return Err(Error::io(format_args!("cannot write {path}"), io::Error::from(io::ErrorKind::TimedOut)));
            }
            Ok(self.disk.lock().create(path, bytes) && !matches!(met, Some(Fault::RefuseOwnRetry)))
        })
    }

    fn get(&self, path: &str, limit: Option<u64>) -> Result<Option<Bytes>> {
        let head = |file: &File| file.bytes.slice(..file.bytes.len().min(limit.unwrap_or(u64::MAX) as usize));
        self.step(&format!("get {path}"), || Ok(self.disk.lock().files.get(path).map(head)))
    }

    fn list(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        let names = self.inventory(folder)?.into_iter().map(|file| file.path[folder.len() + 1..].to_owned());
        Ok(names.filter(|name| !name.contains('/') && **name > *after).collect())
    }

    fn inventory(&self, folder: &str) -> Result<Vec<StoredFile>> {
        let stored = |(path, file): (&String, &File)| StoredFile {
            path: path.clone(),
            size: file.bytes.len() as u64,
            modified: file.modified,
        };
        let within = format!("{folder}/")..format!("{folder}0");
        self.step(&format!("list {folder}"), || Ok(self.disk.lock().files.range(within).map(stored).collect()))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.step(&format!("delete {path}"), || {
            self.disk.lock().files.remove(path);
            Ok(())
        })
    }

    fn describe(&self, path: &str) -> String {
        path.into()
    }
}
