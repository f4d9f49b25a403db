//! The operators on numbers. Integers and decimals are exact or fail; nothing wraps.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};

use super::library::{Context, Library, any_arguments};
use super::typed::{Typed, common_type};
use super::types::{self, HUGEINT, MAX_DIGITS};
use crate::error::{Error, Result};

/// DataFusion takes time by the cube of an expression's depth, so a deeper run of operators becomes one call.
const MAX_NESTED: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub(super) fn register(library: &mut Library) {
    library.rewrite("+ add(number, number)", |operands, context| operate(Operation::Add, operands, context));
    library.rewrite("- subtract(number, number)", |operands, context| operate(Operation::Subtract, operands, context));
    library.rewrite("* multiply(number, number)", |operands, context| operate(Operation::Multiply, operands, context));
    library.rewrite("% mod(number, number)", |operands, context| operate(Operation::Remainder, operands, context));
    library.rewrite("/(number, number)", divide);
    library.rewrite("// divide(integer, integer)", |operands, context| operate(Operation::Divide, operands, context));
    library.rewrite("// divide(number, number)", |operands, context| {
        if operands.iter().any(|operand| operand.ty == HUGEINT) {
            return Err(
                Error::data("// does not take hugeint or decimal(38,0)").hint("cast to bigint, or use trunc(a / b)")
            );
        }
        divide(operands, context)
    });
    library.sql("+(number)", "$1");
    library.rewrite("-(number)", |operand, context| {
        let ty = operand[0].ty.clone();
        context.private("negate", operand, ty)
    });
    library.private("negate", |call| numeric::neg(&call.array(0)?).map_err(|error| explain(error, call.output)));
    library.kernel("&(bigint, bigint) -> bigint", |call| call.map(|(a, b): (i64, i64)| Ok(a & b)));
    library.kernel("|(bigint, bigint) -> bigint", |call| call.map(|(a, b): (i64, i64)| Ok(a | b)));
    library.kernel("~(bigint) -> bigint", |call| call.map(|a: i64| Ok(!a)));
    library.kernel("<<(bigint, bigint) -> bigint", |call| call.map(|(a, by): (i64, i64)| shift_left(a, by)));
    library.rewrite(">>(integer, integer)", |operands, context| {
        // A shift by the type's width or more gives 0, also of a negative number.
        let written = operands.iter().filter(|operand| !operand.is_literal).map(|operand| operand.ty.clone());
        let width = written.filter_map(|ty| ty.primitive_width()).max();
        let width = width.or(operands.iter().filter_map(|operand| operand.narrow_type().primitive_width()).max());
        let mut operands: Vec<_> =
            operands.into_iter().map(|operand| context.cast(operand, &DataType::Int64)).collect::<Result<_>>()?;
        operands.push(Typed::of(8 * width.unwrap_or(8) as i64));
        context.private("shift_right", operands, DataType::Int64)
    });
    library.private("shift_right", |call| {
        call.map(|(a, by, width): (i64, i64, i64)| Ok(if (0..width).contains(&by) { a >> by } else { 0 }))
    });
}

fn shift_left(value: i64, by: i64) -> Result<i64> {
    let shifted = u32::try_from(by).ok().and_then(|by| value.checked_mul(2_i64.checked_pow(by)?));
    shifted.or((value == 0).then_some(0)).ok_or_else(|| Error::data(format!("{value} << {by} is out of range")))
}

fn divide(operands: Vec<Typed>, context: &Context) -> Result<Typed> {
    let ty = Some(common_type(&operands, "/")?).filter(|ty| *ty == DataType::Float32).unwrap_or(DataType::Float64);
    let operands = operands.into_iter().map(|operand| context.cast(operand, &ty)).collect::<Result<_>>()?;
    operate(Operation::Divide, operands, context)
}

