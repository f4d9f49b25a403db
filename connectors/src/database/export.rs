//! A table of a database as an export's destination. Each change is one transaction.

use std::sync::Arc;

use spanwise_engine::connector::{Context, Sink};
use spanwise_engine::destination::{Change, Destination, Outline, Receiver};
use spanwise_engine::values::Type;
use spanwise_engine::{Error, Result, Settings};

use super::print::{Loss, print_time};
use super::{Column, Kind, Server, Session, Table};

pub(crate) const EXPORT_KEYS: &[&str] = &["url", "table", "key", "deletes"];

/// Spans share a transaction up to this many rows.
const ROWS_PER_CHANGE: u64 = 1_000_000;

struct Export {
    server: Arc<dyn Server>,
    table: String,
}

pub(crate) fn export(kind: Kind, settings: &Settings, context: &Context) -> Result<Sink> {
    let export = Export {
        server: kind.server(settings.require("url")?, context.dir)?,
        table: settings.require("table")?.text()?,
    };
    Ok(Sink::Table {
        address: format!("{} {}", export.server.address().identity(), export.table),
        destination: Arc::new(export),
    })
}

/// The columns that are sent, and where each goes.
pub(super) struct Target {
    pub table: Table,
    pub columns: Vec<Sent>,
    /// Places among `columns`.
    pub key: Vec<usize>,
}

pub(super) struct Sent {
    /// Its place in a batch.
    pub place: usize,
    pub ty: Type,
    pub column: Column,
    /// What the server would round away without a word.
    pub loss: Loss,
}

impl Target {
    /// The key's columns, at their places in a batch of keys.
    pub fn key_columns(&self) -> Vec<Sent> {
        let own = |(place, at): (usize, &usize)| Sent {
            place,
            ty: self.columns[*at].ty.clone(),
            column: self.columns[*at].column.clone(),
            loss: Loss::None,
        };
        self.key.iter().enumerate().map(own).collect()
    }
}

pub(super) fn names(columns: &[Sent]) -> String {
    columns.iter().map(|sent| &*sent.column.sql).collect::<Vec<_>>().join(", ")
}

fn has_rows(session: &mut dyn Session, table: &Table) -> Result<bool> {
    Ok(!session.query(&format!("SELECT 1 FROM {} LIMIT 1", table.sql))?.is_empty())
}

impl Destination for Export {
    fn identity(&self) -> Result<Option<String>> {
        let mut session = self.server.connect()?;
        let Some(table) = self.server.describe(&mut *session, &self.table)? else { return Ok(None) };
        Ok(has_rows(&mut *session, &table)?.then_some(table.generation))
    }

