//! Streams the objects of a JSON array or of JSON Lines.

use std::ops::ControlFlow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use spanwise_engine::connector::Intake;
use spanwise_engine::{Error, Result, quote};

use super::Format;
use super::chunks::{Chunks, Rows};
use super::json_record::{Fault, Records};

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
    pointer: &[String],
    intake: &mut dyn Intake,
) -> Result<ControlFlow<()>> {
    chunks.fill()?;
    let (mut expect, after_array) = match format {
        _ if !pointer.is_empty() => (Expect::Array, Expect::Rest),
        Format::Json => (Expect::Array, Expect::End),
        _ => (Expect::Anything, Expect::Anything),
    };
    if !pointer.is_empty() {
        descend(&mut chunks, pointer)?;
    }
    let (mut rows, mut records) = (Rows::default(), Records::default());
    loop {
        let (data, mut at) = (chunks.bytes(), 0);
        while let Some(byte) = data.get(at).filter(|_| expect != Expect::Rest) {
            expect = match (byte, expect) {
                (b'{', Expect::Anything | Expect::FirstItem | Expect::Item) => {
                    if rows.is_full() {
                        break;
                    }
                    at = match records.read(data, at, &mut rows) {
                        Ok(end) => end - 1,
                        Err(Fault::Syntax(error)) if is_cut_short(&error) && !chunks.is_last => break,
                        Err(Fault::Syntax(error)) => return Err(invalid(&error).at(chunks.place(at + error.index))),
                        Err(Fault::Other(why)) => return Err(Error::data(why).at(chunks.place(at))),
                    };
                    if expect == Expect::Anything { expect } else { Expect::CommaOrClose }
                }
                (b',', Expect::CommaOrClose) => Expect::Item,
                (b' ' | b'\n' | b'\r' | b'\t', _) => expect,
                (b'[', Expect::Array | Expect::Anything) => Expect::FirstItem,
                (b']', Expect::FirstItem | Expect::CommaOrClose) => after_array,
                _ => return Err(unexpected(&data[at..], expect).at(chunks.place(at))),
            };
            at += 1;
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

fn is_cut_short(error: &JiterError) -> bool {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue};
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
        )
    )
}

fn invalid(error: &JiterError) -> Error {
    let hint = if is_cut_short(error) { "it may have been cut short" } else { "fix the input" };
    Error::data(format!("the JSON is not valid: {}", error.error_type)).hint(hint)
}

fn excerpt(data: &[u8]) -> String {
    quote(String::from_utf8_lossy(&data[..data.len().min(400)]).trim())
}

fn unexpected(data: &[u8], expect: Expect) -> Error {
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
        let mut jiter = Jiter::new(chunks.bytes());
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

/// The string or the number that a JSON pointer names, if there is one.
pub(crate) fn value_at(json: &[u8], pointer: &[String]) -> Result<Option<String>> {
    let mut jiter = Jiter::new(json);
    let mut read = || match follow(&mut jiter, pointer)?.then(|| jiter.peek()).transpose()? {
        None | Some(Peek::Null | Peek::False) => Ok(None),
        Some(Peek::String) => Ok(Some(jiter.known_str()?.to_owned())),
        Some(peek) => Ok(Some(String::from_utf8_lossy(jiter.known_number_bytes(peek)?).into())),
    };
    read().map_err(|error| invalid(&error).about(format_args!("at /{}", pointer.join("/"))))
}

/// Moves the parser to the value that a JSON pointer names, if there is one.
fn follow(jiter: &mut Jiter, pointer: &[String]) -> Result<bool, JiterError> {
    for step in pointer {
        let in_array = match jiter.peek()? {
            Peek::Array => true,
            Peek::Object => false,
            _ => return Ok(false),
        };
        for index in 0_usize.. {
            let found = match (in_array, index) {
                (true, 0) => jiter.known_array()?.map(|_| step == "0"),
                (true, _) => jiter.array_step()?.map(|_| step.parse() == Ok(index)),
                (false, 0) => jiter.known_object()?.map(|key| key == step),
                (false, _) => jiter.next_key()?.map(|key| key == step),
            };
            match found {
                None => return Ok(false),
                Some(true) => break,
                Some(false) => jiter.next_skip()?,
            }
        }
    }
    jiter.peek().map(|_| true)
}
