//! The exact keys, fields, messages and pods that users' scripts and packages read.

use k8s_tests::api::items;

use super::*;

/// The field of each member of a list.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    items(list).iter().map(|member| text(&member[field])).collect()
}

/// `type: status, reason, message` for each condition of an object whose type starts so.
fn conditions(object: &Value, start: &str) -> Vec<String> {
    let all = items(&object["status"]["conditions"]).iter().filter(|it| text(&it["type"]).starts_with(start));
    let line = |it: &Value| ["status", "reason", "message"].map(|field| text(&it[field])).join(", ");
    let mut lines: Vec<_> = all.map(|it| format!("{}: {}", &text(&it["type"])[start.len()..], line(it))).collect();
    lines.sort();
    lines
}

/// Our keys in a map, without their prefix.
fn ours(map: &Value) -> Value {
    let pairs = map.as_object().into_iter().flatten();
    pairs.filter_map(|(name, value)| Some((name.strip_prefix(&key(""))?, value.clone()))).collect()
}

fn pod_for(cluster: &Cluster, stage: &str) -> Value {
    cluster.package_pods().into_iter().find(|pod| pod["metadata"]["labels"][key("stage")] == stage).unwrap()
}

#[test]
fn a_node_carries_its_state_status_and_conditions_under_the_known_keys() {
    let (cluster, _) = start(1);
    let digest = format!("sha256:{}", "a".repeat(64));
    let applying = cluster.kubelet().hold(on().stage("apply"));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"packages": {"kernel": {"containerSHA": digest}}}))));
    cluster.wait_hit(&applying, 1);
    let entry = |rest: &str| {
        let identity =
            format!(r#""name":"kernel","version":"1.0.0","image":"example.com/package","containerSHA":"{digest}""#);
        format!(r#"{{"kernel|1.0.0":{{{identity},{rest}}}}}"#)
    };
    let erroring = "Erroring: False, Not Erroring, No package is failing for os";

    let node = cluster.get(NODE, "gpu-0");
    let annotations = ours(&node["metadata"]["annotations"]);
    assert_eq!(annotations["nodeState_os"], entry(r#""stage":"apply","state":"in_progress","interruptPending":true"#));
    assert_eq!([&annotations["cordon_os"], &annotations["status_os"]], ["true", "in_progress"]);
    assert_eq!(ours(&node["metadata"]["labels"]), json!({"status": "in_progress", "status_os": "in_progress"}));
    assert_eq!(conditions(&node, &key("os/")), [erroring, "NotReady: True, Incomplete, NodeWright os Ready"]);

    applying.release();
    let version = cluster.wait_complete(OS)["metadata"]["annotations"][key("version")].take();
    let node = cluster.get(NODE, "gpu-0");
    let annotations = ours(&node["metadata"]["annotations"]);
    assert!(text(&annotations["bootstrappedAt"]).parse::<jiff::Timestamp>().is_ok(), "{annotations}");
    assert_eq!(
        with(annotations, json!({"bootstrappedAt": null, "record_os": null, "history_os": null})),
        json!({
            "nodeState_os": entry(r#""stage":"post-interrupt","state":"complete""#),
            "status_os": "complete",
            "version_os": version,
        })
    );
    assert_eq!(version, concat!("v", env!("CARGO_PKG_VERSION")));
    assert_eq!(
        ours(&node["metadata"]["labels"]),
        json!({"bootstrapped": "true", "status": "complete", "status_os": "complete"})
    );
    assert_eq!(conditions(&node, &key("os/")), [erroring, "NotReady: False, Complete, NodeWright os Ready"]);

    cluster.label(NODE, "gpu-0", &key("status_os"), Some("erroring"));
    cluster.wait_eq("the label", || cluster.node_label("gpu-0", "status_os"), "complete");
}

#[test]
fn a_status_counts_and_names_its_nodes_and_repeats_the_old_conditions_under_the_prefix() {
    let (cluster, _) = start(3);
    cluster.add_node(GpuNode::new("ignored").label(&key("ignore"), "true"));
    let slow = cluster.kubelet().hold(on().node("gpu-1"));
    let spec = json!({"interruptionBudget": {"count": 1}, "packages": {"tool": package("1.0.0")}});
    cluster.apply(&nodewright(OS, spec));
    cluster.wait_message("ApplyPackage", "gpu-1");
    cluster.wait_message("NodesIgnored", "ignored");

    let resource = cluster.get(NODEWRIGHT, OS);
    let progress = "1/4 nodes complete (gpu-0), 1 in progress (gpu-1), 1 blocked (ignored), 1 waiting (gpu-2)";
    let twice = [
        "ApplyPackage: True, ApplyPackage, Applying package [tool:1.0.0] to node [gpu-1]",
        "NodesIgnored: True, NodesIgnored, Node [ignored] has ignore label set. Skipping.",
        &format!("Ready: False, Progressing, {progress}"),
        "TaintNotTolerable: False, TaintNotTolerable, All nodes have tolerable taints.",
    ];
    let reconciling = "Reconciling: True, Progressing, The rollout is not finished.";
    assert_eq!(conditions(&resource, "")[..5], [twice[0], twice[1], twice[2], reconciling, twice[3]]);
    assert_eq!(conditions(&resource, &key(""))[..4], twice);
    assert!(conditions(&resource, &key(""))[4].starts_with("Transition: False, in_progress, "));

    let status = &resource["status"];
    assert!(items(&status["conditions"]).iter().all(|it| it["observedGeneration"] == 1), "{status}");
    assert_eq!(status["nodeState"]["gpu-1"], cluster.node_state("gpu-1", OS));
    assert_eq!(status["nodeBootIds"]["gpu-1"], cluster.get(NODE, "gpu-1")["status"]["nodeInfo"]["bootID"]);
    assert_eq!(Vec::from_iter(status["nodePriority"].as_object().unwrap().keys()), ["gpu-1"]);
    let checked = json!({"conditions": null, "nodeState": null, "nodeBootIds": null, "nodePriority": null});
    let compartment = json!({"matched": 4, "ceiling": 1, "inProgress": 1, "completed": 1, "progressPercent": 25});
    assert_eq!(
        with(status.clone(), checked),
        json!({
            "status": "in_progress", "observedGeneration": 1, "completeNodes": "1/4", "nodesInProgress": 1,
            "packageList": "tool:1.0.0", "nodeOrderOffset": 1, "compartmentStatuses": {"__default__": compartment},
            "nodeStatus": {"gpu-0": "complete", "gpu-1": "in_progress", "gpu-2": "waiting", "ignored": "blocked"},
        })
    );

    slow.release();
    cluster.delete(NODE, "ignored");
    cluster.wait_complete(OS);
    cluster.wait_event("State", "-> [complete]");
    cluster.annotate(NODEWRIGHT, OS, &key("pause"), Some("true"));
    let ready = &conditions(&cluster.wait_status(OS, "paused"), "Ready")[0];
    assert!(ready.starts_with(": True, Paused, 3/3 nodes complete (gpu-0, gpu-1, gpu-2)"), "{ready}");
}

#[test]
fn package_pods_have_the_labels_privileges_and_variables_that_packages_rely_on() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.operator().env("IMAGE_PULL_SECRET", "registry").start();
    let kernel = json!({
        "configMap": {"grub.conf": "a"}, "gracefulShutdown": "46s", "env": [{"name": "MODE", "value": "fast"}],
    });
    let tolerations = json!([{"key": "dedicated", "operator": "Exists"}]);
    let spec = json!({"additionalTolerations": tolerations, "packages": {"kernel": kernel}});
    cluster.apply(&nodewright(OS, one_at_a_time(spec)));
    let uid = cluster.wait_complete(OS)["metadata"]["uid"].take();

    for stage in ["apply", "interrupt", "post-interrupt"] {
        let pod = pod_for(&cluster, stage);
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let labels = json!({"name": OS, "package": "kernel-1.0.0", "stage": stage, "node": "gpu-0", "generation": "1"});
        assert_eq!(
            with(ours(&metadata["labels"]), json!({"run": null, "attempt": null})),
            with(labels, json!({"interrupt": (stage == "interrupt").then_some("True")}))
        );
        assert_eq!(
            metadata["annotations"][key("package")],
            format!(
                r#"{{"name":"kernel","version":"1.0.0","skyhook":"os","stage":"{stage}","image":"example.com/package"}}"#
            )
        );
        assert_eq!((&metadata["namespace"], &metadata["ownerReferences"][0]["uid"]), (&json!(NAMESPACE), &uid));
        assert_eq!([&spec["hostPID"], &spec["hostNetwork"]], [true; 2]);
        assert_eq!(each(&spec["imagePullSecrets"], "name"), ["registry"]);
        assert_eq!(spec["terminationGracePeriodSeconds"], if stage == "interrupt" { 30 } else { 46 });
        assert_eq!(
            each(&spec["tolerations"], "key").join(" "),
            "node.kubernetes.io/unschedulable nodewright.nvidia.com skyhook.nvidia.com dedicated \
             node.kubernetes.io/not-ready node.kubernetes.io/unreachable"
        );
        let root = json!({"name": "root-mount", "mountPath": "/root", "mountPropagation": "HostToContainer"});
        for container in items(&spec["initContainers"]).iter().chain(items(&spec["containers"])) {
            assert_eq!(container["securityContext"]["privileged"], true);
            assert_eq!(container["volumeMounts"][0], root);
        }
    }

    let pod = pod_for(&cluster, "apply");
    let (copier, agent) = (&pod["spec"]["initContainers"][0], &pod["spec"]["containers"][0]);
    assert_eq!(each(&pod["spec"]["initContainers"], "name"), ["kernel-init", "kernel-apply"]);
    assert_eq!([&copier["image"], &copier["imagePullPolicy"]], ["example.com/package:1.0.0", "Always"]);
    assert_eq!(
        each(&copier["volumeMounts"], "mountPath")[1..],
        [
            "node-metadata/labels.json",
            "node-metadata/annotations.json",
            "node-metadata/packages.json",
            "configmaps/grub.conf"
        ]
        .map(|file| format!("/skyhook-package/{file}"))
    );
    let folder = text(&copier["env"][0]["value"]);
    let run = folder.strip_prefix(&format!("/var/lib/skyhook/os/kernel-1.0.0-{}-", text(&uid))).unwrap();
    let variables = items(&agent["env"]).iter().map(|it| format!("{}={}", text(&it["name"]), text(&it["value"])));
    assert_eq!(
        Vec::from_iter(variables),
        [
            "MODE=fast",
            "SKYHOOK_LOG_DIR=/var/log/skyhook/os",
            "SKYHOOK_ROOT_DIR=/var/lib/skyhook/os",
            "COPY_RESOLV=false",
            &format!("SKYHOOK_RESOURCE_ID=os-{}-{run}_kernel_1.0.0", text(&uid)),
            "SKYHOOK_NODE_ORDER=0",
            "NODEWRIGHT_SKIP_CHECKS=",
        ]
    );
    let file = |name| serde_json::from_str::<Value>(text(&pod["metadata"]["annotations"][key(name)])).unwrap();
    assert_eq!(file("labels.json")["kubernetes.io/hostname"], "gpu-0");
    let listed = with(rebooting(json!({})), json!({"name": "kernel"}));
    assert_eq!(file("packages.json"), json!({"agentVersion": "1.0.0", "packages": {"kernel": listed}}));

    let interrupt = &pod_for(&cluster, "interrupt")["spec"]["containers"][0];
    assert_eq!(items(&interrupt["args"])[..3], ["interrupt", "/root", folder]);
    assert_eq!(interrupt["resources"], agent["resources"], "it fits wherever its package does");
}

#[test]
fn another_agent_gets_only_the_arguments_that_every_agent_knows() {
    let (cluster, _) = start(1);
    let tool = plain(json!({"agentImageOverride": "example.com/other-agent:7"}));
    cluster.apply(&nodewright(OS, json!({"packages": {"tool": tool}})));
    cluster.wait_complete(OS);

    let spec = pod_for(&cluster, "apply")["spec"].take();
    let folder = &spec["initContainers"][0]["env"][0]["value"];
    let agents = items(&spec["initContainers"])[1..].iter().chain(items(&spec["containers"]));
    assert_eq!(
        Vec::from_iter(agents.map(|it| json!([it["name"], it["image"], it["args"]]))),
        ["apply", "apply-check", "config", "config-check"].map(|mode| {
            json!([format!("tool-{}", mode.replace('-', "")), "example.com/other-agent:7", [mode, "/root", folder]])
        })
    );
}

#[test]
fn the_longest_names_roll_out_on_nodes_whose_names_differ_only_at_the_end() {
    let (cluster, _) = start(0);
    let stem = ["a".repeat(62), "b".repeat(62), "c".repeat(62), "d".repeat(62)].join(".");
    let nodes = ["0", "1"]
        .map(|end| cluster.add_node(GpuNode::new(&format!("{stem}-{end}")).label("kubernetes.io/hostname", end)));
    let (resource, name) = (format!("{}.r", "r".repeat(48)), "p".repeat(43));
    let long = rebooting(json!({"version": format!("1.0.0-RC.{}", "x".repeat(91)), "configMap": {"a": "1"}}));
    cluster.apply(&nodewright(&resource, json!({"packages": {&name: long}})));
    cluster.wait_complete(&resource);
    assert_eq!(cluster.package_pods().len(), 8, "a preflight, two stages and a reboot for each node");
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}
