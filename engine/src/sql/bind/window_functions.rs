//! The functions that exist only over windows.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, WindowFrameBound, lit, when};

use super::aggregates::Modifiers;
use super::query::MOST_ROWS;
use super::window::Over;
use super::{Binder, unsupported};
use crate::error::{Error, Result};
use crate::sql::typed::{Typed, common_type};

const UNBOUNDED: ScalarValue = ScalarValue::UInt64(None);
const ONE_ROW: ScalarValue = ScalarValue::UInt64(Some(1));

impl Binder<'_> {
    /// `None` if `name` is not one of them.
    pub(super) fn window_function(
        &mut self,
        name: &str,
        arguments: &[Typed],
        over: &Over,
        ignores_nulls: bool,
    ) -> Result<Option<Typed>> {
        let frameless = over.with_rows(WindowFrameBound::Preceding(UNBOUNDED), WindowFrameBound::CurrentRow);
        // DataFusion's own skip NULLs slowly or wrongly, and compute their frames themselves.
        let needs_aggregate = ignores_nulls || over.has_range_offset();
        Ok(Some(match (name, arguments) {
            ("row_number" | "rank" | "dense_rank", []) => {
                self.stock_window(name, Vec::new(), &frameless, DataType::UInt64)?
            }
            ("rank_dense", []) => self.stock_window("dense_rank", Vec::new(), &frameless, DataType::UInt64)?,
            ("percent_rank" | "cume_dist", []) => self.stock_window(name, Vec::new(), &frameless, DataType::Float64)?,
            ("ntile", [buckets]) => {
                self.stock_window(name, vec![lit(self.constant_count(name, buckets)?)], &frameless, DataType::UInt64)?
            }
            ("lag" | "lead", [value, more @ ..]) if more.len() <= 2 => {
                let rows = more.first().map_or(Ok(1), |rows| self.constant_count(name, rows))?;
                self.shifted(value, if name == "lag" { -rows } else { rows }, more.get(1), &frameless, ignores_nulls)?
            }
            ("first_value" | "first" | "last_value" | "last", [value]) => match name.trim_end_matches("_value") {
                end if needs_aggregate => self.over_frame(end, value, over.clone(), ignores_nulls)?,
                end => self.stock_window(&format!("{end}_value"), vec![value.expr.clone()], over, value.ty.clone())?,
            },
            ("nth_value", [value, place]) => match self.constant_count(name, place)? {
                ..=0 => Typed::null(&value.ty)?,
                place if needs_aggregate => {
                    let all = self.over_frame("list", value, over.clone(), ignores_nulls)?;
                    self.context.call("list_extract", vec![all, Typed::of(place)])?
                }
                place => self.stock_window(name, vec![value.expr.clone(), lit(place)], over, value.ty.clone())?,
            },
            _ if self.context.state.window_functions().contains_key(name) => {
                return Err(Error::data(format!("{name}() does not take {} arguments", arguments.len())));
            }
            _ => return Ok(None),
        }))
    }

    /// The value so many rows later.
    fn shifted(
        &mut self,
        value: &Typed,
        rows: i64,
        default: Option<&Typed>,
        over: &Over,
        ignores_nulls: bool,
    ) -> Result<Typed> {
        let name = if rows < 0 { "lag" } else { "lead" };
        let ty = common_type([value].into_iter().chain(default), name)?;
        let value = self.context.cast(value.clone(), &ty)?;
        let shifted = match rows {
            0 => return Ok(value),
            _ if !ignores_nulls => self.stock_window(name, vec![value.expr, lit(rows.abs())], over, ty.clone())?,
            _ => {
                let (end, frame) = match rows < 0 {
                    true => (
                        "last",
                        over.with_rows(WindowFrameBound::Preceding(UNBOUNDED), WindowFrameBound::Preceding(ONE_ROW)),
                    ),
                    false => (
                        "first",
                        over.with_rows(WindowFrameBound::Following(ONE_ROW), WindowFrameBound::Following(UNBOUNDED)),
                    ),
                };
                match rows.abs() {
                    1 => self.over_frame(end, &value, frame, true)?,
                    _ => {
                        let all = self.over_frame("list", &value, frame, true)?;
                        self.context.call("list_extract", vec![all, Typed::of(rows)])?
                    }
                }
            }
        };
        let Some(default) = default else { return Ok(shifted) };
        // DataFusion takes only a constant for the default.
        let found = match ignores_nulls {
            true => shifted.clone(),
            false => self.stock_window(name, vec![lit(true), lit(rows.abs())], over, DataType::Boolean)?,
        };
        let default = self.context.cast(default.clone(), &ty)?;
        Ok(Typed::new(when(found.expr.is_null(), default.expr).otherwise(shifted.expr)?, ty))
    }

    fn over_frame(&mut self, aggregate: &str, value: &Typed, over: Over, ignores_nulls: bool) -> Result<Typed> {
        let filter = ignores_nulls.then(|| value.expr.clone().is_not_null());
        self.aggregate(aggregate, vec![value.clone()], Modifiers { filter, over: Some(over), ..Modifiers::default() })
    }

    fn stock_window(&mut self, name: &str, arguments: Vec<Expr>, over: &Over, output: DataType) -> Result<Typed> {
        let function = self.context.state.window_functions().get(name).cloned();
        let function = function.ok_or_else(|| Error::internal(format!("there is no window function {name}")))?;
        let column = self.defer_window(WindowFunction::new(function, arguments), over, output);
        Ok(if column.ty == DataType::UInt64 { self.conform(column, &[]) } else { column })
    }

    fn constant_count(&self, name: &str, count: &Typed) -> Result<i64> {
        let count = self.context.cast(count.clone(), &DataType::Int64)?.constant_integer();
        let hint = "number the rows with row_number(), and join on that";
        let count = count.ok_or_else(|| unsupported(format!("{name}() with a count that varies"), hint))?;
        Ok(count.clamp(-MOST_ROWS, MOST_ROWS))
    }
}
