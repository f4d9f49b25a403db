//! Keeps secrets out of messages.
//!
//! A server or a program may quote a secret back in any encoding, or in part. So a text is searched as it is and with
//! its escapes undone, for each spelling of each secret, and every place that is found is replaced at once.

mod encodings;

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use foldhash::HashMap;
use parking_lot::RwLock;
use percent_encoding::percent_decode_str;
use regex::Regex;
use url::Url;

use self::encodings::{Reading, Spelling};
use crate::error::{Error, ErrorKind};

/// Shorter values would match all over a message, and protect nothing.
const SHORTEST: usize = 4;
/// Any piece of a credential that has this many bytes is hidden too.
const PIECE: usize = 12;
const MASK: &str = "***";
/// How the names of parameters and headers that hold credentials end.
const CREDENTIAL_NAMES: &str =
    "key token secret password passwd pass pwd auth authorization sig signature cookie credential credentials jwt";

/// What a project's errors and warnings must not show. Clones share one set.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Vec<Secret>>>);

struct Secret {
    value: String,
    kind: Kind,
    spellings: Vec<Spelling>,
}

#[derive(PartialEq)]
enum Kind {
    /// An environment variable's value, which shows as this `${NAME}`. It may be a mere path or host, so its
    /// pieces are left alone.
    Variable(String),
    Credential,
    /// A parameter that may be an everyday word or number. It is hidden only as a whole word within a quotation.
    Word,
    /// A parameter as `name=value`, whose value starts at this offset.
    Pair(usize),
}

impl Secrets {
    pub(crate) fn add_variable(&self, name: &str, value: &str) {
        // A program's errors are shown line by line.
        for part in [value].into_iter().chain(value.lines().map(str::trim)) {
            self.add(part, Kind::Variable(format!("${{{name}}}")));
        }
        if let Some(password) = Url::parse(value).ok().as_ref().and_then(Url::password) {
            self.add_credential(&percent_decode_str(password).decode_utf8_lossy());
        }
    }

    /// Adds a password, a key or a token.
    pub fn add_credential(&self, value: &str) {
        self.add(value, Kind::Credential);
    }

    /// Adds the value of a header or of a query's parameter, which may or may not be a credential.
    pub fn add_parameter(&self, name: &str, value: &str) {
        let lower = name.to_lowercase();
        if lower.ends_with("authorization")
            && let Some((scheme, token)) = value.split_once(' ')
        {
            self.add_credential(token.trim());
            if scheme.eq_ignore_ascii_case("basic") {
                let login = STANDARD.decode(token.trim()).unwrap_or_default();
                String::from_utf8_lossy(&login).splitn(2, ':').skip(1).for_each(|own| self.add_credential(own));
            }
        } else if CREDENTIAL_NAMES.split(' ').any(|ending| lower.ends_with(ending)) || looks_random(value) {
            self.add_credential(value);
        } else {
            self.add(value, Kind::Word);
        }
        if !name.is_empty() && !value.is_empty() {
            self.add(&format!("{name}={value}"), Kind::Pair(name.len() + 1));
        }
    }

    fn add(&self, value: &str, kind: Kind) {
        let is_pair = matches!(kind, Kind::Pair(_));
        let mut secrets = self.0.write();
        if (value.len() < SHORTEST && !is_pair) || secrets.iter().any(|own| own.value == value && own.kind == kind) {
            return;
        }
        let spellings = if is_pair { encodings::as_text(value) } else { encodings::spellings(value) };
        secrets.push(Secret { value: value.into(), kind, spellings });
    }

    pub(crate) fn hide(&self, error: Error) -> Error {
        if self.0.read().is_empty() {
            return error;
        }
        // Hints, and errors in what the user wrote, quote our own words and never a server's.
        let is_ours = matches!(error.kind(), ErrorKind::Project | ErrorKind::Usage);
        let message = error.message().to_owned();
        error.map_text(|text| if is_ours || text != message { self.hide_in_data(text) } else { self.hide_in(text) })
    }

    /// For a message, which may go on with a place and a hint.
    pub(crate) fn hide_in(&self, text: &str) -> String {
        static QUOTATION: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*""#).ok());
        let message = text.split("\n  hint: ").next().unwrap_or(text);
        let pattern = message.contains('"').then(|| QUOTATION.as_ref()).flatten();
        let quotations: Vec<_> = pattern.iter().flat_map(|own| own.find_iter(message)).map(|own| own.range()).collect();
        self.replace(text, &quotations)
    }

