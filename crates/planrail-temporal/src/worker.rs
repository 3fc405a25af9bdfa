//! A process that runs workflows and makes their calls.
//!
//! It polls two task queues: the shared one, and one of its own for the calls of the runs that it has taken.
//! So a run meets the same MCP servers, with whatever they keep in memory, for as long as this worker lives.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use planrail::Engine;
use temporalio_sdk::runtime::RuntimeOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio_util::sync::CancellationToken;

use crate::activities::Activities;
use crate::connection::{Connection, Settings};
use crate::deployment::Deployment;
use crate::error::{Error, format_error_chain};
use crate::messages::WorkerAssignment;
use crate::sealed_secrets::WorkerKey;
use crate::store::MAX_WORKER_INLINE_BYTES;
use crate::workflow::Workflow;

/// Each server's `concurrency` is what bounds calls. A worker with no free slot would look dead.
const CALL_SLOTS: usize = 100_000;

/// The time that a run waits for the worker that has it cached, before another worker replays it.
const STICKY_QUEUE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct WorkerSettings {
    /// The time without a heartbeat after which this worker's runs are reassigned.
    pub heartbeat_timeout: Duration,
    /// The time that in-flight calls may continue after the stop signal.
    pub grace_period: Duration,
    /// The servers whose in-memory state a run requires.
    pub stateful: BTreeSet<String>,
}

pub struct Worker {
    connection: Connection,
    shared_queue: String,
    activities: Activities,
    grace_period: Duration,
}

impl Worker {
    /// Connects, tests the store, routes new runs to this version's workers, and starts `engine`'s servers.
    pub async fn connect(
        settings: Settings,
        worker_settings: WorkerSettings,
        engine: Engine,
    ) -> Result<Self, planrail::Error> {
        if let Some(name) = worker_settings
            .stateful
            .iter()
            .find(|name| !engine.servers().list_names().any(|known| known == *name))
        {
            return Err(planrail::Error::Setup(format!(
                "the config has no server `{name}` to take as stateful"
            )));
        }
        let settings = settings.with_default_store(engine.home());
        let connection = settings.connect(MAX_WORKER_INLINE_BYTES).await?;
        if settings.get_store_location()?.is_none() {
            return Err(planrail::Error::Setup(
                "workers need a store for large values that all of them can reach: \
                 set `PLANRAIL_STORE` to `s3://BUCKET/PREFIX`, `gs://...`, `az://...` or a shared directory"
                    .to_owned(),
            ));
        }
        let probe = connection.store.put(b"null".to_vec()).await.map_err(Error::Settings)?;
        connection.store.get(&probe).await.map_err(Error::Settings)?;

        let promoted = Deployment::for_queue(&settings.task_queue).promote_version(&connection.client).await;
        promoted.map_err(|status| match settings.convert_status(&status) {
            Error::Failed(reason) => {
                Error::Failed(format!("cannot set the worker deployment's version: {reason}"))
            }
            error => error,
        })?;

        // All workers on one store hash server definitions with the first worker's key.
        let mut candidate_key = vec![0; 32];
        getrandom::fill(&mut candidate_key).map_err(convert_sdk_error)?;
        let key = connection
            .store
            .get_or_create("definitions.key", candidate_key)
            .await
            .map_err(Error::Settings)?;
        engine.servers().set_definition_key(&key);
        engine.servers().start_all().await;

        let WorkerSettings { heartbeat_timeout, grace_period, stateful } = worker_settings;
        let queue = format!("{}@{:016x}", settings.task_queue, RandomState::new().hash_one(()));
        let key = Arc::new(WorkerKey::generate()?);
        let assignment =
            WorkerAssignment { queue, heartbeat_timeout, stateful, public_key: key.public_key.clone() };
        let activities = Activities {
            engine,
            client: connection.client.clone(),
            store: connection.store.clone(),
            assignment,
            key,
            grace_expired: CancellationToken::new(),
        };
        Ok(Self { connection, shared_queue: settings.task_queue.clone(), activities, grace_period })
    }

    /// Runs until `stop` completes and its calls have ended. The SDK's warnings go to the process's `tracing` subscriber.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) -> Result<(), planrail::Error> {
        let runtime = Runtime::from_current_tokio(RuntimeOptions::builder().build().map_err(Error::Failed)?)
            .map_err(convert_sdk_error)?;
        let options = |queue: &str| {
            WorkerOptions::new(queue)
                .register_activities(self.activities.clone())
                .client_identity_override(self.activities.key.format_identity())
                .max_heartbeat_throttle_interval(self.activities.assignment.heartbeat_timeout / 4)
                .graceful_shutdown_period(self.grace_period)
        };
        let shared = options(&self.shared_queue)
            .sticky_queue_schedule_to_start_timeout(STICKY_QUEUE_TIMEOUT)
            .deployment_options(Deployment::for_queue(&self.shared_queue).build_worker_options());
        let shared = shared.register_workflow::<Workflow>().map_err(convert_sdk_error)?.build();
        let slots = || FixedSizeSlotSupplier::new(CALL_SLOTS);
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(slots())
            .workflow_task_slot_supplier(slots())
            .local_activity_task_slot_supplier(slots())
            .nexus_task_slot_supplier(slots());
        let private = options(&self.activities.assignment.queue).tuner(tuner.build()).build();

        // The SDK's workers are not `Send`. With a thread each, a workflow that computes for long holds up no call.
        let (runtime, stop) = (Arc::new(runtime), stop.shared());
        let (signal, grace_expired) = (stop.clone(), self.activities.grace_expired.clone());
        tokio::spawn(
            signal
                .then(move |()| tokio::time::sleep(self.grace_period))
                .map(move |()| grace_expired.cancel()),
        );
        let spawn = |options| {
            let (runtime, client, stop) = (runtime.clone(), self.connection.client.clone(), stop.clone());
            let tokio = tokio::runtime::Handle::current();
            let thread = tokio::task::spawn_blocking(move || {
                tokio.block_on(run_sdk_worker(&runtime, client, options, stop))
            });
            async { thread.await.map_err(convert_sdk_error)? }
        };
        Ok(tokio::try_join!(spawn(shared), spawn(private)).map(drop)?)
    }
}

async fn run_sdk_worker(
    runtime: &Runtime,
    client: temporalio_client::Client,
    options: WorkerOptions,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut worker = temporalio_sdk::Worker::new(runtime, client, options).map_err(convert_sdk_error)?;
    let shut_down = worker.shutdown_handle();
    let mut running = pin!(worker.run());
    tokio::select! {
        stopped = &mut running => return stopped.map_err(convert_sdk_error),
        () = stop => shut_down(),
    }
    running.await.map_err(convert_sdk_error)
}

fn convert_sdk_error(error: impl std::error::Error + 'static) -> Error {
    Error::Failed(format_error_chain(&error))
}
