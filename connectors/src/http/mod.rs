//! An API that is asked for one span at a time.

mod address;
pub(crate) mod auth;
pub(crate) mod client;
mod link;
mod pages;
mod paging;
mod signs;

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
use self::paging::{Paging, Progress};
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
            let name = format!("{name}, page {}", progress.pages + 1);
            let placed = |error: Error| error.at(&name);
            let fail = |why: &str| Err(Error::data(why).at(&name).hint("check `paginate`"));
            if !asked.insert(url.clone()) {
                return fail("the server named a page that it had sent already, so paging would never end");
            } else if progress.pages >= paging.max_pages {
                return fail(&format!("the span has more than max_pages = {} pages", paging.max_pages));
            }
            let reply = self.client.get(home, url).map_err(placed)?;
            if let Some(previous) = previous.filter(|_| reply.status == StatusCode::NOT_FOUND) {
                let count_rows = || fetched.count_rows();
                return paging.check_not_found(reply.refusal(), &previous, progress.pages, count_rows).map_err(placed);
            }
            let reply = reply.successful().map_err(placed)?;
            let page = Page::new(&reply, name.clone(), &self.dialect);
            progress.pages += 1;
            next = paging.next(home, &reply, &mut progress, || page.count_rows(&self.dialect)).map_err(placed)?;
            if next.is_some() && !received.insert(asked.hasher().hash_one(reply.bytes().map_err(placed)?)) {
                return fail("the server sent the same page twice, so it seems to ignore the paging parameter");
            }
            fetched.keep(page)?;
            previous = Some(reply);
        }
        fetched.warning = progress.warning;
        Ok(())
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
        if let Some(paging) = &self.paging {
            self.fetch_pages(paging, &home, &name, &mut fetched)?;
        } else {
            let reply =
                self.client.get(&home, home.clone()).and_then(Reply::successful).map_err(|error| error.at(&name))?;
            fetched.keep(Page::new(&reply, name, &self.dialect))?;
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
