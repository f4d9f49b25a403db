//! Calls of aggregates, over groups or over window frames.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Expr, SortExpr, cast};

use super::grouping::Aggregation;
use super::scope::Deferred;
use super::window::Over;
use super::{Binder, unsupported};
use crate::error::{Error, Result};
use crate::sql::keys::comparable;
use crate::sql::library::{Grouping, Part};
use crate::sql::typed::Typed;
use crate::sql::types;

/// What a call has beside its arguments.
#[derive(Default)]
pub(super) struct Modifiers {
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    pub order_by: Vec<SortExpr>,
    pub is_descending: bool,
    pub over: Option<Over>,
}

struct Call<'b, 'a> {
    binder: &'b mut Binder<'a>,
    modifiers: Modifiers,
}

impl Binder<'_> {
    pub(super) fn aggregate(&mut self, name: &str, arguments: Vec<Typed>, mut modifiers: Modifiers) -> Result<Typed> {
        modifiers.filter = modifiers.filter.into_iter().chain(self.scope.pivot_filter.clone()).reduce(Expr::and);
        let context = self.context;
        context.aggregate(name, arguments, &mut Call { binder: self, modifiers })
    }

    pub(super) fn plain_aggregate(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let context = self.context;
        context.aggregate(name, arguments, &mut Call { binder: self, modifiers: Modifiers::default() })
    }

    /// What a node of DataFusion's gives, in the type that SQL has for it.
    pub(super) fn conform(&self, value: Typed, arguments: &[Typed]) -> Typed {
        let is_known = |argument: &Typed| argument.ty == value.ty || types::list_of(argument.ty.clone()) == value.ty;
        match types::canonical(&value.ty, self.context.zone) {
            ty if ty == value.ty || arguments.iter().any(is_known) => value,
            ty => Typed::new(cast(value.expr, ty.clone()), ty),
        }
    }
}

impl Grouping for Call<'_, '_> {
    fn add(&mut self, mut part: Part) -> Result<Typed> {
        let Self { binder, modifiers } = self;
        part.is_distinct |= modifiers.is_distinct;
        part.filter = part.filter.into_iter().chain(modifiers.filter.clone()).reduce(Expr::and);
        part.order_by.extend(modifiers.order_by.iter().cloned());
        if let Some(caller) = &mut binder.grouping {
            return caller.add(part);
        }
        let Part { function, arguments, filter, mut order_by, is_distinct } = part;
        if function.order_sensitivity().is_insensitive() || function.name() == "count" {
            order_by.clear();
        }
        let fields: Vec<_> = arguments.iter().map(|argument| field(argument.ty.clone())).collect();
        let taken = fields_with_udf(&fields, &*function).map_err(|_| {
            let given: Vec<_> = arguments.iter().map(|argument| types::name(&argument.ty)).collect();
            Error::data(format!("{}() does not take ({})", function.name(), given.join(", ")))
        })?;
        let output = function.return_field(&taken)?.data_type().clone();
        // Equal intervals count once, and their normal form would respell them.
        let has_interval =
            |ty: &DataType| types::replaced(ty, &|ty| (*ty == types::INTERVAL).then_some(DataType::Null)) != *ty;
        if is_distinct && has_interval(&types::canonical(&output, binder.context.zone)) {
            return Err(unsupported("DISTINCT in an aggregate of intervals", "use SELECT DISTINCT in a subquery"));
        }
        let mut exprs = Vec::new();
        for (argument, field) in arguments.iter().cloned().zip(&taken) {
            let argument = if is_distinct { comparable(argument, binder.context)? } else { argument };
            exprs.push(convert(argument, field.data_type(), binder)?);
        }
        let column = match &modifiers.over {
            Some(_) if !order_by.is_empty() => {
                return Err(unsupported("ORDER BY inside a window's aggregate", "put the order in OVER (…)"));
            }
            Some(over) => binder.window_aggregate(function, exprs, filter, is_distinct, over, output)?,
            None => {
                let label = function.name().to_owned();
                let call =
                    AggregateFunction::new_udf(function, exprs, is_distinct, filter.map(Box::new), order_by, None);
                let mut aggregation = Aggregation(call);
                let inputs: Vec<_> = aggregation.inputs().map(|input| input.clone()).collect();
                if inputs.iter().any(Expr::contains_outer) && !inputs.iter().any(Expr::any_column_refs) {
                    return Err(unsupported(
                        "an aggregate of an outer query's columns alone",
                        "compute it in the outer query",
                    ));
                }
                binder.defer(&label, Deferred::Aggregate(aggregation), output)
            }
        };
        Ok(binder.conform(column, &arguments))
    }

    fn is_descending(&self) -> bool {
        self.modifiers.is_descending || self.binder.grouping.as_ref().is_some_and(|caller| caller.is_descending())
    }
}

fn field(ty: DataType) -> FieldRef {
    Arc::new(Field::new("", ty, true))
}

/// To a type that the aggregate asks for, which need not be one of SQL's.
fn convert(argument: Typed, ty: &DataType, binder: &Binder) -> Result<Expr> {
    Ok(match types::canonical(ty, binder.context.zone) {
        _ if argument.ty == *ty => argument.expr,
        canonical if canonical == *ty => binder.context.cast(argument, ty)?.expr,
        _ if argument.constant().is_some() => {
            binder.context.fold(Typed::new(cast(argument.expr, ty.clone()), ty.clone())).expr
        }
        _ => cast(argument.expr, ty.clone()),
    })
}
