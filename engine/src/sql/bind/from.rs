//! The tables of `FROM`.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScanBuilder};
use datafusion::sql::sqlparser::ast::{self, TableFactor};

use super::plans::{extend, one_row};
use super::scope::{Named, Relation, Visibility};
use super::{Binder, last_part, same_name, unsupported};
use crate::error::{Error, Result, nearest, quote};
use crate::table::PARTITION_KEY;

impl Binder<'_> {
    pub(super) fn from(&mut self, tables: &[ast::TableWithJoins]) -> Result<Relation> {
        let Some((first, others)) = tables.split_first() else {
            return Ok(Relation { plan: one_row(), columns: Vec::new() });
        };
        let mut left = self.joined(first)?;
        for table in others {
            let right = self.within(left.columns.clone(), |binder| binder.joined(table))?;
            left = self.product(left, right)?;
        }
        Ok(left)
    }

    /// A subquery's items that are alike share a column, but a grouping set may leave out only one of them.
    pub(super) fn with_own_columns(&self, Relation { plan, mut columns }: Relation) -> Result<Relation> {
        let mut seen = HashSet::new();
        let mut copies = Vec::new();
        for column in columns.iter_mut().filter(|column| column.visibility != Visibility::Key) {
            if !seen.insert(column.value.expr.to_string()) {
                let (copy, value) = self.define(column.value.clone());
                copies.push(copy);
                column.value = value;
            }
        }
        Ok(Relation { plan: extend(plan, copies)?, columns })
    }

    pub(super) fn table_factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        match factor {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                Err(unsupported("TABLESAMPLE", "use ORDER BY md5(key) LIMIT n"))
            }
            TableFactor::Table { name, alias, args: None, with_hints, with_ordinality: false, .. }
                if with_hints.is_empty() =>
            {
                self.table(name)?.aliased(alias.as_ref())
            }
            TableFactor::Table { name, alias, args: Some(arguments), with_ordinality, .. } => {
                self.table_function(last_part(name), &arguments.args, *with_ordinality, alias.as_ref())
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                self.table_function(last_part(name), args, *with_ordinality, alias.as_ref())
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                let argument = |list: &ast::Expr| ast::FunctionArg::Unnamed(list.clone().into());
                let arguments: Vec<_> = array_exprs.iter().map(argument).collect();
                self.table_function("unnest", &arguments, *with_ordinality, alias.as_ref())
            }
            TableFactor::UNNEST { .. } => Err(unsupported("WITH OFFSET", "use WITH ORDINALITY, which counts from 1")),
            TableFactor::Derived { subquery, alias, .. } => {
                self.query(subquery)?.with_distinct_names().aliased(alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                self.joined(table_with_joins)?.aliased(alias.as_ref())
            }
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source,
                default_on_null: None,
                alias,
            } => {
                let input = self.table_factor(table)?;
                self.pivot(input, aggregate_functions, value_column, value_source)?
                    .with_distinct_names()
                    .aliased(alias.as_ref())
            }
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let input = self.table_factor(table)?;
                let keeps_nulls = *null_inclusion == Some(ast::NullInclusion::IncludeNulls);
                self.unpivot(input, value, name, columns, keeps_nulls)?.with_distinct_names().aliased(alias.as_ref())
            }
            _ => Err(unsupported(
                "this kind of table",
                "FROM takes tables, subqueries, unnest, range and generate_series",
            )),
        }
    }

    fn table(&mut self, written: &ast::ObjectName) -> Result<Relation> {
        let name = last_part(written);
        if written.0.len() == 1
            && let Some(relation) = self.cte(name)?
        {
            return Ok(relation);
        }
        let is_ours =
            written.0.iter().rev().skip(1).all(|part| part.as_ident().is_some_and(|part| is_schema(&part.value)));
        let Some(table) = self.tables.iter().find(|table| is_ours && same_name(&table.name, name)) else {
            let error = Error::data(format!("there is no table {}", quote(&written.to_string())));
            let nearest = nearest(name, self.tables.iter().map(|table| &*table.name));
            return Err(nearest
                .into_iter()
                .fold(error, |error, nearest| error.hint(format!("the nearest is `{nearest}`"))));
        };
        let renamed = table.renamed(|name| self.fresh(name).name);
        let scan =
            TableScanBuilder::new(TableReference::bare(&*table.name), provider_as_source(Arc::new(renamed))).build()?;
        let column = |(stored, (qualifier, field)): (&crate::values::Column, (_, &arrow::datatypes::FieldRef))| Named {
            name: stored.name.clone(),
            table: Some(table.name.clone()),
            value: self.typed(datafusion::common::Column::from((qualifier, field)), field.data_type().clone()),
            visibility: if stored.name == PARTITION_KEY { Visibility::ByName } else { Visibility::Everywhere },
        };
        let columns = table.columns.iter().zip(scan.projected_schema.iter()).map(column).collect();
        Ok(Relation { plan: LogicalPlan::TableScan(scan), columns })
    }
}

/// The names that DuckDB and DataFusion give to the one catalog and its one schema.
pub(super) fn is_schema(name: &str) -> bool {
    ["main", "public", "datafusion"].iter().any(|schema| same_name(schema, name))
}

impl Relation {
    pub fn aliased(mut self, alias: Option<&ast::TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        self.columns.retain(|column| column.visibility != Visibility::ByTable);
        let mut names = alias.columns.iter();
        for column in &mut self.columns {
            column.table = Some(alias.name.value.clone());
            if column.visibility == Visibility::Key {
                column.visibility = Visibility::Everywhere;
            }
            if column.is_shown()
                && let Some(name) = names.next()
            {
                column.name = name.name.value.clone();
            }
        }
        match names.len() {
            0 => Ok(self.with_distinct_names()),
            more => Err(Error::data(format!("{} has {more} more names than columns", alias.name))),
        }
    }

    /// A name that is repeated becomes `a_1`, `a_2` and so on.
    pub fn with_distinct_names(mut self) -> Self {
        let mut taken = HashSet::new();
        for column in &mut self.columns {
            let written = column.name.clone();
            for number in 1.. {
                if taken.insert(column.name.to_lowercase()) {
                    break;
                }
                column.name = format!("{written}_{number}");
            }
        }
        self
    }
}
