//! The text readers against other parsers, on seeded input that crosses many chunk boundaries.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use arrow::array::RecordBatch;
use fastrand::Rng;
use serde_json::{Value, json};
use spanwise_connectors::formats::{Dialect, Format, Quote};
use spanwise_engine::Result;
use spanwise_engine::connector::{Intake, Locate};
use spanwise_engine::store::Blob;
use spanwise_engine::values::Cells;

/// Each row's values by column, without the NULLs.
type Table = Vec<BTreeMap<String, String>>;

#[derive(Default)]
struct Collected(Table);

impl Intake for Collected {
    fn text(&mut self, columns: &[(&str, Cells)], rows: usize, locate: Locate) -> Result<ControlFlow<()>> {
        assert!(locate(rows.saturating_sub(1)).starts_with("input, line "));
        self.0.extend((0..rows).map(|row| {
            let present = columns.iter().filter(|(_, cells)| !cells.cells[row].is_null());
            present.map(|(name, cells)| (name.to_string(), cells.text[cells.cells[row].range()].into())).collect()
        }));
        Ok(ControlFlow::Continue(()))
    }

    fn typed(&mut self, _: &RecordBatch, _: Locate) -> Result<ControlFlow<()>> {
        unreachable!("text formats have no types")
    }
}

fn read(format: Format, bytes: Vec<u8>) -> Result<Table> {
    let dialect = Dialect { columns: vec!["c0".into()], quote: Quote::Given(b'"'), ..Dialect::default() };
    let mut collected = Collected::default();
    dialect.read(format, "input", Blob::from(bytes::Bytes::from(bytes)), &mut collected).map(|_| collected.0)
}

fn text(random: &mut Rng) -> String {
    const BITS: [&str; 16] = [
        "a",
        "Zoë",
        "12",
        " ",
        ",",
        ";",
        "\t",
        "\"",
        "\n",
        "\r\n",
        "\\",
        "😀",
        "{",
        "]",
        "'",
        "a longer run of plain words",
    ];
    (0..random.usize(..5)).map(|_| BITS[random.usize(..BITS.len())]).collect()
}

/// Mostly small, and sometimes several chunks long.
fn row_count(random: &mut Rng) -> usize {
    if random.u8(..25) == 0 { 30_000 } else { random.usize(..40) }
}

