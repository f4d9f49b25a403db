//! `GROUP BY` with a quicker way to find each row's group. The aggregates themselves are DataFusion's.
//!
//! It does not spill. If it runs out of memory the query starts again with the stock operator, so it
//! is used only where no row can have come out by then.

mod keys;
mod table;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateMode, aggregate_expressions, evaluate_many,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties};
use futures::{StreamExt, TryStreamExt};
use keys::Groups;

const BATCH_ROWS: usize = 8192;
/// A partial grouping that has not halved this many rows passes the rest on as they are.
const TRIAL_ROWS: usize = 100_000;

/// `is_small` says that the input is far from filling the memory.
pub(super) fn substitute(plan: Arc<dyn ExecutionPlan>, is_small: bool) -> Result<Arc<dyn ExecutionPlan>> {
    let interleaves = |node: &Arc<dyn ExecutionPlan>| {
        Ok(node.properties().partitioning.partition_count() > 1
            || (node.children().len() > 1 && !node.name().contains("Join")))
    };
    let is_safe = is_small || !plan.exists(interleaves)?;
    let substitute = |node: Arc<dyn ExecutionPlan>| {
        Ok(match node.downcast_ref::<AggregateExec>().filter(|stock| suits(stock)) {
            Some(stock) if is_safe || *stock.mode() == AggregateMode::Partial => {
                Transformed::yes(
                    Arc::new(Grouping { input: stock.input().clone(), stock: Arc::new(stock.clone()) }) as _
                )
            }
            _ => Transformed::no(node),
        })
    };
    plan.transform_up(substitute).data()
}

fn suits(stock: &AggregateExec) -> bool {
    let (keys, schema) = (stock.group_expr().expr().len(), stock.schema());
    (1..=keys::MOST_KEYS).contains(&keys)
        && stock.group_expr().is_single()
        && *stock.mode() != AggregateMode::PartialReduce
        && *stock.input_order_mode() == InputOrderMode::Linear
        && stock.limit_options().is_none()
        && schema.fields()[..keys].iter().all(|key| keys::is_supported(key.data_type()))
        && stock
            .aggr_expr()
            .iter()
            .all(|aggregate| aggregate.groups_accumulator_supported() && aggregate.order_bys().is_empty())
}

#[derive(Debug)]
struct Grouping {
    /// Says what to compute. Its own input is not used.
    stock: Arc<AggregateExec>,
    input: Arc<dyn ExecutionPlan>,
}

impl DisplayAs for Grouping {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt_as(format, f)
    }
}

impl ExecutionPlan for Grouping {
    fn name(&self) -> &str {
        "Grouping"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { stock: self.stock.clone(), input: children.swap_remove(0) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let stock = self.stock.clone();
        let pass = Pass {
            arguments: aggregate_expressions(stock.aggr_expr(), stock.mode(), stock.group_expr().expr().len())?,
            accumulators: stock
                .aggr_expr()
                .iter()
                .map(|aggregate| aggregate.create_groups_accumulator())
                .collect::<Result<_>>()?,
            groups: no_groups(&stock),
            // The pool divides itself among those who can make room, and a partial grouping can.
            memory: MemoryConsumer::new("Grouping")
                .with_can_spill(*stock.mode() == AggregateMode::Partial)
                .register(context.memory_pool()),
            input: self.input.execute(partition, context)?,
            stock,
            numbers: Vec::new(),
            rows: 0,
            passes_on: false,
        };
        let results = futures::stream::try_unfold(Some(pass), async |pass| {
            let Some(mut pass) = pass else { return Result::<_>::Ok(None) };
            let (batch, is_last) = pass.advance().await?;
            let starts = (0..batch.num_rows()).step_by(BATCH_ROWS);
            let slices = starts.map(move |start| Ok(batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start))));
            Ok(Some((futures::stream::iter(slices), (!is_last).then_some(pass))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), results.try_flatten())))
    }
}

