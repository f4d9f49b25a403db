//! The fold that keeps its rows, for aggregates that need them all at once.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::physical_expr::expressions::Literal;
use foldhash::HashSet;

use super::encoding::{By, Encoded, Encoder, Entry};
use super::fold::{Fold, any_null, fold_runs};
use super::folded::Family;
use crate::error::Error;

/// A smaller state is not worth thinning.
const THIN_BYTES: usize = 256;

/// The rows of some groups, one group after another, each in the call's order.
pub(super) struct Groups<'a> {
    columns: Vec<ArrayRef>,
    pub offsets: OffsetBuffer<i32>,
    /// The call's last argument, if that is a constant.
    pub parameter: &'a ScalarValue,
    pub output: &'a DataType,
}

impl Groups<'_> {
    pub fn values(&self) -> &ArrayRef {
        &self.columns[0]
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }

    /// Makes the result NULL for a group without rows.
    pub fn nulls(&self) -> Option<NullBuffer> {
        Some(self.ranges().map(|rows| !rows.is_empty()).collect())
    }
}

/// What becomes of a group's values.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub output: fn(&[DataType]) -> DataType,
    pub finish: fn(&Groups) -> Result<ArrayRef>,
    pub keeps_nulls: bool,
    pub is_ordered: bool,
    /// Keeps only the first rows by this key. The parameter says how many.
    pub top: Option<By>,
}

impl Summary {
    /// Of the values that are not NULL, in any order.
    pub fn new(output: fn(&[DataType]) -> DataType, finish: fn(&Groups) -> Result<ArrayRef>) -> Self {
        Self { output, finish, keeps_nulls: false, is_ordered: false, top: None }
    }
}

type Finish = Box<dyn Fn(&Groups) -> Result<ArrayRef> + Send + Sync>;

pub(super) struct Collect {
    encoder: Encoder,
    /// A row in which one of so many first arguments is NULL is left out.
    required: usize,
    is_distinct: bool,
    limit: Option<usize>,
    parameter: ScalarValue,
    output: DataType,
    finish: Finish,
}

impl Collect {
    /// Gives `fold` each distinct row once.
    pub fn distinct(fold: impl Fold, call: &AccumulatorArgs) -> Result<Self> {
        Ok(Self {
            encoder: Encoder::new(call, call.exprs.len())?,
            required: call.exprs.len(),
            is_distinct: true,
            limit: None,
            parameter: ScalarValue::Null,
            output: call.return_type().clone(),
            finish: Box::new(move |groups| fold_runs(&fold, &groups.columns, groups.offsets.lengths())),
        })
    }

    /// The entries that count, in order.
    fn entries<'a>(&self, state: &'a [u8]) -> Vec<Entry<'a>> {
        let mut entries: Vec<_> = Entry::all(state).collect();
        if self.encoder.has_keys() {
            entries.sort_by_key(|entry| entry.key);
        }
        if self.is_distinct {
            let mut seen = HashSet::default();
            entries.retain(|entry| seen.insert(entry.value));
        }
        entries.truncate(self.limit.unwrap_or(usize::MAX));
        entries
    }

    /// Drops the entries that can no longer count, when the state is about to outgrow its memory.
    fn make_room(&self, state: &mut Vec<u8>, bytes: usize) {
        let is_full = state.len() >= THIN_BYTES && state.len() + bytes > state.capacity();
        if is_full && (self.is_distinct || self.limit.is_some()) {
            let mut thinned = Vec::new();
            self.entries(state).into_iter().for_each(|entry| entry.append_to(&mut thinned));
            thinned.reserve(thinned.len() + bytes);
            *state = thinned;
        }
    }
}

impl Family for Collect {
    type Kind = Summary;
    const HANDLES_DISTINCT: bool = true;

    fn new(summary: Summary, call: &AccumulatorArgs) -> Result<Self> {
        let literal = call.exprs[1..].last().and_then(|last| last.downcast_ref::<Literal>());
        let parameter = literal.map_or(ScalarValue::Null, |literal| literal.value().clone());
        let encoder = Encoder::new(call, 1)?;
        Ok(Self {
            encoder: if summary.is_ordered { encoder.ordered(summary.top, call) } else { encoder },
            required: if summary.keeps_nulls { 0 } else { summary.top.map_or(0, |by| by.argument) + 1 },
            is_distinct: call.is_distinct,
            limit: match (summary.top, &parameter) {
                (Some(_), ScalarValue::Int64(Some(limit))) => Some(*limit as usize),
                _ => None,
            },
            parameter,
            output: call.return_type().clone(),
            finish: Box::new(summary.finish),
        })
    }

    fn output(summary: Summary, arguments: &[DataType]) -> DataType {
        (summary.output)(arguments)
    }

    fn is_ordered(summary: Summary) -> bool {
        summary.is_ordered
    }
}

impl Fold for Collect {
    type State = Vec<u8>;
    type Batch = Encoded;
    const KEEPS_ROWS: bool = true;

    fn read(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        self.encoder.encode(columns)
    }

    fn nulls(&self, columns: &[ArrayRef]) -> Option<NullBuffer> {
        any_null(&columns[..self.required])
    }

    fn add(&self, state: &mut Vec<u8>, batch: &Encoded, row: usize) -> Result<()> {
        let entry = batch.entry(row);
        self.make_room(state, entry.most_bytes());
        entry.append_to(state);
        Ok(())
    }

    fn merge(&self, state: &mut Vec<u8>, later: &Vec<u8>) -> Result<()> {
        self.make_room(state, later.len());
        state.extend_from_slice(later);
        Ok(())
    }

    fn finish(&self, states: &[Vec<u8>]) -> Result<ArrayRef> {
        let mut values = Vec::new();
        let mut offsets = vec![0];
        for state in states {
            values.extend(self.entries(state).iter().map(|entry| entry.value));
            offsets.push(values.len().try_into().map_err(|_| Error::data("an aggregate holds too many values"))?);
        }
        let columns = self.encoder.decode(&values)?;
        drop(values);
        let offsets = OffsetBuffer::new(offsets.into());
        (self.finish)(&Groups { columns, offsets, parameter: &self.parameter, output: &self.output })
    }
}
