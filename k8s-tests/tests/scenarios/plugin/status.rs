//! `status`, and the commands that start work again, against the running operator.

use super::*;

fn board(cluster: &Cluster) -> Value {
    json_of(&plugin(cluster, "status os -o json").ok())["nodeWrights"][0].take()
}

#[test]
fn status_shows_compartments_and_what_each_node_in_flight_does() {
    let cluster = Cluster::start();
    assert_eq!(plugin(&cluster, "status").ok(), "No NodeWrights found\n");
    assert_has(&plugin(&cluster, "status os").failed(), &["no NodeWright \"os\""]);
    for (node, rack) in [("a", "canary"), ("b", "main"), ("c", "main"), ("d", "main")] {
        cluster.add_node(GpuNode::new(node).rack(rack));
    }
    let selector = json!({"matchLabels": {"nvidia.com/gpu.clique": "canary"}});
    cluster.apply(&policy(
        "two",
        json!({
            "default": {"budget": {"count": 2}, "strategy": {"fixed": {"initialBatch": 2}}},
            "compartments": [{"name": "canary", "selector": selector, "budget": {"count": 1}}],
        }),
    ));
    cluster.kubelet().hold(on().node("b").stage("config"));
    cluster.kubelet().fail(on().node("c").stage("apply"), 1, "disk\u{1b}[2J full");
    cluster.apply(&rebooting(json!({"deploymentPolicy": "two"})));
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    let nodes = json!({"complete": 1, "in_progress": 1, "erroring": 1, "waiting": 1});
    cluster.wait_eq("the nodes to get that far", || board(&cluster)["nodes"].take(), nodes);
    cluster.wait_eq("b's config", || board(&cluster)["inFlight"][1]["reasons"][0]["summary"].take(), "kernel config");

    let output = plugin(&cluster, "status").ok();
    assert_inert(&output);
    let is_age = |word: &&str| word.starts_with(|it: char| it.is_ascii_digit()) && word.ends_with('s');
    let words = |line: &str| {
        line.split_whitespace().map(|it| if is_age(&it) { "AGE" } else { it }).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        output.lines().map(words).collect::<Vec<_>>(),
        [
            "os 1/4 in_progress",
            "__default__ 0/3 budget 2, batch 1",
            "canary 1/1 budget 1",
            r"c AGE kernel apply failed 1 time(s) and was given up: kernel-apply exited with code 1: disk\u{1b}[2J full",
            "b AGE kernel config",
            "d waits: compartment __default__ has yet to finish its current batch",
        ]
    );
}

#[test]
fn a_watch_logs_each_change_and_ends_with_the_rollout_as_does_wait() {
    let cluster = Cluster::start();
    cluster.add_node(GpuNode::new("a").taint("nodewright.nvidia.com", "runtime-required", "NoSchedule"));
    let down = cluster.kubelet().hold_reboot(on());
    cluster.apply(&rebooting(json!({"runtimeRequired": true})));
    let watch = cluster.spawn(command(&cluster, "status --watch --until-complete"));
    let gate = cluster.spawn(command(&cluster, "wait os"));
    watch.wait_until(|| watch.log().contains("os waits: the operator has not taken this NodeWright up"));
    cluster.start_operator();
    watch.wait_until(|| watch.log().contains("os on a: reboot"));
    assert_eq!(gate.exit_status(), None);

    down.release();
    assert!(gate.wait_exit().success(), "{}", gate.log());
    assert_eq!(cluster.taints("a"), [""; 0]);
    assert!(watch.wait_exit().success(), "{}", watch.log());
    let log = watch.log();
    assert_inert(&log);
    assert!(log.ends_with("Z os: complete, 1/1 nodes complete\n"), "{log}");
    assert_eq!(log.matches("os on a: reboot").count(), 1, "{log}");
}

#[test]
fn the_operator_runs_again_just_what_was_reset_and_taints_nothing() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(2);
    cluster.apply(&rebooting(json!({"runtimeRequired": true, "autoTaintNewNodes": true})));
    cluster.start_operator();
    cluster.wait_complete("os");
    let taints = || {
        let versions = cluster.history(NODE).into_iter().filter_map(|change| change.object);
        versions.filter(|node| node["spec"]["taints"].to_string().contains("runtime-required")).count()
    };
    let taints_before = taints();
    let after = |arguments: &str, expected: [usize; 2]| {
        plugin(&cluster, arguments).ok();
        let runs = || [0, 1].map(|index| cluster.kubelet().stages(&nodes[index], "kernel").len());
        cluster.wait_eq("the stages to run", runs, expected);
        plugin(&cluster, "wait os").ok();
        assert_eq!(runs(), expected);
    };
    after("node reset gpu-1 --nodewright os -y", [4, 8]);
    after("package rerun kernel --nodewright os --node gpu-0 --stage post-interrupt -y", [5, 8]);
    after("reset os -y", [9, 12]);
    assert_eq!(taints(), taints_before);
}

#[test]
fn status_and_why_put_first_the_job_or_the_dead_node_that_holds_a_rack() {
    let cluster = Cluster::start();
    for (node, rack) in ["a0", "a1", "a2", "b0", "b1", "b2"].map(|node| (node, &node[..1])) {
        cluster.add_node(GpuNode::new(node).rack(&format!("rack-{rack}")));
    }
    // The younger job goes first, and in a tie the older rack.
    cluster.add_workload(Workload::new("bert", "b0").label("app", "train"));
    cluster.add_workload(Workload::new("llama", "a2").label("app", "train"));
    cluster.apply(&rebooting(json!({
        "topologyKey": "nvidia.com/gpu.clique", "interruptionBudget": {"count": 1},
        "podNonInterruptLabels": {"matchLabels": {"app": "train"}},
    })));
    cluster.start_operator();
    let wait_for_lines = |lines: &[&str]| {
        k8s_tests::wait::until("the status", || {
            let output = plugin(&cluster, "status").ok();
            let is_age = |word: &&str| word.starts_with(|it: char| it.is_ascii_digit()) && word.ends_with('s');
            let words = |line: &str| Vec::from_iter(line.split_whitespace().filter(|it| !is_age(it))).join(" ");
            if output.lines().skip(1).map(words).take(lines.len()).eq(lines.iter().copied()) {
                Ok(())
            } else {
                Err(output)
            }
        });
    };
    let budget = "__default__ 0/2 budget 1 domain(s)";
    wait_for_lines(&[
        budget,
        "a2 (rack-a) waiting for a protected pod to end: default/llama",
        "a0 and 1 more (rack-a) waiting for a protected pod in its domain to end: default/llama on a2",
        "3 nodes wait: compartment __default__ has no free slot (its budget is 1), counted in domains of nvidia.com/gpu.clique",
        "rack-b runs protected pods: default/bert",
    ]);

    cluster.kubelet().hold_reboot(on().node("a2"));
    cluster.delete(POD, "default/llama");
    wait_for_lines(&[budget, "a2 (rack-a) reboot", "a0 and 1 more (rack-a) done, and waiting for its domain: a2"]);
    assert_has(&plugin(&cluster, "why a2").ok(), &["Node a2:\n  - not Ready", "  - cordoned for NodeWright os (for "]);
}
