//! Clears the way for `helm upgrade`.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodewright_types::syntax;
use tracing::info;

use super::{CONTROL_PLANE, Target, delete, is_ours};

const INSTANCE: &str = "app.kubernetes.io/instance";
const NAME: &str = "app.kubernetes.io/name";

/// Stops the release's Go operator and waits for its pods. Does nothing on an ordinary upgrade
#[derive(clap::Args)]
pub struct PreUpgrade {
    #[command(flatten)]
    target: Target,
    /// The Helm release
    #[arg(long)]
    release: String,
    /// The app.kubernetes.io/name that the new Deployment selects
    #[arg(long)]
    app_name: String,
}

impl PreUpgrade {
    pub async fn run(self, client: Client) -> Result<()> {
        ensure!(syntax::is_label_value(&self.release), "--release is not the name of a Helm release");
        ensure!(syntax::is_label_value(&self.app_name), "--app-name is not a label value");
        let deadline = self.target.deadline();
        let api = Api::<Deployment>::namespaced(client.clone(), &self.target.namespace);
        let deployments =
            api.list(&ListParams::default().labels(CONTROL_PLANE)).await.context("could not list Deployments")?;
        for deployment in deployments {
            if let Some(reason) = self.obstacle(&deployment) {
                info!(deployment = deployment.name_any(), reason, "replacing");
                delete(&api, "Deployment", &deployment.name_any(), deployment.uid()).await?;
            }
        }
        // Even when nothing was deleted: an earlier run may have timed out here.
        let labels = format!("{CONTROL_PLANE},{INSTANCE}={},{NAME} in ({})", self.release, self.app_names().join(","));
        self.target.wait_for_pods(&client, &labels, |pod| !is_ours(&pod.metadata), deadline).await
    }

    /// What this chart has been called. Other operators of an umbrella release carry all its other labels.
    fn app_names(&self) -> [&str; 3] {
        [&self.app_name, "nodewright", "skyhook-operator"]
    }

    /// Why the upgrade cannot roll over this Deployment.
    fn obstacle(&self, deployment: &Deployment) -> Option<&'static str> {
        let spec = deployment.spec.as_ref()?;
        // The selector, not the labels: Argo CD rewrites the instance label.
        let selector = spec.selector.match_labels.as_ref()?;
        let is_this_chart = deployment.name_any() == self.target.deployment
            || selector.get(NAME).is_some_and(|name| self.app_names().contains(&name.as_str()));
        if selector.get(INSTANCE) != Some(&self.release) || !is_this_chart {
            None
        } else if !spec.template.metadata.as_ref().is_some_and(is_ours) {
            Some("it runs the Go operator")
        } else if deployment.name_any() == self.target.deployment && selector.get(NAME) != Some(&self.app_name) {
            Some("its selector changes, and a selector cannot be edited")
        } else {
            None
        }
    }
}
