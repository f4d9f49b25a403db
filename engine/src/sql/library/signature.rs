//! Signatures such as `substring substr(text, bigint, bigint) -> text`, and the choice among them.
//!
//! | Parameter | Takes |
//! |---|---|
//! | A type's name, also with `[]` | That type, or one that widens to it |
//! | `any`, `number`, `integer`, `decimal`, `list`, `struct`, `map` | Any such value, as it is |
//! | `T`, `T[]` | Values or lists that are all cast to their common type |
//! | The last one with `...` | Any number of those, or none |
//!
//! The result is a type's name, `T`, `T[]`, or `$1` for the first argument's type.

use arrow::datatypes::DataType;

use crate::sql::typed::{Typed, common_type};
use crate::sql::types::{self, BLOB, DATE, HUGEINT, INTERVAL, JSON, TEXT, TIME, TIMESTAMP};
use crate::time::Zone;

#[derive(Debug, Clone, Copy)]
pub(super) struct Signature(pub &'static str);

/// The types that a call's arguments are cast to.
pub(super) struct Match {
    pub cost: u32,
    pub types: Vec<DataType>,
    pub output: Option<DataType>,
}

/// An exact type is preferred to a kind of types, and that to any widening.
const KIND: u32 = 3;
const ANY: u32 = 5;
const PARSING: u32 = 20;

impl Signature {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.0.split('(').next().unwrap_or_default().split(' ')
    }

    /// All but the names.
    pub fn shape(self) -> &'static str {
        self.0.find('(').map_or("", |at| &self.0[at..])
    }

    pub fn parameters(self) -> Vec<&'static str> {
        let listed = self.shape().trim_start_matches('(').split(')').next().unwrap_or_default();
        listed.split(", ").filter(|parameter| !parameter.is_empty()).collect()
    }

    pub fn matches(self, arguments: &[Typed], zone: &Zone) -> Option<Match> {
        let mut parameters = self.parameters();
        if let Some(repeated) = parameters.last().and_then(|last| last.strip_suffix("...")) {
            parameters.pop();
            parameters.resize(arguments.len().max(parameters.len()), repeated);
        }
        if parameters.len() != arguments.len() {
            return None;
        }
        let generic = generic_type(&parameters, arguments)?;
        let mut found = Match { cost: 0, types: Vec::new(), output: None };
        for (parameter, argument) in parameters.iter().zip(arguments) {
            let (ty, cost) = match *parameter {
                "T" => (generic.clone(), ANY),
                "T[]" => (types::list_of(generic.clone()), KIND),
                _ => fit(parameter, argument, zone)?,
            };
            found.types.push(ty);
            found.cost += cost;
        }
        found.output = self.0.split_once(") -> ").and_then(|(_, result)| match result {
            "T" => Some(generic),
            "T[]" => Some(types::list_of(generic)),
            "$1" => found.types.first().cloned(),
            name => named(name, zone),
        });
        Some(found)
    }
}

fn generic_type(parameters: &[&str], arguments: &[Typed]) -> Option<DataType> {
    let mut values = Vec::new();
    for (parameter, argument) in parameters.iter().zip(arguments) {
        match (*parameter, &argument.ty) {
            ("T", _) if argument.is_literal => values.push(argument.clone()),
            ("T", ty) => values.push(Typed::new(Default::default(), ty.clone())),
            ("T[]", DataType::Null) => {}
            ("T[]", ty) => values.push(Typed::new(Default::default(), types::item_type(ty)?.clone())),
            _ => {}
        }
    }
    common_type(&values, "").ok()
}

fn fit(parameter: &str, argument: &Typed, zone: &Zone) -> Option<(DataType, u32)> {
    let own = &argument.ty;
    let kind = |is_member: bool, for_null: DataType| match own {
        DataType::Null => Some((for_null, KIND)),
        _ => is_member.then(|| (own.clone(), KIND)),
    };
    match parameter {
        "any" => Some((own.clone(), ANY)),
        "number" => kind(own.is_numeric(), DataType::Int64),
        "integer" => kind(own.is_integer(), DataType::Int64),
        "decimal" => kind(own.is_decimal(), HUGEINT),
        "list" => kind(matches!(own, DataType::List(_)), types::list_of(DataType::Null)),
        "struct" => kind(matches!(own, DataType::Struct(_)), DataType::Null),
        "map" => kind(matches!(own, DataType::Map(..)), DataType::Null),
        name => {
            let wanted = named(name, zone)?;
            let cost = match types::widening(own, &wanted) {
                None if argument.is_string_literal() => PARSING,
                None => types::widening(&argument.narrow_type(), &wanted)? + 1,
                Some(cost) => cost,
            };
            Some((wanted, cost))
        }
    }
}

pub(super) fn named(name: &str, zone: &Zone) -> Option<DataType> {
    Some(match name {
        "boolean" => DataType::Boolean,
        "int" => DataType::Int32,
        "bigint" => DataType::Int64,
        "hugeint" => HUGEINT,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "text" => TEXT,
        "json" => JSON,
        "blob" => BLOB,
        "date" => DATE,
        "time" => TIME,
        "timestamp" => TIMESTAMP,
        "timestamptz" => types::timestamptz(zone),
        "interval" => INTERVAL,
        other => types::list_of(named(other.strip_suffix("[]")?, zone)?),
    })
}
