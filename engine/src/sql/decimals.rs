//! Arithmetic on decimals. Their digits nearly always fit in 64 bits each, and then no product can
//! overflow 128, so a batch is checked once rather than each row. Other batches go to Arrow's kernels.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    ToDouble,
}

pub(super) fn quicken(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let decimal = |expr: &Expr| expr.get_type(schema).ok().filter(|ty| matches!(ty, DataType::Decimal128(_, 0..)));
    let (left, op, right) = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => (left, op, right),
        Expr::Cast(Cast { expr: inner, field }) if *field.data_type() == DataType::Float64 => {
            let types = vec![decimal(inner)?, DataType::Float64];
            return Some(Arithmetic::function(Operation::ToDouble, types).call(vec![(**inner).clone()]));
        }
        _ => return None,
    };
    let types = vec![decimal(left)?, decimal(right)?, decimal(expr)?];
    // Arrow is quick where no side has to be scaled up, and 10^18 is the last power in 64 bits.
    let is_scaled = (1..=18).contains(&scale(&types[0]).abs_diff(scale(&types[1])));
    let operation = match op {
        Operator::Plus if is_scaled => Operation::Add,
        Operator::Minus if is_scaled => Operation::Subtract,
        Operator::Multiply => Operation::Multiply,
        _ => return None,
    };
    // A bigint that was widened only for this is taken as it is.
    let bare = |operand: &Expr, ty: &DataType| match (operand, ty) {
        (Expr::Cast(Cast { expr, .. }), DataType::Decimal128(19.., 0))
            if expr.get_type(schema).is_ok_and(|own| own == DataType::Int64) =>
        {
            (**expr).clone()
        }
        _ => operand.clone(),
    };
    let operands = vec![bare(left, &types[0]), bare(right, &types[1])];
    Some(Arithmetic::function(operation, types).call(operands))
}

fn scale(ty: &DataType) -> i8 {
    if let DataType::Decimal128(_, scale) = ty { *scale } else { 0 }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Arithmetic {
    pub operation: Operation,
    /// Of the operands, and then of the result.
    pub types: Vec<DataType>,
    signature: Signature,
}

impl Arithmetic {
    pub fn function(operation: Operation, types: Vec<DataType>) -> ScalarUDF {
        Self { operation, signature: Signature::any(types.len() - 1, Volatility::Immutable), types }.into()
    }

    fn narrowly(&self, call: &ScalarFunctionArgs) -> Option<ArrayRef> {
        let (a, nulls) = narrow(&call.args[0], call.number_rows)?;
        if self.operation == Operation::ToDouble {
            let unit = 10_f64.powi(scale(&self.types[0]).into());
            return Some(Arc::new(Float64Array::new(a.iter().map(|a| *a as f64 / unit).collect(), nulls)));
        }
        let (b, more_nulls) = narrow(&call.args[1], call.number_rows)?;
        let pairs = a.iter().zip(&b).map(|(a, b)| (i128::from(*a), i128::from(*b)));
        let digits = if self.operation == Operation::Multiply {
            pairs.map(|(a, b)| a * b).collect()
        } else {
            let [x, y] = [0, 1].map(|at| 10_i64.pow(scale(&self.types[2]).abs_diff(scale(&self.types[at])).into()));
            let y = if self.operation == Operation::Add { y } else { -y };
            pairs.map(|(a, b)| a * i128::from(x) + b * i128::from(y)).collect()
        };
        let nulls = NullBuffer::union(nulls.as_ref(), more_nulls.as_ref());
        Some(Arc::new(Decimal128Array::new(digits, nulls).with_data_type(self.types[2].clone())))
    }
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

impl ScalarUDFImpl for Arithmetic {
    fn name(&self) -> &str {
        ["add", "subtract", "multiply", "to_double"][self.operation as usize]
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(self.types[arguments.len()].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let Some(result) = self.narrowly(&call) {
            return Ok(result.into());
        }
        let operand = |at: usize| Result::<_>::Ok(cast(&call.args[at].to_array(call.number_rows)?, &self.types[at])?);
        Ok(ColumnarValue::Array(match self.operation {
            Operation::Add => numeric::add(&operand(0)?, &operand(1)?)?,
            Operation::Subtract => numeric::sub(&operand(0)?, &operand(1)?)?,
            Operation::Multiply => numeric::mul(&operand(0)?, &operand(1)?)?,
            Operation::ToDouble => cast(&operand(0)?, &DataType::Float64)?,
        }))
    }
}
