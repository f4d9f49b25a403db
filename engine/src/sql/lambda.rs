//! `list_transform` and `list_filter`. The lambda's body runs once over the items of all lists in a batch.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr::PhysicalExpr;

use super::library::any_arguments;
use super::optimise::compile;

/// Its arguments are the list, and the values from outside that the body uses.
#[derive(Debug)]
pub(super) struct Lambda {
    is_filter: bool,
    body: Expr,
    /// The body's columns: the item, its place from 1, and the other arguments.
    schema: SchemaRef,
    compiled: Arc<dyn PhysicalExpr>,
    output: DataType,
}

impl Lambda {
    /// The body's columns are named by their numbers among `columns`.
    pub fn new(is_filter: bool, body: Expr, columns: Vec<DataType>, output: DataType) -> Result<Self> {
        let fields = columns.into_iter().enumerate().map(|(at, ty)| Field::new(at.to_string(), ty, true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let compiled = compile(&body, &DFSchema::try_from(schema.clone())?)?;
        Ok(Self { is_filter, body, schema, compiled, output })
    }
}

impl PartialEq for Lambda {
    fn eq(&self, other: &Self) -> bool {
        (self.is_filter, &self.body, &self.schema) == (other.is_filter, &other.body, &other.schema)
    }
}

impl Eq for Lambda {}

impl Hash for Lambda {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.is_filter, &self.body, &self.schema).hash(state);
    }
}

impl ScalarUDFImpl for Lambda {
    fn name(&self) -> &str {
        if self.is_filter { "list_filter" } else { "list_transform" }
    }

    fn signature(&self) -> &Signature {
        static IMMUTABLE: LazyLock<Signature> = LazyLock::new(|| any_arguments(Volatility::Immutable));
        static VOLATILE: LazyLock<Signature> = LazyLock::new(|| any_arguments(Volatility::Volatile));
        if self.body.is_volatile() { &VOLATILE } else { &IMMUTABLE }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.output.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments =
            call.args.iter().map(|argument| argument.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let (Some(lists), DataType::List(field)) = (arguments[0].as_list_opt::<i32>(), &self.output) else {
            return internal_err!("a lambda has no list");
        };
        // A NULL list may hide items, which the body must not meet.
        let range =
            |row: usize| if lists.is_valid(row) { lists.offsets()[row]..lists.offsets()[row + 1] } else { 0..0 };
        let rows = 0..lists.len();
        let items: UInt32Array = rows.clone().flat_map(range).map(|item| item as u32).collect();
        let places: Int64Array = rows.clone().flat_map(|row| 1..=range(row).len() as i64).collect();
        let owners: UInt32Array = rows.clone().flat_map(|row| range(row).map(move |_| row as u32)).collect();
        let mut columns: Vec<ArrayRef> = vec![take(lists.values(), &items, None)?, Arc::new(places)];
        for argument in &arguments[1..] {
            columns.push(take(argument, &owners, None)?);
        }
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        let mut values = match items.len() {
            0 => arrow::array::new_empty_array(&self.compiled.data_type(&self.schema)?),
            count => self.compiled.evaluate(&batch)?.into_array(count)?,
        };
        let mut offsets = OffsetBuffer::<i32>::from_lengths(rows.map(|row| range(row).len()));
        if self.is_filter {
            let kept = values.as_boolean().clone();
            let count = |ends: &[i32]| kept.slice(ends[0] as usize, (ends[1] - ends[0]) as usize).true_count();
            offsets = OffsetBuffer::from_lengths(offsets.windows(2).map(count));
            values = filter(batch.column(0), &kept)?;
        }
        Ok(ColumnarValue::Array(Arc::new(ListArray::try_new(field.clone(), offsets, values, lists.nulls().cloned())?)))
    }
}
