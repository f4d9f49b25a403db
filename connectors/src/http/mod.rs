//! An API that is asked for one span at a time.

mod auth;
pub(crate) mod client;
mod paging;

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Seek};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use foldhash::HashSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use spanwise_engine::connector::{Context, Input, Intake, Listing, Locate, Piece, Source};
use spanwise_engine::store::Blob;
use spanwise_engine::time::{Calendar, Span, Template};
use spanwise_engine::values::Cells;
use spanwise_engine::{Error, Result, Settings};

use self::client::{BYTES_IN_MEMORY, Client, Reply, web_url};
use self::paging::{Paging, Progress};
use crate::files::Target;
use crate::formats::{Dialect, Format, with_dialect_keys};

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
    /// The URL with its `${NAME}`s left in, for messages.
    written: Template,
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
    Ok(Arc::new(Http {
        url: template,
        written: Template::parse(url.written()?)?,
        calendar: calendar.clone(),
        client: Client::new(settings, &first)?,
        paging: settings.read("paginate", Paging::parse)?,
        raw: settings.read("keep_raw", |path| Target::new(path, context))?,
        dialect: Arc::new(Dialect::from_settings(settings, context)?),
        concurrency: settings.read("concurrency", |count| count.number(1..=256))?.unwrap_or(4) as usize,
    }))
}

fn render(template: &Template, span: Span, calendar: &Calendar) -> String {
    template.render(span, &calendar.zone, |out, value| out.extend(utf8_percent_encode(value, RESERVED)))
}

/// Leaves out a user name and password.
fn shown(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let authority = &rest[..rest.find(['/', '?']).unwrap_or(rest.len())];
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

impl Source for Http {
    fn list(&self, _: Span) -> Result<Listing> {
        Ok(Listing::Unknown)
    }

    fn fetch(&self, span: Span, _: &[Piece]) -> Result<Box<dyn Input>> {
        let (name, home) =
            (shown(&render(&self.written, span, &self.calendar)), web_url(&render(&self.url, span, &self.calendar))?);
        let mut fetched = Fetched { pages: Vec::new(), dialect: self.dialect.clone(), bytes_held: 0, overflow: None };
        let (mut progress, mut asked, mut received) = (Progress::default(), HashSet::default(), HashSet::default());
        let mut next = Some(self.paging.as_ref().map_or_else(|| home.clone(), |paging| paging.first(&home)));
        while let Some(url) = next.take() {
            progress.pages += 1;
            let name = if self.paging.is_some() { format!("{name}, page {}", progress.pages) } else { name.clone() };
            let fail = |why: &str| Err(Error::data(why).at(&name).hint("check `paginate`"));
            if !asked.insert(url.clone()) {
                return fail("the server named a page that it had sent already, so paging would never end");
            } else if let Some(paging) = self.paging.as_ref().filter(|paging| progress.pages > paging.max_pages) {
                return fail(&format!("the span has more than max_pages = {} pages", paging.max_pages));
            }
            let reply = self.client.get(&home, url).map_err(|error| error.at(&name))?;
            let page = Page::new(&reply, name.clone(), &self.dialect);
            if let Some(paging) = &self.paging {
                let count_rows = || {
                    let mut count = Count(0);
                    page.read(&self.dialect, &mut count).map(|_| count.0)
                };
                next = paging
                    .next(&home, &reply, &mut progress, count_rows)
                    .map_err(|error| self.client.hide(error).at(&name))?;
                if next.is_some() && !received.insert(asked.hasher().hash_one(reply.bytes()?)) {
                    return fail("the server sent the same page twice, so it seems to ignore the paging parameter");
                }
            }
            fetched.keep(page).map_err(|error| Error::io("cannot keep a reply in a temporary file", error))?;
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

struct Page {
    name: String,
    /// `None` for a reply that says it has no content.
    format: Option<Format>,
    body: Blob,
}

impl Page {
    fn new(reply: &Reply, name: String, dialect: &Dialect) -> Self {
        let media_type = reply.header("content-type").unwrap_or_default().to_lowercase();
        let by_media_type = [
            ("csv", Format::Csv),
            ("tab-separated", Format::Csv),
            ("ndjson", Format::JsonLines),
            ("jsonl", Format::JsonLines),
            ("parquet", Format::Parquet),
        ];
        let told = by_media_type.iter().find(|(word, _)| media_type.contains(word)).map(|(_, format)| *format);
        let format =
            (reply.status != reqwest::StatusCode::NO_CONTENT).then(|| dialect.format.or(told).unwrap_or(Format::Json));
        Self { name, format, body: reply.body.clone() }
    }

    fn read(&self, dialect: &Dialect, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
        self.format
            .map_or(Ok(ControlFlow::Continue(())), |format| dialect.read(format, &self.name, self.body.clone(), intake))
    }
}

struct Fetched {
    pages: Vec<Page>,
    dialect: Arc<Dialect>,
    bytes_held: u64,
    /// One temporary file for all later pages.
    overflow: Option<Arc<File>>,
}

impl Fetched {
    fn keep(&mut self, mut page: Page) -> io::Result<()> {
        self.bytes_held += page.body.size();
        if self.bytes_held > BYTES_IN_MEMORY as u64 && !self.pages.is_empty() {
            let file = self.overflow.take().map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
            let start = (&*file).stream_position()?;
            let length = io::copy(&mut page.body.reader(), &mut &*file)?;
            page.body = Blob::part_of(self.overflow.insert(file).clone(), start..start + length);
        }
        self.pages.push(page);
        Ok(())
    }

    /// Writes the first page to the span's path, and later ones with their number before the extension.
    fn save(&self, raw: &Arc<Target>, span: Span) -> Result<()> {
        let first = raw.name(span);
        let (stem, extension) =
            first.split_at(first.rfind('.').filter(|dot| !first[*dot..].contains('/')).unwrap_or(first.len()));
        let mut names = std::iter::once(first.clone()).chain((2..).map(|page| format!("{stem}.{page}{extension}")));
        for (page, name) in self.pages.iter().zip(&mut names) {
            let mut staged = raw.stage(name.clone())?;
            io::copy(&mut page.body.reader(), &mut staged)
                .map_err(|error| Error::io(format_args!("cannot write {}", raw.describe(&name)), error))?;
            staged.finish()?;
        }
        // An earlier fetch may have had more pages.
        while raw.remove(&names.next().unwrap_or_default())? {}
        raw.sync()
    }
}

impl Input for Fetched {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        for page in &self.pages {
            if page.read(&self.dialect, intake)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

struct Count(u64);

impl Intake for Count {
    fn text(&mut self, _: &[(&str, Cells)], rows: usize, _: Locate) -> Result<ControlFlow<()>> {
        self.0 += rows as u64;
        Ok(ControlFlow::Continue(()))
    }

    fn typed(&mut self, batch: &RecordBatch, locate: Locate) -> Result<ControlFlow<()>> {
        self.text(&[], batch.num_rows(), locate)
    }
}
