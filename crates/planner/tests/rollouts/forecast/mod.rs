//! The forecast that `plan` prints.

mod property;

use std::{collections::BTreeSet, sync::Arc};

use nodewright_types::{
    Stage::{Apply, Config, Interrupt, PostInterrupt},
    keys,
};
use serde_json::{Value, from_value, json};

use nodewright_planner::{
    Cache, Settings,
    budget::Share,
    forecast::{Forecast, Outlook, Total, forecast},
    observed::{NodeView, NodeWrightView, Workload},
};

/// A Friday.
const NOW: &str = "2027-01-01T12:00:00Z";

/// `n0`, `n1` and so on, in racks of two.
fn nodes(count: usize) -> Vec<NodeView> {
    let node = |index: usize| NodeView {
        name: format!("n{index}").into(),
        boot_id: "first".to_owned(),
        labels: [("rack", format!("r{}", index / 2))].into_iter().collect(),
        conditions: [("Ready", "True")].into_iter().collect(),
        ..NodeView::default()
    };
    (0..count).map(node).collect()
}

/// A world whose NodeWright `os` reboots for a kernel, with more fields in its spec.
fn world(settings: Settings, nodes: Vec<NodeView>, mut spec: Value) -> Cache {
    spec["packages"]["kernel"] = json!({"version": "1.0.0", "image": "example.com/k", "interrupt": {"type": "reboot"}});
    let mut world = Cache::new(Arc::new(settings));
    let metadata = json!({"name": "os", "uid": "1", "finalizers": [keys::FINALIZER]});
    world.observe_node_wright(from_value(json!({"metadata": metadata, "spec": spec})).unwrap());
    nodes.into_iter().for_each(|node| world.observe_node(node));
    world
}

fn run(world: Cache, workloads: Vec<Workload>) -> Forecast {
    outlook(world, workloads).node_wrights.remove("os").unwrap()
}

fn outlook(world: Cache, workloads: Vec<Workload>) -> Outlook {
    forecast(world, workloads, &[], NOW.parse().unwrap()).unwrap()
}

/// Adds a copy of `os` under another name.
fn add_copy(cache: &mut Cache, name: &str, edit: impl FnOnce(&mut NodeWrightView)) {
    let mut copy = NodeWrightView { name: name.into(), ..cache.world().rollout("os").unwrap().view.clone() };
    edit(&mut copy);
    cache.observe_node_wright(copy);
}

fn protecting(mut spec: Value) -> Value {
    spec["podNonInterruptLabels"] = json!({"matchLabels": {"app": "train"}});
    spec
}

fn job(node: &str) -> Workload {
    Workload { name: format!("train-{node}"), uid: node.to_owned(), ..pod("train", node, Some("Job")) }
}

fn wave_sizes(forecast: &Forecast) -> Vec<usize> {
    forecast.waves.iter().map(BTreeSet::len).collect()
}

fn pod(name: &str, node: &str, controller: Option<&str>) -> Workload {
    Workload {
        namespace: "team".to_owned(),
        name: name.to_owned(),
        uid: name.to_owned(),
        node: node.into(),
        labels: [("app", name)].into_iter().collect(),
        controller: controller.map(str::to_owned),
        ..Workload::default()
    }
}

#[test]
fn packages_that_share_an_interrupt_cost_one_drain_and_one_reboot() {
    let service =
        json!({"version": "1.0.0", "image": "example.com/s", "interrupt": {"type": "service", "services": ["a"]}});
    let spec = json!({"interruptionBudget": {"count": 2}, "packages": {"agent": service}});
    let pods = vec![pod("web", "n1", Some("ReplicaSet")), pod("logs", "n1", Some("DaemonSet"))];
    let forecast = run(world(Settings::default(), nodes(5), spec), pods);
    assert_eq!(
        (forecast.drains(), forecast.reboots(), forecast.interrupts().count(), forecast.evictions()),
        (5, 5, 5, 1)
    );
    assert_eq!(wave_sizes(&forecast), [2, 2, 1]);
    let stages = [Apply, Config, Interrupt, PostInterrupt];
    assert_eq!(forecast.stages(), [(("agent", &stages[..]), 5), (("kernel", &stages[..]), 5)].into());
    assert!(forecast.unfinished.is_empty());
}

