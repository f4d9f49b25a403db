//! Finds a span's next page, or that there is none.
//!
//! An end that comes too soon would lose rows silently. So a span fails whenever the rule that `paginate` gives finds
//! no next page, and the reply says that there is one.

use std::sync::atomic::{AtomicBool, Ordering};

use spanwise_engine::{Error, Result, Setting, quote};
use url::Url;

use super::client::Reply;
use super::link::next_link;
use super::signs::{Signs, marks_the_end};
use super::tally::Tally;
use crate::formats::{LAST_ITEM, Scalar, pointer, value_at, written};

const MAX_PAGES: u64 = 10_000;
/// Some APIs name a next page for ever, so that is believed for only so many empty pages in a row.
pub(super) const MAX_EMPTY_PAGES: u64 = 3;

pub(super) struct Paging {
    kind: Kind,
    /// The query parameter that names a page.
    param: String,
    /// The number of the first page, or the offset of the first row.
    start: u64,
    /// Where a reply has the next cursor or URL.
    next: Option<Vec<String>>,
    /// Where a reply says whether another page follows.
    more: Option<Vec<String>>,
    /// Where a reply has its rows.
    records: Vec<String>,
    /// Whether any span has shown `next` to be right. Many APIs leave it out of a last page.
    has_matched: AtomicBool,
    /// Whether totals, repeated rows and other doubts are heeded.
    is_checked: bool,
    pub max_pages: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Page,
    Offset,
    Cursor,
    Link,
    /// The first page is all that is wanted.
    None,
}

/// How far a span's fetch has come.
#[derive(Default)]
pub(super) struct Progress {
    pub tally: Tally,
    pub warning: Option<String>,
}

impl Paging {
    pub fn parse(setting: &Setting, records: &[String]) -> Result<Self> {
        const KINDS: [(&str, Kind); 5] = [
            ("page", Kind::Page),
            ("offset", Kind::Offset),
            ("cursor", Kind::Cursor),
            ("link", Kind::Link),
            ("none", Kind::None),
        ];
        let table = setting.table().ok();
        table
            .map(|table| table.allow(&[&["type", "param", "start", "next", "more", "check", "max_pages"]]))
            .transpose()?;
        let named = table.map_or(Ok(setting), |table| table.require("type"))?;
        let kind = named.choice(&KINDS)?;
        let get = |key| table.and_then(|table| table.get(key));
        let next = get("next").map(|next| next.parse(pointer)).transpose()?;
        if kind == Kind::Cursor && next.is_none() {
            return Err(setting
                .error("say where a reply has the cursor")
                .hint("write { type = \"cursor\", next = \"/meta/next_cursor\" }"));
        }
        let number = |key, otherwise| get(key).map_or(Ok(otherwise), |number| number.number(0..=u32::MAX.into()));
        Ok(Self {
            param: get("param").unwrap_or(named).text()?,
            start: number("start", u64::from(kind == Kind::Page))?,
            max_pages: number("max_pages", MAX_PAGES)?,
            more: get("more").map(|more| more.parse(pointer)).transpose()?,
            is_checked: get("check").map_or(Ok(true), Setting::flag)?,
            records: records.into(),
            has_matched: AtomicBool::new(false),
            kind,
            next,
        })
    }

    pub fn is_off(&self) -> bool {
        self.kind == Kind::None
    }

    pub fn first(&self, url: &Url) -> Url {
        if self.is_numbered() { self.with_param(url, &self.start.to_string()) } else { url.clone() }
    }

