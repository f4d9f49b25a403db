//! Times that may have digits below the microsecond.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, TimestampMicrosecondArray, UInt16Array};
use arrow::datatypes::{DataType, Field, TimeUnit, TimestampNanosecondType};

/// The members of the struct that carries such times from a reader. Arrow's own nanoseconds end in 2262.
const MICROS: &str = "\0micros";
const NANOS: &str = "\0nanos";

pub(crate) struct NanoTimes {
    pub micros: TimestampMicrosecondArray,
    /// From 0 to 999 for each time.
    pub nanos: UInt16Array,
}

impl NanoTimes {
    /// Whether `into_array` made this type.
    pub fn is_carried_by(ty: &DataType) -> bool {
        matches!(ty, DataType::Struct(members) if members.len() == 2 && members[0].name() == MICROS)
    }

    /// `None` for an array of any other type.
    pub fn of(array: &ArrayRef) -> Option<Self> {
        match array.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
                let times = array.as_primitive::<TimestampNanosecondType>();
                let micros: TimestampMicrosecondArray = times.unary(|time| time.div_euclid(1000));
                let nanos = times.unary(|time| time.rem_euclid(1000) as u16);
                Some(Self { micros: micros.with_timezone_opt(zone.clone()), nanos })
            }
            ty if Self::is_carried_by(ty) => {
                let members = array.as_struct().columns();
                let micros = members[0].as_primitive_opt()?.clone();
                Some(Self { micros, nanos: members[1].as_primitive_opt()?.clone() })
            }
            _ => None,
        }
    }

    /// Plain timestamps, if they hold every value.
    pub fn into_array(self) -> ArrayRef {
        if self.first_finer().is_none() {
            return Arc::new(self.micros);
        }
        let members =
            vec![Field::new(MICROS, self.micros.data_type().clone(), true), Field::new(NANOS, DataType::UInt16, true)];
        let nulls = self.micros.nulls().cloned();
        Arc::new(StructArray::new(members.into(), vec![Arc::new(self.micros), Arc::new(self.nanos)], nulls))
    }

    /// The first row that microseconds do not hold.
    pub fn first_finer(&self) -> Option<usize> {
        self.nanos.iter().position(|nanos| nanos.is_some_and(|nanos| nanos != 0))
    }
}
