//! Takes rows into a keyed table, and others out: which stored files have to compete again, who wins,
//! and what is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use rayon::prelude::*;

use super::arrivals::{Arrival, by_key};
use super::ranges::Ranges;
use super::resolve::{IdSet, Ids, losers};
use super::rewrite::FilesBySpan;
use super::spans::{owner_of, start_of};
use crate::error::{Error, Result, nearest, quote};
use crate::plan::Graph;
use crate::project::{Keying, Project, Table};
use crate::run::Options;
use crate::run::conform::convert_batch;
use crate::run::scatter::{Fragments, Scatter, for_each_run, scatter_each};
use crate::table::{DataFile, Holding, Keyed, Part, Receipt, Snapshot, hidden_columns, read_file};
use crate::time::{Span, Zone};
use crate::values::{Column, Type, find_column, schema_of};

pub(super) struct Upsert<'a> {
    pub project: &'a Project,
    pub options: &'a Options,
    pub table: &'a Table,
    pub stored: &'a Snapshot,
    pub columns: Vec<Column>,
    /// With the hidden ones after them.
    pub all_columns: Vec<Column>,
    /// Empty if no two rows compete.
    pub key: Vec<Column>,
    pub cursor: Option<Column>,
    /// The origins whose stored rows go.
    pub retracted: Ranges,
    /// An origin's place in the order of pieces.
    pub order: &'a (dyn Fn(i64) -> i64 + Sync),
    /// A stored row's new origin, from its old one and its time.
    pub reown: Option<&'a (dyn Fn(i64, i64) -> i64 + Sync)>,
    /// For a database: the time whose rows are stored.
    pub mirrored: Option<Span>,
    /// Whether stored files may be damaged, so that they must not be relied on.
    pub forced: bool,
    pub is_relaid: bool,
    state: Keyed,
}

pub(super) struct Upserted {
    /// All the files of each span that changed.
    pub spans: FilesBySpan,
    pub state: Keyed,
    pub columns: Vec<Column>,
}

/// A file whose rows stay where they are, unless they lose or are retracted.
pub(super) struct Stored<'a> {
    /// `None` for a shadow.
    pub span: Option<Span>,
    pub file: &'a DataFile,
    pub holds: Holding,
}

