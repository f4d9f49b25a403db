//! Calls of functions by name.

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, NullTreatment,
};

use super::aggregates::Modifiers;
use super::scope::Deferred;
use super::select::exprs;
use super::{Binder, last_part, unsupported};
use crate::error::{Error, Result};
use crate::sql::lambda::Lambda;
use crate::sql::library::library;
use crate::sql::typed::Typed;
use crate::sql::types;

const TRANSFORMS: [&str; 5] = ["list_transform", "array_transform", "list_apply", "array_apply", "apply"];
const FILTERS: [&str; 3] = ["list_filter", "array_filter", "filter"];

impl Binder<'_> {
    pub(super) fn function(&mut self, function: &ast::Function) -> Result<Typed> {
        // `text.upper()` is `upper(text)`.
        let qualifiers = function.name.0.iter().rev().skip(1).rev().filter_map(|part| part.as_ident().cloned());
        let qualifiers: Vec<_> = qualifiers.collect();
        let is_method = !qualifiers.iter().all(|part| super::from::is_schema(&part.value));
        let receiver = is_method.then(|| self.name(&qualifiers)).transpose()?;
        self.call(function, receiver)
    }

    pub(super) fn method(&mut self, function: &ast::Function, receiver: Typed) -> Result<Typed> {
        self.call(function, Some(receiver))
    }

    fn call(&mut self, function: &ast::Function, receiver: Option<Typed>) -> Result<Typed> {
        let name = last_part(&function.name).to_lowercase();
        let written = match &function.args {
            FunctionArguments::Subquery(query) if name == "array" => return self.list_subquery(query),
            FunctionArguments::Subquery(_) => {
                return Err(Error::data(format!("a subquery in {name}() needs parentheses of its own")));
            }
            FunctionArguments::List(list) => &list.args[..],
            FunctionArguments::None => &[],
        };
        let mut arguments: Vec<_> = receiver.into_iter().collect();
        // The library's own SQL, which has parameters, means the library's functions.
        if let Some(own) =
            self.context.own_function(&name).filter(|_| self.parameters.is_empty() && function.over.is_none())
        {
            arguments.extend(self.positional(&name, written)?);
            return self.context.call_foreign(&name, own, arguments, None);
        }
        library().refuse_by_name(&name)?;
        match (&*name, written) {
            ("columns", [_]) => {
                return self.scope.starred.clone().ok_or_else(|| unsupported("COLUMNS(…) here", "name each column"));
            }
            ("unnest", _) => {
                let (value, is_spread) = self.unnest_call(function)?;
                return if is_spread {
                    Err(Error::data("unnest of a struct must be a whole item of the select list"))
                } else {
                    Ok(value)
                };
            }
            ("try", _) => return Err(unsupported("TRY", "use TRY_CAST, try_strptime, nullif or CASE")),
            ("count", [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) => {}
            ("struct_pack" | "struct_insert" | "struct_update", _) => {
                for argument in written {
                    arguments.extend(self.named_argument(argument, name != "struct_pack" && arguments.is_empty())?);
                }
                return self.context.call(if name == "struct_pack" { "named_struct" } else { &name }, arguments);
            }
            (_, [list @ .., FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(lambda)))]) => {
                arguments.extend(self.positional(&name, list)?);
                return self.lambda_call(&name, arguments, lambda);
            }
            _ if TRANSFORMS.contains(&&*name) || FILTERS.contains(&&*name) => {
                return Err(Error::data(format!("{name}() takes a list and a lambda")).hint("write lambda x: x + 1"));
            }
            _ => arguments.extend(self.positional(&name, written)?),
        }
        if name == "grouping" || name == "grouping_id" {
            return Ok(self.defer(&name, Deferred::Grouping(exprs(arguments)), DataType::Int64));
        }
        self.modified_call(&name, arguments, function)
    }

    fn modified_call(&mut self, name: &str, mut arguments: Vec<Typed>, function: &ast::Function) -> Result<Typed> {
        let mut order = &function.within_group[..];
        let mut null_treatment = function.null_treatment;
        let mut is_distinct = false;
        if let FunctionArguments::List(list) = &function.args {
            is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            for clause in &list.clauses {
                match clause {
                    FunctionArgumentClause::OrderBy(keys) => order = keys,
                    FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => null_treatment = Some(*treatment),
                    other => return Err(unsupported(format!("{other} in a call"), "leave it out")),
                }
            }
        }
        let mut order = order.iter().map(|key| Ok((self.expr(&key.expr)?, key.options))).collect::<Result<Vec<_>>>()?;
        let is_descending = order.first().is_some_and(|(_, options)| options.asc == Some(false));
        // The ordered-set aggregates take their values from the order.
        if !function.within_group.is_empty()
            && (name == "mode" || name.contains("percentile") || name.contains("quantile"))
        {
            arguments.splice(..0, order.iter().map(|(value, _)| value.clone()));
            // It settles a tie for the mode.
            order.retain(|_| name == "mode");
        }
        let filter =
            function.filter.as_ref().map(|condition| self.condition(condition)).transpose()?.map(|test| test.expr);
        let over = function.over.as_ref().map(|window| self.over(window)).transpose()?;
        let ignores_nulls = null_treatment == Some(NullTreatment::IgnoreNulls);
        let is_plain = !is_distinct && order.is_empty() && filter.is_none();
        if let Some(over) = over.as_ref().filter(|_| is_plain)
            && let Some(value) = self.window_function(name, &arguments, over, ignores_nulls)?
        {
            return Ok(value);
        }
        if library().is_aggregate(name) {
            let known = arguments.first().filter(|_| ignores_nulls).map(|value| value.expr.clone().is_not_null());
            let filter = filter.into_iter().chain(known).reduce(Expr::and);
            let is_open = order.is_empty() && over.is_none() && !is_distinct;
            let order_by = if is_open { self.scope.order.clone() } else { self.sort_exprs(order)? };
            let modifiers = Modifiers { is_distinct, filter, order_by, is_descending, over };
            return self.aggregate(name, arguments, modifiers);
        }
        if self.context.state.window_functions().contains_key(name) {
            return Err(Error::data(format!(
                "{name}() needs OVER (…), and takes no DISTINCT, FILTER or ORDER BY of its own"
            )));
        }
        let value = self.context.call(name, arguments)?;
        if !is_plain || over.is_some() || null_treatment.is_some() {
            return Err(Error::data(format!(
                "{name}() is no aggregate, so it takes no DISTINCT, FILTER, ORDER BY, IGNORE NULLS or OVER"
            )));
        }
        Ok(Typed::new(value.expr, value.ty))
    }

    pub(super) fn positional(&mut self, name: &str, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        let bind = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expr(expr),
            FunctionArg::Unnamed(_) => {
                Err(Error::data(format!("{name}() does not take *")).hint("use COLUMNS(*) for one call on each column"))
            }
            _ => Err(unsupported(format!("a named argument of {name}()"), "give the arguments in order")),
        };
        arguments.iter().map(bind).collect()
    }

    /// A member's name and value; or, if `is_whole`, a struct.
    fn named_argument(&mut self, argument: &FunctionArg, is_whole: bool) -> Result<Vec<Typed>> {
        let (name, expr) = match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) if is_whole => return Ok(vec![self.expr(expr)?]),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => (Some(name), expr),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr @ ast::Expr::Identifier(name))) => (Some(name), expr),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr @ ast::Expr::CompoundIdentifier(parts))) => {
                (parts.last(), expr)
            }
            _ => return Err(Error::data("each member of a struct needs a name").hint("write name := value")),
        };
        Ok(vec![Typed::text(name.map_or("", |name| &name.value)), self.expr(expr)?])
    }

    /// Also says whether the value is a struct whose members become columns.
    pub(super) fn unnest_call(&mut self, function: &ast::Function) -> Result<(Typed, bool)> {
        let written = if let FunctionArguments::List(list) = &function.args { &list.args[..] } else { &[] };
        let (first, is_recursive) = match written {
            [first] => (first, false),
            [first, FunctionArg::Named { name, arg: FunctionArgExpr::Expr(flag), .. }]
                if name.value.eq_ignore_ascii_case("recursive") =>
            {
                (first, self.condition(flag)? == Typed::of(true))
            }
            _ => return Err(Error::data("unnest() takes one list or struct, and perhaps recursive := true")),
        };
        let mut value = self.positional("unnest", std::slice::from_ref(first))?.remove(0);
        while !matches!(value.ty, DataType::Struct(_)) {
            let (list, item) = self.as_list(value)?;
            value = self.defer("unnest", Deferred::Unnest(list.expr), item);
            if !is_recursive || !matches!(value.ty, DataType::List(_) | DataType::Struct(_)) {
                return Ok((value, false));
            }
        }
        if is_recursive
            && matches!(&value.ty, DataType::Struct(members) if members.iter().any(|member| matches!(member.data_type(), DataType::Struct(_))))
        {
            return Err(unsupported("recursive unnest of structs within structs", "select the members by name"));
        }
        Ok((value, true))
    }

    fn lambda_call(&mut self, name: &str, arguments: Vec<Typed>, lambda: &ast::LambdaFunction) -> Result<Typed> {
        let is_filter = FILTERS.contains(&name);
        if !is_filter && !TRANSFORMS.contains(&name) {
            return Err(unsupported(
                format!("{name}() with a lambda"),
                "use list_transform or list_filter, or unnest and an aggregate",
            ));
        }
        let (Ok([list]), 1..=2) = (<[_; 1]>::try_from(arguments), lambda.params.len()) else {
            return Err(Error::data(format!("{name}() takes a list, and a lambda of an item and perhaps its place")));
        };
        let (list, item) = self.as_list(list)?;
        let mut inputs: Vec<_> = [item, DataType::Int64].map(|ty| self.typed(self.fresh("item"), ty)).into();
        let in_reach = self.scope.variables.len();
        let names = lambda.params.iter().map(|parameter| parameter.name.value.clone());
        self.scope.variables.extend(names.zip(inputs.clone()));
        let body = if is_filter { self.condition(&lambda.body) } else { self.expr(&lambda.body) };
        self.scope.variables.truncate(in_reach);
        let body = body?;
        let output = if is_filter { list.ty.clone() } else { types::list_of(body.ty) };
        let capture = |expr: Expr| {
            let ty = match &expr {
                Expr::Column(column) => self.field_of(column)?.data_type().clone(),
                Expr::OuterReferenceColumn(field, _) => field.data_type().clone(),
                Expr::ScalarSubquery(subquery) => subquery.subquery.schema().field(0).data_type().clone(),
                _ => return Ok(Transformed::no(expr)),
            };
            let at = inputs.iter().position(|input| input.expr == expr).unwrap_or_else(|| {
                inputs.push(Typed::new(expr, ty));
                inputs.len() - 1
            });
            Ok(Transformed::yes(Column::new_unqualified(at.to_string()).into()))
        };
        let body = body.expr.transform_up(capture)?.data;
        let function =
            Lambda::new(is_filter, body, inputs.iter().map(|input| input.ty.clone()).collect(), output.clone())?;
        inputs.splice(..2, [list]);
        Ok(self.context.call_function(function.into(), inputs, output))
    }
}
