//! Entries of the Delta log.

use std::collections::HashMap;

use deltalake_core::kernel::{Action, Add, Remove, Transaction};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::snapshot::Root;
use super::{DataFile, PARTITION_KEY};
use crate::error::{Error, Result};
use crate::time::{DAY, civil, floor};
use crate::values::{Column, Type};

/// The `appId` of the `txn` action whose `version` names the root of the receipts.
pub(super) const APP_ID: &str = "spanwise";

/// What a commit did, as its first line tells it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Summary {
    pub command: String,
    /// How many spans got other rows, and the first and last of them.
    pub spans: u64,
    pub range: Option<(String, String)>,
    pub added: u64,
    pub removed: u64,
    /// Of the entry's other lines.
    pub checksum: String,
}

pub(super) fn checksum(lines: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(lines))
}

/// One log entry: a summary, the `txn` action, and then what changed.
pub(super) struct Entry {
    lines: Vec<u8>,
    millis: i64,
    pub summary: Summary,
}

impl Entry {
    pub fn new(root_id: u64, command: &str) -> Result<Self> {
        let summary = Summary { command: command.into(), ..Summary::default() };
        // The log records when a commit really happened, whatever time the run was told it is.
        let mut entry = Self { lines: Vec::new(), millis: chrono::Utc::now().timestamp_millis(), summary };
        entry.push(&Action::Txn(Transaction::new(APP_ID, root_id as i64)))?;
        Ok(entry)
    }

    fn push(&mut self, action: &impl serde::Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.lines, action).map_err(|error| Error::io("cannot encode a commit", error))?;
        self.lines.push(b'\n');
        Ok(())
    }

    pub fn protocol(&mut self) -> Result<()> {
        self.push(&json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}))
    }

    pub fn metadata(&mut self, root: &Root) -> Result<()> {
        let columns = [&root.columns[..], &[Column::new(PARTITION_KEY, Type::Text)]].concat();
        self.push(&json!({"metaData": {
            "id": root.table_id,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": delta_type(&Type::Struct(columns)).to_string(),
            "partitionColumns": [PARTITION_KEY],
            "configuration": {},
            "createdTime": self.millis,
        }}))
    }

    pub fn add(&mut self, key: &str, file: &DataFile) -> Result<()> {
        self.push(&Action::Add(Add {
            path: file.path.clone(),
            partition_values: partition_values(key),
            size: file.size as i64,
            modification_time: self.millis,
            data_change: true,
            stats: file.stats.clone(),
            ..Add::default()
        }))
    }

    pub fn remove(&mut self, key: &str, file: &DataFile) -> Result<()> {
        self.push(&Action::Remove(Remove {
            path: file.path.clone(),
            data_change: true,
            deletion_timestamp: Some(self.millis),
            extended_file_metadata: Some(true),
            partition_values: Some(partition_values(key)),
            size: Some(file.size as i64),
            ..Remove::default()
        }))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let info = json!({"commitInfo": {
            "timestamp": self.millis,
            "operation": "WRITE",
            "operationParameters": {"mode": "Overwrite"},
            "engineInfo": concat!("spanwise/", env!("CARGO_PKG_VERSION")),
            APP_ID: Summary { checksum: checksum(&self.lines), ..self.summary },
        }});
        [format!("{info}\n").into_bytes(), self.lines].concat()
    }
}

fn partition_values(key: &str) -> HashMap<String, Option<String>> {
    HashMap::from([(PARTITION_KEY.into(), Some(key.into()))])
}

fn delta_type(ty: &Type) -> Value {
    match ty {
        Type::Unknown | Type::Text => "string".into(),
        Type::TinyInt => "byte".into(),
        Type::SmallInt => "short".into(),
        Type::Int => "integer".into(),
        Type::BigInt => "long".into(),
        Type::List(item) => json!({"type": "array", "elementType": delta_type(item), "containsNull": true}),
        Type::Map(key, value) => {
            json!({"type": "map", "keyType": delta_type(key), "valueType": delta_type(value), "valueContainsNull": true})
        }
        Type::Struct(columns) => {
            let field =
                |c: &Column| json!({"name": c.name, "type": delta_type(&c.ty), "nullable": true, "metadata": {}});
            json!({"type": "struct", "fields": columns.iter().map(field).collect::<Vec<_>>()})
        }
        same_name => same_name.to_string().into(),
    }
}

/// The statistics by which other readers skip a file: its rows, and the bounds of integers and times.
pub(super) fn file_stats(columns: &[Column], metadata: &ParquetMetaData) -> String {
    let (mut lows, mut highs, mut nulls) = (Map::new(), Map::new(), Map::new());
    for (leaf, descriptor) in metadata.file_metadata().schema_descr().columns().iter().enumerate() {
        let [name] = descriptor.path().parts() else { continue };
        let Some(column) = columns.iter().find(|column| column.name == *name) else { continue };
        let groups = || metadata.row_groups().iter().map(|group| group.column(leaf).statistics());
        if let Some(count) = groups().map(|stats| stats?.null_count_opt()).sum::<Option<u64>>() {
            nulls.insert(name.clone(), count.into());
        }
        if let Some((low, high)) = bounds(metadata, leaf).and_then(|(low, high)| stat_values(&column.ty, low, high)) {
            lows.insert(name.clone(), low);
            highs.insert(name.clone(), high);
        }
    }
    let rows = metadata.file_metadata().num_rows();
    json!({"numRecords": rows, "minValues": lows, "maxValues": highs, "nullCount": nulls}).to_string()
}

/// The least and the greatest value of a column that is stored as integers.
pub(super) fn bounds(metadata: &ParquetMetaData, leaf: usize) -> Option<(i64, i64)> {
    let bounds = metadata.row_groups().iter().filter_map(|group| match group.column(leaf).statistics()? {
        Statistics::Int32(stats) => Some((i64::from(*stats.min_opt()?), i64::from(*stats.max_opt()?))),
        Statistics::Int64(stats) => Some((*stats.min_opt()?, *stats.max_opt()?)),
        _ => None,
    });
    bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

fn stat_values(ty: &Type, low: i64, high: i64) -> Option<(Value, Value)> {
    const YEARS_1_TO_9999: std::ops::Range<i64> = -719_162 * DAY..2_932_897 * DAY;
    let time = |wall: i64| YEARS_1_TO_9999.contains(&wall).then(|| civil(wall));
    let date = |days: i64| Some(time(days.checked_mul(DAY)?)?.date().to_string().into());
    let millis =
        |at: i64| Some(time(floor(at, 1000))?.and_utc().to_rfc3339_opts(chrono::SecondsFormat::Millis, true).into());
    match ty {
        Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt => Some((low.into(), high.into())),
        Type::Date => date(low).zip(date(high)),
        // Statistics have milliseconds. A maximum that was rounded down would hide rows.
        Type::Timestamp => millis(low.max(i64::MIN / 2)).zip(millis(high.saturating_add(999))),
        _ => None,
    }
}
