//! What a reply shows of further pages, under the names that APIs commonly use.
//!
//! These are guesses, so they never end a span. They only keep a doubtful end from passing for a true one.

use jiter::{Jiter, JiterError, Peek};
use spanwise_engine::Result;

use super::client::Reply;
use super::link::next_link;
use crate::formats::{Scalar, scalar, written};

/// Names in lower case, without punctuation.
const MORE: &str = "more hasmore hasmorepages hasmoreresults moreresults moreavailable hasnext hasnextpage istruncated";
const LAST: &str = "last islast islastpage endofstream";
const NEXT: &str = "next nextcursor nextpage nextpagetoken nexttoken nextoffset nextlink nexturl nexturi nextpageurl \
                    nextpageuri nextrecordsurl odatanextlink continuationtoken";
const ROWS: &str = "total count totalcount totalresults totalitems totalrecords totalelements totalsize odatacount";
const PAGES: &str = "totalpages pagecount pages lastpage";
/// How far below the top of a reply such members are looked for.
const DEEPEST: usize = 4;

/// Each with the pointer or the header that shows it.
#[derive(Default)]
pub(super) struct Signs {
    /// Whether a flag says that more follows.
    pub flag: Option<(String, bool)>,
    next: Option<String>,
    rows: Option<(String, u64)>,
    pages: Option<(String, u64)>,
}

impl Signs {
    /// `has_envelope` says whether the body is JSON that has more than its rows.
    pub fn of(reply: &Reply, has_envelope: bool) -> Self {
        let header = |name: &str| Some((format!("the header {name}"), reply.header(name)?.parse().ok()?));
        let mut signs = Self {
            flag: None,
            next: next_link(reply).ok().flatten().map(|_| "the header Link".into()),
            rows: header("X-Total-Count"),
            pages: header("X-Total-Pages"),
        };
        if has_envelope && let Ok(body) = reply.bytes() {
            // A body that is not valid fails when its rows are read.
            let _ = signs.look(&mut Jiter::new(&body), &mut Vec::new());
        }
        signs
    }

    /// What shows that more follows so many pages, if anything does. Counting the rows takes a pass over them.
    pub fn of_more(self, pages: u64, count_rows: impl FnOnce() -> Result<u64>) -> Result<Option<String>> {
        if let Some((place, has_more)) = self.flag {
            return Ok(has_more.then_some(place));
        }
        let sign = self.next.or(self.pages.filter(|(_, total)| *total > pages).map(|(place, _)| place));
        Ok(match (sign, self.rows) {
            (None, Some((place, total))) => (total > count_rows()?).then_some(place),
            (sign, _) => sign,
        })
    }

    fn look(&mut self, jiter: &mut Jiter, path: &mut Vec<String>) -> Result<(), JiterError> {
        match jiter.peek()? {
            Peek::Object if path.len() < DEEPEST => {
                let mut key = jiter.known_object()?.map(String::from);
                while let Some(name) = key {
                    path.push(name);
                    self.look(jiter, path)?;
                    path.pop();
                    key = jiter.next_key()?.map(String::from);
                }
            }
            Peek::Object | Peek::Array => jiter.next_skip()?,
            _ => self.note(path, scalar(jiter)?),
        }
        Ok(())
    }

    fn note(&mut self, path: &[String], value: Scalar) {
        let is_among = |names: &str, step: Option<&String>| {
            let plain = step.map(|step| step.to_lowercase().replace(|c: char| !c.is_alphanumeric(), ""));
            names.split(' ').any(|name| Some(name) == plain.as_deref())
        };
        let place = || written(path);
        let is_named = |names| is_among(names, path.last());
        match value {
            _ if is_named(MORE)
                && let Some(flag) = value.flag() =>
            {
                self.flag = Some((place(), flag))
            }
            Scalar::Flag(flag) if is_named(LAST) => self.flag = Some((place(), !flag)),
            Scalar::Text(text) if is_named(ROWS) => self.rows = text.parse().ok().map(|total| (place(), total)),
            Scalar::Text(text) if is_named(PAGES) => self.pages = text.parse().ok().map(|total| (place(), total)),
            // Also such as /links/next/href.
            Scalar::Text(text) if is_named(NEXT) || is_among(NEXT, path.iter().nth_back(1)) => {
                self.next = self.next.take().or((!["", "0", "-1"].contains(&&*text)).then(place));
            }
            _ => {}
        }
    }
}
