//! Products of decimals. Their digits nearly always fit in 64 bits each, and then no product can
//! overflow 128, so a batch is checked once rather than each row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

pub(super) fn quicken(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }) = expr else { return None };
    let decimal = |expr: &Expr| expr.get_type(schema).ok().filter(|ty| matches!(ty, DataType::Decimal128(..)));
    let types = [decimal(left)?, decimal(right)?, decimal(expr)?];
    // A bigint that was widened only for this is taken as it is.
    let bare = |factor: &Expr, ty: &DataType| match (factor, ty) {
        (Expr::Cast(Cast { expr, .. }), DataType::Decimal128(19.., 0))
            if expr.get_type(schema).is_ok_and(|own| own == DataType::Int64) =>
        {
            (**expr).clone()
        }
        _ => factor.clone(),
    };
    let factors = vec![bare(left, &types[0]), bare(right, &types[1])];
    Some(Product::function(types).call(factors))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Product {
    /// Of the two factors, and of the result.
    pub types: [DataType; 3],
    signature: Signature,
}

impl Product {
    pub fn function(types: [DataType; 3]) -> ScalarUDF {
        Self { types, signature: Signature::any(2, Volatility::Immutable) }.into()
    }
}

fn narrow(array: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() else {
        return Some(array.as_primitive_opt::<Int64Type>()?.values().clone());
    };
    let mut lost = 0;
    let low = |digits: &i128| {
        lost |= (digits >> 64) as i64 ^ (*digits as i64 >> 63);
        *digits as i64
    };
    Some(decimals.values().iter().map(low).collect()).filter(|_| lost == 0)
}

impl ScalarUDFImpl for Product {
    fn name(&self) -> &str {
        "multiply"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.types[2].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = [call.args[0].to_array(call.number_rows)?, call.args[1].to_array(call.number_rows)?];
        let Some((a, b)) = narrow(&left).zip(narrow(&right)) else {
            return Ok(numeric::mul(&cast(&left, &self.types[0])?, &cast(&right, &self.types[1])?)?.into());
        };
        let digits = a.iter().zip(&b).map(|(a, b)| i128::from(*a) * i128::from(*b)).collect();
        let product = Decimal128Array::new(digits, NullBuffer::union(left.nulls(), right.nulls()));
        Ok(ColumnarValue::Array(Arc::new(product.with_data_type(self.types[2].clone()))))
    }
}
