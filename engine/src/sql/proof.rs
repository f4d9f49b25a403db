//! Proves what one span of a model needs of each input.
//!
//! The walk starts at the top of the analysed plan with a *demand*: "the rows whose time column is
//! in range R must be right". Each node turns that into a demand on its inputs, or gives up. Rows
//! outside a demand may be wrong or missing, so no node may let them change a row inside it. A scan
//! is proven when the demand that reaches it is on its table's time column. Reading more than is
//! demanded is always safe, so an input that is scanned twice reads the hull of both ranges.
//!
//! A window or a limit that may need rows of any time leaves a *gap* in the proof. The demand goes on
//! through it, as the least that a span needs, so that a `reads` that is narrower still can be refused.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, Window};

use super::bind::is_asof_match;
use super::frames::Reach;
use super::lineage::{Below, below, column_index, equalities, has_inequality, plain_column, relate, side_of};
use super::maps::{Map, peel, placement};
use super::scan::InputTable;
use crate::time::{Calendar, Span};

const COMPUTED: &str = "the time column is computed in a way that the proof does not follow";

/// The way from a model's span to a range of an input's time.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Route(Vec<Step>);

#[derive(Debug, Clone, PartialEq)]
enum Step {
    Preimage(Map),
    Image(Map),
    /// Takes in the rows that some window functions need beside those of the range.
    Widen(Vec<Reach>),
    /// Crosses a join to rows that only add to the other side's.
    Lookup,
    /// Crosses a join whose other conditions may need less than the equality that is followed.
    Loose,
}

impl Route {
    pub fn back_through(mut self, maps: &[Map]) -> Self {
        self.0.extend(maps.iter().rev().cloned().map(Step::Preimage));
        self
    }

    pub fn through(mut self, maps: &[Map]) -> Self {
        self.0.extend(maps.iter().cloned().map(Step::Image));
        self
    }

    pub fn then(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }

    pub fn follow(&self, span: Span) -> Span {
        self.0.iter().fold(span, |range, step| match step {
            Step::Preimage(map) => map.preimage(range),
            Step::Image(map) => map.image(range),
            Step::Widen(reaches) => reaches.iter().fold(range, |hull, reach| hull.hull(reach.follow(range))),
            Step::Lookup | Step::Loose => range,
        })
    }

    /// Whether a span needs all of the range that it leads to.
    pub fn is_tight(&self) -> bool {
        !self.0.contains(&Step::Loose)
    }

    /// The model's time in which rows from this range of the input can appear.
    pub fn reverse(&self, range: Span) -> Span {
        self.0.iter().rev().fold(range, |range, step| match step {
            Step::Preimage(map) => map.image(range),
            Step::Image(map) => map.preimage(range),
            Step::Widen(_) | Step::Loose => range,
            Step::Lookup => Span::EMPTY,
        })
    }
}

#[derive(Clone)]
struct Demand {
    /// One column, or the arguments of a `coalesce` of join keys.
    columns: Vec<usize>,
    route: Route,
    /// Why rows beyond the route may be needed too.
    gap: Option<&'static str>,
}

/// A demand, or why there is none.
type Demanded = Result<Demand, &'static str>;

/// What a span needs of one scan of an input.
pub(super) struct Scan {
    /// The input's place among the model's.
    pub input: usize,
    /// What it is known to need.
    pub route: Option<Route>,
    /// Why it may need more. Without a gap, the route is proven to be enough.
    pub gap: Option<&'static str>,
}

pub(super) struct Proof {
    pub scans: Vec<Scan>,
    /// Whether every row takes its time from a row of a partitioned input, along one of the routes.
    pub is_carried: bool,
}

pub(super) fn prove(plan: &LogicalPlan, time: Option<usize>, calendar: &Calendar) -> Proof {
    let demand = time.ok_or("the model has no `time` column").map(|column| {
        let place = placement(plan.schema().field(column).data_type(), calendar);
        Demand { columns: vec![column], route: Route::default().back_through(place.as_slice()), gap: None }
    });
    let mut scans = Vec::new();
    let is_carried = walk(plan, demand, &[], &mut scans);
    Proof { scans, is_carried }
}

