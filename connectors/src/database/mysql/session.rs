//! A connection to MySQL or MariaDB.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, OptsBuilder, Row, Value};
use spanwise_engine::{Error, ErrorKind, Result};
use tokio::runtime::Runtime;

use super::MySql;
use crate::database::address::{CONNECT_TIMEOUT, Tls};
use crate::database::{Lines, Session, runtime, wait};

/// Whatever the server's own settings, times print in UTC and a value that does not fit is an error.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES', net_write_timeout = 3600, \
    sql_select_limit = 18446744073709551615; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";

pub(super) struct Connection {
    /// `None` once it has been turned into a stream of the binlog, or closed.
    conn: Option<Conn>,
    pub runtime: Runtime,
}

pub(super) fn failure(error: mysql_async::Error) -> Error {
    let message = match &error {
        mysql_async::Error::Server(refusal) => format!("{} (error {})", refusal.message, refusal.code),
        other => other.to_string().rsplit("error: ").next().unwrap_or_default().into(),
    };
    Error::new(ErrorKind::Io, message).caused_by(error)
}

fn closed() -> Error {
    Error::new(ErrorKind::Io, "the connection is closed")
}

impl Connection {
    pub fn open(server: &MySql) -> Result<Self> {
        let runtime = runtime()?;
        let connect = async {
            let conn = match Conn::new(server.options.clone()).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if server.address.tls == Tls::Preferred =>
                {
                    Conn::new(OptsBuilder::from_opts(server.options.clone()).ssl_opts(None)).await
                }
                conn => conn,
            };
            let mut conn = conn.map_err(failure)?;
            conn.query_drop(SETTINGS).await.map(|()| conn).map_err(failure)
        };
        let in_time = async {
            tokio::time::timeout(CONNECT_TIMEOUT, connect).await.map_err(|error| Error::io("no answer", error))?
        };
        let conn = wait(&runtime, in_time).map_err(|error| server.address.unreachable(error))?;
        Ok(Self { conn: Some(conn), runtime })
    }

    pub fn take(&mut self) -> Result<Conn> {
        self.conn.take().ok_or_else(closed)
    }

    /// After a failure, unread rows may be on their way. Closing the socket is quicker than reading them.
    fn using<T>(&mut self, work: impl FnOnce(&Runtime, &mut Conn) -> Result<T>) -> Result<T> {
        let outcome = work(&self.runtime, self.conn.as_mut().ok_or_else(closed)?);
        let is_refusal = |error: &Error| {
            matches!(
                std::error::Error::source(error).and_then(|cause| cause.downcast_ref()),
                Some(mysql_async::Error::Server(_))
            )
        };
        self.conn.take_if(|_| outcome.as_ref().is_err_and(|error| !is_refusal(error)));
        outcome
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Without a goodbye, the server logs an aborted connection.
        if let Some(conn) = self.conn.take() {
            let _ =
                self.runtime.block_on(async { tokio::time::timeout(CONNECT_TIMEOUT / 30, conn.disconnect()).await });
        }
    }
}

fn bytes(row: &Row, at: usize) -> &[u8] {
    match row.as_ref(at) {
        Some(Value::Bytes(bytes)) => bytes,
        _ => &[],
    }
}

impl Session for Connection {
    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let texts = |row: Row| (0..row.len()).map(|at| String::from_utf8_lossy(bytes(&row, at)).into()).collect();
        self.using(|runtime, conn| wait(runtime, async { conn.query_map(sql, texts).await.map_err(failure) }))
    }

    fn stream(&mut self, sql: &str, take: &mut dyn FnMut(&Lines) -> Result<()>) -> Result<()> {
        self.using(|runtime, conn| {
            let mut rows = wait(runtime, async { conn.query_iter(sql).await.map_err(failure) })?;
            let fill = |lines: &mut Lines| {
                wait(runtime, async {
                    while let Some(row) = rows.next().await.map_err(failure)? {
                        if lines.push(bytes(&row, 0)) {
                            return Ok(true);
                        }
                    }
                    Ok(false)
                })
            };
            Lines::pump(fill, take)
        })
    }
}
