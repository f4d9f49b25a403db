//! Finds a span's next page.

use std::sync::LazyLock;

use regex::Regex;
use spanwise_engine::{Error, Result, Setting, quote};
use url::Url;

use super::client::Reply;
use crate::formats::{pointer, value_at};

const MAX_PAGES: u64 = 10_000;

pub(super) struct Paging {
    kind: Kind,
    /// The query parameter that names a page.
    param: String,
    /// The number of the first page, or the offset of the first row.
    start: u64,
    /// Where a reply has the next cursor or URL.
    next: Option<Vec<String>>,
    pub max_pages: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Page,
    Offset,
    Cursor,
    Link,
}

/// How far a span's fetch has come.
#[derive(Default)]
pub(super) struct Progress {
    pub pages: u64,
    rows: u64,
}

impl Paging {
    pub fn parse(setting: &Setting) -> Result<Self> {
        const KINDS: [(&str, Kind); 4] =
            [("page", Kind::Page), ("offset", Kind::Offset), ("cursor", Kind::Cursor), ("link", Kind::Link)];
        let table = setting.table().ok();
        table.map(|table| table.allow(&[&["type", "param", "start", "next", "max_pages"]])).transpose()?;
        let named = table.map_or(Ok(setting), |table| table.require("type"))?;
        let (kind, get) = (named.choice(&KINDS)?, |key| table.and_then(|table| table.get(key)));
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
            kind,
            next,
        })
    }

    pub fn first(&self, url: &Url) -> Url {
        if matches!(self.kind, Kind::Page | Kind::Offset) {
            self.with_param(url, &self.start.to_string())
        } else {
            url.clone()
        }
    }

    /// Pages and offsets end at a page without rows, since servers may send short ones on the way.
    pub fn next(
        &self,
        home: &Url,
        reply: &Reply,
        progress: &mut Progress,
        count_rows: impl FnOnce() -> Result<u64>,
    ) -> Result<Option<Url>> {
        let given = match &self.next {
            _ if matches!(self.kind, Kind::Page | Kind::Offset) => {
                let rows = count_rows()?;
                progress.rows += rows;
                (rows > 0).then(|| {
                    (self.start + if self.kind == Kind::Page { progress.pages } else { progress.rows }).to_string()
                })
            }
            Some(next) if reply.body.size() > 0 => value_at(&reply.bytes()?, next)?,
            _ => reply.all_headers("link").find_map(next_link).map(String::from),
        };
        let follow = |given: String| match self.kind {
            Kind::Link => reply
                .url
                .join(&given)
                .map_err(|_| Error::data(format!("the next page's link {} is not valid", quote(&given)))),
            _ => Ok(self.with_param(home, &given)),
        };
        given.filter(|given| !given.is_empty()).map(follow).transpose()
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

/// The target of `rel="next"` in a `Link` header.
fn next_link(header: &str) -> Option<&str> {
    static LINK: LazyLock<Option<[Regex; 2]>> = LazyLock::new(|| {
        let parameter = r#"\s*;\s*([^\s=;,]+)(?:\s*=\s*("(?:[^"\\]|\\.)*"|[^\s;,]*))?"#;
        Some([Regex::new(&format!("<([^>]*)>((?:{parameter})*)")).ok()?, Regex::new(parameter).ok()?])
    });
    let [link, parameter] = LINK.as_ref()?;
    let is_next = |found: regex::Captures| {
        let mut words = found.get(2).map_or("", |value| value.as_str()).split(['"', ' ']);
        found[1].eq_ignore_ascii_case("rel") && words.any(|word| word.eq_ignore_ascii_case("next"))
    };
    Some(link.captures_iter(header).find(|link| parameter.captures_iter(&link[2]).any(is_next))?.get(1)?.as_str())
}
