//! A table of a database as a source.
//!
//! Each pull works in one snapshot. It learns which ids have changed from the server's log if it
//! follows that, and otherwise by comparing checksums. Either way it then selects those rows, so
//! values are read by one path alone.

use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spanwise_engine::connector::{Context, Input, Intake, Listing, Piece, Source};
use spanwise_engine::mirror::{Mirror, Pull, Replica};
use spanwise_engine::time::Span;
use spanwise_engine::values::same_name;
use spanwise_engine::{Error, Result, Setting, Settings, quote};
use xxhash_rust::xxh3::xxh3_64;

use super::ids::{Bucket, Ids, KEYS_PER_QUERY};
use super::reconcile::{Difference, reconcile};
use super::{Column, Following, Kind, Lines, Server, Session, Table};

pub(crate) const SOURCE_KEYS: &[&str] = &["url", "table", "deletes", "cdc", "invalid_dates"];

/// A table gets a connection for each this many rows, up to a connection a core and this many.
const ROWS_PER_SESSION: u64 = 20_000;
const MOST_SESSIONS: usize = 8;

struct Database {
    server: Arc<dyn Server>,
    table: String,
    key: Option<Vec<String>>,
    cursor: Option<String>,
    exclude: Vec<String>,
    keeps_deleted: bool,
    follows_log: bool,
    nulls_invalid_dates: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// Hashes of what gives rows their ids, and of what gives them their stamps and types.
    ids: u64,
    columns: u64,
    /// The server's identity, and the place in its log.
    log: Option<(u64, Value)>,
}

pub(crate) fn source(kind: Kind, settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    let either = |key, default, other| {
        Ok::<_, Error>(settings.read(key, |value| value.choice(&[(default, false), (other, true)]))?.unwrap_or(false))
    };
    Ok(Arc::new(Database {
        server: kind.server(settings.require("url")?, context.dir)?,
        table: settings.require("table")?.text()?,
        key: settings.read("key", Setting::names)?,
        cursor: settings.read("cursor", Setting::text)?,
        exclude: settings.read("exclude", Setting::texts)?.unwrap_or_default(),
        keeps_deleted: either("deletes", "apply", "ignore")?,
        follows_log: settings.read("cdc", Setting::flag)?.unwrap_or(false),
        nulls_invalid_dates: either("invalid_dates", "error", "null")?,
    }))
}

impl Source for Database {
    fn list(&self, _: Span) -> Result<Listing> {
        self.list_all()
    }

    fn is_loose(&self) -> bool {
        true
    }

    fn list_all(&self) -> Result<Listing> {
        Ok(Listing::Loose(vec![Piece { id: self.table.clone(), version: String::new(), bytes: 0, arrived: None }]))
    }

    fn mirror(&self) -> Option<&dyn Mirror> {
        Some(self)
    }

    fn fetch(&self, _: Span, _: &[Piece]) -> Result<Box<dyn Input>> {
        Ok(Box::new(NoRows))
    }

    fn origin(&self) -> String {
        self.table.clone()
    }

    fn fingerprint(&self) -> String {
        format!("{} {}", self.keeps_deleted, self.nulls_invalid_dates)
    }
}

struct NoRows;

impl Input for NoRows {
    fn read(&self, _: &mut dyn Intake) -> Result<()> {
        Ok(())
    }
}

/// How one table is read.
pub(super) struct Reading {
    pub server: Arc<dyn Server>,
    pub table: Table,
    /// Those that are not excluded.
    pub columns: Vec<Column>,
    pub key: Vec<Column>,
    pub ids: Ids,
    pub nulls_invalid_dates: bool,
    has_key: bool,
    line: String,
}

impl Database {
    fn reading(&self, session: &mut dyn Session) -> Result<Reading> {
        let missing = || {
            Error::data(format!("the database has no table {}", quote(&self.table)))
                .hint("check `table`, and that the user may SELECT from it")
        };
        let table = self.server.describe(session, &self.table)?.ok_or_else(missing)?;
        let is_excluded = |column: &Column| self.exclude.iter().any(|name| same_name(name, &column.name));
        let columns: Vec<Column> = table.columns.iter().filter(|column| !is_excluded(column)).cloned().collect();
        if let Some(Column { name, declared, .. }) = columns.iter().find(|column| column.printed.is_none()) {
            return Err(Error::data(format!("column {name} is {declared}, which cannot be kept exactly"))
                .hint(format!("leave it out with exclude = [{name:?}]")));
        }
        let named = |name: &String| {
            let known = || table.columns.iter().map(|column| &*column.name).take(40).collect::<Vec<_>>().join(", ");
            table.column(name).cloned().ok_or_else(|| {
                Error::data(format!("{} has no column {}", table.name, quote(name))).hint(format!("it has {}", known()))
            })
        };
        self.cursor.iter().try_for_each(|cursor| named(cursor).map(drop))?;
        let primary = table.indexes.first().filter(|_| table.has_primary_key).map(|(columns, _)| columns);
        let key: Vec<Column> = self.key.as_ref().or(primary).into_iter().flatten().map(named).collect::<Result<_>>()?;
        if let Some(column) = key.iter().find(|column| is_excluded(column)) {
            return Err(Error::data(format!("{} is part of the key, so it cannot be excluded", column.name)));
        } else if self.follows_log && table.is_view {
            return Err(Error::data("a view has no log of its own").hint("leave `cdc` out"));
        } else if key.is_empty() && (self.follows_log || self.keeps_deleted || columns.is_empty()) {
            return Err(Error::data(format!("{} has no primary key", table.name))
                .hint("set `key`: `cdc` and deletes = \"ignore\" need one"));
        }
        let (has_key, key) = (!key.is_empty(), if key.is_empty() { columns.clone() } else { key });
        let (server, nulls_invalid_dates) = (self.server.clone(), self.nulls_invalid_dates);
        let (ids, line) = (Ids::new(&*server, &table, &key), server.line(&columns));
        Ok(Reading { server, table, columns, key, ids, nulls_invalid_dates, has_key, line })
    }
}

