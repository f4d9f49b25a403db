//! A folder of a cloud store, or of any `ObjectStore` whose puts are atomic and durable.
//!
//! A request takes tens of milliseconds, so `put` only starts an upload and `sync` waits for it.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{
    Error as StoreError, GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, WriteMultipart,
};
use parking_lot::{Condvar, Mutex};
use url::Url;

use super::{Blob, Store, StoredFile, cloud, io_runtime, wait_for_io};
use crate::error::{Error, ErrorKind, Result};

const UPLOADS_AT_ONCE: usize = 128;
const UPLOAD_BYTES_AT_ONCE: usize = 128 << 20;
/// Also the size from which a file is uploaded in parts, and read in blocks.
const PART_BYTES: usize = 16 << 20;
/// Its presence shows that the store has been seen to pick one winner among racing writers.
const CHECKED: &str = "_spanwise_store_checked";

pub struct Objects {
    store: Arc<dyn ObjectStore>,
    /// The folder's URL, ending in `/`.
    url: Url,
    prefix: Path,
    uploads: Arc<(Mutex<Uploads>, Condvar)>,
    checked: OnceLock<()>,
}

#[derive(Default)]
struct Uploads {
    running: HashMap<String, Bytes>,
    bytes: usize,
    failed: HashMap<String, Error>,
}

impl Objects {
    /// The folder at an `s3://`, `gs://` or `az://` URL, with credentials from the environment.
    pub fn open(url: &str) -> Result<Self> {
        let url = Url::parse(&format!("{}/", url.trim_end_matches('/')))
            .map_err(|error| Error::project(format!("the URL is not valid: {error}")))?;
        Self::new(cloud::connect(&url)?, url)
    }

    /// The folder of `store` at the path of `url`.
    pub fn new(store: Arc<dyn ObjectStore>, url: Url) -> Result<Self> {
        let prefix = Path::from_url_path(url.path()).map_err(|error| Error::project(error.to_string()))?;
        Ok(Self { store, url, prefix, uploads: Arc::default(), checked: OnceLock::new() })
    }

    pub(crate) fn store_and_url(&self) -> (Arc<dyn ObjectStore>, Url) {
        (self.store.clone(), self.url.clone())
    }

    /// A folder below this one, and each folder above that, up to the bucket.
    pub fn ancestors_of(&self, folder: &str) -> Vec<Self> {
        let mut url = self.url.clone();
        if let Ok(mut names) = url.path_segments_mut() {
            names.pop_if_empty().extend(folder.split('/'));
        }
        let urls = std::iter::successors(Some(url), |url| url.join("..").ok().filter(|parent| parent != url));
        urls.filter_map(|url| Self::new(self.store.clone(), url).ok()).collect()
    }

