//! JSON's keys are text, and Arrow's writer refuses a map with any other.

use arrow::array::{Array, AsArray, MapArray};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

#[derive(Debug)]
pub(super) struct TextKeys;

impl EncoderFactory for TextKeys {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let Some(map) = array.as_map_opt().filter(|map| !map.key_type().is_string()) else { return Ok(None) };
        let keys = make_encoder(field, map.keys(), options)?;
        let values = make_encoder(field, map.values(), options)?;
        Ok(Some(NullableEncoder::new(Box::new(Entries { map, keys, values }), map.nulls().cloned())))
    }
}

struct Entries<'a> {
    map: &'a MapArray,
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for Entries<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let offsets = self.map.value_offsets();
        out.push(b'{');
        for entry in offsets[row]..offsets[row + 1] {
            if entry > offsets[row] {
                out.push(b',');
            }
            let start = out.len();
            encode_or_null(&mut self.keys, entry as usize, out);
            if out.get(start) != Some(&b'"') {
                let key = serde_json::Value::from(String::from_utf8_lossy(&out.split_off(start)));
                out.extend(key.to_string().bytes());
            }
            out.push(b':');
            encode_or_null(&mut self.values, entry as usize, out);
        }
        out.push(b'}');
    }
}

fn encode_or_null(encoder: &mut NullableEncoder, row: usize, out: &mut Vec<u8>) {
    if encoder.is_null(row) { out.extend(b"null") } else { encoder.encode(row, out) }
}