fn no_groups(stock: &AggregateExec) -> Groups {
    Groups::new(
        stock.schema().fields()[..stock.group_expr().expr().len()].iter().map(|key| key.data_type().clone()).collect(),
    )
}

struct Pass {
    stock: Arc<AggregateExec>,
    input: SendableRecordBatchStream,
    arguments: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    groups: Groups,
    /// The group of each row of a batch.
    numbers: Vec<usize>,
    memory: MemoryReservation,
    rows: usize,
    passes_on: bool,
}

impl Pass {
    /// The next rows to give, and whether they are the last.
    async fn advance(&mut self) -> Result<(RecordBatch, bool)> {
        let is_partial = *self.stock.mode() == AggregateMode::Partial;
        while let Some(batch) = self.input.next().await.transpose()? {
            if batch.num_rows() == 0 {
                continue;
            } else if let Some(states) = self.take(&batch)? {
                return Ok((states, false));
            }
            let (bytes, is_full) = self.groups.size();
            let bytes = bytes + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>();
            // Vectors double, and the result is built beside them.
            let has_room = !is_full && self.memory.try_resize(bytes + bytes / 2).is_ok();
            self.passes_on = is_partial && self.rows >= TRIAL_ROWS && self.groups.table.len() * 10 > self.rows * 8;
            match (has_room, is_partial) {
                (false, false) => return resources_err!("the groups do not fit in memory"),
                (true, _) if !self.passes_on => {}
                _ => return Ok((self.emit()?, false)),
            }
        }
        Ok((self.emit()?, true))
    }

    fn take(&mut self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        let evaluate = |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(batch)?.into_array(batch.num_rows());
        let mut keys: Vec<ArrayRef> =
            self.stock.group_expr().expr().iter().map(|(key, _)| evaluate(key)).collect::<Result<_>>()?;
        if !self.passes_on {
            self.groups.intern(&keys, &mut self.numbers)?;
            self.rows += batch.num_rows();
        }
        let (total, arguments) = (self.groups.table.len(), evaluate_many(&self.arguments, batch)?);
        for ((accumulator, values), filter) in self.accumulators.iter_mut().zip(arguments).zip(self.stock.filter_expr())
        {
            if self.stock.mode().input_mode() != AggregateInputMode::Raw {
                accumulator.merge_batch(&values, &self.numbers, total)?;
                continue;
            }
            let filter = filter.as_ref().map(evaluate).transpose()?;
            let filter = filter.as_ref().map(|filter| filter.as_boolean());
            match self.passes_on {
                true => keys.extend(accumulator.convert_to_state(&values, filter)?),
                false => accumulator.update_batch(&values, &self.numbers, filter, total)?,
            }
        }
        self.passes_on.then(|| Ok(RecordBatch::try_new(self.stock.schema(), keys)?)).transpose()
    }

    fn emit(&mut self) -> Result<RecordBatch> {
        if self.groups.table.len() == 0 {
            return Ok(RecordBatch::new_empty(self.stock.schema()));
        }
        let mut arrays = std::mem::replace(&mut self.groups, no_groups(&self.stock)).into_arrays()?;
        for (accumulator, aggregate) in self.accumulators.iter_mut().zip(self.stock.aggr_expr()) {
            match self.stock.mode() {
                AggregateMode::Partial => arrays
                    .extend(std::mem::replace(accumulator, aggregate.create_groups_accumulator()?).state(EmitTo::All)?),
                _ => arrays.push(accumulator.evaluate(EmitTo::All)?),
            }
        }
        self.rows = 0;
        self.memory.free();
        Ok(RecordBatch::try_new(self.stock.schema(), arrays)?)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int64Array, StringViewArray};
    use arrow::compute::cast;
    use arrow::datatypes::{DataType, TimeUnit};
    use arrow::util::display::array_value_to_string;
    use datafusion::datasource::MemTable;
    use datafusion::prelude::{SessionConfig, SessionContext};
    use fastrand::Rng;

