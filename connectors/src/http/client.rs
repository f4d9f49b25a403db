//! One GET, tried until it gives a whole reply.

use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, StatusCode};
use spanwise_engine::store::{Blob, wait_for_io};
use spanwise_engine::time::Period;
use spanwise_engine::{Error, ErrorKind, Result, Setting, Settings, quote};
use tempfile::{SpooledData, SpooledTempFile};
use url::{Host, Url};

/// A longer reply waits for its job in a temporary file.
const BYTES_IN_MEMORY: usize = 8 << 20;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
const MAX_REDIRECTS: usize = 10;

pub(super) struct Client {
    headers: HeaderMap,
    retries: u32,
    retry_delay: Duration,
    timeout: Duration,
    is_loopback: bool,
    /// Made on first use, because loading the trusted certificates takes a while.
    inner: OnceLock<Result<reqwest::Client>>,
}

pub(super) struct Reply {
    pub status: StatusCode,
    headers: HeaderMap,
    body: Body,
}

enum Body {
    Bytes(Bytes),
    File(File),
}

fn duration(setting: &Setting) -> Result<Duration> {
    let fixed =
        setting.parse(Period::parse)?.fixed().ok_or_else(|| setting.error("expected a length such as \"30s\""))?;
    Ok(Duration::from_micros(fixed.unsigned_abs()))
}

impl Client {
    pub fn new(settings: &Settings, url: &Url) -> Result<Self> {
        let mut headers = HeaderMap::new();
        for entry in settings.get("headers").map(Setting::table).transpose()?.map_or(&[][..], Settings::entries) {
            let name = HeaderName::try_from(entry.key()).map_err(|_| entry.error("this is not a header's name"))?;
            let mut value =
                HeaderValue::try_from(entry.text()?).map_err(|_| entry.error("a header cannot hold line breaks"))?;
            value.set_sensitive(true);
            headers.append(name, value);
        }
        Ok(Self {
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

    /// Follows redirects. Headers and passwords go to the origin of `home` alone.
    pub fn get(&self, home: &Url) -> Result<Reply> {
        let mut url = home.clone();
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.retrying(|client| {
                let mut url = url.clone();
                if url.origin() != home.origin() {
                    return client.get(url);
                }
                let _ = (url.set_username(home.username()), url.set_password(home.password()));
                client.get(url).headers(self.headers.clone())
            })?;
            match reply.header("location").filter(|_| reply.status.is_redirection()) {
                Some(location) => {
                    url = url.join(location).map_err(|error| Error::io("a redirect is not valid", error))?
                }
                None if reply.status.is_success() => return Ok(reply),
                None => return Err(reply.refusal()),
            }
        }
        Err(Error::new(ErrorKind::Io, format!("the server redirected more than {MAX_REDIRECTS} times")))
    }

    fn retrying(&self, request: impl Fn(&reqwest::Client) -> RequestBuilder) -> Result<Reply> {
        for attempt in 0.. {
            let (error, asked) = match wait_for_io(receive(request(self.inner()?))) {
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
            let backoff =
                self.retry_delay.saturating_mul(1 << attempt.min(16)).min(LONGEST_BACKOFF.max(self.retry_delay));
            std::thread::sleep(asked.unwrap_or_default().max(backoff));
        }
        unreachable!("the last attempt returns")
    }
}

async fn receive(request: RequestBuilder) -> Result<Reply> {
    let failed = |error: reqwest::Error| {
        // The URL may hold secrets, and only the innermost cause says what happened.
        let error = error.without_url();
        let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source()).last();
        Error::new(ErrorKind::Io, format!("the request failed: {}", cause.unwrap_or(&error))).caused_by(error)
    };
    let mut response = request.send().await.map_err(failed)?;
    let mut body = SpooledTempFile::new(BYTES_IN_MEMORY);
    while let Some(bytes) = response.chunk().await.map_err(failed)? {
        body.write_all(&bytes).map_err(|error| Error::io("cannot keep the reply in a temporary file", error))?;
    }
    let body = match body.into_inner() {
        SpooledData::InMemory(bytes) => Body::Bytes(bytes.into_inner().into()),
        SpooledData::OnDisk(file) => Body::File(file),
    };
    Ok(Reply { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn body(&self) -> Result<Blob> {
        match &self.body {
            Body::Bytes(bytes) => Ok(Blob::Bytes(bytes.clone())),
            Body::File(file) => {
                file.try_clone().map(Blob::File).map_err(|error: io::Error| Error::io("cannot read the reply", error))
            }
        }
    }

    fn refusal(&self) -> Error {
        let said = match &self.body {
            Body::Bytes(bytes) if !bytes.is_empty() => {
                format!(": {}", quote(String::from_utf8_lossy(&bytes[..bytes.len().min(400)]).trim()))
            }
            _ => String::new(),
        };
        let error = Error::new(ErrorKind::Io, format!("the server answered {}{said}", self.status));
        match self.status.as_u16() {
            401 | 403 => error.hint("check the credentials in `headers`"),
            400 | 404 => error.hint("check `url`"),
            _ => error,
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?;
        let until = || (chrono::DateTime::parse_from_rfc2822(value).ok()?.to_utc() - chrono::Utc::now()).to_std().ok();
        value.parse().ok().map(Duration::from_secs).or_else(until)
    }
}
