//! One GET, tried until it gives a whole reply.

use std::io::{Read, Write};
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, StatusCode};
use spanwise_engine::store::Blob;
use spanwise_engine::time::Period;
use spanwise_engine::{Error, ErrorKind, Result, Secrets, Setting, Settings, Stop, quote};
use tempfile::SpooledTempFile;
use url::{Host, Url};

use super::auth::Auth;
use crate::files::spooled_blob;

/// A longer reply waits for its job in a temporary file.
pub(super) const BYTES_IN_MEMORY: usize = 8 << 20;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
const MAX_REDIRECTS: usize = 10;
/// A page is read whole to find the next one.
const MAX_PAGE_BYTES: u64 = 256 << 20;

pub(crate) struct Client {
    headers: HeaderMap,
    auth: Option<Auth>,
    /// Gets the credentials that are sent, which a server may quote back.
    pub secrets: Secrets,
    retries: u32,
    retry_delay: Duration,
    timeout: Duration,
    pub is_loopback: bool,
    /// Made on first use, because loading the trusted certificates takes a while.
    inner: OnceLock<Result<reqwest::Client>>,
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub url: Url,
    headers: HeaderMap,
    pub body: Blob,
}

pub(crate) fn web_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| Error::project("expected a URL that starts with http:// or https://"))
}

fn duration(setting: &Setting) -> Result<Duration> {
    let fixed =
        setting.parse(Period::parse)?.fixed().ok_or_else(|| setting.error("expected a length such as \"30s\""))?;
    Ok(Duration::from_micros(fixed.unsigned_abs()))
}

impl Client {
    pub fn new(settings: &Settings, url: &Url) -> Result<Self> {
        let secrets = settings.secrets().clone();
        let mut headers = HeaderMap::new();
        for entry in settings.get("headers").map(Setting::table).transpose()?.map_or(&[][..], Settings::entries) {
            let name = HeaderName::try_from(entry.key()).map_err(|_| entry.error("this is not a header's name"))?;
            let text = entry.text()?;
            secrets.add_parameter(entry.key(), &text);
            let mut value = HeaderValue::try_from(text).map_err(|_| entry.error("a header cannot hold line breaks"))?;
            value.set_sensitive(true);
            headers.append(name, value);
        }
        let auth = settings.read("auth", |auth| Auth::parse(auth.table()?))?;
        Ok(Self {
            secrets,
            auth,
            headers,
            retries: settings.read("retries", |count| count.number(0..=100))?.unwrap_or(3) as u32,
            retry_delay: settings.read("retry_delay", duration)?.unwrap_or(Duration::from_secs(1)),
            timeout: settings.read("timeout", duration)?.unwrap_or(Duration::from_secs(60)),
            is_loopback: match url.host() {
                Some(Host::Ipv4(address)) => address.is_loopback(),
                Some(Host::Ipv6(address)) => address.is_loopback(),
                host => host == Some(Host::Domain("localhost")),
            },
            inner: OnceLock::new(),
        })
    }

    fn inner(&self) -> Result<&reqwest::Client> {
        let build = || {
            let builder = reqwest::Client::builder()
                .user_agent(concat!("spanwise/", env!("CARGO_PKG_VERSION")))
                .redirect(Policy::none())
                .connect_timeout(self.timeout)
                .read_timeout(self.timeout);
            let builder = if self.is_loopback { builder.no_proxy() } else { builder };
            builder.build().map_err(|error| Error::io("cannot set up HTTP", error))
        };
        self.inner.get_or_init(build).as_ref().map_err(Error::clone)
    }

    /// Follows redirects. Credentials go to the origin of `home` alone. The reply may be a refusal.
    pub fn get(&self, home: &Url, mut url: Url) -> Result<Reply> {
        for _ in 0..=MAX_REDIRECTS {
            let reply = if url.origin() == home.origin() {
                self.get_as_user(home, url.clone())?
            } else {
                self.retrying(|client| client.get(url.clone()))?
            };
            match reply.header("location").filter(|_| reply.status.is_redirection()) {
                Some(location) => {
                    url = url.join(&location).map_err(|error| Error::io("a redirect is not valid", error))?
                }
                None => return Ok(reply),
            }
        }
        Err(Error::new(ErrorKind::Io, format!("the server redirected more than {MAX_REDIRECTS} times")))
    }

    fn get_as_user(&self, home: &Url, mut url: Url) -> Result<Reply> {
        let _ = (url.set_username(home.username()), url.set_password(home.password()));
        let send = |refused: Option<&str>| {
            let token = self.auth.as_ref().map(|auth| auth.token(self, refused)).transpose()?.flatten();
            let request = |client: &reqwest::Client| {
                let request = client.get(url.clone()).headers(self.headers.clone());
                self.auth.iter().fold(request, |request, auth| auth.apply(request, token.as_deref()))
            };
            Ok::<_, Error>((self.retrying(request)?, token))
        };
        match send(None)? {
            (reply, Some(token)) if reply.status == StatusCode::UNAUTHORIZED => Ok(send(Some(&token))?.0),
            (reply, _) => Ok(reply),
        }
    }

