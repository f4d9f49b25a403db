//! Writes to MySQL or MariaDB.

use std::io::Write;
use std::sync::mpsc::sync_channel;

use mysql::LocalInfileHandler;
use spanwise_engine::destination::{Batches, Outline};
use spanwise_engine::values::Type;
use spanwise_engine::{Error, Result};

use super::identifier;
use super::session::Connection;
use crate::database::Session;
use crate::database::export::{Sent, Target, names};
use crate::database::print::Layout;

/// Well below any server's `max_allowed_packet`.
const STATEMENT_BYTES: usize = 512 << 10;
/// What an index may hold, in characters of four bytes, with room for some numbers.
const KEY_CHARACTERS: usize = 720;
/// MySQL would rather have a syntax that MariaDB lacks.
const DEPRECATED: &str = "1287";

pub(super) fn define(session: &mut dyn Session, Outline { columns, key, .. }: &Outline, at: usize) -> Result<String> {
    let is_long = |at: &&usize| matches!(columns[**at].ty, Type::Text | Type::Unknown | Type::Binary);
    let length = KEY_CHARACTERS / key.iter().filter(is_long).count().max(1);
    let ty = match &columns[at].ty {
        Type::Text | Type::Unknown if key.contains(&at) => {
            // Keys that differ in letter case or in trailing spaces are different keys.
            let exact = session.row("SELECT collation_name FROM information_schema.collations WHERE collation_name IN ('utf8mb4_nopad_bin', 'utf8mb4_0900_bin')");
            format!(
                "varchar({length}) CHARACTER SET utf8mb4 COLLATE {}",
                exact.as_ref().map_or("utf8mb4_bin", |row| &row[0])
            )
        }
        Type::Binary if key.contains(&at) => format!("varbinary({length})"),
        Type::Text | Type::Unknown => "longtext CHARACTER SET utf8mb4".into(),
        Type::Binary => "longblob".into(),
        Type::Timestamp => "datetime(6)".into(),
        Type::List(_) | Type::Struct(_) | Type::Map(..) => "json".into(),
        same_name => same_name.to_string(),
    };
    Ok(format!("{} {ty}", identifier(&columns[at].name)))
}

pub(super) fn create(session: &mut dyn Session, name: &str, definitions: &[String], outline: &Outline) -> Result<()> {
    let list = |places: &[usize]| {
        places.iter().map(|at| identifier(&outline.columns[*at].name)).collect::<Vec<_>>().join(", ")
    };
    let index = match (&outline.key[..], outline.time) {
        ([], None) => String::new(),
        ([], Some(time)) => format!(", KEY ({})", list(&[time])),
        (key, _) => format!(", PRIMARY KEY ({})", list(key)),
    };
    let name = name.replace('`', "").splitn(2, '.').map(identifier).collect::<Vec<_>>().join(".");
    session.query(&format!("CREATE TABLE {name} ({}{index}) ENGINE = InnoDB", definitions.join(", "))).map(drop)
}

fn is_bits(sent: &Sent) -> bool {
    sent.column.declared.starts_with("bit")
}

const VALUES: Layout = Layout {
    marks: [b"(", b"),", b",", b"NULL"],
    around: |sent| match sent.ty {
        Type::Binary => [b"x'", b"'"],
        // In quotes, a number would be compared as a double, or stored as the bits of its digits.
        Type::Boolean | Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt | Type::Decimal(..)
            if is_number(sent) =>
        {
            [b"", b""]
        }
        _ => [b"'", b"'"],
    },
    escapes_quotes: true,
};

fn is_number(sent: &Sent) -> bool {
    !sent.column.is_measured() || sent.column.declared.starts_with("decimal")
}

impl Connection {
    /// The server takes much for a mere warning: in `LOAD DATA LOCAL`, even a duplicate key.
    fn refuse_warnings(&mut self) -> Result<()> {
        let warnings = if self.conn.warnings() > 0 { self.query("SHOW WARNINGS")? } else { Vec::new() };
        warnings.iter().find(|warning| warning[1] != DEPRECATED).map_or(Ok(()), |warning| {
            Err(Error::data(format!("the table cannot hold a row as it is: {}", warning[2]))
                .hint("change the table, or the rows in a model"))
        })
    }

