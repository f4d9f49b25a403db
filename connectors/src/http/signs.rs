//! What a reply shows of further pages, under the names that APIs commonly use.
//!
//! These are guesses, so they never end a span. They only keep a doubtful end from passing for a true one.

use std::io::Read;

use jiter::{Jiter, JiterError, Peek};
use spanwise_engine::{Error, Result};

use super::client::{BYTES_IN_MEMORY, Reply};
use super::link::next_link;
use crate::formats::{Scalar, scalar, written};

/// Names in lower case, without punctuation.
const MORE: &str = "more hasmore hasmorepages hasmoreresults moreresults moreavailable hasnext hasnextpage istruncated";
const LAST: &str = "last islast islastpage endofstream";
/// Flags that `more` may name, but that can be about other things than pages.
const DONE: &str = "done isdone finished isfinished complete completed iscomplete end isend eof final isfinal lastpage \
                    nomore exhausted";
const NEXT: &str = "next nextcursor nextpage nextpagetoken nexttoken nextoffset nextlink nexturl nexturi nextpageurl \
                    nextpageuri nextrecordsurl odatanextlink continuationtoken";
/// These may name the next page, or this one.
const CURSOR: &str = "cursor endcursor after marker nextmarker bookmark continuation pagetoken scrollid";
const ROWS: &str = "totalcount totalresults totalitems totalrecords totalelements totalsize odatacount";
const PLACE: &str = "page currentpage pagenumber perpage pagesize limit offset skip start startat maxresults";
/// Parts of the names of objects whose totals are about the reply's rows.
const ABOUT: &str = "meta pag info link cursor result response search header";
const PAGES: &str = "totalpages pagecount pages lastpage";
/// How far below the top of a reply such members are looked for.
const DEEPEST: usize = 4;
/// How much is looked at, at each end of a large reply.
const END_BYTES: u64 = 32 << 10;

/// How sure a name makes it that a number is that of all rows.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Trust {
    /// `count` may be of one page.
    Count,
    /// `total` may be a sum.
    Total,
    Rows,
}

#[derive(Clone)]
pub(super) struct Total {
    pub place: String,
    pub rows: u64,
    pub trust: Trust,
}

/// Each with the pointer or the header that shows it.
#[derive(Default)]
pub(super) struct Signs {
    /// Whether a flag says that more follows.
    pub flag: Option<(String, bool)>,
    pub total: Option<Total>,
    pub pages: Option<(String, u64)>,
    /// Whether the reply has a page's number, size or offset, or a member for the next one.
    pub tells_of_pages: bool,
    /// What says that the request failed, whatever its status.
    pub failure: Option<String>,
    next: Option<String>,
    cursor: Option<String>,
    has_currency: bool,
}

fn is_among(names: &str, step: Option<&String>) -> bool {
    let plain = step.map(|step| step.to_lowercase().replace(|c: char| !c.is_alphanumeric(), ""));
    names.split(' ').any(|name| Some(name) == plain.as_deref())
}

/// Whether a flag's name says that it is true on the last page.
pub(super) fn marks_the_end(pointer: &[String]) -> bool {
    is_among(LAST, pointer.last()) || is_among(DONE, pointer.last())
}

