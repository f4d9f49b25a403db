//! A BigQuery table as an export's destination.
//!
//! Each change is uploaded as Parquet to a staging table, and applied from there by one `MERGE`.
//! BigQuery has no lock, so staging tables also keep runs in order. A run first deletes those of earlier
//! changes and waits for their jobs, and once its own is loaded it confirms that it is still the
//! latest. An older change has therefore either been applied, or never will be.

mod api;
mod login;
mod schema;

use std::sync::Arc;

use api::Api;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::datatypes::Schema;
use reqwest::Method;
use serde_json::{Value, json};
use spanwise_engine::connector::{Context, Sink};
use spanwise_engine::destination::{Change, Destination, Outline, Receiver};
use spanwise_engine::store::Blob;
use spanwise_engine::time::{DAY, Every};
use spanwise_engine::values::Type;
use spanwise_engine::{Error, Result, Setting, Settings};

use crate::formats::{Encoder, OutputFormat, Style};

pub(crate) const KEYS: &[&str] =
    &["project", "dataset", "table", "key", "deletes", "location", "endpoint", "retry_delay"];

/// A job may touch 4,000 partitions, which leaves room for those that moved rows came from.
const DAYS_PER_CHANGE: i64 = 1900;
const ROWS_PER_CHANGE: u64 = 100_000_000;
/// A table may have 10,000 partitions, so a longer history than this is partitioned by month.
const LONGEST_BY_DAY: i64 = 15 * 366 * DAY;

#[derive(Clone)]
struct BigQuery {
    api: Arc<Api>,
    dataset: String,
    table: String,
    location: Option<String>,
}

