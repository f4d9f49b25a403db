//! PostgreSQL.

mod session;
mod slot;
mod table;
mod tls;
mod write;

use serde_json::Value;
use session::Connection;
use spanwise_engine::destination::Outline;
use spanwise_engine::{Error, Result};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::address::{Address, CONNECT_TIMEOUT, Tls};
use super::{Column, Followed, Following, LocalHash, Server, Session, Table};

pub(super) struct Postgres {
    address: Address,
    config: Config,
}

impl Postgres {
    pub fn new(address: Address) -> Result<Self> {
        let config = address.url.as_str().parse::<Config>();
        let mut config = config.map_err(|error| Error::project(session::failure(error).message()))?;
        config.ssl_mode(match address.tls {
            Tls::Off => SslMode::Disable,
            Tls::Preferred => SslMode::Prefer,
            _ => SslMode::Require,
        });
        config.connect_timeout(*config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT));
        config.keepalives_idle(CONNECT_TIMEOUT).application_name("spanwise");
        Ok(Self { address, config })
    }
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// An escape string, so that no setting can change where it ends.
fn text(value: &str) -> String {
    format!("E'{}'", value.replace('\\', "\\\\").replace('\'', "''"))
}

impl Server for Postgres {
    fn address(&self) -> &Address {
        &self.address
    }

    fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(Connection::open(self)?))
    }

    fn describe(&self, session: &mut dyn Session, name: &str) -> Result<Option<Table>> {
        table::describe(session, name)
    }

    fn lock(&self, session: &mut dyn Session, name: &str) -> Result<()> {
        session.query(&format!("SELECT pg_advisory_lock(hashtextextended('spanwise ' || {}, 0))", text(name))).map(drop)
    }

    fn define(&self, _: &mut dyn Session, outline: &Outline, at: usize) -> Result<String> {
        Ok(write::define(&outline.columns[at]))
    }

    fn create(&self, session: &mut dyn Session, name: &str, definitions: &[String], outline: &Outline) -> Result<()> {
        write::create(session, name, definitions, outline)
    }

    fn snapshot(&self, mut first: Box<dyn Session>, table: &Table, more: usize) -> Result<Vec<Box<dyn Session>>> {
        const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        // To a snapshot from before a TRUNCATE or a rewrite, the table would seem empty.
        let lock = if table.is_view { String::new() } else { format!("LOCK TABLE {} IN ACCESS SHARE MODE", table.sql) };
        let name =
            first.row(&format!("{BEGIN}; {lock}; SELECT {}", if more > 0 { "pg_export_snapshot()" } else { "1" }))?;
        // Behind a waiting ALTER, a second session would wait for the first. It is better left out.
        let lock = if table.is_view { lock } else { format!("{lock} NOWAIT") };
        let join = |mut other: Box<dyn Session>| {
            other.query(&format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}; {lock}", text(&name[0]))).map(|_| other)
        };
        Ok(std::iter::once(first).chain((0..more).map_while(|_| self.connect().and_then(join).ok())).collect())
    }

    fn line(&self, columns: &[Column]) -> String {
        let field = |column: &Column| match column.expression() {
            value if column.is_measured() => {
                format!("coalesce({}::text || ',' || {value}, '')", column.length_in_utf8())
            }
            value => format!("coalesce({value}, '')"),
        };
        // Unlike a function, an array takes more than a hundred arguments.
        let fields: Vec<_> = columns.iter().map(|column| format!("({}) COLLATE \"C\"", field(column))).collect();
        format!("array_to_string(ARRAY[{}], ',')", fields.join(", "))
    }

    fn hash(&self, line: &str) -> String {
        format!("hashtextextended({line}, 0)")
    }

    fn local_hash(&self) -> Option<LocalHash> {
        None
    }

    fn literal(&self, column: &Column, value: &[u8]) -> String {
        format!("{}::{}", text(&String::from_utf8_lossy(value)), column.declared)
    }

    fn hash_keys(&self, session: &mut dyn Session, key: &[Column], keys: &[Vec<Vec<u8>>]) -> Result<Vec<i64>> {
        let row = |values: &Vec<Vec<u8>>| {
            key.iter().zip(values).map(|(column, value)| self.literal(column, value)).collect::<Vec<_>>().join(", ")
        };
        let rows = keys.iter().map(row).collect::<Vec<_>>().join("), (");
        let names = key.iter().map(|column| &*column.sql).collect::<Vec<_>>().join(", ");
        let hashes = session
            .query(&format!("SELECT {} FROM (VALUES ({rows})) AS keys ({names})", self.hash(&self.line(key))))?;
        Ok(hashes.iter().filter_map(|row| row[0].parse().ok()).collect())
    }

    fn prepare_log(&self, session: &mut dyn Session, following: &Following) -> Result<Value> {
        slot::prepare(session, following)
    }

    fn follow(&self, session: &mut dyn Session, following: &Following, prepared: Value) -> Result<Followed> {
        slot::follow(&mut *self.connect()?, session, following, prepared)
    }

    fn release_log(&self, position: &Value, for_good: bool) -> Result<()> {
        slot::release(&mut *self.connect()?, position, for_good)
    }
}

impl Column {
    /// In a database of another encoding, a text has other bytes than those that are sent.
    fn length_in_utf8(&self) -> String {
        let value = self.expression();
        format!(
            "(CASE WHEN getdatabaseencoding() = 'UTF8' THEN octet_length({value}) ELSE octet_length(convert_to({value}, 'UTF8')) END)"
        )
    }
}
