//! The functions that say something about the value at a path.
//!
//! Each gives one answer for a path, and a list of answers for a list of paths or for a constant path with a wildcard.

use std::borrow::Cow;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::ColumnarValue;
use jiter::JiterResult;

use super::document::{compact, items, malformed, members, unquoted, without_trailing_commas};
use super::path::Path;
use crate::error::{Error, Result, quote};
use crate::sql::library::rows::Output;
use crate::sql::library::{Call, Context, Kernel, Library};
use crate::sql::typed::Typed;
use crate::sql::types::{self, JSON, TEXT};

pub(super) fn register(library: &mut Library) {
    add::<Extract>(
        library,
        &[
            "json_extract json_extract_path(text, text) -> json",
            "json_extract json_extract_path(text, bigint) -> json",
            "json_extract json_extract_path(text, text[]) -> json[]",
        ],
    );
    add::<ExtractString>(
        library,
        &[
            "json_extract_string json_extract_path_text(text, text) -> text",
            "json_extract_string json_extract_path_text(text, bigint) -> text",
            "json_extract_string json_extract_path_text(text, text[]) -> text[]",
        ],
    );
    add::<Value>(
        library,
        &["json_value(text, text) -> text", "json_value(text, bigint) -> text", "json_value(text, text[]) -> text[]"],
    );
    add::<Exists>(library, &["json_exists(text, text) -> boolean", "json_exists(text, text[]) -> boolean[]"]);
    add::<Type>(
        library,
        &["json_type(text) -> text", "json_type(text, text) -> text", "json_type(text, text[]) -> text[]"],
    );
    add::<Keys>(
        library,
        &["json_keys(text) -> text[]", "json_keys(text, text) -> text[]", "json_keys(text, text[]) -> text[][]"],
    );
    add::<ArrayLength>(
        library,
        &[
            "json_array_length(text) -> bigint",
            "json_array_length(text, text) -> bigint",
            "json_array_length(text, text[]) -> bigint[]",
        ],
    );
    library.sql("json(text) -> json", "json_extract($1, '$')");
}

fn add<Q: Query>(library: &mut Library, signatures: &[&'static str]) {
    library.private(Q::NAME, |call| with_trailing_commas(call, run::<Q>));
    for signature in signatures {
        library.rewrite(signature, bind::<Q>);
    }
}

trait Query {
    const NAME: &str;
    type Answer<'a>: Output;

    fn data_type() -> DataType;

    fn answer(value: &str) -> JiterResult<Option<Self::Answer<'_>>>;

    /// The answer where the path leads nowhere.
    fn missing<'a>() -> Option<Self::Answer<'a>> {
        None
    }
}

fn bind<Q: Query>(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    if arguments.len() == 1 {
        arguments.push(Typed::text("$"));
    }
    let has_wildcard =
        arguments[1].constant_text().map(Path::parse).transpose()?.is_some_and(|path| path.has_wildcard());
    let is_list = has_wildcard || types::item_type(&arguments[1].ty).is_some();
    context.private(Q::NAME, arguments, if is_list { types::list_of(Q::data_type()) } else { Q::data_type() })
}

/// Runs a kernel whose first argument is JSON. A batch that fails gets a second try without trailing commas.
fn with_trailing_commas(call: &Call, kernel: Kernel) -> Result<ArrayRef> {
    kernel(call).or_else(|_| {
        let texts = Call::new(call.arguments, call.rows, &TEXT, call.zone)?;
        let mut arguments = call.arguments.to_vec();
        arguments[0] = ColumnarValue::Array(texts.map(|text| Ok(without_trailing_commas(text)))?);
        kernel(&Call::new(&arguments, call.rows, call.output, call.zone)?)
    })
}

fn run<Q: Query>(call: &Call) -> Result<ArrayRef> {
    let mut found = Vec::new();
    let mut path = Path::default();
    let mut parsed = "";
    match call.data_type(1) {
        DataType::Int64 => call.map(|(text, index)| first::<Q>(text, &Path::index(index), &mut found)),
        DataType::List(_) => run_with_paths::<Q>(call),
        _ if *call.output == Q::data_type() => call.map(|(text, source): (&str, &str)| {
            if source != std::mem::replace(&mut parsed, source) {
                path = single_path(source)?;
            }
            first::<Q>(text, &path, &mut found)
        }),
        _ => call.map(|(text, source): (&str, &str)| {
            if source != std::mem::replace(&mut parsed, source) {
                path = Path::parse(source)?;
            }
            all::<Q>(text, &path)
        }),
    }
}

fn run_with_paths<Q: Query>(call: &Call) -> Result<ArrayRef> {
    let mut found = Vec::new();
    let mut paths = Vec::new();
    call.map(|(text, sources): (&str, ArrayRef)| {
        if paths.is_empty() || call.constant(1).is_none() {
            let path = |source: Option<&str>| single_path(source.ok_or_else(|| Error::data("a JSON path is NULL"))?);
            paths = sources.as_string_view().iter().map(path).collect::<Result<_>>()?;
        }
        paths.iter().map(|path| first::<Q>(text, path, &mut found)).collect::<Result<Vec<_>>>()
    })
}

fn single_path(source: &str) -> Result<Path> {
    Some(Path::parse(source)?).filter(|path| !path.has_wildcard()).ok_or_else(|| {
        Error::data(format!("the JSON path {} has a wildcard, so it must be one constant", quote(source)))
    })
}

/// `found` is only room to work in.
#[inline]
fn first<'a, Q: Query>(text: &'a str, path: &Path, found: &mut Vec<&'a str>) -> Result<Option<Q::Answer<'a>>> {
    found.clear();
    let answer = path.find(text, found).and_then(|()| found.first().map_or(Ok(Q::missing()), |value| Q::answer(value)));
    answer.map_err(|error| malformed(text, &error))
}

fn all<'a, Q: Query>(text: &'a str, path: &Path) -> Result<Vec<Option<Q::Answer<'a>>>> {
    let mut found = Vec::new();
    let answers = path.find(text, &mut found).and_then(|()| found.into_iter().map(Q::answer).collect());
    answers.map_err(|error| malformed(text, &error))
}

