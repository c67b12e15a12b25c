//! `plan`, held against what the operator then does.

use std::collections::BTreeMap;

use super::*;

#[track_caller]
fn plan(cluster: &Cluster, objects: &[&Value], flags: &str) -> Output {
    let file = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    run_with_input(&mut command(cluster, &format!("plan -f - {flags}")), &file)
}

/// What has happened to the cluster so far, counted as `plan` counts it.
#[derive(Debug, Default, PartialEq)]
struct Counts {
    /// By node, package and stage. An interrupt that packages share runs once, so those are counted apart.
    stages: BTreeMap<(String, String, String), usize>,
    drains: usize,
    reboots: usize,
    interrupts: usize,
    evictions: usize,
}

impl Counts {
    fn of(cluster: &Cluster) -> Self {
        let mut counts = Self::default();
        for run in cluster.kubelet().runs() {
            match run.stage.as_str() {
                "interrupt" => counts.interrupts += 1,
                _ => *counts.stages.entry((run.node, run.package, run.stage)).or_default() += 1,
            }
        }
        let safety = cluster.safety();
        counts.reboots = safety.reboots.values().sum();
        counts.drains = cordons(cluster).iter().map(Vec::len).sum();
        counts.evictions = cluster.audit().iter().filter(|it| it.resource == "pods/eviction" && it.code < 300).count();
        counts
    }

    fn add_plan(&mut self, plan: &Value) {
        let number = |field: &str| usize::try_from(plan[field].as_u64().unwrap()).unwrap();
        self.drains += number("drains");
        self.reboots += number("reboots");
        self.evictions += number("evictions");
        for (node, forecast) in plan["nodes"].as_object().unwrap() {
            self.interrupts += forecast["interrupts"].as_array().unwrap().len();
            for (package, stages) in forecast["stages"].as_object().unwrap() {
                let stages = stages.as_array().unwrap().iter().map(|stage| stage.as_str().unwrap());
                for stage in stages.filter(|stage| !matches!(*stage, "interrupt" | "uninstall-interrupt")) {
                    *self.stages.entry((node.clone(), package.clone(), stage.to_owned())).or_default() += 1;
                }
            }
        }
    }
}

/// The nodes that were cordoned, in groups: a new one starts whenever none was left cordoned.
fn cordons(cluster: &Cluster) -> Vec<Vec<String>> {
    let (mut groups, mut before) = (Vec::<Vec<_>>::new(), std::collections::BTreeSet::new());
    for cordoned in cluster.safety().cordoned {
        if before.is_empty() && !cordoned.is_empty() {
            groups.push(Vec::new());
        }
        groups.last_mut().into_iter().for_each(|group| group.extend(cordoned.difference(&before).cloned()));
        before = cordoned;
    }
    groups
}

/// Plans the objects, applies them, and requires the rollout to be as planned. Returns the plan of `os`.
#[track_caller]
fn apply_as_planned(cluster: &Cluster, objects: &[&Value]) -> Value {
    let plan = json_of(&plan(cluster, objects, "-o json").ok())["nodeWrights"][0].take();
    let mut expected = Counts::of(cluster);
    expected.add_plan(&plan);
    objects.iter().for_each(|object| drop(cluster.apply(object)));
    cluster.wait_complete("os");
    assert_eq!(Counts::of(cluster), expected);
    plan
}

#[test]
fn an_install_an_edit_an_upgrade_and_an_uninstall_cost_what_was_planned() {
    let cluster = Cluster::start();
    cluster.add_nodes(3);
    cluster.add_workload(Workload::new("web", "gpu-1"));
    cluster.add_workload(Workload::new("logs", "gpu-1").daemon_set());
    cluster.start_operator();
    let sysctl = json!({
        "version": "1.0.0", "image": "example.com/sysctl", "configMap": {"net.conf": "1", "notes": "a"},
        "configInterrupts": {"*.conf": {"type": "service", "services": ["systemd-sysctl"]}},
    });
    let mut os = rebooting(json!({"interruptionBudget": {"count": 2}, "packages": {"sysctl": sysctl}}));
    os["spec"]["packages"]["kernel"]["uninstall"] = json!({"enabled": true, "apply": false});
    let mut step = |package: &str, field: &str, value: Value| {
        os["spec"]["packages"][package][field] = value;
        let plan = apply_as_planned(&cluster, &[&os]);
        json!([
            plan["action"],
            plan["nodes"].as_object().unwrap().len(),
            plan["drains"],
            plan["reboots"],
            plan["evictions"]
        ])
    };

    assert_eq!(step("kernel", "version", json!("1.0.0")), json!(["create", 3, 3, 3, 1]));
    assert_eq!(step("kernel", "version", json!("1.0.0")), json!(["unchanged", 0, 0, 0, 0]));
    assert_eq!(step("sysctl", "configMap", json!({"net.conf": "1", "notes": "b"})), json!(["update", 3, 0, 0, 0]));
    assert_eq!(step("sysctl", "configMap", json!({"net.conf": "2", "notes": "b"})), json!(["update", 3, 3, 0, 0]));
    assert_eq!(step("kernel", "version", json!("1.1.0")), json!(["update", 3, 3, 3, 0]));
    assert_eq!(step("kernel", "uninstall", json!({"enabled": true, "apply": true})), json!(["update", 3, 3, 3, 0]));
}