/// `filters` are conditions that every row of `plan` must meet to count, such as a WHERE above it.
/// Returns whether the demanded time is carried from partitioned inputs.
fn walk(plan: &LogicalPlan, demand: Demanded, filters: &[&Expr], scans: &mut Vec<Scan>) -> bool {
    const LIMIT: &str = "a LIMIT chooses among rows of any time";
    let _ = plan.apply_subqueries(|subquery| {
        if let LogicalPlan::Subquery(subquery) = subquery {
            walk(&subquery.subquery, Err("a subquery reads it"), &[], scans);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    let inputs = plan.inputs();
    let mut each_input = |demand: Demanded| {
        let carried: Vec<bool> = inputs.iter().map(|input| walk(input, demand.clone(), &[], scans)).collect();
        !carried.is_empty() && !carried.contains(&false)
    };
    match plan {
        LogicalPlan::TableScan(scan) => InputTable::of(scan).is_some_and(|table| {
            let scan = at_scan(table, demand);
            let is_carried = scan.route.is_some() && !table.calendar.is_whole();
            scans.push(scan);
            is_carried
        }),
        LogicalPlan::Join(join) => walk_join(join, demand, filters, scans),
        LogicalPlan::Filter(filter) => walk(&filter.input, demand, &[filters, &[&filter.predicate]].concat(), scans),
        LogicalPlan::Union(_) => each_input(demand),
        LogicalPlan::Limit(_) => each_input(demand.map(|demand| demand.with_gap(LIMIT))),
        LogicalPlan::Sort(sort) if sort.fetch.is_some() => each_input(demand.map(|demand| demand.with_gap(LIMIT))),
        // A left row's match depends on the right rows alone, and the demand does not reach those.
        LogicalPlan::Window(window) if window.window_expr.iter().all(is_asof_match) => {
            each_input(descend(plan, demand))
        }
        LogicalPlan::Window(window) => walk_windows(window, demand, scans),
        LogicalPlan::Projection(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Extension(_)
        | LogicalPlan::Unnest(_) => each_input(descend(plan, demand)),
        _ => each_input(Err("a recursive query reads it")),
    }
}

impl Demand {
    fn column(&self) -> Option<usize> {
        if let [column] = self.columns[..] { Some(column) } else { None }
    }

    fn with_gap(self, why: &'static str) -> Self {
        Self { gap: self.gap.or(Some(why)), ..self }
    }

    /// A reach of `None` has no bound, and leaves a gap.
    fn widened(mut self, reaches: Vec<Option<Reach>>, why: &'static str) -> Self {
        let is_bounded = !reaches.contains(&None);
        self.route.0.push(Step::Widen(reaches.into_iter().flatten().collect()));
        if is_bounded { self } else { self.with_gap(why) }
    }
}

/// The windows of one SELECT are stacked, but do not read each other, so their reaches do not add up.
fn walk_windows(window: &Window, demand: Demanded, scans: &mut Vec<Scan>) -> bool {
    let mut functions: Vec<&Expr> = window.window_expr.iter().collect();
    let mut input = &*window.input;
    while let LogicalPlan::Window(lower) = input
        && functions.iter().flat_map(|expr| expr.column_refs()).all(|column| lower.input.schema().has_column(column))
    {
        functions.extend(&lower.window_expr);
        input = &lower.input;
    }
    let demand = demand.and_then(|demand| {
        if demand.columns.iter().any(|column| *column >= input.schema().fields().len()) {
            return Err(COMPUTED);
        }
        let reach = |expr: &Expr| match expr.clone().unalias() {
            Expr::WindowFunction(function) => Reach::of_window(input, demand.column()?, &function),
            _ => None,
        };
        let reaches = functions.into_iter().map(reach).collect();
        Ok(demand.widened(reaches, "a window is not partitioned by time"))
    });
    walk(input, demand, &[], scans)
}

/// Restates a demand in the columns of a node's one input.
fn descend(plan: &LogicalPlan, demand: Demanded) -> Demanded {
    let Demand { columns, route, gap } = demand?;
    let schema = plan.inputs()[0].schema().clone();
    let why = match plan {
        LogicalPlan::Aggregate(_) => "the time column is not a plain key of its GROUP BY",
        _ => COMPUTED,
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
        return Ok(Demand { columns: columns.ok_or(why)?, route: route.back_through(&maps), gap });
    }
    let carried = columns.iter().map(|column| match below(plan, *column) {
        Below::Column(column) => Some(column),
        Below::Expr(expr) => plain_column(expr, &schema),
        Below::Unknown => None,
    });
    Ok(Demand { columns: carried.collect::<Option<_>>().ok_or(why)?, route, gap })
}

fn walk_join(join: &Join, demand: Demanded, filters: &[&Expr], scans: &mut Vec<Scan>) -> bool {
    const UNLINKED: &str = "it is not joined on time";
    const OPTIONAL: &str = "the time column comes from a side of an outer join that may have no row";
    let inputs = [&*join.left, &*join.right];
    let filters = if join.join_type == JoinType::Inner { filters } else { &[] };
    let mut walk_side = |side: usize, demand: Demanded| walk(inputs[side], demand, filters, scans);
    let demand = match demand {
        Ok(demand) => demand,
        Err(why) => return walk_side(0, Err(why)) & walk_side(1, Err(why)),
    };
    let pairs = equalities(join, filters);
    let places: Option<Vec<_>> = demand.columns.iter().map(|column| side_of(join, *column)).collect();
    let on = |column: usize, route: &Route| Demand { columns: vec![column], route: route.clone(), gap: demand.gap };
    match places.as_deref() {
        Some(&[(side, column)]) => {
            if matches!((join.join_type, side), (JoinType::Full, _) | (JoinType::Left, 1) | (JoinType::Right, 0)) {
                return walk_side(0, Err(OPTIONAL)) & walk_side(1, Err(OPTIONAL));
            }
            let is_carried = walk_side(side, Ok(on(column, &demand.route)));
            let mut links = pairs.iter().filter_map(|pair| {
                let (to_column, to_key) = relate(inputs[side], column, pair[side])?;
                let (inner, to_other_key) = peel(pair[1 - side], inputs[1 - side].schema());
                let mut route =
                    demand.route.clone().back_through(&to_column).through(&to_key).back_through(&to_other_key);
                // Beside a calendar, it is the other side that tells in which time there are matches.
                route.0.extend(is_carried.then_some(Step::Lookup));
                Some(on(column_index(inner, inputs[1 - side].schema())?, &route))
            });
            let other = links.next().map(|mut other| {
                let is_loose = links.next().is_some() || has_inequality(join, filters);
                other.route.0.extend(is_loose.then_some(Step::Loose));
                other
            });
            walk_side(1 - side, other.ok_or(UNLINKED));
            is_carried
        }
        // In any join on a = b, coalesce(a, b) is the key of whichever rows are there.
        Some(&[(0, left), (1, right)] | &[(1, right), (0, left)])
            if pairs.iter().any(|[a, b]| {
                plain_column(a, inputs[0].schema()) == Some(left) && plain_column(b, inputs[1].schema()) == Some(right)
            }) =>
        {
            walk_side(0, Ok(on(left, &demand.route))) & walk_side(1, Ok(on(right, &demand.route)))
        }
        _ => walk_side(0, Err(UNLINKED)) & walk_side(1, Err(UNLINKED)),
    }
}

fn at_scan(table: &InputTable, demand: Demanded) -> Scan {
    let demand = demand.and_then(|demand| match table.time {
        None => Err("it has no `time` column"),
        time if time == demand.column() => Ok(demand),
        _ => Err("the model's time does not come from that table's `time` column"),
    });
    let input = table.index;
    match demand {
        Ok(Demand { route, gap, .. }) => Scan { input, route: Some(route.through(table.placement().as_slice())), gap },
        Err(why) => Scan { input, route: None, gap: Some(why) },
    }
}
