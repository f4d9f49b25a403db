//! Finds the cheapest tree for a run of inner joins, by working out the best for every set of its tables.

use std::collections::HashSet;

use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::estimate::{Size, share, size};
use super::{JoinOrder, can_fail, gives, joined, project};

/// The search takes 3^n steps. In a longer run, the last joins stay as they are written.
const MOST_TABLES: usize = 10;
/// What a row costs, beside one that is looked up.
const BUILDING: f64 = 4.0;
const GIVING: f64 = 2.0;

/// A bit for each table.
type Set = usize;

#[derive(Default)]
pub(super) struct InnerJoins {
    pub tables: Vec<LogicalPlan>,
    equalities: Vec<(Expr, Expr)>,
    filters: Vec<Expr>,
}

/// Keys that are all equal in the result, each with its table, and a bound on their distinct values.
struct Class<'a> {
    keys: Vec<(&'a Expr, Set)>,
    tables: Set,
    distinct: f64,
}

#[derive(Clone, Copy)]
struct Best {
    size: Size,
    cost: f64,
    /// The tables on the left of its last join.
    built: Set,
}

struct Search<'a> {
    tables: Vec<LogicalPlan>,
    equalities: Vec<[(&'a Expr, Set); 2]>,
    filters: Vec<(&'a Expr, Set)>,
    classes: Vec<Class<'a>>,
    /// By set.
    best: Vec<Option<Best>>,
}

impl InnerJoins {
    pub fn gather(plan: &LogicalPlan) -> Option<Self> {
        let mut joins = Self::default();
        joins.add(plan);
        // A table's columns may have been hidden from another of the same name.
        let mut names = HashSet::new();
        let mut columns = joins.tables.iter().flat_map(|table| table.schema().columns());
        ((2..=MOST_TABLES).contains(&joins.tables.len()) && columns.all(|column| names.insert(column))).then_some(joins)
    }

    fn add(&mut self, plan: &LogicalPlan) {
        let only_picks = |exprs: &[Expr]| exprs.iter().all(|expr| matches!(expr, Expr::Column(_)));
        match plan {
            LogicalPlan::Projection(picked)
                if only_picks(&picked.expr)
                    && matches!(*picked.input, LogicalPlan::Join(_))
                    && is_movable(&picked.input) =>
            {
                self.add(&picked.input)
            }
            LogicalPlan::Join(join) if is_movable(plan) => {
                self.add(&join.left);
                self.add(&join.right);
                self.equalities.extend(join.on.iter().cloned());
                self.filters.extend(join.filter.iter().flat_map(split_conjunction).cloned());
            }
            table => self.tables.push(table.clone()),
        }
    }

    /// With the columns of `written`. `None` if the joins have to stay as they are.
    pub fn order(&self, written: &LogicalPlan, order: &JoinOrder) -> Option<LogicalPlan> {
        let tables_of = |expr: &Expr| {
            let table = |column| self.tables.iter().position(|table| gives(table, column));
            expr.column_refs().into_iter().try_fold(0, |set, column| Some(set | 1 << table(column)?))
        };
        let key = |key| Some((key, tables_of(key).filter(|set: &Set| set.is_power_of_two())?));
        let equalities: Vec<_> =
            self.equalities.iter().map(|(a, b)| Some([key(a)?, key(b)?])).collect::<Option<_>>()?;
        let filters: Vec<_> =
            self.filters.iter().map(|filter| Some((filter, tables_of(filter)?))).collect::<Option<_>>()?;
        if filters.iter().any(|(_, set)| set.count_ones() < 2) {
            return None;
        }
        let tables: Vec<_> = self.tables.iter().map(|table| order.order(table.clone()).ok()).collect::<Option<_>>()?;
        let sizes: Vec<_> = tables.iter().map(|table| size(table, order.feeds)).collect();
        let mut search =
            Search { classes: classes(&equalities, &sizes), tables, equalities, filters, best: Vec::new() };
        let (all, wanted) = ((1 << sizes.len()) - 1, written.schema().columns());
        // Products of unrelated tables are a last resort.
        for allows_products in [false, true] {
            if search.best.get(all).copied().flatten().is_none() {
                search.fill(&sizes, allows_products);
            }
        }
        project(search.tree(all, &wanted, order)?, wanted).ok()
    }
}

fn is_movable(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Join(join) = plan else { return false };
    join.join_type == JoinType::Inner && join.null_equality == NullEquality::NullEqualsNothing && !can_fail(join)
}

fn classes<'a>(equalities: &[[(&'a Expr, Set); 2]], sizes: &[Size]) -> Vec<Class<'a>> {
    let mut classes: Vec<Vec<_>> = Vec::new();
    for pair in equalities {
        let touched = classes.extract_if(.., |class| pair.iter().any(|key| class.contains(key)));
        let merged = touched.flatten().chain(*pair).collect();
        classes.push(merged);
    }
    let class = |keys: Vec<(&'a Expr, Set)>| Class {
        tables: keys.iter().fold(0, |set, (_, table)| set | table),
        distinct: keys.iter().map(|(_, table)| sizes[table.ilog2() as usize].keys).fold(f64::MAX, f64::min),
        keys,
    };
    classes.into_iter().map(class).collect()
}