fn operate(operation: Operation, operands: Vec<Typed>, context: &Context) -> Result<Typed> {
    let common = common_type(&operands, "arithmetic")?;
    let digits: Option<Vec<_>> = operands.iter().map(|operand| types::digits(&operand.narrow_type())).collect();
    let (output, operands) = match digits.as_deref() {
        Some(&[a, b]) if common.is_decimal() => {
            let widened = |operand: Typed| match operand.ty.is_integer() {
                true => context.cast(operand, &DataType::Int64),
                false => Ok(operand),
            };
            (decimal_result(operation, a, b)?, operands.into_iter().map(widened).collect::<Result<Vec<_>>>()?)
        }
        _ => {
            (common.clone(), operands.into_iter().map(|operand| context.cast(operand, &common)).collect::<Result<_>>()?)
        }
    };
    let mut steps = vec![(operation, output.clone())];
    let mut operands = operands;
    if let Expr::ScalarFunction(first) = &mut operands[0].expr
        && let Some(earlier) = first.func.inner().downcast_ref::<Arithmetic>()
        && (earlier.steps.len() > 1 || nesting(&first.args[0]) >= MAX_NESTED)
    {
        steps.splice(..0, earlier.steps.iter().cloned());
        let mut arguments = std::mem::take(&mut first.args);
        arguments.extend(operands.pop().map(|last| last.expr));
        return Ok(Typed::new(ScalarUDF::from(Arithmetic { steps }).call(arguments), output));
    }
    Ok(context.call_function(Arithmetic { steps }.into(), operands, output))
}

fn nesting(expr: &Expr) -> usize {
    match expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<Arithmetic>() => 1 + nesting(&call.args[0]),
        _ => 0,
    }
}

fn decimal_result(operation: Operation, a: (i16, i16), b: (i16, i16)) -> Result<DataType> {
    match operation {
        Operation::Multiply if a.1 + b.1 > MAX_DIGITS.into() => {
            Err(Error::data(format!("a product of decimals would have more than {MAX_DIGITS} digits after the point"))
                .hint("round one side, or cast it to double"))
        }
        Operation::Multiply => Ok(types::decimal(a.0 + b.0, a.1 + b.1)),
        Operation::Add | Operation::Subtract => Ok(types::decimal(a.0.max(b.0) + 1, a.1.max(b.1))),
        Operation::Divide | Operation::Remainder => Ok(types::decimal(a.0.max(b.0), a.1.max(b.1))),
    }
}

/// Applies each step in turn to the result so far and the next argument.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Arithmetic {
    steps: Vec<(Operation, DataType)>,
}

impl ScalarUDFImpl for Arithmetic {
    fn name(&self) -> &str {
        match self.steps[..] {
            [(operation, _)] => ["add", "subtract", "multiply", "divide", "remainder"][operation as usize],
            _ => "arithmetic",
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| any_arguments(Volatility::Immutable));
        &SIGNATURE
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.steps.last().map_or(DataType::Null, |(_, output)| output.clone()))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let mut result = call.args[0].clone();
        for ((operation, output), operand) in self.steps.iter().zip(&call.args[1..]) {
            let is_constant = [&result, operand].iter().all(|side| matches!(side, ColumnarValue::Scalar(_)));
            let rows = if is_constant { 1 } else { call.number_rows };
            let array = match narrow_decimals(*operation, [&result, operand], output, rows) {
                Some(array) => array,
                None => apply(*operation, [&result, operand], output).map_err(|error| explain(error, output))?,
            };
            if *array.data_type() != *output {
                return Err(Error::internal(format!("arithmetic gave {}, not {output}", array.data_type())).into());
            }
            if let Some(decimals) = array.as_primitive_opt::<Decimal128Type>().filter(|d| d.precision() == MAX_DIGITS) {
                decimals.validate_decimal_precision(MAX_DIGITS).map_err(|error| explain(error, output))?;
            }
            result = if is_constant { ScalarValue::try_from_array(&array, 0)?.into() } else { array.into() };
        }
        Ok(result)
    }
}