    fn open(&self, outline: &Outline) -> Result<Box<dyn Receiver>> {
        let (server, mut session) = (&self.server, self.server.connect()?);
        server.lock(&mut *session, &self.table.to_lowercase())?;
        // A column of nothing but NULLs has no type to be created with yet.
        let typed = || {
            outline
                .columns
                .iter()
                .enumerate()
                .filter(|(at, column)| column.ty != Type::Unknown || outline.key.contains(at))
        };
        let table = match server.describe(&mut *session, &self.table)? {
            Some(table) => {
                let key: Vec<_> =
                    outline.key.iter().filter_map(|at| table.column(&outline.columns[*at].name)).cloned().collect();
                refuse_unsuited(&table, &key, outline)?;
                for (at, _) in typed().filter(|(_, column)| table.column(&column.name).is_none()) {
                    let definition = server.define(&mut *session, outline, at)?;
                    session
                        .query(&format!("ALTER TABLE {} ADD COLUMN {definition}", table.sql))
                        .map_err(|error| error.about(format_args!("cannot add the column {definition}")))?;
                }
                server.describe(&mut *session, &self.table)?
            }
            None => {
                let definitions =
                    typed().map(|(at, _)| server.define(&mut *session, outline, at)).collect::<Result<Vec<_>>>()?;
                server
                    .create(&mut *session, &self.table, &definitions, outline)
                    .map_err(|error| error.about("cannot create the table"))?;
                server.describe(&mut *session, &self.table)?
            }
        };
        let table = table.ok_or_else(|| {
            Error::data("the table cannot be found under its name").hint("give it a shorter or plainer one")
        })?;
        let mut columns = Vec::new();
        for (place, own) in outline.columns.iter().enumerate() {
            match table.column(&own.name) {
                Some(column) => columns.push(Sent {
                    place,
                    ty: own.ty.clone(),
                    loss: Loss::of(&own.ty, column),
                    column: column.clone(),
                }),
                None if own.ty == Type::Unknown => {}
                None => {
                    return Err(Error::data(format!("the database cannot keep the column name {}", own.name))
                        .hint("rename it in a model"));
                }
            }
        }
        let sent = |place: &usize| columns.iter().position(|sent| sent.place == *place);
        let (key, time) = (outline.key.iter().filter_map(sent).collect(), outline.time.as_ref().and_then(sent));
        let was_empty = !has_rows(&mut *session, &table)?;
        Ok(Box::new(Writing { session, target: Target { table, columns, key }, time, was_empty }))
    }
}

fn refuse_unsuited(table: &Table, key: &[Column], outline: &Outline) -> Result<()> {
    let is_key = |(index, is_unique): &(Vec<String>, bool)| {
        *is_unique && index.len() == key.len() && key.iter().all(|column| index.contains(&column.name))
    };
    if !table.has_transactions {
        return Err(Error::data(format!("{} is a view, or has no transactions", table.name))
            .hint("export to a plain table; in MySQL, an InnoDB one"));
    } else if !(outline.key.is_empty() || (key.len() == outline.key.len() && table.indexes.iter().any(is_key))) {
        let names = outline.key.iter().map(|at| &*outline.columns[*at].name).collect::<Vec<_>>().join(", ");
        return Err(Error::data(format!(
            "{} has no unique index on just ({names}), so rows cannot be merged into it",
            table.name
        ))
        .hint(format!("ALTER TABLE {} ADD UNIQUE ({names})", table.sql)));
    }
    Ok(())
}

struct Writing {
    session: Box<dyn Session>,
    target: Target,
    time: Option<usize>,
    /// Then no row that is sent can be there already, so all are simply loaded.
    was_empty: bool,
}

impl Receiver for Writing {
    fn identity(&self) -> String {
        self.target.table.generation.clone()
    }

    fn was_empty(&self) -> bool {
        self.was_empty
    }

    fn limits(&self) -> (u64, i64) {
        (ROWS_PER_CHANGE, i64::MAX)
    }

    /// After a failure the connection is closed, which rolls the transaction back.
    fn apply(&mut self, Change { cleared, deleted, rows, .. }: Change) -> Result<()> {
        let Self { session, target, time, was_empty } = self;
        session.query("BEGIN")?;
        for ranges in cleared.chunks(super::ids::KEYS_PER_QUERY).filter(|_| !*was_empty) {
            let within = |range: &std::ops::Range<i64>| match time.map(|time| &target.columns[time]) {
                Some(Sent { column, ty, .. }) => format!(
                    "{0} >= '{1}' AND {0} < '{2}'",
                    column.sql,
                    print_time(range.start, ty),
                    print_time(range.end, ty)
                ),
                None => "true".into(),
            };
            session.query(&format!(
                "DELETE FROM {} WHERE {}",
                target.table.sql,
                ranges.iter().map(within).collect::<Vec<_>>().join(" OR ")
            ))?;
        }
        if target.key.is_empty() || *was_empty {
            session.load(target, rows)?;
        } else {
            session.delete(target, deleted)?;
            session.merge(target, rows)?;
        }
        session.query("COMMIT").map(drop)
    }
}
