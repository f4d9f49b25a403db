//! Writes to PostgreSQL.

use bytes::Bytes;
use futures::SinkExt;
use spanwise_engine::Result;
use spanwise_engine::destination::{Batches, Outline};
use spanwise_engine::values::{Column, Type};

use super::identifier;
use super::session::{Connection, failure};
use crate::database::Session;
use crate::database::export::{Sent, Target, names};
use crate::database::print::Layout;

pub(super) fn define(Column { name, ty }: &Column) -> String {
    let ty = match ty {
        Type::TinyInt => "smallint".into(),
        Type::Float => "real".into(),
        Type::Double => "double precision".into(),
        Type::Binary => "bytea".into(),
        Type::Timestamp => "timestamptz".into(),
        Type::List(_) | Type::Struct(_) | Type::Map(..) => "jsonb".into(),
        same_name => same_name.to_string(),
    };
    format!("{} {ty}", identifier(name))
}

pub(super) fn create(session: &mut dyn Session, name: &str, definitions: &[String], outline: &Outline) -> Result<()> {
    let list = |places: &[usize]| {
        places.iter().map(|at| identifier(&outline.columns[*at].name)).collect::<Vec<_>>().join(", ")
    };
    let name = name.replace('"', "").splitn(2, '.').map(identifier).collect::<Vec<_>>().join(".");
    let index = match (&outline.key[..], outline.time) {
        ([], None) => String::new(),
        ([], Some(time)) => format!("CREATE INDEX ON {name} ({})", list(&[time])),
        (key, _) => format!("ALTER TABLE {name} ADD PRIMARY KEY ({})", list(key)),
    };
    session.query(&format!("CREATE TABLE {name} ({}); {index}", definitions.join(", "))).map(drop)
}

impl Connection {
    pub(super) fn copy(&mut self, table: &str, columns: &[Sent], rows: Batches) -> Result<()> {
        let layout = Layout::tabs(|sent| if sent.ty == Type::Binary { [b"\\\\x", b""] } else { [b"", b""] });
        let copy = format!("COPY {table} ({}) FROM STDIN", names(columns));
        let mut sink = Box::pin(self.wait(async { self.client.copy_in(&copy).await.map_err(failure) })?);
        for batch in rows {
            let mut text = Vec::new();
            layout.print(&batch?, columns, &mut text, |_| Ok(()))?;
            self.wait(async {
                sink.send(Bytes::from(text)).await.map_err(failure)?;
                // The connection's task shares this thread, and would otherwise send it only with the next batch.
                tokio::task::yield_now().await;
                Ok(())
            })?;
        }
        self.wait(async { sink.as_mut().finish().await.map(drop).map_err(failure) })
    }

    /// Runs a statement over some rows, which it finds in the table `staged`.
    fn with_staged(&mut self, target: &Target, columns: &[Sent], rows: Batches, statement: &str) -> Result<()> {
        let mut rows = rows.peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        self.query(&format!(
            "CREATE TEMPORARY TABLE spanwise_staged AS SELECT {} FROM {} WITH NO DATA",
            names(columns),
            target.table.sql
        ))?;
        self.copy("spanwise_staged", columns, Box::new(rows))?;
        self.query(&format!("{statement}; DROP TABLE spanwise_staged")).map(drop)
    }

    pub(super) fn delete_keys(&mut self, target: &Target, keys: Batches) -> Result<()> {
        let (key, table) = (target.key_columns(), &target.table.sql);
        let delete = format!(
            "ANALYZE spanwise_staged; DELETE FROM {table} WHERE ({0}) IN (SELECT {0} FROM spanwise_staged)",
            names(&key)
        );
        self.with_staged(target, &key, keys, &delete)
    }

    pub(super) fn merge_rows(&mut self, target: &Target, rows: Batches) -> Result<()> {
        let Target { table, columns, key } = target;
        let others = columns.iter().enumerate().filter(|(at, _)| !key.contains(at));
        let set: Vec<_> = others.map(|(_, sent)| format!("{0} = excluded.{0}", sent.column.sql)).collect();
        let action = if set.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {}", set.join(", ")) };
        let (all, key) = (names(columns), names(&target.key_columns()));
        let merge = format!(
            "INSERT INTO {} ({all}) OVERRIDING SYSTEM VALUE SELECT {all} FROM spanwise_staged ON CONFLICT ({key}) DO {action}",
            table.sql
        );
        self.with_staged(target, columns, rows, &merge)
    }
}
