//! Whether two specs ask for the same thing, however they are spelled: `1Gi` is `1024Mi`, `90s` is `1m30s`, and a
//! default is the same written out as left out.

use k8s_openapi::{
    api::core::v1::{EnvVar, Toleration},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{DeploymentPolicySpec, DrainConfig, NodeTest, NodeWrightSpec, Package, is_default};
use crate::{
    duration::{self, GoDuration},
    quantity::{self, Quantity},
};

impl NodeWrightSpec {
    /// Whether both ask for the same thing.
    pub fn same_as(&self, other: &Self) -> bool {
        self == other || self.normalized() == other.normalized()
    }

    /// The one spelling that every spec with this meaning has. For comparing and hashing.
    pub fn normalized(&self) -> Self {
        let mut spec = self.clone();
        selector(&mut spec.node_selectors);
        selector(&mut spec.pod_non_interrupt_labels);
        spec.priority = Some(self.priority());
        unset_if_empty(&mut spec.deployment_policy);
        unset_if_empty(&mut spec.topology_key);
        if let Some(options) = &mut spec.deployment_policy_options {
            options.reset_batch_state_on_completion.get_or_insert(true);
        }
        spec.drain_config = Some(self.normalized_drain_config());
        spec.additional_tolerations.iter_mut().for_each(toleration);
        if let Some(gate) = &mut spec.return_to_service {
            limit(&mut gate.soak);
            limit(&mut gate.timeout);
            gate.watch.iter_mut().for_each(length);
            gate.test.iter_mut().for_each(test);
            gate.conditions.iter_mut().for_each(|it| _ = it.since_boot.take_if(|since_boot| *since_boot));
        }
        if let Some(busy) = &mut spec.busy_nodes {
            limit(&mut busy.evict_after);
            limit(&mut busy.notice);
        }
        for window in &mut spec.maintenance_windows {
            length(&mut window.duration);
            window.time_zone.take_if(|zone| zone.is_empty() || zone == "UTC");
        }
        for (name, it) in &mut spec.packages {
            package(name, it);
        }
        spec
    }

    fn normalized_drain_config(&self) -> DrainConfig {
        let settings = self.drain();
        let DrainConfig { mut timeout, mut grace_period, .. } = self.drain_config.clone().unwrap_or_default();
        limit(&mut timeout);
        grace_period.iter_mut().for_each(length);
        DrainConfig {
            disable_eviction: Some(settings.disable_eviction),
            delete_empty_dir_data: Some(settings.delete_empty_dir_data),
            force: Some(settings.force),
            ignore_daemon_sets: Some(settings.ignore_daemon_sets),
            timeout,
            grace_period,
        }
    }
}

impl DeploymentPolicySpec {
    /// Whether both ask for the same thing.
    pub fn same_as(&self, other: &Self) -> bool {
        self == other || self.normalized() == other.normalized()
    }

    /// The one spelling that every spec with this meaning has. For comparing and hashing.
    pub fn normalized(&self) -> Self {
        let mut spec = self.clone();
        spec.apply_defaults();
        spec.reset_batch_state_on_completion.get_or_insert(true);
        spec.compartments.iter_mut().for_each(|compartment| selector(&mut compartment.selector));
        spec
    }
}

fn package(key: &str, package: &mut Package) {
    package.name.take_if(|name| name.is_empty() || name == key);
    unset_if_empty(&mut package.container_sha);
    unset_if_empty(&mut package.agent_image_override);
    package.env.iter_mut().for_each(variable);
    if let Some(it) = &mut package.resources {
        for field in [&mut it.cpu_request, &mut it.cpu_limit, &mut it.memory_request, &mut it.memory_limit] {
            if let Some(Ok(amount)) = field.as_ref().map(Quantity::amount) {
                *field = (!amount.is_zero()).then(|| Quantity::Text(amount.to_string()));
            }
        }
    }
    unset_if_empty(&mut package.resources);
    package.graceful_shutdown.iter_mut().chain(&mut package.stage_timeout).for_each(length);
    unset_if_empty(&mut package.uninstall);
    package.skip_checks.sort();
    package.skip_checks.dedup();
    package.verify.iter_mut().for_each(|verify| limit(&mut verify.every));
}

fn test(test: &mut NodeTest) {
    test.timeout.iter_mut().for_each(length);
    for quantity in test.resources.limits.values_mut().chain(test.resources.requests.values_mut()) {
        if let Ok(amount) = quantity.amount() {
            *quantity = Quantity::Text(amount.to_string());
        }
    }
}

fn variable(variable: &mut EnvVar) {
    unset_if_empty(&mut variable.value);
    let Some(field) = variable.value_from.as_mut().and_then(|from| from.resource_field_ref.as_mut()) else { return };
    if let Some(Ok(amount)) = field.divisor.as_ref().map(|divisor| quantity::parse(&divisor.0)) {
        field.divisor.take_if(|_| amount.is_zero());
        field.divisor.iter_mut().for_each(|divisor| divisor.0 = amount.to_string());
    }
}

fn selector(selector: &mut LabelSelector) {
    unset_if_empty(&mut selector.match_labels);
    unset_if_empty(&mut selector.match_expressions);
    selector.match_expressions.iter_mut().flatten().for_each(|expression| unset_if_empty(&mut expression.values));
}

fn toleration(toleration: &mut Toleration) {
    toleration.operator.take_if(|operator| operator.is_empty() || operator == "Equal");
    [&mut toleration.key, &mut toleration.value, &mut toleration.effect].into_iter().for_each(unset_if_empty);
}

fn length(text: &mut GoDuration) {
    if let Ok(parsed) = text.parse() {
        text.0 = duration::format(parsed);
    }
}

/// A duration for which zero means the same as unset.
fn limit(text: &mut Option<GoDuration>) {
    text.take_if(|text| text.parse().is_ok_and(|parsed| parsed.is_zero()));
    text.iter_mut().for_each(length);
}

fn unset_if_empty<T: Default + PartialEq>(field: &mut Option<T>) {
    field.take_if(|value| is_default(value));
}
