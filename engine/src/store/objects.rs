//! A warehouse on an `ObjectStore` whose puts are atomic and durable.

use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error as StoreError, GetOptions, GetRange, ObjectStore, ObjectStoreExt, PutMode};

use super::{Store, wait_for_io};
use crate::error::{Error, Result};

pub struct Objects(pub Arc<dyn ObjectStore>);

impl Objects {
    fn call<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        action: &str,
        path: &str,
        call: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<T> {
        let action = format!("cannot {action} {}", self.describe(path));
        let call = call(self.0.clone(), Path::from(path));
        wait_for_io(async move { call.await.map_err(|error| Error::io(action, error)) })
    }
}

impl Store for Objects {
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.call("write", path, async |store, path| store.put(&path, bytes.into()).await.map(drop))
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        self.call("write", path, async |store, path| {
            match store.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
                Err(StoreError::AlreadyExists { .. }) => Ok(false),
                put => put.map(|_| true),
            }
        })
    }

    fn get(&self, path: &str, limit: Option<u64>) -> Result<Option<Bytes>> {
        let options = GetOptions { range: limit.map(|limit| GetRange::Bounded(0..limit)), ..GetOptions::default() };
        self.call("read", path, async |store, path| match store.get_opts(&path, options).await {
            Err(StoreError::NotFound { .. }) => Ok(None),
            found => found?.bytes().await.map(Some),
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.call("list", folder, async |store, folder| {
            let files = store.list_with_delimiter(Some(&folder)).await?.objects;
            Ok(files.iter().filter_map(|file| file.location.filename().map(String::from)).collect())
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.call("delete", path, async |store, path| match store.delete(&path).await {
            Err(StoreError::NotFound { .. }) => Ok(()),
            deleted => deleted,
        })
    }

    fn objects(&self) -> Result<(Arc<dyn ObjectStore>, url::Url)> {
        Ok((self.0.clone(), url::Url::parse("memory:///").map_err(|error| Error::io("cannot name the store", error))?))
    }

    fn describe(&self, path: &str) -> String {
        path.into()
    }
}
