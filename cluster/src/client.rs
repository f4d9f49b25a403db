//! A submitter's connection to a scheduler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use spanwise_engine::cluster::{Cluster, check_version, unwrap_error};
use spanwise_engine::store::wait_for_io;
use spanwise_engine::time::Zone;
use spanwise_engine::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tonic::codegen::{Service, http};
use tonic::transport::{Channel, Endpoint};

use crate::codec::Codec;
use crate::scheduler::ABOUT;
use crate::{Trust, session_config};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a cluster may be without executors.
const IDLE_PATIENCE: Duration = Duration::from_secs(30);
/// Ballista redoes a lost executor's tasks, but not those of a plan that has ended and whose rows it held.
const ATTEMPTS: usize = 3;

#[derive(Clone)]
pub(crate) struct Scheduler {
    url: String,
    pub channel: Channel,
}

impl Scheduler {
    pub async fn reach(url: &str, trust: &Trust) -> Result<Self> {
        let address = url.split_once("://").map_or(url, |(_, address)| address).trim_end_matches('/');
        let url = format!("https://{address}");
        let endpoint = Endpoint::from_shared(url.clone()).and_then(|endpoint| endpoint.tls_config(trust.client()));
        let endpoint = endpoint
            .map_err(|_| Error::usage(format!("{address} is no scheduler's address")).hint("give its host and port"))?;
        let scheduler = Self { url, channel: endpoint.connect_timeout(PATIENCE).timeout(PATIENCE).connect_lazy() };
        scheduler.cores().await.map(|_| scheduler)
    }

    async fn cores(&self) -> Result<usize> {
        let (mut channel, mut request) = (self.channel.clone(), http::Request::new(tonic::body::Body::empty()));
        *request.uri_mut() = http::Uri::from_static(ABOUT);
        let answer = async {
            std::future::poll_fn(|context| channel.poll_ready(context)).await?;
            channel.call(request).await
        };
        let answer = answer.await.map_err(|error| self.unreachable(&error))?;
        let header = |name| answer.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        check_version("the scheduler", header("version")).map(|()| header("cores").parse().unwrap_or(0))
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string();
        match cause.contains("certificate") {
            true => Error::usage(format!("the scheduler at {} has another SPANWISE_TOKEN", self.url)),
            false => Error::new(ErrorKind::Io, format!("cannot reach the scheduler at {}: {cause}", self.url))
                .hint("start it, and run again"),
        }
    }

    /// Keeps a count of the cores, or of why there have been none for too long, until nobody asks.
    async fn watch(self, cores: watch::Sender<Result<usize>>) {
        let mut last_busy = Instant::now();
        while !cores.is_closed() {
            tokio::time::sleep(LOOK_EVERY).await;
            let now = match self.cores().await {
                Err(_) if last_busy.elapsed() < PATIENCE => continue,
                Ok(0) if last_busy.elapsed() > IDLE_PATIENCE => {
                    Err(Error::new(ErrorKind::Io, format!("the scheduler at {} has no executors", self.url))
                        .hint("start one, and run again"))
                }
                now => now,
            };
            last_busy = if matches!(now, Ok(1..)) { Instant::now() } else { last_busy };
            let _ = cores.send(now);
        }
    }
}

pub struct Client {
    scheduler: Scheduler,
    config: SessionConfig,
    cores: watch::Receiver<Result<usize>>,
}

impl Client {
    pub fn connect(url: &str, trust: &Trust) -> Result<Self> {
        let (url, trust) = (url.to_owned(), trust.clone());
        wait_for_io(async move {
            let scheduler = Scheduler::reach(&url, &trust).await?;
            let (sender, cores) = watch::channel(Ok(scheduler.cores().await?));
            tokio::spawn(scheduler.clone().watch(sender));
            Ok(Self { scheduler, config: session_config(&trust), cores })
        })
    }
}

impl Cluster for Client {
    fn cores(&self) -> usize {
        self.cores.borrow().clone().unwrap_or(0)
    }

    fn execute(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        zone: &Zone,
    ) -> BoxFuture<'static, Result<SendableRecordBatchStream>> {
        let (scheduler, mut cores, mut config) = (self.scheduler.clone(), self.cores.clone(), self.config.clone());
        config.options_mut().execution.time_zone = Some(zone.name().into());
        config.options_mut().execution.target_partitions = 2 * self.cores().max(1);
        let attempts = async move {
            let mut failure = None;
            for _ in 0..ATTEMPTS {
                let (settings, codec) = (config.ballista_config(), Codec::default());
                let started = execute_physical_plan::<PhysicalPlanNode>(
                    scheduler.url.clone(),
                    &settings,
                    plan.clone(),
                    &codec,
                    "spanwise".into(),
                    config.clone(),
                );
                let mut rows = match started.await {
                    Ok(rows) => rows,
                    Err(error) => return Err(scheduler.cores().await.err().unwrap_or_else(|| plainly(error))),
                };
                match rows.try_next().await {
                    Ok(first) => {
                        return Ok(Box::pin(RecordBatchStreamAdapter::new(
                            plan.schema(),
                            futures::stream::iter(first.map(Ok)).chain(rows),
                        )) as _);
                    }
                    Err(error) => failure = Some(error),
                }
            }
            Err(failure.map_or_else(|| Error::data("the plan was not run"), plainly))
        };
        async move {
            let lost = async { cores.wait_for(Result::is_err).await.ok().and_then(|lost| lost.clone().err()) };
            tokio::select! {
                biased;
                Some(error) = lost => Err(error),
                outcome = attempts => outcome,
            }
        }
        .boxed()
    }
}

fn plainly(error: datafusion::error::DataFusionError) -> Error {
    unwrap_error(&error.to_string()).unwrap_or_else(|| Error::from(error).about("the cluster failed"))
}
