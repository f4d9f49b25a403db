//! The names that an expression can use.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use datafusion::sql::sqlparser::ast::{self, Ident};

use super::grouping::Aggregation;
use super::{Binder, same_name};
use crate::error::{Error, Result, quote};
use crate::sql::typed::Typed;

/// An alias stands for its expression, so a chain of them can double its size with each link.
const MAX_NODES: usize = 20_000;

/// A plan with the columns that SQL sees of it. The plan may have more.
#[derive(Clone)]
pub(super) struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
}

#[derive(Clone)]
pub(super) struct Named {
    pub name: String,
    pub table: Option<String>,
    pub value: Typed,
    pub visibility: Visibility,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Visibility {
    Everywhere,
    /// The key of a join with `USING`, which its name means even where another table has that name too.
    Key,
    /// `*` leaves it out.
    ByName,
    /// One side's key in a join with `USING`.
    ByTable,
}

impl Named {
    pub fn new(name: impl Into<String>, value: Typed) -> Self {
        Self { name: name.into(), table: None, value, visibility: Visibility::Everywhere }
    }

    /// Whether `*` gives it.
    pub fn is_shown(&self) -> bool {
        matches!(self.visibility, Visibility::Everywhere | Visibility::Key)
    }

    pub fn is_of(&self, table: &str) -> bool {
        self.table.as_deref().is_some_and(|own| same_name(own, table))
    }
}

/// A value that takes a plan node of its own.
#[derive(Clone, PartialEq)]
pub(super) enum Deferred {
    Aggregate(Aggregation),
    /// `grouping(…)`.
    Grouping(Vec<Expr>),
    Window(WindowFunction),
    Unnest(Expr),
    /// It has one column and exactly one row for each of ours.
    Subquery(LogicalPlan),
}

#[derive(Default)]
pub(super) struct Scope {
    pub columns: Vec<Named>,
    pub aliases: Vec<(String, Typed)>,
    pub deferred: Vec<(Column, Deferred)>,
    pub windows: Vec<ast::NamedWindowDefinition>,
    /// The order of the rows in `FROM`, if that is a sorted subquery.
    pub order: Vec<SortExpr>,
    /// Of the lambdas around the expression, the innermost last.
    pub variables: Vec<(String, Typed)>,
    /// While HAVING is bound: the group keys. There, an alias goes before any other column.
    pub having_keys: Option<Vec<Typed>>,
    /// What `COLUMNS(…)` stands for at the moment.
    pub starred: Option<Typed>,
    /// The rows that the aggregates of a PIVOT count at the moment.
    pub pivot_filter: Option<Expr>,
}

impl Scope {
    pub fn of(columns: Vec<Named>) -> Self {
        Self { columns, ..Self::default() }
    }

    pub fn column(&self, table: Option<&str>, name: &str) -> Result<Option<&Named>> {
        let is_in_reach =
            |column: &Named| table.map_or(column.visibility != Visibility::ByTable, |table| column.is_of(table));
        let found = self.columns.iter().filter(|column| same_name(&column.name, name) && is_in_reach(column));
        let is_key = |column: &&Named| column.visibility == Visibility::Key;
        let has_key = found.clone().any(|column| is_key(&column));
        let mut found = found.filter(|column| !has_key || is_key(column));
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => {
                let spelled = |column: &Named| column.table.as_ref().map(|table| format!("{table}.{name}"));
                let hint = match spelled(first).zip(spelled(second)).filter(|(a, b)| a != b) {
                    Some((a, b)) => format!("write {a} or {b}"),
                    None => "give each table a name of its own with AS".into(),
                };
                Err(Error::data(format!("the column name {} is ambiguous", quote(name))).hint(hint))
            }
            (first, _) => Ok(first),
        }
    }

    pub fn alias(&self, name: &str) -> Option<&Typed> {
        self.aliases.iter().rev().find(|(alias, _)| same_name(alias, name)).map(|(_, value)| value)
    }

    /// The value that a name starts with, and how many of its parts that takes. The others are members.
    fn resolve(&self, parts: &[Ident]) -> Result<Option<(Typed, usize)>> {
        for qualifiers in (1..parts.len().min(4)).rev() {
            if let Some(column) = self.column(Some(&parts[qualifiers - 1].value), &parts[qualifiers].value)?
                && parts[..qualifiers - 1].iter().all(|part| super::from::is_schema(&part.value))
            {
                return Ok(Some((column.value.clone(), qualifiers + 1)));
            }
        }
        let name = &parts[0].value;
        let found = match (self.column(None, name), self.alias(name), &self.having_keys) {
            (Ok(Some(column)), _, Some(keys)) if keys.contains(&column.value) => Some(column.value.clone()),
            (_, Some(alias), Some(_)) | (Ok(None), Some(alias), None) => Some(copy(alias)?),
            (column, ..) => column?.map(|column| column.value.clone()),
        };
        // `a.x` may also be a column of an outer table `a`.
        Ok(found
            .filter(|value| parts.len() == 1 || value.ty.is_nested() || value.ty.is_string())
            .map(|value| (value, 1)))
    }

    pub fn deferred(&self, column: &Column) -> Option<&Deferred> {
        self.deferred.iter().find(|(own, _)| own == column).map(|(_, deferred)| deferred)
    }
}

