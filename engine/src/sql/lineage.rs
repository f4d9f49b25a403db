//! Finds out whether two expressions over a plan are functions of one and the same column.

use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Join, JoinType, LogicalPlan, Operator};

use super::maps::{Map, peel};

/// A column of some node below, named by the inputs taken to reach it, and the maps applied since.
struct Origin {
    path: Vec<usize>,
    column: usize,
    maps: Vec<Map>,
}

/// The maps that lead from a shared column to `column` and to `key`.
pub(super) fn relate(plan: &LogicalPlan, column: usize, key: &Expr) -> Option<(Vec<Map>, Vec<Map>)> {
    let of_key = origins_of(plan, key);
    origins(plan, column).into_iter().find_map(|own| {
        let shared = of_key.iter().find(|other| other.path == own.path && other.column == own.column)?;
        // What both went through needs no undoing, which would only widen the range.
        let common = own.maps.iter().zip(&shared.maps).take_while(|(a, b)| a == b).count();
        Some((own.maps[common..].to_vec(), shared.maps[common..].to_vec()))
    })
}

pub(super) fn column_index(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    if let Expr::Column(column) = expr { schema.maybe_index_of_column(column) } else { None }
}

/// The column that `expr` is, with no function around it that changes its value.
pub(super) fn plain_column(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    let (inner, maps) = peel(expr, schema);
    column_index(inner, schema).filter(|_| maps.is_empty())
}

/// Where a column of a node comes from, for the nodes with one input.
pub(super) enum Below<'a> {
    Column(usize),
    Expr(&'a Expr),
    Unknown,
}

pub(super) fn below(plan: &LogicalPlan, column: usize) -> Below<'_> {
    let expr = |found: Option<_>| found.map_or(Below::Unknown, Below::Expr);
    match plan {
        LogicalPlan::Projection(projection) => expr(projection.expr.get(column)),
        LogicalPlan::Aggregate(aggregate)
            if !aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) =>
        {
            expr(aggregate.group_expr.get(column))
        }
        LogicalPlan::Window(window) if column < window.input.schema().fields().len() => Below::Column(column),
        LogicalPlan::Unnest(unnest) => {
            let from = unnest.dependency_indices[column];
            let unnested = unnest.struct_type_columns.contains(&from)
                || unnest.list_type_columns.iter().any(|(list, _)| *list == from);
            if unnested { Below::Unknown } else { Below::Column(from) }
        }
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Extension(_) => Below::Column(column),
        _ => Below::Unknown,
    }
}

/// The side of a join that one of its columns comes from, and its place there.
pub(super) fn side_of(join: &Join, column: usize) -> Option<(usize, usize)> {
    let left = join.left.schema().fields().len();
    match join.join_type {
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => {
            Some(if column < left { (0, column) } else { (1, column - left) })
        }
        JoinType::LeftSemi | JoinType::LeftAnti => Some((0, column)),
        JoinType::RightSemi | JoinType::RightAnti => Some((1, column)),
        JoinType::LeftMark => (column < left).then_some((0, column)),
        JoinType::RightMark => (column < join.right.schema().fields().len()).then_some((1, column)),
    }
}

/// The pairs of a left and a right expression that are equal in every match of a join.
pub(super) fn equalities<'a>(join: &'a Join, also: &[&'a Expr]) -> Vec<[&'a Expr; 2]> {
    let within = |expr: &Expr, side: &LogicalPlan| {
        let columns = expr.column_refs();
        !columns.is_empty() && columns.iter().all(|column| side.schema().has_column(column))
    };
    let conditions = join.filter.iter().chain(also.iter().copied()).flat_map(split_conjunction);
    let stated = conditions.filter_map(|condition| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
            [[&**left, &**right], [&**right, &**left]]
                .into_iter()
                .find(|[a, b]| within(a, &join.left) && within(b, &join.right))
        }
        _ => None,
    });
    join.on.iter().map(|(left, right)| [left, right]).chain(stated).collect()
}

/// Whether a join compares its sides in some other way than by equality.
pub(super) fn has_inequality(join: &Join, also: &[&Expr]) -> bool {
    let uses =
        |expr: &Expr, side: &LogicalPlan| expr.column_refs().iter().any(|column| side.schema().has_column(column));
    let conditions = join.filter.iter().chain(also.iter().copied()).flat_map(split_conjunction);
    let across = conditions.filter(|condition| uses(condition, &join.left) && uses(condition, &join.right));
    join.on.len() + across.count() > equalities(join, also).len()
}

fn origins_of(plan: &LogicalPlan, expr: &Expr) -> Vec<Origin> {
    let (inner, maps) = peel(expr, plan.schema());
    let mut found = column_index(inner, plan.schema()).map_or_else(Vec::new, |column| origins(plan, column));
    found.iter_mut().for_each(|origin| origin.maps.extend(maps.iter().cloned()));
    found
}

fn origins(plan: &LogicalPlan, column: usize) -> Vec<Origin> {
    let inputs = plan.inputs();
    let through = |input: usize, mut found: Vec<Origin>| {
        found.iter_mut().for_each(|origin| origin.path.push(input));
        found
    };
    let found = match (plan, below(plan, column)) {
        (LogicalPlan::Join(join), _) => side_of(join, column).map_or_else(Vec::new, |(side, column)| {
            let mut found = through(side, origins(inputs[side], column));
            let is_own = |pair: &&[&Expr; 2]| plain_column(pair[side], inputs[side].schema()) == Some(column);
            if join.join_type == JoinType::Inner
                && let Some(pair) = equalities(join, &[]).iter().find(is_own)
            {
                found.extend(through(1 - side, origins_of(inputs[1 - side], pair[1 - side])));
            }
            found
        }),
        (_, Below::Column(column)) => through(0, origins(inputs[0], column)),
        (_, Below::Expr(expr)) => through(0, origins_of(inputs[0], expr)),
        (_, Below::Unknown) => Vec::new(),
    };
    if found.is_empty() { vec![Origin { path: Vec::new(), column, maps: Vec::new() }] } else { found }
}
