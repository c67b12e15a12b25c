//! Finds our webhooks in validating and mutating configurations alike, and decides what to write to them.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde::Deserialize;
use serde_json::{Value, json};

use super::identity::Identity;
use crate::{CONFIGURATION_LABEL, Settings};

pub fn kinds() -> [ApiResource; 2] {
    [ApiResource::erase::<MutatingWebhookConfiguration>(&()), ApiResource::erase::<ValidatingWebhookConfiguration>(&())]
}

/// A configuration with at least one webhook that dials our Service.
pub struct Configuration {
    pub kind: ApiResource,
    pub name: String,
    resource_version: Option<String>,
    ours: Vec<Webhook>,
}

struct Webhook {
    index: usize,
    bundle: Vec<u8>,
}

impl Configuration {
    pub fn read(kind: &ApiResource, object: &DynamicObject, settings: &Settings) -> Option<Self> {
        let ours: Vec<_> = (object.data["webhooks"].as_array()?.iter().enumerate())
            .filter_map(|(index, webhook)| {
                let client = WebhookClientConfig::deserialize(&webhook["clientConfig"]).ok()?;
                let service = client.service?;
                (service.name == settings.service_name && service.namespace == settings.namespace)
                    .then(|| Webhook { index, bundle: client.ca_bundle.unwrap_or_default().0 })
            })
            .collect();
        let (name, resource_version) = (object.name_any(), object.resource_version());
        (!ours.is_empty()).then(|| Self { kind: kind.clone(), name, resource_version, ours })
    }

    /// The distinct caBundles of our webhooks, since checking one costs a signature for each of its CAs.
    pub fn bundles(&self) -> BTreeSet<&[u8]> {
        self.ours.iter().map(|webhook| webhook.bundle.as_slice()).collect()
    }

    /// The JSON patch that gives each of our webhooks `bundle`, unless they all have it.
    pub fn injection(&self, bundle: &[u8]) -> Option<Value> {
        let value = ByteString(bundle.to_vec());
        let mut operations: Vec<_> = (self.ours.iter().filter(|webhook| webhook.bundle != bundle))
            .map(|webhook| format!("/webhooks/{}/clientConfig/caBundle", webhook.index))
            .map(|path| json!({"op": "add", "path": path, "value": value}))
            .collect();
        if operations.is_empty() {
            return None;
        }
        // The indexes hold only for the version that we read.
        operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": self.resource_version}));
        Some(operations.into())
    }
}

impl fmt::Display for Configuration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind.kind, self.name)
    }
}

/// Why the API server could not call this replica, which serves `served`. Empty when it can.
pub fn obstacles(
    settings: &Settings,
    served: Option<&Identity>,
    configurations: &[Configuration],
    now: Timestamp,
) -> Vec<String> {
    let Some(served) = served else {
        return vec![format!("no usable certificate in Secret {}/{}", settings.namespace, settings.secret_name)];
    };
    let absent =
        kinds().into_iter().filter(|kind| !configurations.iter().any(|found| found.kind == *kind)).map(|kind| {
            let Settings { namespace, service_name, .. } = settings;
            format!("no {} labelled {CONFIGURATION_LABEL} dials Service {namespace}/{service_name}", kind.kind)
        });
    let distrusting = (configurations.iter())
        .filter(|configuration| !configuration.bundles().iter().all(|bundle| served.trusted_by(bundle, now)))
        .map(|configuration| format!("{configuration} does not trust the served certificate"));
    absent.chain(distrusting).collect()
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{day, identity, minted, settings};
    use super::*;

    fn webhook(namespace: &str, service: &str, bundle: &[u8]) -> Value {
        let service = json!({"namespace": namespace, "name": service});
        json!({"clientConfig": {"service": service, "caBundle": ByteString(bundle.to_vec())}})
    }

    fn read(kind: usize, webhooks: &[Value]) -> Option<Configuration> {
        let object = json!({"metadata": {"name": "any", "resourceVersion": "7"}, "webhooks": webhooks});
        Configuration::read(&kinds()[kind], &serde_json::from_value(object).unwrap(), &settings("hooks"))
    }

    #[test]
    fn only_our_stale_webhooks_are_written_and_only_at_the_version_read() {
        let foreign = [
            webhook("other", "hooks", b""),
            webhook("ns", "other", b""),
            json!({"clientConfig": {"url": "https://hooks.ns.svc"}}),
        ];
        assert!(read(0, &foreign).is_none());

        let ours = [webhook("ns", "hooks", b"ca"), webhook("ns", "hooks", b"stale")];
        assert_eq!(
            read(0, &[&foreign[..], &ours].concat()).unwrap().injection(b"ca").unwrap(),
            json!([
                {"op": "add", "path": "/webhooks/4/clientConfig/caBundle", "value": "Y2E="},
                {"op": "replace", "path": "/metadata/resourceVersion", "value": "7"},
            ])
        );
        assert_eq!(read(0, &ours[..1]).unwrap().injection(b"ca"), None);
    }

    #[test]
    fn readiness_needs_both_kinds_and_the_trust_of_every_webhook_of_ours() {
        let served = identity(&minted("hooks", None, day(0)));
        let good = || webhook("ns", "hooks", &served.bundle);
        let judge = |validating: &[Value], now| {
            let found: Vec<_> = [read(0, &[good()]), read(1, validating)].into_iter().flatten().collect();
            obstacles(&settings("hooks"), Some(&served), &found, now)
        };
        assert_eq!(judge(&[good(), webhook("other", "hooks", b"")], day(1)), [""; 0]);
        assert_eq!(
            judge(&[good(), webhook("ns", "hooks", b"")], day(1)),
            ["ValidatingWebhookConfiguration any does not trust the served certificate"]
        );
        assert_eq!(
            judge(&[], day(1)),
            ["no ValidatingWebhookConfiguration labelled nodewright.nvidia.com/webhook-config dials Service ns/hooks"]
        );
        assert_eq!(judge(&[good()], day(366)).len(), 2, "an expired certificate");
        assert_eq!(
            obstacles(&settings("hooks"), None, &[], day(1)),
            ["no usable certificate in Secret ns/webhook-cert"]
        );
    }
}
