//! The mirror, which keeps each object of the `skyhook.nvidia.com` group and its twin in step.

mod mirror;
mod reconciler;

use std::sync::Arc;

use nodewright_planner::Settings;
use nodewright_types::{LegacyDeploymentPolicy, Skyhook};

use crate::{client::Clients, metrics::Metrics};

/// Mirrors both legacy kinds, each for as long as its CRD is installed. Never returns.
pub async fn run(clients: Clients, settings: Arc<Settings>, metrics: Metrics) {
    tokio::join!(
        mirror::while_installed::<Skyhook>(&clients.retrying, &settings.namespace, &metrics),
        mirror::while_installed::<LegacyDeploymentPolicy>(&clients.retrying, &settings.namespace, &metrics),
    );
}
