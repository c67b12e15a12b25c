//! The Pod of `returnToService.test`.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        Affinity, Container, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Pod,
        PodResourceClaim, PodSpec, ResourceClaim, ResourceRequirements,
    },
    apimachinery::pkg::api::resource,
};
use nodewright_types::{NodeTest, Quantity, keys};

use super::{common_spec, object_meta};
use crate::{
    desired::Desired,
    observed::{NodeView, PackageAnnotation},
    record::Run,
};

/// Only the scheduler allocates a DRA claim, so this Pod is tied to its node as a DaemonSet's is.
pub(crate) fn test_pod(desired: &Desired, node: &NodeView, test: &NodeTest, run: &Run) -> Pod {
    let about = PackageAnnotation {
        name: NodeTest::PACKAGE.to_owned(),
        version: NodeTest::STAGE.to_owned(),
        node_wright: desired.name.to_string(),
        image: test.image.clone(),
        ..PackageAnnotation::default()
    };
    let mut metadata = object_meta(desired, &node.name, run, NodeTest::STAGE, &about);
    metadata.annotations.get_or_insert_default().insert(keys::NODE.to_owned(), node.name.to_string());

    let claim = |(index, template): (usize, &String)| {
        let name = format!("claim-{index}");
        let used = ResourceClaim { name: name.clone(), request: None };
        (
            used,
            PodResourceClaim { name, resource_claim_template_name: Some(template.clone()), resource_claim_name: None },
        )
    };
    let (used, claims) = test.resources.claim_templates.iter().enumerate().map(claim).unzip();
    let amounts = |map: &BTreeMap<String, Quantity>| {
        Some(map.iter().map(|(name, amount)| (name.clone(), resource::Quantity(amount.to_string()))).collect())
    };
    let (limits, requests) = (amounts(&test.resources.limits), amounts(&test.resources.requests));
    let container = Container {
        name: NodeTest::STAGE.to_owned(),
        image: Some(test.image.clone()),
        command: Some(test.command.clone()),
        args: Some(test.args.clone()),
        resources: Some(ResourceRequirements { limits, requests, claims: Some(used) }),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        ..Container::default()
    };
    let spec = PodSpec {
        affinity: Some(only_on(&node.name)),
        containers: vec![container],
        resource_claims: Some(claims),
        ..common_spec(desired)
    };
    Pod { metadata, spec: Some(spec), status: None }
}

fn only_on(node: &str) -> Affinity {
    let (key, operator) = ("metadata.name".to_owned(), "In".to_owned());
    let name = NodeSelectorRequirement { key, operator, values: Some(vec![node.to_owned()]) };
    let node_selector_terms = vec![NodeSelectorTerm { match_fields: Some(vec![name]), match_expressions: None }];
    let required = NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector { node_selector_terms }),
        ..NodeAffinity::default()
    };
    Affinity { node_affinity: Some(required), ..Affinity::default() }
}