#[test]
fn a_strategy_s_batches_grow_up_to_the_budget() {
    let mut world = world(Settings::default(), nodes(20), json!({"deploymentPolicy": "ramp"}));
    let spec = json!({"default": {"budget": {"count": 6}, "strategy": {"exponential": {}}}});
    world.world_mut().observe_policy(from_value(json!({"metadata": {"name": "ramp"}, "spec": spec})).unwrap());
    assert_eq!(wave_sizes(&run(world, Vec::new())), [1, 2, 4, 6, 6, 1]);
}

#[test]
fn racks_wait_for_the_window_the_soak_and_the_fleet_s_ceiling() {
    let spec = json!({
        "topologyKey": "rack", "interruptionBudget": {"count": 3}, "returnToService": {"soak": "10m"},
        "maintenanceWindows": [{"schedule": "0 2 * * SAT", "duration": "15m"}],
    });
    let settings = Settings { max_unavailable: Some(Share::Count(5)), ..Settings::default() };
    let forecast = run(world(settings, nodes(10), spec), Vec::new());
    assert_eq!(wave_sizes(&forecast), [4, 4, 2]);
    assert_eq!(forecast.window_opens, Some("2027-01-02T02:00:00Z".parse().unwrap()));
}

#[test]
fn blocking_pods_are_named_even_on_a_rack_mate_that_is_left_out() {
    let mut nodes = nodes(4);
    nodes[1].labels = nodes[1].labels.with([(keys::IGNORE, Some(keys::TRUE))]);
    let spec = json!({"topologyKey": "rack", "podNonInterruptLabels": {"matchLabels": {"app": "train"}}});
    let pods = vec![pod("train", "n1", Some("Job")), pod("spared", "n1", None), pod("notebook", "n2", None)];
    let forecast = run(world(Settings::default(), nodes, spec), pods);
    let blocking: Vec<_> = forecast.blocking_pods.iter().map(|it| (&*it.pod, it.reason)).collect();
    assert_eq!(blocking, [("team/train", "ProtectedPod"), ("team/notebook", "UnmanagedPod")]);
    assert_eq!((forecast.reboots(), forecast.evictions()), (3, 0));
    assert_eq!(forecast.unfinished, [("the node is ignored".to_owned(), vec!["n1".to_owned()])].into());
}

#[test]
fn a_condition_that_no_node_has_shows_as_a_rollout_that_stalls() {
    let spec = json!({"returnToService": {"conditions": [{"type": "GpuHealthy", "status": "True"}], "timeout": "1h"}});
    let forecast = run(world(Settings::default(), nodes(3), spec), Vec::new());
    assert_eq!(forecast.reboots(), 1);
    assert_eq!(forecast.unfinished["did not return to service in time"], ["n0"]);
    assert_eq!(forecast.unfinished.values().flatten().count(), 3);
}

#[test]
fn devices_are_taken_to_come_back_and_a_test_to_pass() {
    let spec = json!({"returnToService": {"devices": ["gpu.nvidia.com"], "test": {"image": "example.com/diag:1"}}});
    let forecast = run(world(Settings::default(), nodes(2), spec), Vec::new());
    assert_eq!(forecast.stages(), [(("kernel", &[Apply, Config, Interrupt, PostInterrupt][..]), 2)].into());
    assert!(forecast.unfinished.is_empty());
}

#[test]
fn node_wrights_on_a_node_share_its_drain_and_on_request_its_reboot() {
    for (shares, reboots) in [(false, 8), (true, 4)] {
        let spec = json!({"interruptionBudget": {"count": 2}, "shareInterrupts": shares});
        let mut cache = world(Settings::default(), nodes(4), spec);
        add_copy(&mut cache, "os-later", |_| {});
        let Outlook { node_wrights, total } = outlook(cache, vec![pod("web", "n3", Some("ReplicaSet"))]);
        assert_eq!(total, Total { nodes: 4, drains: 4, evictions: 1, reboots, peak: 2 });
        let later = &node_wrights["os-later"];
        assert_eq!((later.shared_drains, later.shared_interrupts, later.unfinished.len()), (4, 8 - reboots, 0));
        assert_eq!(later.stages(), [(("kernel", &[Apply, Config, Interrupt, PostInterrupt][..]), 4)].into());
    }
}