/// Whether a condition on these tables belongs to the join of `left` and `right`.
fn meets(tables: Set, left: Set, right: Set) -> bool {
    tables & !(left | right) == 0 && tables & left != 0 && tables & right != 0
}

impl Search<'_> {
    fn linking(&self, left: Set, right: Set) -> impl Iterator<Item = &Class<'_>> {
        self.classes.iter().filter(move |class| class.tables & left != 0 && class.tables & right != 0)
    }

    fn filters_of(&self, left: Set, right: Set) -> impl Iterator<Item = &Expr> {
        self.filters.iter().filter(move |(_, tables)| meets(*tables, left, right)).map(|(filter, _)| *filter)
    }

    fn fill(&mut self, sizes: &[Size], allows_products: bool) {
        self.best = vec![None; 1 << sizes.len()];
        for (at, size) in sizes.iter().enumerate() {
            self.best[1 << at] = Some(Best { size: *size, cost: 0.0, built: 0 });
        }
        for set in (1..self.best.len()).filter(|set| !set.is_power_of_two()) {
            let subsets = std::iter::successors(Some(set), |subset| Some((subset - 1) & set).filter(|next| *next > 0));
            let join = |built: Set| {
                let (left, right) = (self.best[built]?, self.best[set ^ built]?);
                let distinct = self.linking(built, set ^ built).map(|class| class.distinct).reduce(|a, b| a * b);
                let size = left.size.joined(right.size, distinct.or(allows_products.then_some(1.0))?);
                let cost = left.cost + right.cost + BUILDING * left.size.rows + right.size.rows;
                Some(Best { size: size.times(self.filters_of(built, set ^ built).map(share).product()), cost, built })
            };
            // The largest guess counts, or the search would seek out those that are too small.
            let better = |a: Best, b: Best| Best {
                size: if a.size.rows > b.size.rows { a.size } else { b.size },
                ..if a.cost < b.cost { a } else { b }
            };
            let best = subsets.filter_map(join).reduce(better);
            self.best[set] = best.map(|best| Best { cost: best.cost + GIVING * best.size.rows, ..best });
        }
    }

    /// The best plan for a set, with only the columns that are `wanted` above it.
    fn tree(&self, set: Set, wanted: &[Column], order: &JoinOrder) -> Option<LogicalPlan> {
        if set.is_power_of_two() {
            return Some(self.tables[set.ilog2() as usize].clone());
        }
        let (left, right) = self.best[set].map(|best| (best.built, set ^ best.built))?;
        order.count(self.best[left]?.size.rows, self.best[right]?.size.rows);
        let mut on = Vec::new();
        for class in self.linking(left, right) {
            // If a = b and b = c, then a and c can be joined without b, and any one pair stands for all.
            let within = |side: Set| class.keys.iter().copied().find(|(_, table)| table & side != 0);
            on.push([within(left)?, within(right)?]);
            // Unless a table has two keys in the class, which nothing has made equal yet.
            if class.keys.iter().any(|a| class.keys.iter().any(|b| a.1 == b.1 && a.0 != b.0)) {
                let written =
                    self.equalities.iter().filter(|[a, b]| class.keys.contains(a) && meets(a.1 | b.1, left, right));
                on.extend(written.map(|[a, b]| if a.1 & left != 0 { [*a, *b] } else { [*b, *a] }));
            }
        }
        let on: Vec<_> = on.into_iter().map(|[(a, _), (b, _)]| (a.clone(), b.clone())).collect();
        let filter = conjunction(self.filters_of(left, right).cloned());
        let used = on.iter().flat_map(|(a, b)| [a, b]).chain(&filter).flat_map(Expr::column_refs);
        let needed: Vec<_> = used.chain(wanted).cloned().collect();
        let sides = [self.tree(left, &needed, order)?.into(), self.tree(right, &needed, order)?.into()];
        let join = joined(sides, on, filter, JoinType::Inner, NullEquality::NullEqualsNothing).ok()?;
        let kept = join.schema().columns().into_iter().filter(|column| wanted.contains(column)).collect();
        project(join, kept).ok()
    }
}
