//! Turns a syntax tree into a plan that DataFusion can optimise and run, by DuckDB's rules for names and types.
//!
//! Two habits keep DataFusion's own meanings out. Every column gets a name that is unique in the statement, such as
//! `amount#3`, so nothing later can take one column for another. And every expression is given its casts here, so the
//! plan needs no coercion. Syntax that DataFusion lacks is said with joins, groupings and windows.
//!
//! A `SELECT` is bound in two steps. Its expressions are bound first, against a [`scope::Scope`], in which each
//! aggregate, window, `unnest` and subquery leaves a column that is still to be computed. Then the plan is built
//! clause by clause, and each clause computes the columns that it needs.

mod aggregates;
mod asof;
mod calls;
mod conditions;
mod decorrelate;
mod domain;
mod expr;
mod from;
mod grouping;
mod join;
mod literals;
mod pivot;
mod plans;
mod query;
mod scope;
mod select;
mod sets;
mod stars;
mod subquery;
mod table_functions;
mod type_names;
mod window;
mod window_functions;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef};
pub(super) use asof::is_asof_match;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use query::Cte;
use scope::{Named, Relation, Scope};

use super::InputTable;
use super::library::{Context, Grouping};
use super::syntax::parse_expression;
use super::typed::Typed;
use super::types;
use crate::error::{Error, Result};

/// Each use of a `WITH` is bound anew, so a short statement can stand for a vast plan.
const MAX_COLUMNS: usize = 500_000;

/// Runs a plan at once, for a `PIVOT` whose columns depend on the rows.
type Runner<'a> = &'a dyn Fn(LogicalPlan) -> Result<Vec<RecordBatch>>;

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Showing(Runner<'a>),
    /// Every stored time is an instant.
    Storing,
}

struct Binder<'a> {
    context: &'a Context<'a>,
    tables: &'a [InputTable],
    runner: Option<Runner<'a>>,
    /// The definitions in reach, the nearest last.
    ctes: Vec<Cte>,
    /// What is being bound, and the queries around it.
    scope: Scope,
    outer: Vec<Scope>,
    /// For the SQL of a library function: its arguments, and the groups of an aggregate.
    parameters: Vec<Typed>,
    grouping: Option<&'a mut dyn Grouping>,
    /// How many columns have been named.
    columns: Cell<usize>,
    types: RefCell<HashMap<Column, DataType>>,
}

/// The plan, and the names of its columns in their own spelling.
pub(super) fn bind(
    query: &ast::Query,
    tables: &[InputTable],
    purpose: Purpose,
    context: &Context,
) -> Result<(LogicalPlan, Vec<String>)> {
    let mut binder = Binder::new(context, tables);
    if let Purpose::Showing(runner) = purpose {
        binder.runner = Some(runner);
    }
    let Relation { plan, columns } = binder.query(query)?;
    let as_instant = |ty: &DataType| (*ty == types::TIMESTAMP).then(|| types::timestamptz(context.zone));
    let result = |column: &Named| match purpose {
        Purpose::Showing(_) => Ok(column.value.clone()),
        Purpose::Storing => context.cast(column.value.clone(), &types::replaced(&column.value.ty, &as_instant)),
    };
    let values: Vec<_> = columns.iter().map(result).collect::<Result<_>>()?;
    let is_as_is =
        plan.schema().columns().into_iter().map(Expr::Column).eq(values.iter().map(|value| value.expr.clone()));
    let plan = if is_as_is { plan } else { binder.rename(plan, &values)?.0 };
    Ok((plan, columns.into_iter().map(|column| column.name).collect()))
}

/// Binds the SQL that defines a library function.
pub(super) fn expand(
    sql: &str,
    arguments: Vec<Typed>,
    context: &Context,
    grouping: Option<&mut dyn Grouping>,
) -> Result<Typed> {
    let mut binder = Binder::new(context, &[]);
    binder.parameters = arguments;
    binder.grouping = grouping.map(|grouping| grouping as _);
    let value = binder.expr(&parse_expression(sql)?)?;
    Ok(Typed::new(value.expr, value.ty))
}

impl<'a> Binder<'a> {
    fn new(context: &'a Context<'a>, tables: &'a [InputTable]) -> Self {
        Self {
            context,
            tables,
            runner: None,
            ctes: Vec::new(),
            scope: Scope::default(),
            outer: Vec::new(),
            parameters: Vec::new(),
            grouping: None,
            columns: Cell::new(0),
            types: RefCell::default(),
        }
    }

    /// A column that nothing else in the statement is called. The label is for readers of `EXPLAIN`.
    fn fresh(&self, label: &str) -> Column {
        let label: String = label.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '_').take(32).collect();
        Column::new_unqualified(format!("{}#{}", label.to_ascii_lowercase(), self.number()))
    }

    fn number(&self) -> usize {
        self.columns.update(|count| count + 1);
        self.columns.get()
    }

    /// For a plan that is about to be copied, so that the copies agree.
    fn shared(&self, plan: LogicalPlan, id: usize) -> Result<LogicalPlan> {
        if self.is_in_recursion() || !subquery::outer_references(&plan)?.is_empty() {
            return Ok(plan);
        }
        Ok(super::shared::share(plan, id)?)
    }

    /// A column as a value. Its type is kept for the subqueries that may refer to it.
    fn typed(&self, column: Column, ty: DataType) -> Typed {
        self.types.borrow_mut().insert(column.clone(), ty.clone());
        Typed::new(Expr::Column(column), ty)
    }

    fn field_of(&self, column: &Column) -> Result<FieldRef> {
        let ty = self.types.borrow().get(column).cloned();
        Ok(Arc::new(Field::new(
            &column.name,
            ty.ok_or_else(|| Error::internal(format!("{column} has no type")))?,
            true,
        )))
    }

    fn check_size(&self) -> Result<()> {
        if self.columns.get() <= MAX_COLUMNS {
            return Ok(());
        }
        Err(Error::data(format!("the query has more than {MAX_COLUMNS} columns once each WITH is written out"))
            .hint("store a part of it as a model"))
    }
}

fn unsupported(what: impl std::fmt::Display, hint: &str) -> Error {
    Error::data(format!("{what} is not supported")).hint(hint)
}

fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!(a.is_ascii() && b.is_ascii()) && a.to_lowercase() == b.to_lowercase())
}

/// The last part of a name such as `schema.table`.
fn last_part(name: &ast::ObjectName) -> &str {
    name.0.last().and_then(|part| part.as_ident()).map_or("", |ident| &ident.value)
}
