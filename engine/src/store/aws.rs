//! AWS profiles. `object_store` reads the environment alone, so `aws-config` reads the files, and gets the keys that
//! a profile stands for: its own, a program's, a role's or those of an SSO login.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::Region;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::EnvConfigValue;
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use tokio::sync::Mutex;

use super::wait_for_io;
use crate::error::{Error, ErrorKind, Result};

/// A profile with none of these has only such settings as a region.
const LOGIN_KEYS: [&str; 6] =
    ["aws_access_key_id", "credential_process", "role_arn", "sso_account_id", "sso_session", "login_session"];
/// Keys are renewed this long before they expire, or else at half of their life.
const MARGIN: Duration = Duration::from_secs(5 * 60);
/// Keys that name no expiry are read again this often, since tools write temporary ones into the files.
const REREAD_AFTER: Duration = Duration::from_secs(15 * 60);
/// The requests that wait for keys share one failure.
const RETRY_AFTER: Duration = Duration::from_secs(5);

type Keys = Arc<AwsCredential>;

/// A client with the environment's settings and, unless that has keys, with those of the selected profile.
pub(super) fn builder() -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::from_env();
    let has = |builder: &AmazonS3Builder, keys: &[Key]| keys.iter().any(|key| builder.get_config_value(key).is_some());
    let is_named = std::env::var_os("AWS_PROFILE").is_some_and(|name| !name.is_empty());
    let workload = [Key::WebIdentityTokenFile, Key::ContainerCredentialsRelativeUri, Key::ContainerCredentialsFullUri];
    if has(&builder, &[Key::AccessKeyId, Key::SecretAccessKey]) || (has(&builder, &workload) && !is_named) {
        return Ok(builder);
    }
    let profiles = wait_for_io(async {
        aws_config::profile::load(&Default::default(), &Default::default(), &Default::default(), None)
            .await
            .map_err(|error| Error::project(format!("cannot read the AWS profiles: {}", causes(&error))))
    })?;
    if !has(&builder, &[Key::Region])
        && let Some(region) = profiles.get("region")
    {
        builder = builder.with_region(region);
    }
    if !has(&builder, &[Key::Endpoint, Key::S3Endpoint])
        && let Some((endpoint, _)) =
            EnvConfigValue::new().profile("endpoint_url").service_id("S3").load(&Default::default(), Some(&profiles))
    {
        builder = builder.with_endpoint(&*endpoint).with_allow_http(endpoint.starts_with("http://"));
    }
    let name = profiles.selected_profile();
    let login = if LOGIN_KEYS.iter().any(|key| profiles.get(key).is_some()) {
        let region = builder.get_config_value(&Key::Region).unwrap_or_else(|| "us-east-1".into());
        Login::Profile { name: name.into(), region: Region::new(region) }
    } else if is_named && name != "default" && profiles.get_profile(name).is_none() {
        Login::None(Error::project(format!("there is no AWS profile {name}")).hint("check AWS_PROFILE"))
    } else if !has(&builder, &workload) && is_true("AWS_EC2_METADATA_DISABLED") {
        let hint = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
        Login::None(Error::project("there are no AWS credentials").hint(hint))
    } else {
        return Ok(builder);
    };
    Ok(builder.with_credentials(Arc::new(login)))
}

fn is_true(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| value.eq_ignore_ascii_case("true"))
}

/// The library wraps what happened in several layers that say nothing.
fn causes(error: &dyn std::error::Error) -> String {
    let texts = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    let is_telling = |text: &String| !text.contains("while loading credentials") && text != "service error";
    let mut texts: Vec<_> = texts.filter(is_telling).map(|text| text.trim().to_owned()).collect();
    texts.dedup_by(|later, earlier| earlier.contains(&**later));
    texts.join(": ")
}

#[derive(Debug)]
enum Login {
    Profile {
        name: String,
        region: Region,
    },
    /// Only a command that uses the store fails.
    None(Error),
}

#[async_trait]
impl CredentialProvider for Login {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Keys> {
        // A process has one profile, so all of its stores share the keys, and when to get others.
        static HELD: Mutex<Option<(Result<Keys>, SystemTime)>> = Mutex::const_new(None);
        let keys = match self {
            Self::None(error) => Err(error.clone()),
            Self::Profile { name, region } => match &mut *HELD.lock().await {
                Some((keys, until)) if SystemTime::now() < *until => keys.clone(),
                held => {
                    let fetched = fetch(name, region).await;
                    let life = fetched.as_ref().map_or(RETRY_AFTER, |(_, life)| *life);
                    held.insert((fetched.map(|(keys, _)| keys), SystemTime::now() + life)).0.clone()
                }
            },
        };
        keys.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

/// A profile's keys, and how long to use them. The files are read anew, so a server notices a new login.
async fn fetch(name: &str, region: &Region) -> Result<(Keys, Duration)> {
    let config = ProviderConfig::without_region().with_region(Some(region.clone()));
    let provider = ProfileFileCredentialsProvider::builder().configure(&config).build();
    let keys = provider.provide_credentials().await.map_err(|error| {
        Error::new(ErrorKind::Io, format!("the AWS profile {name} gives no keys: {}", causes(&error)))
            .hint(format!("check the profile; if it uses SSO, run `aws sso login --profile {name}`"))
    })?;
    let life = keys.expiry().map_or(REREAD_AFTER, |expiry| {
        let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
        left.saturating_sub(MARGIN).max(left / 2)
    });
    let keys = AwsCredential {
        key_id: keys.access_key_id().into(),
        secret_key: keys.secret_access_key().into(),
        token: keys.session_token().map(String::from),
    };
    Ok((Arc::new(keys), life))
}
