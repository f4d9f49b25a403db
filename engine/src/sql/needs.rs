//! What one span of a model needs of an input: the proof's finding, held against the project's `reads`.

use super::InputTable;
use super::proof::{Route, Scan};
use crate::error::{Error, Result};
use crate::project::{Reads, Table};
use crate::time::{DAY, HOUR, Span, Zone};

/// Where `reads` is tried against the proof if the model has no `start`: 2025-01-01.
const SAMPLES_FROM: i64 = 20_089 * DAY;
/// A span is tried every 25 hours, so this many meet every hour, weekday and length of month.
const SAMPLES: i64 = 366;

pub(super) struct Need {
    /// `None` if the routes are all that a span needs.
    pub declared: Option<Reads>,
    /// What a span is known to need.
    routes: Vec<Route>,
}

impl Need {
    pub fn new(table: &Table, input: &InputTable, declared: Option<Reads>, scans: &[Scan]) -> Result<Self> {
        if input.calendar.is_whole() {
            return Ok(Self { declared: Some(Reads::All), routes: Vec::new() });
        } else if table.calendar().is_whole() {
            return Ok(Self { declared: declared.or(Some(Reads::All)), routes: Vec::new() });
        }
        let scans = || scans.iter().filter(|scan| scan.input == input.index);
        let need = Self { declared, routes: scans().filter_map(|scan| scan.route.clone()).collect() };
        match (declared, scans().find_map(|scan| scan.gap)) {
            (None, Some(why)) => Err(unproven(&table.name, &input.name, why)),
            (None | Some(Reads::All), _) => Ok(need),
            (Some(reads), gap) => need.refuse_narrower(table, input, reads, gap.is_none()).map(|()| need),
        }
    }

    /// The input's time that `span` reads.
    pub fn range(&self, table: &Table, span: Span) -> Span {
        self.declared.map_or_else(|| follow(self.routes.iter(), span), |reads| reads.range(span, table.calendar()))
    }

    /// The model's time that the input's `extent` is known to give rows to.
    pub fn reach(&self, extent: Span) -> Span {
        self.routes.iter().fold(extent, |hull, route| hull.hull(route.reverse(extent)))
    }

    fn refuse_narrower(&self, table: &Table, input: &InputTable, reads: Reads, is_proven: bool) -> Result<()> {
        let calendar = table.calendar();
        let is_own = input.name.eq_ignore_ascii_case(&table.name);
        let first = table.start.unwrap_or(SAMPLES_FROM);
        for sample in (0..SAMPLES).filter(|_| !self.routes.is_empty()) {
            let span = calendar.span_at(first + sample * (DAY + HOUR));
            // A model sees only its own earlier spans, and a template may cut the input off where the span ends.
            let end = match table.model().is_some_and(|role| role.sql.has_templates()) {
                _ if is_own => span.start,
                true => span.end,
                false => i64::MAX,
            };
            let tight = self.routes.iter().filter(|route| route.is_tight());
            let needed = follow(tight, span).intersect(Span::new(i64::MIN, end));
            let given = reads.range(span, calendar);
            // Routes err on the wide side around a clock change, so there they prove nothing against `reads`.
            let is_exact = |zone: &Zone| !is_near_clock_change(zone, span) && !is_near_clock_change(zone, needed);
            if given.covers(needed) || !is_exact(&calendar.zone) || !is_exact(&input.calendar.zone) {
                continue;
            }
            let name = &input.name;
            let (side, needed, given) = match needed.start < given.start {
                true => ("from", needed.start, given.start),
                false => ("until", needed.end, given.end),
            };
            let message = format!(
                "`reads` is too narrow: span {} needs {name} {side} {}, and is given it {side} {}",
                calendar.key(span),
                calendar.zone.show(needed),
                calendar.zone.show(given)
            );
            return Err(Error::project(message).hint(match is_proven && !is_own {
                true => format!("take {name} out of `reads`: Spanwise can prove what a span needs of it"),
                false => format!("widen it; reads = {{ {name} = \"all\" }} is always right"),
            }));
        }
        Ok(())
    }
}

fn follow<'a>(routes: impl Iterator<Item = &'a Route>, span: Span) -> Span {
    routes.fold(Span::EMPTY, |hull, route| hull.hull(route.follow(span)))
}

fn is_near_clock_change(zone: &Zone, range: Span) -> bool {
    let offset = |at: i64, days: i64| zone.offset_at(at.saturating_add(days * DAY));
    [range.start, range.end].into_iter().any(|at| offset(at, -2) != offset(at, 2))
}

fn unproven(model: &str, input: &str, why: &str) -> Error {
    Error::project(format!("cannot prove what one span needs of {input}: {why}")).hint(format!(
        "add reads = {{ {input} = \"all\" }} to [models.{model}], which is always right.\n    \
         If you know that a span needs less, declare that instead, and test it with `spanwise verify`."
    ))
}
