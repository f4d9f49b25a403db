//! Learns from a replication slot which keys have changed. Whatever it cannot be sure of, checksums find.
//!
//! The slot is only peeked at. It is advanced once the rows are committed, so a run that dies loses nothing.

use std::time::Duration;

use bytes::Buf;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spanwise_engine::{Error, Result, Stop};
use tokio_postgres::error::SqlState;
use xxhash_rust::xxh3::xxh3_64;

use super::{identifier, text};
use crate::database::rows::unhex;
use crate::database::{Followed, Following, MOST_KEYS, Session};

/// Another run may be reading the slot.
const TRIES_WHILE_BUSY: usize = 600;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Place {
    slot: String,
    publication: String,
    /// All that was committed up to here is in the copy, if `is_exact`.
    lsn: u64,
    is_exact: bool,
    /// A hash of the table's files, columns and types. Changing those can change rows without logging them.
    files: u64,
}

fn lsn(value: u64) -> String {
    format!("'{:X}/{:X}'::pg_lsn", value >> 32, value as u32)
}

fn has_state(error: &Error, states: &[SqlState]) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<tokio_postgres::Error>());
    cause.and_then(tokio_postgres::Error::code).is_some_and(|state| states.contains(state))
}

fn patiently<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..TRIES_WHILE_BUSY {
        match attempt() {
            Err(error) if has_state(&error, &[SqlState::OBJECT_IN_USE]) => Stop::sleep(Duration::from_millis(100))?,
            outcome => return outcome,
        }
    }
    attempt()
}

/// How far the slot has been advanced, unless it is gone or has lost its log.
fn confirmed(session: &mut dyn Session, slot: &str) -> Result<Option<u64>> {
    let own = format!("slot_name = {} AND wal_status IS DISTINCT FROM 'lost'", text(slot));
    let rows = session.query(&format!("SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE {own}"))?;
    Ok(rows.first().and_then(|row| row[0].parse().ok()))
}

/// Returns the place to read from, and the transaction that follows the slot's creation if that was now.
pub(super) fn prepare(session: &mut dyn Session, Following { table, key, last, replica }: &Following) -> Result<Value> {
    let last: Option<Place> = last.and_then(|last| serde_json::from_value(last.clone()).ok());
    let (name, publication) = (&table.sql, format!("spanwise_{:016x}", xxh3_64(table.sql.as_bytes())));
    let create = format!("CREATE PUBLICATION {publication} FOR TABLE {name} WITH (publish_via_partition_root)");
    let setup = |error: Error| {
        error.hint(format!("cdc needs wal_level = logical, a free replication slot, a user with REPLICATION, and from the table's owner: {create}"))
    };
    let regclass = format!("{}::regclass", text(name));
    let tree = format!("(oid = {regclass} OR oid IN (SELECT relid FROM pg_partition_tree({regclass})))");
    let facts = session.row(&format!(
        "SELECT current_setting('wal_level'), relreplident, relpersistence, current_database(), relkind = 'r' AND oid IN (SELECT inhparent FROM pg_inherits), relkind,
             (SELECT bool_and(relreplident IN ('d', 'f') AND oid IN (SELECT indrelid FROM pg_index WHERE indisprimary AND indimmediate)) FROM pg_class WHERE {tree})
         FROM pg_class WHERE oid = {regclass}"
    ))?;
    let in_primary = |name: &String| table.has_primary_key && table.indexes[0].0.contains(name);
    if facts[2] != "p" {
        return Err(Error::data("the table is unlogged").hint("leave `cdc` out"));
    } else if facts[0] != "logical" {
        return Err(setup(Error::data(format!("the server's wal_level is {}", facts[0]))));
    } else if facts[4] == "t" {
        return Err(
            Error::data("other tables inherit from it, and their changes would be missed").hint("leave `cdc` out")
        );
    } else if !((facts[1] == "f" && facts[5] == "r")
        || (facts[6] == "t" && key.iter().all(|column| in_primary(&column.name))))
    {
        // Publishing such a table would also make its updates fail.
        return Err(Error::data("the log would not say which key a changed row had").hint(match &*facts[5] {
            "r" => format!("ALTER TABLE {name} REPLICA IDENTITY FULL"),
            _ => "a partitioned table needs its key as a primary key that is not deferrable".into(),
        }));
    }
    let slot = last.as_ref().map_or_else(
        || format!("spanwise_{:016x}", xxh3_64(format!("{}{}", facts[3], replica.name()).as_bytes())),
        |last| last.slot.clone(),
    );
    let is_published = |session: &mut dyn Session| {
        let whole = "pubinsert AND pubupdate AND pubdelete AND pubtruncate";
        let own = format!(
            "pubname = '{publication}' AND (schemaname, tablename) = ({}, {})",
            text(&table.schema),
            text(&table.name)
        );
        session
            .query(&format!(
                "SELECT 1 FROM pg_publication JOIN pg_publication_tables USING (pubname) WHERE {own} AND {whole}"
            ))
            .map(|rows| !rows.is_empty())
    };
    let was_published = is_published(session)?;
    if !was_published
        && let Err(error) = session.query(&format!("DROP PUBLICATION IF EXISTS {}; {create}", identifier(&publication)))
        && !is_published(session)?
    {
        return Err(setup(error));
    }
    let mut created_before = None;
    // A slot cannot read the log from before its publication.
    if !was_published
        || last.as_ref().is_none_or(|last| last.publication != publication)
        || confirmed(session, &slot)?.is_none()
    {
        let create = format!("SELECT pg_create_logical_replication_slot({}, 'pgoutput')", text(&slot));
        let created = drop_slot(session, &slot).and_then(|()| session.query(&create));
        created.map(drop).or_else(|error| {
            if has_state(&error, &[SqlState::DUPLICATE_OBJECT]) { Ok(()) } else { Err(setup(error)) }
        })?;
        created_before = session.row("SELECT txid_current()")?[0].parse::<u64>().ok();
        last.iter().for_each(|_| replica.warn("the replication slot had to be made anew, so checksums are compared"));
    }
    Ok(json!([Place { slot, publication, ..last.unwrap_or_default() }, created_before]))
}

