//! Queries over the stored tables.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::Statement;

use super::casts::{OnFailure, cast_array};
use super::types::{TEXT, replaced};
use super::{InputTable, Parsed, Session};
use crate::connector::Listing;
use crate::error::{Error, ErrorKind, Result};
use crate::project::{Project, SourceRole, Table};
use crate::run::Options;
use crate::secrets::Secrets;
use crate::table::{Batches, Digest, Feed, Lake, Log, PARTITION_KEY, Part, Receipt, Snapshot};
use crate::time::{Span, Zone};
use crate::values::{Column, Type};

/// The result of a query, computed as it is read.
pub struct Rows {
    schema: SchemaRef,
    batches: Batches,
    secrets: Secrets,
    zone: Zone,
}

impl Project {
    /// Runs a query over the latest commit of each table that it names, in the project's zone.
    pub fn sql(&self, sql: &str, options: &Options) -> Result<Rows> {
        self.start_query(sql, None, options).map_err(|error| self.hide_secrets(error))
    }

    /// Runs a query over the tables as they were at a time, in microseconds since 1970.
    pub fn sql_as_of(&self, sql: &str, time: i64, options: &Options) -> Result<Rows> {
        self.start_query(sql, Some(time), options).map_err(|error| self.hide_secrets(error))
    }

    fn snapshot_as_of(&self, table: &Table, time: i64) -> Result<Snapshot> {
        let (store, folder) = (&*self.store, table.folder());
        if table.lake(&[]).is_some() {
            return Err(Error::data(format!("{} is read in place, so its past rows are not kept", table.name)));
        }
        let log = Log::whole(store, &folder)?;
        match (log.version_at(time)?, log.versions().next()) {
            (Some(version), _) => {
                Snapshot::open_root(store, folder.clone())?.still_has(version)?;
                Snapshot::at(store, folder.clone(), version)
            }
            (None, Some(first)) => {
                Err(Error::data(format!("{} has no version from {}", table.name, self.zone.show(time)))
                    .hint(format!("its log begins at {}", self.zone.show(log.commit(first)?.time))))
            }
            (None, None) => Snapshot::open(store, folder.clone()),
        }
    }

    /// A table's columns and all of its partitions.
    fn readable(&self, table: &Table, as_of: Option<i64>, options: &Options) -> Result<(Vec<Column>, Feed)> {
        let snapshot = match as_of {
            Some(time) => self.snapshot_as_of(table, time)?,
            None => Snapshot::open(&*self.store, table.folder())?,
        };
        if let Some(source) = table.source().filter(|source| !source.stores) {
            return self.readable_in_place(table, source, snapshot.columns(), options.now);
        }
        let Some(root) = snapshot.root.filter(|_| table.export().is_none()) else {
            let error = Error::data(format!("{} has no stored rows", table.name));
            return Err(error.hint(if table.export().is_some() {
                "query the table that it exports"
            } else {
                "build it with `spanwise run`"
            }));
        };
        let parts = snapshot.receipts.into_values().filter(|receipt| !receipt.files.is_empty()).map(Part::stored);
        Ok((root.columns, Feed { layout: root.layout, ..self.feed(table, parts.collect()) }))
    }

    /// A lake as it is listed now, with the columns of earlier runs and of its first and last files.
    fn readable_in_place(
        &self,
        table: &Table,
        source: &SourceRole,
        known: &[Column],
        now: i64,
    ) -> Result<(Vec<Column>, Feed)> {
        let calendar = table.calendar();
        let listed = match source
            .connector
            .list(Span::new(table.start.unwrap_or(i64::MIN), table.end.unwrap_or(calendar.span_at(now).end)))?
        {
            Listing::Pieces(listed) => listed,
            Listing::Nothing(error) => return Err(error),
            _ => return Err(Error::project(format!("{} cannot be read in place", table.name))),
        };
        let ends = [listed.values().flatten().next(), listed.values().flatten().next_back()].into_iter().flatten();
        let mut columns = Lake::survey(table, source, Span::ALL, &ends.cloned().collect::<Vec<_>>(), known)?.1.columns;
        columns.retain(|column| !source.excludes(&column.name));
        table.add_declared(&mut columns);
        let parts = listed.into_iter().map(|(start, pieces)| {
            // A guess, which only orders joins.
            let digest = Digest { rows: pieces.iter().map(|piece| piece.bytes / 16).sum(), sum: 0 };
            Part::stored(Arc::new(Receipt {
                digest,
                pieces,
                ..Receipt::empty(calendar.span_at(start), 0, Receipt::UNKNOWN)
            }))
        });
        let feed = Feed { lake: table.lake(&columns), ..self.feed(table, parts.collect()) };
        Ok((columns, feed))
    }

