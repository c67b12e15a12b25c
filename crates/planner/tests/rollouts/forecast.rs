//! The forecast that `plan` prints.

use std::{collections::BTreeSet, sync::Arc};

use nodewright_types::{
    Stage::{Apply, Config, Interrupt, PostInterrupt},
    keys,
};
use serde_json::{Value, from_value, json};

use nodewright_planner::{
    Cache, Settings,
    budget::Share,
    forecast::{Forecast, forecast},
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
    forecast(world, workloads, &[], NOW.parse().unwrap()).unwrap().remove("os").unwrap()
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
fn each_node_wright_on_a_node_reboots_it_in_its_turn() {
    let mut world = world(Settings::default(), nodes(2), json!({}));
    let later = world.world().rollouts()[0].view.clone();
    world.observe_node_wright(NodeWrightView { name: "os-later".into(), ..later });
    let forecasts = forecast(world, Vec::new(), &[], NOW.parse().unwrap()).unwrap();
    assert_eq!(forecasts.values().map(|it| (it.reboots(), it.unfinished.len())).collect::<Vec<_>>(), [(2, 0), (2, 0)]);
}

#[test]
fn a_pod_that_only_a_later_node_wright_protects_holds_up_the_earlier_one_too() {
    let spec = json!({"podNonInterruptLabels": {"matchLabels": {"app": "train"}}});
    let mut cache = world(Settings::default(), nodes(3), spec);
    let mut earlier = NodeWrightView { name: "earlier".into(), ..cache.world().rollouts()[0].view.clone() };
    earlier.spec.pod_non_interrupt_labels = Default::default();
    cache.observe_node_wright(earlier);
    let forecasts = forecast(cache, vec![pod("train", "n2", Some("Job"))], &[], NOW.parse().unwrap()).unwrap();
    assert_eq!((forecasts["earlier"].evictions(), forecasts["earlier"].blocking_pods.len()), (0, 1));
}
