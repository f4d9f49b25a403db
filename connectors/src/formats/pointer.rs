//! JSON pointers, such as `/data/orders`.

use jiter::{Jiter, JiterError, Peek};
use spanwise_engine::{Error, Result};

use super::json::invalid;

/// The step to an array's last item.
pub(crate) const LAST_ITEM: &str = "-1";

/// What a pointer finds.
#[derive(PartialEq)]
pub(crate) enum Scalar {
    Missing,
    Null,
    Flag(bool),
    /// A string, or a number with all of its digits.
    Text(String),
    /// An object or an array.
    Nested,
}

impl Scalar {
    pub fn text(self) -> Option<String> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn flag(&self) -> Option<bool> {
        match self {
            Self::Flag(flag) => Some(*flag),
            Self::Text(text) if text == "0" || text == "1" => Some(text == "1"),
            Self::Text(text) => text.to_lowercase().parse().ok(),
            _ => None,
        }
    }
}

pub(crate) fn pointer(text: &str) -> Result<Vec<String>> {
    if !text.is_empty() && !text.starts_with('/') {
        return Err(Error::project("expected a JSON pointer, such as \"/data/orders\""));
    }
    Ok(text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect())
}

/// The text that `pointer` made these steps from.
pub(crate) fn written(pointer: &[String]) -> String {
    pointer.iter().map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1"))).collect()
}

/// The value that a JSON pointer names. Whatever is inside a null is null too.
pub(crate) fn value_at(json: &[u8], pointer: &[String]) -> Result<Scalar> {
    let mut jiter = Jiter::new(json);
    let mut read = || {
        let is_there = follow(&mut jiter, pointer)? || jiter.peek() == Ok(Peek::Null);
        if is_there { scalar(&mut jiter) } else { Ok(Scalar::Missing) }
    };
    read().map_err(|error| invalid(&error).about(format_args!("at {}", written(pointer))))
}

/// Reads the next value, unless it is nested.
pub(crate) fn scalar(jiter: &mut Jiter) -> Result<Scalar, JiterError> {
    Ok(match jiter.peek()? {
        Peek::Object | Peek::Array => Scalar::Nested,
        Peek::Null => jiter.known_null().map(|()| Scalar::Null)?,
        peek @ (Peek::True | Peek::False) => Scalar::Flag(jiter.known_bool(peek)?),
        Peek::String => Scalar::Text(jiter.known_str()?.into()),
        peek => Scalar::Text(String::from_utf8_lossy(jiter.known_number_bytes(peek)?).into()),
    })
}

/// Moves the parser to the value that a JSON pointer names, if there is one.
pub(super) fn follow(jiter: &mut Jiter, pointer: &[String]) -> Result<bool, JiterError> {
    for step in pointer {
        let in_array = match jiter.peek()? {
            Peek::Array => true,
            Peek::Object => false,
            _ => return Ok(false),
        };
        let item = match in_array && step == LAST_ITEM {
            true => count_items(jiter.clone())?.checked_sub(1),
            false => step.parse().ok(),
        };
        for index in 0_usize.. {
            let found = match (in_array, index) {
                (true, 0) => jiter.known_array()?.map(|_| item == Some(0)),
                (true, _) => jiter.array_step()?.map(|_| item == Some(index)),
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

fn count_items(mut jiter: Jiter) -> Result<usize, JiterError> {
    let mut count = 0;
    let mut next = jiter.known_array()?;
    while let Some(peek) = next {
        jiter.known_skip(peek)?;
        count += 1;
        next = jiter.array_step()?;
    }
    Ok(count)
}
