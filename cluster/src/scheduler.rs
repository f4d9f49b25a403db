//! Ballista's scheduler, with one more route that tells its version and its executors' cores.

use std::net::SocketAddr;
use std::sync::Arc;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion::execution::SessionStateBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use spanwise_engine::cluster::{VERSION, functions};
use spanwise_engine::{Error, Result};
use tonic::service::Routes;

use crate::codec::Codec;
use crate::{MAX_MESSAGE_BYTES, Trust, block_on, listen, session_config};

pub(crate) const ABOUT: &str = "/spanwise/about";

/// A busy executor reports every five seconds.
const EXECUTOR_TIMEOUT_SECONDS: u64 = 11;

/// Serves until the process ends. `started` gets the address.
pub fn run_scheduler(address: SocketAddr, trust: &Trust, started: impl FnOnce(SocketAddr)) -> Result<()> {
    block_on(async {
        let ((incoming, address), session, config) = (listen(address)?, functions::session()?, session_config(trust));
        let config = SchedulerConfig {
            external_host: address.ip().to_string(),
            bind_port: address.port(),
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            executor_timeout_seconds: EXECUTOR_TIMEOUT_SECONDS,
            expire_dead_executor_interval_seconds: 1,
            finished_job_state_clean_up_interval_seconds: 60,
            finished_job_data_clean_up_interval_seconds: 3600,
            override_physical_codec: Some(Arc::new(Codec::default())),
            override_config_producer: Some(Arc::new(move || config.clone())),
            override_session_builder: Some(Arc::new(move |config| {
                Ok(SessionStateBuilder::new_from_existing(session.clone()).with_config(config).build())
            })),
            ..SchedulerConfig::default()
        };
        let failed = |error| Error::io("cannot start the scheduler", error);
        let cluster = BallistaCluster::new_from_config(&config).await.map_err(failed)?;
        let state = cluster.cluster_state();
        let scheduler =
            create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, config.into()).await.map_err(failed)?;
        let about = async move || {
            let (executors, alive) = (state.registered_executor_metadata().await, state.executor_heartbeats());
            let cores = executors
                .iter()
                .filter(|executor| alive.contains_key(&executor.id))
                .map(|executor| executor.specification.vcores);
            [("version", VERSION.into()), ("cores", cores.sum::<u32>().to_string())]
        };
        let service = SchedulerGrpcServer::new(scheduler)
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let routes = Routes::new(service).into_axum_router().route(ABOUT, axum::routing::get(about));
        let serving = trust.server()?.add_routes(routes.into()).serve_with_incoming(incoming);
        started(address);
        serving.await.map_err(|error| Error::io("the scheduler stopped", error))
    })
}
