//! Paths into JSON: `$.a[0]` (JSONPath), `/a/0` (JSON Pointer), a plain key, or an index.
//!
//! One pass over a document finds the values and checks the rest of it, without building a tree.

use std::collections::VecDeque;

use jiter::{Jiter, JiterResult, Peek};

use super::document::{children, items, parser, take};
use crate::error::{Error, Result, quote};

enum Step {
    Key(String),
    Index(usize),
    /// 1 is the last item.
    FromEnd(usize),
    /// A pointer's step, which is an index in an array.
    KeyOrIndex(String, Option<usize>),
    AnyKey,
    AnyIndex,
    /// The value itself and all within it, level by level.
    Descend,
}

#[derive(Default)]
pub(super) struct Path(Vec<Step>);

impl Path {
    /// Each step takes a frame of the stack.
    const MOST_STEPS: usize = 200;

    pub fn parse(text: &str) -> Result<Self> {
        let steps = match text.split_at_checked(1) {
            Some(("$", rest)) => json_path(rest),
            Some(("/", rest)) => Some(rest.split('/').map(pointer_step).collect()),
            _ if text.is_empty() => Some(Vec::new()),
            _ => Some(vec![Step::Key(text.into())]),
        };
        steps.filter(|steps| steps.len() <= Self::MOST_STEPS).map(Self).ok_or_else(|| {
            Error::data(format!("{} is not a valid JSON path", quote(text)))
                .hint(r#"paths look like $.a."b c"[0], $.a[#-1], $.a[*].b, $..a or /a/0"#)
        })
    }

    /// From 0, or from the end if it is negative.
    pub fn index(index: i64) -> Self {
        let distance = index.unsigned_abs() as usize;
        Self(vec![if index < 0 { Step::FromEnd(distance) } else { Step::Index(distance) }])
    }

    pub fn has_wildcard(&self) -> bool {
        self.0.iter().any(Step::is_wildcard)
    }

    /// Appends the values at this path.
    pub fn find<'a>(&self, text: &'a str, found: &mut Vec<&'a str>) -> JiterResult<()> {
        let mut parser = parser(text);
        follow(&mut parser, text, &self.0, found)?;
        parser.finish()
    }
}

impl Step {
    fn is_wildcard(&self) -> bool {
        matches!(self, Self::AnyKey | Self::AnyIndex | Self::Descend)
    }

    fn takes_key(&self, key: &str) -> bool {
        match self {
            Self::Key(own) | Self::KeyOrIndex(own, _) => own == key,
            other => matches!(other, Self::AnyKey),
        }
    }

    fn takes_index(&self, index: usize) -> bool {
        match self {
            Self::Index(own) | Self::KeyOrIndex(_, Some(own)) => *own == index,
            other => matches!(other, Self::AnyIndex),
        }
    }
}

fn pointer_step(token: &str) -> Step {
    let index = token.parse().ok().filter(|index: &usize| index.to_string() == token);
    Step::KeyOrIndex(token.replace("~1", "/").replace("~0", "~"), index)
}

/// The steps after the `$`.
fn json_path(mut rest: &str) -> Option<Vec<Step>> {
    let mut steps: Vec<Step> = Vec::new();
    while !rest.is_empty() {
        let (step, after) = match rest.as_bytes() {
            b"..*" => (Step::Descend, ""),
            [b'.', b'*', b'*', ..] => (Step::Descend, &rest[3..]),
            [b'.', b'.', b'*', ..] => return None,
            [b'.', b'.', b'[', ..] => (Step::Descend, &rest[2..]),
            [b'.', b'.', ..] => (Step::Descend, &rest[1..]),
            [b'.', b'*', ..] => (Step::AnyKey, &rest[2..]),
            [b'.', b'"', ..] => quoted_key(&rest[2..])?,
            [b'.', ..] => {
                let (key, after) = rest[1..].split_at(rest[1..].find(['.', '[']).unwrap_or(rest.len() - 1));
                (Step::Key(key.into()), after)
            }
            _ => {
                let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
                (index_step(index)?, after)
            }
        };
        // DuckDB's order is not ours where a descent starts from several values.
        let is_late_descent = matches!(step, Step::Descend) && steps.iter().any(Step::is_wildcard);
        if is_late_descent || matches!(&step, Step::Key(key) if key.is_empty()) {
            return None;
        }
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

/// A backslash escapes only a quote or another backslash.
fn quoted_key(text: &str) -> Option<(Step, &str)> {
    let mut key = String::new();
    let mut rest = text.chars();
    loop {
        match rest.next()? {
            '"' => return Some((Step::Key(key), rest.as_str())),
            '\\' if rest.as_str().starts_with(['"', '\\']) => key.extend(rest.next()),
            character => key.push(character),
        }
    }
}

fn index_step(text: &str) -> Option<Step> {
    let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
    Some(match (text, text.strip_prefix("#-").or(text.strip_prefix('-'))) {
        ("*", _) => Step::AnyIndex,
        ("#", _) => Step::FromEnd(0),
        (_, Some(digits)) => number(digits).map(|back| if back == 0 { Step::Index(0) } else { Step::FromEnd(back) })?,
        (digits, None) => Step::Index(number(digits)?),
    })
}

/// Passes over the parser's next value, and appends what `steps` lead to within it.
fn follow<'a>(parser: &mut Jiter, text: &'a str, steps: &[Step], found: &mut Vec<&'a str>) -> JiterResult<()> {
    let Some((step, rest)) = steps.split_first() else {
        found.push(take(parser, text)?);
        return Ok(());
    };
    match (step, parser.peek()?) {
        (Step::Descend, _) => descend(take(parser, text)?, rest, found)?,
        (Step::FromEnd(back), _) => {
            let items = items(take(parser, text)?)?;
            if let Some(item) = items.len().checked_sub(*back).and_then(|index| items.get(index)) {
                follow_within(item, rest, found)?;
            }
        }
        (_, Peek::Object) => {
            // Of keys that repeat, the first counts.
            let mut is_sought = true;
            let mut next = parser.known_object()?;
            while let Some(key) = next {
                if is_sought && step.takes_key(key) {
                    is_sought = step.is_wildcard();
                    follow(parser, text, rest, found)?;
                } else {
                    parser.next_skip()?;
                }
                next = parser.next_key()?;
            }
        }
        (_, Peek::Array) => {
            let mut index = 0;
            let mut next = parser.known_array()?;
            while let Some(peek) = next {
                if step.takes_index(index) {
                    follow(parser, text, rest, found)?;
                } else {
                    parser.known_skip(peek)?;
                }
                index += 1;
                next = parser.array_step()?;
            }
        }
        (_, peek) => parser.known_skip(peek)?,
    }
    Ok(())
}

fn follow_within<'a>(value: &'a str, steps: &[Step], found: &mut Vec<&'a str>) -> JiterResult<()> {
    follow(&mut parser(value), value, steps, found)
}

/// Without further steps, it gives all values within `value`.
fn descend<'a>(value: &'a str, steps: &[Step], found: &mut Vec<&'a str>) -> JiterResult<()> {
    let mut pending = VecDeque::from([value]);
    while let Some(value) = pending.pop_front() {
        let children = children(value)?;
        if steps.is_empty() {
            found.extend(&children);
        } else {
            follow_within(value, steps, found)?;
        }
        pending.extend(children);
    }
    Ok(())
}
