//! BigQuery's types for ours.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use serde_json::{Value, json};
use spanwise_engine::values::Type;
use spanwise_engine::{Error, Result};

use crate::formats::json_texts;

/// BigQuery has no maps, and no lists of lists. A column with either is sent as JSON text.
fn is_native(ty: &Type) -> bool {
    match ty {
        Type::Map(..) => false,
        Type::List(item) => !matches!(**item, Type::List(_)) && is_native(item),
        Type::Struct(members) => members.iter().all(|member| is_native(&member.ty)),
        _ => true,
    }
}

pub(super) fn field(name: &str, ty: &Type) -> Value {
    let kind = match ty {
        Type::List(item) if is_native(ty) => {
            let mut items = field(name, item);
            items["mode"] = "REPEATED".into();
            return items;
        }
        Type::Struct(members) if is_native(ty) => {
            let members: Vec<_> = members.iter().map(|member| field(&member.name, &member.ty)).collect();
            return json!({"name": name, "type": "RECORD", "mode": "NULLABLE", "fields": members});
        }
        Type::Boolean => "BOOLEAN",
        Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt => "INTEGER",
        Type::Float | Type::Double => "FLOAT",
        Type::Decimal(precision, scale) if *scale <= 9 && precision - *scale as u8 <= 29 => "NUMERIC",
        Type::Decimal(..) => "BIGNUMERIC",
        Type::Binary => "BYTES",
        Type::Date => "DATE",
        Type::Timestamp => "TIMESTAMP",
        _ => "STRING",
    };
    json!({"name": name, "type": kind, "mode": "NULLABLE"})
}

/// A column as it is uploaded.
pub(super) fn staged(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    Ok(match ty {
        _ if !is_native(ty) => json_texts(array)?,
        Type::Float => cast(array, &DataType::Float64)?,
        _ => array.clone(),
    })
}

pub(super) fn staged_field(at: usize, array: &ArrayRef) -> Arc<Field> {
    Arc::new(Field::new(format!("c{at}"), array.data_type().clone(), true))
}

pub(super) fn members(field: &Value) -> &[Value] {
    field["fields"].as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn is_named(field: &Value, name: &str) -> bool {
    field["name"].as_str().is_some_and(|own| own.to_lowercase() == name.to_lowercase())
}

/// Adds to `theirs` the fields of `ours` that it lacks, and refuses one that would not keep our values.
pub(super) fn extend(theirs: &mut Vec<Value>, ours: &[Value]) -> Result<()> {
    for own in ours {
        let name = own["name"].as_str().unwrap_or_default();
        let Some(known) = theirs.iter_mut().find(|field| is_named(field, name)) else {
            theirs.push(own.clone());
            continue;
        };
        let kind = |field: &Value| {
            match field["type"].as_str().unwrap_or_default() {
                "INT64" => "INTEGER",
                "FLOAT64" => "FLOAT",
                "BOOL" => "BOOLEAN",
                "STRUCT" => "RECORD",
                other => other,
            }
            .to_owned()
        };
        let (from, to) = (kind(own), kind(known));
        let widens = matches!((&*from, &*to), ("INTEGER", "NUMERIC" | "BIGNUMERIC") | ("NUMERIC", "BIGNUMERIC"));
        if !(from == to || widens) || (own["mode"] == "REPEATED") != (known["mode"] == "REPEATED") {
            return Err(Error::data(format!("column {name} is {to} there, which does not hold {from} exactly"))
                .hint("change its type there, cast it in a model, or delete the table so that it is made anew"));
        }
        if from == "RECORD" {
            let mut grown = members(known).to_vec();
            extend(&mut grown, members(own))?;
            // SQL assigns a record's members by their places.
            if grown.len() != members(own).len()
                || !grown.iter().zip(members(own)).all(|(a, b)| is_named(a, b["name"].as_str().unwrap_or_default()))
            {
                return Err(Error::data(format!(
                    "column {name} has other members there, or has them in another order"
                ))
                .hint("delete the table so that it is made anew"));
            }
            known["fields"] = grown.into();
        }
    }
    Ok(())
}

/// A `NUMERIC(p, s)` column rounds whatever has more digits.
pub(super) fn refuse_rounding(field: &Value, ty: &Type) -> Result<()> {
    let kept =
        field["precision"].as_str().map(|_| field["scale"].as_str().and_then(|scale| scale.parse().ok()).unwrap_or(0));
    match (ty, kept) {
        (Type::Decimal(_, scale), Some(kept)) if *scale > kept => {
            Err(Error::data(format!("column {} keeps {kept} digits after the point there, not {scale}", field["name"]))
                .hint("round it in a model"))
        }
        _ => Ok(()),
    }
}