#[test]
fn racks_go_in_the_waves_that_were_planned() {
    let cluster = Cluster::start();
    for index in 0..8 {
        cluster.add_node(GpuNode::new(&format!("gpu-{index}")).rack(&format!("rack-{}", index / 2)));
    }
    cluster.start_operator();
    let ramp = policy("ramp", json!({"default": {"budget": {"count": 2}, "strategy": {"exponential": {}}}}));
    let os = rebooting(json!({"deploymentPolicy": "ramp", "topologyKey": "nvidia.com/gpu.clique"}));
    assert_has(&plan(&cluster, &[&os, &ramp], "").ok(), &["Waves:     3, of 2, 4, 2 node(s)\n"]);
    let plan = apply_as_planned(&cluster, &[&ramp, &os]);
    let mut waves = cordons(&cluster);
    waves.iter_mut().for_each(|wave| wave.sort());
    assert_eq!(plan["waves"], json!(waves));
}

#[test]
fn a_plan_names_what_is_in_the_way_and_writes_nothing() {
    let cluster = Cluster::start();
    cluster.add_nodes(3);
    cluster.add_node(GpuNode::new("tainted").taint("team", "vision", "NoSchedule"));
    cluster.add_workload(Workload::new("train", "gpu-0").label("app", "train"));
    cluster.add_workload(Workload::new("notebook", "gpu-1").unmanaged());
    cluster.add_workload(Workload::new("db", "gpu-2").label("app", "db"));
    add_exhausted_budget(&cluster, "db");
    let os = rebooting(json!({"podNonInterruptLabels": {"matchLabels": {"app": "train"}}}));
    let expected = "\
NodeWright os (new)
  Nodes:     3 of 4 would change: gpu-0, gpu-1, gpu-2
  Stages:    kernel on 3 node(s): apply, config, interrupt, post-interrupt
  Preflight: on 3 node(s), before they are drained
  Drains:    3, evicting 1 pod(s)
  Reboots:   3
  Waves:     3, of 1 (x3) node(s)
  Blocking:  default/train on gpu-0: it is protected
             default/notebook on gpu-1: no controller would create it again
             default/db on gpu-2: PodDisruptionBudget db allows no eviction now
  Left out:  tainted: the taint team=vision:NoSchedule is not tolerated

In all: 3 node(s) would change, with 3 drain(s), 1 eviction(s) and 3 reboot(s).
At the peak, 1 node(s) would be drained at once.
This was a dry run: nothing was written.
";
    let planner = "--as system:serviceaccount:default:planner --as-group system:masters";
    assert_eq!(plan(&cluster, &[&os], planner).ok(), expected);
    assert_eq!(plan(&cluster, &[&skyhook("os", os["spec"].clone())], planner).ok(), expected);
    assert_eq!(cluster.audit().iter().filter(|call| call.is_write() && call.user.ends_with("planner")).count(), 0);
    assert!(cluster.list(NODEWRIGHT).is_empty());
}

#[test]
fn a_failed_node_is_foreseen_to_hold_the_rollout_until_the_edit_mends_it() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    cluster.kubelet().fail(on().version("1.0.0").stage("apply"), 1, "broken");
    let mut os = rebooting(json!({}));
    cluster.apply(&os);
    let agent = json!({"name": "AGENT_IMAGE", "value": "example.com/agent:2.0.0"});
    add_deployment(&cluster, NAMESPACE, "example.com/nodewright:v0.23.0", json!([agent]));
    cluster.operator().env("AGENT_IMAGE", "example.com/agent:2.0.0").env("JOB_BACKOFF_LIMIT", "0").start();
    cluster.wait_status("os", "erroring");
    assert_has(&plan(&cluster, &[&os], "").ok(), &["none of 2 would change", "gpu-0: kernel apply failed 1 time(s)"]);

    os["spec"]["packages"]["kernel"]["version"] = "1.0.1".into();
    let plan = apply_as_planned(&cluster, &[&os]);
    assert_eq!(json!([plan["drains"], plan["reboots"], plan["unfinished"]]), json!([1, 2, {}]));
}

