//! Credentials other than fixed headers.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::RequestBuilder;
use spanwise_engine::{Error, ErrorKind, Result, Setting, Settings};
use url::Url;

use super::address::add_secrets;
use super::client::{Client, web_url};
use crate::formats::value_at;

pub(super) enum Auth {
    Basic { user: String, password: String },
    OAuth2(Box<OAuth2>),
}

/// A client of a server that issues bearer tokens.
pub(crate) struct OAuth2 {
    token_url: Url,
    client_id: String,
    client_secret: String,
    grant: Grant,
    /// The token, and when to get another.
    token: Mutex<Option<(String, Option<Instant>)>>,
}

pub(crate) enum Grant {
    ClientCredentials { scope: Option<String> },
    RefreshToken(String),
}

impl Auth {
    pub fn parse(settings: &Settings) -> Result<Self> {
        let text = |key| settings.require(key)?.text();
        let secret = |key| text(key).inspect(|secret| settings.secrets().add_credential(secret));
        if settings.require("type")?.choice(&[("basic", true), ("oauth2", false)])? {
            settings.allow(&[&["type", "user", "password"]])?;
            let user = text("user")?;
            let password = secret("password")?;
            // Some APIs take their key as the user's name, with no password or a dummy such as "X".
            if password.len() <= 1 {
                settings.secrets().add_credential(&user);
            }
            return Ok(Self::Basic { user, password });
        }
        settings.allow(&[&["type", "token_url", "client_id", "client_secret", "scope"]])?;
        let token_url = settings.require("token_url")?.parse(web_url)?;
        add_secrets(token_url.as_str(), settings.secrets());
        let grant = Grant::ClientCredentials { scope: settings.read("scope", Setting::text)? };
        Ok(Self::OAuth2(Box::new(OAuth2::new(token_url, text("client_id")?, secret("client_secret")?, grant))))
    }

    /// The bearer token to send, if it is that kind.
    pub fn token(&self, client: &Client, refused: Option<&str>) -> Result<Option<String>> {
        let Self::OAuth2(issuer) = self else { return Ok(None) };
        issuer.token(client, refused).map(Some).map_err(|error| error.about("cannot get a token").hint("check `auth`"))
    }

    pub fn apply(&self, request: RequestBuilder, token: Option<&str>) -> RequestBuilder {
        match self {
            Self::Basic { user, password } => request.basic_auth(user, Some(password)),
            Self::OAuth2(_) => request.bearer_auth(token.unwrap_or_default()),
        }
    }
}

impl OAuth2 {
    pub fn new(token_url: Url, client_id: String, client_secret: String, grant: Grant) -> Self {
        Self { token_url, client_id, client_secret, grant, token: Mutex::default() }
    }

    /// A token that has not expired, other than one that the server has just `refused`.
    pub fn token(&self, client: &Client, refused: Option<&str>) -> Result<String> {
        let mut held = self.token.lock();
        match &*held {
            Some((token, expiry)) if Some(&**token) != refused && expiry.is_none_or(|at| Instant::now() < at) => {
                Ok(token.clone())
            }
            _ => Ok(held.insert(self.request(client)?).0.clone()),
        }
    }

    fn request(&self, client: &Client) -> Result<(String, Option<Instant>)> {
        let post = |http: &reqwest::Client| http.post(self.token_url.clone()).header("accept", "application/json");
        let with_login = |form: &[(&str, &str)]| {
            let form = [form, &[("client_id", &self.client_id), ("client_secret", &self.client_secret)]].concat();
            client.retrying(|http| post(http).form(&form))
        };
        let reply = match &self.grant {
            Grant::RefreshToken(token) => with_login(&[("grant_type", "refresh_token"), ("refresh_token", token)])?,
            Grant::ClientCredentials { scope } => {
                let mut form = vec![("grant_type", "client_credentials")];
                form.extend(scope.as_deref().map(|scope| ("scope", scope)));
                let encode = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                let reply = client.retrying(|http| {
                    post(http).basic_auth(encode(&self.client_id), Some(encode(&self.client_secret))).form(&form)
                })?;
                // Every server should take the header, but some read the form alone.
                if [400, 401].contains(&reply.status.as_u16()) { with_login(&form)? } else { reply }
            }
        };
        let body = reply.successful()?.bytes()?;
        let member = |name: &str| value_at(&body, &[name.into()]).ok().and_then(|value| value.text());
        let token = member("access_token").ok_or_else(|| Error::new(ErrorKind::Io, "the reply has no access_token"))?;
        let lifetime = member("expires_in").and_then(|seconds| seconds.parse::<u32>().ok());
        Ok((token, lifetime.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()).mul_f32(0.9))))
    }
}
