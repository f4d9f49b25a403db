//! The types of SQL values, and DuckDB's rules for mixing them.
//!
//! Each SQL type has one Arrow type, so that equal types compare equal. [`canonical`] gives it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};

use crate::time::Zone;

pub(super) const TEXT: DataType = DataType::Utf8View;
/// Text that is known to be JSON. It is stored as text.
pub(super) const JSON: DataType = DataType::LargeUtf8;
pub(super) const BLOB: DataType = DataType::Binary;
pub(super) const DATE: DataType = DataType::Date32;
pub(super) const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
/// A wall time, with no zone.
pub(super) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
/// Stands in for DuckDB's integer of 128 bits.
pub(super) const HUGEINT: DataType = DataType::Decimal128(MAX_DIGITS, 0);
pub(super) const MAX_DIGITS: u8 = 38;

/// An instant, in a session whose zone is `zone`.
pub(super) fn timestamptz(zone: &Zone) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.arrow_name()))
}

pub(super) fn list_of(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", item, true)))
}

pub(super) fn struct_of(members: impl IntoIterator<Item = (String, DataType)>) -> DataType {
    DataType::Struct(members.into_iter().map(|(name, ty)| Field::new(name, ty, true)).collect())
}

pub(super) fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
}

pub(super) fn item_type(list: &DataType) -> Option<&DataType> {
    if let DataType::List(item) = list { Some(item.data_type()) } else { None }
}

pub(super) fn key_and_value_types(map: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = map else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    Some((pair.first()?.data_type(), pair.get(1)?.data_type()))
}

/// The type in which SQL sees what a function of DataFusion gives.
pub(super) fn canonical(ty: &DataType, zone: &Zone) -> DataType {
    use DataType as A;
    match ty {
        A::UInt8 => A::Int16,
        A::UInt16 => A::Int32,
        A::UInt32 | A::UInt64 => A::Int64,
        A::Float16 => A::Float32,
        A::Decimal32(p, s) | A::Decimal64(p, s) | A::Decimal128(p, s) | A::Decimal256(p, s) => {
            decimal(i16::from(*p) - i16::from(*s), (*s).into())
        }
        A::Utf8 | A::LargeUtf8 => TEXT,
        A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_) => BLOB,
        A::Date64 => DATE,
        A::Time32(_) | A::Time64(_) => TIME,
        A::Timestamp(_, None) => TIMESTAMP,
        A::Timestamp(_, Some(_)) => timestamptz(zone),
        A::Duration(_) | A::Interval(_) => INTERVAL,
        A::Dictionary(_, values) => canonical(values, zone),
        A::List(item) | A::LargeList(item) | A::FixedSizeList(item, _) => list_of(canonical(item.data_type(), zone)),
        A::Struct(members) => {
            struct_of(members.iter().map(|member| (member.name().clone(), canonical(member.data_type(), zone))))
        }
        _ => match key_and_value_types(ty) {
            Some((key, value)) => map_of(canonical(key, zone), canonical(value, zone)),
            None => ty.clone(),
        },
    }
}

/// The same type with what `replacement` gives for some types, also inside lists, structs and maps.
pub(super) fn replaced(ty: &DataType, replacement: &impl Fn(&DataType) -> Option<DataType>) -> DataType {
    let inner = |ty| replaced(ty, replacement);
    match (ty, key_and_value_types(ty)) {
        (DataType::List(item), _) => list_of(inner(item.data_type())),
        (DataType::Struct(members), _) => {
            struct_of(members.iter().map(|member| (member.name().clone(), inner(member.data_type()))))
        }
        (_, Some((key, value))) => map_of(inner(key), inner(value)),
        _ => replacement(ty).unwrap_or_else(|| ty.clone()),
    }
}

/// With so many digits before and after the point, as far as 38 allow. Those after it come first.
pub(super) fn decimal(whole: i16, scale: i16) -> DataType {
    let scale = scale.clamp(0, MAX_DIGITS.into());
    DataType::Decimal128((whole.max(0) + scale).clamp(1, MAX_DIGITS.into()) as u8, scale as i8)
}

