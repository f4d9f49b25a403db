//! SQL's aggregates: their signatures, and which function of `sql/aggregates` computes each.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::ScalarValue;

use super::{Context, Grouping, Library, Part};
use crate::error::{Error, Result};
use crate::sql::aggregates::function;
use crate::sql::typed::Typed;
use crate::sql::types::{self, TEXT};

/// An aggregate that is the function of this name.
macro_rules! by {
    ($name:expr) => {
        |arguments, grouping, _| compute($name, arguments, grouping)
    };
}

/// Aggregates that are the functions of their own names.
macro_rules! same_named {
    ($library:expr, $shape:literal: $($name:literal),*) => {
        $($library.aggregate(concat!($name, $shape), by!($name));)*
    };
}

pub(super) fn register(library: &mut Library) {
    register_totals(library);
    register_choices(library);
    register_statistics(library);
    register_quantiles(library);

    library.aggregate("list array_agg(any)", by!("list"));
    library.aggregate("string_agg listagg group_concat(any)", string_agg);
    library.aggregate("string_agg listagg group_concat(any, text)", string_agg);
    same_named!(library, "(any)": "mode", "histogram", "entropy");
    library.refuse("histogram histogram_exact(any, list)", "put the values in bins with CASE, and use histogram(bin)");
    library.refuse("approx_top_k(any, bigint)", "use GROUP BY with ORDER BY count(*) DESC and LIMIT");
    library.refuse("bitstring_agg(any...)", "use list(DISTINCT x), or bit_or(1 << x)");
}

fn register_totals(library: &mut Library) {
    library.aggregate("count count_star()", |_, grouping, _| compute("count", vec![Typed::of(1_i64)], grouping));
    library.aggregate("count(any)", by!("count"));
    library.aggregate("approx_count_distinct approx_distinct(any)", |arguments, grouping, _| {
        grouping.add(Part { is_distinct: true, ..Part::new(function("count")?, arguments) })
    });

    library.aggregate("sum(bigint)", by!("sum"));
    library.aggregate("sum(decimal)", by!("sum"));
    library.aggregate("sum fsum kahan_sum sumkahan(double)", by!("sum"));
    library.aggregate("sum(interval)", by!("sum_interval"));
    library.aggregate("sum count_if countif(boolean)", |arguments, grouping, context| {
        compute("sum", cast_first(arguments, &DataType::Int64, context)?, grouping)
    });

    library.aggregate("avg mean(bigint)", by!("avg_bigint"));
    library.aggregate("avg mean(decimal)", by!("avg_decimal"));
    library.aggregate("avg mean favg(double)", by!("avg"));
    library.aggregate("avg mean(interval)", by!("avg_interval"));
    for signature in ["avg mean(timestamp)", "avg mean(timestamptz)", "avg mean(time)"] {
        library.aggregate(signature, by!("avg_bigint"));
    }
    library.aggregate_sql("geomean geometric_mean(double)", "exp(avg(ln($1)))");
    library.aggregate_sql(
        "weighted_avg wavg(number, number)",
        "sum($1 * $2) / sum(CASE WHEN $1 IS NOT NULL THEN $2 ELSE 0 END)",
    );

    same_named!(library, "(double)": "product");
    same_named!(library, "(integer)": "bit_and", "bit_or", "bit_xor");
    library.aggregate("bool_and(boolean)", by!("bit_and"));
    library.aggregate("bool_or(boolean)", by!("bit_or"));
}

fn register_choices(library: &mut Library) {
    library.aggregate("min(any)", |arguments, grouping, _| extreme("min", arguments, grouping));
    library.aggregate("max(any)", |arguments, grouping, _| extreme("max", arguments, grouping));
    library.aggregate("first arbitrary first_value(any)", by!("first"));
    library.aggregate("last last_value(any)", by!("last"));
    library.aggregate("any_value(any)", by!("any_value"));
    library.aggregate("nth_value(any, bigint)", |mut arguments, grouping, context| {
        let place = arguments.swap_remove(1);
        context.call("list_extract", vec![compute("list", arguments, grouping)?, place])
    });
    library.aggregate("arg_min argmin min_by(any, any)", by!("arg_min"));
    library.aggregate("arg_max argmax max_by(any, any)", by!("arg_max"));
    same_named!(library, "(any, any)": "arg_min_null", "arg_max_null", "arg_min_nulls_last", "arg_max_nulls_last");

    library.aggregate("min(any, bigint)", |arguments, grouping, _| top("min_n", arguments, grouping));
    library.aggregate("max(any, bigint)", |arguments, grouping, _| top("max_n", arguments, grouping));
    library.aggregate("arg_min argmin min_by(any, any, bigint)", |arguments, grouping, _| {
        top("arg_min_n", arguments, grouping)
    });
    library.aggregate("arg_max argmax max_by(any, any, bigint)", |arguments, grouping, _| {
        top("arg_max_n", arguments, grouping)
    });
}

fn register_statistics(library: &mut Library) {
    library.aggregate("var_samp variance var var_sample(double)", by!("var_samp"));
    library.aggregate("var_pop var_population(double)", by!("var_pop"));
    library.aggregate("stddev_samp stddev(double)", by!("stddev_samp"));
    same_named!(library, "(double)": "stddev_pop", "sem", "skewness", "kurtosis", "kurtosis_pop");
    library.aggregate("covar_samp covar(double, double)", by!("covar_samp"));
    same_named!(library, "(double, double)": "covar_pop", "corr", "regr_slope", "regr_intercept", "regr_r2");
    same_named!(library, "(double, double)": "regr_sxx", "regr_syy", "regr_sxy", "regr_avgx", "regr_avgy");
    library.aggregate("regr_count(double, double)", |arguments, grouping, context| {
        context.cast(compute("regr_count", arguments, grouping)?, &DataType::Int64)
    });
}

