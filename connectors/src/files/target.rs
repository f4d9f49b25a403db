//! A templated path that files are written to, each replaced at once, on a disk or in a cloud.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use spanwise_engine::connector::{Context, Piece};
use spanwise_engine::store::{Blob, Disk, Location};
use spanwise_engine::time::{Calendar, Span, Template};
use spanwise_engine::{Error, Result, Setting};
use tempfile::{NamedTempFile, SpooledData, SpooledTempFile};

/// A longer file waits for its upload in a temporary file.
const BYTES_IN_MEMORY: usize = 16 << 20;

pub(crate) struct Target {
    location: Location,
    path: Template,
    /// The folders before the first template field.
    base: String,
    calendar: Calendar,
    unsynced: Mutex<Vec<String>>,
}

/// A file that is being written. Dropping it leaves the destination as it was.
pub(crate) struct Staged {
    target: Arc<Target>,
    name: String,
    content: Content,
}

enum Content {
    Local(NamedTempFile, PathBuf),
    Cloud(SpooledTempFile),
}

pub(crate) fn spooled_blob(spooled: SpooledTempFile) -> io::Result<Blob> {
    match spooled.into_inner() {
        SpooledData::InMemory(bytes) => Ok(Bytes::from(bytes.into_inner()).into()),
        SpooledData::OnDisk(file) => Blob::of_file(file),
    }
}

impl Target {
    pub fn new(setting: &Setting, context: &Context) -> Result<Arc<Self>> {
        let (path, calendar) = (setting.template(context.calendar)?, context.calendar.clone());
        let base = path.head()[..path.head().rfind('/').map_or(0, |slash| slash + 1)].to_owned();
        let location = Location::parse(&base, context.dir).map_err(|error| setting.blame(error))?;
        let target = Self { location, path, base, calendar, unsynced: Mutex::default() };
        let first_three = target.calendar.spans(Span::new(0, i64::MAX)).take(3).collect::<Vec<_>>();
        target.check(&first_three).map_err(|_| {
            setting
                .error("spans would share a file")
                .hint("put the span in it, as in \"out/{{ ds }}.csv\", or \"out/{{ ts }}.csv\" for hours")
        })?;
        Ok(Arc::new(target))
    }

    /// A span's file, below the base.
    pub fn name(&self, span: Span) -> String {
        self.path.render(span, &self.calendar.zone, |out, value| out.push_str(value)).split_off(self.base.len())
    }

    pub fn check(&self, spans: &[Span]) -> Result<()> {
        let mut owners = HashMap::default();
        for span in spans {
            if let Some(other) = owners.insert(self.name(*span), *span) {
                let [a, b] = [other, *span].map(|span| self.calendar.key(span));
                return Err(Error::data(format!(
                    "spans {a} and {b} would share the file {}{}",
                    self.base,
                    self.name(*span)
                ))
                .hint("put more of the span in the path; {{ ts }} tells any two apart"));
            }
        }
        Ok(())
    }

    pub fn describe(&self, name: &str) -> String {
        format!("{}{name}", self.base)
    }

    fn cannot_write(&self, name: &str) -> impl FnOnce(io::Error) -> Error {
        move |error| Error::io(format_args!("cannot write {}", self.describe(name)), error)
    }

    pub fn stage(self: &Arc<Self>, name: String) -> Result<Staged> {
        let on_disk = |root: &Path| {
            let path = root.join(&name);
            let folder = path.parent().unwrap_or(root);
            let missing = Disk::create_folders(folder)?;
            self.unsynced.lock().extend(missing.iter().map(|folder| folder.to_string_lossy().into_owned()));
            let file = tempfile::Builder::new()
                .prefix(".spanwise-")
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            Ok(Content::Local(file, path))
        };
        let content = match &self.location {
            Location::Local(root) => on_disk(root).map_err(self.cannot_write(&name))?,
            Location::Cloud(_) => Content::Cloud(SpooledTempFile::new(BYTES_IN_MEMORY)),
        };
        Ok(Staged { target: self.clone(), name, content })
    }

    /// Makes every finished file durable.
    pub fn sync(&self) -> Result<()> {
        let mut unsynced = self.unsynced.lock();
        self.location.clone().into_store().sync(&std::mem::take(&mut *unsynced))
    }

    /// Removes a file. Returns whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let store = self.location.clone().into_store();
        if store.get(name, Some(1))?.is_none() { Ok(false) } else { store.delete(name).map(|()| true) }
    }

    /// What `finish` would have returned for each span's file, if it is there.
    pub fn held(&self, spans: &[Span]) -> Result<Vec<Option<Piece>>> {
        let names = spans.iter().map(|span| self.name(*span));
        Ok(match &self.location {
            Location::Local(root) => {
                names.map(|name| Some(local_piece(&fs::metadata(root.join(&name)).ok()?, name))).collect()
            }
            Location::Cloud(objects) => {
                let sizes: HashMap<_, _> =
                    objects.walk("")?.into_iter().map(|(name, file)| (name, file.size)).collect();
                names.map(|name| Some(cloud_piece(*sizes.get(&name)?, name))).collect()
            }
        })
    }
}

fn local_piece(metadata: &Metadata, id: String) -> Piece {
    Piece { version: format!("{:x}.{:x}", metadata.mtime(), metadata.mtime_nsec()), ..cloud_piece(metadata.len(), id) }
}

/// An upload's tag is not known until it ends, which is later, so the size alone stands for it.
fn cloud_piece(bytes: u64, id: String) -> Piece {
    Piece { id, version: String::new(), bytes, arrived: None }
}

impl Staged {
    pub fn finish(self) -> Result<Piece> {
        let Self { target, name, content } = self;
        let piece = match (content, &target.location) {
            (Content::Cloud(spooled), Location::Cloud(objects)) => {
                let blob = spooled_blob(spooled).map_err(target.cannot_write(&name))?;
                objects.upload(&name, &blob)?;
                cloud_piece(blob.size(), name.clone())
            }
            (Content::Local(file, path), _) => {
                let renamed = file.persist(path).map_err(io::Error::from).and_then(|file| file.metadata());
                local_piece(&renamed.map_err(target.cannot_write(&name))?, name.clone())
            }
            (Content::Cloud(_), Location::Local(_)) => unreachable!("the content follows the location"),
        };
        target.unsynced.lock().push(name);
        Ok(piece)
    }

    fn out(&mut self) -> &mut dyn Write {
        match &mut self.content {
            Content::Local(file, _) => file,
            Content::Cloud(spooled) => spooled,
        }
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out().flush()
    }
}
