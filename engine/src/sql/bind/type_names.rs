//! The types that a `CAST` can name.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, ExactNumberInfo, TimezoneInfo};

use super::{Binder, last_part, unsupported};
use crate::error::{Error, Result};
use crate::sql::types::{self, BLOB, DATE, HUGEINT, INTERVAL, JSON, MAX_DIGITS, TEXT, TIME, TIMESTAMP};

impl Binder<'_> {
    pub(super) fn data_type(&self, written: &ast::DataType) -> Result<DataType> {
        use ast::DataType as T;
        let refuse = |hint| Err(unsupported(format!("the type {}", written.to_string().to_lowercase()), hint));
        Ok(match written {
            T::Bool | T::Boolean => DataType::Boolean,
            T::TinyInt(_) => DataType::Int8,
            T::SmallInt(_) | T::Int2(_) | T::Int16 => DataType::Int16,
            T::Int(_) | T::Integer(_) | T::Int4(_) | T::Int32 | T::Signed => DataType::Int32,
            T::BigInt(_) | T::Int8(_) | T::Int64 => DataType::Int64,
            T::HugeInt | T::Int128 => HUGEINT,
            T::Float(ExactNumberInfo::Precision(25..)) => DataType::Float64,
            T::Real | T::Float4 | T::Float(_) => DataType::Float32,
            T::Double(_) | T::DoublePrecision | T::Float8 => DataType::Float64,
            T::Decimal(digits) | T::Numeric(digits) | T::Dec(digits) => decimal(digits)?,
            T::Text | T::String(_) | T::Varchar(_) | T::Nvarchar(_) | T::Char(_) | T::Character(_) => TEXT,
            T::CharacterVarying(_) | T::CharVarying(_) => TEXT,
            T::JSON | T::JSONB => JSON,
            T::Blob(_) | T::Bytea | T::Binary(_) | T::Varbinary(_) => BLOB,
            T::Date => DATE,
            T::Time(None | Some(6..), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => TIME,
            T::Timestamp(None | Some(4..), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) | T::Datetime(None) => {
                TIMESTAMP
            }
            T::Timestamp(None | Some(6..), _) => types::timestamptz(self.context.zone),
            T::Timestamp(..) | T::Datetime(_) | T::Time(..) => {
                return refuse("use timestamp or time, and date_trunc to cut digits");
            }
            T::Interval { fields: None, .. } => INTERVAL,
            T::Array(ArrayElemTypeDef::SquareBracket(item, _) | ArrayElemTypeDef::AngleBracket(item)) => {
                types::list_of(self.data_type(item)?)
            }
            T::Struct(members, _) => {
                let member = |member: &ast::StructField| {
                    let name = member
                        .field_name
                        .as_ref()
                        .ok_or_else(|| Error::data("each member of a struct needs a name"))?;
                    Ok((name.value.clone(), self.data_type(&member.field_type)?))
                };
                types::struct_of(members.iter().map(member).collect::<Result<Vec<_>>>()?)
            }
            T::Map(key, value) => types::map_of(self.data_type(key)?, self.data_type(value)?),
            T::Uuid => return refuse("use text"),
            T::UTinyInt | T::USmallInt | T::UBigInt | T::UHugeInt | T::IntUnsigned(_) | T::BigIntUnsigned(_) => {
                return refuse("use bigint, or decimal(20,0)");
            }
            T::Custom(name, _) => match &*last_part(name).to_lowercase() {
                "int1" => DataType::Int8,
                "short" => DataType::Int16,
                "long" => DataType::Int64,
                "logical" => DataType::Boolean,
                "bpchar" => TEXT,
                "uinteger" => return refuse("use bigint"),
                _ => return refuse(KNOWN),
            },
            _ => return refuse(KNOWN),
        })
    }
}

const KNOWN: &str = "the types are boolean, tinyint, smallint, int, bigint, float, double, decimal(p,s), text, json, blob, \
                     date, time, timestamp, timestamptz, interval, and lists, structs and maps of them";

fn decimal(digits: &ExactNumberInfo) -> Result<DataType> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => (18, 3),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    if !(1..=MAX_DIGITS.into()).contains(&precision) || !(0..=precision as i64).contains(&scale) {
        return Err(Error::data(format!(
            "a decimal has 1 to {MAX_DIGITS} digits, which include those after its point"
        )));
    }
    Ok(DataType::Decimal128(precision as u8, scale as i8))
}
