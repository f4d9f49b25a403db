//! A connection to MySQL or MariaDB.

use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd};

use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, OptsBuilder, Row, Value};
use spanwise_engine::destination::Batches;
use spanwise_engine::{Error, ErrorKind, Result, Stop};

use super::MySql;
use crate::database::address::{CONNECT_TIMEOUT, Tls};
use crate::database::export::Target;
use crate::database::{Lines, Session};

/// Whatever the server's own settings, times print in UTC and a value that does not fit is an error.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES', net_write_timeout = 3600, \
    sql_select_limit = 18446744073709551615";

pub(super) struct Connection {
    pub conn: Conn,
    pub line: Line,
}

/// A second handle on the socket. The driver blocks, so this is how it is interrupted.
pub(super) struct Line {
    socket: TcpStream,
    _cut_on_stop: Box<dyn Send>,
}

pub(super) fn failure(error: mysql::Error) -> Error {
    let message = match &error {
        mysql::Error::MySqlError(refusal) => format!("{} (error {})", refusal.message, refusal.code),
        other => other.to_string().rsplit("{ ").next().unwrap_or_default().trim_end_matches([' ', '}']).into(),
    };
    Stop::check().err().unwrap_or_else(|| Error::new(ErrorKind::Io, message).caused_by(error))
}

impl Connection {
    pub fn open(server: &MySql) -> Result<Self> {
        let options = OptsBuilder::from_opts(server.options.clone()).read_timeout(Some(CONNECT_TIMEOUT));
        let conn = match Conn::new(options.clone()) {
            Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if server.address.tls == Tls::Preferred => {
                Conn::new(options.ssl_opts(None))
            }
            conn => conn,
        };
        let mut conn = conn.map_err(|error| server.address.unreachable(failure(error)))?;
        // SAFETY: `conn` keeps the descriptor open while it is duplicated.
        let duplicate =
            || unsafe { BorrowedFd::borrow_raw(conn.as_raw_fd()) }.try_clone_to_owned().map(TcpStream::from);
        let sockets = duplicate().and_then(|socket| Ok((socket.set_read_timeout(None)?, socket, duplicate()?)));
        let ((), socket, other) = sockets.map_err(|error| Error::io("cannot keep a connection", error))?;
        let line = Line {
            socket,
            _cut_on_stop: Box::new(Stop::current().on_request(Box::new(move || drop(other.shutdown(Shutdown::Both))))?),
        };
        [SETTINGS, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"]
            .iter()
            .try_for_each(|sql| conn.query_drop(sql))
            .map_err(failure)?;
        Ok(Self { conn, line })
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
        self.conn.query_map(sql, texts).map_err(failure)
    }

    fn load(&mut self, target: &Target, rows: Batches) -> Result<()> {
        self.load_rows(target, rows)
    }

    fn merge(&mut self, target: &Target, rows: Batches) -> Result<()> {
        self.merge_rows(target, rows)
    }

    fn delete(&mut self, target: &Target, keys: Batches) -> Result<()> {
        self.delete_keys(target, keys)
    }

    fn stream(&mut self, sql: &str, take: &mut dyn FnMut(&Lines) -> Result<()>) -> Result<()> {
        let mut rows = self.conn.query_iter(sql).map_err(failure)?;
        let fill = |lines: &mut Lines| {
            for row in rows.by_ref() {
                if lines.push(bytes(&row.map_err(failure)?, 0)) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        // The driver would read all the remaining rows before it gave up.
        Lines::pump(fill, take).inspect_err(|_| drop(self.line.socket.shutdown(Shutdown::Both)))
    }
}
