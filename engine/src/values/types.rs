use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

use super::{NanoTimes, same_name};
use crate::error::{Error, Result, quote};
use crate::time::Zone;

/// The types that a Delta table of reader version 1 can hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    /// Only NULLs so far. Readers see text, and files leave the column out.
    #[default]
    Unknown,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal(u8, i8),
    Text,
    Binary,
    Date,
    Timestamp,
    List(Box<Type>),
    Struct(Vec<Column>),
    Map(Box<Type>, Box<Type>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }

    pub(crate) fn field(&self, zone: &Zone) -> Field {
        Field::new(&self.name, self.ty.arrow(zone), true)
    }
}

pub(crate) fn find_column(columns: &[Column], name: &str) -> Option<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    exact.or_else(|| columns.iter().position(|column| same_name(&column.name, name)))
}

pub(crate) fn schema_of(columns: &[Column], zone: &Zone) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| column.field(zone)).collect::<Vec<_>>()))
}

impl Type {
    /// Reads a SQL type name.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let (name, arguments) = lower.split_once('(').map_or((&*lower, None), |(name, rest)| (name.trim(), Some(rest)));
        let known = match (name, arguments) {
            ("boolean" | "bool", None) => Some(Self::Boolean),
            ("tinyint", None) => Some(Self::TinyInt),
            ("smallint", None) => Some(Self::SmallInt),
            ("int" | "integer", None) => Some(Self::Int),
            ("bigint", None) => Some(Self::BigInt),
            ("real" | "float", None) => Some(Self::Float),
            ("double" | "double precision", None) => Some(Self::Double),
            ("text" | "string", None) | ("varchar" | "char", _) => Some(Self::Text),
            ("binary" | "bytea", None) => Some(Self::Binary),
            ("date", None) => Some(Self::Date),
            ("timestamp" | "timestamptz" | "datetime" | "timestamp with time zone", None) => Some(Self::Timestamp),
            ("decimal" | "numeric", Some(arguments)) => Self::parse_decimal(arguments),
            _ => None,
        };
        known.ok_or_else(|| {
            Error::project(format!("{} is not a column type", quote(text))).hint(
                "use boolean, tinyint, smallint, int, bigint, float, double, text, binary, date, timestamp, \
                 or decimal(precision,scale) of up to 38 digits",
            )
        })
    }

    fn parse_decimal(arguments: &str) -> Option<Self> {
        let arguments = arguments.strip_suffix(')')?;
        let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
        let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        ((1..=38).contains(&precision) && scale <= precision).then_some(Self::Decimal(precision, scale as i8))
    }

    /// The type that stores values of an Arrow type.
    pub(crate) fn of(arrow: &DataType) -> Result<Self> {
        use DataType as A;
        Ok(match arrow {
            _ if Self::is_printed(arrow) => Self::Text,
            _ if NanoTimes::is_carried_by(arrow) => Self::Timestamp,
            A::Null => Self::Unknown,
            A::Boolean => Self::Boolean,
            A::Int8 => Self::TinyInt,
            A::Int16 | A::UInt8 => Self::SmallInt,
            A::Int32 | A::UInt16 => Self::Int,
            A::Int64 | A::UInt32 => Self::BigInt,
            A::UInt64 => Self::Decimal(20, 0),
            A::Float16 | A::Float32 => Self::Float,
            A::Float64 => Self::Double,
            A::Decimal32(p, s) | A::Decimal64(p, s) | A::Decimal128(p, s) | A::Decimal256(p, s) => {
                let digits = i16::from(*p) + i16::from(*s).min(0).abs();
                Self::Decimal(digits.max(i16::from(*s)).min(38) as u8, (*s).clamp(0, 38))
            }
            A::Utf8 | A::LargeUtf8 | A::Utf8View => Self::Text,
            A::Binary | A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_) => Self::Binary,
            A::Date32 | A::Date64 => Self::Date,
            A::Timestamp(..) => Self::Timestamp,
            A::Dictionary(_, values) => Self::of(values)?,
            A::RunEndEncoded(_, values) => Self::of(values.data_type())?,
            A::List(item)
            | A::LargeList(item)
            | A::FixedSizeList(item, _)
            | A::ListView(item)
            | A::LargeListView(item) => Self::List(Box::new(Self::of(item.data_type())?)),
            A::Struct(fields) => Self::Struct(
                fields.iter().map(|f| Ok(Column::new(f.name(), Self::of(f.data_type())?))).collect::<Result<_>>()?,
            ),
            A::Map(entries, _) => match Self::of(entries.data_type())? {
                Self::Struct(pair) if pair.len() == 2 => {
                    Self::Map(pair[0].ty.clone().into(), pair[1].ty.clone().into())
                }
                _ => return Err(Error::data("a map has no keys and values")),
            },
            other => return Err(Error::data(format!("Delta tables have no type for {other}"))),
        })
    }

    /// Whether Delta has no such type, so that an input's values are stored as text.
    pub(crate) fn is_printed(arrow: &DataType) -> bool {
        matches!(arrow, DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) | DataType::Interval(_))
    }

    /// The Arrow type in which its values are stored.
    pub fn in_utc(&self) -> DataType {
        self.arrow(&Zone::utc())
    }

    /// The Arrow type in which SQL that runs in `zone` sees this type.
    pub(crate) fn arrow(&self, zone: &Zone) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale),
            Self::Text | Self::Unknown => DataType::Utf8View,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.arrow_name())),
            Self::List(item) => DataType::List(Arc::new(Field::new("element", item.arrow(zone), true))),
            Self::Struct(columns) => DataType::Struct(columns.iter().map(|column| column.field(zone)).collect()),
            Self::Map(key, value) => {
                let pair =
                    vec![Field::new("key", key.arrow(zone), false), Field::new("value", value.arrow(zone), true)];
                DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
            }
        }
    }

    /// Digits before and after the point, for the types that count exactly.
    pub(crate) fn digits(&self) -> Option<(u8, u8)> {
        match self {
            Self::TinyInt => Some((3, 0)),
            Self::SmallInt => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal(precision, scale) => Some((precision - *scale as u8, *scale as u8)),
            _ => None,
        }
    }

    pub(crate) fn is_time(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("text"),
            Self::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            Self::List(item) => write!(f, "{item}[]"),
            Self::Map(key, value) => write!(f, "map({key}, {value})"),
            Self::Struct(columns) => {
                let fields: Vec<_> = columns.iter().map(|column| format!("{:?} {}", column.name, column.ty)).collect();
                write!(f, "struct({})", fields.join(", "))
            }
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}
