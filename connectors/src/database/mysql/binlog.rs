//! Learns from the binlog which keys have changed. Whatever it cannot be sure of, checksums find.

use mysql::binlog::events::{AnonymousGtidEvent, BinlogEventHeader, Event, EventData, RowsEventData, TableMapEvent};
use mysql::binlog::row::BinlogRow;
use mysql::binlog::value::BinlogValue;
use mysql::{BinlogDumpFlags, BinlogRequest, BinlogStream, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;
use spanwise_engine::values::Type;
use spanwise_engine::{Error, ErrorKind, Result};

use super::session::{Connection, failure};
use super::snapshot::binlog_place;
use super::{MySql, text};
use crate::database::{Column, Followed, Following, MOST_KEYS, Printed, Session};

/// MySQL logs a transaction before others can see it. Those this recent are read again by the next run.
const UNSETTLED_MICROS: u64 = 60_000_000;
/// MariaDB's own events that change no rows. Its compressed ones come after these.
const HARMLESS: std::ops::RangeInclusive<u8> = 160..=164;

#[derive(Clone, Serialize, Deserialize)]
struct Place {
    file: String,
    offset: u64,
    /// When the file was begun, which tells it from one of the same name after a reset.
    created: Option<u32>,
    /// Whether every transaction before it is known to be in the copy.
    is_exact: bool,
}

fn setup(problem: String) -> Error {
    Error::data(problem).hint(
        "cdc needs the server settings log_bin, server_id and binlog_format = ROW (and log_slave_updates on a replica), \
         and GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* to the user",
    )
}

pub(super) fn prepare(session: &mut dyn Session, Following { table, .. }: &Following) -> Result<serde_json::Value> {
    let settings =
        session.row("SELECT @@global.log_bin, @@global.binlog_format, @@global.log_slave_updates, unix_timestamp()")?;
    if settings[0] != "1" {
        return Err(setup("the server keeps no binlog".into()));
    } else if settings[1] != "ROW" {
        return Err(setup(format!("the server's binlog_format is {}", settings[1])));
    } else if settings[2] != "1" && session.query("SHOW REPLICA STATUS").is_ok_and(|sources| !sources.is_empty()) {
        return Err(setup("the server is a replica that does not log what it replicates".into()));
    }
    let status = session.row("SHOW BINARY LOG STATUS").or_else(|_| session.row("SHOW MASTER STATUS"));
    let status = status.map_err(|error| setup(error.message().into()))?;
    let lists = |at: usize| status[at].split(',').any(|name| name == table.schema);
    if lists(3) || !(status[2].is_empty() || lists(2)) {
        return Err(setup(format!("binlog_do_db or binlog_ignore_db leaves {} out of the binlog", table.schema)));
    }
    let end = Place { file: status[0].clone(), offset: status[1].parse().unwrap_or(4), created: None, is_exact: false };
    Ok(json!([end, settings[3].parse::<u64>().unwrap_or(0) * 1_000_000]))
}

/// Why the log cannot tell this table's changes, if it never can.
fn blind_spot(session: &mut dyn Session, Following { table, key, .. }: &Following) -> Result<Option<String>> {
    let own = format!("constraint_schema = {} AND table_name = {}", text(&table.schema), text(&table.name));
    let acts = "(delete_rule NOT IN ('RESTRICT', 'NO ACTION') OR update_rule NOT IN ('RESTRICT', 'NO ACTION'))";
    let cascades = session.query(&format!(
        "SELECT constraint_name FROM information_schema.referential_constraints WHERE {own} AND {acts}"
    ))?;
    let is_logged_as_printed = |column: &&Column| {
        let is_time = matches!(column.printed, Some((_, Printed::Plain(Type::Timestamp))));
        column.expression() == column.sql && !is_time && !column.declared.contains("geom")
    };
    let unreadable = key.iter().find(|column| !is_logged_as_printed(column));
    Ok((cascades.first().map(|row| format!("the binlog leaves out what the foreign key {} changes", row[0]))).or(
        unreadable.map(|column| {
            format!("the type or the character set of the key {} is not read from the binlog", column.name)
        }),
    ))
}

pub(super) fn follow(
    server: &MySql,
    session: &mut dyn Session,
    following: &Following,
    prepared: serde_json::Value,
) -> Result<Followed> {
    let (mut end, now): (Place, u64) =
        serde_json::from_value(prepared).map_err(|error| Error::io("cannot read a position", error))?;
    if let Some((file, offset)) = binlog_place(session)? {
        end = Place { file, offset: offset.parse().unwrap_or(4), created: None, is_exact: true };
    }
    let last: Option<Place> = following.last.and_then(|last| serde_json::from_value(last.clone()).ok());
    let blind_spot = blind_spot(session, following)?;
    blind_spot.iter().for_each(|why| following.replica.warn(&format!("{why}, so each run compares checksums")));
    let read = |from: &Place, keys| {
        Reader {
            following,
            end: &end,
            now,
            from: from.clone(),
            keys,
            next: None,
            place: Place { created: None, ..from.clone() },
        }
        .read(server)
    };
    let resumed = last.as_ref().map(|last| read(last, (last.is_exact && blind_spot.is_none()).then(Vec::new)));
    let (keys, place) = match resumed {
        Some(Ok(read)) => read,
        Some(Err(error)) if error.kind() == ErrorKind::Stopped => return Err(error),
        failed => {
            let (_, place) =
                read(&end, None).map_err(|error| setup(format!("cannot read the binlog: {}", error.message())))?;
            if let Some(Err(error)) = failed {
                following.replica.warn(&format!(
                    "the binlog cannot be read from the last position, so checksums are compared: {}",
                    error.message()
                ));
            }
            (None, Place { is_exact: end.is_exact, ..place })
        }
    };
    Ok(Followed { keys, position: json!(place) })
}

type Keys = Option<Vec<Vec<Vec<u8>>>>;

struct Reader<'a> {
    following: &'a Following<'a>,
    /// The end of the log just before the snapshot or, if it is exact, at it.
    end: &'a Place,
    now: u64,
    from: Place,
    /// The file that is being read.
    place: Place,
    keys: Keys,
    /// Where the next run has to start, once that is known.
    next: Option<Place>,
}

