//! Digests, and the ways to write bytes and integers as text.

use std::borrow::Cow;
use std::fmt::Write;

use arrow::array::ArrayRef;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha1::{Digest, Sha1};

use crate::error::{Error, Result, quote};
use crate::sql::library::writing::{Growth, count};
use crate::sql::library::{Call, Context, Library};
use crate::sql::typed::Typed;
use crate::sql::types::{BLOB, TEXT};

pub(super) fn register(library: &mut Library) {
    library.stock("md5(text) -> text", "md5");
    library.stock("md5(blob) -> text", "md5");
    library.sql("sha1(text) -> text", "sha1(encode($1))");
    library.kernel("sha1(blob) -> text", |call| call.map(|blob: &[u8]| Ok(format!("{:x}", Sha1::digest(blob)))));
    library.rewrite("sha256(text) -> text", sha256);
    library.rewrite("sha256(blob) -> text", sha256);
    library.refuse("hash md5_number md5_number_lower md5_number_upper(any...)", "use md5(CAST(x AS text))");

    library.kernel("hex to_hex(bigint) -> text", |call| call.map(|number: i64| Ok(format!("{number:X}"))));
    library.sql("hex to_hex(text) -> text", "hex(encode($1))");
    library.kernel("hex to_hex(blob) -> text", |call| each_byte(call, |byte, out| write!(out, "{byte:02X}")));
    library.kernel("bin to_binary(bigint) -> text", |call| call.map(|number: i64| Ok(format!("{number:b}"))));
    library.sql("bin to_binary(text) -> text", "bin(encode($1))");
    library.kernel("bin to_binary(blob) -> text", |call| each_byte(call, |byte, out| write!(out, "{byte:08b}")));
    library.kernel("unhex from_hex(text) -> blob", |call| call.map(|text| parse_bytes(text, 16)));
    library.kernel("unbin from_binary(text) -> blob", |call| call.map(|text| parse_bytes(text, 2)));
    library.sql("to_base(bigint, bigint) -> text", "to_base($1, $2, 0)");
    library.kernel("to_base(bigint, bigint, bigint) -> text", to_base);
    library.kernel("base64 to_base64(blob) -> text", |call| call.map(|blob: &[u8]| Ok(BASE64_STANDARD.encode(blob))));
    library.kernel("from_base64(text) -> blob", |call| call.map(from_base64));

    library.kernel("encode(text) -> blob", |call| call.map(|text: &str| Ok(Box::<[u8]>::from(text.as_bytes()))));
    library.sql("decode(blob) -> text", "decode($1, 'strict')");
    library.kernel("decode(blob, text) -> text", |call| call.write(decode));
    library.stock("encode(text, text) -> text", "encode");
    library.stock("encode(blob, text) -> text", "encode");
    library.rewrite("decode(text, text) -> blob", decode_text);
    library.kernel("url_encode(text) -> text", |call| call.map(url_encode));
    library.kernel("url_decode(text) -> text", |call| call.map(url_decode));
}

fn sha256(arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    context.stock("encode", vec![context.stock("sha256", arguments, None)?, Typed::text("hex")], Some(TEXT))
}

fn each_byte(call: &Call, write: impl Fn(u8, &mut String) -> std::fmt::Result) -> Result<ArrayRef> {
    call.write(|blob: &[u8], out| {
        blob.iter().try_for_each(|byte| write(*byte, out)).map_err(|_| Error::internal("cannot write a byte as text"))
    })
}

/// The first byte may have fewer digits than the others.
fn parse_bytes(text: &str, radix: u32) -> Result<Box<[u8]>> {
    let byte = |digits: &[u8]| {
        digits.iter().try_fold(0, |byte, digit| Some(byte * radix + char::from(*digit).to_digit(radix)?))
    };
    let bytes = text.as_bytes().rchunks(256_u32.ilog(radix) as usize).rev().map(|digits| Some(byte(digits)? as u8));
    bytes.collect::<Option<_>>().ok_or_else(|| Error::data(format!("{} is not in base {radix}", quote(text))))
}

fn to_base(call: &Call) -> Result<ArrayRef> {
    let mut growth = Growth::of("to_base");
    call.write(|(number, radix, width): (i64, i64, i64), out| {
        if number < 0 || !(2..=36).contains(&radix) {
            let error = Error::data(format!("to_base() cannot write {number} in base {radix}"));
            return Err(error.hint("it takes numbers from 0 on, and bases from 2 to 36"));
        }
        let places = number.checked_ilog(radix).unwrap_or(0) + 1;
        let zeros = count(width).saturating_sub(places as usize);
        growth.add(zeros, 1)?;
        out.extend(std::iter::repeat_n('0', zeros));
        let digit = |place| char::from_digit((number / radix.pow(place) % radix) as u32, radix as u32);
        out.extend((0..places).rev().filter_map(digit));
        out.make_ascii_uppercase();
        Ok(())
    })
}

fn from_base64(text: &str) -> Result<Box<[u8]>> {
    BASE64_STANDARD.decode(text).map(Into::into).map_err(|_| Error::data(format!("{} is not base64", quote(text))))
}

fn decode((blob, on_invalid): (&[u8], &str), out: &mut String) -> Result<()> {
    let stand_in = match on_invalid {
        _ if on_invalid.eq_ignore_ascii_case("strict") => None,
        _ if on_invalid.eq_ignore_ascii_case("replace") => Some("?"),
        _ if on_invalid.eq_ignore_ascii_case("ignore") => Some(""),
        _ => {
            let error = Error::data(format!("decode() has no mode {}", quote(on_invalid)));
            return Err(error.hint("use 'strict', 'replace' or 'ignore', or else from_base64() or unhex()"));
        }
    };
    let invalid = || Error::data("decode() met bytes that are not UTF-8").hint("use decode(blob, 'replace')");
    for chunk in blob.utf8_chunks() {
        out.push_str(chunk.valid());
        for _ in chunk.invalid() {
            out.push_str(stand_in.ok_or_else(invalid)?);
        }
    }
    Ok(())
}

/// PostgreSQL's `decode(text, 'base64')`. DuckDB takes a literal there for a blob, and would give it back unchanged.
fn decode_text(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    if !arguments[0].is_string_literal() {
        return context.stock("decode", arguments, Some(BLOB));
    }
    let blob = context.cast(arguments.remove(0), &BLOB)?;
    context.call("decode", vec![blob, arguments.remove(0)])
}

fn url_encode(text: &str) -> Result<Cow<'_, str>> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    Ok(utf8_percent_encode(text, RESERVED).into())
}

fn url_decode(text: &str) -> Result<Cow<'_, str>> {
    percent_decode_str(text).decode_utf8().map_err(|_| Error::data(format!("{} does not decode to UTF-8", quote(text))))
}
