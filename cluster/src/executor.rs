//! Ballista's executor, with a workshop. It asks the scheduler for work, so its one port only hands out results.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::protobuf::ExecutorStoppedParams;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_core::{ConfigProducer, RuntimeProducer};
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::health::ExecutorHealth;
use ballista_executor::metrics::LoggingMetricsCollector;
use ballista_executor::terminate::sig_term;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use spanwise_engine::cluster::{Workshop, functions};
use spanwise_engine::connector::Connectors;
use spanwise_engine::{Error, Options, Result};

use crate::client::Scheduler;
use crate::codec::Codec;
use crate::stages::Stages;
use crate::{MAX_MESSAGE_BYTES, Trust, block_on, listen, session_config};

pub struct Executor {
    pub scheduler: String,
    pub listen: SocketAddr,
    /// The name by which others reach it, if that is not the address that it listens on.
    pub advertise: Option<String>,
    pub connectors: fn() -> Connectors,
    /// Its cores and its memory.
    pub options: Options,
}

/// Works until it gets SIGINT or SIGTERM. `started` gets its address.
pub fn run_executor(settings: Executor, trust: &Trust, started: impl FnOnce(SocketAddr)) -> Result<()> {
    let Executor { scheduler, listen: address, advertise, connectors, options } = settings;
    if advertise.is_none() && address.ip().is_unspecified() {
        return Err(Error::usage(format!("others cannot reach an executor at {}", address.ip()))
            .hint("name its host with --advertise"));
    }
    let folder = tempfile::tempdir().map_err(|error| Error::io("cannot make a folder for results", error))?;
    let (path, cores, memory) = (folder.path().to_string_lossy().into_owned(), options.workers(), options.memory);
    block_on(async {
        let (scheduler, (incoming, address)) = (Scheduler::reach(&scheduler, trust).await?, listen(address)?);
        let host = advertise.unwrap_or_else(|| address.ip().to_string());
        let config = session_config(trust).with_extension(Arc::new(Workshop::new(connectors, options)));
        let (spills, registry) = (path.clone(), Arc::new(BallistaFunctionRegistry::from(&functions::session()?)));
        let environment: RuntimeProducer = Arc::new(move |_| {
            RuntimeEnvBuilder::new()
                .with_temp_file_path(&spills)
                .with_memory_pool(Arc::new(FairSpillPool::new(memory / cores)))
                .build_arc()
        });
        let config: ConfigProducer = Arc::new(move || config.clone());
        let codec: BallistaCodec =
            BallistaCodec::new(Arc::new(BallistaLogicalExtensionCodec::default()), Arc::new(Codec::default()));
        let mut client = SchedulerGrpcClient::new(scheduler.channel)
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let results = FlightServiceServer::new(BallistaFlightService::new(path.clone()))
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let mut serving = pin!(trust.server()?.add_service(results).serve_with_incoming(incoming));
        let mut signalled = pin!(futures::future::select(Box::pin(tokio::signal::ctrl_c()), Box::pin(sig_term())));
        started(address);
        loop {
            let (external_host, port) = (Some(host.clone()), address.port());
            let process =
                Arc::new(ExecutorProcessConfig { external_host, port, grpc_port: port, ..Default::default() });
            let executor = ballista_executor::executor::Executor::new(
                structure_executor_metadata(&process, cores as u32),
                &path,
                environment.clone(),
                config.clone(),
                registry.clone(),
                Arc::new(LoggingMetricsCollector::default()),
                cores,
                Arc::new(Stages::default()),
            );
            let polling = poll_loop(client.clone(), executor.into(), codec.clone(), None, None, process.health.clone());
            let ended = tokio::select! {
                served = &mut serving => Some(served.map_err(|error| Error::io("the executor stopped", error))),
                _ = &mut signalled => Some(Ok(())),
                () = until_a_poll_fails(polling, &process.health) => None,
            };
            // Its work is then redone at once, rather than when it is missed.
            let (executor_id, reason) = (process.executor_id.clone(), "it was stopped".into());
            let _ = client.executor_stopped(ExecutorStoppedParams { executor_id, reason }).await;
            match ended {
                Some(ended) => return ended,
                None => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    })
}

/// Ballista forgets the results and tasks that a failed poll carried, and would wait for them for ever. So the
/// executor then starts again under a new id, and the scheduler redoes the work of the old one.
async fn until_a_poll_fails(polling: impl Future, health: &ExecutorHealth) {
    health.mark_heartbeat_ok();
    let mut polling = pin!(polling);
    // After a failure the loop pauses, so this sees each one.
    poll_fn(|context| match polling.as_mut().poll(context) {
        Poll::Pending if health.is_ready() => Poll::Pending,
        _ => Poll::Ready(()),
    })
    .await
}
