//! Wires the parts together: servers on every replica, the engine on the leader.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use nodewright_controller::{
    client::Fence,
    engine::{self, Pulse},
    lease::Candidate,
    legacy,
    metrics::Metrics,
};
use nodewright_planner::{Settings, environment::Environment, settings::OPERATOR_VERSION};
use nodewright_types::package_policy::service_account_user;
use nodewright_webhook::Webhooks;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tracing::info;

use crate::{connect, metrics_server, on_this_thread, options::Options, probes, variable};

/// The API server goes on calling a terminating pod until it sees the Service's endpoints change.
const ADMISSION_LINGER: Duration = Duration::from_secs(2);
/// For admission requests in flight.
const ADMISSION_DRAIN: Duration = Duration::from_secs(2);

/// Parts that are meant to run until the process ends. Dropping the set stops them.
type Tasks = JoinSet<Result<()>>;

pub async fn run() -> Result<()> {
    let settings = Arc::new(Settings::from_environment(variable)?);
    let options = Options::read(&Environment(variable))?;
    let termination = termination()?;
    info!(
        version = OPERATOR_VERSION,
        namespace = settings.namespace,
        agent = settings.agent_image,
        protocol = %settings.agent_protocol,
        "starting"
    );

    let metrics = Metrics::new(options.publish_legacy_metrics)?;
    #[cfg(target_os = "linux")]
    metrics.registry().register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
    let connection = connect(metrics.clone()).await?;

    let (mut servers, mut admission) = (Tasks::new(), Tasks::new());
    let (stop_admission, admission_stopped) = oneshot::channel::<()>();
    let mut readiness = None;
    if options.enable_webhooks {
        let own_users =
            options.service_accounts.iter().map(|name| service_account_user(&settings.namespace, name)).collect();
        let names = nodewright_webhook::Settings {
            namespace: settings.namespace.clone(),
            service_name: options.webhook_service,
            secret_name: options.webhook_secret,
            operator: Arc::clone(&settings),
            packages: options.package_policy.map(|policy| nodewright_webhook::PackageRules { policy, own_users }),
        };
        let webhooks = Webhooks::new(connection.unfenced().retrying, names, metrics.registry())?;
        readiness = Some(webhooks.readiness());
        let listener = options.webhook_address.listen("webhook")?;
        let stopped = async move { admission_stopped.await.unwrap_or_default() };
        admission.spawn(async move { Ok(webhooks.run(listener, stopped).await?) });
    }
    if let Some(address) = options.metrics_address {
        let client = connection.unfenced().direct;
        servers.spawn(metrics_server::serve(address.listen("metrics")?, client, metrics.clone()));
    }
    let pulse = Pulse::default();
    if let Some(address) = options.probe_address {
        servers.spawn(probes::serve(address.listen("probes")?, pulse.clone(), readiness));
    }

    let mut signalled = Instant::now();
    let shutdown = async {
        termination.await;
        info!("shutting down");
        signalled = Instant::now();
    };
    let work = async {
        if options.leader_election {
            let fence = Fence::default();
            let work = lead(Some(fence.clone()), Arc::clone(&settings), metrics.clone(), pulse);
            let candidate =
                Candidate::new(connection.unfenced().direct, &settings.namespace, identity(), fence, metrics);
            candidate.lead(work, shutdown).await?.map_or(Ok(()), Err)
        } else {
            metrics.set_leader(true);
            tokio::select! {
                error = lead(None, settings, metrics, pulse) => Err(error),
                () = shutdown => Ok(()),
            }
        }
    };
    tokio::select! {
        outcome = work => outcome?,
        error = first_failure(&mut servers) => return Err(error),
        error = first_failure(&mut admission) => return Err(error),
    }

    if options.enable_webhooks {
        sleep_until(signalled + ADMISSION_LINGER).await;
        drop(stop_admission);
        // An idle connection that outlasts this is no reason to fail.
        let _ = timeout(ADMISSION_DRAIN, admission.join_next()).await;
    }
    Ok(())
}

/// The leader's work, on a thread and connections of its own, so that admission and the lease never wait for it. Returns
/// only if a part of it fails, and stops it when dropped.
async fn lead(fence: Option<Fence>, settings: Arc<Settings>, metrics: Metrics, pulse: Pulse) -> anyhow::Error {
    let (_running, dropped) = oneshot::channel::<()>();
    let work = async move {
        let connection = connect(metrics.clone()).await?;
        let clients = fence.map_or_else(|| connection.unfenced(), |fence| connection.fenced(fence));
        let mut tasks = Tasks::new();
        tasks.spawn(legacy::run(clients.clone(), Arc::clone(&settings), metrics.clone()).map(Ok));
        tasks.spawn(engine::run(clients, settings, metrics, pulse).map(Ok));
        tokio::select! {
            error = first_failure(&mut tasks) => Err(error),
            _ = dropped => Ok(()),
        }
    };
    let mut thread = Tasks::new();
    thread.spawn_blocking(|| on_this_thread(work));
    first_failure(&mut thread).await
}

async fn first_failure(tasks: &mut Tasks) -> anyhow::Error {
    match tasks.join_next().await {
        None => std::future::pending().await,
        Some(Ok(Ok(()))) => anyhow!("a part of the operator stopped unexpectedly"),
        Some(Ok(Err(error))) => error,
        Some(Err(panic)) => panic.into(),
    }
}

/// Listens from now on, so that a signal during start-up is not lost.
fn termination() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// The pod's name, and a part that differs when its container restarts.
fn identity() -> String {
    format!("{}_{:016x}", variable("HOSTNAME").as_deref().unwrap_or("nodewright"), rand::random::<u64>())
}