fn register_quantiles(library: &mut Library) {
    library.aggregate("median approx_median(any)", |arguments, grouping, context| match scale(&arguments[0].ty) {
        Some(ty) => compute("quantile_cont", cast_first(arguments, &ty, context)?, grouping),
        None => compute("quantile_disc", arguments, grouping),
    });
    library.aggregate("mad(any)", |arguments, grouping, context| {
        compute("mad", on_scale("mad", arguments, context)?, grouping)
    });
    for signature in [
        "quantile_disc quantile percentile_disc approx_quantile reservoir_quantile(any, double)",
        "quantile_disc quantile percentile_disc approx_quantile reservoir_quantile(any, double[])",
        "reservoir_quantile(any, double, bigint)",
    ] {
        library.aggregate(signature, |arguments, grouping, _| quantile("quantile_disc", arguments, grouping));
    }
    for signature in [
        "quantile_cont percentile_cont approx_percentile_cont(any, double)",
        "quantile_cont percentile_cont(any, double[])",
        "approx_percentile_cont(any, double, bigint)",
    ] {
        library.aggregate(signature, |arguments, grouping, context| {
            quantile("quantile_cont", on_scale("quantile_cont", arguments, context)?, grouping)
        });
    }
    library.aggregate("approx_percentile_cont_with_weight(double, double, double, bigint...)", weighted_quantile);
}

fn compute(name: &str, arguments: Vec<Typed>, grouping: &mut dyn Grouping) -> Result<Typed> {
    grouping.add(Part::new(function(name)?, arguments))
}

fn cast_first(mut arguments: Vec<Typed>, ty: &DataType, context: &Context) -> Result<Vec<Typed>> {
    let first = context.cast(arguments.remove(0), ty)?;
    arguments.insert(0, first);
    Ok(arguments)
}

/// DataFusion's `min` and `max` are right for the types that Arrow orders as SQL does.
fn extreme(name: &str, arguments: Vec<Typed>, grouping: &mut dyn Grouping) -> Result<Typed> {
    let variant = match &arguments[0].ty {
        ty if ty.is_floating() => "_float",
        ty if ty.is_nested() => "_any",
        DataType::Interval(_) | DataType::Boolean | DataType::Null => "_any",
        _ => "",
    };
    compute(&format!("{name}{variant}"), arguments, grouping)
}

fn top(name: &str, arguments: Vec<Typed>, grouping: &mut dyn Grouping) -> Result<Typed> {
    if arguments.last().and_then(Typed::constant_integer).is_none_or(|count| count < 1) {
        return Err(Error::data(format!("{}() takes a constant count above zero", name.trim_end_matches("_n"))));
    }
    compute(name, arguments, grouping)
}

fn string_agg(mut arguments: Vec<Typed>, grouping: &mut dyn Grouping, context: &Context) -> Result<Typed> {
    arguments.resize(2, Typed::text(","));
    if arguments[1].constant().is_none() {
        return Err(Error::data("string_agg() takes a constant separator").hint("use string_agg(x || separator, '')"));
    }
    compute("string_agg", cast_first(arguments, &TEXT, context)?, grouping)
}

/// The type in which a value between two of this type is given.
fn scale(ty: &DataType) -> Option<DataType> {
    match ty {
        _ if ty.is_integer() || ty.is_null() => Some(DataType::Float64),
        DataType::Date32 => Some(types::TIMESTAMP),
        _ => (ty.is_numeric() || ty.is_temporal()).then(|| ty.clone()),
    }
}

fn on_scale(name: &str, arguments: Vec<Typed>, context: &Context) -> Result<Vec<Typed>> {
    let ty = &arguments[0].ty;
    let scale = scale(ty).ok_or_else(|| {
        Error::data(format!("{name}() does not take {}", types::name(ty))).hint("quantile_disc() takes any type")
    })?;
    cast_first(arguments, &scale, context)
}

fn quantile(name: &str, mut arguments: Vec<Typed>, grouping: &mut dyn Grouping) -> Result<Typed> {
    // An exact quantile needs no size of sample.
    arguments.truncate(2);
    let sign = if grouping.is_descending() { -1.0 } else { 1.0 };
    let signed = |fraction: Option<f64>| Some(ScalarValue::from(fraction.filter(|one| one.abs() <= 1.0)? * sign));
    let fractions = match arguments[1].constant() {
        Some(ScalarValue::Float64(fraction)) => signed(*fraction),
        Some(ScalarValue::List(list)) if list.is_valid(0) => {
            let fractions: Option<Vec<_>> = list.value(0).as_primitive::<Float64Type>().iter().map(signed).collect();
            fractions.map(|all| ScalarValue::List(ScalarValue::new_list_nullable(&all, &DataType::Float64)))
        }
        _ => None,
    };
    arguments[1] = Typed::of(fractions.ok_or_else(|| Error::data("a quantile must be a constant from 0 to 1"))?);
    compute(name, arguments, grouping)
}

fn weighted_quantile(mut arguments: Vec<Typed>, grouping: &mut dyn Grouping, _: &Context) -> Result<Typed> {
    let Some(ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) = arguments[2].constant() else {
        return Err(Error::data("a quantile must be a constant from 0 to 1"));
    };
    arguments[2] = Typed::of(if grouping.is_descending() { 1.0 - fraction } else { *fraction });
    compute("approx_percentile_cont_with_weight", arguments, grouping)
}
