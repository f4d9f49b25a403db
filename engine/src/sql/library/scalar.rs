//! A bound call, as DataFusion runs it. Its result is checked against the type that was planned, and the
//! optimiser cannot look inside, so no rule rewrites it by another dialect's meaning.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use serde::{Deserialize, Serialize};

use super::{Call, Kernel, library};
use crate::error::{Error, Result};
use crate::sql::typed::Typed;
use crate::sql::types;
use crate::time::Zone;

/// What another process needs to make the same function.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(in crate::sql) struct Description {
    /// A kernel's signature, or the name of a function of DataFusion's.
    key: String,
    /// For a function of DataFusion's: the types that it takes, and the one that it promised.
    stock: Option<(Vec<DataType>, DataType)>,
    arguments: Vec<DataType>,
    output: DataType,
    pub zone: Zone,
}

#[derive(Debug)]
pub(in crate::sql) struct Scalar {
    pub description: Description,
    code: Code,
}

#[derive(Debug)]
enum Code {
    Kernel(Kernel),
    Stock(Arc<ScalarUDF>),
}

impl Scalar {
    pub(super) fn kernel(key: &str, kernel: Kernel, arguments: &[Typed], output: DataType, zone: &Zone) -> Self {
        let arguments = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let description = Description { key: key.into(), stock: None, arguments, output, zone: zone.clone() };
        Self { description, code: Code::Kernel(kernel) }
    }

    /// Without an `output`, the result has the canonical form of the function's own type.
    pub(super) fn stock(
        function: &Arc<ScalarUDF>,
        arguments: &[Typed],
        output: Option<DataType>,
        zone: &Zone,
    ) -> Result<Self> {
        let fields: Vec<_> = arguments.iter().map(|argument| field(&argument.ty)).collect();
        let taken = fields_with_udf(&fields, &**function)?;
        let constants: Vec<_> = arguments.iter().map(Typed::constant).collect();
        let promised =
            function.return_field_from_args(ReturnFieldArgs { arg_fields: &taken, scalar_arguments: &constants })?;
        let taken = taken.iter().map(|field| field.data_type().clone()).collect();
        let description = Description {
            key: function.name().into(),
            arguments: arguments.iter().map(|argument| argument.ty.clone()).collect(),
            output: output.unwrap_or_else(|| types::canonical(promised.data_type(), zone)),
            stock: Some((taken, promised.data_type().clone())),
            zone: zone.clone(),
        };
        Ok(Self { description, code: Code::Stock(function.clone()) })
    }

    pub fn described(description: Description, stock: impl Fn(&str) -> Option<Arc<ScalarUDF>>) -> Option<Self> {
        let code = match description.stock {
            Some(_) => Code::Stock(stock(&description.key)?),
            None => Code::Kernel(*library().kernels.get(&*description.key)?),
        };
        Some(Self { description, code })
    }

    pub fn output(&self) -> &DataType {
        &self.description.output
    }

    fn is_volatile(&self) -> bool {
        matches!(&self.code, Code::Stock(function) if function.signature().volatility == Volatility::Volatile)
    }

    fn run(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Description { stock, output, zone, .. } = &self.description;
        for (argument, planned) in call.args.iter_mut().zip(&self.description.arguments) {
            match argument.data_type() {
                own if own == *planned || own.is_nested() => {}
                // The optimiser tries conditions on a NULL of no type.
                DataType::Null => *argument = argument.cast_to(planned, None)?,
                own => return Err(Error::internal(format!("{}() was given {own}, not {planned}", self.name()))),
            }
        }
        let is_constant =
            !self.is_volatile() && call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { call.number_rows };
        let result = match (&self.code, stock) {
            (Code::Stock(function), Some((taken, promised))) => {
                let cast = |(argument, ty): (&ColumnarValue, &DataType)| argument.cast_to(ty, Some(&STRICT));
                call.args = call.args.iter().zip(taken).map(cast).collect::<Result<_, _>>()?;
                call.arg_fields = taken.iter().map(field).collect();
                call.return_field = field(promised);
                call.number_rows = rows;
                let result = function.inner().invoke_with_args(call)?.into_array(rows)?;
                cast_with_options(&self.checked(result, promised, rows)?, output, &STRICT)?
            }
            (Code::Kernel(kernel), _) => {
                self.checked(kernel(&Call::new(&call.args, rows, output, zone)?)?, output, rows)?
            }
            (Code::Stock(_), None) => return Err(Error::internal("a function's types are missing")),
        };
        Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }

    fn checked(&self, result: ArrayRef, planned: &DataType, rows: usize) -> Result<ArrayRef> {
        if result.data_type() == planned && result.len() == rows {
            return Ok(result);
        }
        let given = format!("{} rows of {}", result.len(), result.data_type());
        Err(Error::internal(format!("{}() gave {given}, where {rows} of {planned} were planned", self.name())))
    }
}

const STRICT: CastOptions = CastOptions { safe: false, format_options: arrow::util::display::FormatOptions::new() };

fn field(ty: &DataType) -> FieldRef {
    Arc::new(Field::new("", ty.clone(), true))
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.description == other.description
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // The optimiser takes calls with one name and one hash for the same call.
        self.description.hash(state);
    }
}

/// The binder has checked the arguments.
pub(in crate::sql) fn any_arguments(volatility: Volatility) -> Signature {
    Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], volatility)
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        self.description.key.split(['(', ' ']).next().unwrap_or_default()
    }

    fn signature(&self) -> &Signature {
        static IMMUTABLE: LazyLock<Signature> = LazyLock::new(|| any_arguments(Volatility::Immutable));
        static VOLATILE: LazyLock<Signature> = LazyLock::new(|| any_arguments(Volatility::Volatile));
        if self.is_volatile() { &VOLATILE } else { &IMMUTABLE }
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.description.output.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        Ok(self.run(call)?)
    }
}
