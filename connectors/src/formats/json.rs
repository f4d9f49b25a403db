//! Streams the objects of a JSON array or of JSON Lines.

use std::ops::ControlFlow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use spanwise_engine::connector::Intake;
use spanwise_engine::{Error, Result, quote};

use super::chunks::{Chunks, Rows, line_end};
use super::json_record::{Fault, Records};
use super::pointer::follow;
use super::{Dialect, Format};

/// What may come next.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Array,
    /// An object, an array of them, or the end.
    Anything,
    FirstItem,
    Item,
    CommaOrClose,
    End,
    /// Whatever surrounds the array that `records` points to.
    Rest,
}

pub(super) fn read(
    mut chunks: Chunks,
    format: Format,
    dialect: &Dialect,
    intake: &mut dyn Intake,
) -> Result<ControlFlow<()>> {
    let pointer = &dialect.records;
    chunks.fill()?;
    chunks.skip_lines(dialect.skip.unwrap_or(0))?;
    let (mut expect, after_array) = match format {
        _ if !pointer.is_empty() => (Expect::Array, Expect::Rest),
        Format::Json => (Expect::Array, Expect::End),
        _ => (Expect::Anything, Expect::Anything),
    };
    if !pointer.is_empty() {
        descend(&mut chunks, pointer)?;
    }
    let (mut rows, mut records) = (Rows::default(), Records::new(dialect));
    loop {
        let (data, mut at) = (chunks.bytes(), 0);
        while let Some(byte) = data.get(at).filter(|_| expect != Expect::Rest) {
            let next = match (byte, expect) {
                (b'{', Expect::Anything | Expect::FirstItem | Expect::Item) => {
                    if rows.is_full() {
                        break;
                    }
                    match records.read(data, at, &mut rows) {
                        Ok(end) => Ok((if expect == Expect::Anything { expect } else { Expect::CommaOrClose }, end)),
                        Err(Fault::Syntax(error)) if is_cut_short(&error) && !chunks.is_last => break,
                        Err(Fault::Syntax(error)) if expect == Expect::Anything && is_json_line(&data[at..]) => {
                            let error = Error::data(invalid(&error).message());
                            Err(error.hint("fix the input, or set such lines aside: bad_rows = 10"))
                        }
                        Err(Fault::Syntax(error)) => return Err(invalid(&error).at(chunks.place(at + error.index))),
                        Err(Fault::Record(error)) => Err(error),
                        Err(Fault::Keys(error)) => return Err(error.at(chunks.place(at))),
                    }
                }
                (b',', Expect::CommaOrClose) => Ok((Expect::Item, at + 1)),
                (b' ' | b'\n' | b'\r' | b'\t', _) => Ok((expect, at + 1)),
                (b'[', Expect::Array | Expect::Anything) => Ok((Expect::FirstItem, at + 1)),
                (b']', Expect::FirstItem | Expect::CommaOrClose) => Ok((after_array, at + 1)),
                _ if Some(*byte) == dialect.comment => {
                    let Some(length) = line_end(&data[at..], chunks.is_last) else { break };
                    Ok((expect, at + length))
                }
                _ => Err(unexpected(&data[at..], expect)),
            };
            match next {
                Ok(next) => (expect, at) = next,
                Err(error) if expect == Expect::Anything && is_json_line(&data[at..]) => {
                    let Some(length) = line_end(&data[at..], chunks.is_last) else { break };
                    chunks.set_aside(at..at + length, error, intake)?;
                    at += length;
                }
                Err(error) => return Err(error.at(chunks.place(at))),
            }
        }
        let ended = expect == Expect::Rest || (chunks.is_last && at == data.len());
        if ended && !matches!(expect, Expect::Anything | Expect::End | Expect::Rest) {
            let why = if expect == Expect::Array { "it is empty" } else { "it ends before its array is closed" };
            return Err(Error::data(format!("the JSON is not valid: {why}"))
                .at(chunks.place(at))
                .hint("it may have been cut short"));
        }
        let flow = chunks.emit(&mut rows, at, intake)?;
        if flow.is_break() || ended {
            return Ok(flow);
        }
        chunks.fill()?;
    }
}

/// Whether a record seems to have its line to itself, so that reading can go on at the next one.
fn is_json_line(data: &[u8]) -> bool {
    line_end(data, false).is_none_or(|length| !matches!(data.get(length), Some(b' ' | b'\t' | b'"' | b'}')))
}

fn is_cut_short(error: &JiterError) -> bool {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue};
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
        )
    )
}

pub(super) fn invalid(error: &JiterError) -> Error {
    let hint = if is_cut_short(error) { "it may have been cut short" } else { "fix the input" };
    Error::data(format!("the JSON is not valid: {}", error.error_type)).hint(hint)
}

fn excerpt(data: &[u8]) -> String {
    quote(String::from_utf8_lossy(&data[..data.len().min(400)]).trim())
}

fn unexpected(data: &[u8], expect: Expect) -> Error {
    if expect == Expect::Anything {
        let line = excerpt(&data[..line_end(data, true).unwrap_or(0)]);
        let error = Error::data("expected a JSON object");
        if let [mark @ (b'#' | b'/'), ..] = data {
            return error.hint(format!("if the line is a comment, set comment = \"{}\"", char::from(*mark)));
        }
        return error.hint(format!("the line has {line}; fix the input, or set `format`"));
    }
    let wanted = match expect {
        Expect::Array => "a JSON array of objects",
        Expect::CommaOrClose => "`,` or `]`",
        Expect::End => "nothing after the array",
        _ => "a JSON object",
    };
    let error = Error::data(format!("expected {wanted}, but found {}", excerpt(data)));
    match (expect, data[0]) {
        (Expect::Array, b'{') => error.hint(
            "if the rows are inside it, point to them: records = \"/data\"; for JSON Lines, set format = \"jsonl\"",
        ),
        _ => error.hint("fix the input, or set `format`"),
    }
}

/// Moves to the array that a JSON pointer names.
fn descend(chunks: &mut Chunks, pointer: &[String]) -> Result<()> {
    loop {
        let mut jiter = Jiter::new(chunks.bytes()).with_allow_inf_nan();
        match follow(&mut jiter, pointer) {
            Ok(true) if jiter.peek() == Ok(Peek::Array) => {
                let at = jiter.current_index();
                chunks.consume(at);
                return Ok(());
            }
            Err(error) if is_cut_short(&error) && !chunks.is_last => chunks.fill()?,
            Err(error) => return Err(invalid(&error).at(chunks.place(error.index))),
            Ok(_) => {
                let error = format!("there is no array at /{} in {}", pointer.join("/"), excerpt(chunks.bytes()));
                return Err(Error::data(error).at(chunks.place(0)).hint("check `records`"));
            }
        }
    }
}
