//! Tells whether a query means the same over two lists of input columns.
//!
//! Digests ignore the order of columns, and columns of NULLs. SQL does not: `*` in a union, `GROUP BY 2`
//! and a natural join all change their meaning with them. So a plan is reduced to hashes of where its
//! rows and each of its columns come from, which name input columns by their names and types only.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use super::lineage::{Below, below, side_of};
use super::{InputTable, Query};
use crate::values::{find_column, same_name};

/// Where a column's values come from. `None` is a column of NULLs.
type Value = Option<u64>;

struct Wiring {
    /// What decides which rows there are.
    rows: u64,
    columns: Vec<Value>,
}

/// Whether two plans of one statement give the same rows, if each input column that only one of them has is NULL.
pub(super) fn is_same(first: &Query, second: &Query) -> bool {
    let of_first = wire(&first.analysed, &second.session.inputs);
    let of_second = wire(&second.analysed, &first.session.inputs);
    let value = |query: &Query, wiring: &Wiring, name: &str| {
        wiring.columns[query.names.iter().position(|own| same_name(own, name))?]
    };
    let mut names = first.names.iter().chain(&second.names);
    of_first.rows == of_second.rows
        && names.all(|name| value(first, &of_first, name) == value(second, &of_second, name))
}

fn hash(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// `others` are the inputs as the other plan has them.
fn wire(plan: &LogicalPlan, others: &[InputTable]) -> Wiring {
    let width = plan.schema().fields().len();
    if let LogicalPlan::TableScan(scan) = plan
        && let Some(table) = InputTable::of(scan)
    {
        let value = |at: usize| {
            let column = &table.columns[scan.projection.as_ref().map_or(at, |projection| projection[at])];
            find_column(&others[table.index].columns, &column.name)?;
            Some(hash((table.index, column.name.to_lowercase(), column.ty.to_string())))
        };
        return Wiring { rows: hash(table.index), columns: (0..width).map(value).collect() };
    }
    let inputs: Vec<Wiring> = plan.inputs().into_iter().map(|input| wire(input, others)).collect();
    let node = Node { plan, inputs, others };
    let rows = node.rows();
    let mut computed = 0;
    let column = |at: usize| {
        node.carried(at).unwrap_or_else(|| {
            computed += 1;
            Some(hash((rows, computed)))
        })
    };
    Wiring { rows, columns: (0..width).map(column).collect() }
}

struct Node<'a> {
    plan: &'a LogicalPlan,
    inputs: Vec<Wiring>,
    others: &'a [InputTable],
}

impl Node<'_> {
    fn rows(&self) -> u64 {
        let below: Vec<u64> = self.inputs.iter().map(|input| input.rows).collect();
        let expressions = || self.plan.expressions().iter().map(|expr| self.value(expr)).collect::<Vec<_>>();
        let own = match self.plan {
            LogicalPlan::Projection(_) | LogicalPlan::Extension(_) => return below[0],
            // A key that is always NULL splits no group.
            LogicalPlan::Aggregate(aggregate) => {
                hash((aggregate.group_expr.is_empty(), Vec::from_iter(expressions().into_iter().flatten())))
            }
            LogicalPlan::Filter(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Join(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Unnest(_) => hash(expressions()),
            _ => hash((expressions(), Vec::from_iter(self.inputs.iter().map(|input| &input.columns)))),
        };
        hash((discriminant(self.plan), below, own))
    }

    /// The value of a column that is an input's, or an expression over those.
    fn carried(&self, column: usize) -> Option<Value> {
        match (self.plan, below(self.plan, column)) {
            (LogicalPlan::Join(join), _) => side_of(join, column).map(|(side, column)| self.input(side, column)),
            (LogicalPlan::Union(_), _) => {
                let branches: Vec<Value> = self.inputs.iter().map(|input| input.columns[column]).collect();
                Some(branches.iter().any(Option::is_some).then(|| hash(&branches)))
            }
            (_, Below::Column(column)) => Some(self.input(0, column)),
            (_, Below::Expr(expr)) => Some(self.value(expr)),
            (_, Below::Unknown) => None,
        }
    }

    fn input(&self, side: usize, column: usize) -> Value {
        let value = self.inputs[side].columns[column];
        // Both sides of a join may be the same table.
        if self.inputs.len() > 1 { value.map(|value| hash((side, value))) } else { value }
    }

    fn value(&self, expr: &Expr) -> Value {
        match expr {
            Expr::Alias(alias) => self.value(&alias.expr),
            Expr::Cast(cast) => Some(hash((self.value(&cast.expr)?, cast.field.data_type()))),
            Expr::Literal(value, _) if value.is_null() => None,
            Expr::Column(column) => {
                let mut inputs = self.plan.inputs().into_iter().enumerate();
                let found =
                    inputs.find_map(|(side, input)| Some((side, input.schema().maybe_index_of_column(column)?)));
                found.map_or_else(|| Some(hash(column)), |(side, at)| self.input(side, at))
            }
            _ => Some(self.computed(expr)),
        }
    }

    fn computed(&self, expr: &Expr) -> u64 {
        let mut parts = Vec::new();
        let outline = expr.clone().map_children(|child| {
            parts.push(self.value(&child));
            Ok(Transformed::yes(lit(0)))
        });
        let subquery = match expr {
            Expr::ScalarSubquery(subquery) => Some(subquery),
            Expr::Exists(exists) => Some(&exists.subquery),
            Expr::InSubquery(within) => Some(&within.subquery),
            Expr::SetComparison(comparison) => Some(&comparison.subquery),
            _ => None,
        };
        let subquery = subquery.map(|subquery| wire(&subquery.subquery, self.others));
        let outline = outline.map_or_else(|_| expr.to_string(), |outline| outline.data.to_string());
        hash((outline, parts, subquery.map(|wiring| (wiring.rows, wiring.columns))))
    }
}
