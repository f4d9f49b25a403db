//! Functions that choose among values, and the kernels behind the binder's own syntax.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int32Array, make_comparator, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, is_not_null, nullif};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Case, Expr};

use super::{Call, Context, Library};
use crate::error::{Error, Result};
use crate::sql::keys::canonical_array;
use crate::sql::typed::{Typed, common_type};

const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

pub(super) fn register(library: &mut Library) {
    library.rewrite("coalesce(any, any...)", coalesce);
    library.rewrite("ifnull nvl(any, any)", coalesce);
    library.sql("nvl2(any, any, any)", "CASE WHEN $1 IS NOT NULL THEN $2 ELSE $3 END");
    library.rewrite("nullif(any, any)", |arguments, context| {
        let is_equal = crate::sql::bind::expand("$1 = $2", arguments.clone(), context, None)?;
        context.private("null_where", vec![arguments[0].clone(), is_equal], arguments[0].ty.clone())
    });
    library.sql("if(any, any, any)", "CASE WHEN $1 THEN $2 ELSE $3 END");
    library.kernel("greatest(T, T...) -> T", |call| extreme(call, Ordering::Greater));
    library.kernel("least(T, T...) -> T", |call| extreme(call, Ordering::Less));
    library.rewrite("error(text)", |message, context| context.private("error", message, DataType::Null));
    library.rewrite("arrow_typeof(any)", |value, _| Ok(Typed::text(value[0].ty.to_string())));
    library.refuse("typeof pg_typeof(any)", "DESCRIBE the query");
    library.refuse("arrow_cast arrow_try_cast cast_to_type try_cast_to_type(any...)", "use CAST or TRY_CAST");

    library.private("error", |call| {
        call.map(|message: &str| Err::<bool, _>(Error::data(message)))?;
        Ok(new_null_array(call.output, call.rows))
    });
    library.private("coalesce", |call| {
        (1..call.arguments.len()).try_fold(call.array(0)?, |known, at| match known.logical_null_count() {
            0 => Ok(known),
            _ => Ok(zip(&is_not_null(&known)?, &known, &call.array(at)?)?),
        })
    });
    library
        .private("null_where", |call| Ok(nullif(&call.array(0)?, arrow::array::AsArray::as_boolean(&call.array(1)?))?));
    library.private("only_row", |call| {
        let counts = call.reader::<i64>(1)?;
        if (0..call.rows).any(|row| counts.get(row) > Some(1)) {
            return Err(Error::data("a subquery gives more than one row where one value is needed")
                .hint("use an aggregate, or ORDER BY … LIMIT 1"));
        }
        call.array(0)
    });
    library.private("compare_nested", |call| {
        let [a, b] = [call.array(0)?, call.array(1)?];
        let compare = make_comparator(&a, &b, NULLS_LAST)?;
        let orders = (0..call.rows).map(|row| compare(row, row) as i32).collect();
        Ok(Arc::new(Int32Array::new(orders, NullBuffer::union(a.nulls(), b.nulls()))))
    });
    library.private("like_pattern", |call| call.map(|(pattern, escape): (&str, &str)| like_pattern(pattern, escape)));
}

/// A `CASE`. Each result is computed only for the rows that choose it.
pub(in crate::sql) fn choice(arms: Vec<(Expr, Typed)>, mut otherwise: Typed, context: &Context) -> Result<Typed> {
    let ty = common_type(arms.iter().map(|(_, result)| result).chain([&otherwise]), "CASE")?;
    let mut kept = Vec::new();
    for (test, result) in arms {
        match test.as_literal() {
            Some(ScalarValue::Boolean(Some(true))) => {
                otherwise = result;
                break;
            }
            Some(_) => {}
            None => kept.push((Box::new(test), Box::new(context.cast(result, &ty)?.expr))),
        }
    }
    let otherwise = context.cast(otherwise, &ty)?.expr;
    if kept.is_empty() {
        return Ok(Typed::new(otherwise, ty));
    }
    Ok(Typed::new(Expr::Case(Case::new(None, kept, Some(Box::new(otherwise)))), ty))
}

fn coalesce(arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    /// A CASE names each value twice, which doubles the size at each level of nesting.
    const MOST_PARTS: usize = 64;
    let ty = common_type(&arguments, "coalesce")?;
    let mut values = arguments.into_iter().map(|value| context.cast(value, &ty)).collect::<Result<Vec<_>>>()?;
    let is_small = |value: &Typed| {
        let mut parts = 0;
        value.expr.exists(|_| Ok((parts += 1, parts > MOST_PARTS).1)).is_ok_and(|is_large| !is_large)
    };
    let is_at_hand = |value: &Typed| matches!(value.expr, Expr::Column(_) | Expr::Literal(..));
    let last = values.len() - 1;
    if values[1..].iter().all(is_at_hand)
        || !values[..last].iter().all(|value| is_small(value) && !value.expr.is_volatile())
    {
        return context.private("coalesce", values, ty);
    }
    let otherwise = values.remove(last);
    choice(values.into_iter().map(|value| (value.expr.clone().is_not_null(), value)).collect(), otherwise, context)
}

/// NULLs are passed over.
fn extreme(call: &Call, wanted: Ordering) -> Result<ArrayRef> {
    if *call.output == DataType::Null {
        return call.array(0);
    }
    (1..call.arguments.len()).try_fold(call.array(0)?, |best, at| {
        let other = call.array(at)?;
        let compare = make_comparator(&canonical_array(&other)?, &canonical_array(&best)?, NULLS_LAST)?;
        let wins = |row| Some(other.is_valid(row) && (best.is_null(row) || compare(row, row) == wanted));
        Ok(zip(&(0..call.rows).map(wins).collect::<BooleanArray>(), &other, &best)?)
    })
}

/// Arrow's LIKE always escapes with a backslash, and SQL's has no escape unless it names one.
fn like_pattern(pattern: &str, escape: &str) -> Result<String> {
    if escape.chars().count() > 1 {
        return Err(Error::data("ESCAPE takes one character"));
    }
    let mut converted = String::new();
    let mut characters = pattern.chars();
    while let Some(mut character) = characters.next() {
        let is_escaped = escape.starts_with(character);
        if is_escaped {
            character =
                characters.next().ok_or_else(|| Error::data("a LIKE pattern ends with its escape character"))?;
        }
        if character == '\\' || (is_escaped && matches!(character, '%' | '_')) {
            converted.push('\\');
        }
        converted.push(character);
    }
    Ok(converted)
}
