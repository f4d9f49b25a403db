//! A server's URL, with its TLS parameters in any of their usual spellings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use spanwise_engine::{Error, Result};
use url::Url;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Tls {
    Off,
    /// If the server offers it.
    Preferred,
    /// Whatever the server's certificate.
    Required,
    VerifyAuthority,
    VerifyName,
}

pub(super) struct Address {
    /// Without the TLS parameters.
    pub url: Url,
    pub tls: Tls,
    /// A PEM file of the authorities to trust, in place of the usual ones.
    pub authority: Option<PathBuf>,
}

impl Address {
    /// No message repeats the URL, which may hold a password.
    pub fn parse(text: &str, schemes: &[&str], dir: &Path) -> Result<Self> {
        let example = format!(
            "write {}://user:password@host:port/database, with %40 for @ and %23 for # in a password",
            schemes[0]
        );
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        // SQLAlchemy names its driver after a plus sign.
        let is_known = schemes.contains(&scheme.to_lowercase().split('+').next().unwrap_or_default());
        let url =
            Url::parse(&format!("{}://{rest}", schemes[0])).ok().filter(|url| is_known && url.fragment().is_none());
        let mut url = url.ok_or_else(|| Error::project("it is not a URL of this kind of database").hint(example))?;
        let (mut tls, mut authority, mut others) = (None, None, Vec::new());
        for (pair, (name, value)) in
            url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()).zip(url.query_pairs())
        {
            let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
            match (&*plain(&name), &*plain(&value)) {
                ("sslrootcert" | "sslca", "system") => tls = tls.or(Some(Tls::VerifyName)),
                ("sslrootcert" | "sslca", _) => authority = Some(dir.join(&*value)),
                ("sslmode", "disable" | "disabled") | ("ssl" | "requiressl", "false") => tls = Some(Tls::Off),
                ("sslmode", "allow" | "prefer" | "preferred") => tls = Some(Tls::Preferred),
                ("sslmode", "require" | "required") => tls = Some(Tls::Required),
                ("sslmode", "verifyca") => tls = Some(Tls::VerifyAuthority),
                ("sslmode", "verifyfull" | "verifyidentity") | ("ssl" | "requiressl", "true") => {
                    tls = Some(Tls::VerifyName)
                }
                ("sslmode" | "ssl" | "requiressl", _) => {
                    return Err(Error::project("its TLS mode is not known")
                        .hint("use sslmode=disable, prefer, require, verify-ca or verify-full"));
                }
                _ => others.push(pair.to_owned()),
            }
        }
        url.set_query(Some(others.join("&")).filter(|query| !query.is_empty()).as_deref());
        let tls = match (tls, &authority) {
            (None, Some(_)) => Tls::VerifyName,
            (Some(Tls::Preferred | Tls::Required), Some(_)) => Tls::VerifyAuthority,
            (tls, _) => tls.unwrap_or(Tls::Off),
        };
        Ok(Self { url, tls, authority })
    }

    /// The host, the port and the database, as a number that gives none of them away.
    pub fn identity(&self) -> u64 {
        let place = format!("{:?}:{:?}{}", self.url.host_str(), self.url.port(), self.url.path());
        xxhash_rust::xxh3::xxh3_64(place.as_bytes())
    }

    pub fn unreachable(&self, error: Error) -> Error {
        error.about("cannot connect to the database").hint("check `url`, and that the server is up")
    }
}
