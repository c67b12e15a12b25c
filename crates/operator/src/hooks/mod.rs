//! Helm's hooks. Each can be run again, and deletes only what a successful read has shown.

mod pre_delete;
mod pre_upgrade;

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, Result, bail};
use k8s_openapi::{api::core::v1::Pod, serde::de::DeserializeOwned};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Preconditions},
};
use nodewright_client::error::{NOT_FOUND, unless};
use tokio::time::{Instant, sleep};
use tracing::info;

pub use self::{pre_delete::PreDelete, pre_upgrade::PreUpgrade};

const CONTROL_PLANE: &str = "control-plane=controller-manager";
/// On the pod template of our Deployments, and not on the Go operator's.
const IMPLEMENTATION: &str = "nodewright.nvidia.com/implementation";
const POLL_PERIOD: Duration = Duration::from_millis(500);

/// The installation that a hook acts on.
#[derive(clap::Args)]
struct Target {
    /// The operator's namespace
    #[arg(long)]
    namespace: String,
    /// The operator's Deployment
    #[arg(long)]
    deployment: String,
    /// How long to wait in all for pods and resources to go
    #[arg(long, default_value_t = 120)]
    timeout_seconds: u32,
}

impl Target {
    fn deadline(&self) -> Instant {
        Instant::now() + Duration::from_secs(self.timeout_seconds.into())
    }

    /// Waits until no pod that matches `labels` and `counts` can still be running.
    async fn wait_for_pods(
        &self,
        client: &Client,
        labels: &str,
        counts: impl Fn(&Pod) -> bool,
        deadline: Instant,
    ) -> Result<()> {
        let pods = Api::<Pod>::namespaced(client.clone(), &self.namespace);
        let live = ListParams::default().labels(labels).fields("status.phase!=Succeeded,status.phase!=Failed");
        wait_until_gone("the operator's pods", deadline, async || {
            let pods = pods.list(&live).await.context("could not list the operator's pods")?;
            Ok(pods.iter().filter(|pod| counts(pod)).map(Pod::name_any).collect())
        })
        .await
    }
}

fn is_ours(pod: &ObjectMeta) -> bool {
    pod.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(IMPLEMENTATION))
}

async fn wait_until_gone(
    what: &str,
    deadline: Instant,
    remaining: impl AsyncFn() -> Result<Vec<String>>,
) -> Result<()> {
    loop {
        let names = remaining().await?;
        if names.is_empty() {
            return Ok(());
        }
        if Instant::now() >= deadline {
            bail!("timed out waiting for {what} to go: {}", some_of(&names));
        }
        sleep(POLL_PERIOD).await;
    }
}

/// Deletes the object if it exists. With a `uid`, only the very object that was read.
async fn delete<K>(api: &Api<K>, kind: &str, name: &str, uid: Option<String>) -> Result<()>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
    if unless(&[NOT_FOUND], api.delete(name, &params).await)
        .with_context(|| format!("could not delete {kind} {name}"))?
        .is_some()
    {
        info!(kind, name, "deleted");
    }
    Ok(())
}

fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 10;
    match names.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