/// Texts of JSON that have what surrounds the rows. Those of a large reply are left out, to save a pass over them.
fn envelope(reply: &Reply, records: &[String]) -> Option<Vec<Vec<u8>>> {
    let size = reply.body.size();
    if size <= BYTES_IN_MEMORY as u64 {
        return Some(vec![reply.bytes().ok()?]);
    }
    let read = |at| {
        let mut bytes = Vec::new();
        reply.body.reader_at(at).take(END_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    let (head, tail) = (read(0)?, read(size - END_BYTES)?);
    // The rows end at the first bracket from which the rest makes a whole document.
    let opening: String = records.iter().map(|step| format!("{{{}:", serde_json::Value::from(&**step))).collect();
    let mut documents = memchr::memchr_iter(b']', &tail).map(|at| [opening.as_bytes(), b"[", &tail[at..]].concat());
    let rest = documents.find(|json| serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok());
    Some([head].into_iter().chain(rest).collect())
}

impl Signs {
    /// Without `records`, the body has nothing but rows.
    pub fn of(reply: &Reply, records: &[String]) -> Self {
        let header = |name: &str| Some((format!("the header {name}"), reply.header(name)?.parse().ok()?));
        let mut signs = Self {
            next: next_link(reply).ok().flatten().map(|_| "the header Link".into()),
            total: header("X-Total-Count").map(|(place, rows)| Total { place, rows, trust: Trust::Rows }),
            pages: header("X-Total-Pages"),
            ..Self::default()
        };
        if !records.is_empty() {
            for json in envelope(reply, records).unwrap_or_default() {
                // A body that is not valid fails when its rows are read.
                let _ = signs.look(&mut Jiter::new(&json), &mut Vec::new(), records);
            }
        }
        signs.total.take_if(|total| total.trust == Trust::Total && signs.has_currency);
        signs
    }

    /// What shows that more follows so many pages, if anything does. Counting the rows takes a pass over them.
    pub fn of_more(&self, pages: u64, count_rows: impl FnOnce() -> Result<u64>) -> Result<Option<String>> {
        if let Some((place, has_more)) = &self.flag {
            return Ok(has_more.then(|| place.clone()));
        }
        Ok(match (self.next.clone().or(self.of_pages_after(pages)), &self.total) {
            (None, Some(total)) => (total.rows > count_rows()?).then(|| total.place.clone()),
            (sign, _) => sign,
        })
    }

    pub fn of_pages_after(&self, pages: u64) -> Option<String> {
        self.pages.clone().filter(|(_, total)| *total > pages).map(|(place, _)| place)
    }

    /// A warning for a reply that has a cursor, and nothing else to tell whether it is the last.
    pub fn doubt(&self) -> Option<Error> {
        let is_untold = self.flag.is_none() && self.total.is_none() && self.pages.is_none();
        let cursor = self.cursor.as_ref().filter(|_| is_untold)?;
        Some(Error::data(format!("one page was taken for all, although {cursor} may be the cursor of another")))
    }

    fn look(&mut self, jiter: &mut Jiter, path: &mut Vec<String>, records: &[String]) -> Result<(), JiterError> {
        match jiter.peek()? {
            Peek::Object if path.len() < DEEPEST => {
                let mut key = jiter.known_object()?.map(String::from);
                while let Some(name) = key {
                    path.push(name);
                    self.look(jiter, path, records)?;
                    path.pop();
                    key = jiter.next_key()?.map(String::from);
                }
            }
            Peek::Object | Peek::Array => jiter.next_skip()?,
            _ => self.note(path, scalar(jiter)?, records),
        }
        Ok(())
    }

    fn note(&mut self, path: &[String], value: Scalar, records: &[String]) {
        let place = || written(path);
        let is_named = |names| is_among(names, path.last());
        let is_about_rows = path.iter().enumerate().rev().skip(1).all(|(depth, step)| {
            records.get(depth) == Some(step) || ABOUT.split(' ').any(|part| step.to_lowercase().contains(part))
        });
        let trusts = [(ROWS, Trust::Rows), ("total", Trust::Total), ("count", Trust::Count)];
        let trust = trusts.into_iter().find(|(names, _)| is_about_rows && is_named(names)).map(|(_, trust)| trust);
        self.tells_of_pages |= is_named(PLACE) || is_named(NEXT);
        self.has_currency |= is_named("currency currencycode");
        match value {
            _ if is_named(MORE)
                && let Some(flag) = value.flag() =>
            {
                self.flag = Some((place(), flag))
            }
            Scalar::Flag(flag) if is_named(LAST) => self.flag = Some((place(), !flag)),
            Scalar::Flag(false) if path.len() == 1 && is_named("ok success") => self.failure = Some(place()),
            Scalar::Text(text) if is_among("error", path.first()) && text.contains(char::is_alphabetic) => {
                self.failure = Some(place());
            }
            Scalar::Text(text) if let Some(trust) = trust => {
                let is_best = self.total.as_ref().is_none_or(|known| known.trust < trust);
                if is_best && let Ok(rows) = text.parse() {
                    self.total = Some(Total { place: place(), rows, trust });
                }
            }
            Scalar::Text(text) if is_about_rows && is_named(PAGES) => {
                self.pages = text.parse().ok().map(|total| (place(), total));
            }
            Scalar::Text(text) if ["", "0", "-1"].contains(&&*text) => {}
            // Also such as /links/next/href, and an offset that is a token.
            Scalar::Text(text)
                if is_named(NEXT)
                    || is_among(NEXT, path.iter().nth_back(1))
                    || (is_about_rows && is_named("offset") && text.contains(char::is_lowercase)) =>
            {
                self.next.get_or_insert_with(place);
            }
            Scalar::Text(_) if is_about_rows && is_named(CURSOR) => self.cursor = Some(place()),
            _ => {}
        }
    }
}