fn drop_slot(session: &mut dyn Session, slot: &str) -> Result<()> {
    let drop = format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {}",
        text(slot)
    );
    patiently(|| session.query(&drop).map(|_| ()))
        .or_else(|error| if has_state(&error, &[SqlState::UNDEFINED_OBJECT]) { Ok(()) } else { Err(error) })
}

pub(super) fn follow(
    log: &mut dyn Session,
    snapshot: &mut dyn Session,
    following: &Following,
    prepared: Value,
) -> Result<Followed> {
    let (last, created_before): (Place, Option<u64>) =
        serde_json::from_value(prepared).map_err(|error| Error::io("cannot read a position", error))?;
    let table = format!("{}::regclass", text(&following.table.sql));
    let files = format!(
        "SELECT concat((SELECT string_agg(relfilenode::text, ',' ORDER BY oid) FROM pg_class WHERE oid = {table} OR oid IN (SELECT relid FROM pg_partition_tree({table}))),
             (SELECT count(*) FROM pg_attribute WHERE attrelid = {table}), (SELECT sum(hashtext(oid || enumlabel::text)) FROM pg_enum),
             (SELECT sum(hashtext(concat(attrelid, attname))) FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid AND relkind = 'c'))"
    );
    let facts = snapshot.row(&format!("SELECT txid_current_snapshot(), ({files})"))?;
    let (visible, files): (Vec<u64>, _) =
        (facts[0].split([':', ',']).filter_map(|id| id.parse().ok()).collect(), xxh3_64(facts[1].as_bytes()));
    // Only what has been flushed can be read, and a commit that waits for its own flush sees to that.
    log.query("SET synchronous_commit = local; SELECT pg_logical_emit_message(true, 'spanwise', '')")?;
    let end: u64 = log.row("SELECT pg_current_wal_flush_lsn() - '0/0'")?[0].parse().unwrap_or(0);
    let options = format!("'proto_version', '1', 'publication_names', {}", text(&last.publication));
    let changes = format!(
        "SELECT encode(data, 'hex') FROM pg_logical_slot_peek_binary_changes({}, {}, NULL, {options})",
        text(&last.slot),
        lsn(end)
    );
    let read = patiently(|| {
        let mut decoder = Decoder {
            following,
            visible: &visible,
            places: Vec::new(),
            keys: Some(Vec::new()),
            settled: 0,
            is_settled: true,
        };
        log.stream(&changes, &mut |lines| {
            lines.ranges().for_each(|line| decoder.take(&unhex(&lines.bytes[line])));
            Ok(())
        })
        .map(|()| decoder)
    });
    let (decoder, start) = match (read, confirmed(log, &last.slot)?) {
        (Ok(decoder), Some(start)) => (decoder, start),
        (Err(error), Some(_))
            if !has_state(&error, &[SqlState::UNDEFINED_OBJECT, SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE]) =>
        {
            return Err(error);
        }
        _ => {
            // The next run makes the slot anew.
            following.replica.warn("the replication slot cannot be read, so checksums are compared");
            return Ok(Followed { keys: None, position: json!(Place { slot: last.slot, ..Place::default() }) });
        }
    };
    let is_whole = created_before.is_none() && last.is_exact && start <= last.lsn && last.files == files;
    // A transaction may have been logged before a new slot began, and yet not be in the snapshot.
    let is_exact = created_before.map_or(start <= end, |next| visible.first().is_some_and(|oldest| *oldest > next));
    let lsn = if decoder.is_settled { end } else { decoder.settled.max(start.min(last.lsn)) };
    Ok(Followed { keys: decoder.keys.filter(|_| is_whole), position: json!(Place { lsn, is_exact, files, ..last }) })
}