/// The digits before and after the point, for the types that count exactly.
pub(super) fn digits(ty: &DataType) -> Option<(i16, i16)> {
    match ty {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((i16::from(*precision) - i16::from(*scale), (*scale).into())),
        _ => None,
    }
}

/// A type's name in SQL, for messages and `DESCRIBE`.
pub(super) fn name(ty: &DataType) -> String {
    let plain = match ty {
        DataType::Null => "null",
        DataType::Boolean => "boolean",
        DataType::Int8 => "tinyint",
        DataType::Int16 => "smallint",
        DataType::Int32 => "int",
        DataType::Int64 => "bigint",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8View => "text",
        DataType::LargeUtf8 => "json",
        DataType::Binary => "blob",
        DataType::Date32 => "date",
        DataType::Time64(_) => "time",
        DataType::Timestamp(_, None) => "timestamp",
        DataType::Timestamp(_, Some(_)) => "timestamptz",
        DataType::Interval(_) => "interval",
        DataType::Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        DataType::List(item) => return format!("{}[]", name(item.data_type())),
        DataType::Struct(members) => {
            let member = |member: &Arc<Field>| format!("{} {}", member.name(), name(member.data_type()));
            return format!("struct({})", members.iter().map(member).collect::<Vec<_>>().join(", "));
        }
        other => {
            let map = |(key, value)| format!("map({}, {})", name(key), name(value));
            return key_and_value_types(other).map_or_else(|| other.to_string(), map);
        }
    };
    plain.into()
}

/// How far a value is widened where a function takes `to`, or `None` if that needs a cast.
pub(super) fn widening(from: &DataType, to: &DataType) -> Option<u32> {
    use DataType as A;
    match (from, to) {
        _ if from == to => Some(0),
        (A::Null, _) => Some(1),
        (A::Int8 | A::Int16 | A::Int32, A::Int64) => Some(101),
        (A::Int8 | A::Int16, A::Int32) | (A::Int8, A::Int16) => Some(102),
        (_, A::Float64) if from.is_numeric() => Some(104),
        (_, A::Decimal128(..)) if digits(from).is_some() => Some(105),
        (_, A::Float32) if digits(from).is_some() => Some(110),
        (A::Date32, A::Timestamp(_, None)) => Some(120),
        (A::Date32 | A::Timestamp(_, None), A::Timestamp(_, Some(_))) => Some(123),
        (A::LargeUtf8, A::Utf8View) | (A::Utf8View, A::LargeUtf8) => Some(2),
        (A::List(from), A::List(to)) => widening(from.data_type(), to.data_type()),
        _ => None,
    }
}

/// The type that holds values of both, as for the arms of a `CASE`.
pub(super) fn common(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType as A;
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (A::Null, other) | (other, A::Null) => Some(other.clone()),
        (A::Boolean, number) | (number, A::Boolean) if number.is_numeric() => Some(number.clone()),
        (A::Utf8View | A::LargeUtf8, A::Utf8View | A::LargeUtf8) => Some(JSON),
        (A::List(a), A::List(b)) => common(a.data_type(), b.data_type()).map(list_of),
        (A::Struct(a), A::Struct(b)) => common_members(a, b),
        (A::Map(..), A::Map(..)) => {
            let (a, b) = key_and_value_types(a).zip(key_and_value_types(b))?;
            Some(map_of(common(a.0, b.0)?, common(a.1, b.1)?))
        }
        _ if (a.is_decimal() || b.is_decimal())
            && let Some((a, b)) = digits(a).zip(digits(b)) =>
        {
            Some(decimal(a.0.max(b.0), a.1.max(b.1)))
        }
        _ => widening(a, b).map(|_| b.clone()).or_else(|| widening(b, a).map(|_| a.clone())),
    }
}

fn common_members(a: &Fields, b: &Fields) -> Option<DataType> {
    let member = |(a, b): (&Arc<Field>, &Arc<Field>)| {
        a.name().eq_ignore_ascii_case(b.name()).then_some((a.name().clone(), common(a.data_type(), b.data_type())?))
    };
    let members: Vec<_> = a.iter().zip(b).map(member).collect::<Option<_>>()?;
    (a.len() == b.len()).then(|| struct_of(members))
}
