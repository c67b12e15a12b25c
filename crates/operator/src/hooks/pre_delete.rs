//! Leaves the cluster so that nothing in it waits for an operator that is gone.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{Node, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta, Patch, PatchParams},
};
use nodewright_client::error::{NOT_FOUND, unless};
use nodewright_controller::lease::LEASE_NAME;
use nodewright_types::{
    DeploymentPolicy, LegacyDeploymentPolicy, NodeWright, Skyhook,
    keys::{self, NodeKey, Prefix},
};
use serde_json::json;
use tokio::time::Instant;
use tracing::{info, warn};

use super::{CONTROL_PLANE, Target, delete, is_ours, some_of, wait_until_gone};

/// `helm uninstall` takes no values, so the way to force it is this annotation on the Deployment.
const FORCE: &str = "nodewright.nvidia.com/force-uninstall";
const NODES_PER_PAGE: u32 = 250;

/// Stops the operator, then removes its webhook configurations, Secret and finalizers. Refuses while it holds cordons
#[derive(clap::Args)]
pub struct PreDelete {
    #[command(flatten)]
    target: Target,
    /// The Secret with the webhook's certificate
    #[arg(long, default_value = nodewright_webhook::DEFAULT_SECRET_NAME)]
    secret: String,
    /// A webhook configuration to delete, if it calls only the operator's namespace. May be repeated
    #[arg(long = "webhook-configuration", value_name = "NAME", required = true)]
    webhook_configurations: Vec<String>,
    /// First delete every NodeWright, Skyhook and DeploymentPolicy. This runs uninstalls, which can reboot nodes
    #[arg(long)]
    delete_resources: bool,
}

impl PreDelete {
    pub async fn run(self, client: Client) -> Result<()> {
        let deadline = self.target.deadline();
        let Target { namespace, deployment: name, .. } = &self.target;
        let deployments = Api::<Deployment>::namespaced(client.clone(), namespace);
        let deployment =
            deployments.get_opt(name).await.with_context(|| format!("could not read Deployment {name}"))?;
        let forced = deployment.as_ref().is_some_and(|it| keys::is_true(it.metadata.annotations.as_ref(), FORCE));
        let unless_forced = |outcome: Result<()>| match outcome {
            Err(error) if forced => {
                warn!("going on by force: {error:#}");
                Ok(())
            }
            other => other,
        };
        unless_forced(self.refuse_cordons(&client).await)?;

        let resources = [Collection::of::<Skyhook>(&client), Collection::of::<NodeWright>(&client)];
        if self.delete_resources {
            let policies =
                [Collection::of::<LegacyDeploymentPolicy>(&client), Collection::of::<DeploymentPolicy>(&client)];
            for kind in resources.iter().chain(&policies) {
                unless_forced(kind.delete_all(deadline).await)?;
            }
        }

        // An install that failed may have no Deployment. Its pods are still looked for, in case the name is wrong.
        let replicas = deployment.and_then(|it| it.spec?.replicas);
        if replicas.is_some() {
            self.scale(&deployments, 0).await?;
        }
        let stopped = async {
            self.target.wait_for_pods(&client, CONTROL_PLANE, |pod| is_ours(&pod.metadata), deadline).await?;
            // It may have cordoned a node since the first look.
            self.refuse_cordons(&client).await
        };
        if let Err(error) = unless_forced(stopped.await) {
            if let Some(replicas) = replicas {
                self.scale(&deployments, replicas).await.with_context(|| format!("{error:#}"))?;
            }
            return Err(error);
        }

        // The configurations go first: with no operator to answer, they would refuse the finalizers' removal.
        self.delete_webhook_configurations(&client).await?;
        delete(&Api::<Secret>::namespaced(client.clone(), namespace), "Secret", &self.secret, None).await?;
        delete(&Api::<Lease>::namespaced(client.clone(), namespace), "Lease", LEASE_NAME, None).await?;
        for kind in &resources {
            kind.remove_finalizers().await?;
        }
        Ok(())
    }