impl Binder<'_> {
    pub(super) fn name(&mut self, parts: &[Ident]) -> Result<Typed> {
        let variable = self.scope.variables.iter().rev().find(|(name, _)| same_name(name, &parts[0].value));
        let mut found = match variable {
            Some((_, value)) => Some((value.clone(), 1)),
            None => self.scope.resolve(parts)?,
        };
        for scope in self.outer.iter().rev() {
            if found.is_some() {
                break;
            }
            if let Some((value, used)) = scope.resolve(parts)? {
                found = Some((Typed::new(self.as_outer(value.expr)?, value.ty), used));
            }
        }
        let Some((value, used)) = found else {
            return self.other_name(parts).or_else(|error| self.name(&self.respelled(parts).ok_or(error)?));
        };
        let member = |value, part: &Ident| self.member(value, &part.value);
        parts[used..].iter().try_fold(value, member)
    }

    /// A source's files may spell a header as `Last Seen` or `last_seen`, so either finds the column.
    fn respelled(&self, parts: &[Ident]) -> Option<Vec<Ident>> {
        let columns = || self.outer.iter().chain([&self.scope]).flat_map(|scope| &scope.columns);
        let spelling = |part: &Ident| {
            let mut alike = columns().filter(|column| crate::values::same_name(&column.name, &part.value));
            let name = &alike.next()?.name;
            (!same_name(name, &part.value) && alike.all(|other| same_name(&other.name, name))).then_some(name)
        };
        let (at, name) = parts.iter().enumerate().find_map(|(at, part)| Some((at, spelling(part)?)))?;
        let mut parts = parts.to_vec();
        parts[at].value.clone_from(name);
        Some(parts)
    }

    /// A name that is no column: a table's whole row, or a function that needs no parentheses.
    fn other_name(&self, parts: &[Ident]) -> Result<Typed> {
        const BARE: [&str; 5] = ["current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"];
        let name = &parts[0].value;
        let members: Vec<_> = self.scope.columns.iter().filter(|column| column.is_of(name)).collect();
        match parts {
            [_] if !members.is_empty() => {
                let shown = members.into_iter().filter(|column| column.visibility != Visibility::ByName);
                let pairs = shown.flat_map(|column| [Typed::text(&column.name), column.value.clone()]);
                self.context.call("named_struct", pairs.collect())
            }
            [_] if BARE.contains(&&*name.to_lowercase()) => self.context.call(&name.to_lowercase(), Vec::new()),
            _ => {
                let written = parts.iter().map(|part| &*part.value).collect::<Vec<_>>().join(".");
                Err(self.no_column(&written, parts[0].quote_style.is_some()))
            }
        }
    }

    pub(super) fn no_column(&self, written: &str, is_quoted: bool) -> Error {
        const SHOWN: usize = 20;
        let error = Error::data(format!("there is no column {}", quote(written)));
        let spelled = |column: &Named| match (&column.table, written.contains('.')) {
            (Some(table), true) => format!("{table}.{}", column.name),
            _ => column.name.clone(),
        };
        let mut known: Vec<_> = self.scope.columns.iter().take(SHOWN).map(spelled).collect();
        known.extend((self.scope.columns.len() > SHOWN).then(|| "…".into()));
        let is_unit =
            ["year", "quarter", "month", "week", "day", "hour", "minute", "second"].contains(&&*written.to_lowercase());
        let quoting = if is_quoted || is_unit { "text goes in single quotes; " } else { "" };
        if known.is_empty() { error } else { error.hint(format!("{quoting}the columns are {}", known.join(", "))) }
    }

    /// An expression as a subquery refers to it.
    pub(super) fn as_outer(&self, expr: Expr) -> Result<Expr> {
        let refer = |expr: Expr| match expr {
            Expr::Column(column) => Ok(Transformed::yes(Expr::OuterReferenceColumn(self.field_of(&column)?, column))),
            other => Ok(Transformed::no(other)),
        };
        Ok(expr.transform_up(refer)?.data)
    }

    /// The column that will hold a deferred value.
    pub(super) fn defer(&mut self, label: &str, deferred: Deferred, ty: arrow::datatypes::DataType) -> Typed {
        let known = self.scope.deferred.iter().find(|(_, other)| *other == deferred).map(|(column, _)| column.clone());
        let column = known.unwrap_or_else(|| {
            let column = self.fresh(label);
            self.scope.deferred.push((column.clone(), deferred));
            column
        });
        self.typed(column, ty)
    }

    /// Binds with `columns` in reach, inside the present scope.
    pub(super) fn within<T>(&mut self, columns: Vec<Named>, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.outer.push(std::mem::replace(&mut self.scope, Scope::of(columns)));
        let bound = bind(self);
        self.scope = self.outer.pop().unwrap_or_default();
        bound
    }
}

/// For one more use of a value.
pub(super) fn copy(value: &Typed) -> Result<Typed> {
    let mut nodes = 0;
    value.expr.apply(|_| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if nodes > MAX_NODES {
        return Err(Error::data(format!(
            "an expression has more than {MAX_NODES} parts once its aliases are written out"
        ))
        .hint("compute a part of it in a subquery"));
    }
    Ok(value.clone())
}
