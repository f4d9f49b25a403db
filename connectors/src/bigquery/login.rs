//! Google's Application Default Credentials.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use gcp_auth::{CustomServiceAccount, TokenProvider};
use serde_json::Value;
use spanwise_engine::{Error, ErrorKind, Result, Stop, quote};

use crate::http::auth::{Grant, OAuth2};
use crate::http::client::{Client, web_url};

pub(super) const VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const SCOPES: &[&str] = &["https://www.googleapis.com/auth/bigquery"];
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

pub(super) struct Login {
    tokens: Tokens,
    /// The project whose quota requests count against. A user belongs to none.
    pub quota_project: Option<String>,
}

enum Tokens {
    /// `gcp_auth` takes a user's login from one fixed path only, and keeps its quota project to itself.
    User(Box<OAuth2>),
    Account(Arc<dyn TokenProvider>),
}

fn no_token(kind: ErrorKind, why: impl std::fmt::Display) -> Error {
    Error::new(kind, format!("cannot get a token for BigQuery: {why}"))
        .hint(format!("run `gcloud auth application-default login`, or set {VARIABLE} to a service account's key"))
}

fn failed(why: impl std::fmt::Display) -> Error {
    no_token(ErrorKind::Io, why)
}

/// The file that the environment names, or else that of gcloud's login.
fn file() -> Option<PathBuf> {
    env::var_os(VARIABLE).map(PathBuf::from).or_else(|| {
        let usual = || Some(env::home_dir()?.join(".config/gcloud"));
        let folder = env::var_os("CLOUDSDK_CONFIG").map(PathBuf::from).or_else(usual)?;
        Some(folder.join("application_default_credentials.json")).filter(|file| file.exists())
    })
}

impl Login {
    pub fn find(client: &Client) -> Result<Self> {
        let quota_project = env::var("GOOGLE_CLOUD_QUOTA_PROJECT").ok().filter(|project| !project.is_empty());
        let Some(file) = file() else {
            let provider = Stop::wait_for(async { gcp_auth::provider().await.map_err(failed) })?;
            return Ok(Self { tokens: Tokens::Account(provider), quota_project });
        };
        let unfit = |why: &dyn std::fmt::Display| failed(why).at(file.display().to_string());
        let text = std::fs::read_to_string(&file).map_err(|error| unfit(&error))?;
        let json: Value = serde_json::from_str(&text).map_err(|error| unfit(&error))?;
        let member = |name: &str| json[name].as_str().map(String::from);
        let require = |name: &str| member(name).ok_or_else(|| unfit(&format_args!("`{name}` is missing")));
        let secret = |name| require(name).inspect(|secret| client.secrets.add_credential(secret));
        let tokens = match json["type"].as_str() {
            Some("authorized_user") => {
                let url = web_url(json["token_uri"].as_str().unwrap_or(TOKEN_URL))
                    .map_err(|_| unfit(&"`token_uri` is not a URL"))?;
                let grant = Grant::RefreshToken(secret("refresh_token")?);
                Tokens::User(Box::new(OAuth2::new(url, require("client_id")?, secret("client_secret")?, grant)))
            }
            Some("service_account") | None => {
                Tokens::Account(Arc::new(CustomServiceAccount::from_json(&text).map_err(|error| unfit(&error))?))
            }
            Some(other) => return Err(unfit(&format_args!("credentials of type {} are not supported", quote(other)))),
        };
        Ok(Self { tokens, quota_project: quota_project.or_else(|| member("quota_project_id")) })
    }

    pub fn token(&self, client: &Client) -> Result<String> {
        match &self.tokens {
            Tokens::User(issuer) => issuer.token(client, None).map_err(|error| no_token(error.kind(), error.message())),
            Tokens::Account(provider) => {
                let provider = provider.clone();
                Stop::wait_for(async move { Ok(provider.token(SCOPES).await.map_err(failed)?.as_str().into()) })
            }
        }
    }
}