    /// For text that is not a message, such as a row. Everyday words stay.
    pub(crate) fn hide_in_data(&self, text: &str) -> String {
        self.replace(text, &[])
    }

    fn replace(&self, text: &str, quotations: &[Range<usize>]) -> String {
        let secrets = self.0.read();
        if secrets.is_empty() {
            return text.into();
        }
        let is_quoted = |place: &Range<usize>| quotations.iter().any(|quotation| quotation.contains(&place.start));
        let mut found = Vec::new();
        for reading in Reading::all(text) {
            let search = Search::new(&reading.text, &secrets);
            for secret in secrets.iter() {
                let places = secret.spellings.iter().flat_map(|spelling| search.places(&secret.kind, spelling));
                let places = places.map(|place| reading.origin(place));
                let label = if let Kind::Variable(name) = &secret.kind { name } else { MASK };
                found
                    .extend(places.filter(|place| secret.kind != Kind::Word || is_quoted(place)).map(|at| (at, label)));
            }
        }
        found.sort_by_key(|(place, label)| (place.start, Reverse(place.end), *label == MASK));
        let mut hidden = String::new();
        let mut done = 0;
        for (place, label) in found {
            if place.start >= done {
                hidden.extend([&text[done..place.start], label]);
            }
            done = done.max(place.end);
        }
        hidden + &text[done..]
    }
}

/// Whether it has a long run of letters and digits mixed, as keys do and words, numbers and dates do not.
fn looks_random(value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        run.len() >= 8 && run.contains(|c: char| c.is_ascii_digit()) && run.contains(|c: char| c.is_ascii_alphabetic())
    })
}

/// One reading of a text, ready to be searched.
struct Search<'a> {
    text: &'a str,
    /// Where an excerpt was cut short.
    cuts: Vec<usize>,
    /// Where each run of `PIECE` bytes starts.
    pieces: HashMap<&'a [u8], Vec<usize>>,
}

impl<'a> Search<'a> {
    fn new(text: &'a str, secrets: &[Secret]) -> Self {
        let marks = ["\"…", "…", "..."].into_iter().flat_map(|mark| text.match_indices(mark));
        let mut pieces: HashMap<_, Vec<_>> = HashMap::default();
        if secrets.iter().any(|secret| secret.kind == Kind::Credential) {
            text.as_bytes()
                .windows(PIECE)
                .enumerate()
                .for_each(|(at, piece)| pieces.entry(piece).or_default().push(at));
        }
        Self { text, cuts: marks.map(|(at, _)| at).collect(), pieces }
    }

    fn places(&self, kind: &Kind, spelling: &Spelling) -> Vec<Range<usize>> {
        let wanted = spelling.text.as_bytes();
        let mut places: Vec<_> = self.text.match_indices(&spelling.text).map(|(at, _)| at..at + wanted.len()).collect();
        if matches!(kind, Kind::Word | Kind::Pair(_)) && !spelling.is_encoded {
            places.retain(|place| self.is_whole_word(place));
        }
        if let Kind::Pair(value) = kind {
            return places
                .into_iter()
                .map(|place| place.start + value..place.end)
                .filter(|own| !own.is_empty())
                .collect();
        }
        for cut in &self.cuts {
            let before = &self.text.as_bytes()[..*cut];
            let kept = (SHORTEST..wanted.len()).rev().find(|length| before.ends_with(&wanted[..*length]));
            places.extend(kept.map(|length| cut - length..*cut));
        }
        if *kind == Kind::Credential {
            let starts = wanted.windows(PIECE).filter_map(|piece| self.pieces.get(piece)).flatten();
            places.extend(starts.map(|at| *at..at + PIECE));
        }
        if spelling.is_encoded { places.into_iter().map(|place| self.whole_code(place)).collect() } else { places }
    }

    fn is_whole_word(&self, place: &Range<usize>) -> bool {
        let is_letter = |c: char| c.is_alphanumeric() || c == '_';
        !self.text[..place.start].ends_with(is_letter) && !self.text[place.end..].starts_with(is_letter)
    }

    /// The characters on either side of a match in base64 hold some of the secret's bits too.
    fn whole_code(&self, place: Range<usize>) -> Range<usize> {
        let bytes = self.text.as_bytes();
        let before = bytes[..place.start].iter().rev().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let after = bytes[place.end..].iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'=').count();
        place.start - before..place.end + after
    }
}