impl Reader<'_> {
    fn read(mut self, server: &MySql) -> Result<(Keys, Place)> {
        let Connection { conn, line: _line } = Connection::open(server)?;
        // Another reader with the same id would be cut off.
        let id = std::hash::BuildHasher::hash_one(&foldhash::fast::RandomState::default(), conn.connection_id()) as u32
            | 1 << 31;
        let request =
            BinlogRequest::new(id).with_filename(self.from.file.clone().into_bytes()).with_pos(self.from.offset);
        let mut stream =
            conn.get_binlog_stream(request.with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK)).map_err(failure)?;
        while let Some(event) = stream.next().transpose().map_err(failure)? {
            self.take(&event, &stream)?;
        }
        let next = self.next.ok_or_else(|| Error::data("the log ends before the snapshot"))?;
        Ok((self.keys, Place { is_exact: true, ..next }))
    }

    fn take(&mut self, event: &Event, stream: &BinlogStream) -> Result<()> {
        let header = event.header();
        let is_understood = match event.read_data().ok().flatten() {
            // The first only repeats the request, with a checksum that the driver takes for part of the name.
            Some(EventData::RotateEvent(rotate)) if self.place.created.is_some() => {
                self.place.file = rotate.name().into();
                true
            }
            Some(EventData::FormatDescriptionEvent(_)) => return self.begin_file(header.timestamp()),
            Some(EventData::GtidEvent(gtid) | EventData::AnonymousGtidEvent(AnonymousGtidEvent(gtid))) => {
                self.begin_transaction(header, gtid.immediate_commit_timestamp());
                true
            }
            Some(EventData::RowsEvent(rows)) => {
                stream.get_tme(rows.table_id()).is_some_and(|map| self.take_rows(&rows, map).is_some())
            }
            Some(EventData::QueryEvent(query)) => self.is_harmless(&query.query()),
            Some(other) => !matches!(other, EventData::IncidentEvent(_) | EventData::ExecuteLoadQueryEvent(_)),
            None => HARMLESS.contains(&header.event_type_raw()),
        };
        self.keys.take_if(|keys| !is_understood || keys.len() > MOST_KEYS);
        Ok(())
    }

    fn begin_file(&mut self, created: u32) -> Result<()> {
        self.place.created = Some(created);
        if self.place.file == self.from.file && self.from.created.is_some_and(|known| known != created) {
            return Err(Error::data("it has been reset"));
        }
        if self.place.file == self.end.file && self.next.is_none() {
            self.next = Some(Place { offset: self.end.offset, ..self.place.clone() });
        }
        Ok(())
    }

    fn begin_transaction(&mut self, header: BinlogEventHeader, committed: u64) {
        let start = Place { offset: header.log_pos().saturating_sub(header.event_size()).into(), ..self.place.clone() };
        let is_earlier = self.next.as_ref().is_none_or(|next| next.file == start.file && start.offset < next.offset);
        if !self.end.is_exact && is_earlier && committed + UNSETTLED_MICROS > self.now {
            self.next = Some(start);
        }
    }

    /// A statement that is logged as text may change any table, unless it defines another one.
    fn is_harmless(&self, statement: &str) -> bool {
        let statement = statement.to_lowercase();
        let verb = statement.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty()).unwrap_or_default();
        let defines =
            ["create", "alter", "drop", "rename", "truncate", "grant", "revoke", "flush", "analyze", "optimize"];
        let name = self.following.table.name.to_lowercase();
        ["begin", "commit", "rollback", "savepoint", "dummy"].contains(&verb)
            || (defines.contains(&verb)
                && !name.contains('`')
                && !statement.contains(&name)
                && !statement.contains("database"))
    }

    fn take_rows(&mut self, rows: &RowsEventData, map: &TableMapEvent) -> Option<()> {
        let Following { table, key, .. } = self.following;
        let is_ours = map.database_name().eq_ignore_ascii_case(&table.schema)
            && map.table_name().to_lowercase() == table.name.to_lowercase();
        let Some(keys) = self.keys.as_mut().filter(|_| is_ours) else { return Some(()) };
        (map.columns_count() >= table.columns.len() as u64).then_some(())?;
        // An image may leave columns out, so each key column's place in it is counted.
        let places = [rows.columns_before_image(), rows.columns_after_image()].map(|present| {
            let place = |column: &Column| {
                let at = table.columns.iter().position(|other| other.name == column.name)?;
                present.filter(|present| present[at]).map(|present| present[..at].count_ones())
            };
            key.iter().map(place).collect::<Vec<_>>()
        });
        for images in rows.rows(map) {
            let (before, after) = images.ok()?;
            let value = |image: &Option<BinlogRow>, side: usize, at: usize| {
                print(&key[at], image.as_ref()?.as_ref(places[side][at]?)?)
            };
            if before.is_some() {
                keys.push((0..key.len()).map(|at| value(&before, 0, at)).collect::<Option<_>>()?);
            }
            if after.is_some() {
                let changed =
                    |at: usize| if places[1][at].is_some() { value(&after, 1, at) } else { value(&before, 0, at) };
                keys.push((0..key.len()).map(changed).collect::<Option<_>>()?);
            }
        }
        Some(())
    }
}

