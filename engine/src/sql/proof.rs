//! Proves what one span of a model needs of each input.
//!
//! The walk starts at the top of the analysed plan with a *demand*: "the rows whose time column is
//! in range R must be right". Each node turns that into a demand on its inputs, or gives up. Rows
//! outside a demand may be wrong or missing, so no node may let them change a row inside it. A scan
//! is proven when the demand that reaches it is on its table's time column. Reading more than is
//! demanded is always safe, so an input that is scanned twice reads the hull of both ranges.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Distinct, Expr, Join, JoinType, LogicalPlan};

use super::lineage::{Below, below, column_index, equalities, plain_column, relate, side_of};
use super::maps::{Map, peel, placement};
use super::scan::InputTable;
use crate::time::{Calendar, Span};

/// The way from a model's span to a range of an input's time.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Route(Vec<Step>);

#[derive(Debug, Clone, PartialEq)]
enum Step {
    Preimage(Map),
    Image(Map),
    /// Takes in the rows that share a window partition with the range.
    Widen(Route),
    /// Crosses a join to rows that only add to the other side's.
    Lookup,
}

impl Route {
    fn back_through(mut self, maps: &[Map]) -> Self {
        self.0.extend(maps.iter().rev().cloned().map(Step::Preimage));
        self
    }

    fn through(mut self, maps: &[Map]) -> Self {
        self.0.extend(maps.iter().cloned().map(Step::Image));
        self
    }

    pub fn follow(&self, span: Span) -> Span {
        self.0.iter().fold(span, |range, step| match step {
            Step::Preimage(map) => map.preimage(range),
            Step::Image(map) => map.image(range),
            Step::Widen(route) => route.follow(range),
            Step::Lookup => range,
        })
    }

    /// The model's time in which rows from this range of the input can appear.
    pub fn reverse(&self, range: Span) -> Span {
        self.0.iter().rev().fold(range, |range, step| match step {
            Step::Preimage(map) => map.image(range),
            Step::Image(map) => map.preimage(range),
            Step::Widen(_) => range,
            Step::Lookup => Span::EMPTY,
        })
    }
}

#[derive(Clone)]
struct Demand {
    /// One column, or the arguments of a `coalesce` of join keys.
    columns: Vec<usize>,
    route: Route,
}

/// A demand, or why there is none.
type Demanded = Result<Demand, &'static str>;

