//! Clients for the clouds, set up from each one's usual environment variables.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use url::Url;

use super::aws;
use super::listings::FilesOnly;
use crate::error::{Error, Result};

/// The library's 30 seconds are too few for a file of 64 MiB that shares the line with others.
const TIMEOUT: &str = "300s";

pub(super) fn connect(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(120), ..RetryConfig::default() };
    macro_rules! build {
        ($builder:expr, $key:ident) => {
            $builder
                .with_http_connector(FilesOnly)
                .with_url(url.as_str())
                .with_retry(retry)
                .with_config($key::Client(ClientConfigKey::Timeout), TIMEOUT)
                .build()
                .map(|store| Arc::new(store) as Arc<dyn ObjectStore>)
        };
    }
    let store = match url.scheme() {
        "s3" => build!(aws::builder()?, AmazonS3ConfigKey),
        "gs" => build!(GoogleCloudStorageBuilder::from_env(), GoogleConfigKey),
        "az" => build!(MicrosoftAzureBuilder::from_env(), AzureConfigKey),
        other => {
            return Err(Error::project(format!("{other}:// is not a store that Spanwise knows"))
                .hint("use a local path, s3://, gs:// or az://"));
        }
    };
    store.map_err(|error| {
        Error::project(format!("cannot connect to {url}: {error}")).hint("check the cloud's environment variables")
    })
}
