//! `to_char`, `to_date` and `to_timestamp` with patterns, which only PostgreSQL has. They give its values.

mod numbers;
mod pattern;
mod read;
mod write;

use arrow::array::ArrayRef;

use super::civil::is_instant;
use super::clock::Clock;
use super::interval::Interval;
use super::{Memo, clock_of};
use crate::error::{Error, Result};
use crate::sql::library::{Argument, Call, Library};
use crate::sql::types::timestamptz;
use crate::time::DAY;
use write::Subject;

pub(super) fn register(library: &mut Library) {
    for signature in ["to_char(timestamp, text) -> text", "to_char(timestamptz, text) -> text"] {
        library.kernel(signature, |call| {
            let clock = clock_of(call, 0);
            let zone = is_instant(call.data_type(0)).then_some(call.zone);
            to_char(call, |at| Subject::Timestamp { at, offset: clock.offset(at), zone })
        });
    }
    library.rewrite("to_char(date, text) -> text", |mut arguments, context| {
        arguments[0] = context.cast(arguments[0].clone(), &timestamptz(context.zone))?;
        context.call("to_char", arguments)
    });
    library.kernel("to_char(interval, text) -> text", |call| to_char(call, Subject::Interval));
    library.kernel("to_char(time, text) -> text", |call| {
        to_char(call, |micros| Subject::Interval(Interval { micros, ..Interval::default() }))
    });
    library.kernel("to_char(number, text) -> text", numbers::to_char);

    library.kernel("to_date(text, text) -> date", |call| {
        let mut patterns = Memo::new(read::pattern);
        call.map(|(text, pattern): (&str, &str)| {
            Ok((read::time(text, pattern, patterns.get(pattern)?)?.wall.div_euclid(DAY)) as i32)
        })
    });
    library.kernel("to_timestamp(text, text) -> timestamptz", |call| {
        let clock = Clock::of(call.zone);
        let mut patterns = Memo::new(read::pattern);
        call.map(|(text, pattern): (&str, &str)| {
            let read::Time { wall, offset } = read::time(text, pattern, patterns.get(pattern)?)?;
            Ok(offset.map_or_else(|| clock.instant(wall), |offset| wall - offset))
        })
    });
    library.refuse(
        "to_date to_timestamp(text, text, text, text...)",
        "to try several formats, use strptime(text, ['%d/%m/%Y', …])",
    );
    library.refuse("to_number(any...)", "take the marks out with replace(), and cast the text");
}

fn to_char<'a, A: Argument<'a>>(call: &'a Call, subject: impl Fn(A) -> Subject<'a>) -> Result<ArrayRef> {
    let mut patterns = Memo::new(|pattern| pattern::items(pattern, "strftime(time, format)"));
    call.map(|(value, pattern): (A, &str)| {
        let items = patterns.get(pattern)?;
        (!pattern.is_empty()).then(|| write::text(subject(value), items)).transpose()
    })
}

fn unsupported(field: &str, function: &str, instead: &str) -> Error {
    Error::data(format!("{function} does not take the pattern {field}")).hint(format!("use {instead}"))
}