    /// Runs statements that have as many rows as fit between their head and their tail.
    fn in_statements(&mut self, [head, tail]: [&str; 2], columns: &[Sent], rows: Batches) -> Result<()> {
        let mut run = |values: &mut Vec<u8>, least: usize| {
            if values.len() > least {
                self.query(&format!("{head}{}{tail}", String::from_utf8_lossy(&values[..values.len() - 1])))?;
                values.clear();
                self.refuse_warnings()?;
            }
            Ok(())
        };
        let mut values = Vec::new();
        for batch in rows {
            VALUES.print(&batch?, columns, &mut values, |values| run(values, STATEMENT_BYTES))?;
        }
        run(&mut values, 0)
    }

    pub(super) fn load_rows(&mut self, Target { table, columns, .. }: &Target, rows: Batches) -> Result<()> {
        if self.row("SELECT @@local_infile")?[0] != "1" {
            return self.in_statements(
                [&format!("INSERT INTO {} ({}) VALUES ", table.sql, names(columns)), ""],
                columns,
                rows,
            );
        }
        let converted = |(at, sent): (usize, &Sent)| match sent.ty {
            Type::Binary => Some(format!("{} = unhex(@v{at})", sent.column.sql)),
            _ => is_bits(sent).then(|| format!("{} = cast(@v{at} AS UNSIGNED)", sent.column.sql)),
        };
        let field =
            |(at, sent): (usize, &Sent)| converted((at, sent)).map_or(sent.column.sql.clone(), |_| format!("@v{at}"));
        let (fields, set): (Vec<_>, Vec<_>) = (
            columns.iter().enumerate().map(field).collect(),
            columns.iter().enumerate().filter_map(converted).collect(),
        );
        let set = if set.is_empty() { String::new() } else { format!("SET {}", set.join(", ")) };
        let load = format!(
            "LOAD DATA LOCAL INFILE 'rows' INTO TABLE {} CHARACTER SET utf8mb4 ({}) {set}",
            table.sql,
            fields.join(", ")
        );
        // Whatever file the server asks for, it gets these rows.
        let (sender, receiver) = sync_channel::<Vec<u8>>(8);
        self.conn.set_local_infile_handler(Some(LocalInfileHandler::new(move |_, out| {
            receiver.iter().try_for_each(|text| out.write_all(&text))
        })));
        let (printed, loaded) = std::thread::scope(|scope| {
            let loading = scope.spawn(|| {
                let loaded = self.query(&load);
                self.conn.set_local_infile_handler(None);
                loaded
            });
            let print = |batch: Result<_>| {
                let mut text = Vec::new();
                Layout::tabs(|_| [b"", b""]).print(&batch?, columns, &mut text, |_| Ok(())).map(|()| text)
            };
            let printed = rows.map(print).find_map(|text| {
                text.map_or_else(|error| Some(Err(error)), |text| sender.send(text).err().map(|_| Ok(())))
            });
            drop(sender);
            (printed, loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        printed.unwrap_or(Ok(())).and(loaded).and_then(|_| self.refuse_warnings())
    }

    pub(super) fn delete_keys(&mut self, target: &Target, keys: Batches) -> Result<()> {
        let key = target.key_columns();
        self.in_statements([&format!("DELETE FROM {} WHERE ({}) IN (", target.table.sql, names(&key)), ")"], &key, keys)
    }

    pub(super) fn merge_rows(&mut self, target: &Target, rows: Batches) -> Result<()> {
        let Target { table, columns, key } = target;
        // The row that is in the way may have another key: by a collation, or by another unique index.
        let is_same = |at: &usize| match &columns[*at].column {
            column if column.is_measured() => format!("cast({0} AS BINARY) = cast(VALUES({0}) AS BINARY)", column.sql),
            column => format!("{0} = VALUES({0})", column.sql),
        };
        let (first, same) = (&columns[key[0]].column.sql, key.iter().map(is_same).collect::<Vec<_>>().join(" AND "));
        let guard = format!("{first} = if({same}, {first}, (SELECT 1 UNION ALL SELECT 2))");
        let others = columns
            .iter()
            .enumerate()
            .filter(|(at, _)| !key.contains(at))
            .map(|(_, sent)| format!(", {0} = VALUES({0})", sent.column.sql));
        let tail = format!(" ON DUPLICATE KEY UPDATE {guard}{}", others.collect::<String>());
        self.in_statements([&format!("INSERT INTO {} ({}) VALUES ", table.sql, names(columns)), &tail], columns, rows)
            .map_err(|error| {
                if !error.message().ends_with("(error 1242)") {
                    return error;
                }
                Error::data("a row clashes with one that has another key")
                    .hint("the table's collation takes their keys for the same, or another unique index does")
            })
    }
}
