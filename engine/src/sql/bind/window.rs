//! `OVER (…)`: partitions, orders and frames, and the plan nodes that compute over them.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    AggregateUDF, Expr, LogicalPlan, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowUDF, lit,
};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr, WindowSpec, WindowType};

use super::plans::{self, named};
use super::query::MOST_ROWS;
use super::scope::Deferred;
use super::select::{Ordering, exprs};
use super::{Binder, same_name};
use crate::error::{Error, Result};
use crate::sql::keys::comparable;
use crate::sql::range_window::RangeWindow;
use crate::sql::typed::{Typed, common_type};
use crate::sql::types::INTERVAL;

/// A bound `OVER (…)`.
#[derive(Clone)]
pub(super) struct Over {
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    frame: WindowFrame,
    range: Option<Range>,
}

impl Over {
    pub fn with_rows(&self, start: WindowFrameBound, end: WindowFrameBound) -> Self {
        Self { frame: WindowFrame::new_bounds(WindowFrameUnits::Rows, start, end), range: None, ..self.clone() }
    }

    pub fn has_range_offset(&self) -> bool {
        self.range.is_some()
    }
}

/// A RANGE with an offset.
#[derive(Clone)]
struct Range {
    key: Expr,
    order: SortOptions,
    /// The key's values at the frame's start and end, unless those are unbounded.
    ends: [Option<Expr>; 2],
}

pub(super) fn inputs(window: &mut WindowFunction) -> impl Iterator<Item = &mut Expr> {
    let parameters = &mut window.params;
    let order = parameters.order_by.iter_mut().map(|key| &mut key.expr);
    parameters.args.iter_mut().chain(&mut parameters.partition_by).chain(order).chain(parameters.filter.as_deref_mut())
}

