//! Taking over from objects that the Go operator v0.15 really wrote. Needs `NODEWRIGHT_CORPUS`.

use k8s_tests::{fixtures::read_objects, prelude::*};

use super::{
    go_operator::{assert_in_service, our_work},
    wait_skyhook_complete,
};

/// Creates the objects of a dump, which begins with the Skyhook that owns the others.
fn restore(cluster: &Cluster, objects: Vec<Value>) {
    let mut owner = Value::Null;
    for mut object in objects {
        let server_set = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "generation": null});
        json_patch::merge(&mut object["metadata"], &server_set);
        if let Some(uid) = object.pointer_mut("/metadata/ownerReferences/0/uid") {
            uid.clone_from(&owner);
        }
        let created = cluster.create(&object);
        if object["kind"] == "Skyhook" {
            owner = created["metadata"]["uid"].clone();
            cluster.patch_status(SKYHOOK, "tuning", json!({"status": object["status"]}));
        }
    }
}

fn dump(name: &str) -> Vec<Value> {
    read_objects(&corpus().join("takeover-v0.15").join(name))
}

#[test]
#[ignore = "needs NODEWRIGHT_CORPUS"]
fn the_settled_dump_runs_nothing() {
    let objects = dump("settled.yaml");
    let cluster = Cluster::start();
    restore(&cluster, objects);
    cluster.operator().webhooks().start();

    assert_eq!(wait_skyhook_complete(&cluster, "tuning")["completeNodes"], "4/4");
    cluster.wait_complete("tuning");
    cluster.assert_quiet();
    assert_eq!((cluster.kubelet().runs().len(), cluster.safety().most_cordoned), (0, 0));
    assert_in_service(&cluster);
}

#[test]
#[ignore = "needs NODEWRIGHT_CORPUS"]
fn the_mid_rollout_dump_finishes_with_one_reboot_for_each_unfinished_node() {
    let objects = dump("mid-rollout.yaml");
    let cluster = Cluster::start();
    let running = cluster.kubelet().hold(on().node("n2").stage("interrupt"));
    restore(&cluster, objects);
    cluster.operator().webhooks().start();
    cluster.wait_eq("the status of n2", || cluster.node_status("n2", "tuning"), "in_progress");
    cluster.settle();
    running.release();

    assert_eq!(wait_skyhook_complete(&cluster, "tuning")["completeNodes"], "4/4");
    assert!(our_work(&cluster, "n0").is_empty());
    assert_eq!(our_work(&cluster, "n2"), ["kernel post-interrupt"]);
    cluster.safety().assert_safe(1).assert_reboots(&["n0"], 0).assert_reboots(&["n1", "n2", "n3"], 1);
    assert_in_service(&cluster);
}