    /// `progress` has counted this reply.
    pub fn next(&self, home: &Url, reply: &Reply, signs: &Signs, progress: &mut Progress) -> Result<Option<Url>> {
        let tally = &progress.tally;
        let has_rows = tally.empty_pages == 0;
        let more = self.more(reply, signs)?;
        if more == Some(false) {
            return self.check_last(signs, tally).map(|()| None);
        }
        let promise = || match &self.more {
            Some(pointer) => more.map(|_| written(pointer)),
            None => signs.flag.clone().and_then(|(place, has_more)| has_more.then_some(place)),
        };
        if self.is_numbered() {
            let number = self.start + if self.kind == Kind::Page { tally.pages } else { tally.rows };
            let next = self.with_param(home, &number.to_string());
            // Servers may send short pages on the way, so only an empty one is the end.
            if has_rows || promise().is_some() {
                return self.check_number(reply, number).map(|()| Some(next));
            }
            let Some(sign) = signs.of_more(self.pages_through(tally), || Ok(u64::MAX))? else { return Ok(None) };
            if self.kind == Kind::Page && tally.empty_pages <= MAX_EMPTY_PAGES {
                return Ok(Some(next));
            }
            let warning = format!("paging ended at a page without rows, although {sign} says that more follows");
            progress.warning = self.is_checked.then_some(warning);
            return Ok(None);
        }
        let given = self.given(reply)?;
        if let Scalar::Text(given) = &given
            && !given.is_empty()
        {
            self.has_matched.store(true, Ordering::Relaxed);
            let invalid = |_| Error::data(format!("the next page's link {} is not valid", quote(given)));
            let next = if self.kind == Kind::Link {
                reply.url.join(given).map_err(invalid)?
            } else {
                self.with_param(home, given)
            };
            // A feed that has caught up answers with no rows, and with the cursor that it was asked for.
            let is_same = next.path() == reply.url.path() && next.query() == reply.url.query();
            return Ok((!is_same || promise().is_some() || has_rows).then_some(next));
        }
        if let Some(sign) = signs.failure.as_ref().filter(|_| self.is_checked && !has_rows && tally.pages > 1) {
            return Err(Error::data(format!("the page has no rows, and {sign} says that its request failed"))
                .hint("run again later; if the API always ends so, set check = false in `paginate`"));
        } else if let Some(sign) = promise() {
            return Err(self.cut_short(&sign));
        }
        if (given == Scalar::Missing && tally.pages == 1) || self.is_in_row() {
            progress.warning = self.check_unmatched(signs, tally)?;
        }
        Ok(None)
    }

    /// Judges the rows of all pages. Returns a warning.
    pub fn check_rows(&self, tally: &Tally, has_key: bool) -> Result<Option<Error>> {
        if self.is_checked { tally.check(has_key, !self.is_numbered() || self.start <= 1) } else { Ok(None) }
    }

    /// Fails if the `Link` header gives the next page another `number`.
    fn check_number(&self, reply: &Reply, number: u64) -> Result<()> {
        let link = next_link(reply).ok().flatten().and_then(|link| reply.url.join(&link).ok());
        let linked = link.and_then(|link| link.query_pairs().find(|(name, _)| *name == self.param)?.1.parse().ok());
        linked.filter(|linked: &u64| self.is_checked && *linked != number).map_or(Ok(()), |linked| {
            Err(Error::data(format!("the header Link says that {} {linked} is next, not {number}", self.param))
                .hint("set paginate = \"link\""))
        })
    }

    /// Fails if the reply gainsays its flag at `more`. A cursor does not: a feed's last page has one too.
    fn check_last(&self, signs: &Signs, tally: &Tally) -> Result<()> {
        let more = self.more.as_deref().map(written).unwrap_or_default();
        let flag = signs.flag.clone().and_then(|(place, has_more)| has_more.then_some(place));
        let pages =
            || signs.of_pages_after(self.pages_through(tally)).filter(|_| self.kind != Kind::Offset && tally.rows > 0);
        flag.or_else(pages).filter(|_| self.is_checked).map_or(Ok(()), |sign| {
            Err(Error::data(format!("{more} ends paging, although {sign} says that more follows"))
                .hint("in `paginate`, point `more` at a flag that is true while more follows, or set check = false"))
        })
    }

    /// Fails unless a `refusal` with status 404 just means that the page before, with these `signs`, was the last.
    pub fn check_not_found(&self, refusal: Error, signs: &Signs, tally: &Tally) -> Result<()> {
        let pages = self.pages_through(tally);
        let is_flagged_last = matches!(signs.flag, Some((_, false)));
        let sign = match (&self.more, &self.next) {
            (Some(more), _) => Some(written(more)),
            _ if is_flagged_last => None,
            // The rows before `start` were not counted, so a total of rows tells nothing.
            _ if self.kind == Kind::Page && self.start > 1 => signs.of_more(pages, || Ok(u64::MAX))?,
            _ if self.is_numbered() || self.is_in_row() => {
                signs.of_more(pages, || Ok(self.start_row() + tally.rows))?
            }
            (_, Some(next)) => Some(written(next)),
            (_, None) => Some("the header Link".into()),
        };
        sign.map_or(Ok(()), |sign| {
            let message = format!("{}, although {sign} of the page before says that more follows", refusal.message());
            Err(Error::new(refusal.kind(), message).hint("run again later, or check `paginate`"))
        })
    }

    fn is_numbered(&self) -> bool {
        matches!(self.kind, Kind::Page | Kind::Offset)
    }

