//! A query around its body: `WITH`, `ORDER BY` and `LIMIT`.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Limit, LogicalPlan, RecursiveQuery, TableScanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier};

use super::scope::{Named, Relation};
use super::{Binder, last_part, same_name, unsupported};
use crate::error::{Error, Result};
use crate::sql::typed::Typed;

/// More than any table has, and few enough that DataFusion can add several such counts.
pub(super) const MOST_ROWS: i64 = 1 << 48;

#[derive(Clone)]
pub(super) struct Cte {
    definition: Rc<ast::Cte>,
    is_recursive: bool,
    /// If it is named more than once: what its uses share their rows by.
    id: Option<usize>,
    /// How many scopes were around its definition.
    depth: usize,
    /// Within its own recursive term: the name of the last round's rows, and their columns.
    work_table: Option<(String, Vec<Named>)>,
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> Result<Relation> {
        self.check_size()?;
        if !query.locks.is_empty() || query.for_clause.is_some() {
            return Err(unsupported("FOR after a query", "leave it out"));
        }
        let defined = self.ctes.len();
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
            let id = (mentions(query, &cte.alias.name.value) > 1).then(|| self.number());
            self.ctes.push(Cte {
                id,
                definition: cte.clone().into(),
                is_recursive,
                depth: self.outer.len(),
                work_table: None,
            });
        }
        let relation = match &*query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_ref()),
            body => self.set_expr(body).and_then(|relation| self.sorted(relation, query.order_by.as_ref())),
        };
        let relation = relation.and_then(|relation| self.limited(relation, query));
        self.ctes.truncate(defined);
        relation
    }

    fn limited(&mut self, relation: Relation, query: &ast::Query) -> Result<Relation> {
        let (limit, offset) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (limit.as_ref(), offset.as_ref().map(|at| &at.value))
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            None => (None, None),
        };
        let skip = self.row_count(offset)?;
        let fetch = match &query.fetch {
            Some(fetch) if fetch.with_ties || fetch.percent => {
                return Err(unsupported("FETCH with TIES or PERCENT", "use QUALIFY rank() OVER (ORDER BY …) <= n"));
            }
            Some(ast::Fetch { quantity: None, .. }) => Some(1),
            Some(fetch) => self.row_count(fetch.quantity.as_ref())?,
            None => self.row_count(limit)?,
        };
        Ok(Relation { plan: limit_rows(relation.plan, skip, fetch), ..relation })
    }

    fn row_count(&mut self, count: Option<&ast::Expr>) -> Result<Option<i64>> {
        let Some(count) = count else { return Ok(None) };
        let count = self.within(Vec::new(), |binder| binder.expr(count))?;
        match self.context.cast(count, &DataType::Int64)?.constant() {
            Some(ScalarValue::Int64(count @ (None | Some(0..)))) => Ok(count.map(|count| count.min(MOST_ROWS))),
            _ => Err(Error::data("LIMIT and OFFSET take a constant that is not negative")
                .hint("for a computed one, use QUALIFY row_number() OVER (ORDER BY …) <= n")),
        }
    }

    /// The rows of the `WITH` of this name, if there is one.
    pub(super) fn cte(&mut self, name: &str) -> Result<Option<Relation>> {
        let Some(at) = self.ctes.iter().rposition(|cte| same_name(&cte.definition.alias.name.value, name)) else {
            return Ok(None);
        };
        let cte = self.ctes[at].clone();
        if let Some((name, columns)) = &cte.work_table {
            return self.work_table(name, columns).map(Some);
        }
        // It sees the names that were in reach where it was defined.
        let later = self.ctes.split_off(at);
        self.outer.push(std::mem::take(&mut self.scope));
        let mut inner = self.outer.split_off(cte.depth + 1);
        self.scope = self.outer.pop().unwrap_or_default();
        let relation = self.definition(&cte);
        self.outer.push(std::mem::take(&mut self.scope));
        self.outer.append(&mut inner);
        self.scope = self.outer.pop().unwrap_or_default();
        self.ctes.extend(later);
        let Relation { plan, columns } = relation?;
        Ok(Some(Relation { plan: if let Some(id) = cte.id { self.shared(plan, id)? } else { plan }, columns }))
    }

    /// A recursive term runs many times, each over other rows.
    pub(super) fn is_in_recursion(&self) -> bool {
        self.ctes.iter().any(|cte| cte.work_table.is_some())
    }

    fn definition(&mut self, cte: &Cte) -> Result<Relation> {
        let ast::Cte { alias, query, .. } = &*cte.definition;
        let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right } = &*query.body else {
            return self.query(query)?.aliased(Some(alias));
        };
        if !cte.is_recursive || mentions(&**right, &alias.name.value) == 0 {
            return self.query(query)?.aliased(Some(alias));
        }
        if query.with.is_some() || query.order_by.is_some() || query.limit_clause.is_some() {
            return Err(unsupported("WITH, ORDER BY or LIMIT in a recursive query", "move it outside the definition"));
        }
        let first = self.set_expr(left)?.aliased(Some(alias))?;
        let name = self.fresh(&alias.name.value).name;
        self.ctes.push(Cte { work_table: Some((name.clone(), first.columns.clone())), ..cte.clone() });
        let next = self.set_expr(right);
        self.ctes.pop();
        let next = next?;
        super::sets::check_widths(&first, &next)?;
        let is_distinct = *set_quantifier != SetQuantifier::All;
        let mut terms = Vec::new();
        for term in [&first, &next] {
            let value = |(own, first): (&Named, &Named)| {
                let value = self.context.cast(own.value.clone(), &first.value.ty)?;
                if is_distinct { crate::sql::keys::comparable(value, self.context) } else { Ok(value) }
            };
            let values: Vec<_> = term.columns.iter().zip(&first.columns).map(value).collect::<Result<_>>()?;
            terms.push(self.rename(term.plan.clone(), &values)?);
        }
        let plan = RecursiveQuery::try_new(name, terms[0].0.clone().into(), terms[1].0.clone().into(), is_distinct)?;
        let column = |(column, value): (Named, &Typed)| Named { value: value.clone(), ..column };
        let columns = first.columns.into_iter().zip(&terms[0].1).map(column).collect();
        Ok(Relation { plan: LogicalPlan::RecursiveQuery(plan), columns })
    }

    fn work_table(&self, name: &str, columns: &[Named]) -> Result<Relation> {
        let field = |column: &Named| Field::new(self.fresh(&column.name).name, column.value.ty.clone(), true);
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        let source = provider_as_source(Arc::new(CteWorkTable::new(name, schema)));
        let plan = LogicalPlan::TableScan(
            TableScanBuilder::new(datafusion::common::TableReference::bare(name), source).build()?,
        );
        let column =
            |(column, own): (&Named, _)| Named { value: self.typed(own, column.value.ty.clone()), ..column.clone() };
        Ok(Relation { columns: columns.iter().zip(plan.schema().columns()).map(column).collect(), plan })
    }
}

/// How often a table of this name is named.
fn mentions(syntax: &impl ast::Visit, table: &str) -> usize {
    let mut count = 0;
    let _ = ast::visit_relations(syntax, |name| {
        count += usize::from(same_name(last_part(name), table));
        ControlFlow::<()>::Continue(())
    });
    count
}

pub(super) fn limit_rows(plan: LogicalPlan, skip: Option<i64>, fetch: Option<i64>) -> LogicalPlan {
    if skip.is_none() && fetch.is_none() {
        return plan;
    }
    // DataFusion drops the sort under an OFFSET that has no LIMIT.
    let fetch = fetch.or(Some(MOST_ROWS));
    let count = |count: Option<i64>| count.map(|count| Box::new(lit(count)));
    LogicalPlan::Limit(Limit { skip: count(skip), fetch: count(fetch), input: Arc::new(plan) })
}
