//! A connection to PostgreSQL.

use futures::TryStreamExt;
use spanwise_engine::destination::Batches;
use spanwise_engine::{Error, ErrorKind, Result, Stop};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::{Postgres, tls};
use crate::database::address::CONNECT_TIMEOUT;
use crate::database::export::Target;
use crate::database::{Lines, Session};

/// Whatever the server's own settings, values print one way and in full. Compiling a query takes longer than it saves.
const SETTINGS: &str = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres'; SET extra_float_digits = 3; \
    SET bytea_output = 'hex'; SET jit = off; SET idle_in_transaction_session_timeout = 0";

pub(super) struct Connection {
    pub client: Client,
    runtime: Runtime,
}

pub(super) fn failure(error: tokio_postgres::Error) -> Error {
    let message = match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(refusal), _) => {
            [Some(refusal.message()), refusal.detail()].into_iter().flatten().collect::<Vec<_>>().join(": ")
        }
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    };
    Error::new(ErrorKind::Io, message).caused_by(error)
}

fn wait<T>(runtime: &Runtime, work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime.block_on(Stop::current().or_else(work))?
}

impl Connection {
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        wait(&self.runtime, work)
    }

    pub fn open(server: &Postgres) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::io("cannot start a connection", error))?;
        let connect = async {
            let (client, traffic) = server.config.connect(tls::connector(&server.address)?).await.map_err(failure)?;
            tokio::spawn(traffic);
            client.batch_execute(SETTINGS).await.map(|()| client).map_err(failure)
        };
        let in_time = async {
            tokio::time::timeout(CONNECT_TIMEOUT, connect).await.map_err(|error| Error::io("no answer", error))?
        };
        let client = wait(&runtime, in_time).map_err(|error| server.address.unreachable(error))?;
        Ok(Self { client, runtime })
    }
}

impl Session for Connection {
    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let texts = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or_default().into()).collect())
            }
            _ => None,
        };
        let messages = self.wait(async { self.client.simple_query(sql).await.map_err(failure) })?;
        Ok(messages.into_iter().filter_map(texts).collect())
    }

    fn load(&mut self, target: &Target, rows: Batches) -> Result<()> {
        self.copy(&target.table.sql, &target.columns, rows)
    }

    fn merge(&mut self, target: &Target, rows: Batches) -> Result<()> {
        self.merge_rows(target, rows)
    }

    fn delete(&mut self, target: &Target, keys: Batches) -> Result<()> {
        self.delete_keys(target, keys)
    }

    fn stream(&mut self, sql: &str, take: &mut dyn FnMut(&Lines) -> Result<()>) -> Result<()> {
        let mut messages = Box::pin(self.wait(async { self.client.simple_query_raw(sql).await.map_err(failure) })?);
        let fill = |lines: &mut Lines| {
            self.wait(async {
                while let Some(message) = messages.try_next().await.map_err(failure)? {
                    if let SimpleQueryMessage::Row(row) = message
                        && lines.push(row.try_get(0).map_err(failure)?.unwrap_or_default().as_bytes())
                    {
                        return Ok(true);
                    }
                }
                Ok(false)
            })
        };
        Lines::pump(fill, take)
    }
}
