//! Applies a chain of maps to a column of dates or microseconds.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Date32Type, TimestampMicrosecondType};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use super::{Map, Piece};
use crate::error::{Error, Result};
use crate::sql::library::Context;
use crate::sql::library::time::civil::{self, RANGE};
use crate::sql::library::time::clock::Clock;
use crate::sql::typed::Typed;
use crate::sql::types;
use crate::time::{DAY, Span};

/// Maps that are ready to be applied one after the other.
pub(in crate::sql) struct Chain(Vec<(Map, Clock)>);

/// So many rows at a time are tried with the last answer.
const RUN: usize = 256;

impl Chain {
    pub fn new(maps: &[Map]) -> Self {
        Self(maps.iter().filter(|map| !changes_nothing(map)).map(|map| (map.clone(), map.clock())).collect())
    }

    pub fn value(&self, at: i64) -> Result<i64> {
        Ok(self.piece(civil::checked(at)?).value)
    }

    fn piece(&self, at: i64) -> Piece {
        self.0.iter().fold(Piece::moved(at, RANGE), |so_far, (map, clock)| {
            let next = map.piece(clock, so_far.value);
            match so_far.is_flat {
                true => Piece { value: next.value, ..so_far },
                false => {
                    Piece { around: so_far.around.intersect(civil::shifted(next.around, at - so_far.value)), ..next }
                }
            }
        })
    }

    /// `output` is a date only where all values are midnights.
    pub fn apply(&self, array: &ArrayRef, output: &DataType) -> Result<ArrayRef> {
        let times = match array.as_primitive_opt::<Date32Type>() {
            Some(dates) => dates.unary(|days| i64::from(days).saturating_mul(DAY)),
            None => {
                let times = array.as_primitive_opt::<TimestampMicrosecondType>();
                times.ok_or_else(|| Error::internal("a time is not in microseconds"))?.reinterpret_cast()
            }
        };
        let values =
            if self.0.is_empty() && array.data_type() != &DataType::Date32 { times } else { self.values(&times)? };
        Ok(match output {
            DataType::Date32 => Arc::new(values.unary::<_, Date32Type>(|wall| (wall / DAY) as i32)),
            _ => Arc::new(values.reinterpret_cast::<TimestampMicrosecondType>().with_data_type(output.clone())),
        })
    }

    fn values(&self, times: &Int64Array) -> Result<Int64Array> {
        let mut values = Vec::with_capacity(times.len());
        // Neighbouring rows are close in time, so the last piece usually serves. It gives `(at & kept) + added`.
        let mut around = Span::EMPTY;
        let mut kept = 0;
        let mut added = 0;
        for run in times.values().chunks(RUN) {
            if around.contains_all(run) {
                values.extend(run.iter().map(|at| (at & kept) + added));
                continue;
            }
            for &at in run {
                if !around.contains(at) && times.is_valid(values.len()) {
                    let piece = self.piece(civil::checked(at)?);
                    around = piece.around;
                    kept = if piece.is_flat { 0 } else { -1 };
                    added = piece.value - (at & kept);
                }
                values.push((at & kept).wrapping_add(added));
            }
        }
        Ok(Int64Array::new(values.into(), times.nulls().cloned()))
    }
}

fn changes_nothing(map: &Map) -> bool {
    match map {
        Map::Shift(0) | Map::Floor(1) | Map::AddDays(_, 0) => true,
        Map::ToWall(zone) | Map::ToInstant(zone) => zone.is_utc(),
        _ => false,
    }
}

/// `value` after `maps`, in a form that the proof can follow.
pub(in crate::sql) fn mapped(value: Typed, mut maps: Vec<Map>, output: &DataType, context: &Context) -> Typed {
    maps.retain(|map| !changes_nothing(map));
    // EXPLAIN shows the name, such as `date[ToWall:Europe/Berlin,Floor:86400000000]`.
    let steps = serde_json::to_string(&maps).unwrap_or_default().replace(['"', '{', '}'], "");
    let function = Mapped::function(types::name(output) + &steps, maps, output.clone());
    context.call_function(function, vec![value], output.clone())
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::sql) struct Mapped {
    name: String,
    pub maps: Vec<Map>,
    pub output: DataType,
    signature: Signature,
}

impl Mapped {
    pub fn function(name: String, maps: Vec<Map>, output: DataType) -> ScalarUDF {
        Self { name, maps, output, signature: Signature::any(1, Volatility::Immutable) }.into()
    }
}

impl ScalarUDFImpl for Mapped {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.output.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        Ok(Chain::new(&self.maps).apply(&call.args[0].to_array(call.number_rows)?, &self.output)?.into())
    }
}
