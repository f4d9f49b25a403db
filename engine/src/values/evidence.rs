use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

use super::{Column, Type, find_column, same_name};

/// A double holds every integer up to this size.
pub(super) const EXACT_IN_DOUBLE: u64 = 1 << 53;
/// Objects with more keys than this between them have data in their keys, and are kept as JSON text.
pub(super) const MAX_FIELDS: usize = 512;

/// What some values of a column show about its type. Joining is commutative and associative.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// The narrowest type that holds them all.
    #[serde(rename = "type")]
    pub ty: Type,
    /// Some number would be rounded by a double.
    pub beyond_double: bool,
    /// Some value is not spelled as its type prints it (`2.50`), so the text is not recoverable.
    pub respelled: bool,
    /// Some value is a marker such as `NA`: NULL among numbers, times or booleans, and otherwise text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub marked: bool,
    /// For a struct, its fields; for a list, its items.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<(String, Evidence)>,
}

impl Evidence {
    pub fn of(ty: Type) -> Self {
        let members = match &ty {
            Type::List(item) => vec![(String::new(), Self::of(Type::clone(item)))],
            Type::Struct(columns) => {
                columns.iter().map(|column| (column.name.clone(), Self::of(column.ty.clone()))).collect()
            }
            _ => Vec::new(),
        };
        Self { ty, members, ..Self::default() }
    }

    pub fn of_all(all: impl Iterator<Item = Self>) -> Self {
        let mut joined = Self::default();
        all.for_each(|one| joined.join(&one));
        joined
    }

    /// An object without members says no more than NULL does.
    pub(super) fn of_members(is_list: bool, members: Vec<(String, Self)>) -> Self {
        let ty = match &members[..] {
            [] => Type::Unknown,
            [(_, item), ..] if is_list => Type::List(Box::new(item.ty.clone())),
            _ if members.len() > MAX_FIELDS => return Self { respelled: true, ..Self::of(Type::Text) },
            _ => Type::Struct(members.iter().map(|(name, member)| Column::new(name, member.ty.clone())).collect()),
        };
        Self { ty, members, respelled: true, ..Self::default() }
    }

    /// The evidence of values that came with a type.
    pub fn of_array(ty: Type, array: &dyn Array) -> Self {
        let beyond_double = match (&ty, array.as_primitive_opt::<Int64Type>()) {
            (_, Some(values)) => values.iter().flatten().any(|value| value.unsigned_abs() > EXACT_IN_DOUBLE),
            (Type::Decimal(precision, _), _) => *precision > 15,
            _ => false,
        };
        Self { beyond_double, ..Self::of(ty) }
    }

    pub fn join(&mut self, other: &Self) {
        let marked = self.marked || other.marked;
        match (&self.ty, &other.ty) {
            (Type::List(_), Type::List(_)) | (Type::Struct(_), Type::Struct(_)) => {
                let mut members = std::mem::take(&mut self.members);
                for (name, member) in &other.members {
                    match members.iter_mut().find(|(known, _)| same_name(known, name)) {
                        Some((_, known)) => known.join(member),
                        None => members.push((name.clone(), member.clone())),
                    }
                }
                *self = Self::of_members(matches!(self.ty, Type::List(_)), members);
            }
            (Type::Unknown, _) => (self.ty, self.members) = (other.ty.clone(), other.members.clone()),
            (own, theirs) if own != theirs && *theirs != Type::Unknown => {
                (self.ty, self.members) = (widen(own, theirs), Vec::new())
            }
            _ => {}
        }
        self.beyond_double |= other.beyond_double;
        self.respelled |= other.respelled;
        self.marked = marked;
        let is_nested = matches!(self.ty, Type::List(_) | Type::Struct(_));
        if (self.beyond_double && self.ty == Type::Double) || (marked && is_nested) {
            (self.ty, self.members) = (Type::Text, Vec::new());
        }
    }

    /// The type that holds these values as well as those of a column of type `floor`.
    pub fn above(&self, floor: &Type) -> Type {
        let mut joined = Self::of(floor.clone());
        joined.join(self);
        if joined.marked && joined.ty == Type::Unknown { Type::Text } else { joined.ty }
    }

    /// Whether these values, stored as `from`, would not become the text that they were read from.
    pub fn is_respelled_by(&self, from: &Type, to: &Type) -> bool {
        let member = |name: &str, from: &Type, to: &Type| {
            let found = self.members.iter().find(|(known, _)| same_name(known, name));
            found.is_some_and(|(_, member)| member.is_respelled_by(from, to))
        };
        match (from, to) {
            (Type::Text | Type::Unknown, _) => false,
            (_, Type::Text) => self.respelled || (self.ty == Type::Date && *from == Type::Timestamp),
            (Type::List(from), Type::List(to)) => member("", from, to),
            (Type::Struct(from), Type::Struct(to)) => from
                .iter()
                .any(|old| find_column(to, &old.name).is_some_and(|new| member(&old.name, &old.ty, &to[new].ty))),
            _ => false,
        }
    }
}

/// The columns that hold the values of both.
pub(crate) fn grow(columns: &[Column], found: &[Column]) -> Vec<Column> {
    let mut columns = columns.to_vec();
    for column in found {
        match find_column(&columns, &column.name) {
            Some(known) if columns[known].ty == column.ty => {}
            Some(known) => columns[known].ty = Evidence::of(column.ty.clone()).above(&columns[known].ty),
            None => columns.push(column.clone()),
        }
    }
    columns
}

fn widen(a: &Type, b: &Type) -> Type {
    use Type::{Date, Decimal, Double, Float, Text, Timestamp};
    let is_number = |ty: &Type| ty.digits().is_some() || matches!(ty, Float | Double);
    match (a, b, a.digits().zip(b.digits())) {
        (Date, Timestamp, _) | (Timestamp, Date, _) => Timestamp,
        (Decimal(..), _, Some((x, y))) | (_, Decimal(..), Some((x, y))) => match (x.0.max(y.0), x.1.max(y.1)) {
            (whole, scale) if whole + scale <= 38 => Decimal(whole + scale, scale as i8),
            _ => Text,
        },
        (_, _, Some((x, y))) => if x > y { a } else { b }.clone(),
        _ if is_number(a) && is_number(b) => Double,
        _ => Text,
    }
}
