use std::net::SocketAddr;
use std::time::Duration;

use spanwise_engine::time::Period;
use spanwise_engine::{Error, Result};
use spanwise_server::Settings;

use crate::arguments::{Global, parse_address};
use crate::{Succeeded, output, signals};

#[derive(clap::Args)]
pub struct Arguments {
    /// Port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787", value_parser = parse_address)]
    listen: SocketAddr,
    /// Run at least this often, besides whenever a span closes
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    poll: Duration,
    /// Run only the jobs that are submitted
    #[arg(long, conflicts_with = "poll")]
    no_schedule: bool,
    /// The longest that a query may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    query_timeout: Duration,
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let micros = Period::parse(text).ok().and_then(Period::fixed).filter(|micros| *micros > 0);
    micros.map(|micros| Duration::from_micros(micros as u64)).ok_or("expected a time such as 90s or 5m")
}

pub fn run(global: &Global, arguments: &Arguments) -> Result<Succeeded> {
    if global.cluster.is_some() {
        return Err(Error::usage("`serve` runs its jobs on this machine").hint("leave --cluster out"));
    }
    let (_, options) = global.open()?;
    signals::stop_on_signal(&options.stop)?;
    let given = std::env::var("SPANWISE_TOKEN").ok().filter(|token| !token.is_empty());
    let token = given.clone().unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string());
    let settings = Settings {
        dir: global.dir.clone(),
        connectors: spanwise_connectors::all,
        options,
        token: token.clone(),
        has_schedule: !arguments.no_schedule,
        poll: arguments.poll,
        binary: std::env::current_exe().map_err(|error| Error::io("cannot find this program", error))?,
        query_timeout: arguments.query_timeout,
        log: |line| output::note(line),
    };
    let started = |address| match given {
        Some(_) => output::line(format_args!("Listening on http://{address}")),
        None => output::line(format_args!(
            "Listening on http://{address}\nToken: {token}\nPage: http://{address}/#token={token}"
        )),
    };
    spanwise_server::serve(arguments.listen, settings, started).map(|()| true)
}
