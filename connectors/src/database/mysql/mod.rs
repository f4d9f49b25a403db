//! MySQL and MariaDB.

mod binlog;
mod session;
mod snapshot;
mod table;
mod write;

use mysql::{Opts, OptsBuilder, SslOpts};
use serde_json::Value;
use session::Connection;
use spanwise_engine::destination::Outline;
use spanwise_engine::{Error, Result};

use super::address::{Address, CONNECT_TIMEOUT, Tls};
use super::{Column, Followed, Following, LocalHash, Printed, Server, Session, Table};

pub(super) struct MySql {
    address: Address,
    options: Opts,
}

impl MySql {
    pub fn new(address: Address) -> Result<Self> {
        let options = Opts::from_url(address.url.as_str()).map_err(|error| Error::project(error.to_string()))?;
        let tls = SslOpts::default()
            .with_danger_accept_invalid_certs(address.tls < Tls::VerifyAuthority)
            .with_danger_skip_domain_validation(address.tls < Tls::VerifyName)
            .with_root_cert_path(address.authority.clone());
        // The driver would otherwise move to whichever local socket the server names.
        let options =
            OptsBuilder::from_opts(options).prefer_socket(false).ssl_opts((address.tls != Tls::Off).then_some(tls));
        Ok(Self {
            address,
            options: options.tcp_keepalive_time_ms(Some(30_000)).tcp_connect_timeout(Some(CONNECT_TIMEOUT)).into(),
        })
    }
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn hex(bytes: &[u8]) -> String {
    format!("x'{}'", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// In hex, so that no setting can change where it ends.
fn text(value: &str) -> String {
    format!("_utf8mb4 {}", hex(value.as_bytes()))
}

/// CRC-32 is the one quick hash that every version has. Reversing the bytes gives a second.
fn double_crc(line: &[u8], reversed: &mut Vec<u8>) -> i64 {
    reversed.clear();
    reversed.extend(line.iter().rev());
    i64::from(crc32fast::hash(reversed) >> 1) << 32 | i64::from(crc32fast::hash(line))
}

impl Server for MySql {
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
        let lock =
            format!("SELECT get_lock(concat('spanwise ', crc32(concat(ifnull(database(), ''), {}))), 60)", text(name));
        while session.row(&lock)?[0] != "1" {}
        Ok(())
    }

    fn define(&self, session: &mut dyn Session, outline: &Outline, at: usize) -> Result<String> {
        write::define(session, outline, at)
    }

    fn create(&self, session: &mut dyn Session, name: &str, definitions: &[String], outline: &Outline) -> Result<()> {
        write::create(session, name, definitions, outline)
    }

    fn snapshot(&self, first: Box<dyn Session>, table: &Table, more: usize) -> Result<Vec<Box<dyn Session>>> {
        // A server that takes no more connections is read through those that there are.
        let others = (0..more).take_while(|_| !table.is_view).map_while(|_| self.connect().ok());
        snapshot::share(std::iter::once(first).chain(others).collect())
    }

    fn line(&self, columns: &[Column]) -> String {
        let or_empty =
            |column: &Column, value: String| if column.is_nullable { format!("ifnull({value}, '')") } else { value };
        let field = |column: &Column| match column.expression() {
            value if column.is_measured() => {
                format!("{}, cast({value} AS BINARY)", or_empty(column, format!("length({value})")))
            }
            value => or_empty(column, value.into()),
        };
        format!("concat_ws(_binary ',', {})", columns.iter().map(field).collect::<Vec<_>>().join(", "))
    }

    fn hash(&self, line: &str) -> String {
        format!("(crc32(reverse({line})) >> 1 << 32 | crc32({line}))")
    }

    fn local_hash(&self) -> Option<LocalHash> {
        Some(double_crc)
    }

    fn literal(&self, column: &Column, value: &[u8]) -> String {
        let printed = String::from_utf8_lossy(value);
        match &column.printed {
            Some((_, Printed::Bytes)) => hex(value),
            // A number in quotes would be compared as a double.
            Some((_, Printed::Plain(_))) if value.iter().skip(1).all(|byte| byte.is_ascii_digit() || *byte == b'.') => {
                printed.into()
            }
            _ => text(&printed),
        }
    }

    fn hash_keys(&self, _: &mut dyn Session, key: &[Column], keys: &[Vec<Vec<u8>>]) -> Result<Vec<i64>> {
        let field = |(column, value): (&Column, &Vec<u8>)| match column.is_measured() {
            true => [format!("{},", value.len()).as_bytes(), value].concat(),
            false => value.clone(),
        };
        let line = |values: &Vec<Vec<u8>>| key.iter().zip(values).map(field).collect::<Vec<_>>().join(&b',');
        Ok(keys.iter().map(|values| double_crc(&line(values), &mut Vec::new())).collect())
    }

    fn prepare_log(&self, session: &mut dyn Session, following: &Following) -> Result<Value> {
        binlog::prepare(session, following)
    }

    fn follow(&self, session: &mut dyn Session, following: &Following, prepared: Value) -> Result<Followed> {
        binlog::follow(self, session, following, prepared)
    }

    /// A binlog expires by itself.
    fn release_log(&self, _: &Value, _: bool) -> Result<()> {
        Ok(())
    }
}
