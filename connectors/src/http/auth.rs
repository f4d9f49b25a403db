//! Credentials other than fixed headers.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::RequestBuilder;
use spanwise_engine::{Error, ErrorKind, Result, Setting, Settings};
use url::Url;

use super::client::{Client, web_url};
use crate::formats::value_at;

pub(super) enum Auth {
    Basic { user: String, password: String },
    OAuth2(Box<OAuth2>),
}

/// The client credentials grant.
pub(super) struct OAuth2 {
    token_url: Url,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    /// The token, and when to get another.
    token: Mutex<Option<(String, Option<Instant>)>>,
}

impl Auth {
    pub fn parse(settings: &Settings) -> Result<Self> {
        let text = |key| settings.require(key)?.text();
        if settings.require("type")?.choice(&[("basic", true), ("oauth2", false)])? {
            settings.allow(&[&["type", "user", "password"]])?;
            return Ok(Self::Basic { user: text("user")?, password: text("password")? });
        }
        settings.allow(&[&["type", "token_url", "client_id", "client_secret", "scope"]])?;
        Ok(Self::OAuth2(Box::new(OAuth2 {
            token_url: settings.require("token_url")?.parse(web_url)?,
            client_id: text("client_id")?,
            client_secret: text("client_secret")?,
            scope: settings.read("scope", Setting::text)?,
            token: Mutex::default(),
        })))
    }

    /// What a server must never be quoted as saying.
    pub fn secret(&self) -> &str {
        match self {
            Self::Basic { password, .. } => password,
            Self::OAuth2(grant) => &grant.client_secret,
        }
    }

    /// The bearer token to send, other than one that the server has just `refused`.
    pub fn token(&self, client: &Client, refused: Option<&str>) -> Result<Option<String>> {
        let Self::OAuth2(grant) = self else { return Ok(None) };
        let mut token = grant.token.lock();
        let is_good = |(token, expiry): &(String, Option<Instant>)| {
            Some(&**token) != refused && expiry.is_none_or(|at| Instant::now() < at)
        };
        if !token.as_ref().is_some_and(is_good) {
            *token =
                Some(grant.request(client).map_err(|error| error.about("cannot get a token").hint("check `auth`"))?);
        }
        Ok(token.as_ref().map(|(token, _)| token.clone()))
    }

    pub fn apply(&self, request: RequestBuilder, token: Option<&str>) -> RequestBuilder {
        match self {
            Self::Basic { user, password } => request.basic_auth(user, Some(password)),
            Self::OAuth2(_) => request.bearer_auth(token.unwrap_or_default()),
        }
    }
}

impl OAuth2 {
    fn request(&self, client: &Client) -> Result<(String, Option<Instant>)> {
        let form: Vec<_> = [("grant_type", "client_credentials")]
            .into_iter()
            .chain(self.scope.as_deref().map(|scope| ("scope", scope)))
            .collect();
        let post = |http: &reqwest::Client| http.post(self.token_url.clone()).header("accept", "application/json");
        let encode = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let mut reply = client.retrying(|http| {
            post(http).basic_auth(encode(&self.client_id), Some(encode(&self.client_secret))).form(&form)
        })?;
        // Every server should take the header, but some read the form alone.
        if [400, 401].contains(&reply.status.as_u16()) {
            let form = [&form[..], &[("client_id", &self.client_id), ("client_secret", &self.client_secret)]].concat();
            reply = client.retrying(|http| post(http).form(&form))?;
        }
        let body = reply.successful()?.bytes()?;
        let member = |name: &str| value_at(&body, &[name.into()]).ok().flatten();
        let token = member("access_token").ok_or_else(|| Error::new(ErrorKind::Io, "the reply has no access_token"))?;
        let lifetime = member("expires_in").and_then(|seconds| seconds.parse::<u32>().ok());
        Ok((token, lifetime.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()).mul_f32(0.9))))
    }
}