impl Binder<'_> {
    pub(super) fn over(&mut self, window: &WindowType) -> Result<Over> {
        let spec = self.window_spec(window, self.scope.windows.len())?;
        let keys =
            self.exprs(&spec.partition_by)?.into_iter().filter(|key| key.constant().is_none() && !key.ty.is_null());
        let partition_by = exprs(keys.map(|key| comparable(key, self.context)).collect::<Result<_>>()?);
        let order =
            spec.order_by.iter().map(|key| Ok((self.expr(&key.expr)?, key.options))).collect::<Result<Vec<_>>>()?;
        let mut over = Over {
            partition_by,
            order_by: self.sort_exprs(order.clone())?,
            frame: WindowFrame::new(None),
            range: None,
        };
        let (units, start, end) = match &spec.window_frame {
            Some(frame) => (frame.units, &frame.start_bound, frame.end_bound.as_ref()),
            None => (ast::WindowFrameUnits::Range, &ast::WindowFrameBound::Preceding(None), None),
        };
        let bounds = [start, end.unwrap_or(&ast::WindowFrameBound::CurrentRow)];
        if matches!(bounds, [ast::WindowFrameBound::Following(None), _] | [_, ast::WindowFrameBound::Preceding(None)]) {
            return Err(Error::data("a window frame starts after its end"));
        }
        let offsets = [self.offset(bounds[0])?, self.offset(bounds[1])?];
        let has_offsets = offsets.iter().any(Option::is_some);
        let units = match units {
            ast::WindowFrameUnits::Rows => WindowFrameUnits::Rows,
            ast::WindowFrameUnits::Range if has_offsets => {
                let [key] = &order[..] else {
                    return Err(Error::data("a RANGE with an offset needs one ORDER BY key"));
                };
                over.range = Some(self.range(key, bounds, &offsets)?);
                WindowFrameUnits::Range
            }
            // Without an order all rows are peers, as they are under a constant key.
            _ if over.order_by.is_empty() && has_offsets => {
                over.range = Some(self.range(&(Typed::of(0_i64), Default::default()), bounds, &offsets)?);
                WindowFrameUnits::Range
            }
            ast::WindowFrameUnits::Range => WindowFrameUnits::Range,
            ast::WindowFrameUnits::Groups => WindowFrameUnits::Groups,
        };
        if units != WindowFrameUnits::Rows && over.order_by.is_empty() {
            return Ok(over);
        }
        let mut start = self.frame_bound(bounds[0], offsets[0].clone(), units)?;
        let mut end = self.frame_bound(bounds[1], offsets[1].clone(), units)?;
        if over.range.is_some() {
            // Only the proof reads this frame, and DataFusion cannot compare offsets of two types.
            start = if let WindowFrameBound::Preceding(_) = start { start } else { WindowFrameBound::CurrentRow };
            end = if let WindowFrameBound::Following(_) = end { end } else { WindowFrameBound::CurrentRow };
        }
        over.frame = WindowFrame::new_bounds(units, start, end);
        Ok(over)
    }

    /// With what it takes from the first `defined` named windows.
    fn window_spec(&self, window: &WindowType, defined: usize) -> Result<WindowSpec> {
        let named = |name: &ast::Ident| {
            let at = self.scope.windows[..defined].iter().position(|window| same_name(&window.0.value, &name.value));
            let at = at.ok_or_else(|| Error::data(format!("there is no window {name}")))?;
            match &self.scope.windows[at].1 {
                NamedWindowExpr::NamedWindow(name) => self.window_spec(&WindowType::NamedWindow(name.clone()), at),
                NamedWindowExpr::WindowSpec(spec) => self.window_spec(&WindowType::WindowSpec(spec.clone()), at),
            }
        };
        let mut spec = match window {
            WindowType::NamedWindow(name) => return named(name),
            WindowType::WindowSpec(spec) => spec.clone(),
        };
        if let Some(base) = spec.window_name.take().as_ref().map(named).transpose()? {
            spec.partition_by.extend(base.partition_by);
            spec.order_by.splice(..0, base.order_by);
            spec.window_frame = spec.window_frame.or(base.window_frame);
        }
        Ok(spec)
    }

    fn offset(&mut self, bound: &ast::WindowFrameBound) -> Result<Option<Typed>> {
        match bound {
            ast::WindowFrameBound::Preceding(Some(offset)) | ast::WindowFrameBound::Following(Some(offset)) => {
                self.expr(offset).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn frame_bound(
        &self,
        bound: &ast::WindowFrameBound,
        offset: Option<Typed>,
        units: WindowFrameUnits,
    ) -> Result<WindowFrameBound> {
        let offset = match offset {
            None => ScalarValue::UInt64(None),
            Some(offset) if units == WindowFrameUnits::Range => {
                let offset = if offset.is_string_literal() { self.context.cast(offset, &INTERVAL)? } else { offset };
                offset.constant().cloned().unwrap_or(ScalarValue::UInt64(None))
            }
            Some(offset) => match self.context.cast(offset, &DataType::Int64)?.constant_integer() {
                Some(rows @ 0..) => ScalarValue::UInt64(Some(rows.min(MOST_ROWS) as u64)),
                _ => return Err(Error::data("ROWS and GROUPS take a constant that is not negative").hint("use RANGE")),
            },
        };
        Ok(match bound {
            ast::WindowFrameBound::CurrentRow => WindowFrameBound::CurrentRow,
            ast::WindowFrameBound::Preceding(_) => WindowFrameBound::Preceding(offset),
            ast::WindowFrameBound::Following(_) => WindowFrameBound::Following(offset),
        })
    }

    fn range(
        &self,
        (key, options): &Ordering,
        bounds: [&ast::WindowFrameBound; 2],
        offsets: &[Option<Typed>; 2],
    ) -> Result<Range> {
        let order =
            SortOptions { descending: options.asc == Some(false), nulls_first: options.nulls_first == Some(true) };
        let mut values = [Some(key.clone()), None, None];
        for (at, (bound, offset)) in bounds.into_iter().zip(offsets.clone()).enumerate() {
            values[at + 1] = match (bound, offset) {
                (ast::WindowFrameBound::CurrentRow, _) => Some(key.clone()),
                (_, None) => None,
                (bound, Some(offset)) => {
                    let offset =
                        if offset.is_string_literal() { self.context.cast(offset, &INTERVAL)? } else { offset };
                    let is_back = matches!(bound, ast::WindowFrameBound::Preceding(_)) != order.descending;
                    Some(self.context.call(if is_back { "-" } else { "+" }, vec![key.clone(), offset])?)
                }
            };
        }
        let ty = common_type(values.iter().flatten(), "RANGE")?;
        let alike = |value: Typed| Result::<_>::Ok(comparable(self.context.cast(value, &ty)?, self.context)?.expr);
        let [key, start, end] = values.map(|value| value.map(alike).transpose());
        Ok(Range { key: key?.unwrap_or_default(), order, ends: [start?, end?] })
    }

    pub(super) fn window_aggregate(
        &mut self,
        function: Arc<AggregateUDF>,
        mut arguments: Vec<Expr>,
        filter: Option<Expr>,
        is_distinct: bool,
        over: &Over,
        output: DataType,
    ) -> Result<Typed> {
        let Some(Range { key, order, ends }) = over.range.clone() else {
            let mut window = WindowFunction::new(function, arguments);
            window.params.filter = filter.map(Box::new);
            window.params.distinct = is_distinct;
            return Ok(self.defer_window(window, over, output));
        };
        let range =
            RangeWindow::new(function, is_distinct, order, ends.each_ref().map(Option::is_some), output.clone());
        arguments.extend([filter.unwrap_or(lit(true)), key.clone()]);
        arguments.extend(ends.map(|end| end.unwrap_or(key.clone())));
        Ok(self.defer_window(WindowFunction::new(Arc::new(WindowUDF::from(range)), arguments), over, output))
    }

    pub(super) fn defer_window(&mut self, mut window: WindowFunction, over: &Over, output: DataType) -> Typed {
        window.params.partition_by = over.partition_by.clone();
        window.params.order_by = over.order_by.clone();
        window.params.window_frame = over.frame.clone();
        let label = window.fun.name().to_owned();
        self.defer(&label, Deferred::Window(window), output)
    }

    /// Adds one node for each way of partitioning and sorting.
    pub(super) fn compute_windows(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let windows = self.scope.deferred.iter().filter_map(|(column, deferred)| match deferred {
            Deferred::Window(window) => Some((column.clone(), window.clone())),
            _ => None,
        });
        let mut windows: Vec<_> = windows.collect();
        // Without an order of its own, a window meets the rows in that of `FROM`, though they all stay peers.
        let has_peers = |name: &str| name.contains("rank") || name == "cume_dist" || name == RangeWindow::NAME;
        for (_, window) in &mut windows {
            if window.params.order_by.is_empty() && !has_peers(window.fun.name()) {
                window.params.order_by = self.scope.order.clone();
            }
        }
        let used = windows.iter_mut().flat_map(|(_, window)| inputs(window));
        let used: Vec<_> = used.map(|input| Typed::new(input.clone(), DataType::Null)).collect();
        self.refuse_in(&used, "a window function", |deferred| {
            matches!(deferred, Deferred::Window(_) | Deferred::Unnest(_))
        })?;
        let plan = self.compute(plan, &used)?;
        let mut plan = self.precompute(plan, windows.iter_mut().flat_map(|(_, window)| inputs(window)))?;
        while let Some((_, WindowFunction { params: first, .. })) = windows.first().cloned() {
            let is_alike = |(_, other): &mut (_, WindowFunction)| {
                other.params.partition_by == first.partition_by && other.params.order_by == first.order_by
            };
            let alike = windows.extract_if(.., is_alike).map(|(column, window)| named(window.into(), &column));
            plan = plans::window(plan, alike.collect())?;
        }
        Ok(plan)
    }
}
