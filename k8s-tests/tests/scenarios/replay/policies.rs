//! Suites about budgets, compartments and batches.

use super::{story::*, *};

pub const SUITES: &[Suite] = &[
    ("cli-deployment-policy", |story| {
        roll_out(story, &[(3, &[])]);
        assert_eq!(next_batch(story, "__default__"), 4, "the budget caps each batch at one, and nothing resets them");
    }),
    ("deployment-policy-batch-state-reset", |story| {
        story.add_nodes("skyhook-auto-reset", 3, |node| node.label("tier", "1")).apply("deployment-policy");
        assert_eq!(next_batch(story.apply("skyhook-auto-reset").completes(), "tier1"), 1);
        assert_eq!(next_batch(story.apply("skyhook-override-disabled").completes(), "tier1"), 3);
    }),
    ("deployment-policy-legacy-compatibility", |story| {
        story.add_nodes("skyhook", 4, |node| node).apply("skyhook").completes();
        assert_compartments(story, &[("__default__", 4, 3)]);
    }),
    ("deployment-policy-linear-strategy", |story| {
        roll_out(story, &[(4, &[("tier", "production")])]);
        assert_compartments(story, &[("__default__", 0, 0), ("production", 4, 4)]);
    }),
    ("deployment-policy-multi-compartment", |story| {
        let tier = |name| [("priority", name)];
        roll_out(story, &[(1, &tier("critical")), (2, &tier("standard")), (4, &tier("test"))]);
        assert_compartments(story, &[("__default__", 0, 0), ("critical", 1, 2), ("standard", 2, 1), ("test", 4, 2)]);
    }),
    ("deployment-policy-overlapping-selectors", |story| {
        let (west, production) = (("region", "us-west"), ("env", "production"));
        roll_out(story, &[(2, &[west, production]), (1, &[west]), (1, &[production]), (1, &[])]);
        let expected = [("__default__", 1, 1), ("prod-us-west", 2, 1), ("production", 1, 2), ("us-west", 1, 2)];
        assert_compartments(story, &expected);
    }),
    ("helm-helm-chart-test", |story| {
        story.add_nodes("skyhook", 1, |node| node.taint("dedicated", "system-cpu", "NoSchedule"));
        story.apply("deployment-policy").apply("skyhook").completes().ran(&[("helm-test", INSTALL)]);
    }),
    ("helm-helm-webhook-test", admission),
];

/// Each group is a number of nodes and their labels.
fn roll_out(story: &mut Story, groups: &[(usize, &[(&str, &str)])]) {
    for (count, labels) in groups {
        story
            .add_nodes("skyhook", *count, |node| labels.iter().fold(node, |node, (key, value)| node.label(key, value)));
    }
    story.apply("deployment-policy").apply("skyhook").completes().ran(&[("test-package", INSTALL)]);
}

fn next_batch(story: &Story, compartment: &str) -> Value {
    story.status()["compartmentStatuses"][compartment]["batchState"]["currentBatch"].take()
}

/// Each compartment's name, size and ceiling.
#[track_caller]
fn assert_compartments(story: &Story, expected: &[(&str, u64, u64)]) {
    let status = story.status();
    let compartments = status["compartmentStatuses"].as_object().unwrap().iter().map(|(name, it)| {
        assert_eq!(it["completed"], it["matched"], "{name}");
        (name.as_str(), it["matched"].as_u64().unwrap(), it["ceiling"].as_u64().unwrap())
    });
    assert_eq!(compartments.collect::<Vec<_>>(), expected);
}

fn admission(story: &mut Story) {
    story
        .add_nodes("skyhook-uninstall-valid", 1, |node| node)
        .is_refused("invalid-deploymentpolicy", "is not unique")
        .is_refused("invalid-skyhook", "milkshake")
        .is_refused("skyhook-apply-without-enabled", "uninstall.apply requires uninstall.enabled")
        .is_refused("skyhook-missing-policy", "not found");
    story.apply("valid-deploymentpolicy").apply("skyhook-valid-policy").completes().ran(&[("test-pkg", INSTALL)]);
    story.apply("skyhook-uninstall-valid").completes().ran(&[("mypkg", INSTALL)]);
    story.is_refused("update-remove-enabled-pkg", "before removing from spec");
    // The Go operator refuses this one.
    story.apply("update-downgrade-enabled-pkg").completes().ran(&[("mypkg", "uninstall apply config")]);
}
