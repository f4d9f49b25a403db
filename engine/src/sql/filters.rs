//! The forms in which a filter's conditions run.

use std::sync::Arc;

use arrow::array::builder::make_view;
use arrow::array::{Array, AsArray, BooleanArray, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::and_kleene;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Case, ColumnarValue, Expr, Filter, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};

use super::keys::COMPARABLE;
use super::maps::Mapped;

/// Beyond this many, DataFusion's hashed list is the quicker.
const MOST_TEXTS: usize = 8;

pub(super) fn quicken(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |expr: Expr| Ok(quicker(&expr).map_or(Transformed::no(expr), Transformed::yes));
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Filter(Filter { predicate, input, .. }) => {
            let predicate = guarded(predicate).transform_up(rewrite)?.data;
            Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(predicate, input)?)))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// Tests each term that can fail only on the rows that the terms before it leave, as in `x <> 0 AND 1 // x > 0`.
fn guarded(predicate: Expr) -> Expr {
    let is_call = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => Ok(!call.func.inner().is::<Mapped>() && call.name() != COMPARABLE),
        _ => Ok(false),
    };
    let terms = split_conjunction(&predicate).into_iter().cloned();
    let (fallible, safe): (Vec<_>, Vec<_>) = terms.partition(|term| term.exists(is_call).unwrap_or(true));
    let mut terms: Vec<_> = conjunction(safe).into_iter().chain(fallible).collect();
    let Some(last) = terms.pop().filter(|_| !terms.is_empty()) else { return predicate };
    let arms = terms.into_iter().map(|term| (Box::new(term.is_not_true()), Box::new(lit(false)))).collect();
    Expr::Case(Case::new(None, arms, Some(Box::new(last))))
}

fn quicker(expr: &Expr) -> Option<Expr> {
    let among = |subject: &Expr, list: &[Expr], is_negated: bool| {
        let text = |item: &Expr| match item.as_literal()? {
            ScalarValue::Utf8View(text) => text.clone(),
            _ => None,
        };
        let test = Test::Among(list.iter().map(text).collect::<Option<_>>()?).call(vec![subject.clone()]);
        Some(if is_negated { !test } else { test })
    };
    match expr {
        Expr::InList(list) if (1..=MOST_TEXTS).contains(&list.list.len()) => {
            among(&list.expr, &list.list, list.negated)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), right }) => {
            among(left, std::slice::from_ref(right), *op == Operator::NotEq)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) if is_cheap(expr) => {
            Some(Test::Both.call(vec![(**left).clone(), (**right).clone()]))
        }
        _ => None,
    }
}

/// Whether it cannot fail, and takes less time for all rows than it takes to pick some out first.
fn is_cheap(expr: &Expr) -> bool {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::Not(inner) | Expr::IsNull(inner) | Expr::IsNotNull(inner) => is_cheap(inner),
        Expr::BinaryExpr(BinaryExpr { left, op: And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq, right }) => {
            is_cheap(left) && is_cheap(right)
        }
        Expr::ScalarFunction(call) => call.func.inner().is::<Condition>() && call.args.iter().all(is_cheap),
        _ => false,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Test {
    Both,
    Among(Vec<String>),
}

impl Test {
    fn call(self, arguments: Vec<Expr>) -> Expr {
        let signature = Signature::any(arguments.len(), Volatility::Immutable);
        ScalarUDF::from(Condition { test: self, signature }).call(arguments)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Condition {
    test: Test,
    signature: Signature,
}

fn equal_to(texts: &StringViewArray, wanted: &str) -> BooleanBuffer {
    let (views, own) = (&texts.views()[..], make_view(wanted.as_bytes(), 0, 0));
    if wanted.len() <= 12 {
        return BooleanBuffer::collect_bool(views.len(), |row| views[row] == own);
    }
    // A view starts with the length and four bytes. Rows from a dictionary share the rest of it too.
    let mut found = None;
    BooleanBuffer::collect_bool(views.len(), |row| {
        if (views[row] as u64 == own as u64) & (found != Some(views[row])) && texts.value(row) == wanted {
            found = Some(views[row]);
        }
        found == Some(views[row])
    })
}

impl ScalarUDFImpl for Condition {
    fn name(&self) -> &str {
        if self.test == Test::Both { "both" } else { "among_texts" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let argument = |at: usize, ty| call.args[at].cast_to(&ty, None)?.into_array(call.number_rows);
        Ok(ColumnarValue::Array(Arc::new(match &self.test {
            Test::Both => {
                and_kleene(argument(0, DataType::Boolean)?.as_boolean(), argument(1, DataType::Boolean)?.as_boolean())?
            }
            Test::Among(list) => {
                let texts = argument(0, DataType::Utf8View)?;
                let matches = list.iter().map(|wanted| equal_to(texts.as_string_view(), wanted));
                let any = matches.fold(BooleanBuffer::new_unset(texts.len()), |any, more| &any | &more);
                BooleanArray::new(any, texts.nulls().cloned())
            }
        })))
    }
}
