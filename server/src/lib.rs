//! `spanwise serve`: a schedule, an HTTP API and a web page over one project.
//!
//! It keeps nothing but the list of recent jobs, so killing it loses no committed work. The project's
//! files are read again for each job and request.

mod api;
mod jobs;
mod metrics;
mod page;
mod query;
mod schedule;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use spanwise_engine::connector::Connectors;
use spanwise_engine::{Error, Options, Project, Result};
use tokio::sync::Semaphore;

/// Queries and other reads that run at once. More wait their turn.
const READERS: usize = 4;

pub struct Settings {
    /// The project's folder.
    pub dir: PathBuf,
    pub connectors: fn() -> Connectors,
    /// The clock runs on from their `now`, and the server ends on their `stop`.
    pub options: Options,
    pub token: String,
    /// Whether it runs the project by itself.
    pub has_schedule: bool,
    /// The longest time between such runs.
    pub poll: Duration,
    /// The `spanwise` binary. Each query is a process of its own, so that none can take the server down.
    pub binary: PathBuf,
    pub query_timeout: Duration,
    /// Gets a line about each job that ends.
    pub log: fn(&str),
}

struct Server {
    settings: Settings,
    /// What is added to the machine's clock.
    clock_offset: i64,
    jobs: jobs::Jobs,
    metrics: metrics::Metrics,
    readers: Arc<Semaphore>,
}

impl Server {
    fn now(&self) -> i64 {
        Options::default().now + self.clock_offset
    }

    /// The schedule's run and a user's have three eighths of the memory each, and the queries share the rest.
    fn open(&self) -> Result<(Project, Options)> {
        let Settings { dir, connectors, options, .. } = &self.settings;
        Ok((
            Project::open(dir, &connectors())?,
            Options { now: self.now(), memory: options.memory / 8 * 3, ..options.clone() },
        ))
    }

    fn query_memory(&self) -> usize {
        (self.settings.options.memory / 4 / READERS).max(128 << 20)
    }
}

/// Serves until `options.stop` is requested and the running jobs have stopped. `started` gets the address.
pub fn serve(address: SocketAddr, settings: Settings, started: impl FnOnce(SocketAddr)) -> Result<()> {
    let (clock_offset, stop) = (settings.options.now - Options::default().now, settings.options.stop.clone());
    let (jobs, metrics) = Default::default();
    let server = Arc::new(Server { settings, clock_offset, jobs, metrics, readers: Semaphore::new(READERS).into() });
    let failed = |error| Error::io(format_args!("cannot serve on {address}"), error);
    let listener = TcpListener::bind(address).map_err(failed)?;
    // Planning recurses deeply.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(64 << 20).enable_all().build().map_err(failed)?;
    let served = runtime.block_on(async {
        listener.set_nonblocking(true)?;
        started(listener.local_addr()?);
        let listener = axum::serve::ListenerExt::tap_io(tokio::net::TcpListener::from_std(listener)?, |stream| {
            drop(stream.set_nodelay(true))
        });
        for lane in [Server::run_submitted, Server::keep_schedule] {
            let server = server.clone();
            tokio::task::spawn_blocking(move || lane(&server));
        }
        stop.or_else(axum::serve(listener, api::routes(server)).into_future()).await.unwrap_or(Ok(()))
    });
    stop.request();
    served.map_err(failed)
}
