//! The select list, with `*` and `COLUMNS(…)` spelled out.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, RenameSelectItem, SelectItem,
    SelectItemQualifiedWildcardKind, Visit, Visitor, WildcardAdditionalOptions,
};

use super::scope::{Named, Visibility};
use super::select::unparenthesised;
use super::{Binder, last_part, same_name, unsupported};
use crate::error::{Error, Result, quote};
use crate::sql::typed::Typed;

impl Binder<'_> {
    pub(super) fn select_list(&mut self, list: &[SelectItem]) -> Result<Vec<Named>> {
        let mut items = Vec::new();
        for item in list {
            match item {
                SelectItem::UnnamedExpr(expr) => items.extend(self.item(expr, None)?),
                SelectItem::ExprWithAlias { expr, alias } => items.extend(self.item(expr, Some(&alias.value))?),
                SelectItem::Wildcard(options) => items.extend(self.star(None, options)?),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    items.extend(self.star(Some(name), options)?)
                }
                _ => return Err(unsupported("this item of the select list", "select each column with AS")),
            }
        }
        if items.is_empty() {
            return Err(Error::data("the query selects no columns").hint("start it with SELECT *"));
        }
        Ok(items)
    }

    fn item(&mut self, expr: &ast::Expr, alias: Option<&str>) -> Result<Vec<Named>> {
        if let Some(columns) = self.starred_columns(expr)? {
            let mut items = Vec::new();
            for column in columns {
                self.scope.starred = Some(column.value);
                let name = alias.map_or(column.name.clone(), |alias| alias.replace("\\0", &column.name));
                items.push(Named::new(name, self.expr(expr)?));
            }
            self.scope.starred = None;
            return Ok(items);
        }
        if let ast::Expr::Function(function) = expr
            && same_name(last_part(&function.name), "unnest")
        {
            let (value, is_spread) = self.unnest_call(function)?;
            if is_spread {
                return self.members(&value);
            }
            return Ok(vec![self.named_item(expr, alias, value)]);
        }
        let value = self.expr(expr)?;
        Ok(vec![self.named_item(expr, alias, value)])
    }

    fn named_item(&mut self, expr: &ast::Expr, alias: Option<&str>, value: Typed) -> Named {
        let value = Typed::new(value.expr, value.ty);
        self.scope.aliases.extend(alias.map(|alias| (alias.into(), value.clone())));
        let written = match unparenthesised(expr) {
            ast::Expr::Identifier(name) => Some(&name.value),
            ast::Expr::CompoundIdentifier(parts) => parts.last().map(|name| &name.value),
            _ => None,
        };
        let name = match (alias, written) {
            (Some(alias), _) => alias.into(),
            (None, Some(written)) => {
                let column =
                    self.scope.columns.iter().find(|column| column.value == value && same_name(&column.name, written));
                column.map_or(written, |column| &column.name).clone()
            }
            (None, None) => plain_text(expr),
        };
        Named::new(name, value)
    }

    fn members(&self, value: &Typed) -> Result<Vec<Named>> {
        let DataType::Struct(members) = &value.ty else { return Err(Error::data("only a table or a struct has `.*`")) };
        members.iter().map(|member| Ok(Named::new(member.name(), self.member(value.clone(), member.name())?))).collect()
    }

    pub(super) fn star(
        &mut self,
        of: Option<&ast::ObjectName>,
        options: &WildcardAdditionalOptions,
    ) -> Result<Vec<Named>> {
        let is_shown = |column: &&Named| match of {
            Some(table) => column.is_of(last_part(table)) && column.visibility != Visibility::ByName,
            None => column.is_shown(),
        };
        let mut columns: Vec<_> = self.scope.columns.iter().filter(is_shown).cloned().collect();
        if let Some(name) = of.filter(|_| columns.is_empty()) {
            let parts: Vec<Ident> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
            let missing = |_| Error::data(format!("there is no table {} in FROM", quote(last_part(name))));
            let value = self.name(&parts).map_err(missing)?;
            columns = self.members(&value)?;
        }
        if options.opt_ilike.is_some() {
            return Err(unsupported("* ILIKE", "use COLUMNS('regular expression')"));
        }
        let mut excluded: Vec<ast::ObjectName> = match options.opt_exclude.clone() {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        };
        if let Some(except) = &options.opt_except {
            excluded.extend(
                except.additional_elements.iter().chain([&except.first_element]).map(|name| name.clone().into()),
            );
        }
        for name in &excluded {
            let table = name.0.iter().nth_back(1).and_then(|part| part.as_ident());
            let count = columns.len();
            columns.retain(|column| {
                !same_name(&column.name, last_part(name)) || table.is_some_and(|table| !column.is_of(&table.value))
            });
            if columns.len() == count {
                return Err(self.no_column(last_part(name), false));
            }
        }
        for replacement in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let value = self.expr(&replacement.expr)?;
            let value = Typed::new(value.expr, value.ty);
            self.only(&mut columns, &replacement.column_name)?.value = value;
        }
        let renames = match &options.opt_rename {
            Some(RenameSelectItem::Single(rename)) => std::slice::from_ref(rename),
            Some(RenameSelectItem::Multiple(renames)) => renames,
            None => &[],
        };
        let written = columns.clone();
        for rename in renames {
            let value = self.only(&mut written.clone(), &rename.ident)?.value.clone();
            let is_it = |(_, old): &(_, &Named)| old.value == value && same_name(&old.name, &rename.ident.value);
            columns.iter_mut().zip(&written).filter(is_it).for_each(|(new, _)| new.name = rename.alias.value.clone());
        }
        Ok(columns)
    }

    fn only<'c>(&self, columns: &'c mut [Named], name: &Ident) -> Result<&'c mut Named> {
        let mut found = columns.iter_mut().filter(|column| same_name(&column.name, &name.value));
        match (found.next(), found.next()) {
            (Some(column), None) => Ok(column),
            (None, _) => Err(self.no_column(&name.value, false)),
            _ => Err(Error::data(format!("the column name {} is ambiguous", quote(&name.value)))),
        }
    }

    /// The columns that an expression is repeated for, if it has `COLUMNS(…)`.
    pub(super) fn starred_columns(&mut self, expr: &ast::Expr) -> Result<Option<Vec<Named>>> {
        let mut finder = Finder::default();
        let _ = expr.visit(&mut finder);
        let Some(argument) = finder.found.first() else { return Ok(None) };
        if finder.found.iter().any(|other| other != argument) {
            return Err(Error::data("one expression cannot have different COLUMNS(…)"));
        }
        let columns = match argument {
            FunctionArgExpr::Wildcard => self.star(None, &Default::default())?,
            FunctionArgExpr::WildcardWithOptions(options) => self.star(None, options)?,
            FunctionArgExpr::QualifiedWildcard(table) => self.star(Some(table), &Default::default())?,
            FunctionArgExpr::Expr(pattern) => {
                let pattern = self.expr(pattern)?;
                let pattern =
                    pattern.constant_text().ok_or_else(|| Error::data("COLUMNS takes * or a regular expression"))?;
                let pattern =
                    regex::Regex::new(pattern).map_err(|_| Error::data("COLUMNS has an invalid regular expression"))?;
                self.star(None, &Default::default())?
                    .into_iter()
                    .filter(|column| pattern.is_match(&column.name))
                    .collect()
            }
        };
        if columns.is_empty() { Err(Error::data("COLUMNS(…) matches no column")) } else { Ok(Some(columns)) }
    }
}

/// An expression as the name of its column, which is the same in any layout and letter case.
pub(super) fn plain_text(expr: &ast::Expr) -> String {
    let text = expr.to_string();
    let part = |(at, part): (usize, &str)| if at % 2 == 0 { part.to_lowercase() } else { part.into() };
    text.split('\'').enumerate().map(part).collect::<Vec<_>>().join("'")
}

/// Finds the arguments of `COLUMNS` outside subqueries.
#[derive(Default)]
struct Finder {
    depth: usize,
    found: Vec<FunctionArgExpr>,
}

impl Visitor for Finder {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        if let ast::Expr::Function(function) = expr
            && self.depth == 0
            && same_name(last_part(&function.name), "columns")
            && let FunctionArguments::List(list) = &function.args
            && let [FunctionArg::Unnamed(argument)] = &list.args[..]
        {
            self.found.push(argument.clone());
        }
        ControlFlow::Continue(())
    }
}