    async fn refuse_cordons(&self, client: &Client) -> Result<()> {
        let nodes = cordoned_nodes(client).await.context("could not list Nodes")?;
        let Target { namespace, deployment, .. } = &self.target;
        ensure!(
            nodes.is_empty(),
            "the operator has cordoned {}, and nothing would uncordon them. Let the rollout finish, or force the \
             uninstall with: kubectl -n {namespace} annotate deployment {deployment} {FORCE}=true",
            some_of(&nodes),
        );
        Ok(())
    }

    async fn scale(&self, deployments: &Api<Deployment>, replicas: i32) -> Result<()> {
        let name = &self.target.deployment;
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let scaled = deployments.patch_scale(name, &PatchParams::default(), &patch).await;
        scaled.with_context(|| format!("could not scale Deployment {name} to {replicas}"))?;
        info!(deployment = name, replicas, "scaled");
        Ok(())
    }

    async fn delete_webhook_configurations(&self, client: &Client) -> Result<()> {
        let kinds = [
            Collection::of::<MutatingWebhookConfiguration>(client),
            Collection::of::<ValidatingWebhookConfiguration>(client),
        ];
        for Collection { api, name: kind } in &kinds {
            for name in &self.webhook_configurations {
                let read = api.get_opt(name).await.with_context(|| format!("could not read {kind} {name}"))?;
                let Some(configuration) = read else { continue };
                let mut webhooks = configuration.data["webhooks"].as_array().into_iter().flatten();
                if webhooks.all(|webhook| webhook["clientConfig"]["service"]["namespace"] == self.target.namespace) {
                    delete(api, kind, name, configuration.uid()).await?;
                } else {
                    info!(kind, name, "kept: it calls another installation");
                }
            }
        }
        Ok(())
    }
}

async fn cordoned_nodes(client: &Client) -> kube::Result<Vec<String>> {
    let api = Api::<Node>::all(client.clone());
    let mut params = ListParams::default().fields("spec.unschedulable=true").limit(NODES_PER_PAGE);
    let mut names = Vec::new();
    loop {
        let page = api.list_metadata(&params).await?;
        let is_our_cordon = |key: &String| matches!(NodeKey::parse(key), Some((Prefix::Current, NodeKey::Cordon, _)));
        names.extend(page.iter().filter(|node| node.annotations().keys().any(is_our_cordon)).map(|it| it.name_any()));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(names);
        }
    }
}

/// The objects of a cluster-scoped kind, read untyped so that one that does not decode cannot block the uninstall.
struct Collection {
    api: Api<DynamicObject>,
    name: String,
}

impl Collection {
    fn of<K: kube::Resource<DynamicType = ()>>(client: &Client) -> Self {
        let resource = ApiResource::erase::<K>(&());
        Self { api: Api::all_with(client.clone(), &resource), name: format!("{}.{}", resource.plural, resource.group) }
    }

    /// Empty if the CRD is not installed.
    async fn list(&self) -> Result<Vec<PartialObjectMeta<DynamicObject>>> {
        let listed = unless(&[NOT_FOUND], self.api.list_metadata(&ListParams::default()).await);
        Ok(listed.with_context(|| format!("could not list {}", self.name))?.map(|list| list.items).unwrap_or_default())
    }

    async fn delete_all(&self, deadline: Instant) -> Result<()> {
        for object in self.list().await? {
            delete(&self.api, &self.name, &object.name_any(), object.uid()).await?;
        }
        wait_until_gone(&self.name, deadline, async || Ok(self.list().await?.iter().map(|it| it.name_any()).collect()))
            .await
    }

    async fn remove_finalizers(&self) -> Result<()> {
        for object in self.list().await? {
            let name = object.name_any();
            let others: Vec<_> = object
                .finalizers()
                .iter()
                .filter(|it| ![keys::FINALIZER, keys::LEGACY_FINALIZER].contains(&it.as_str()))
                .collect();
            if others.len() < object.finalizers().len() {
                let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": others}});
                unless(
                    &[NOT_FOUND],
                    self.api.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(patch)).await,
                )
                .with_context(|| format!("could not remove the finalizer of {} {name}", self.name))?;
                info!(kind = self.name, name, "removed the finalizer");
            }
        }
        Ok(())
    }
}
