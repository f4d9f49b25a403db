//! Translates RE2's syntax, which DuckDB uses, into that of the regex crate.
//!
//! They look alike, but in RE2 `\d`, `\w`, `\s` and `\b` know only ASCII, classes neither nest nor have operators,
//! and a brace that starts no repetition is itself.

use std::str::Chars;

/// Why a pattern is not valid.
pub(super) type Fault = String;

pub(super) fn translate(pattern: &str) -> Result<String, Fault> {
    let mut translator = Translator { rest: pattern.chars(), out: String::new() };
    translator.pattern()?;
    Ok(translator.out)
}

struct Translator<'a> {
    rest: Chars<'a>,
    out: String,
}

enum Atom {
    Character(char),
    /// As the regex crate writes it.
    Class(String),
}

impl<'a> Translator<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.as_str().strip_prefix(prefix).map(|rest| self.rest = rest.chars()).is_some()
    }

    /// Takes what comes before `end`, and `end` itself.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (taken, rest) = self.rest.as_str().split_once(end)?;
        self.rest = rest.chars();
        Some(taken)
    }

    fn push(&mut self, atom: Atom) {
        match atom {
            Atom::Character(character) => self.out.push_str(&regex::escape(character.encode_utf8(&mut [0; 4]))),
            Atom::Class(class) => self.out.push_str(&class),
        }
    }

    fn pattern(&mut self) -> Result<(), Fault> {
        let mut depth = 0_usize;
        while let Some(character) = self.rest.next() {
            match character {
                '\\' => self.escape()?,
                '[' => self.class()?,
                '{' => self.brace(),
                '(' => {
                    depth += 1;
                    // No function reads a group's name, and RE2 lets names repeat.
                    if self.eat("?P<") {
                        self.until(">").ok_or("unclosed name of a group")?;
                    }
                    self.out.push('(');
                }
                ')' => {
                    depth = depth.checked_sub(1).ok_or("unopened group")?;
                    self.out.push(')');
                }
                other => self.out.push(other),
            }
        }
        Ok(())
    }

    fn brace(&mut self) {
        let is_number = |text: &str| text.parse::<u32>().is_ok_and(|number| number.to_string() == text);
        let repetition = self.rest.as_str().split_once('}').filter(|(bounds, _)| match bounds.split_once(',') {
            Some((least, most)) => is_number(least) && (most.is_empty() || is_number(most)),
            None => is_number(bounds),
        });
        self.out.push_str(if repetition.is_some() { "{" } else { r"\{" });
    }

    fn escape(&mut self) -> Result<(), Fault> {
        for (re2, ours) in [("b", r"(?-u:\b)"), ("B", r"(?-u:\B)"), ("A", r"\A"), ("z", r"\z")] {
            if self.eat(re2) {
                self.out.push_str(ours);
                return Ok(());
            }
        }
        if self.eat("Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::replace(&mut self.rest, "".chars()).as_str());
            self.out.push_str(&regex::escape(quoted));
        } else {
            let atom = self.escaped_atom()?;
            self.push(atom);
        }
        Ok(())
    }

    /// What follows a backslash, inside a class or outside.
    fn escaped_atom(&mut self) -> Result<Atom, Fault> {
        let letter = self.rest.next().ok_or("it ends with a backslash")?;
        let class = |members| Atom::Class(format!("[{}{members}]", if letter.is_uppercase() { "^" } else { "" }));
        let character = match letter {
            'd' | 'D' => return Ok(class("0-9")),
            'w' | 'W' => return Ok(class("0-9A-Za-z_")),
            's' | 'S' => return Ok(class(r"\t\n\f\r ")),
            'p' | 'P' => return self.property(letter == 'P'),
            'a' => Some('\x07'),
            'f' => Some('\x0C'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'v' => Some('\x0B'),
            'x' => self.hexadecimal(),
            '0'..='7' => self.octal(letter),
            _ => Some(letter).filter(|letter| letter.is_ascii() && !letter.is_alphanumeric()),
        };
        character.map(Atom::Character).ok_or_else(|| format!(r"\{letter} is not supported"))
    }

    fn property(&mut self, is_negated: bool) -> Result<Atom, Fault> {
        let name = if self.eat("{") { self.until("}").map(String::from) } else { self.rest.next().map(String::from) };
        let name = name.ok_or(r"unfinished \p")?;
        let letter = if is_negated == name.starts_with('^') { 'p' } else { 'P' };
        Ok(Atom::Class(format!(r"\{letter}{{{}}}", name.trim_start_matches('^'))))
    }

    fn hexadecimal(&mut self) -> Option<char> {
        let digits = if self.eat("{") {
            self.until("}")?.into()
        } else {
            String::from_iter([self.rest.next()?, self.rest.next()?])
        };
        char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
    }

    /// One digit other than 0 would refer to a group.
    fn octal(&mut self, first: char) -> Option<char> {
        let more = self.rest.clone().take(2).take_while(|digit| digit.is_digit(8)).count();
        let digits: String = std::iter::once(first).chain(self.rest.by_ref().take(more)).collect();
        char::from_u32(u32::from_str_radix(&digits, 8).ok()?).filter(|_| first == '0' || more > 0)
    }

    fn class(&mut self) -> Result<(), Fault> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        // The first member may be a `]`.
        loop {
            let member = self.member()?;
            let may_start_range = matches!(member, Atom::Character(_));
            self.push(member);
            if may_start_range && !self.rest.as_str().starts_with("-]") && self.eat("-") {
                self.out.push('-');
                let last = self.member()?;
                self.push(last);
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn member(&mut self) -> Result<Atom, Fault> {
        if self.rest.as_str().contains(":]") && self.eat("[:") {
            let name = self.until(":]").filter(|name| POSIX_CLASSES.contains(&name.trim_start_matches('^')));
            return Ok(Atom::Class(format!("[:{}:]", name.ok_or("unknown class between [: and :]")?)));
        }
        match self.rest.next().ok_or("unclosed character class")? {
            '\\' => self.escaped_atom(),
            character => Ok(Atom::Character(character)),
        }
    }
}

const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "word",
    "xdigit",
];
