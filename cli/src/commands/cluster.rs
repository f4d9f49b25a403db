use std::net::SocketAddr;
use std::sync::Arc;

use spanwise_engine::Result;
use spanwise_engine::cluster::Cluster;

use crate::Succeeded;
use crate::arguments::{Global, parse_address};

#[derive(clap::Subcommand)]
pub enum Role {
    /// Hand out jobs
    Scheduler {
        /// Port 0 takes a free one
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_address)]
        listen: SocketAddr,
    },
    /// Run jobs, as many at once as --jobs says
    Executor {
        #[arg(long, value_name = "URL")]
        scheduler: String,
        /// Where it hands out results; port 0 takes a free one
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_address)]
        listen: SocketAddr,
        /// The name by which others reach it [default: the address that it listens on]
        #[arg(long, value_name = "HOST")]
        advertise: Option<String>,
    },
}

#[cfg(feature = "cluster")]
pub fn run(global: &Global, role: Role) -> Result<Succeeded> {
    use spanwise_cluster::{Executor, Trust, run_executor, run_scheduler};

    let (trust, started) =
        (Trust::from_environment()?, |address| crate::output::line(format_args!("Listening on https://{address}")));
    match role {
        Role::Scheduler { listen } => run_scheduler(listen, &trust, started)?,
        Role::Executor { scheduler, listen, advertise } => {
            let settings = Executor {
                scheduler,
                listen,
                advertise,
                connectors: spanwise_connectors::all,
                options: global.resources(),
            };
            run_executor(settings, &trust, started)?;
        }
    }
    Ok(true)
}

#[cfg(feature = "cluster")]
pub fn connect(url: &str) -> Result<Arc<dyn Cluster>> {
    Ok(Arc::new(spanwise_cluster::Client::connect(url, &spanwise_cluster::Trust::from_environment()?)?))
}

#[cfg(not(feature = "cluster"))]
pub fn run(_: &Global, _: Role) -> Result<Succeeded> {
    connect("").map(|_| false)
}

#[cfg(not(feature = "cluster"))]
pub fn connect(_: &str) -> Result<Arc<dyn Cluster>> {
    Err(spanwise_engine::Error::usage("this build has no cluster support").hint("install it with `--features cluster`"))
}
