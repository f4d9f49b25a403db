//! Functions of JSON. They take text as well as the JSON type, and malformed text is an error.

mod constructors;
pub(in crate::sql) mod document;
mod path;
mod queries;

use document::{checked, children, compact, is_valid, items, malformed, members};
use jiter::JiterResult;

use super::Library;
use crate::error::Result;

pub(super) fn register(library: &mut Library) {
    queries::register(library);
    constructors::register(library);
    library.kernel("json_valid(text) -> boolean", |call| call.map(is_valid));
    library.kernel("json_contains(text, text) -> boolean", |call| call.map(json_contains));
    library.refuse(
        "from_json from_json_strict json_transform json_transform_strict(any...)",
        "take each member by itself, as in CAST(x ->> '$.a' AS bigint)",
    );
    library.refuse("json_structure json_group_structure(any...)", "use json_keys() and json_type()");
    library.refuse(
        "json_merge_patch json_deep_merge json_set json_insert json_replace json_remove(any...)",
        "build the value anew with json_object() and ->",
    );
}

fn json_contains((text, sought): (&str, &str)) -> Result<bool> {
    contains(&checked(text)?, &checked(sought)?).map_err(|error| malformed(text, &error))
}

fn contains(value: &str, sought: &str) -> JiterResult<bool> {
    Ok(covers(value, sought)? || any(children(value)?, |child| contains(child, sought))?)
}

/// Whether `value` is `part`, but for further items and members.
fn covers(value: &str, part: &str) -> JiterResult<bool> {
    match (value.as_bytes().first(), part.as_bytes().first()) {
        (Some(b'['), Some(b'[')) => {
            let own = items(value)?;
            Ok(!any(items(part)?, |sought| Ok(!any(&own, |item| covers(item, sought))?))?)
        }
        (Some(b'{'), Some(b'{')) => {
            let own = members(value)?;
            let is_missing = |(key, sought)| match own.iter().find(|(own_key, _)| *own_key == key) {
                Some((_, member)) => Ok(!covers(member, sought)?),
                None => Ok(true),
            };
            Ok(!any(members(part)?, is_missing)?)
        }
        (Some(b'[' | b'{'), _) => Ok(false),
        _ => Ok(compact(value)? == compact(part)?),
    }
}

fn any<T>(values: impl IntoIterator<Item = T>, test: impl FnMut(T) -> JiterResult<bool>) -> JiterResult<bool> {
    values.into_iter().map(test).find(|outcome| !matches!(outcome, Ok(false))).unwrap_or(Ok(false))
}