/// A logged value as a query would print it.
fn print(column: &Column, value: &BinlogValue) -> Option<Vec<u8>> {
    let (BinlogValue::Value(value), (kind, size)) =
        (value, column.declared.split_once('(').unwrap_or((&column.declared, "")))
    else {
        return None;
    };
    let size: usize = size.split([')', ',']).next()?.parse().unwrap_or(0);
    let integer = |bits: u64| {
        let widths = [("tiny", 8), ("small", 16), ("medium", 24), ("int", 32), ("big", 64)];
        let unused = 64 - widths.iter().find(|(name, _)| kind.starts_with(name))?.1;
        // The log does not always say which columns are unsigned.
        Some(if column.declared.contains("unsigned") {
            (bits << unused >> unused).to_string()
        } else {
            ((bits << unused) as i64 >> unused).to_string()
        })
    };
    Some(match value {
        Value::Int(number) => integer(*number as u64)?.into(),
        Value::UInt(number) => integer(*number)?.into(),
        Value::Bytes(bytes) if kind == "binary" => {
            bytes.iter().copied().chain(std::iter::repeat(0)).take(size).collect()
        }
        Value::Bytes(bytes) => bytes.clone(),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let whole = format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}");
            whole[..if kind == "date" { 10 } else { 19 + size + size.min(1) }].into()
        }
        _ => return None,
    })
}
