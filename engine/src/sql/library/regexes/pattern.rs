//! Compiles a pattern with its options, once for each thread.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::{CaptureLocations, Regex, RegexBuilder};

use super::syntax::{Fault, translate};
use crate::error::{Error, Result, quote};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Options {
    ignores_case: bool,
    is_literal: bool,
    dot_takes_newline: bool,
    /// The pattern must match all of the text.
    pub is_anchored: bool,
    pub replaces_all: bool,
    /// Without a match, the result is the text itself.
    pub keeps_text: bool,
}

impl Options {
    /// `own` has the letters that only this function takes.
    pub fn parse(letters: &str, own: &str) -> Result<Self> {
        let mut options = Self::default();
        for letter in letters.chars() {
            match letter {
                'c' | 'i' => options.ignores_case = letter == 'i',
                'l' => options.is_literal = true,
                'm' | 'n' | 'p' | 's' => options.dot_takes_newline = letter == 's',
                'g' if own.contains(letter) => options.replaces_all = true,
                'k' if own.contains(letter) => options.keeps_text = true,
                ' ' | '\t' | '\n' => {}
                _ => {
                    let error = Error::data(format!("this regular expression takes no option {letter:?}"));
                    return Err(error.hint(format!("its options are the letters of 'cilmnps{own}'")));
                }
            }
        }
        Ok(options)
    }
}

pub(super) struct Pattern {
    pub regex: Rc<Regex>,
    pub options: Options,
    groups: CaptureLocations,
}

impl Pattern {
    fn new(source: &str, options: Options) -> Result<Self> {
        const MOST_KEPT: usize = 64;
        thread_local!(static COMPILED: RefCell<HashMap<(String, Options), Rc<Regex>>> = RefCell::default());
        COMPILED.with_borrow_mut(|compiled| {
            let key = (source.to_owned(), options);
            let regex = match compiled.get(&key) {
                Some(regex) => regex.clone(),
                None => Rc::new(compile(source, options).map_err(|fault| {
                    Error::data(format!("{} is not a valid regular expression: {fault}", quote(source)))
                })?),
            };
            if compiled.len() > MOST_KEPT {
                compiled.clear();
            }
            compiled.insert(key, regex.clone());
            Ok(Self { groups: regex.capture_locations(), regex, options })
        })
    }

    /// Finds the first match from a byte on, for [`Self::group`].
    pub fn capture<'a>(&mut self, text: &'a str, from: usize) -> Option<regex::Match<'a>> {
        self.regex.captures_read_at(&mut self.groups, text, from)
    }

    /// What a group took in the last match that was captured.
    pub fn group<'a>(&self, text: &'a str, group: usize) -> Option<&'a str> {
        self.groups.get(group).map(|(start, end)| &text[start..end])
    }

    pub fn require_group(&self, group: usize) -> Result<()> {
        if group < self.regex.captures_len() {
            return Ok(());
        }
        Err(Error::data(format!("the regular expression has no group {group}")))
    }
}

fn compile(source: &str, options: Options) -> Result<Regex, Fault> {
    let mut pattern = if options.is_literal { regex::escape(source) } else { translate(source)? };
    if options.is_anchored {
        pattern = format!(r"\A(?:{pattern})\z");
    }
    let mut builder = RegexBuilder::new(&pattern);
    builder.case_insensitive(options.ignores_case).dot_matches_new_line(options.dot_takes_newline);
    // The lines before the last one draw the translated pattern.
    builder.build().map_err(|error| error.to_string().lines().last().unwrap_or_default().replace("error: ", ""))
}

/// The pattern of the last row, which is mostly that of the next one too.
pub(super) struct Patterns<'a> {
    parse_options: fn(&str) -> Result<Options>,
    last: Option<(&'a str, &'a str, Pattern)>,
}

impl<'a> Patterns<'a> {
    pub fn new(parse_options: fn(&str) -> Result<Options>) -> Self {
        Self { parse_options, last: None }
    }

    #[inline]
    pub fn get(&mut self, source: &'a str, letters: &'a str) -> Result<&mut Pattern> {
        self.last.take_if(|(last_source, last_letters, _)| (*last_source, *last_letters) != (source, letters));
        let (.., pattern) = match &mut self.last {
            Some(last) => last,
            empty => empty.insert((source, letters, Pattern::new(source, (self.parse_options)(letters)?)?)),
        };
        Ok(pattern)
    }
}
