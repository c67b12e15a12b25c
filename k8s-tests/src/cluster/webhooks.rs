//! Lets the API server call webhooks on loopback by the name of their Service, checking their certificates.

use serde_json::{Value, json};

use super::Cluster;
use crate::api::{items, kinds::*, text};
use crate::fixtures::nodewright;
use crate::{NAMESPACE, wait};

impl Cluster {
    /// The port to put in a webhook's `clientConfig.service`. It leads to any running replica.
    pub fn webhook_port(&self) -> u16 {
        self.webhook_service.port.number
    }

    /// Makes a Service name mean this machine.
    #[track_caller]
    pub fn route_service(&self, namespace: &str, name: &str) {
        self.apply(&json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": namespace},
            "spec": {"type": "ExternalName", "externalName": "localhost"},
        }));
    }

    /// Creates the webhook configurations among these objects, routed to the replicas. Returns their Service's name.
    #[track_caller]
    pub fn install_webhooks(&self, objects: &[Value]) -> String {
        let mut service_name = None;
        for mut object in objects.iter().cloned() {
            let kind = match text(&object["kind"]) {
                "ValidatingWebhookConfiguration" => VALIDATING_WEBHOOKS,
                "MutatingWebhookConfiguration" => MUTATING_WEBHOOKS,
                _ => continue,
            };
            for index in 0..items(&object["webhooks"]).len() {
                object["webhooks"][index]["clientConfig"]["service"]["port"] = self.webhook_port().into();
            }
            let service = &object["webhooks"][0]["clientConfig"]["service"];
            self.route_service(service["namespace"].as_str().unwrap_or(NAMESPACE), text(&service["name"]));
            service_name = Some(text(&service["name"]).to_owned());
            if self.find(kind, text(&object["metadata"]["name"])).is_none() {
                self.apply(&object);
            }
        }
        service_name.expect("the objects include a webhook configuration")
    }

    /// Waits until the API server gets a webhook's own verdict on a NodeWright.
    #[track_caller]
    pub fn wait_admission(&self) {
        let invalid = nodewright("admission-probe", json!({"deploymentPolicy": "absent"}));
        wait::until("admission to answer", || {
            let answer = self.dry_run(&invalid).text;
            if answer.contains("denied the request") { Ok(()) } else { Err(answer) }
        });
    }
}
