use super::*;

const LEASE_NAME: &str = "3c22c1ae.nvidia.com";

fn has_led(operator: &Operator) -> bool {
    operator.log().contains(r#""message":"leading""#)
}

fn holder(cluster: &Cluster) -> Value {
    cluster.get(LEASE, LEASE_NAME)["spec"]["holderIdentity"].clone()
}

#[track_caller]
fn start_leader(cluster: &Cluster) -> Operator {
    let operator = cluster.operator().leader_election().start();
    cluster.wait("a leader", || has_led(&operator));
    operator
}

/// Waits until each replica leads or stands by, and removes the one leader.
#[track_caller]
fn take_leader(cluster: &Cluster, replicas: &mut Vec<Operator>) -> Operator {
    cluster.wait("the election", || {
        replicas.iter().any(has_led) && replicas.iter().all(|it| has_led(it) || it.log().contains("standing by"))
    });
    assert_eq!(replicas.iter().filter(|it| has_led(it)).count(), 1);
    replicas.remove(replicas.iter().position(has_led).unwrap())
}

#[test]
fn one_of_several_racing_replicas_wins_each_time_the_lease_is_free() {
    let cluster = Cluster::start();
    let mut replicas: Vec<_> = (0..4).map(|_| cluster.operator().leader_election().spawn()).collect();
    while !replicas.is_empty() {
        assert!(take_leader(&cluster, &mut replicas).terminate().success());
    }
    let mut holders: Vec<_> = cluster
        .history(LEASE)
        .into_iter()
        .filter(|it| it.name.ends_with(LEASE_NAME))
        .flat_map(|it| it.object)
        .collect();
    holders.dedup_by_key(|lease| lease["spec"]["holderIdentity"].clone());
    let held: Vec<_> = holders.iter().map(|lease| lease["spec"]["holderIdentity"].is_string()).collect();
    assert_eq!(held, [true, false].repeat(4), "each leader releases before the next one takes over");
}

#[test]
fn a_standby_only_reads_the_lease_until_the_go_operators_claim_runs_out() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.apply(&rebooting("os"));
    // By its own clock this claim ran out long ago.
    let spec =
        json!({"holderIdentity": "go", "leaseDurationSeconds": 3600, "renewTime": "2001-01-01T00:00:00.000000Z"});
    cluster.apply(
        &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE_NAME}, "spec": spec}),
    );
    cluster.operator().leader_election().start();
    let calls = || cluster.audit().into_iter().filter(Call::is_by_operator).collect::<Vec<_>>();
    cluster.wait("two looks at the lease", || calls().len() >= 2);
    assert!(calls().iter().all(|call| call.verb == "get" && call.resource == "leases"), "{:?}", calls());

    cluster.patch(LEASE, LEASE_NAME, json!({"spec": {"leaseDurationSeconds": 1}}));
    cluster.wait_complete("os");
}

#[test]
fn a_leader_that_was_frozen_past_its_lease_exits_without_a_write() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(2);
    let frozen = start_leader(&cluster);
    cluster.apply(&nodewright("warm", json!({"packages": {"tools": package("1.0.0")}})));
    cluster.wait_complete("warm");
    cluster.settle();
    frozen.freeze();
    // Its watches fill up with work that it would be eager to do.
    cluster.apply(&rebooting("os"));
    let successor = start_leader(&cluster);
    cluster.wait_complete("os");
    cluster.settle();
    assert!(successor.terminate().success());
    let writes = || cluster.audit().iter().filter(|call| call.is_by_operator() && call.is_write()).count();
    let before = writes();

    frozen.thaw();
    assert_eq!(frozen.wait_exit().code(), Some(1));
    assert_says(&frozen.log(), "lost the lease");
    cluster.settle();
    assert_eq!(writes(), before);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}

#[test]
fn a_leader_keeps_a_deleted_lease_and_gives_up_one_that_was_taken() {
    let cluster = Cluster::start();
    let leader = start_leader(&cluster);
    let identity = holder(&cluster);
    cluster.delete(LEASE, LEASE_NAME);
    cluster.wait("the lease to be made again", || cluster.find(LEASE, LEASE_NAME).is_some());
    assert_eq!(holder(&cluster), identity);

    cluster.patch(LEASE, LEASE_NAME, json!({"spec": {"holderIdentity": "rival"}}));
    assert_eq!(leader.wait_exit().code(), Some(1));
    assert_says(&leader.log(), "rival holds it");
    assert_eq!(holder(&cluster), "rival");
}

#[test]
fn a_leader_that_cannot_renew_exits() {
    let cluster = Cluster::start();
    let leader = start_leader(&cluster);
    cluster.allow_forbidden();
    cluster.delete(
        Kind::namespaced("rbac.authorization.k8s.io/v1", "rolebindings"),
        "nodewright-leader-election-rolebinding",
    );
    assert_eq!(leader.wait_exit().code(), Some(1));
    assert_says(&leader.log(), "not renewed within 10s");
}
