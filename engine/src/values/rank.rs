//! Orders texts by the numbers or times that they spell, for a cursor that is stored as text.

use super::Spelling;
use super::number::Number;

/// Numbers are compared to this many places.
const SCALE: i8 = 9;

impl Spelling {
    /// A number for each text that sorts as its value does, if all are numbers or all are times.
    /// `None` among them stands for NULL.
    pub fn ranks(&self, texts: &[&str]) -> Option<Vec<Option<i128>>> {
        let cutting = Self { cuts_nanoseconds: true, ..self.clone() };
        let mut times = cutting.times();
        let is_null = |text: &str| text.trim().is_empty() || self.marks_null(text);
        let all = |rank: &mut dyn FnMut(&str) -> Option<i128>| {
            texts
                .iter()
                .map(|text| if is_null(text) { Some(None) } else { rank(text).map(Some) })
                .collect::<Option<_>>()
        };
        // Hexadecimal digits can look like an exponent.
        let mut number =
            |text: &str| Number::parse(&self.number(text)).filter(|_| !text.contains(['e', 'E']))?.scaled(SCALE);
        all(&mut number).or_else(|| {
            all(&mut |text| {
                let micros = times.any(text).and_then(|moment| times.instant(moment)).ok()?;
                Some(i128::from(micros) * 1000 + nanoseconds(text))
            })
        })
    }
}

/// The seventh to ninth digits of a time's fraction.
fn nanoseconds(time: &str) -> i128 {
    let fraction = time.rsplit_once(['.', ',']).map_or("", |(_, fraction)| fraction);
    let finer = fraction.bytes().take_while(u8::is_ascii_digit).skip(6).chain(std::iter::repeat(b'0'));
    finer.take(3).fold(0, |number, digit| number * 10 + i128::from(digit - b'0'))
}
