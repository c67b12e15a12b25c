//! Rebooting rollouts under faults. Each must keep its budget, drain before it reboots, reboot every node exactly once,
//! finish, and fall quiet. `NODEWRIGHT_SEED` picks other faults, and `make soak` runs many more.

use k8s_tests::chaos::{Chaos, Fault};
use k8s_tests::prelude::*;

fn survives(replicas: usize, faults: &[Fault], count: usize) {
    let seed = std::env::var("NODEWRIGHT_SEED").map_or(1, |seed| seed.parse().expect("NODEWRIGHT_SEED is a number"));
    let cluster = Cluster::start();
    let mut chaos = Chaos::new(&cluster, seed, 8, 2);
    chaos.start_replicas(replicas);
    // A fault that finds nothing to strike proves nothing.
    for _ in 0..3 {
        chaos.rollout(faults, count);
        let requests_suffered = !faults.contains(&Fault::FlakyRequests) || !chaos.proxy.mishaps().is_empty();
        if requests_suffered && faults.iter().all(|fault| chaos.struck.contains_key(fault)) {
            return cluster.assert_quiet();
        }
    }
    panic!("of {faults:?}, only these struck: {:?}", chaos.struck);
}

#[test]
fn a_rollout_survives_the_operator_being_killed_at_random() {
    survives(1, &[Fault::KillOperator], 12);
}

#[test]
fn a_rollout_survives_a_leader_frozen_past_its_lease() {
    survives(2, &[Fault::FreezeLeader], 1);
}

#[test]
fn a_rollout_survives_a_restart_of_the_api_server() {
    survives(1, &[Fault::RestartApiServer], 1);
}

#[test]
fn a_rollout_survives_cut_expired_and_lagging_watches() {
    survives(1, &[Fault::CutWatches, Fault::ExpireWatches, Fault::LagWatches], 8);
}

#[test]
fn a_rollout_survives_refused_delayed_and_unanswered_requests() {
    survives(1, &[Fault::FlakyRequests], 20);
}

#[test]
fn a_rollout_survives_pods_and_nodes_deleted_mid_stage() {
    survives(1, &[Fault::DeletePod, Fault::ReplaceNode], 6);
}

#[test]
fn a_rollout_survives_many_kinds_of_fault_at_once() {
    let faults = [Fault::KillOperator, Fault::ExpireWatches, Fault::LagWatches, Fault::FlakyRequests, Fault::DeletePod];
    survives(1, &faults, 12);
}

#[test]
fn a_queue_and_a_shared_outage_survive_faults() {
    let cluster = Cluster::start();
    let mut chaos = Chaos::new(&cluster, 1, 6, 2);
    chaos.environment = vec![("MAX_UNAVAILABLE", "2".to_owned())];
    chaos.start_replicas(1);
    chaos.busy_rollout(&[Fault::KillOperator, Fault::ExpireWatches, Fault::LagWatches, Fault::DeletePod], 8);
    assert!(!chaos.struck.is_empty());
}