pub(crate) fn export(settings: &Settings, _: &Context) -> Result<Sink> {
    let name = |key| {
        let is_plain = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
        settings.require(key)?.parse(|name| {
            is_plain(name)
                .then(|| name.to_owned())
                .ok_or_else(|| Error::project("expected letters, digits, `_`, `-` and spaces"))
        })
    };
    let export = BigQuery {
        api: Arc::new(Api::new(settings)?),
        dataset: name("dataset")?,
        table: name("table")?,
        location: settings.read("location", Setting::text)?,
    };
    Ok(Sink::Table {
        address: format!("{} {} {}", export.api.address(), export.dataset, export.table),
        destination: Arc::new(export),
    })
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`"))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl BigQuery {
    fn call_table(&self, method: Method, table: &str, body: Option<&Value>) -> Result<Option<Value>> {
        self.api.call(method, &["datasets", &self.dataset, "tables", table], &[], body)
    }

    fn reference(&self, table: &str) -> Value {
        json!({"projectId": self.api.project, "datasetId": self.dataset, "tableId": table})
    }

    fn sql_name(&self, table: &str) -> String {
        identifier(&format!("{}.{}.{table}", self.api.project, self.dataset))
    }

    /// Gets a dataset or a table, after creating it if there is none.
    fn ensure(&self, collection: &[&str], name: &str, definition: &Value) -> Result<Value> {
        let get = || self.api.call(Method::GET, &[collection, &[name]].concat(), &[], None);
        match get()? {
            Some(found) => Ok(found),
            None => self
                .api
                .call(Method::POST, collection, &[], Some(definition))?
                .map_or_else(get, |made| Ok(Some(made)))?
                .ok_or_else(|| Error::data(format!("{name} was deleted as it was made"))),
        }
    }
}

impl Destination for BigQuery {
    fn identity(&self) -> Result<Option<String>> {
        let table = self.call_table(Method::GET, &self.table, None)?;
        Ok(table.filter(|table| table["numRows"] != "0").map(|table| text(&table["creationTime"])))
    }

    fn open(&self, outline: &Outline) -> Result<Box<dyn Receiver>> {
        let mut dataset = json!({"datasetReference": {"projectId": self.api.project, "datasetId": self.dataset}});
        self.location.iter().for_each(|location| dataset["location"] = location.clone().into());
        let location = text(&self.ensure(&["datasets"], &self.dataset, &dataset)?["location"]);
        // A column of nothing but NULLs has no type to be created with yet.
        let typed = outline
            .columns
            .iter()
            .enumerate()
            .filter(|(at, column)| column.ty != Type::Unknown || outline.key.contains(at));
        let ours: Vec<_> = typed.map(|(_, column)| schema::field(&column.name, &column.ty)).collect();
        let mut definition = json!({"tableReference": self.reference(&self.table), "schema": {"fields": ours}});
        if let Some(time) = outline.time {
            let is_by_day = !matches!(outline.every, Every::Month | Every::Year)
                && outline.extent.end - outline.extent.start < LONGEST_BY_DAY;
            definition["timePartitioning"] =
                json!({"type": if is_by_day { "DAY" } else { "MONTH" }, "field": outline.columns[time].name});
        }
        let clusters = |at: &&usize| {
            !matches!(
                outline.columns[**at].ty,
                Type::Float | Type::Double | Type::Binary | Type::List(_) | Type::Struct(_) | Type::Map(..)
            )
        };
        if outline.key.iter().any(|at| clusters(&at)) {
            definition["clustering"] = json!({"fields": outline.key.iter().filter(clusters).take(4).map(|at| &outline.columns[*at].name).collect::<Vec<_>>()});
        }
        let table = self.ensure(&["datasets", &self.dataset, "tables"], &self.table, &definition)?;
        let mut fields = schema::members(&table["schema"]).to_vec();
        schema::extend(&mut fields, &ours)?;
        let theirs = |name: &str| fields.iter().find(|field| schema::is_named(field, name));
        outline.columns.iter().try_for_each(|column| {
            theirs(&column.name).map_or(Ok(()), |field| schema::refuse_rounding(field, &column.ty))
        })?;
        if fields != schema::members(&table["schema"]) {
            self.call_table(Method::PATCH, &self.table, Some(&json!({"schema": {"fields": fields}})))?;
        }
        let sent = (0..outline.columns.len()).filter(|at| theirs(&outline.columns[*at].name).is_some()).collect();
        Ok(Box::new(Merging {
            to: self.clone(),
            location,
            outline: outline.clone(),
            sent,
            identity: text(&table["creationTime"]),
            was_empty: table["numRows"] == "0",
            changes: 0,
        }))
    }
}

struct Merging {
    to: BigQuery,
    location: String,
    outline: Outline,
    /// The places of the columns that the table has.
    sent: Vec<usize>,
    identity: String,
    was_empty: bool,
    changes: usize,
}

impl Merging {
    fn staging_prefix(&self) -> String {
        format!("_spanwise_{:016x}_", xxhash_rust::xxh3::xxh3_64(self.to.table.as_bytes()))
    }

    /// Waits for every attempt to merge a staging table.
    fn wait_for_merge(&self, staging: &str) -> Result<()> {
        let mut attempts =
            (0..).map(|attempt| self.to.api.outcome(&format!("merge{staging}_{attempt}"), &self.location));
        attempts.find(|job| !matches!(job, Ok(Some(_)))).transpose().map(drop)
    }

    fn revoke_before(&self, version: u64) -> Result<()> {
        let (BigQuery { api, dataset, .. }, mut page) = (&self.to, String::new());
        loop {
            let query = [("maxResults", "1000"), ("pageToken", &page)];
            let listed = api
                .call(Method::GET, &["datasets", dataset, "tables"], &query[..1 + usize::from(!page.is_empty())], None)?
                .unwrap_or_default();
            for name in
                listed["tables"].as_array().into_iter().flatten().map(|table| text(&table["tableReference"]["tableId"]))
            {
                let made_for = name
                    .strip_prefix(&self.staging_prefix())
                    .and_then(|rest| rest.split('_').next()?.parse::<u64>().ok());
                if made_for.is_some_and(|made_for| made_for < version) {
                    self.to.call_table(Method::DELETE, &name, None)?;
                    self.wait_for_merge(&name)?;
                }
            }
            page = text(&listed["nextPageToken"]);
            if page.is_empty() {
                return Ok(());
            }
        }
    }

    /// The rows, and the keys to delete as rows that are marked so, under plain column names.
    fn encode(&self, change: &mut Change) -> Result<Blob> {
        let Outline { columns, key, .. } = &self.outline;
        let stage = |rows: usize, is_gone: bool, array: &dyn Fn(usize) -> Option<ArrayRef>| {
            let own = |at: &usize| {
                schema::staged(
                    &array(*at).unwrap_or_else(|| new_null_array(&columns[*at].ty.in_utc(), rows)),
                    &columns[*at].ty,
                )
            };
            let mut arrays = self.typed().map(own).collect::<Result<Vec<_>>>()?;
            arrays.push(Arc::new(BooleanArray::from(vec![is_gone; rows])));
            let fields: Vec<_> = self
                .typed()
                .chain([&columns.len()])
                .zip(&arrays)
                .map(|(at, array)| schema::staged_field(*at, array))
                .collect();
            Ok::<_, Error>(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
        };
        let cannot_write = |error| Error::io("cannot write a temporary file", error);
        let mut encoder = Encoder::new(
            tempfile::tempfile().map_err(cannot_write)?,
            OutputFormat::Parquet,
            stage(0, false, &|_| None)?.schema(),
            &Style::default(),
        )?;
        for keys in &mut change.deleted {
            let keys = keys?;
            encoder.write(&stage(keys.num_rows(), true, &|at| {
                Some(keys.column(key.iter().position(|own| *own == at)?).clone())
            })?)?;
        }
        for rows in &mut change.rows {
            let rows = rows?;
            encoder.write(&stage(rows.num_rows(), false, &|at| Some(rows.column(at).clone()))?)?;
        }
        Blob::of_file(encoder.finish()?).map_err(cannot_write)
    }

    fn typed(&self) -> impl Iterator<Item = &usize> {
        self.sent.iter().filter(|at| self.outline.columns[**at].ty != Type::Unknown || self.outline.key.contains(at))
    }

    fn statement(&self, staging: &str, cleared: &[std::ops::Range<i64>]) -> String {
        let Outline { columns, key, time, .. } = &self.outline;
        let (name, gone) = (|at: &usize| identifier(&columns[*at].name), format!("s.c{}", columns.len()));
        let value = |at: &usize| if self.typed().any(|typed| typed == at) { format!("s.c{at}") } else { "NULL".into() };
        let list = |places: &[usize], item: &dyn Fn(&usize) -> String, between| {
            places.iter().map(item).collect::<Vec<_>>().join(between)
        };
        let head = format!("MERGE {} AS t USING {} AS s", self.to.sql_name(&self.to.table), self.to.sql_name(staging));
        let insert = format!("INSERT ({}) VALUES ({})", list(&self.sent, &name, ", "), list(&self.sent, &value, ", "));
        if !key.is_empty() {
            let (same, set) = (
                list(key, &|at| format!("t.{} = s.c{at}", name(at)), " AND "),
                list(&self.sent, &|at| format!("{} = {}", name(at), value(at)), ", "),
            );
            return format!(
                "{head} ON {same} WHEN MATCHED AND {gone} THEN DELETE WHEN MATCHED THEN UPDATE SET {set} WHEN NOT MATCHED AND NOT {gone} THEN {insert}"
            );
        }
        let within = |range: &std::ops::Range<i64>| match time {
            Some(at) if columns[*at].ty == Type::Date => format!(
                "t.{0} >= DATE_FROM_UNIX_DATE({1}) AND t.{0} < DATE_FROM_UNIX_DATE({2})",
                name(at),
                range.start / DAY,
                range.end / DAY
            ),
            Some(at) => format!(
                "t.{0} >= TIMESTAMP_MICROS({1}) AND t.{0} < TIMESTAMP_MICROS({2})",
                name(at),
                range.start,
                range.end
            ),
            None => "TRUE".into(),
        };
        let cleared = cleared.iter().map(within).collect::<Vec<_>>().join(" OR ");
        format!("{head} ON FALSE WHEN NOT MATCHED BY SOURCE AND ({cleared}) THEN DELETE WHEN NOT MATCHED THEN {insert}")
    }

    fn stage_and_merge(&self, staging: &str, change: &mut Change) -> Result<()> {
        let (BigQuery { api, dataset, .. }, columns, file) = (&self.to, &self.outline.columns, self.encode(change)?);
        let fields = self.typed().map(|at| (*at, &columns[*at].ty)).chain([(columns.len(), &Type::Boolean)]);
        let fields: Vec<_> = fields.map(|(at, ty)| schema::field(&format!("c{at}"), ty)).collect();
        // One that a killed run leaves behind goes with the next run, or after a day.
        let expires = (chrono::Utc::now().timestamp_millis() + DAY / 1000).to_string();
        let table = json!({"tableReference": self.to.reference(staging), "schema": {"fields": fields}, "expirationTime": expires});
        api.call(Method::POST, &["datasets", dataset, "tables"], &[], Some(&table))?;
        let load = json!({"load": {
            "destinationTable": self.to.reference(staging),
            "sourceFormat": "PARQUET",
            "createDisposition": "CREATE_NEVER",
            "writeDisposition": "WRITE_APPEND",
            "schema": table["schema"],
            "decimalTargetTypes": ["NUMERIC", "BIGNUMERIC"],
            "parquetOptions": {"enableListInference": true},
        }});
        api.run(&format!("load{staging}"), &self.location, &load, Some(&file))?;
        (change.confirm)()?;
        let merge = json!({"query": {"query": self.statement(staging, &change.cleared), "useLegacySql": false}});
        api.run(&format!("merge{staging}"), &self.location, &merge, None)
    }
}

impl Receiver for Merging {
    fn identity(&self) -> String {
        self.identity.clone()
    }

    fn was_empty(&self) -> bool {
        self.was_empty
    }

    fn limits(&self) -> (u64, i64) {
        // Spans that do not adjoin are each a term of the statement, whose length is limited.
        (ROWS_PER_CHANGE, if self.outline.every == Every::Hour { DAYS_PER_CHANGE / 8 } else { DAYS_PER_CHANGE } * DAY)
    }

    fn apply(&mut self, mut change: Change) -> Result<()> {
        if self.changes == 0 {
            self.revoke_before(change.version)?;
        }
        self.changes += 1;
        let staging = format!("{}{}_{}", self.staging_prefix(), change.version, uuid::Uuid::new_v4().simple());
        let merged = self.stage_and_merge(&staging, &mut change);
        // While its MERGE may still be running, the table is what tells the next run to wait for that.
        if merged.is_ok() || self.wait_for_merge(&staging).is_ok() {
            return merged.and(self.to.call_table(Method::DELETE, &staging, None).map(drop));
        }
        merged
    }
}