impl Reading {
    /// The ids that a hash can give.
    pub fn hash_range(&self) -> RangeInclusive<i64> {
        if self.server.local_hash().is_some() { 0..=i64::MAX } else { i64::MIN..=i64::MAX }
    }

    /// Conditions that select the rows of these buckets, as far as their ids are within a range.
    pub fn conditions(&self, buckets: &[Bucket], within: &RangeInclusive<i64>) -> Vec<String> {
        let conditions = self.ids.conditions(buckets, self.server.local_hash().is_some());
        if self.ids.column.is_none() {
            return conditions;
        }
        conditions.into_iter().map(|condition| format!("({condition}) AND {}", self.ids.between(within))).collect()
    }

    /// The query for the start, the rows and the sum of the stamps of each bucket.
    pub fn sums(&self, condition: &str, shift: u32) -> String {
        // A row that is too long to be printed has no hash, and must not pass for one that is gone.
        let (bucket, stamp, table) = (self.ids.bucket(shift), self.server.hash(&self.line), &self.table.sql);
        let sums = format!(
            "SELECT {bucket} AS b, count(*) AS n, sum(coalesce({stamp}, 1)) AS s FROM {table} WHERE {condition} GROUP BY 1"
        );
        format!("SELECT concat_ws(',', b, n, s) FROM ({sums}) AS sums")
    }

    fn rows(&self, condition: &str) -> String {
        let (line, table) = (&self.line, &self.table.sql);
        let id = self.ids.column.is_none().then_some(&self.ids.sql);
        match (self.server.local_hash(), id) {
            (Some(_), None) => format!("SELECT {line} FROM {table} WHERE {condition}"),
            (Some(_), Some(id)) => format!("SELECT concat({id}, ',', {line}) FROM {table} WHERE {condition}"),
            (None, id) => {
                let (named, stamp) =
                    (id.map(|id| format!("{id} AS id, ")).unwrap_or_default(), self.server.hash("line"));
                let lines = format!("SELECT {named}{line} AS line FROM {table} WHERE {condition} OFFSET 0");
                format!("SELECT concat_ws(',', {}{stamp}, line) FROM ({lines}) AS lines", id.map_or("", |_| "id, "))
            }
        }
    }

    fn everything(&self, sessions: &mut [Box<dyn Session>]) -> Result<Difference> {
        let (ids, count) = (&self.ids, sessions.len());
        let range = match &ids.column {
            _ if count == 1 => None,
            None => Some(self.hash_range()),
            Some(_) => {
                let ends = sessions[0].row(&format!("SELECT min({0}), max({0}) FROM {1}", ids.sql, self.table.sql))?;
                ids.parse(ends[0].as_bytes()).zip(ids.parse(ends[1].as_bytes())).map(|(low, high)| low..=high)
            }
        };
        let conditions = range.map_or_else(|| vec!["true".into()], |range| ids.divide(&range, count));
        Ok(Difference { replaced: vec![i64::MIN..=i64::MAX], conditions })
    }

    /// The rows with these keys, unless the server takes the keys for others.
    fn with_keys(&self, session: &mut dyn Session, keys: &[Vec<Vec<u8>>]) -> Result<Option<Difference>> {
        let single = |id: &i64| *id..=*id;
        if self.ids.column.is_some() {
            let Some(ids) = keys.iter().map(|key| self.ids.parse(&key[0])).collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            let buckets: Vec<_> = ids.iter().map(|id| Bucket { start: *id, shift: 0 }).collect();
            return Ok(Some(Difference {
                replaced: ids.iter().map(single).collect(),
                conditions: self.ids.conditions(&buckets, false),
            }));
        }
        let mut difference = Difference { replaced: Vec::new(), conditions: Vec::new() };
        for keys in keys.chunks(KEYS_PER_QUERY) {
            let tuple = |values: Vec<String>| format!("({})", values.join(", "));
            let literal = |key: &Vec<Vec<u8>>| {
                tuple(self.key.iter().zip(key).map(|(column, value)| self.server.literal(column, value)).collect())
            };
            let names = tuple(self.key.iter().map(|column| column.sql.clone()).collect());
            let condition = format!("{names} IN {}", tuple(keys.iter().map(literal).collect()));
            let ids: foldhash::HashSet<i64> = self.server.hash_keys(session, &self.key, keys)?.into_iter().collect();
            // A collation may find a row by another spelling. That is fetched under its own, if it changed.
            let list = ids.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
            difference.conditions.push(format!("{condition} AND {} IN ({list})", self.ids.sql));
            difference.replaced.extend(ids.iter().map(single));
        }
        Ok(Some(difference))
    }
}