struct Extract;

impl Query for Extract {
    const NAME: &str = "json_extract";
    type Answer<'a> = Cow<'a, str>;

    fn data_type() -> DataType {
        JSON
    }

    fn answer(value: &str) -> JiterResult<Option<Self::Answer<'_>>> {
        compact(value).map(Some)
    }
}

struct ExtractString;

impl Query for ExtractString {
    const NAME: &str = "json_extract_string";
    type Answer<'a> = Cow<'a, str>;

    fn data_type() -> DataType {
        TEXT
    }

    fn answer(value: &str) -> JiterResult<Option<Self::Answer<'_>>> {
        (value != "null").then(|| unquoted(value)).transpose()
    }
}

/// Only strings, numbers and booleans, as JSON.
struct Value;

impl Query for Value {
    const NAME: &str = "json_value";
    type Answer<'a> = Cow<'a, str>;

    fn data_type() -> DataType {
        TEXT
    }

    fn answer(value: &str) -> JiterResult<Option<Self::Answer<'_>>> {
        (value != "null" && !value.starts_with(['[', '{'])).then(|| compact(value)).transpose()
    }
}

struct Exists;

impl Query for Exists {
    const NAME: &str = "json_exists";
    type Answer<'a> = bool;

    fn data_type() -> DataType {
        DataType::Boolean
    }

    fn answer(_: &str) -> JiterResult<Option<Self::Answer<'_>>> {
        Ok(Some(true))
    }

    fn missing<'a>() -> Option<Self::Answer<'a>> {
        Some(false)
    }
}

struct Type;

impl Query for Type {
    const NAME: &str = "json_type";
    type Answer<'a> = &'static str;

    fn data_type() -> DataType {
        TEXT
    }

    fn answer(value: &str) -> JiterResult<Option<Self::Answer<'_>>> {
        Ok(Some(match value.as_bytes().first() {
            Some(b'{') => "OBJECT",
            Some(b'[') => "ARRAY",
            Some(b'"') => "VARCHAR",
            Some(b't' | b'f') => "BOOLEAN",
            Some(b'n') => "NULL",
            _ if value.parse::<u64>().is_ok() => "UBIGINT",
            _ if value.parse::<i64>().is_ok() => "BIGINT",
            _ => "DOUBLE",
        }))
    }
}

struct Keys;

impl Query for Keys {
    const NAME: &str = "json_keys";
    type Answer<'a> = Vec<String>;

    fn data_type() -> DataType {
        types::list_of(TEXT)
    }

    fn answer(value: &str) -> JiterResult<Option<Self::Answer<'_>>> {
        Ok(Some(members(value)?.into_iter().map(|(key, _)| key).collect()))
    }
}

struct ArrayLength;

impl Query for ArrayLength {
    const NAME: &str = "json_array_length";
    type Answer<'a> = i64;

    fn data_type() -> DataType {
        DataType::Int64
    }

    fn answer(value: &str) -> JiterResult<Option<Self::Answer<'_>>> {
        Ok(Some(items(value)?.len() as i64))
    }
}
