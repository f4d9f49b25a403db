//! Ballista's executor, with a workshop. It asks the scheduler for work, so its one port only hands out results.

use std::net::SocketAddr;
use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::protobuf::ExecutorStoppedParams;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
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
    let (path, cores, memory) = (folder.path().to_string_lossy().into_owned(), options.jobs.get(), options.memory);
    block_on(async {
        let (scheduler, (incoming, address)) = (Scheduler::reach(&scheduler, trust).await?, listen(address)?);
        let external_host = Some(advertise.unwrap_or_else(|| address.ip().to_string()));
        let process = Arc::new(ExecutorProcessConfig {
            external_host,
            port: address.port(),
            grpc_port: address.port(),
            ..Default::default()
        });
        let config = session_config(trust).with_extension(Arc::new(Workshop::new(connectors, options)));
        let spills = path.clone();
        let executor = ballista_executor::executor::Executor::new(
            structure_executor_metadata(&process, cores as u32),
            &path,
            Arc::new(move |_| {
                RuntimeEnvBuilder::new()
                    .with_temp_file_path(&spills)
                    .with_memory_pool(Arc::new(FairSpillPool::new(memory / cores)))
                    .build_arc()
            }),
            Arc::new(move || config.clone()),
            Arc::new(BallistaFunctionRegistry::from(&functions::session()?)),
            Arc::new(LoggingMetricsCollector::default()),
            cores,
            Arc::new(Stages::default()),
        );
        let codec: BallistaCodec =
            BallistaCodec::new(Arc::new(BallistaLogicalExtensionCodec::default()), Arc::new(Codec::default()));
        let mut client = SchedulerGrpcClient::new(scheduler.channel)
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let results =
            FlightServiceServer::new(BallistaFlightService::new(path)).max_encoding_message_size(MAX_MESSAGE_BYTES);
        let serving = trust.server()?.add_service(results).serve_with_incoming(incoming);
        let working =
            tokio::spawn(poll_loop(client.clone(), executor.into(), codec, None, None, process.health.clone()));
        started(address);
        let ended = tokio::select! {
            served = serving => served.map_err(|error| Error::io("the executor stopped", error)),
            worked = working => Err(Error::data(format!("the executor stopped: {worked:?}"))),
            _ = tokio::signal::ctrl_c() => Ok(()),
            _ = sig_term() => Ok(()),
        };
        // Its work is then redone at once, rather than when it is missed.
        let _ = client
            .executor_stopped(ExecutorStoppedParams {
                executor_id: process.executor_id.clone(),
                reason: "it was stopped".into(),
            })
            .await;
        ended
    })
}
