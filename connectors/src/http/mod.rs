//! An API that is asked for one span at a time.

mod client;

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use spanwise_engine::connector::{Context, Input, Intake, Listing, Piece, Source};
use spanwise_engine::time::{Calendar, Span, Template};
use spanwise_engine::{Error, Result, Settings};
use url::Url;

use self::client::{Client, Reply};
use crate::formats::{Dialect, Format};

pub(crate) const KEYS: &[&str] = &[
    "url",
    "headers",
    "records",
    "format",
    "delimiter",
    "encoding",
    "retries",
    "retry_delay",
    "timeout",
    "concurrency",
];

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

struct Http {
    url: Template,
    /// The URL with its `${NAME}`s left in, for messages.
    written: Template,
    calendar: Calendar,
    client: Client,
    dialect: Arc<Dialect>,
    concurrency: usize,
}

pub(crate) fn source(settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    let (url, calendar) = (settings.require("url")?, context.calendar);
    let template = url.template(calendar)?;
    if !calendar.is_whole() && settings.get("start").is_none() {
        return Err(settings.error("`start` is missing").hint("an API cannot be asked where its history begins"));
    }
    let first = Url::parse(&render(&template, calendar.span_at(0), calendar))
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()));
    let first = first.ok_or_else(|| url.error("expected a URL that starts with http:// or https://"))?;
    Ok(Arc::new(Http {
        url: template,
        written: Template::parse(url.written()?)?,
        calendar: calendar.clone(),
        client: Client::new(settings, &first)?,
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
        let name = shown(&render(&self.written, span, &self.calendar));
        let url = Url::parse(&render(&self.url, span, &self.calendar))
            .map_err(|error| Error::io("the URL is not valid", error));
        let reply = url.and_then(|url| self.client.get(&url)).map_err(|error| error.at(&name))?;
        Ok(Box::new(Fetched { name, reply, dialect: self.dialect.clone() }))
    }

    fn concurrency(&self) -> usize {
        self.concurrency
    }

    fn origin(&self) -> String {
        String::new()
    }
}

struct Fetched {
    name: String,
    reply: Reply,
    dialect: Arc<Dialect>,
}

impl Input for Fetched {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        if self.reply.status == reqwest::StatusCode::NO_CONTENT {
            return Ok(());
        }
        let media_type = self.reply.header("content-type").unwrap_or_default().to_lowercase();
        let by_media_type = [
            ("csv", Format::Csv),
            ("tab-separated", Format::Csv),
            ("ndjson", Format::JsonLines),
            ("jsonl", Format::JsonLines),
            ("parquet", Format::Parquet),
        ];
        let told = by_media_type.iter().find(|(word, _)| media_type.contains(word)).map(|(_, format)| *format);
        let format = self.dialect.format.or(told).unwrap_or(Format::Json);
        self.dialect.read(format, &self.name, self.reply.body()?, intake).map(drop)
    }
}
