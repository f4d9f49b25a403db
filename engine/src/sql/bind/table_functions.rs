//! `unnest`, `range` and `generate_series` in `FROM`.

use arrow::datatypes::DataType;
use datafusion::catalog::TableFunctionArgs;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScanBuilder};
use datafusion::sql::sqlparser::ast;

use super::plans::one_row;
use super::scope::{Named, Relation, Visibility};
use super::select::{exprs, unnest};
use super::{Binder, unsupported};
use crate::error::{Error, Result};
use crate::sql::typed::Typed;
use crate::sql::types;

impl Binder<'_> {
    pub(super) fn table_function(
        &mut self,
        name: &str,
        arguments: &[ast::FunctionArg],
        with_ordinality: bool,
        alias: Option<&ast::TableAlias>,
    ) -> Result<Relation> {
        let name = name.to_lowercase();
        let mut relation = self.within(Vec::new(), |binder| {
            let arguments = binder.positional(&name, arguments)?;
            binder.refuse_in(&arguments, "FROM", |_| true)?;
            let is_constant = arguments.iter().all(|argument| argument.constant_integer().is_some());
            match &*name {
                "range" | "generate_series" if is_constant && !with_ordinality => binder.series(&name, arguments),
                "range" | "generate_series" => {
                    binder.items(&name, vec![binder.context.call(&name, arguments)?], with_ordinality)
                }
                "unnest" if !arguments.is_empty() => binder.items(&name, arguments, with_ordinality),
                "json_each" | "json_tree" => {
                    Err(unsupported(format!("{name}()"), "use unnest(json_keys(j)), or unnest(j -> '$[*]')"))
                }
                _ if name.starts_with("read_") => Err(unsupported(format!("{name}()"), "make the files a source")),
                _ => Err(unsupported(format!("{name}() in FROM"), "FROM takes unnest, range and generate_series")),
            }
        })?;
        // A bare alias names the column too, which still answers to the function's name.
        if let Some(alias) = alias.filter(|alias| alias.columns.is_empty()) {
            let own = Named { visibility: Visibility::ByName, ..relation.columns[0].clone() };
            relation.columns[0].name = alias.name.value.clone();
            relation.columns.push(own);
        }
        relation.columns.iter_mut().for_each(|column| column.table = Some(name.clone()));
        relation.aliased(alias)
    }

    /// Integers, made as they are read.
    fn series(&self, name: &str, arguments: Vec<Typed>) -> Result<Relation> {
        let arguments = arguments.into_iter().map(|argument| self.context.cast(argument, &DataType::Int64));
        let arguments = exprs(arguments.collect::<Result<_>>()?);
        let function =
            self.context.state.table_functions().get(name).ok_or_else(|| Error::internal("there are no series"))?;
        let table = function.create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.context.state))?;
        let scan = TableScanBuilder::new(name, provider_as_source(table)).build()?;
        let value = Typed::new(scan.projected_schema.columns().remove(0).into(), DataType::Int64);
        let (plan, values) = self.rename(LogicalPlan::TableScan(scan), &[value])?;
        Ok(Relation { plan, columns: values.into_iter().map(|value| Named::new(name, value)).collect() })
    }

    fn items(&mut self, name: &str, mut lists: Vec<Typed>, with_ordinality: bool) -> Result<Relation> {
        let mut names = vec![name; lists.len()];
        if with_ordinality {
            let lengths =
                lists.iter().map(|list| self.context.call("len", vec![list.clone()])).collect::<Result<_>>()?;
            let longest = self.context.call("greatest", lengths)?;
            lists.push(self.context.call("generate_series", vec![Typed::of(1_i64), longest])?);
            names.push("ordinality");
        }
        let plan = self.compute(one_row(), &lists)?;
        let mut unnested = Vec::new();
        let mut columns = Vec::new();
        for (name, list) in names.into_iter().zip(lists) {
            let (list, item) = self.as_list(list)?;
            let column = self.fresh(name);
            unnested.push((column.clone(), list.expr));
            columns.push(Named::new(name, self.typed(column, item)));
        }
        Ok(Relation { plan: unnest(plan, unnested)?, columns }.with_distinct_names())
    }

    /// Also gives the type of its items.
    pub(super) fn as_list(&self, list: Typed) -> Result<(Typed, DataType)> {
        let list = if list.ty.is_null() { self.context.cast(list, &types::list_of(DataType::Null))? } else { list };
        let item = types::item_type(&list.ty).cloned();
        let mistyped = || Error::data(format!("expected a list, but this is {}", types::name(&list.ty)));
        let item = item.ok_or_else(mistyped)?;
        Ok((list, item))
    }
}