impl Mirror for Database {
    fn pull(&self, replica: &dyn Replica) -> Result<Pull> {
        let (server, mut session) = (&*self.server, self.server.connect()?);
        let reading = self.reading(&mut *session)?;
        let last: Position = replica.position().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let types: Vec<_> = reading.columns.iter().map(|column| (&column.name, &column.declared)).collect();
        let mut position = Position {
            ids: xxh3_64(format!("{:?}", reading.key.iter().map(|column| &column.name).collect::<Vec<_>>()).as_bytes())
                ^ u64::from(reading.ids.column.is_some()),
            columns: xxh3_64(format!("{}{types:?}", reading.line).as_bytes()),
            log: None,
        };
        if replica.keeps_deleted() && replica.position().is_some() && last.ids != position.ids {
            return Err(Error::data(
                "its key has changed, so stored rows can no longer be matched with the database's",
            )
            .hint(format!(
                "`rebuild --all --allow-loss` replaces {} with the database's, without those that were deleted there",
                replica.describe_rows()
            )));
        }
        let wants_everything =
            replica.wants_everything() || (last.ids, last.columns) != (position.ids, position.columns);
        let identity = server.address().identity();
        let last_in_log = last.log.as_ref().filter(|(known, _)| *known == identity).map(|(_, place)| place);
        let following = Following { table: &reading.table, key: &reading.key, last: last_in_log, replica };
        let prepared = self.follows_log.then(|| server.prepare_log(&mut *session, &following)).transpose()?;
        if let Some(Err(error)) = last_in_log.filter(|_| !self.follows_log).map(|place| server.release_log(place, true))
        {
            replica.warn(&error.to_string());
        }
        let wanted = (reading.table.estimated_rows / ROWS_PER_SESSION) as usize;
        let is_small = self.follows_log && last_in_log.is_some() && !wants_everything;
        let more = if is_small { 0 } else { wanted.min(replica.cores()).clamp(1, MOST_SESSIONS) - 1 };
        let mut sessions = server.snapshot(session, &reading.table, more)?;
        let mut difference = None;
        if let Some(prepared) = prepared {
            let followed = server.follow(&mut *sessions[0], &following, prepared)?;
            position.log = Some((identity, followed.position));
            if let Some(mut keys) = followed.keys.filter(|_| !wants_everything) {
                keys.sort_unstable();
                keys.dedup();
                difference = reading.with_keys(&mut *sessions[0], &keys)?;
            }
        }
        if difference.is_none() && !wants_everything {
            difference = reconcile(&reading, &mut sessions, replica)?;
        }
        let Difference { replaced, mut conditions } =
            difference.map_or_else(|| reading.everything(&mut sessions), Ok)?;
        sessions.truncate(conditions.len());
        conditions.reverse();
        let has_versions = reading.has_key && !reading.table.is_unique(&reading.key);
        let (reading, conditions) = (Arc::new(reading), Arc::new(Mutex::new(conditions)));
        let input = |session| {
            Box::new(Fetch { reading: reading.clone(), conditions: conditions.clone(), session: Mutex::new(session) })
                as _
        };
        let position =
            serde_json::to_string(&position).map_err(|error| Error::io("cannot encode a position", error))?;
        Ok(Pull { replaced, inputs: sessions.into_iter().map(input).collect(), has_versions, position })
    }

    fn acknowledge(&self, position: &str) -> Result<()> {
        let position: Position = serde_json::from_str(position).unwrap_or_default();
        position.log.map_or(Ok(()), |(_, place)| self.server.release_log(&place, false))
    }

    fn keeps_deleted(&self) -> bool {
        self.keeps_deleted
    }
}

/// One session's share of the queries, which all sessions take in turn.
struct Fetch {
    reading: Arc<Reading>,
    conditions: Arc<Mutex<Vec<String>>>,
    session: Mutex<Box<dyn Session>>,
}

impl Input for Fetch {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        self.reading.decode(&Lines::default(), intake)?;
        std::iter::from_fn(|| self.conditions.lock().pop()).try_for_each(|condition| {
            self.session.lock().stream(&self.reading.rows(&condition), &mut |lines| self.reading.decode(lines, intake))
        })
    }
}