/// Stored rows that compete again.
enum Again<'a> {
    File(&'a DataFile),
    /// A partition whose files do not say where their rows are from.
    Unmarked(&'a Arc<Receipt>),
}

/// The origins and the stamps of a batch that ends with them.
pub(super) fn hidden(batch: &RecordBatch) -> [&[i64]; 2] {
    [2, 1].map(|back| &batch.column(batch.num_columns() - back).as_primitive::<Int64Type>().values()[..])
}

impl<'a> Upsert<'a> {
    pub fn new(graph: &'a Graph, index: usize, columns: Vec<Column>, keying: &Keying) -> Result<Self> {
        let node = &graph.nodes[index];
        let all_columns = [&columns[..], &hidden_columns()].concat();
        // Until a row has come, the columns are only those that the project names.
        let has_columns = keying.key.iter().any(|name| find_column(&all_columns, name).is_some()) || node.has_rows();
        let named = |setting: &str, name: &String| match find_column(&all_columns, name) {
            Some(at) => Ok(all_columns[at].clone()),
            None if !has_columns => Ok(Column::new(name, Type::Unknown)),
            None => {
                let nearest = nearest(name, columns.iter().map(|column| &*column.name)).unwrap_or_default();
                Err(Error::data(format!("`{setting}` names {}, which is not a column", quote(name)))
                    .hint(format!("the nearest is `{nearest}`")))
            }
        };
        let old = node.stored.manifest.keyed.clone().unwrap_or_default();
        let cursor = keying.cursor.as_ref().map(|name| named("cursor", name)).transpose()?;
        let ranks_text_by_value = cursor.as_ref().is_some_and(|cursor| cursor.ty == Type::Text);
        Ok(Self {
            project: graph.project,
            options: graph.options,
            table: node.table,
            stored: &node.stored,
            key: keying.key.iter().map(|name| named("key", name)).collect::<Result<_>>()?,
            cursor,
            retracted: Ranges::default(),
            order: &|origin| origin,
            reown: None,
            mirrored: None,
            forced: graph.request.rebuild,
            is_relaid: node.is_relaid(),
            state: Keyed { key: keying.key.clone(), cursor: keying.cursor.clone(), ranks_text_by_value, ..old },
            columns,
            all_columns,
        })
    }

    /// Of the fragments, only rows with these tags count.
    pub fn run(&self, fragments: &Fragments, tags: &BTreeSet<u32>) -> Result<Upserted> {
        let (again, stored) = self.sort_files()?;
        let (results, returning) =
            scatter_each(&again, (&self.table.layout, self.options), |again, scatter| self.scatter(again, scatter))?;
        results.into_iter().collect::<Result<()>>()?;
        let mut arrivals: Vec<_> = Arrival::all(&returning, None).chain(Arrival::all(fragments, Some(tags))).collect();
        let arriving: u64 = arrivals.iter().map(|arrival| arrival.rows).sum();
        let file_rows = self.file_rows(arriving + stored.iter().map(|stored| stored.holds.digest.rows).sum::<u64>());
        let ranges;
        if self.table.calendar().is_whole() && arriving > file_rows && self.mirrored.is_none() {
            ranges = by_key(self, &arrivals, file_rows * 3 / 4)?;
            arrivals = Arrival::all(&ranges, None).collect();
            arrivals.iter_mut().for_each(|arrival| (arrival.group, arrival.span) = (arrival.span.start, Span::ALL));
        } else if self.table.calendar().is_whole() && arriving > file_rows {
            // A database gives its rows in the order of their keys.
            arrivals.iter_mut().zip(0..).for_each(|(arrival, group)| arrival.group = group);
        }
        let contested =
            if self.mirrored.is_some() { 0 } else { stored.iter().take_while(|stored| stored.span.is_some()).count() };
        let mut lost = match self.key.is_empty() {
            true => vec![Vec::new(); contested + arrivals.len()],
            false => losers(self, &stored[..contested], &arrivals)?,
        };
        lost.splice(contested..contested, vec![Vec::new(); stored.len() - contested]);
        let (spans, shadows) = self.rewrite(&stored, &arrivals, &lost, file_rows)?;
        Ok(Upserted { spans, state: Keyed { shadows, ..self.state.clone() }, columns: self.columns.clone() })
    }

    /// Without spans, only its files keep a small change from rewriting much, so they are smaller.
    fn file_rows(&self, rows: u64) -> u64 {
        if self.table.calendar().is_whole() { (rows.isqrt() * 64).clamp(16 << 10, 1 << 20) } else { 1 << 20 }
    }

    /// Whether the stored winners were chosen by another rule, or by none.
    pub fn is_rekeyed(&self) -> bool {
        let is_same = |old: &Keyed| {
            (&old.key, &old.cursor) == (&self.state.key, &self.state.cursor)
                && old.ranks_text_by_value == self.state.ranks_text_by_value
        };
        self.mirrored.is_none() && !self.stored.manifest.keyed.as_ref().is_some_and(is_same)
    }

    /// The rows that compete again, and the files that may stay, shadows last. The rest is retracted whole.
    fn sort_files(&self) -> Result<(Vec<Again<'a>>, Vec<Stored<'a>>)> {
        let fits = |old: &Column| old.ty == Type::Unknown || self.columns.contains(old);
        let everything = self.is_rekeyed() || self.is_relaid || !self.stored.columns().iter().all(fits);
        let (mut again, mut stored) = (Vec::new(), Vec::new());
        let is_live = |file: &&DataFile| !file.holds.is_some_and(|holds| self.retracted.cover(holds.origins));
        let settled = |span, file: &'a DataFile| Stored { span, file, holds: file.holds.unwrap_or_default() };
        for receipt in self.stored.receipts.values().filter(|receipt| !receipt.files.is_empty()) {
            match receipt.is_keyed() {
                false
                    if receipt.runs().iter().all(|(owner, _)| {
                        self.retracted.cover((self.origin_of(receipt, *owner), self.origin_of(receipt, *owner)))
                    }) => {}
                false => again.push(Again::Unmarked(receipt)),
                true if everything => again.extend(receipt.files.iter().filter(is_live).map(Again::File)),
                true => {
                    stored.extend(receipt.files.iter().filter(is_live).map(|file| settled(Some(receipt.span), file)))
                }
            }
        }
        let shadows: Vec<_> = self.stored.manifest.shadows().iter().filter(is_live).collect();
        let is_marked = self.stored.receipts.values().all(|receipt| receipt.is_keyed());
        let freed = match () {
            () if self.mirrored.is_some() || shadows.is_empty() => Some(IdSet::new(Vec::new())),
            () if everything || self.forced || !is_marked => None,
            () => self.freed_keys()?,
        };
        let competes =
            |file: &&DataFile| match &freed {
                Some(freed) => Ok(freed.meets(file.holds.and_then(|holds| holds.keys))
                    && self.any_key(file, |id| freed.contains(id))?),
                None => Ok(true),
            };
        for (file, competes) in shadows.iter().zip(shadows.par_iter().map(competes).collect::<Result<Vec<_>>>()?) {
            if competes { again.push(Again::File(file)) } else { stored.push(settled(None, file)) }
        }
        Ok((again, stored))
    }

    /// The keys whose winners are retracted, unless they may be too many to hold.
    fn freed_keys(&self) -> Result<Option<IdSet>> {
        let files = self.stored.receipts.values().flat_map(|receipt| &receipt.files);
        let files: Vec<_> = files
            .filter_map(|file| Some((file, file.holds.filter(|holds| self.retracted.meet(holds.origins))?)))
            .collect();
        if files.iter().map(|(_, holds)| holds.digest.rows).sum::<u64>() > self.options.share_among(1).bytes as u64 / 64
        {
            return Ok(None);
        }
        let columns = [&self.key[..], &hidden_columns()].concat();
        let of_file = |(file, _): &(&DataFile, Holding)| {
            let (mut freed, mut is_retracted) = (Vec::new(), self.retracted.membership());
            for batch in self.read(file, &columns)? {
                let batch = batch?;
                let ids = Ids::of(&self.key, &batch.columns()[..self.key.len()])?;
                freed.extend(
                    ids.short()
                        .iter()
                        .zip(hidden(&batch)[0])
                        .filter(|(_, origin)| is_retracted(**origin))
                        .map(|(id, _)| *id),
                );
            }
            Ok(freed)
        };
        Ok(Some(IdSet::new(files.par_iter().map(of_file).collect::<Result<Vec<_>>>()?.concat())))
    }

    /// Rows that no piece is known to have given belong to the fetch of their span, if spans are fetched.
    fn origin_of(&self, receipt: &Receipt, owner: u32) -> i64 {
        let is_loose = !self.stored.manifest.pieces.is_empty()
            || self.table.source().is_some_and(|source| source.connector.is_loose());
        if is_loose { owner } else { owner_of(receipt.span.start) }.into()
    }

    fn scatter(&self, again: &Again, scatter: &mut Scatter) -> Result<()> {
        let time = self.table.layout.time_index(&self.columns);
        let mut push = |batch: RecordBatch| {
            let mut is_retracted = self.retracted.membership();
            let kept: Vec<bool> = hidden(&batch)[0].iter().map(|origin| !is_retracted(*origin)).collect();
            let mut batch = filter_record_batch(&batch, &BooleanArray::from(kept))?;
            let mut placing = self.key.iter().chain(time.map(|time| &self.columns[time]));
            let is_null =
                |column: &&Column| batch.column_by_name(&column.name).is_none_or(|array| array.null_count() > 0);
            if let Some(column) = placing.find(is_null).filter(|_| batch.num_rows() > 0) {
                return Err(Error::data(format!("a stored row has no {}, so it cannot be placed", column.name)));
            }
            let instants = match time {
                Some(time) => crate::table::instants(batch.column(time), self.table.calendar())?,
                None if self.table.calendar().is_whole() => vec![0; batch.num_rows()].into(),
                None => hidden(&batch)[0].iter().map(|origin| start_of(*origin)).collect(),
            };
            if let Some(reown) = self.reown {
                let origins = hidden(&batch)[0].iter().zip(&instants).map(|(origin, instant)| reown(*origin, *instant));
                let mut arrays = batch.columns().to_vec();
                arrays[self.columns.len()] = Arc::new(Int64Array::from_iter_values(origins));
                batch = RecordBatch::try_new(batch.schema(), arrays)?;
            }
            scatter.push_at(batch, &instants, 0)
        };
        let receipt = match again {
            Again::File(file) => return self.read(file, &self.all_columns)?.try_for_each(|batch| push(batch?)),
            Again::Unmarked(receipt) => *receipt,
        };
        let feed = self.project.feed(self.table, vec![Part::stored(receipt.clone())]);
        let mut stamps = 0_i64..;
        for_each_run(feed.read_all(schema_of(&receipt.shape.columns, &Zone::utc())), &receipt.runs(), |owner, batch| {
            let mut arrays = convert_batch(self.table, &batch, &self.columns)?;
            arrays.push(Arc::new(Int64Array::from_value(self.origin_of(receipt, owner), batch.num_rows())));
            arrays.push(Arc::new(Int64Array::from_iter_values(stamps.by_ref().take(batch.num_rows()))));
            push(RecordBatch::try_new(schema_of(&self.all_columns, &Zone::utc()), arrays)?)
        })
    }

    pub fn convert(&self, batch: &RecordBatch, columns: &[Column]) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new(schema_of(columns, &Zone::utc()), convert_batch(self.table, batch, columns)?)?)
    }

    pub fn read<'s>(
        &'s self,
        file: &DataFile,
        columns: &'s [Column],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + 's> {
        let hint = format!("restore it, or `spanwise rebuild {} --all`", self.table.name);
        let names: Vec<_> = columns.iter().map(|column| &column.name).collect();
        let batches = read_file(&*self.project.store, &self.stored.folder, file, &names, hint)?;
        Ok(batches.map(|batch| self.convert(&batch?, columns)))
    }

    /// Whether the short id of any of a file's keys passes a test.
    pub fn any_key(&self, file: &DataFile, test: impl Fn(i64) -> bool) -> Result<bool> {
        for batch in self.read(file, &self.key)? {
            if Ids::of(&self.key, batch?.columns())?.short().iter().any(|id| test(*id)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
