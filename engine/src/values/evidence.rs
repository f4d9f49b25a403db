use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

use super::Type;

/// A double holds every integer up to this size.
pub(super) const EXACT_IN_DOUBLE: u64 = 1 << 53;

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
}

impl Evidence {
    pub fn of(ty: Type) -> Self {
        Self { ty, ..Self::default() }
    }

    /// The evidence of values that came with a type.
    pub fn of_array(ty: Type, array: &dyn Array) -> Self {
        let beyond_double = match (&ty, array.as_primitive_opt::<Int64Type>()) {
            (_, Some(values)) => values.iter().flatten().any(|value| value.unsigned_abs() > EXACT_IN_DOUBLE),
            (Type::Decimal(precision, _), _) => *precision > 15,
            _ => false,
        };
        Self { ty, beyond_double, respelled: false }
    }

    pub fn join(&mut self, other: &Self) {
        self.beyond_double |= other.beyond_double;
        self.respelled |= other.respelled;
        if self.ty != other.ty {
            self.ty = widen(&self.ty, &other.ty);
        }
        if self.beyond_double && self.ty == Type::Double {
            self.ty = Type::Text;
        }
    }

    /// The type that holds these values as well as those of a column of type `floor`.
    pub fn above(&self, floor: &Type) -> Type {
        let mut joined = Self::of(floor.clone());
        joined.join(self);
        joined.ty
    }
}

fn widen(a: &Type, b: &Type) -> Type {
    use Type::{Date, Decimal, Double, Float, Text, Timestamp, Unknown};
    let is_number = |ty: &Type| ty.digits().is_some() || matches!(ty, Float | Double);
    match (a, b, a.digits().zip(b.digits())) {
        (Unknown, other, _) | (other, Unknown, _) => other.clone(),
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
