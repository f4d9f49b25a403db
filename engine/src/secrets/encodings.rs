//! The ways in which a secret may be written.
//!
//! Escapes can be mixed and nested at will, so they are undone in the text. Base64 and hex cannot be told from other
//! text, so the secret is encoded instead.

use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::percent_decode_str;
use regex::Regex;

/// Such as a URL in JSON in JSON in a quotation.
const DEEPEST_ESCAPES: usize = 4;
/// A shorter value in another letter case is more likely to be another word.
const SHORTEST_RECASED: usize = 12;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spelling {
    pub text: String,
    /// Whether it is base64 or hex.
    pub is_encoded: bool,
}

/// The value as it may look once a text's escapes are undone. A form has `+` for a space.
pub(super) fn as_text(value: &str) -> Vec<Spelling> {
    let mut texts: Vec<_> = Reading::all(value).map(|reading| reading.text).collect();
    texts.extend([value.replace(' ', "+"), value.replace('+', " ")]);
    if value.len() >= SHORTEST_RECASED {
        texts.extend([value.to_lowercase(), value.to_uppercase()]);
    }
    texts.sort();
    texts.dedup();
    texts.into_iter().map(|text| Spelling { text, is_encoded: false }).collect()
}

pub(super) fn spellings(value: &str) -> Vec<Spelling> {
    let mut spellings = as_text(value);
    for Reading { text, .. } in Reading::all(value) {
        let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
        let codes = in_base64(text.as_bytes()).chain([hex.to_uppercase(), hex]);
        spellings.extend(codes.map(|text| Spelling { text, is_encoded: true }));
    }
    spellings.retain(|spelling| spelling.text.len() >= super::SHORTEST);
    spellings.sort();
    spellings.dedup();
    spellings
}

/// Base64 takes three bytes at a time, so there is a spelling for each number of bytes that may come before.
/// Each has only the characters that depend on these bytes alone.
fn in_base64(bytes: &[u8]) -> impl Iterator<Item = String> {
    (0..3_usize).flat_map(move |before| {
        let shifted = [&[0; 2][..before], bytes].concat();
        let own = (before * 8).div_ceil(6)..shifted.len() * 8 / 6;
        [STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|code| code.encode(&shifted).get(own.clone()).unwrap_or_default().into())
    })
}

/// A text with some layers of its escapes undone.
pub(super) struct Reading {
    pub text: String,
    /// For each byte, where its character is in the original text.
    origins: Vec<Range<usize>>,
}

impl Reading {
    /// The text itself, and then with one more layer undone each time.
    pub fn all(text: &str) -> impl Iterator<Item = Self> + use<> {
        let origins = text.char_indices().flat_map(|(at, c)| std::iter::repeat_n(at..at + c.len_utf8(), c.len_utf8()));
        let original = Self { text: text.into(), origins: origins.collect() };
        std::iter::successors(Some(original), Self::unescaped).take(1 + DEEPEST_ESCAPES)
    }

    /// Where some bytes, at least one, came from.
    pub fn origin(&self, place: Range<usize>) -> Range<usize> {
        self.origins[place.start].start..self.origins[place.end - 1].end
    }

    fn unescaped(&self) -> Option<Self> {
        static ESCAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
            let of_url = r"%[0-9A-Fa-f]{2}(?:%[89ABab][0-9A-Fa-f])*";
            let surrogates = r"\\u[Dd][89ABab][0-9A-Fa-f]{2}\\u[0-9A-Fa-f]{4}";
            let of_string = r#"\\(?:u[0-9A-Fa-f]{4}|u\{[0-9a-f]+\}|x[0-9A-Fa-f]{2}|[bfnrt"'/\\])"#;
            let of_markup = r"&(?:#[0-9]+|#[Xx][0-9A-Fa-f]+|amp|lt|gt|quot|apos);";
            Regex::new(&[of_url, surrogates, of_string, of_markup].join("|")).ok()
        });
        let pattern = self.text.contains(['%', '\\', '&']).then(|| ESCAPE.as_ref())??;
        let mut next = Self { text: String::new(), origins: Vec::new() };
        let mut done = 0;
        for escape in pattern.find_iter(&self.text) {
            let Some(meant) = unescape(escape.as_str()) else { continue };
            next.text.extend([&self.text[done..escape.start()], &meant]);
            next.origins.extend_from_slice(&self.origins[done..escape.start()]);
            next.origins.resize(next.text.len(), self.origin(escape.range()));
            done = escape.end();
        }
        next.text.push_str(&self.text[done..]);
        next.origins.extend_from_slice(&self.origins[done..]);
        (done > 0).then_some(next)
    }
}

fn unescape(escape: &str) -> Option<String> {
    let numbered = |digits: &str, radix| {
        let number = u32::from_str_radix(digits.trim_matches(['{', '}', ';']), radix).ok()?;
        char::from_u32(number).map(String::from)
    };
    match escape.as_bytes() {
        [b'%', ..] => Some(percent_decode_str(escape).decode_utf8_lossy().into()),
        [b'\\', b'u', b'{', ..] | [b'\\', b'x', ..] => numbered(&escape[2..], 16),
        [b'&', b'#', b'x' | b'X', ..] => numbered(&escape[3..], 16),
        [b'&', b'#', ..] => numbered(&escape[2..], 10),
        b"\\'" | b"&apos;" => Some("'".into()),
        b"&amp;" => Some("&".into()),
        b"&lt;" => Some("<".into()),
        b"&gt;" => Some(">".into()),
        b"&quot;" => Some("\"".into()),
        _ => serde_json::from_str(&format!("\"{escape}\"")).ok(),
    }
}
