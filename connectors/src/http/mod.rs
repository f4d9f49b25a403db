//! An API that is asked for one span at a time.

mod address;
pub(crate) mod auth;
pub(crate) mod client;
mod link;
mod pages;
mod paging;
mod signs;
mod tally;

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use spanwise_engine::connector::{Context, Input, Listing, Piece, Source};
use spanwise_engine::time::{Calendar, Span, Template};
use spanwise_engine::{Error, Result, Settings};
use url::Url;

use self::address::{GAP, add_secrets, shown};
use self::client::{Client, Reply, web_url};
use self::pages::{Fetched, Page};
use self::paging::{MAX_EMPTY_PAGES, Paging, Progress};
use self::signs::Signs;
use self::tally::check_unpaged;
use crate::files::Target;
use crate::formats::{Dialect, with_dialect_keys};

pub(crate) const KEYS: &[&str] = with_dialect_keys![
    "url",
    "headers",
    "auth",
    "paginate",
    "keep_raw",
    "retries",
    "retry_delay",
    "timeout",
    "concurrency"
];

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

struct Http {
    url: Template,
    /// The URL without its secrets, for messages.
    shown: Template,
    calendar: Calendar,
    client: Client,
    paging: Option<Paging>,
    has_key: bool,
    raw: Option<Arc<Target>>,
    dialect: Arc<Dialect>,
    concurrency: usize,
}

pub(crate) fn source(settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    let (url, calendar) = (settings.require("url")?, context.calendar);
    let template = url.template(calendar)?;
    if !calendar.is_whole() && settings.get("start").is_none() {
        return Err(settings.error("`start` is missing").hint("an API cannot be asked where its history begins"));
    }
    let first = web_url(&render(&template, calendar.span_at(0), calendar)).map_err(|error| url.blame(error))?;
    add_secrets(&template.render(calendar.span_at(0), &calendar.zone, |out, _| out.push(GAP)), settings.secrets());
    let dialect = Arc::new(Dialect::from_settings(settings, context)?);
    Ok(Arc::new(Http {
        url: template,
        shown: Template::parse(&shown(url.written()?))?,
        calendar: calendar.clone(),
        client: Client::new(settings, &first)?,
        paging: settings.read("paginate", |paginate| Paging::parse(paginate, &dialect.records))?,
        has_key: settings.get("key").is_some(),
        raw: settings.read("keep_raw", |path| Target::new(path, context))?,
        dialect,
        concurrency: settings.read("concurrency", |count| count.number(1..=256))?.unwrap_or(4) as usize,
    }))
}

fn render(template: &Template, span: Span, calendar: &Calendar) -> String {
    template.render(span, &calendar.zone, |out, value| out.extend(utf8_percent_encode(value, RESERVED)))
}

impl Http {
    fn fetch_pages(&self, paging: &Paging, home: &Url, name: &str, fetched: &mut Fetched) -> Result<()> {
        let mut progress = Progress::default();
        let mut asked = HashSet::default();
        let mut received = HashSet::default();
        let mut previous = None;
        let mut next = Some(paging.first(home));
        while let Some(url) = next {
            let name = format!("{name}, page {}", progress.tally.pages + 1);
            let placed = |error: Error| error.at(&name);
            let fail = |why: &str| Err(Error::data(why).at(&name).hint("check `paginate`"));
            if !asked.insert(url.clone()) {
                return fail("the server named a page that it had sent already, so paging would never end");
            } else if progress.tally.pages >= paging.max_pages {
                return fail(&format!("the span has more than max_pages = {} pages", paging.max_pages));
            }
            let reply = self.client.get(home, url).map_err(placed)?;
            if let Some(previous) = previous.take().filter(|_| reply.status == StatusCode::NOT_FOUND) {
                paging.check_not_found(reply.refusal(), &previous, &progress.tally).map_err(placed)?;
                break;
            }
            let reply = reply.successful().map_err(placed)?;
            let page = Page::new(&reply, name.clone(), &self.dialect);
            let signs = paging.signs(&reply);
            progress.tally.add(page.hash_rows(&self.dialect)?, &signs);
            next = paging.next(home, &reply, &signs, &mut progress).map_err(placed)?;
            let is_gap = (1..=MAX_EMPTY_PAGES).contains(&progress.tally.empty_pages);
            if next.is_some() && !is_gap && !received.insert(asked.hasher().hash_one(reply.bytes().map_err(placed)?)) {
                return fail("the server sent the same page twice, so it seems to ignore the paging parameter");
            }
            fetched.keep(page)?;
            previous = Some(signs);
        }
        let warning = paging.check_rows(&progress.tally, self.has_key).map_err(|error| error.at(name))?;
        fetched.warning = warning.map(|warning| warning.at(name).to_string()).or(progress.warning);
        Ok(())
    }

    fn fetch_one(&self, home: &Url, name: &str, fetched: &mut Fetched) -> Result<()> {
        let reply = self.client.get(home, home.clone()).and_then(Reply::successful).map_err(|error| error.at(name))?;
        let page = Page::new(&reply, name.into(), &self.dialect);
        if self.paging.is_none() {
            let signs = Signs::of(&reply, &self.dialect.records);
            let warning = check_unpaged(&signs, || page.count_rows(&self.dialect)).map_err(|error| error.at(name))?;
            fetched.warning = warning.map(|warning| warning.at(name).to_string());
        }
        fetched.keep(page)
    }
}

impl Source for Http {
    fn list(&self, _: Span) -> Result<Listing> {
        Ok(Listing::Unknown)
    }

    fn fetch(&self, span: Span, _: &[Piece]) -> Result<Box<dyn Input>> {
        let name = render(&self.shown, span, &self.calendar);
        let home = web_url(&render(&self.url, span, &self.calendar))?;
        let mut fetched = Fetched::new(self.dialect.clone());
        match self.paging.as_ref().filter(|paging| !paging.is_off()) {
            Some(paging) => self.fetch_pages(paging, &home, &name, &mut fetched)?,
            None => self.fetch_one(&home, &name, &mut fetched)?,
        }
        self.raw.as_ref().map(|raw| fetched.save(raw, span)).transpose()?;
        Ok(Box::new(fetched))
    }

    fn concurrency(&self) -> usize {
        self.concurrency
    }

    fn origin(&self) -> String {
        String::new()
    }
}