pub(super) fn release(session: &mut dyn Session, position: &Value, for_good: bool) -> Result<()> {
    let Place { slot, lsn: to, .. } = serde_json::from_value(position.clone()).unwrap_or_default();
    if for_good {
        return drop_slot(session, &slot)
            .map_err(|error| error.about(format_args!("cannot drop the replication slot {slot}")));
    }
    let behind = format!("slot_name = {} AND confirmed_flush_lsn < {}", text(&slot), lsn(to));
    let advanced = session.query(&format!(
        "SELECT pg_replication_slot_advance(slot_name, {}) FROM pg_replication_slots WHERE {behind}",
        lsn(to)
    ));
    // A run that is reading the slot will advance it.
    advanced.map(drop).or_else(|error| {
        if has_state(&error, &[SqlState::OBJECT_IN_USE]) {
            Ok(())
        } else {
            Err(error.about("cannot advance the replication slot"))
        }
    })
}

/// Reads the messages of `pgoutput`.
struct Decoder<'a> {
    following: &'a Following<'a>,
    /// The snapshot: its oldest running transaction, the first that it does not know, and those that were running.
    visible: &'a [u64],
    /// Each key column's place in a row.
    places: Vec<Option<usize>>,
    keys: Option<Vec<Vec<Vec<u8>>>>,
    /// The end of the last of the transactions that the snapshot has, as long as it has them all.
    settled: u64,
    is_settled: bool,
}

fn name<'m>(message: &mut &'m [u8]) -> Option<&'m [u8]> {
    let name = message.split_off(..message.iter().position(|byte| *byte == 0)? + 1)?;
    Some(&name[..name.len() - 1])
}

impl Decoder<'_> {
    fn take(&mut self, message: &[u8]) {
        let is_understood = self.decode(message).is_some();
        self.keys.take_if(|keys| !is_understood || keys.len() > MOST_KEYS);
    }

    fn decode(&mut self, mut message: &[u8]) -> Option<()> {
        match message.try_get_u8().ok()? {
            b'B' => {
                // Ids in the log have 32 bits, and wrap.
                let id = message.get(16..)?.try_get_u32().ok()?;
                let is_known = (id.wrapping_sub(*self.visible.get(1)? as u32) as i32) < 0;
                self.is_settled &= is_known && !self.visible[2..].iter().any(|running| *running as u32 == id);
            }
            b'C' if self.is_settled => self.settled = message.get(9..)?.try_get_u64().ok()?,
            b'R' => {
                message = message.get(4..)?;
                let _ = (name(&mut message)?, name(&mut message)?, message.try_get_u8().ok()?);
                let column = |message: &mut &[u8]| {
                    let name = message.split_off(..1).and_then(|_| name(message))?.to_vec();
                    message.split_off(..8).map(|_| name)
                };
                let names: Vec<_> =
                    (0..message.try_get_u16().ok()?).map(|_| column(&mut message)).collect::<Option<_>>()?;
                self.places = self
                    .following
                    .key
                    .iter()
                    .map(|column| names.iter().position(|name| *name == column.name.as_bytes()))
                    .collect();
            }
            b'I' | b'U' | b'D' => {
                message = message.get(4..)?;
                while message.try_get_u8().is_ok() {
                    let value = |message: &mut &[u8]| match message.try_get_u8().ok()? {
                        b't' => message
                            .try_get_u32()
                            .ok()
                            .and_then(|length| message.split_off(..length as usize))
                            .map(|value| Some(value.to_vec())),
                        _ => Some(None),
                    };
                    let mut row: Vec<_> =
                        (0..message.try_get_u16().ok()?).map(|_| value(&mut message)).collect::<Option<_>>()?;
                    let key = self.places.iter().map(|place| row.get_mut((*place)?)?.take()).collect::<Option<_>>()?;
                    self.keys.as_mut()?.push(key);
                }
            }
            b'C' | b'O' | b'Y' => {}
            _ => return None,
        }
        Some(())
    }
}
