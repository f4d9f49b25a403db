//! Writes one value as a field of a template asks. `None` means that the field does not suit the value.

use std::iter::repeat_n;

use super::template::Dialect;

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Boolean(bool),
    Integer(i128),
    Double(f64),
    Text(&'a str),
}

impl Value<'_> {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Boolean(_) => "a boolean",
            Self::Integer(_) => "an integer",
            Self::Double(_) => "a double",
            Self::Text(_) => "text",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Align {
    Left,
    Right,
    Center,
    AfterSign,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Field {
    pub dialect: Dialect,
    pub fill: Option<char>,
    pub align: Option<Align>,
    /// What stands before a number that is not negative.
    pub plus: Option<char>,
    /// What stands between thousands.
    pub separator: Option<char>,
    /// Such as `0x`.
    pub has_prefix: bool,
    pub has_zeros: bool,
    pub width: usize,
    pub precision: Option<usize>,
    /// Its last letter, such as `d` or `f`.
    pub kind: Option<char>,
}

impl Field {
    pub fn write(&self, value: Value, out: &mut String) -> Option<()> {
        match (value, self.kind) {
            (Value::Text(text), None | Some('s')) => self.text(text, out),
            (Value::Boolean(_), None | Some('s')) if self.has_zeros => return None,
            (Value::Boolean(truth), None | Some('s')) => self.text(if truth { "true" } else { "false" }, out),
            (Value::Boolean(truth), _) => self.integer(truth.into(), out)?,
            (Value::Integer(code @ 1..128), Some('c')) => self.text(&char::from(code as u8).to_string(), out),
            (Value::Integer(number), _) => self.integer(number, out)?,
            (Value::Double(number), _) => self.double(number, out)?,
            (Value::Text(_), _) => return None,
        }
        Some(())
    }

    fn text(&self, text: &str, out: &mut String) {
        let end = self.precision.and_then(|most| text.char_indices().nth(most)).map_or(text.len(), |(at, _)| at);
        self.pad("", &text[..end], self.fill.unwrap_or(' '), self.align.unwrap_or(Align::Left), out);
    }

    fn integer(&self, mut number: i128, out: &mut String) -> Option<()> {
        let kind = self.kind.unwrap_or('d');
        let is_printf = self.dialect == Dialect::Printf;
        if is_printf && number < 0 && !"di".contains(kind) {
            number = i64::try_from(number).ok()?.cast_unsigned().into();
        }
        let size = number.unsigned_abs();
        let (prefix, mut digits) = match kind {
            'd' | 'i' | 'u' => ("", self.grouped(size.to_string())),
            _ if self.separator.is_some() => return None,
            'x' => ("0x", format!("{size:x}")),
            'X' => ("0X", format!("{size:X}")),
            'o' => (if size == 0 { "" } else { "0" }, format!("{size:o}")),
            'b' => ("0b", format!("{size:b}")),
            _ => return None,
        };
        if let Some(least) = self.precision {
            if !is_printf || self.has_zeros || self.has_prefix || self.separator.is_some() {
                return None;
            }
            digits = format!("{digits:0>least$}");
        }
        let has_prefix = self.has_prefix && !(is_printf && size == 0);
        self.number(number < 0, if has_prefix { prefix } else { "" }, &digits, out);
        Some(())
    }

    fn double(&self, number: f64, out: &mut String) -> Option<()> {
        let size = number.abs();
        let precision = self.precision.unwrap_or(6);
        let mut digits = match self.kind.map(|kind| kind.to_ascii_lowercase()) {
            _ if self.has_prefix || self.separator == Some('.') => return None,
            None if self.precision.is_none() => format!("{size:?}"),
            Some('f') => format!("{size:.precision$}"),
            Some('e') => format!("{size:.precision$e}"),
            Some('g') if precision > 0 => significant(size, precision),
            _ => return None,
        };
        digits = match digits.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>())) {
            Some((mantissa, Ok(exponent))) => format!("{mantissa}e{exponent:+03}"),
            _ => self.grouped(digits.to_lowercase()),
        };
        if self.kind.is_some_and(char::is_uppercase) {
            digits.make_ascii_uppercase();
        }
        let mut field = *self;
        if !number.is_finite() {
            // DuckDB pads these words as text, and puts zeros after them.
            field.align = self.align.filter(|_| !self.has_zeros).or(Some(Align::Left));
            field.fill = if self.has_zeros { Some('0') } else { self.fill };
            field.has_zeros = false;
        }
        field.number(number.is_sign_negative(), "", &digits, out);
        Some(())
    }

    fn grouped(&self, mut digits: String) -> String {
        if let Some(separator) = self.separator {
            let whole = digits.bytes().take_while(u8::is_ascii_digit).count();
            (1..whole).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, separator));
        }
        digits
    }

    fn number(&self, is_negative: bool, prefix: &str, digits: &str, out: &mut String) {
        let sign = if is_negative { Some('-') } else { self.plus };
        let lead: String = sign.into_iter().chain(prefix.chars()).collect();
        if self.has_zeros {
            self.pad(&lead, digits, '0', Align::AfterSign, out);
        } else {
            self.pad(&lead, digits, self.fill.unwrap_or(' '), self.align.unwrap_or(Align::Right), out);
        }
    }

    fn pad(&self, lead: &str, body: &str, fill: char, align: Align, out: &mut String) {
        let missing = self.width.saturating_sub(lead.len() + body.chars().count());
        let (before, between) = match align {
            Align::Left => (0, 0),
            Align::Right => (missing, 0),
            Align::Center => (missing / 2, 0),
            Align::AfterSign => (0, missing),
        };
        out.extend(repeat_n(fill, before));
        out.push_str(lead);
        out.extend(repeat_n(fill, between));
        out.push_str(body);
        out.extend(repeat_n(fill, missing - before - between));
    }
}

/// As `%g`: so many significant digits, without zeros at the end, and with an exponent only where needed.
fn significant(size: f64, digits: usize) -> String {
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    let scientific = format!("{size:.*e}", digits - 1);
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific };
    match exponent.parse::<isize>() {
        Ok(exponent) if (-4..digits.cast_signed()).contains(&exponent) => {
            trimmed(&format!("{size:.*}", (digits - 1).saturating_add_signed(-exponent)))
        }
        _ => format!("{}e{exponent}", trimmed(mantissa)),
    }
}