    pub fn once(&self, request: impl Fn(&reqwest::Client) -> RequestBuilder) -> Result<Reply> {
        let (client, request) = request(self.inner()?).build_split();
        let request = request.map_err(|error| Error::io("the request is not valid", error.without_url()))?;
        let sent = request.headers().get("authorization").and_then(|value| value.to_str().ok());
        sent.into_iter().for_each(|sent| self.secrets.add_parameter("authorization", sent));
        Stop::wait_for(receive(client, request))
    }

    /// The pause after so many earlier pauses.
    pub fn backoff(&self, attempt: u32) -> Duration {
        self.retry_delay.saturating_mul(1 << attempt.min(16)).min(LONGEST_BACKOFF.max(self.retry_delay))
    }

    pub fn retrying(&self, request: impl Fn(&reqwest::Client) -> RequestBuilder) -> Result<Reply> {
        for attempt in 0.. {
            let (error, asked) = match self.once(&request) {
                Ok(reply) if !(reply.status.is_server_error() || [408, 429].contains(&reply.status.as_u16())) => {
                    return Ok(reply);
                }
                Ok(reply) => (reply.refusal(), reply.retry_after()),
                Err(error) => (error, None),
            };
            if attempt == self.retries {
                return Err(
                    error.hint(format!("it was tried {} times; run again later, or raise `retries`", attempt + 1))
                );
            }
            if let Some(wait) = asked.filter(|wait| *wait > LONGEST_RETRY_AFTER) {
                return Err(
                    error.hint(format!("the server asks for a wait of {} seconds; run again then", wait.as_secs()))
                );
            }
            Stop::sleep(asked.unwrap_or_default().max(self.backoff(attempt)))?;
        }
        unreachable!("the last attempt returns")
    }
}

async fn receive(client: reqwest::Client, request: reqwest::Request) -> Result<Reply> {
    let failed = |error: reqwest::Error| {
        // The URL may hold secrets, and only the innermost cause says what happened.
        let error = error.without_url();
        let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source()).last();
        Error::new(ErrorKind::Io, format!("the request failed: {}", cause.unwrap_or(&error))).caused_by(error)
    };
    let mut response = client.execute(request).await.map_err(failed)?;
    let mut body = SpooledTempFile::new(BYTES_IN_MEMORY);
    while let Some(bytes) = response.chunk().await.map_err(failed)? {
        body.write_all(&bytes).map_err(|error| Error::io("cannot keep the reply in a temporary file", error))?;
    }
    let body = spooled_blob(body).map_err(|error| Error::io("cannot read the reply", error))?;
    Ok(Reply {
        status: response.status(),
        url: response.url().clone(),
        headers: std::mem::take(response.headers_mut()),
        body,
    })
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<String> {
        self.all_headers(name).next()
    }

    /// A value that is not UTF-8 is Latin-1, as HTTP once prescribed.
    pub fn all_headers<'a>(&'a self, name: &str) -> impl Iterator<Item = String> + use<'a> {
        self.headers.get_all(name).into_iter().map(HeaderValue::as_bytes).map(|bytes| {
            String::from_utf8(bytes.into()).unwrap_or_else(|_| bytes.iter().copied().map(char::from).collect())
        })
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        if self.body.size() > MAX_PAGE_BYTES {
            return Err(Error::data(format!("a page is longer than the limit of {} MiB", MAX_PAGE_BYTES >> 20))
                .hint("ask for smaller pages"));
        }
        self.first_bytes(MAX_PAGE_BYTES)
    }

    fn first_bytes(&self, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.body
            .reader()
            .take(count)
            .read_to_end(&mut bytes)
            .map_err(|error| Error::io("cannot read the reply", error))?;
        Ok(bytes)
    }

    pub fn successful(self) -> Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(self.refusal()) }
    }

    pub fn refusal(&self) -> Error {
        let said = self.first_bytes(400).ok().filter(|bytes| !bytes.is_empty());
        let said = said.map(|bytes| format!(": {}", quote(String::from_utf8_lossy(&bytes).trim()))).unwrap_or_default();
        let error = Error::new(ErrorKind::Io, format!("the server answered {}{said}", self.status));
        match self.status.as_u16() {
            401 | 403 => error.hint("check the credentials in `headers` or `auth`"),
            400 | 404 => error.hint("check `url`"),
            _ => error,
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?;
        let until = || (chrono::DateTime::parse_from_rfc2822(&value).ok()?.to_utc() - chrono::Utc::now()).to_std().ok();
        value.parse().ok().map(Duration::from_secs).or_else(until)
    }
}
