//! Expressions. Most syntax is a call of a library function under another spelling.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Subscript, TrimWhereField, UnaryOperator,
    Value,
};

use super::conditions::comparison_operator;
use super::literals::number;
use super::{Binder, unsupported};
use crate::error::{Error, Result, quote};
use crate::sql::casts::{OnFailure, cast};
use crate::sql::typed::Typed;
use crate::sql::types::JSON;

impl Binder<'_> {
    pub(super) fn exprs(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Typed>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn call_on<'e>(&mut self, name: &str, arguments: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Typed> {
        let arguments = arguments.into_iter().map(|argument| self.expr(argument)).collect::<Result<_>>()?;
        self.context.call(name, arguments)
    }

    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as E;
        match expr {
            E::Identifier(name) => self.name(std::slice::from_ref(name)),
            E::CompoundIdentifier(parts) => self.name(parts),
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            E::Nested(inner) => self.expr(inner),
            E::Value(value) => self.value(&value.value),
            E::TypedString(typed) => {
                self.context.cast(self.value(&typed.value.value)?, &self.data_type(&typed.data_type)?)
            }
            E::Interval(interval) => self.interval(interval),
            E::Cast { kind, expr, data_type, format: None, array: false } => {
                let on_failure = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) {
                    OnFailure::Null
                } else {
                    OnFailure::Error
                };
                let value = self.expr(expr)?;
                let value =
                    cast(Typed::new(value.expr, value.ty), &self.data_type(data_type)?, on_failure, self.context)?;
                Ok(Typed::new(value.expr, value.ty))
            }
            E::UnaryOp { op, expr } => self.unary(op, expr),
            E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => self.connective(expr, op),
            E::BinaryOp { .. } => self.operators(expr),
            E::Function(function) => self.function(function),
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            E::Subquery(query) => self.scalar_subquery(query),
            E::AtTimeZone { timestamp, time_zone } => self.call_on("timezone", [&**time_zone, timestamp]),
            E::Extract { field, expr, .. } => {
                let unit = if let DateTimeField::Custom(name) = field { name.value.clone() } else { field.to_string() };
                let value = self.expr(expr)?;
                self.context.call("date_part", vec![Typed::text(unit.to_lowercase()), value])
            }
            E::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call_on("ceil", [&**expr])
            }
            E::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call_on("floor", [&**expr])
            }
            E::Position { expr, r#in } => self.call_on("instr", [&**r#in, expr]),
            E::Substring { expr, substring_from, substring_for, .. } => {
                let mut arguments = vec![self.expr(expr)?];
                arguments.push(substring_from.as_ref().map_or(Ok(Typed::of(1_i64)), |from| self.expr(from))?);
                arguments.extend(substring_for.as_ref().map(|length| self.expr(length)).transpose()?);
                self.context.call("substring", arguments)
            }
            E::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                self.call_on(
                    name,
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()),
                )
            }
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                self.call_on("overlay", [&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref()))
            }
            E::Array(array) => self.call_on("list_value", &array.elem),
            E::Tuple(members) => self.call_on("row", members),
            E::Dictionary(members) => {
                let member =
                    |member: &ast::DictionaryField| Ok([Typed::text(&member.key.value), self.expr(&member.value)?]);
                let pairs = members.iter().map(member).collect::<Result<Vec<_>>>()?;
                self.context.call("named_struct", pairs.concat())
            }
            E::Struct { values, fields } if fields.is_empty() => {
                let member = |(at, value): (usize, &ast::Expr)| match value {
                    E::Named { expr, name } => Ok([Typed::text(&name.value), self.expr(expr)?]),
                    _ => Ok([Typed::text(format!("c{at}")), self.expr(value)?]),
                };
                let pairs = values.iter().enumerate().map(member).collect::<Result<Vec<_>>>()?;
                self.context.call("named_struct", pairs.concat())
            }
            E::Map(map) => {
                let keys = self.call_on("list_value", map.entries.iter().map(|entry| &*entry.key))?;
                let values = self.call_on("list_value", map.entries.iter().map(|entry| &*entry.value))?;
                self.context.call("map", vec![keys, values])
            }
            E::Collate { .. } => Err(unsupported("COLLATE", "compare or sort by lower(text)")),
            E::Convert { .. } => Err(unsupported("CONVERT", "use CAST")),
            E::Lambda(_) => Err(Error::data("only list_transform and list_filter take a lambda")),
            test => self.test(test),
        }
    }

    fn unary(&mut self, operator: &UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        match (operator, operand) {
            (UnaryOperator::Minus, ast::Expr::Value(value)) if let Value::Number(digits, false) = &value.value => {
                number(&format!("-{digits}"))
            }
            (UnaryOperator::Not, _) => self.condition(operand).map(|test| self.negated(test, true)),
            (UnaryOperator::Minus | UnaryOperator::Plus | UnaryOperator::BitwiseNot, _) => {
                self.call_on(&operator.to_string(), [operand])
            }
            (UnaryOperator::PGAbs, _) => self.call_on("abs", [operand]),
            (UnaryOperator::PGPostfixFactorial, _) => self.call_on("factorial", [operand]),
            _ => Err(unsupported(format!("the operator {operator}"), "use the function of that meaning")),
        }
    }

    /// Follows the left operands in a loop, because a long sum is as deep as it is long.
    fn operators(&mut self, mut expr: &ast::Expr) -> Result<Typed> {
        let mut steps = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = expr
            && !matches!(op, BinaryOperator::And | BinaryOperator::Or)
        {
            steps.push((op, &**right));
            expr = left;
        }
        // DuckDB would take all that follows `->` for its right operand.
        if steps.windows(2).any(|pair| matches!(pair, [(BinaryOperator::StringConcat, _), (BinaryOperator::Arrow, _)]))
        {
            return Err(Error::data("`->` before `||` is ambiguous").hint("add parentheses"));
        }
        let mut value = self.expr(expr)?;
        for (operator, right) in steps.into_iter().rev() {
            let right = self.expr(right)?;
            value = self.binary(operator, value, right)?;
        }
        Ok(value)
    }

    fn binary(&mut self, operator: &BinaryOperator, left: Typed, right: Typed) -> Result<Typed> {
        use BinaryOperator as B;
        if let Some(operator) = comparison_operator(operator) {
            return self.compare(operator, left, right);
        }
        // Beside a number, `'1'` is one too, and not the date that `+` could also take.
        let is_arithmetic = matches!(operator, B::Plus | B::Minus | B::Divide);
        let beside = |own: Typed, other: &DataType| match is_arithmetic
            && own.is_string_literal()
            && (other.is_integer() || other.is_floating())
        {
            true => self
                .context
                .cast(own, if *operator == B::Divide && other.is_integer() { &DataType::Float64 } else { other }),
            false => Ok(own),
        };
        let left = beside(left, &right.ty)?;
        let right = beside(right, &left.ty)?;
        let is_list = |side: &Typed| matches!(side.ty, DataType::List(_));
        let name = match operator {
            B::StringConcat if is_list(&left) || is_list(&right) => {
                let both = Typed::new(
                    left.expr.clone().is_not_null().and(right.expr.clone().is_not_null()),
                    DataType::Boolean,
                );
                let joined = self.context.call("list_concat", vec![super::scope::copy(&left)?, right])?;
                return self.context.call("if", vec![both, joined, Typed::of(datafusion::common::ScalarValue::Null)]);
            }
            B::Plus | B::Minus | B::Multiply | B::Divide | B::Modulo | B::DuckIntegerDivide | B::StringConcat => {
                &operator.to_string()
            }
            B::BitwiseAnd | B::BitwiseOr | B::PGBitwiseShiftLeft | B::PGBitwiseShiftRight => &operator.to_string(),
            B::PGExp => "power",
            B::PGStartsWith => "starts_with",
            B::Arrow => "json_extract",
            B::LongArrow => "json_extract_string",
            B::AtArrow => "list_has_all",
            B::ArrowAt => return self.context.call("list_has_all", vec![right, left]),
            B::PGOverlap => "list_has_any",
            B::PGRegexMatch | B::PGRegexNotMatch | B::PGRegexIMatch | B::PGRegexNotIMatch => {
                let options = matches!(operator, B::PGRegexIMatch | B::PGRegexNotIMatch).then(|| Typed::text("i"));
                let test = self.context.call("regexp_matches", [left, right].into_iter().chain(options).collect())?;
                return Ok(self.negated(test, matches!(operator, B::PGRegexNotMatch | B::PGRegexNotIMatch)));
            }
            B::PGLikeMatch | B::PGNotLikeMatch | B::PGILikeMatch | B::PGNotILikeMatch => {
                let test = self.like(left, right, None, matches!(operator, B::PGILikeMatch | B::PGNotILikeMatch))?;
                return Ok(self.negated(test, matches!(operator, B::PGNotLikeMatch | B::PGNotILikeMatch)));
            }
            B::Spaceship => return self.compare(Operator::IsNotDistinctFrom, left, right),
            B::Xor => return Err(unsupported("XOR", "use a <> b, or xor(a, b) on integers")),
            B::HashArrow | B::HashLongArrow => {
                return Err(unsupported(format!("the operator {operator}"), "use ->> '$.a.b'"));
            }
            _ => return Err(unsupported(format!("the operator {operator}"), "use the function of that meaning")),
        };
        self.context.call(name, vec![left, right])
    }

    /// `a.b[1].c.f(x)`
    fn access(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Typed> {
        let mut parts = match root {
            ast::Expr::Identifier(name) => vec![name.clone()],
            ast::Expr::CompoundIdentifier(parts) => parts.clone(),
            _ => Vec::new(),
        };
        let mut chain = chain;
        while let [AccessExpr::Dot(ast::Expr::Identifier(name)), rest @ ..] = chain
            && !parts.is_empty()
        {
            parts.push(name.clone());
            chain = rest;
        }
        let mut value = if parts.is_empty() { self.expr(root)? } else { self.name(&parts)? };
        for step in chain {
            value = match step {
                AccessExpr::Dot(ast::Expr::Identifier(name)) => self.member(value, &name.value)?,
                AccessExpr::Dot(ast::Expr::Function(function)) => self.method(function, value)?,
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let index = self.expr(index)?;
                    self.context.call("array_extract", vec![value, index])?
                }
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                    let from = lower_bound.as_ref().map_or(Ok(Typed::of(1_i64)), |from| self.expr(from))?;
                    let to = upper_bound.as_ref().map_or(Ok(Typed::of(-1_i64)), |to| self.expr(to))?;
                    let stride = stride.as_ref().map(|stride| self.expr(stride)).transpose()?;
                    self.context.call("array_slice", [value, from, to].into_iter().chain(stride).collect())?
                }
                AccessExpr::Dot(other) => {
                    return Err(Error::data(format!("{} is not a member's name", quote(&other.to_string()))));
                }
            };
        }
        Ok(value)
    }

    pub(super) fn member(&self, value: Typed, name: &str) -> Result<Typed> {
        let function = match value.ty {
            DataType::Struct(_) => "struct_extract",
            DataType::Map(..) => "array_extract",
            JSON => "json_extract",
            DataType::Null => return Ok(Typed::new(Expr::default(), DataType::Null)),
            _ => {
                return Err(Error::data(format!(
                    "there is no member {} in {}",
                    quote(name),
                    crate::sql::types::name(&value.ty)
                )));
            }
        };
        self.context.call(function, vec![value, Typed { is_literal: true, ..Typed::text(name) }])
    }
}
