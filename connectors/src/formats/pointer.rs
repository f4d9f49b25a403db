//! JSON pointers, such as `/data/orders`.

use jiter::{Jiter, JiterError, Peek};
use spanwise_engine::{Error, Result};

use super::json::invalid;

pub(crate) fn pointer(text: &str) -> Result<Vec<String>> {
    if !text.is_empty() && !text.starts_with('/') {
        return Err(Error::project("expected a JSON pointer, such as \"/data/orders\""));
    }
    Ok(text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect())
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
pub(super) fn follow(jiter: &mut Jiter, pointer: &[String]) -> Result<bool, JiterError> {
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
