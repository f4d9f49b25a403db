//! Runs Spanwise's jobs and queries on Apache DataFusion Ballista, which schedules, carries and retries them.
//!
//! ```text
//! submitter ── plans ──▶ scheduler ◀── polls ── executors ──▶ object store
//!     ▲                                             │
//!     └──────────── receipts and results ───────────┘
//! ```

mod client;
mod codec;
mod executor;
mod scheduler;
mod stages;
mod trust;

use std::net::SocketAddr;

use ballista_core::extension::SessionConfigExt;
pub use client::Client;
use datafusion::prelude::SessionConfig;
pub use executor::{Executor, run_executor};
pub use scheduler::run_scheduler;
use spanwise_engine::{Error, Result};
use tonic::transport::server::TcpIncoming;
pub use trust::Trust;

/// A plan names every file that it reads.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

fn session_config(trust: &Trust) -> SessionConfig {
    let trust = trust.clone();
    SessionConfig::new_with_ballista()
        .with_ballista_use_tls(true)
        .with_ballista_override_create_grpc_client_endpoint(std::sync::Arc::new(move |endpoint| {
            Ok(endpoint.tls_config(trust.client())?)
        }))
        .set_usize("ballista.client.grpc_max_message_size", MAX_MESSAGE_BYTES)
        .set_usize("ballista.optimizer.broadcast_join_threshold_bytes", 0)
        .set_usize("ballista.optimizer.broadcast_join_threshold_rows", 0)
        .set_usize("ballista.scheduler.max_partitions_per_task", 1)
}

fn listen(address: SocketAddr) -> Result<(TcpIncoming, SocketAddr)> {
    let bound = TcpIncoming::bind(address).and_then(|incoming| Ok((incoming.local_addr()?, incoming)));
    let (address, incoming) = bound.map_err(|error| Error::io(format_args!("cannot listen on {address}"), error))?;
    Ok((incoming.with_nodelay(Some(true)), address))
}

/// Runs a process's main task on a runtime whose threads can decode deep plans.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(16 << 20).enable_all().build();
    let runtime = runtime.map_err(|error| Error::io("cannot start threads", error))?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
