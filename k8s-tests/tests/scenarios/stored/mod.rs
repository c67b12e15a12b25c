//! An upgrade of the operator in each phase of a rollout, from the objects that an earlier release stored.

mod situations;
mod snapshot;

use k8s_tests::api::text;
use k8s_tests::prelude::*;

use situations::Situation;
use snapshot::Past;

const RELEASES: [&str; 1] = ["0.23"];

/// One attempt for each stage, so that a failure is final at once.
const NO_RETRIES: (&str, &str) = ("JOB_BACKOFF_LIMIT", "0");

fn cordoned(cluster: &Cluster) -> Vec<String> {
    let nodes = cluster.list(NODE).into_iter().filter(|node| node["spec"]["unschedulable"] == true);
    nodes.map(|node| text(&node["metadata"]["name"]).to_owned()).collect()
}

fn finishes(name: &str, situation: Situation) {
    for release in RELEASES {
        let cluster = Cluster::start();
        // A restored pod that was running goes straight to where it was, and reports none of its earlier containers.
        cluster.kubelet().set_pace(Pace { container: Duration::ZERO, ..Pace::default() });
        let rules = (situation.rules)(&cluster);
        let past = snapshot::load(&cluster, release, name);
        let nodes: Vec<_> = cluster.list(NODE).iter().map(|node| text(&node["metadata"]["name"]).to_owned()).collect();
        for node in nodes.iter().filter(|node| cluster.taints(node).iter().any(|key| key.ends_with("/unreachable"))) {
            cluster.kubelet().reboot(node);
        }
        let out = cordoned(&cluster);

        let operator = cluster.operator().env(NO_RETRIES.0, NO_RETRIES.1).start();
        cluster.wait("the operator to read the cluster", || operator.log().contains("listed the cluster"));
        cluster.settle();
        assert_eq!(past.and_since(&cluster).begun, past.begun, "something began while the budget was in use");
        assert_eq!(cordoned(&cluster), out);

        rules.iter().for_each(Rule::release);
        (situation.resume)(&cluster);
        cluster.wait("every NodeWright to be complete or gone", || {
            let is_done =
                |it: &Value| it["status"]["status"] == "complete" && it["metadata"]["deletionTimestamp"].is_null();
            cluster.list(NODEWRIGHT).iter().all(is_done) && cordoned(&cluster).is_empty()
        });
        cluster.settle();
        let Past { begun, reboots, .. } = past.and_since(&cluster);
        for node in &nodes {
            let stages: Vec<_> = begun.iter().filter(|it| it.node == *node).map(|it| it.stage.as_str()).collect();
            let expected = (situation.stages)(node);
            assert_eq!(stages.join(" "), expected, "the stages of {node}");
            let interrupts = expected.split(' ').filter(|stage| *stage == "interrupt").count();
            assert_eq!(reboots.iter().filter(|it| *it == node).count(), interrupts, "the reboots of {node}");
        }
        cluster.safety().assert_safe(situation.budget);
    }
}

macro_rules! situations {
    ($($name:ident),+) => {
        $(#[test]
        fn $name() {
            finishes(stringify!($name), situations::$name());
        })+

        fn all() -> Vec<(&'static str, Situation)> {
            vec![$((stringify!($name), situations::$name())),+]
        }
    };
}

situations!(
    settled,
    waiting_for_a_job,
    draining,
    mid_stage,
    about_to_reboot,
    rebooting,
    verifying,
    failed,
    stopped,
    editing_config,
    uninstalling,
    deleting,
    two_nodewrights,
    rack
);

#[test]
#[ignore = "writes the fixtures: see docs/development.md"]
fn capture() {
    let [release, program] = ["NODEWRIGHT_RELEASE", "NODEWRIGHT_RELEASED_OPERATOR"]
        .map(|name| std::env::var(name).unwrap_or_else(|_| panic!("set {name}")));
    for (name, situation) in all() {
        let cluster = Cluster::start();
        cluster.operator().program(program.as_str().into()).env(NO_RETRIES.0, NO_RETRIES.1).start();
        (situation.before)(&cluster);
        let rules = (situation.rules)(&cluster);
        (situation.begin)(&cluster);
        cluster.wait(&format!("{name} to be reached"), || rules.iter().all(|rule| rule.hits() > 0));
        cluster.settle();
        snapshot::save(&cluster, &release, name);
    }
}
