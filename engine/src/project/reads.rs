use serde::Serialize;

use super::Setting;
use crate::error::Result;
use crate::time::{Calendar, Every, Period, Span};

/// What the project says that one span of a model needs of an input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reads {
    Same,
    All,
    Widened { before: Period, after: Period, since: Option<Every> },
}

impl Reads {
    pub const WIDENING_KEYS: &[&str] = &["before", "after", "since"];

    pub fn parse(setting: &Setting) -> Result<Self> {
        let Ok(table) = setting.table() else {
            return setting
                .choice(&[("same", Self::Same), ("all", Self::All)])
                .map_err(|error| error.hint("or widen the span: { before = \"6 days\" }, { since = \"month\" }"));
        };
        table.allow(&[Self::WIDENING_KEYS])?;
        let period =
            |key| Ok::<_, crate::Error>(table.read(key, |text| text.parse(Period::parse))?.unwrap_or_default());
        let since = table.read("since", |every| every.choice(&Every::NAMES))?;
        Ok(Self::Widened { before: period("before")?, after: period("after")?, since })
    }

    /// The time that `span`, of a model with this calendar, reads.
    pub fn range(self, span: Span, calendar: &Calendar) -> Span {
        match self {
            Self::Same => span,
            Self::All => Span::ALL,
            Self::Widened { before, after, since } => {
                let restart = |start| {
                    let longer = since.map(|every| Calendar {
                        every,
                        offset: calendar.offset % every.shortest(),
                        ..calendar.clone()
                    });
                    longer.map_or(start, |longer| longer.span_at(start).start)
                };
                span.map(|start| before.before(restart(start), &calendar.zone), |end| after.after(end, &calendar.zone))
            }
        }
    }
}