fn csv_file(random: &mut Rng) -> (Vec<u8>, u8) {
    let (delimiter, width) = (b",;\t|"[random.usize(..4)], random.usize(2..7));
    let mut writer = csv::WriterBuilder::new()
        .delimiter(delimiter)
        .terminator(if random.bool() { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') })
        .quote_style(if random.bool() { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary })
        .from_writer(Vec::new());
    writer.write_record((0..width).map(|column| format!("c{column}"))).unwrap();
    for row in 0..row_count(random) {
        writer.write_record((0..width).map(|column| if column == 0 { row.to_string() } else { text(random) })).unwrap();
    }
    let mut bytes = writer.into_inner().unwrap();
    let endings = bytes.iter().rev().take_while(|byte| b"\r\n".contains(byte)).count();
    bytes.truncate(bytes.len() - if random.bool() { endings } else { 0 });
    (bytes, delimiter)
}

#[test]
fn csv_agrees_with_the_csv_crate() {
    for seed in 0..500 {
        let (bytes, delimiter) = csv_file(&mut Rng::with_seed(seed));
        let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(&bytes[..]);
        let mut expected: Table = reader.deserialize().map(|row| row.unwrap()).collect();
        expected.iter_mut().for_each(|row| row.retain(|_, value| !value.is_empty()));
        assert!(read(Format::Csv, bytes.clone()).unwrap() == expected, "seed {seed}");
    }
}

fn json_value(random: &mut Rng) -> Value {
    match random.u8(..9) {
        8 => json!({"list": [text(random), json_value(random)]}),
        0 => Value::Null,
        1 => random.bool().into(),
        2 => (random.i64(..) >> random.u8(..64)).into(),
        3 => (f64::from(random.i32(..)) / 64.0 * [1.0, 2_f64.powi(70)][random.usize(..2)]).into(),
        _ => text(random).into(),
    }
}

fn json_file(random: &mut Rng) -> Vec<u8> {
    let sparse = random.bool();
    let record = |random: &mut Rng| {
        let keys = ["c0", "zoë", "a key that is longer than sixteen bytes", "tab\tkey"].into_iter();
        let present: Vec<_> = keys.filter(|_| !sparse || random.bool()).collect();
        json!(present.into_iter().map(|key| (key, json_value(random))).collect::<BTreeMap<_, _>>())
    };
    let records: Vec<Value> = (0..row_count(random)).map(|_| record(random)).collect();
    // As Python writes it.
    let in_ascii = |unit: u16| if unit < 128 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    match random.u8(..4) {
        3 => json!(records).to_string().encode_utf16().map(in_ascii).collect::<String>().into_bytes(),
        0 => serde_json::to_vec(&records).unwrap(),
        1 => serde_json::to_vec_pretty(&records).unwrap(),
        _ => records.iter().flat_map(|record| format!("{record}\r\n").into_bytes()).collect(),
    }
}

/// What serde_json makes of objects, alone or in arrays.
fn json_rows(bytes: &[u8]) -> Option<Vec<serde_json::Map<String, Value>>> {
    let values: Vec<Value> = serde_json::Deserializer::from_slice(bytes).into_iter().collect::<Result<_, _>>().ok()?;
    let records =
        values.into_iter().flat_map(|value| if let Value::Array(items) = value { items } else { vec![value] });
    records.map(|record| record.as_object().cloned()).collect()
}

#[test]
fn json_agrees_with_serde_json() {
    for seed in 0..500 {
        let bytes = json_file(&mut Rng::with_seed(seed));
        let (ours, theirs) = (read(Format::JsonLines, bytes.clone()).unwrap(), json_rows(&bytes).unwrap());
        assert_eq!(ours.len(), theirs.len(), "seed {seed}");
        for (ours, mut theirs) in ours.into_iter().zip(theirs) {
            theirs.retain(|_, value| !value.is_null());
            let typed = |(key, text): (String, String)| {
                let value =
                    if theirs[&key].is_string() { Value::String(text) } else { serde_json::from_str(&text).unwrap() };
                (key, value)
            };
            assert_eq!(ours.into_iter().map(typed).collect::<serde_json::Map<_, _>>(), theirs, "seed {seed}");
        }
    }
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.usize(1..4) {
        let (at, byte) = (random.usize(..=bytes.len()), b"\"\\,:{}[]0-.e \n\r\xff\0"[random.usize(..17)]);
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1..4 if at < bytes.len() => drop(bytes.remove(at)),
            _ => bytes.insert(at, byte),
        }
    }
}

#[test]
fn damaged_input_is_refused_or_read_but_never_panics() {
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let (mut json, mut csv) = (json_file(&mut random), csv_file(&mut random).0);
        [&mut json, &mut csv].into_iter().for_each(|bytes| damage(bytes, &mut random));
        let _ = read(Format::Csv, csv);
        if let Ok(rows) = read(Format::JsonLines, json.clone()) {
            // serde_json alone refuses numbers that are too large for a double.
            let theirs = json_rows(&json).map(|theirs| theirs.len());
            let fault = serde_json::Deserializer::from_slice(&json).into_iter::<Value>().find_map(Result::err);
            let too_large = fault.is_some_and(|fault| fault.to_string().starts_with("number out of range"));
            assert!(theirs == Some(rows.len()) || too_large, "seed {seed}: {}", String::from_utf8_lossy(&json));
        }
    }
}

#[test]
fn a_record_past_the_limit_is_refused() {
    for (format, start) in [(Format::Csv, "c0,c1\n1,\""), (Format::JsonLines, "{\"c0\": \"")] {
        let error = read(format, [start.as_bytes(), &vec![b'x'; 65 << 20]].concat()).unwrap_err();
        assert_eq!(error.message(), "a record is longer than the limit of 64 MiB");
    }
}
