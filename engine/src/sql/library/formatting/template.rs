//! Parses the templates of `format` and `printf` into text and fields.

use std::str::Chars;

use super::field::{Align, Field};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Dialect {
    #[default]
    Format,
    Printf,
}

pub(super) enum Piece<'a> {
    Text(&'a str),
    /// With the place of its value, from 0.
    Field(usize, Field),
}

impl Dialect {
    pub fn name(self) -> &'static str {
        if self == Self::Format { "format" } else { "printf" }
    }

    pub fn syntax(self) -> &'static str {
        match self {
            Self::Format => "fields look like {}, {0}, {:>8}, {:05d} or {:,.2f}, and {{ is a brace",
            Self::Printf => "fields look like %s, %1$s, %-8s, %05d or %,.2f, and %% is a percent sign",
        }
    }

    pub fn parse(self, template: &str) -> Option<Vec<Piece<'_>>> {
        let marks: &[char] = if self == Self::Format { &['{', '}'] } else { &['%'] };
        let mut pieces = Vec::new();
        let mut fields = 0;
        let mut rest = template;
        while let Some(at) = rest.find(marks) {
            let mark = &rest[at..=at];
            let mut scanner = Scanner(rest[at + 1..].chars());
            if scanner.one_of(mark).is_some() {
                pieces.push(Piece::Text(&rest[..=at]));
            } else {
                let (place, field) = match mark {
                    "{" => scanner.format_field()?,
                    "%" => scanner.printf_field()?,
                    _ => return None,
                };
                pieces.extend([Piece::Text(&rest[..at]), Piece::Field(place.unwrap_or(fields), field)]);
                fields += 1;
            }
            rest = scanner.0.as_str();
        }
        pieces.push(Piece::Text(rest));
        Some(pieces)
    }
}

#[derive(Clone)]
struct Scanner<'a>(Chars<'a>);

impl Scanner<'_> {
    fn one_of(&mut self, wanted: &str) -> Option<char> {
        self.0.clone().next().filter(|next| wanted.contains(*next)).and_then(|_| self.0.next())
    }

    /// A larger number stays unread, and so fails the field.
    fn number(&mut self) -> Option<usize> {
        const LARGEST: usize = 10_000;
        let text = self.0.as_str();
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = text[..text.len() - rest.len()].parse().ok().filter(|number| *number <= LARGEST)?;
        self.0 = rest.chars();
        Some(number)
    }

    fn width_and_precision(&mut self, field: &mut Field) -> Option<()> {
        field.width = self.number().unwrap_or(0);
        if self.one_of(".").is_some() {
            field.precision = Some(self.number()?);
        }
        Some(())
    }

    /// `{[place][:[[fill]align][sign or separator][#][0][width][.precision][type]]}`
    fn format_field(&mut self) -> Option<(Option<usize>, Field)> {
        let place = self.number();
        let mut field = Field::default();
        if self.one_of(":").is_some() {
            if self.0.clone().nth(1).is_some_and(|second| "<>^=".contains(second)) {
                field.fill = Some(self.0.next().filter(|fill| !"{}".contains(*fill))?);
            }
            field.align = self.one_of("<>^=").map(|align| match align {
                '<' => Align::Left,
                '>' => Align::Right,
                '^' => Align::Center,
                _ => Align::AfterSign,
            });
            match self.one_of("+- ,_'t") {
                Some(sign @ ('+' | ' ')) => field.plus = Some(sign),
                Some('-') | None => {}
                Some('t') => field.separator = Some(self.0.next()?),
                separator => field.separator = separator,
            }
            field.has_prefix = self.one_of("#").is_some();
            field.has_zeros = self.one_of("0").is_some();
            self.width_and_precision(&mut field)?;
            field.kind = self.one_of("bdeEfFgGosxX");
        }
        self.one_of("}").map(|_| (place, field))
    }

    /// `%[place$][flags][width][.precision][l]type`
    fn printf_field(&mut self) -> Option<(Option<usize>, Field)> {
        let mut ahead = self.clone();
        let place = match ahead.number().zip(ahead.one_of("$")) {
            Some((place, _)) => {
                *self = ahead;
                Some(place.checked_sub(1)?)
            }
            None => None,
        };
        let mut field = Field { dialect: Dialect::Printf, align: Some(Align::Right), ..Field::default() };
        while let Some(flag) = self.one_of("-+ #0,_'") {
            match flag {
                '-' => field.align = Some(Align::Left),
                '+' | ' ' => field.plus = Some(flag),
                '#' => field.has_prefix = true,
                '0' => field.has_zeros = true,
                separator => field.separator = Some(separator),
            }
        }
        self.width_and_precision(&mut field)?;
        while self.one_of("l").is_some() {}
        field.kind = Some(self.one_of("bcdeEfFgGiosuxX")?);
        Some((place, field))
    }
}