    /// The pages so far, with those that `start` leaves out.
    fn pages_through(&self, tally: &Tally) -> u64 {
        tally.pages + if self.kind == Kind::Page { self.start.saturating_sub(1) } else { 0 }
    }

    /// The rows that are left out at the start. An offset of 1 may be that of the first row.
    fn start_row(&self) -> u64 {
        if self.kind == Kind::Offset && self.start > 1 { self.start } else { 0 }
    }

    /// Whether the cursor is a member of the last row.
    fn is_in_row(&self) -> bool {
        let below_records = self.next.as_ref().and_then(|next| next.strip_prefix(&*self.records));
        below_records.is_some_and(|steps| steps.first().is_some_and(|step| step == LAST_ITEM))
    }

    pub fn signs(&self, reply: &Reply) -> Signs {
        let mut signs = Signs::of(reply, &self.records);
        if !self.is_checked {
            (signs.total, signs.pages) = (None, None);
        }
        signs
    }

    /// Whether more follows by the flag at `more`, if that is set and the reply has a body.
    fn more(&self, reply: &Reply, signs: &Signs) -> Result<Option<bool>> {
        let Some(pointer) = self.more.as_ref().filter(|_| reply.body.size() > 0) else { return Ok(None) };
        value_at(&reply.bytes()?, pointer)?.flag().map(|flag| Some(flag != marks_the_end(pointer))).ok_or_else(|| {
            let hint = match &signs.flag {
                Some((place, _)) => format!("check `more`; the reply has a flag at {place}"),
                None => "check `more`, or leave it out if the last page has no such flag".into(),
            };
            Error::data(format!("the reply has neither true nor false at {}", written(pointer))).hint(hint)
        })
    }

    /// The cursor or the link.
    fn given(&self, reply: &Reply) -> Result<Scalar> {
        match &self.next {
            Some(next) if reply.body.size() > 0 => match value_at(&reply.bytes()?, next)? {
                Scalar::Flag(true) | Scalar::Nested => {
                    Err(Error::data(format!("the reply has neither a text nor a number at {}", written(next)))
                        .hint("point `next` at the cursor or the link itself, and `more` at a flag"))
                }
                given => Ok(given),
            },
            _ if self.kind == Kind::Link => Ok(next_link(reply)?.map_or(Scalar::Missing, Scalar::Text)),
            _ => Ok(Scalar::Null),
        }
    }

    /// Judges a page where `next` may be wrong, because it matched nothing. Returns a warning.
    fn check_unmatched(&self, signs: &Signs, tally: &Tally) -> Result<Option<String>> {
        let has_rows = tally.empty_pages == 0;
        let next = self.next.as_deref().map(written);
        if self.is_in_row() && !has_rows {
            return Ok(None);
        } else if let Some(next) = next.as_ref().filter(|_| self.is_in_row() && signs.flag.is_none()) {
            return Err(Error::data(format!("the last row has no cursor at {next}")).hint("check `next`"));
        } else if let Some(sign) = signs.of_more(tally.pages, || Ok(tally.rows))? {
            return Err(self.cut_short(&sign));
        } else if next.is_none() {
            let hint = "if it is, set paginate = { type = \"cursor\", next = \"…\" }; else check = false";
            return Ok(signs.doubt().filter(|_| self.is_checked).map(|doubt| doubt.hint(hint).to_string()));
        }
        let Some(next) = next.filter(|_| !self.has_matched.load(Ordering::Relaxed)) else { return Ok(None) };
        Ok(has_rows.then(|| format!("`next` matched nothing at {next}, so one page was taken for all")))
    }

    fn cut_short(&self, sign: &str) -> Error {
        let lack = self
            .next
            .as_ref()
            .map_or("no Link header with rel=\"next\"".into(), |next| format!("nothing at {}", written(next)));
        Error::data(format!("the reply has {lack}, although {sign} says that more follows"))
            .hint("in `paginate`, point `next` at the next page's cursor or link")
    }

    /// Leaves the other parameters spelled as they are.
    fn with_param(&self, url: &Url, value: &str) -> Url {
        let is_other = |pair: &&str| {
            url::form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(name, _)| name != self.param)
        };
        let others: Vec<&str> = url.query().unwrap_or_default().split('&').filter(is_other).collect();
        let mut next = url.clone();
        next.set_query(Some(&others.join("&")));
        next.query_pairs_mut().append_pair(&self.param, value);
        next
    }
}