    /// Starts a request. Names are taken as they are, so that those of a listing can be read.
    fn request<
        T,
        F: Future<Output = object_store::Result<T>> + Send,
        C: FnOnce(Arc<dyn ObjectStore>, Path) -> F + Send,
    >(
        &self,
        action: &str,
        path: &str,
        call: C,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F, C> {
        let (action, store) = (format!("cannot {action} {}", self.describe(path)), self.store.clone());
        let path = Path::parse(format!("{}/{path}", self.prefix).trim_matches('/'));
        async move {
            let path = path.map_err(|error| Error::io(&action, error))?;
            call(store, path).await.map_err(|error| {
                match std::error::Error::source(&error).and_then(|own| own.downcast_ref::<Error>()) {
                    Some(of_login) => of_login.clone().with_kind(ErrorKind::Io).about(action),
                    None => Error::io(action, error),
                }
            })
        }
    }

    /// Every file at any depth below a folder, by its path within this one.
    pub fn walk(&self, folder: &str) -> Result<Vec<(String, ObjectMeta)>> {
        let files: Vec<ObjectMeta> = wait_for_io(
            self.request("list", folder, async |store, folder| store.list(Some(&folder)).try_collect().await),
        )?;
        let own = |file: ObjectMeta| {
            Some((file.location.as_ref().strip_prefix(self.prefix.as_ref())?.trim_start_matches('/').to_owned(), file))
        };
        Ok(files.into_iter().filter_map(own).collect())
    }

    /// A file of a known size, in the version with this tag. If it is large it is read in blocks.
    pub fn open_listed(self: &Arc<Self>, path: &str, size: u64, tag: Option<String>) -> Result<Blob> {
        let (this, path) = (self.clone(), path.to_owned());
        let fetch = move |range: Option<GetRange>| {
            let options = GetOptions { range, if_match: tag.clone(), ..GetOptions::default() };
            let is_tagged = tag.is_some();
            let bytes =
                this.request("read", &path, async move |store, path| match store.get_opts(&path, options).await {
                    Err(StoreError::Precondition { .. } | StoreError::NotFound { .. }) if is_tagged => Ok(None),
                    found => found?.bytes().await.map(Some),
                });
            wait_for_io(bytes)?.ok_or_else(|| Error::changed_while_read(&this.describe(&path)))
        };
        if size < PART_BYTES as u64 / 4 {
            return fetch(None).map(Blob::from);
        }
        Ok(Blob::remote(size, Box::new(move |range| fetch(Some(GetRange::Bounded(range))))))
    }

    /// Like `put`, for a file of any size.
    pub fn upload(&self, path: &str, blob: &Blob) -> Result<()> {
        let mut reader = blob.reader();
        let mut next_part = move || {
            let mut part = Vec::new();
            (&mut reader).take(PART_BYTES as u64).read_to_end(&mut part).map(|_| part)
        };
        if blob.size() <= PART_BYTES as u64 {
            return self.put(path, next_part().map_err(|error| Error::io("cannot read a temporary file", error))?);
        }
        wait_for_io(self.request("write", path, async move |store, path| {
            let mut parts = WriteMultipart::new_with_chunk_size(store.put_multipart(&path).await?, PART_BYTES);
            loop {
                match (parts.wait_for_capacity(4).await, next_part()) {
                    (Ok(()), Ok(part)) if part.is_empty() => return parts.finish().await.map(drop),
                    (Ok(()), Ok(part)) => parts.put(part.into()),
                    (Err(error), _) => return parts.abort().await.and(Err(error)),
                    (_, Err(error)) => {
                        return parts
                            .abort()
                            .await
                            .and(Err(StoreError::Generic { store: "upload", source: error.into() }));
                    }
                }
            }
        }))
    }

    fn finish_upload(&self, path: &str) -> Result<()> {
        let (uploads, done) = &*self.uploads;
        let mut uploads = uploads.lock();
        done.wait_while(&mut uploads, |uploads| uploads.running.contains_key(path));
        uploads.failed.get(path).cloned().map_or(Ok(()), Err)
    }

    fn picks_one_winner(&self) -> Result<bool> {
        let path = format!("{CHECKED}.{}", uuid::Uuid::new_v4().simple());
        let created: Result<Vec<bool>> = std::thread::scope(|scope| {
            let racers: Vec<_> = (0..8)
                .map(|racer| (racer, &path))
                .map(|(racer, path)| scope.spawn(move || self.create(path, vec![racer])))
                .collect();
            racers.into_iter().map(|racer| racer.join().unwrap_or(Ok(true))).collect()
        });
        self.delete(&path)?;
        Ok(created?.iter().filter(|won| **won).count() == 1)
    }
}

impl Store for Objects {
    fn prepare(&self) -> Result<()> {
        // Being refused the file is itself a conditional put at work.
        if self.checked.get().is_none() && self.create(CHECKED, b"1".into())? {
            let verdict = self.picks_one_winner();
            if !matches!(verdict, Ok(true)) {
                self.delete(CHECKED)?;
                verdict?;
                return Err(Error::project(format!("{} lets writers overwrite each other's commits", self.url)).hint(
                    "a warehouse needs a store with conditional puts, such as S3, GCS, Azure or SeaweedFS 4.18",
                ));
            }
        }
        self.checked.get_or_init(|| ());
        Ok(())
    }

    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let (bytes, shared, name) = (Bytes::from(bytes), self.uploads.clone(), path.to_owned());
        let (payload, size, runtime) = (bytes.clone().into(), bytes.len(), io_runtime()?);
        let mut uploads = self.uploads.0.lock();
        self.uploads.1.wait_while(&mut uploads, |uploads| {
            let is_full = uploads.running.len() >= UPLOADS_AT_ONCE || uploads.bytes + size > UPLOAD_BYTES_AT_ONCE;
            uploads.running.contains_key(path) || (is_full && !uploads.running.is_empty())
        });
        uploads.running.insert(name.clone(), bytes);
        uploads.failed.remove(path);
        uploads.bytes += size;
        let upload = self.request("write", path, async |store, path| store.put(&path, payload).await);
        runtime.spawn(async move {
            let outcome = upload.await;
            let mut uploads = shared.0.lock();
            uploads.running.remove(&name);
            uploads.bytes -= size;
            uploads.failed.extend(outcome.err().map(|error| (name, error)));
            shared.1.notify_all();
        });
        Ok(())
    }

    fn sync(&self, paths: &[String]) -> Result<()> {
        paths.iter().map(|path| self.finish_upload(path)).fold(Ok(()), Result::and)
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        wait_for_io(self.request("write", path, async |store, path| {
            match store.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
                Err(StoreError::AlreadyExists { .. }) => Ok(false),
                put => put.map(|_| true),
            }
        }))
    }

    fn get(&self, path: &str, limit: Option<u64>) -> Result<Option<Bytes>> {
        if let Some(bytes) = self.uploads.0.lock().running.get(path) {
            return Ok(Some(bytes.slice(..limit.map_or(bytes.len(), |limit| bytes.len().min(limit as usize)))));
        }
        let options = GetOptions { range: limit.map(|limit| GetRange::Bounded(0..limit)), ..GetOptions::default() };
        wait_for_io(self.request("read", path, async |store, path| match store.get_opts(&path, options).await {
            Err(StoreError::NotFound { .. }) => Ok(None),
            found => found?.bytes().await.map(Some),
        }))
    }

    fn list(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        let after = after.to_owned();
        wait_for_io(self.request("list", folder, async move |store, folder| {
            let files = match &*after {
                "" => store.list(Some(&folder)),
                after => store.list_with_offset(Some(&folder), &folder.clone().join(after)),
            };
            let name = |file: ObjectMeta| Some(file.location.as_ref().get(folder.as_ref().len() + 1..)?.to_owned());
            let files: Vec<ObjectMeta> = files.try_collect().await?;
            Ok(files.into_iter().filter_map(name).filter(|name| !name.contains('/')).collect())
        }))
    }

    fn inventory(&self, folder: &str) -> Result<Vec<StoredFile>> {
        let stored = |(path, file): (String, ObjectMeta)| StoredFile {
            path,
            size: file.size,
            modified: file.last_modified.timestamp_micros(),
        };
        Ok(self.walk(folder)?.into_iter().map(stored).collect())
    }

    fn delete(&self, path: &str) -> Result<()> {
        // It no longer matters whether the upload arrived.
        let _ = self.finish_upload(path);
        wait_for_io(self.request("delete", path, async |store, path| match store.delete(&path).await {
            Err(StoreError::NotFound { .. }) => Ok(()),
            deleted => deleted,
        }))
    }

    fn describe(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }
}
