//! Drops the rows that a join cannot match as early as it can: right after their scan, below other joins
//! and groupings.
//!
//! A join reads all of its left side first. The integer keys that pass on the way set bits in a sieve, and
//! rows on the right whose bit is not set go no further. Testing a bit is far cheaper than a lookup.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;

type Plan = Arc<dyn ExecutionPlan>;

/// After a batch that mostly passes, this many go untested.
const BATCHES_SKIPPED: usize = 16;
/// The sieve is then 32 MiB.
const MOST_BITS: u64 = 1 << 28;

pub(in crate::sql) fn add_sieves(plan: Plan) -> Result<Plan> {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, RightSemi};
    let suits = |join: &&HashJoinExec| {
        *join.partition_mode() == PartitionMode::CollectLeft
            && matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi)
            && join.null_equality() == NullEquality::NullEqualsNothing
            && join.left().properties().partitioning.partition_count() == 1
            && !join.null_aware
    };
    let add = |node: Plan| {
        let Some(join) = node.downcast_ref::<HashJoinExec>().filter(suits) else { return Ok(Transformed::no(node)) };
        let (mut left, mut right) = (join.left().clone(), join.right().clone());
        for (built, probed) in join.on().iter().filter_map(|(a, b)| place(a).zip(place(b))) {
            if matches!(right.schema().field(probed).data_type(), DataType::Int32 | DataType::Int64 | DataType::Date32)
            {
                let sieve = Shared::default();
                left = Arc::new(Sifting { input: left, key: built, sieve: sieve.clone(), fills: true });
                right = sift(right, probed, sieve)?;
            }
        }
        replace_children_if_necessary(node, vec![left, right]).map(Transformed::yes)
    };
    plan.transform_up(add).data()
}

fn place(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

fn sift(plan: Plan, key: usize, sieve: Shared) -> Result<Plan> {
    let Some((child, key)) = origin(&plan, key) else {
        return Ok(Arc::new(Sifting { input: plan, key, sieve, fills: false }));
    };
    let mut children: Vec<_> = plan.children().into_iter().cloned().collect();
    children[child] = sift(children[child].clone(), key, sieve)?;
    replace_children_if_necessary(plan, children)
}

/// The child and column that a column comes from, if dropping one of its values there drops just that value here.
fn origin(plan: &Plan, key: usize) -> Option<(usize, usize)> {
    let unprojected = |projection: Option<&[usize]>| projection.map_or(key, |kept| kept[key]);
    if plan.fetch().is_some() {
        None
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        Some((0, place(&projection.expr()[key].expr)?))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        Some((0, unprojected(filter.projection().as_deref())))
    } else if let Some(grouping) = plan.downcast_ref::<AggregateExec>() {
        let is_plain = grouping.group_expr().is_single() && grouping.limit_options().is_none();
        Some((0, place(&grouping.group_expr().expr().get(key).filter(|_| is_plain)?.0)?))
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let (key, left_columns) = (unprojected(join.projection.as_deref()), join.left().schema().fields().len());
        match (join.join_type(), key.checked_sub(left_columns)) {
            (JoinType::RightSemi | JoinType::RightAnti, _) => Some((1, key)),
            (JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti, None) => Some((0, key)),
            (JoinType::Inner | JoinType::Right, Some(key)) => Some((1, key)),
            _ => None,
        }
    } else {
        let fills = plan.downcast_ref::<Sifting>().is_some_and(|sifting| sifting.fills);
        (fills || ["Barrier", "RepartitionExec", "CoalescePartitionsExec"].contains(&plan.name())).then_some((0, key))
    }
}

/// Empty until the left side has ended.
type Shared = Arc<Mutex<Option<Arc<Sieve>>>>;

/// Close keys have a bit each. Others are hashed, and so let a few strangers through.
#[derive(Debug)]
struct Sieve {
    least: i64,
    factor: u64,
    shift: u32,
    /// The last bit is never set, and stands for every key beyond the others.
    words: Vec<u64>,
}

fn integers(keys: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    Ok(cast(keys, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
}

impl Sieve {
    /// Whatever lies under a NULL counts as a key, which does no harm.
    fn of(arrays: &[ArrayRef]) -> Result<Self> {
        let (mut least, mut most, count) =
            (i64::MAX, i64::MIN, arrays.iter().map(|keys| keys.len() as u64).sum::<u64>());
        for keys in arrays {
            integers(keys)?.iter().for_each(|key| (least, most) = (least.min(*key), most.max(*key)));
        }
        let hashed = (32 * count).next_power_of_two().clamp(64, MOST_BITS);
        let (bits, factor, shift) = match most.abs_diff(least) {
            range if range < (16 * hashed).clamp(1 << 20, MOST_BITS) => (range + 1, 1, 0),
            _ => (hashed, 0x9e37_79b9_7f4a_7c15, 64 - hashed.ilog2()),
        };
        let mut sieve = Self { least, factor, shift, words: vec![0; bits as usize / 64 + 2] };
        for keys in arrays {
            for key in &integers(keys)? {
                let bit = sieve.bit(*key);
                sieve.words[bit / 64] |= 1 << (bit % 64);
            }
        }
        Ok(sieve)
    }

    fn bit(&self, key: i64) -> usize {
        let bit = (key.wrapping_sub(self.least) as u64).wrapping_mul(self.factor) >> self.shift;
        (bit as usize).min(self.words.len() * 64 - 1)
    }

    fn test(&self, keys: &[i64]) -> BooleanBuffer {
        BooleanBuffer::collect_bool(keys.len(), |row| {
            let bit = self.bit(keys[row]);
            self.words[bit / 64] >> (bit % 64) & 1 == 1
        })
    }
}

/// Fills a sieve with the keys of its input, or passes its input through one.
#[derive(Debug, Clone)]
struct Sifting {
    input: Plan,
    key: usize,
    sieve: Shared,
    fills: bool,
}

impl Sifting {
    fn fill(self, mut input: SendableRecordBatchStream) -> impl Stream<Item = Result<RecordBatch>> {
        // The plan may have run before.
        *self.sieve.lock() = None;
        let mut keys = Vec::new();
        futures::stream::poll_fn(move |context| {
            input.poll_next_unpin(context).map(|next| {
                match &next {
                    Some(batch) => keys.extend(batch.iter().map(|batch| batch.column(self.key).clone())),
                    None => *self.sieve.lock() = Sieve::of(&keys).ok().map(Arc::new),
                }
                next
            })
        })
    }

    fn pass(self, input: SendableRecordBatchStream) -> impl Stream<Item = Result<RecordBatch>> {
        let mut untested: usize = 0;
        input.map(move |batch| {
            let (batch, sieve) = (batch?, self.sieve.lock().clone());
            untested = untested.saturating_sub(1);
            let Some(sieve) = sieve.filter(|_| untested == 0) else { return Ok(batch) };
            let kept = sieve.test(&integers(batch.column(self.key))?);
            if 2 * kept.count_set_bits() > kept.len() {
                untested = BATCHES_SKIPPED;
                return Ok(batch);
            }
            Ok(filter_record_batch(&batch, &BooleanArray::new(kept, None))?)
        })
    }
}

impl DisplayAs for Sifting {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", if self.fills { "FillSieve" } else { "Sift" }, self.schema().field(self.key).name())
    }
}

impl ExecutionPlan for Sifting {
    fn name(&self) -> &str {
        "Sifting"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..(*self).clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (own, input) = (self.clone(), self.input.execute(partition, context)?);
        let batches = if self.fills { own.fill(input).boxed() } else { own.pass(input).boxed() };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
