//! `UNION`, `INTERSECT`, `EXCEPT` and `VALUES`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::{Expr, LogicalPlan, Values};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};

use super::plans::{self, one_row, same};
use super::scope::{Named, Relation};
use super::{Binder, same_name, unsupported};
use crate::error::{Error, Result};
use crate::sql::keys::comparable;
use crate::sql::typed::{Typed, common_type};
use crate::sql::types::{self, TEXT};

type Arm = (LogicalPlan, Vec<Typed>);

impl Binder<'_> {
    pub(super) fn set_expr(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { op, set_quantifier, .. } => self.set_operation(body, *op, *set_quantifier),
            SetExpr::Table(_) => Err(unsupported("TABLE as a query", "write SELECT * FROM")),
            _ => Err(Error::data("only queries are allowed: tables change through `run` and `rebuild`")),
        }
    }

    fn set_operation(
        &mut self,
        mut body: &SetExpr,
        operator: SetOperator,
        quantifier: SetQuantifier,
    ) -> Result<Relation> {
        use SetQuantifier::{All, AllByName, ByName, DistinctByName};
        let mut bodies = Vec::new();
        while let SetExpr::SetOperation { op, set_quantifier, left, right } = body
            && (bodies.is_empty() || (operator, *op, *set_quantifier) == (SetOperator::Union, operator, quantifier))
        {
            bodies.push(&**right);
            body = left;
        }
        let bodies = std::iter::once(body).chain(bodies.into_iter().rev());
        let mut relations = bodies.map(|body| self.set_expr(body)).collect::<Result<Vec<_>>>()?;
        if matches!(quantifier, ByName | AllByName | DistinctByName) {
            align_by_name(&mut relations)?;
        }
        let names: Vec<_> = relations[0].columns.iter().map(|column| column.name.clone()).collect();
        let keeps_duplicates = matches!(quantifier, All | AllByName);
        let arms = self.with_common_types(relations)?;
        let (plan, values) = match operator {
            SetOperator::Union => self.union(arms)?,
            SetOperator::Intersect => self.matching(arms, JoinType::LeftSemi, keeps_duplicates)?,
            SetOperator::Except | SetOperator::Minus => self.matching(arms, JoinType::LeftAnti, keeps_duplicates)?,
        };
        let (plan, values) = if keeps_duplicates { (plan, values) } else { self.distinct(plan, values)? };
        Ok(Relation {
            plan,
            columns: names.into_iter().zip(values).map(|(name, value)| Named::new(name, value)).collect(),
        })
    }

    fn with_common_types(&self, relations: Vec<Relation>) -> Result<Vec<Arm>> {
        let mut common = vec![DataType::Null; relations[0].columns.len()];
        for relation in &relations {
            check_widths(&relations[0], relation)?;
            for (common, column) in common.iter_mut().zip(&relation.columns) {
                let own = &column.value.ty;
                let as_text = (*common == TEXT || *own == TEXT).then_some(TEXT);
                *common = as_text.or_else(|| types::common(common, own)).ok_or_else(|| {
                    let both = format!("{} and {}", types::name(common), types::name(own));
                    Error::data(format!("a set operation cannot mix {both} in column {}", column.name))
                        .hint("cast one of them")
                })?;
            }
        }
        let arm = |relation: Relation| {
            let values =
                relation.columns.into_iter().zip(&common).map(|(column, ty)| self.context.cast(column.value, ty));
            Ok((relation.plan, values.collect::<Result<_>>()?))
        };
        relations.into_iter().map(arm).collect()
    }

    /// The first arm's rows that the second has, or lacks. To count duplicates, the nth of each is matched with the nth.
    fn matching(&self, arms: Vec<Arm>, kind: JoinType, counts: bool) -> Result<Arm> {
        let mut sides = Vec::new();
        for (plan, values) in arms {
            let (mut plan, values) = self.select_values(plan, values)?;
            let key = |value: &Typed| Ok(comparable(value.clone(), self.context)?.expr);
            let mut keys: Vec<_> = values.iter().map(key).collect::<Result<_>>()?;
            if counts {
                let number;
                (plan, number) = self.number_rows(plan, keys.clone(), Vec::new())?;
                keys.push(number);
            }
            sides.push((plan, values, keys));
        }
        let (right, _, right_keys) = sides.remove(1);
        let (left, values, left_keys) = sides.remove(0);
        let conditions = left_keys.into_iter().zip(right_keys).map(|(a, b)| same(a, b)).collect();
        Ok((plans::join(left, right, kind, conditions)?, values))
    }

    fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let (plan, values) = self.within(Vec::new(), |binder| {
            let mut rows: Vec<_> = values.rows.iter().map(|row| binder.exprs(&row.content)).collect::<Result<_>>()?;
            if rows.iter().any(|row| row.len() != rows[0].len()) {
                return Err(Error::data("the rows of VALUES have different lengths"));
            }
            for at in 0..rows[0].len() {
                let ty = common_type(rows.iter().map(|row| &row[at]), "VALUES")?;
                for row in &mut rows {
                    row[at] = binder.context.cast(row[at].clone(), &ty)?;
                }
            }
            binder.rows(rows)
        })?;
        let column = |(at, value)| Named::new(format!("col{at}"), value);
        Ok(Relation { plan, columns: values.into_iter().enumerate().map(column).collect() })
    }

    fn rows(&mut self, rows: Vec<Vec<Typed>>) -> Result<Arm> {
        if !rows.iter().flatten().all(|value| value.constant().is_some()) {
            let arm = |row: Vec<Typed>| Ok((self.compute(one_row(), &row)?, row));
            let arms = rows.into_iter().map(arm).collect::<Result<_>>()?;
            return self.union(arms);
        }
        let columns: Vec<_> = rows[0].iter().map(|value| self.typed(self.fresh("col"), value.ty.clone())).collect();
        let fields = columns.iter().map(|column| Field::new(plans::label(&column.expr), column.ty.clone(), true));
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?);
        let row = |row: Vec<Typed>| row.into_iter().map(|value| value.expr).collect::<Vec<Expr>>();
        Ok((LogicalPlan::Values(Values { schema, values: rows.into_iter().map(row).collect() }), columns))
    }
}

pub(super) fn check_widths(first: &Relation, other: &Relation) -> Result<()> {
    match (first.columns.len(), other.columns.len()) {
        (a, b) if a == b => Ok(()),
        (a, b) => Err(Error::data(format!("the sides of a set operation have {a} and {b} columns"))),
    }
}

fn align_by_name(relations: &mut [Relation]) -> Result<()> {
    let mut names: Vec<String> = Vec::new();
    for relation in relations.iter() {
        for (at, column) in relation.columns.iter().enumerate() {
            if relation.columns[..at].iter().any(|earlier| same_name(&earlier.name, &column.name)) {
                return Err(Error::data(format!("BY NAME cannot match two columns called {}", column.name)));
            }
            if !names.iter().any(|name| same_name(name, &column.name)) {
                names.push(column.name.clone());
            }
        }
    }
    for relation in relations {
        let column = |name: &String| {
            let own = relation.columns.iter().find(|column| same_name(&column.name, name));
            Named::new(name, own.map_or(Typed::of(datafusion::common::ScalarValue::Null), |own| own.value.clone()))
        };
        relation.columns = names.iter().map(column).collect();
    }
    Ok(())
}