    fn start_query(&self, sql: &str, as_of: Option<i64>, options: &Options) -> Result<Rows> {
        let mut parsed = Parsed::new(sql)?;
        if matches!(*parsed.statement, Statement::ShowTables { .. }) {
            let names =
                self.tables.iter().filter(|table| table.export().is_none()).map(|table| format!("'{}'", table.name));
            parsed = Parsed::new(&format!("SELECT unnest([{}]) AS table_name", names.collect::<Vec<_>>().join(", ")))?;
        }
        let (mut inputs, mut feeds) = (Vec::new(), Vec::new());
        for table in parsed.tables.iter().filter_map(|name| Some(&self.tables[self.find(name).ok()?])) {
            let (mut columns, feed) = self.readable(table, as_of, options)?;
            columns.extend(parsed.mentions_partition_key().then(|| Column::new(PARTITION_KEY, Type::Text)));
            inputs.push(InputTable::new(inputs.len(), &table.name, columns, &feed.layout, &self.zone, 0));
            feeds.push(feed);
        }
        let session = Session::new(inputs, &self.zone, &self.functions, options.now)?;
        let cluster = options.cluster.as_ref().filter(|_| !feeds.is_empty());
        let session = if cluster.is_some() { session.for_cluster() } else { session };
        let query = session.plan_over(parsed.clone(), &feeds, options.share_among(1)).map_err(|error| {
            // The project knows of more tables than the statement names.
            let is_missing = error.message().starts_with("there is no table");
            let missing = parsed.tables.iter().filter(|_| is_missing).find_map(|name| self.find(name).err());
            missing.map_or(error, |missing| missing.with_kind(ErrorKind::Data))
        })?;
        let schema = Arc::new(query.named_schema());
        let distributed = cluster.map(|cluster| query.distribute(self, &feeds, cluster, options)).transpose()?;
        let batches = match distributed.flatten() {
            Some(batches) => batches,
            None => Box::new(query.run(feeds, options.share_among(1))?.until(options.stop.clone())),
        };
        Ok(Rows { schema, zone: self.zone.clone(), secrets: self.secrets.clone(), batches })
    }
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// With each interval as text, such as `1 day 02:00:00`, for the formats that have no such type.
    pub fn with_text_intervals(self) -> Self {
        let as_text = |ty: &DataType| matches!(ty, DataType::Interval(_)).then_some(TEXT);
        let field = |field: &FieldRef| field.as_ref().clone().with_data_type(replaced(field.data_type(), &as_text));
        Self { schema: Arc::new(Schema::new(self.schema.fields().iter().map(field).collect::<Vec<_>>())), ..self }
    }

    fn present(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let shown = |(array, field): (_, &FieldRef)| cast_array(array, field.data_type(), OnFailure::Error, &self.zone);
        let columns: Vec<_> = batch.columns().iter().zip(self.schema.fields()).map(shown).collect::<Result<_>>()?;
        for decimals in columns.iter().filter_map(|column| column.as_primitive_opt::<Decimal128Type>()) {
            // Printing would drop the digits that the type has no room for.
            decimals
                .validate_decimal_precision(decimals.precision())
                .map_err(|_| Error::data("a decimal overflows its type"))?;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows())).with_match_field_names(false);
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.next().map(|batch| self.present(&batch.map_err(|error| self.secrets.hide(error))?))
    }
}
