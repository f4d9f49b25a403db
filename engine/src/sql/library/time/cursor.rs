//! Reads the pieces that dates, times and intervals are written with.

use crate::sql::casts::is_space;
use crate::time::{HOUR, MINUTE, SECOND};

/// The text that is still to be read.
#[derive(Debug, Clone, Copy)]
pub(in crate::sql) struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    pub fn is_done(self) -> bool {
        self.0.is_empty()
    }

    pub fn skip_spaces(&mut self) {
        self.take_while(is_space);
    }

    pub fn has_only_spaces(self) -> bool {
        self.0.chars().all(is_space)
    }

    pub fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|c| !is_wanted(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    pub fn eat(&mut self, wanted: char) -> bool {
        self.0.strip_prefix(wanted).map(|rest| self.0 = rest).is_some()
    }

    pub fn expect(&mut self, wanted: char) -> Option<()> {
        self.eat(wanted).then_some(())
    }

    /// In any letter case.
    pub fn eat_word(&mut self, word: &str) -> bool {
        let found = self.0.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    /// The place among `words` of the one that comes next.
    pub fn choice<'w>(&mut self, words: impl IntoIterator<Item = &'w str>) -> Option<i64> {
        words.into_iter().position(|word| self.eat_word(word)).map(|place| place as i64)
    }

    /// One digit or more, up to `most` of them.
    pub fn number(&mut self, most: usize) -> Option<i64> {
        let (digits, rest) = self.0.split_at(self.0.bytes().take(most).take_while(u8::is_ascii_digit).count());
        let number = digits.parse().ok()?;
        self.0 = rest;
        Some(number)
    }

    /// Up to `most` digits after a point, as microseconds. Finer ones are dropped.
    pub fn fraction(&mut self, most: usize) -> i64 {
        let (digits, rest) = self.0.split_at(self.0.bytes().take(most).take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(6);
        padded.fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'))
    }

    /// Such as `10:05` or `100:05:03.5`, in microseconds; and whether it has seconds.
    pub fn hours_to_seconds(&mut self) -> Option<(i64, bool)> {
        let mut micros = self.number(9)? * HOUR;
        self.expect(':')?;
        if !self.is_done() {
            micros += self.number(2).filter(|minutes| *minutes < 60)? * MINUTE;
        }
        let has_seconds = self.eat(':') && !self.is_done();
        if has_seconds {
            micros += self.number(2).filter(|seconds| *seconds < 60)? * SECOND;
            micros += if self.eat('.') { self.fraction(usize::MAX) } else { 0 };
        }
        Some((micros, has_seconds))
    }

    /// Such as `+02`, `-0230` or `+02:30:15`, in microseconds.
    pub fn offset(&mut self) -> Option<i64> {
        let sign = if self.eat('-') { -1 } else { self.expect('+').map(|()| 1)? };
        let mut micros = self.two_digits()? * HOUR;
        if self.eat(':') {
            micros += self.two_digits()? * MINUTE;
            micros += if self.eat(':') { self.two_digits()? * SECOND } else { 0 };
        } else {
            micros += self.two_digits().unwrap_or(0) * MINUTE;
        }
        Some(sign * micros)
    }

    pub fn zone_name(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_alphanumeric() || "_/+-:".contains(c))
    }

    fn two_digits(&mut self) -> Option<i64> {
        self.0.as_bytes().get(1).filter(|second| second.is_ascii_digit())?;
        self.number(2)
    }
}