/// For each scan of an input: the input's place among the model's, and its route or why it has none.
pub(super) type Scans = Vec<(usize, Result<Route, &'static str>)>;

pub(super) fn prove(plan: &LogicalPlan, time: Option<usize>, calendar: &Calendar) -> Scans {
    let demand = time.ok_or("the model has no `time` column").map(|column| {
        let place = placement(plan.schema().field(column).data_type(), calendar);
        Demand { columns: vec![column], route: Route::default().back_through(place.as_slice()) }
    });
    let mut scans = Scans::new();
    walk(plan, demand, &[], &mut scans);
    scans
}

/// `filters` are conditions that every row of `plan` must meet to count, such as a WHERE above it.
fn walk(plan: &LogicalPlan, demand: Demanded, filters: &[&Expr], scans: &mut Scans) {
    let _ = plan.apply_subqueries(|subquery| {
        if let LogicalPlan::Subquery(subquery) = subquery {
            walk(&subquery.subquery, Err("a subquery reads it"), &[], scans);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    let inputs = plan.inputs();
    let mut each_input = |demand: Demanded| inputs.iter().for_each(|input| walk(input, demand.clone(), &[], scans));
    match plan {
        LogicalPlan::TableScan(scan) => {
            if let Some(table) = InputTable::of(scan) {
                scans.push((table.index, demand.and_then(|demand| at_scan(table, demand))));
            }
        }
        LogicalPlan::Join(join) => {
            let filters = if join.join_type == JoinType::Inner { filters } else { &[] };
            let sides = demand.map_or_else(|why| [Err(why), Err(why)], |demand| at_join(join, demand, filters));
            inputs.iter().zip(sides).for_each(|(input, demand)| walk(input, demand, filters, scans));
        }
        LogicalPlan::Filter(filter) => walk(&filter.input, demand, &[filters, &[&filter.predicate]].concat(), scans),
        LogicalPlan::Union(_) => each_input(demand),
        LogicalPlan::Limit(_) => each_input(Err("a LIMIT chooses among rows of any time")),
        LogicalPlan::Sort(sort) if sort.fetch.is_some() => each_input(Err("a LIMIT chooses among rows of any time")),
        LogicalPlan::Window(window) => {
            let keys = window.window_expr.iter().map(|expr| match expr.clone().unalias() {
                Expr::WindowFunction(function) => function.params.partition_by,
                _ => Vec::new(),
            });
            let why = "a window is not partitioned by time";
            each_input(
                keys.fold(descend(plan, demand), |demand, keys| widen(&window.input, demand?, &keys).ok_or(why)),
            );
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => each_input(descend(plan, demand).and_then(|demand| {
            widen(&distinct.input, demand, &distinct.on_expr).ok_or("a DISTINCT ON has no time among its keys")
        })),
        LogicalPlan::Projection(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Unnest(_) => each_input(descend(plan, demand)),
        _ => each_input(Err("a recursive or lateral subquery reads it")),
    }
}

/// Restates a demand in the columns of a node's one input.
fn descend(plan: &LogicalPlan, demand: Demanded) -> Demanded {
    let Demand { columns, route } = demand?;
    let schema = plan.inputs()[0].schema().clone();
    let why = match plan {
        LogicalPlan::Aggregate(_) => "the time column is not a plain key of its GROUP BY",
        _ => "the time column is computed in a way that the proof does not follow",
    };
    if let [column] = columns[..]
        && let Below::Expr(expr) = below(plan, column)
    {
        let (inner, maps) = peel(expr, &schema);
        let columns = match inner {
            Expr::ScalarFunction(call) if call.name() == "coalesce" => {
                call.args.iter().map(|arg| plain_column(arg, &schema)).collect()
            }
            _ => column_index(inner, &schema).map(|column| vec![column]),
        };
        return Ok(Demand { columns: columns.ok_or(why)?, route: route.back_through(&maps) });
    }
    let carried = columns.iter().map(|column| match below(plan, *column) {
        Below::Column(column) => Some(column),
        Below::Expr(expr) => plain_column(expr, &schema),
        Below::Unknown => None,
    });
    Ok(Demand { columns: carried.collect::<Option<_>>().ok_or(why)?, route })
}

/// Widens a demand to every row that has the same `keys` as a demanded row.
fn widen(plan: &LogicalPlan, mut demand: Demand, keys: &[Expr]) -> Option<Demand> {
    let [column] = demand.columns[..] else { return None };
    let (to_column, to_key) = keys.iter().find_map(|key| relate(plan, column, key))?;
    let route = Route::default().back_through(&to_column).through(&to_key).back_through(&to_key).through(&to_column);
    demand.route.0.push(Step::Widen(route));
    Some(demand)
}

fn at_join(join: &Join, demand: Demand, filters: &[&Expr]) -> [Demanded; 2] {
    const UNLINKED: &str = "it is not joined on time";
    const OPTIONAL: &str = "the time column comes from a side of an outer join that may have no row";
    let inputs = [&*join.left, &*join.right];
    let pairs = equalities(join, filters);
    let places: Option<Vec<_>> = demand.columns.iter().map(|column| side_of(join, *column)).collect();
    let on = |column: usize, route: Route| Demand { columns: vec![column], route };
    match places.as_deref() {
        Some(&[(side, column)]) => {
            if matches!((join.join_type, side), (JoinType::Full, _) | (JoinType::Left, 1) | (JoinType::Right, 0)) {
                return [Err(OPTIONAL), Err(OPTIONAL)];
            }
            let other = pairs.iter().find_map(|pair| {
                let (to_column, to_key) = relate(inputs[side], column, pair[side])?;
                let (inner, to_other_key) = peel(pair[1 - side], inputs[1 - side].schema());
                let mut route =
                    demand.route.clone().back_through(&to_column).through(&to_key).back_through(&to_other_key);
                route.0.push(Step::Lookup);
                Some(on(column_index(inner, inputs[1 - side].schema())?, route))
            });
            let mut sides = [Ok(on(column, demand.route)), other.ok_or(UNLINKED)];
            sides.rotate_left(side);
            sides
        }
        // In any join on a = b, coalesce(a, b) is the key of whichever rows are there.
        Some(&[(0, left), (1, right)] | &[(1, right), (0, left)])
            if pairs.iter().any(|[a, b]| {
                plain_column(a, inputs[0].schema()) == Some(left) && plain_column(b, inputs[1].schema()) == Some(right)
            }) =>
        {
            [Ok(on(left, demand.route.clone())), Ok(on(right, demand.route))]
        }
        _ => [Err(UNLINKED), Err(UNLINKED)],
    }
}

fn at_scan(table: &InputTable, demand: Demand) -> Result<Route, &'static str> {
    match (table.time, &demand.columns[..]) {
        (None, _) => Err("it has no `time` column"),
        (Some(time), [column]) if time == *column => Ok(demand.route.through(table.placement().as_slice())),
        _ => Err("the model's time does not come from that table's `time` column"),
    }
}