fn explain(error: ArrowError, output: &DataType) -> Error {
    match error {
        ArrowError::DivideByZero => Error::data("division by zero").hint("divide by nullif(x, 0) to get NULL"),
        _ => Error::data(format!("a result overflows {}", types::name(output)))
            .hint("cast one side to a wider type, such as decimal(38,0) or double"),
    }
}

fn apply(operation: Operation, sides: [&ColumnarValue; 2], output: &DataType) -> Result<ArrayRef, ArrowError> {
    let datum = |side: &ColumnarValue| -> Result<Box<dyn Datum>, ArrowError> {
        let mut array = side.to_array(1)?;
        if output.is_decimal() && array.data_type().is_integer() {
            array = cast(&array, &HUGEINT)?;
        }
        Ok(if let ColumnarValue::Scalar(_) = side {
            Box::new(arrow::array::Scalar::new(array))
        } else {
            Box::new(array)
        })
    };
    let kernel = match operation {
        Operation::Add => numeric::add,
        Operation::Subtract => numeric::sub,
        Operation::Multiply => numeric::mul,
        Operation::Divide => numeric::div,
        Operation::Remainder => numeric::rem,
    };
    let result = kernel(&*datum(sides[0])?, &*datum(sides[1])?)?;
    Ok(match result.as_primitive_opt::<Decimal128Type>() {
        // Arrow has its own rule for the number of digits, but the same scale.
        Some(decimals) if decimals.scale() == scale(output) => {
            Arc::new(decimals.clone().with_data_type(output.clone()))
        }
        _ => result,
    })
}

fn scale(ty: &DataType) -> i8 {
    if let DataType::Decimal128(_, scale) = ty { *scale } else { 0 }
}

/// The digits of decimals nearly always fit in 64 bits each, and then no result can overflow 128. So a batch is
/// checked once, rather than each row.
fn narrow_decimals(
    operation: Operation,
    sides: [&ColumnarValue; 2],
    output: &DataType,
    rows: usize,
) -> Option<ArrayRef> {
    if !output.is_decimal() || operation == Operation::Remainder {
        return None;
    }
    let (a, nulls) = narrow(sides[0], rows)?;
    let (b, more_nulls) = narrow(sides[1], rows)?;
    let pairs = a.iter().zip(&b).map(|(a, b)| (i128::from(*a), i128::from(*b)));
    let digits = if operation == Operation::Multiply {
        pairs.map(|(a, b)| a * b).collect()
    } else {
        let factor = |side: &ColumnarValue| 10_i64.checked_pow(scale(output).abs_diff(scale(&side.data_type())).into());
        let x = factor(sides[0])?;
        let y = if operation == Operation::Add { factor(sides[1])? } else { -factor(sides[1])? };
        pairs.map(|(a, b)| a * i128::from(x) + b * i128::from(y)).collect()
    };
    let nulls = NullBuffer::union(nulls.as_ref(), more_nulls.as_ref());
    Some(Arc::new(Decimal128Array::new(digits, nulls).with_data_type(output.clone())))
}

fn narrow(operand: &ColumnarValue, rows: usize) -> Option<(ScalarBuffer<i64>, Option<NullBuffer>)> {
    let array = match operand {
        ColumnarValue::Array(array) => array,
        ColumnarValue::Scalar(scalar) => {
            let (digits, _) = narrow(&scalar.to_array().ok()?.into(), 1)?;
            return (!scalar.is_null()).then(|| (vec![digits[0]; rows].into(), None));
        }
    };
    let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() else {
        return Some((array.as_primitive_opt::<Int64Type>()?.values().clone(), array.nulls().cloned()));
    };
    let mut lost = 0;
    let low = |digits: &i128| {
        lost |= (digits >> 64) as i64 ^ (*digits as i64 >> 63);
        *digits as i64
    };
    Some((decimals.values().iter().map(low).collect(), array.nulls().cloned())).filter(|_| lost == 0)
}
