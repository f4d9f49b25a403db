use crate::error::{Error, Result};
use crate::project::Project;
use crate::time::{Calendar, Span};

/// What a command is about.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// The tables and exports to bring up to date; all of them if empty.
    pub tables: Vec<String>,
    pub range: TimeRange,
    /// Keys of the spans to take; all that the range selects if empty.
    pub spans: Vec<String>,
    /// Builds the selected spans whatever their receipts say, and then what that makes stale.
    pub rebuild: bool,
    /// Takes what a source has now, although rows that it had before are gone.
    pub allow_loss: bool,
}

impl Request {
    /// Whether it takes out the spans that a build from nothing would not have.
    pub(crate) fn retires(&self) -> bool {
        self.range.is_unbounded() && !self.rebuild
    }

    /// What the log calls it.
    pub(crate) fn command(&self) -> &'static str {
        if self.rebuild { "rebuild" } else { "run" }
    }
}

impl Project {
    /// Refuses a request whose names, spans or range make no sense, without reading anything. A rebuild
    /// must say which spans it means, unless `all_spans` is meant.
    pub fn check_request(&self, request: &Request, all_spans: bool) -> Result<()> {
        if request.tables.is_empty() {
            self.tables.iter().try_for_each(|table| request.range.resolve(table.calendar()).map(drop))?;
        }
        for name in &request.tables {
            let calendar = self.tables[self.find(name)?].calendar();
            request.range.resolve(calendar)?;
            request.spans.iter().try_for_each(|key| calendar.parse(key).map(drop))?;
            if request.rebuild
                && request.spans.is_empty()
                && request.range.is_unbounded()
                && !all_spans
                && !calendar.is_whole()
            {
                return Err(Error::usage(format!("say which spans of {name} to rebuild"))
                    .hint("name them, or give --from and --through, or --all"));
            }
        }
        Ok(())
    }
}

/// Selects the spans that end within it. Each end is a span or a time, in the table's calendar.
#[derive(Debug, Clone, Default)]
pub struct TimeRange {
    pub from: Option<String>,
    /// Included.
    pub through: Option<String>,
    /// Excluded.
    pub until: Option<String>,
}

impl TimeRange {
    pub fn is_unbounded(&self) -> bool {
        self.from.is_none() && self.through.is_none() && self.until.is_none()
    }

    pub(super) fn resolve(&self, calendar: &Calendar) -> Result<Span> {
        let parse = |text: &Option<String>| text.as_deref().map(|text| calendar.parse(text)).transpose();
        let end = match (parse(&self.through)?, parse(&self.until)?) {
            (Some(_), Some(_)) => return Err(Error::usage("give --through or --until, not both")),
            // An instant names the span that it is in; a date or a month stands for itself.
            (Some(last), None) if last.end == last.start + 1 => calendar.span_at(last.start).end,
            (Some(last), None) => last.end,
            (None, until) => until.map_or(i64::MAX, |until| until.start),
        };
        let range = Span::new(parse(&self.from)?.map_or(i64::MIN, |from| from.start), end);
        match range.start.cmp(&range.end) {
            std::cmp::Ordering::Less => Ok(range),
            std::cmp::Ordering::Equal => Err(Error::usage("the range has no length, so no span ends within it").hint(
                "if it is a scheduler's data interval, give that a length: \
                 Airflow 3's default timetable starts and ends it at the same time",
            )),
            std::cmp::Ordering::Greater => Err(Error::usage("the range ends before it starts")),
        }
    }
}
