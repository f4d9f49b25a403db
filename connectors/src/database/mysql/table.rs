//! A MySQL table's columns, and how each is printed.

use spanwise_engine::Result;
use spanwise_engine::values::Type;

use super::{identifier, text};
use crate::database::{Column, Printed, Session, Table, pick};

pub(super) fn describe(session: &mut dyn Session, written: &str) -> Result<Option<Table>> {
    let plain = written.replace('`', "");
    let mut places = vec![("database()".to_owned(), written)];
    places.push(plain.split_once('.').map_or(("database()".into(), &plain), |(schema, name)| (text(schema), name)));
    for (schema, name) in places {
        let columns = "table_schema, table_name, table_type = 'VIEW', table_rows, create_time, engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'YES')";
        let close = format!("table_schema = {schema} AND lower(table_name) = {}", text(&name.to_lowercase()));
        let found = session.query(&format!("SELECT {columns} FROM information_schema.tables WHERE {close}"))?;
        if let Some(found) = pick(found, |row| row[1] == name) {
            return read(session, &found).map(Some);
        }
    }
    Ok(None)
}

fn read(session: &mut dyn Session, found: &[String]) -> Result<Table> {
    let (schema, name) = (found[0].clone(), found[1].clone());
    let own = format!(
        "table_schema = {} AND table_name = {1} AND cast(table_name AS BINARY) = {1}",
        text(&schema),
        text(&name)
    );
    let facts =
        "column_name, data_type, column_type, is_nullable, character_set_name, numeric_precision, numeric_scale";
    let columns = session
        .query(&format!("SELECT {facts} FROM information_schema.columns WHERE {own} ORDER BY ordinal_position"))?;
    // An index on a prefix or an expression says nothing of whole values.
    let facts = "index_name, if(sub_part IS NULL OR index_name = 'PRIMARY', column_name, ''), non_unique = 0, index_name = 'PRIMARY'";
    let indexes = session.query(&format!(
        "SELECT {facts} FROM information_schema.statistics WHERE {own} ORDER BY 4 DESC, 1, seq_in_index"
    ))?;
    let mut table = Table {
        sql: format!("{}.{}", identifier(&schema), identifier(&name)),
        schema,
        name,
        columns: columns.iter().map(|row| column(row)).collect(),
        indexes: Vec::new(),
        has_primary_key: false,
        is_view: found[2] == "1",
        has_transactions: found[5] == "1",
        generation: found[4].clone(),
        estimated_rows: found[3].parse().unwrap_or(0),
    };
    table.index(&indexes);
    Ok(table)
}

fn column(row: &[String]) -> Column {
    let (sql, declared, charset) = (identifier(&row[0]), row[2].to_lowercase(), &*row[4]);
    let (precision, scale) = (row[5].parse().unwrap_or(0_u8), row[6].parse().unwrap_or(0_i8));
    let number = if declared.contains("zerofill") { format!("({sql} + 0)") } else { sql.clone() };
    let integer = |signed, unsigned| {
        Some((number.clone(), Printed::Plain(if declared.contains("unsigned") { unsigned } else { signed })))
    };
    let printed = match &*row[1].to_lowercase() {
        "tinyint" => integer(Type::TinyInt, Type::SmallInt),
        "smallint" => integer(Type::SmallInt, Type::Int),
        "mediumint" => integer(Type::Int, Type::Int),
        "int" => integer(Type::Int, Type::BigInt),
        "bigint" => integer(Type::BigInt, Type::Decimal(20, 0)),
        "year" => Some((format!("({sql} + 0)"), Printed::Plain(Type::SmallInt))),
        "bit" => Some((
            format!("cast({sql} AS UNSIGNED)"),
            Printed::Plain(if precision < 64 { Type::BigInt } else { Type::Decimal(20, 0) }),
        )),
        "decimal" if precision <= 38 => Some((number, Printed::Plain(Type::Decimal(precision, scale)))),
        // By itself a float prints only six digits.
        kind @ ("float" | "double") => Some((format!("({sql} + 0e0)"), Printed::Real { single: kind == "float" })),
        "date" => Some((sql.clone(), Printed::Plain(Type::Date))),
        "timestamp" => Some((sql.clone(), Printed::Plain(Type::Timestamp))),
        "datetime" => Some((sql.clone(), Printed::WallClock)),
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" | "geometry" | "point"
        | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon" | "geometrycollection"
        | "geomcollection" => Some((sql.clone(), Printed::Bytes)),
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext"
            if charset.starts_with("utf8") || charset == "ascii" =>
        {
            Some((sql.clone(), Printed::Text))
        }
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum" | "set" | "decimal" | "time"
        | "json" | "uuid" | "inet4" | "inet6" => {
            Some((format!("cast({sql} AS CHAR CHARACTER SET utf8mb4)"), Printed::Text))
        }
        _ => None,
    };
    Column { name: row[0].clone(), sql, declared, is_nullable: row[3] == "YES", printed }
}