    use super::*;

    /// Values that drift and spread as rows go by, so that windows have to widen.
    fn column(rng: &mut Rng, rows: usize) -> ArrayRef {
        let (spread, step, nulls) = (
            rng.choice([1, 3, 50, 5000, i64::MAX]).unwrap(),
            rng.choice([1, 1, 1 << 20, 1 << 61]).unwrap(),
            rng.choice([0, 0, 9]).unwrap(),
        );
        let (base, drift) = (rng.choice([0, -7, i64::MAX - 3]).unwrap(), rng.choice([0, 0, 1, -1]).unwrap());
        let mut value = |row: i64| {
            (rng.u8(..100) >= nulls || row < 100)
                .then(|| rng.i64(0..spread).wrapping_add(drift * row / 64).wrapping_mul(step).wrapping_add(base))
        };
        let values: Int64Array = (0..rows as i64).map(&mut value).collect();
        match rng.u8(..8) {
            0 | 1 => Arc::new(
                values
                    .iter()
                    .map(|value| value.map(|value| value.to_string().replace('0', "")))
                    .collect::<StringViewArray>(),
            ),
            2 => Arc::new(
                values
                    .iter()
                    .map(|value| value.map(|value| i128::from(value) << (step % 60)))
                    .collect::<Decimal128Array>(),
            ),
            3 => cast(&values, &DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))).unwrap(),
            4 => cast(&values, &rng.choice([DataType::Int16, DataType::Boolean, DataType::Date32]).unwrap()).unwrap(),
            _ => Arc::new(values),
        }
    }

    #[test]
    fn it_gives_what_the_stock_operator_does() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let (rows, keys) = (if seed % 100 == 0 { 260_000 } else { rng.usize(0..3000) }, rng.usize(1..4));
            let values =
                Arc::new(Int64Array::from_iter((0..rows).map(|_| rng.bool().then(|| rng.i64(-9..9))))) as ArrayRef;
            let columns = (0..keys).map(|at| (format!("k{at}"), column(&mut rng, rows), true)).chain([(
                "v".into(),
                values,
                true,
            )]);
            let all = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
            let size = rng.usize(1..9000);
            let batches = (0..rows).step_by(size).map(|start| all.slice(start, size.min(rows - start))).collect();
            let context =
                SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1 + seed as usize % 3));
            context.register_table("t", Arc::new(MemTable::try_new(all.schema(), vec![batches]).unwrap())).unwrap();
            let keys = (0..keys).map(|at| format!("k{at}")).collect::<Vec<_>>().join(", ");
            let sql =
                format!("SELECT {keys}, count(*), sum(v), min(v), max(v) FILTER (WHERE v < 3) FROM t GROUP BY {keys}");
            let [ours, stock] = [true, false].map(|is_ours| {
                let plan = runtime.block_on(async { context.sql(&sql).await?.create_physical_plan().await }).unwrap();
                let plan = if is_ours { substitute(plan, true).unwrap() } else { plan };
                assert!(rows == 0 || plan.exists(|node| Ok(node.name() == "Grouping")).unwrap() == is_ours);
                let mut lines = Vec::new();
                for batch in runtime.block_on(datafusion::physical_plan::collect(plan, context.task_ctx())).unwrap() {
                    let plain = |array: &ArrayRef| {
                        if array.data_type().is_temporal() {
                            cast(array, &DataType::Int64).unwrap()
                        } else {
                            array.clone()
                        }
                    };
                    let arrays: Vec<_> = batch.columns().iter().map(plain).collect();
                    let line = |row| {
                        arrays
                            .iter()
                            .map(|array| (array.is_null(row), array_value_to_string(array, row).unwrap()))
                            .collect::<Vec<_>>()
                    };
                    lines.extend((0..batch.num_rows()).map(line));
                }
                lines.sort_unstable();
                lines
            });
            assert!(ours == stock, "seed {seed}");
        }
    }
}
