//! Functions that make one value of a list's items: any aggregate, joined text, and the measures of vectors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Float64Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{EmitTo, Expr};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::{col, lit};

use super::Lists;
use crate::error::{Error, Result};
use crate::sql::aggregates::function;
use crate::sql::library::{Call, Context, Grouping, Library, Part, library};
use crate::sql::typed::Typed;
use crate::sql::types::{self, TEXT, list_of};

/// `list_sum(x)` and the like.
macro_rules! shorthands {
    ($library:expr, $($name:literal),*) => {
        $($library.sql(concat!("list_", $name, "(list)"), concat!("list_aggregate($1, '", $name, "')"));)*
    };
}

pub(super) fn register(library: &mut Library) {
    library
        .rewrite("list_aggregate list_aggr array_aggregate array_aggr aggregate(list, text, any...)", bind_aggregate);
    library.private("list_aggregate", aggregate);
    shorthands!(library, "sum", "avg", "min", "max", "count", "product", "first", "last", "any_value", "string_agg");
    shorthands!(library, "median", "mode", "mad", "entropy", "histogram", "approx_count_distinct");
    shorthands!(library, "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor", "kurtosis", "kurtosis_pop");
    shorthands!(library, "var_pop", "var_samp", "stddev_pop", "stddev_samp", "sem", "skewness");
    library.sql("array_min(list)", "list_min($1)");
    library.sql("array_max(list)", "list_max($1)");
    library.sql("array_sum(list)", "list_sum($1)");

    library.sql("array_to_string_comma_default(list)", "array_to_string($1, ',')");
    library.rewrite("array_to_string array_to_string_comma_default(list, text)", |mut arguments, context| {
        let texts = context.cast(arguments.remove(0), &list_of(TEXT))?;
        context.private("array_to_string", vec![texts, arguments.remove(0)], TEXT)
    });
    library.private("array_to_string", join);
    library.stock("array_to_string(list, text, text) -> text", "array_to_string");

    library.kernel("list_distance array_distance(double[], double[]) -> double", |call| {
        measure(call, |a, b| Some(a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + (a - b) * (a - b)).sqrt()))
    });
    library.kernel(
        "list_dot_product list_inner_product array_dot_product array_inner_product(double[], double[]) -> double",
        |call| measure(call, |a, b| Some(dot_product(a, b))),
    );
    library
        .sql("list_negative_dot_product list_negative_inner_product(double[], double[])", "-list_dot_product($1, $2)");
    library.kernel("list_cosine_similarity array_cosine_similarity(double[], double[]) -> double", |call| {
        measure(call, |a, b| {
            let cosine = dot_product(a, b) / (dot_product(a, a) * dot_product(b, b)).sqrt();
            (!a.is_empty()).then(|| cosine.clamp(-1.0, 1.0))
        })
    });
    library.sql("list_cosine_distance array_cosine_distance(double[], double[])", "1 - list_cosine_similarity($1, $2)");
}

/// Makes a group of each list.
struct Items<'a> {
    list: Typed,
    /// Stands for an item among the aggregate's arguments.
    item: Typed,
    context: &'a Context<'a>,
}

impl Grouping for Items<'_> {
    fn add(&mut self, part: Part) -> Result<Typed> {
        let Self { list, item, context } = self;
        let unsupported = || {
            Error::data("list_aggregate() takes an aggregate of the items and constants")
                .hint("aggregate the rows of unnest(list)")
        };
        let (first, constants) = part.arguments.split_first().ok_or_else(unsupported)?;
        let is_item = first.expr == item.expr || context.cast(item.clone(), &first.ty)?.expr == first.expr;
        if !is_item || constants.iter().any(|argument| argument.constant().is_none()) {
            return Err(unsupported());
        }
        let types: Vec<_> = part.arguments.iter().map(|argument| argument.ty.clone()).collect();
        let list = context.cast(list.clone(), &list_of(first.ty.clone()))?;
        let arguments = [&[list, Typed::text(part.function.name()), Typed::of(part.is_distinct)], constants].concat();
        context.private("list_aggregate", arguments, part.function.return_type(&types)?)
    }

    fn is_descending(&self) -> bool {
        false
    }
}

fn bind_aggregate(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let list = arguments.remove(0);
    let name = arguments[0].constant_text().map(str::to_lowercase).filter(|name| library().is_aggregate(name));
    let name = name.ok_or_else(|| Error::data("list_aggregate() takes the name of an aggregate, such as 'sum'"))?;
    let item_type = types::item_type(&list.ty).unwrap_or(&DataType::Null);
    let item = Typed::new(Expr::Column("item".into()), item_type.clone());
    arguments[0] = item.clone();
    context.aggregate(&name, arguments, &mut Items { list, item, context })
}

/// Takes the lists, a function's name, whether the items are made distinct, and the function's constants.
fn aggregate(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let name = call.constant(1).and_then(|name| name.try_as_str()?).unwrap_or_default();
    let schema = Arc::new(Schema::new(vec![Field::new("item", lists.items.data_type().clone(), true)]));
    let constants = (3..call.arguments.len()).filter_map(|at| call.constant(at).cloned()).map(lit);
    let arguments = [col("item", &schema)?].into_iter().chain(constants).collect();
    let aggregate = AggregateExprBuilder::new(function(name)?, arguments)
        .with_distinct(call.constant(2) == Some(&ScalarValue::from(true)))
        .schema(schema.clone())
        .alias(name)
        .build()?;

    let mut places = Vec::new();
    let mut groups = Vec::new();
    for (row, items) in (0..call.rows).filter_map(|row| Some((row, lists.range(row)?))) {
        groups.extend(items.clone().map(|_| row));
        places.extend(items.map(|item| item as u32));
    }
    let batch = RecordBatch::try_new(schema, vec![take(&lists.items, &UInt32Array::from(places), None)?])?;
    let expressions = aggregate.expressions();
    let columns = expressions.iter().map(|argument| argument.evaluate(&batch)?.into_array(batch.num_rows()));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let mut accumulator = match aggregate.groups_accumulator_supported() {
        true => aggregate.create_groups_accumulator()?,
        false => Box::new(GroupsAccumulatorAdapter::new(move || aggregate.create_accumulator())),
    };
    // Without a filter, DataFusion takes every group to have a row.
    accumulator.update_batch(&columns, &groups, Some(&vec![true; groups.len()].into()), call.rows)?;
    let rows = UInt32Array::from_iter((0..call.rows).map(|row| lists.range(row).map(|_| row as u32)));
    Ok(take(&accumulator.evaluate(EmitTo::All)?, &rows, None)?)
}

fn join(call: &Call) -> Result<ArrayRef> {
    call.map(|(items, separator): (ArrayRef, Option<&str>)| {
        let texts: Vec<_> = items.as_string_view().iter().flatten().collect();
        Ok((items.is_empty() || !texts.is_empty()).then(|| texts.join(separator.unwrap_or(","))))
    })
}

fn dot_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
}

fn measure(call: &Call, measure: fn(&[f64], &[f64]) -> Option<f64>) -> Result<ArrayRef> {
    call.map(|(a, b): (ArrayRef, ArrayRef)| {
        if a.len() != b.len() || a.null_count() + b.null_count() > 0 {
            return Err(Error::data("two vectors must be of one length, and hold no NULL"));
        }
        Ok(measure(a.as_primitive::<Float64Type>().values(), b.as_primitive::<Float64Type>().values()))
    })
}
