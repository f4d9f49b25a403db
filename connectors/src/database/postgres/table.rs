//! A PostgreSQL table's columns, and how each is printed.

use spanwise_engine::Result;
use spanwise_engine::values::Type;

use super::{identifier, text};
use crate::database::{Column, Printed, Session, Table, pick};

pub(super) fn describe(session: &mut dyn Session, written: &str) -> Result<Option<Table>> {
    const VISIBLE: &str = "pg_table_is_visible(c.oid)";
    let plain = written.replace('"', "");
    let in_schema = |schema: &str| format!("lower(nspname) = lower({})", text(schema));
    let qualified = plain.split_once('.').map_or((VISIBLE.into(), &*plain), |(schema, name)| (in_schema(schema), name));
    for (place, name) in [(VISIBLE.into(), written), qualified] {
        // A partitioned table's own count is not kept.
        let rows = "(SELECT sum(greatest(reltuples, relpages * 50, 0))::bigint FROM pg_class WHERE oid = c.oid OR oid IN (SELECT relid FROM pg_partition_tree(c.oid)))";
        let found = session.query(&format!(
            "SELECT c.oid, nspname, relname, relkind IN ('r', 'p'), {rows}, relfilenode FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND {place} AND lower(relname) = lower({})",
            text(name)
        ))?;
        if let Some(found) = pick(found, |row| row[2] == name) {
            return read(session, &found).map(Some);
        }
    }
    Ok(None)
}

fn read(session: &mut dyn Session, found: &[String]) -> Result<Table> {
    let oid = &found[0];
    // A domain stands for the type that it rests on.
    let columns = session.query(&format!(
        "WITH RECURSIVE columns AS (
             SELECT attnum, attname, attnotnull, atttypid AS base, atttypmod AS modifier FROM pg_attribute
             WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
             UNION ALL SELECT attnum, attname, attnotnull, typbasetype, typtypmod FROM columns JOIN pg_type ON oid = base AND typtype = 'd')
         SELECT attname, format_type(base, modifier), attnotnull FROM columns JOIN pg_type ON oid = base AND typtype <> 'd' ORDER BY attnum"
    ))?;
    let indexes = session.query(&format!(
        "SELECT indexrelid, attname, indisunique::int, indisprimary::int FROM pg_index CROSS JOIN unnest(indkey) WITH ORDINALITY AS parts (number, place)
         LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
         WHERE indrelid = {oid} AND indisvalid AND indpred IS NULL AND place <= indnkeyatts ORDER BY 4 DESC, 1, place"
    ))?;
    let mut table = Table {
        sql: format!("{}.{}", identifier(&found[1]), identifier(&found[2])),
        schema: found[1].clone(),
        name: found[2].clone(),
        columns: columns.iter().map(|row| column(row)).collect(),
        indexes: Vec::new(),
        has_primary_key: false,
        is_view: found[3] != "t",
        has_transactions: found[3] == "t",
        generation: format!("{oid} {}", found[5]),
        estimated_rows: found[4].parse().unwrap_or(0),
    };
    table.index(&indexes);
    Ok(table)
}

fn column(row: &[String]) -> Column {
    let (sql, declared) = (identifier(&row[0]), &*row[1]);
    let plain = |ty| (format!("{sql}::text"), Printed::Plain(ty));
    let printed = match declared {
        "real" | "double precision" => (format!("{sql}::float8::text"), Printed::Real { single: declared == "real" }),
        "bytea" => (format!("encode({sql}, 'hex')"), Printed::Hex),
        "money" => (format!("{sql}::numeric::text"), Printed::Text),
        _ if declared.ends_with(']') => (format!("{sql}::text"), Printed::Text),
        _ if declared.starts_with("timestamp") && declared.ends_with("with time zone") => {
            (format!("({sql} AT TIME ZONE 'UTC')::text"), Printed::Plain(Type::Timestamp))
        }
        _ if declared.starts_with("timestamp") && declared.ends_with("without time zone") => {
            (format!("{sql}::text"), Printed::WallClock)
        }
        "boolean" | "smallint" | "integer" | "bigint" | "date" => plain(Type::parse(declared).unwrap_or_default()),
        _ if declared.starts_with("numeric(")
            && let Ok(decimal) = Type::parse(declared) =>
        {
            plain(decimal)
        }
        // Every type can be printed, and reads back from what it prints.
        _ => (format!("{sql}::text"), Printed::Text),
    };
    Column { name: row[0].clone(), sql, declared: declared.into(), is_nullable: row[2] != "t", printed: Some(printed) }
}