#[test]
fn what_the_cluster_would_refuse_or_ignore_is_not_planned() {
    let cluster = Cluster::start();
    cluster.add_node(finished("a"));
    let mut os = os();
    os["spec"]["packages"]["kernel"]["uninstall"] = json!({"enabled": true, "apply": false});
    cluster.apply(&os);
    let refusal = |object: &Value| plan(&cluster, &[object], "").failed();
    assert_has(
        &refusal(&nodewright("os", json!({}))),
        &["item 1: NodeWright \"os\": error:", "before removing from spec"],
    );
    assert_has(&refusal(&nodewright("new", json!({"deploymentPolicy": "absent"}))), &["\"absent\" not found"]);
    assert_has(&refusal(&nodewright("new", json!({"prority": 1}))), &["spec.prority: unknown field"]);
    assert_has(&refusal(&skyhook("os", json!({}))), &["would have no effect"]);
}

#[test]
fn a_config_edit_is_seen_on_nodes_that_the_go_operator_finished() {
    let cluster = Cluster::start();
    cluster.add_node(finished("a").annotation(&key("version_os"), "v0.21.0"));
    cluster.apply(&json!({
        "apiVersion": "v1", "kind": "ConfigMap", "data": {"grub": "old"},
        "metadata": {"name": "os-kernel-1.0.0", "namespace": NAMESPACE, "labels": {key("name"): "os"}},
    }));
    let mut os = os();
    os["spec"]["packages"]["kernel"]["configInterrupts"] = json!({"grub": {"type": "reboot"}});
    os["spec"]["packages"]["kernel"]["configMap"] = json!({"grub": "old"});
    cluster.apply(&os);
    assert_has(&plan(&cluster, &[&os], "").ok(), &["none of 1 would change"]);

    os["spec"]["packages"]["kernel"]["configMap"] = json!({"grub": "new"});
    let output = plan(&cluster, &[&os], "");
    assert_has(&output.stderr, &["the Go operator"]);
    assert_has(&output.ok(), &["kernel on 1 node(s): config, interrupt, post-interrupt\n", "Reboots:   1\n"]);
}

#[test]
fn two_node_wrights_with_a_deadline_cost_in_all_what_was_planned() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    cluster.add_workload(Workload::new("train", "gpu-1").label("app", "train"));
    let os = rebooting(json!({
        "podNonInterruptLabels": {"matchLabels": {"app": "train"}}, "shareInterrupts": true,
        "busyNodes": {"queue": "100%", "evictAfter": "5s"}, "interruptionBudget": {"count": 2},
    }));
    let storage = nodewright("storage", os["spec"].clone());
    let words = [
        "Queue:     1 busy node(s)",
        "Deadline:  from 2",
        "Drains:    2, 2 of them in another NodeWright's outage\n",
        "Reboots:   0, and 2 shared with another NodeWright\n",
        "In all: 2 node(s) would change, with 2 drain(s), 1 eviction(s) and 2 reboot(s).\n",
    ];
    assert_has(&plan(&cluster, &[&os, &storage], "").ok(), &words);

    cluster.apply(&os);
    cluster.apply(&storage);
    cluster.start_operator();
    cluster.wait_complete("os");
    cluster.wait_complete("storage");
    let counts = Counts::of(&cluster);
    assert_eq!((counts.drains, counts.evictions, counts.reboots), (2, 1, 2));
}

#[test]
fn a_plan_warns_of_what_matches_no_node_and_says_which_nodes_may_be_spared() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    let mut os = rebooting(json!({"topologyKey": "nvidia.com/gpu.cliqe"}));
    os["spec"]["packages"]["kernel"]["verify"] = json!({"checks": ["config"], "beforeInstall": true});
    let typo = nodewright("typo", json!({"nodeSelectors": {"matchLabels": {"gpu": "ture"}}}));
    let words = [
        "Spared:    kernel on up to 2 node(s)",
        "Reboots:   2\n",
        "Warning:   spec.topologyKey: no selected node has the label \"nvidia.com/gpu.cliqe\"",
        "Warning:   spec.nodeSelectors: no node matches\n",
    ];
    assert_has(&plan(&cluster, &[&os, &typo], "").ok(), &words);
}
