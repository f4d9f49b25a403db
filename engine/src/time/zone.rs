use std::sync::Arc;

use arrow::array::timezone::Tz;
use chrono::{DateTime, LocalResult, Offset, SecondsFormat, TimeZone};
use serde::{Deserialize, Serialize};

use super::{DAY, SECOND, civil};
use crate::error::{Error, Result, nearest, quote};

/// An IANA time zone or a fixed offset. The host's own zone is never consulted.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone {
    name: Arc<str>,
    /// `None` is UTC, which needs no lookups.
    rules: Option<Tz>,
}

impl Zone {
    pub fn utc() -> Self {
        Self { name: "UTC".into(), rules: None }
    }

    pub fn parse(name: &str) -> Result<Self> {
        if ["UTC", "Etc/UTC", "Z", "+00:00"].iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
            return Ok(Self::utc());
        }
        let rules = name.parse().map_err(|_| {
            let known = chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name());
            Error::project(format!("{} is not a time zone", quote(name)))
                .hint(format!("did you mean \"{}\"?", nearest(name, known).unwrap_or("UTC")))
        })?;
        Ok(Self { name: name.into(), rules: Some(rules) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_utc(&self) -> bool {
        self.rules.is_none()
    }

    /// The name for Arrow's timestamp type, whose kernels are quickest with a fixed offset.
    pub(crate) fn arrow_name(&self) -> Arc<str> {
        if self.rules.is_some() { self.name.clone() } else { "+00:00".into() }
    }

    pub(crate) fn offset_at(&self, instant: i64) -> i64 {
        self.rules.map_or(0, |rules| {
            i64::from(rules.offset_from_utc_datetime(&civil(instant)).fix().local_minus_utc()) * SECOND
        })
    }

    pub fn wall(&self, instant: i64) -> i64 {
        instant.saturating_add(self.offset_at(instant))
    }

    /// The first and the last instant at which clocks show `wall`, or `None` if they skip it.
    pub(crate) fn instants(&self, wall: i64) -> Option<(i64, i64)> {
        let Some(rules) = self.rules else { return Some((wall, wall)) };
        let instant = |offset: <Tz as TimeZone>::Offset| wall - i64::from(offset.fix().local_minus_utc()) * SECOND;
        match rules.offset_from_local_datetime(&civil(wall)) {
            LocalResult::Single(only) => Some((instant(only), instant(only))),
            LocalResult::Ambiguous(a, b) => Some((instant(a).min(instant(b)), instant(a).max(instant(b)))),
            LocalResult::None => None,
        }
    }

    /// The first instant at which clocks show `wall` or later.
    pub fn reach(&self, wall: i64) -> i64 {
        if let Some((first, _)) = self.instants(wall) {
            return first;
        }
        let (mut before, mut after) = (wall - DAY, wall + DAY);
        while after - before > 1 {
            let middle = before + (after - before) / 2;
            *(if self.wall(middle) < wall { &mut before } else { &mut after }) = middle;
        }
        after
    }

    pub(crate) fn local(&self, instant: i64) -> DateTime<chrono::FixedOffset> {
        let utc = civil(instant);
        self.rules.map_or(chrono::Utc.fix(), |rules| rules.offset_from_utc_datetime(&utc).fix()).from_utc_datetime(&utc)
    }

    /// The instant in RFC 3339, with this zone's offset.
    pub fn show(&self, instant: i64) -> String {
        self.local(instant).to_rfc3339_opts(SecondsFormat::AutoSi, true)
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Zone {}

impl std::hash::Hash for Zone {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::parse(&name)
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name.to_string()
    }
}