#[test]
fn the_budgets_of_node_wrights_on_different_nodes_add_up_to_the_peak() {
    let in_racks = |racks: [&str; 2]| json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": racks}]});
    let spec = json!({"interruptionBudget": {"count": 3}, "nodeSelectors": in_racks(["r0", "r1"])});
    let mut cache = world(Settings::default(), nodes(8), spec);
    add_copy(&mut cache, "other", |it| it.spec.node_selectors = from_value(in_racks(["r2", "r3"])).unwrap());
    assert_eq!(outlook(cache, Vec::new()).total, Total { nodes: 8, drains: 8, evictions: 0, reboots: 8, peak: 6 });
}

#[test]
fn a_pod_that_only_a_later_node_wright_protects_holds_up_the_earlier_one_too() {
    let mut cache = world(Settings::default(), nodes(3), protecting(json!({})));
    add_copy(&mut cache, "earlier", |it| it.spec.pod_non_interrupt_labels = Default::default());
    let earlier = &outlook(cache, vec![job("n2")]).node_wrights["earlier"];
    assert_eq!((earlier.evictions(), earlier.blocking_pods.len()), (0, 1));
}

#[test]
fn a_job_that_one_node_wright_waits_for_is_still_there_for_another_to_evict() {
    let mut nodes = nodes(6);
    nodes[4].labels = nodes[4].labels.with([("kernel", Some("yes"))]);
    let spec = protecting(json!({"topologyKey": "rack", "nodeSelectors": {"matchLabels": {"kernel": "yes"}}}));
    let mut cache = world(Settings::default(), nodes, spec);
    add_copy(&mut cache, "storage", |it| {
        (it.spec.node_selectors, it.spec.pod_non_interrupt_labels, it.spec.topology_key) = Default::default();
    });
    assert_eq!(outlook(cache, vec![job("n5")]).node_wrights["storage"].evictions(), 1);
}

#[test]
fn a_queue_cordons_every_busy_node_but_drains_within_the_budget() {
    let spec = protecting(json!({"interruptionBudget": {"count": 2}, "busyNodes": {"queue": "100%"}}));
    let jobs = (0..6).map(|index| job(&format!("n{index}"))).collect();
    let Outlook { node_wrights, total } = outlook(world(Settings::default(), nodes(6), spec), jobs);
    assert_eq!(total, Total { nodes: 6, drains: 6, evictions: 0, reboots: 6, peak: 2 });
    let os = &node_wrights["os"];
    assert_eq!((os.queued.len(), os.preflights.len(), os.blocking_pods.len()), (6, 6, 6));
}

#[test]
fn a_deadline_evicts_the_jobs_that_do_not_say_they_end_before_it() {
    let windows = json!([{"schedule": "0 * * * *", "duration": "30m"}]);
    for (notice, windows) in [(None, Value::Null), (Some("12h"), Value::Null), (Some("12h"), windows)] {
        let spec = json!({"busyNodes": {"evictAfter": "144h", "notice": notice}, "maintenanceWindows": windows});
        let ending = |node, time: &str| Workload { ends_by: time.parse().ok(), ..job(node) };
        let jobs = vec![job("n0"), ending("n1", "2027-01-03T00:00:00Z"), ending("n2", "2027-02-01T00:00:00Z")];
        let forecast = run(world(Settings::default(), nodes(4), protecting(spec)), jobs);
        assert_eq!(Vec::from_iter(forecast.nodes.values().map(|it| it.evictions)), [1, 0, 1, 0], "{forecast:#?}");
        assert_eq!((forecast.evicts_at, forecast.reboots()), ("2027-01-07T12:00:00Z".parse().ok(), 4));
    }
}

#[test]
fn a_check_before_the_install_is_named_and_is_not_counted_on() {
    let mut cache = world(Settings::default(), nodes(3), json!({"returnToService": {"soak": "2h"}}));
    let verify = json!({"checks": ["config"], "beforeInstall": true, "every": "1m"});
    add_copy(&mut cache, "os", |it| it.spec.packages.get_mut("kernel").unwrap().verify = from_value(verify).unwrap());
    let forecast = run(cache, Vec::new());
    assert_eq!((forecast.may_be_spared["kernel"].len(), forecast.reboots(), forecast.unfinished.len()), (3, 3, 0));
    assert_eq!(forecast.stages(), [(("kernel", &[Apply, Config, Interrupt, PostInterrupt][..]), 3)].into());
}
