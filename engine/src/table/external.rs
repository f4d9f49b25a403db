//! The latest version of another program's Delta table: its columns and its live files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use deltalake_core::kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake_core::kernel::{DataType as DeltaType, LogicalFileView, PrimitiveType};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltalake_core::table::state::DeltaTableState;
use deltalake_core::{DeltaTable, DeltaTableError};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use serde_json::Value;
use url::Url;

use crate::error::{Error, Result, quote};
use crate::store::{Location, wait_for_io};
use crate::time::{Calendar, Span, Zone};
use crate::values::{parse_instant, same_name};

/// The reader features that need nothing of us, or whose use is looked for by itself.
const KNOWN_FEATURES: [&str; 9] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];
/// The log cuts the times in its statistics to milliseconds.
const MICROS_PER_MILLI: i64 = 1000;

/// The value of each partition column, as the log spells it.
pub type PartitionValues = BTreeMap<String, Option<String>>;

pub struct DeltaSnapshot {
    pub schema: SchemaRef,
    /// In the order of their paths.
    pub files: Vec<LiveFile>,
}

pub struct LiveFile {
    /// Within the table's folder.
    pub path: String,
    pub bytes: u64,
    /// In milliseconds since 1970.
    pub modified: i64,
    pub partition: PartitionValues,
    view: LogicalFileView,
}

impl DeltaSnapshot {
    /// Replays the log. A table that uses a feature which changes how its files are read is refused.
    pub fn read(location: &Location) -> Result<Self> {
        let (store, url): (Arc<dyn ObjectStore>, Url) = match location {
            Location::Cloud(objects) => objects.store_and_url(),
            Location::Local(root) => {
                let url = root.canonicalize().ok().and_then(|root| Url::from_directory_path(root).ok());
                (Arc::new(LocalFileSystem::new()), url.ok_or_else(no_table)?)
            }
        };
        wait_for_io(async move {
            let unreadable = |error| match error {
                DeltaTableError::NotATable(_) => no_table(),
                error => Error::io("cannot read the Delta log", error),
            };
            let prefix = Path::from_url_path(url.path()).map_err(|error| Error::project(error.to_string()))?;
            let folder = Arc::new(PrefixStore::new(store.clone(), prefix));
            let mut table = DeltaTable::new(default_logstore(folder, store, &url, &StorageConfig::default()));
            table.load().await.map_err(unreadable)?;
            Self::of(table.snapshot().map_err(unreadable)?)
        })
    }

    fn of(state: &DeltaTableState) -> Result<Self> {
        let mut features = state.protocol().reader_features().into_iter().flatten().map(ToString::to_string);
        if let Some(feature) = features.find(|feature| !KNOWN_FEATURES.contains(&feature.as_str())) {
            return Err(unsupported(&format!("the feature {feature}")));
        }
        let mapping = state.metadata().configuration().get("delta.columnMapping.mode");
        if mapping.is_some_and(|mode| !mode.eq_ignore_ascii_case("none")) {
            return Err(unsupported("column mapping"));
        }
        if let Some(name) = state.schema().fields().find_map(|field| unreadable_type(field.data_type())) {
            return Err(unsupported(&format!("the type {name}")));
        }
        let schema: Schema = state.schema().as_ref().try_into_arrow()?;
        let mut files = state.log_data().into_iter().map(LiveFile::of).collect::<Result<Vec<_>>>()?;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self { schema: Arc::new(schema), files })
    }

    /// A range that holds the times of a file's rows, by its partition or its statistics.
    /// `zone` is that of times which name none.
    pub fn times_in(&self, file: &LiveFile, time: &str, calendar: &Calendar, zone: &Zone) -> Result<Span> {
        let column = self.schema.fields().iter().find(|field| same_name(field.name(), time));
        let column = column.ok_or_else(|| Error::data(format!("there is no time column {}", quote(time))))?;
        let unknown = || {
            Error::data(format!("the log does not tell which times the file has in {}", quote(column.name())))
                .hint("remove store = false, so that the rows are read once and split")
        };
        let no_time = || Error::data("a row has no time").hint("every row needs one, to be placed in a span");
        let instant = |text: &str| match column.data_type() {
            DataType::Date32 => parse_instant(text, &Zone::utc()).map(|date| calendar.place_date(date)),
            DataType::Timestamp(_, Some(_)) => parse_instant(text, &Zone::utc()),
            // Some writers end a time without a zone in `Z` too.
            DataType::Timestamp(_, None) => parse_instant(text, &Zone::utc()).map(|wall| zone.reach(wall)),
            _ => parse_instant(text, zone),
        };
        if let Some(value) = file.partition.get(column.name()) {
            let value = value.as_deref().filter(|value| !value.is_empty()).ok_or_else(no_time)?;
            return instant(value).map(|at| Span::new(at, at + 1)).ok_or_else(unknown);
        }
        let stats: Value = file.view.stats().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let bound = |key: &str| stats[key][column.name()].as_str().and_then(instant).ok_or_else(unknown);
        match stats["nullCount"][column.name()].as_u64() {
            _ if stats["numRecords"] == 0 => Ok(Span::EMPTY),
            Some(0) if column.data_type().is_temporal() => {
                Ok(Span::new(bound("minValues")?, bound("maxValues")? + MICROS_PER_MILLI))
            }
            Some(1..) => Err(no_time()),
            _ => Err(unknown()),
        }
    }
}

impl LiveFile {
    fn of(view: LogicalFileView) -> Result<Self> {
        if view.deletion_vector_descriptor().is_some() {
            return Err(Error::data("the Delta table uses deletion vectors, which Spanwise does not read")
                .hint("have its writer rewrite those files; in Spark, REORG TABLE … APPLY (PURGE)"));
        }
        let path = view.path().into_owned();
        if path.starts_with('/') || path.contains(":/") || path.split('/').any(|name| name == "..") {
            return Err(unsupported("files outside its folder (a shallow clone)"));
        }
        let partition = view.partition_values_map().into_iter().collect();
        Ok(Self { path, bytes: view.size() as u64, modified: view.modification_time(), partition, view })
    }
}

fn unreadable_type(ty: &DeltaType) -> Option<&'static str> {
    match ty {
        DeltaType::Variant(_) => Some("variant"),
        DeltaType::Primitive(PrimitiveType::IntervalYearMonth | PrimitiveType::IntervalDayTime) => Some("interval"),
        DeltaType::Primitive(_) => None,
        DeltaType::Array(list) => unreadable_type(list.element_type()),
        DeltaType::Map(map) => unreadable_type(map.key_type()).or_else(|| unreadable_type(map.value_type())),
        DeltaType::Struct(members) => members.fields().find_map(|member| unreadable_type(member.data_type())),
    }
}

fn no_table() -> Error {
    Error::data("there is no Delta table").hint("check `path`: it names the folder that holds _delta_log")
}

fn unsupported(what: &str) -> Error {
    Error::data(format!("the Delta table uses {what}, which Spanwise does not read"))
        .hint("have its writer make a copy without that")
}
