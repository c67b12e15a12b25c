use std::collections::BTreeSet;

use super::*;

const OPTIONAL: &str = "metrics.addServiceAccountBinding=true,metrics.serviceMonitor.enabled=true,\
    metrics.prometheusRule.enabled=true,metrics.dashboard.enabled=true,rbac.createSkyhookViewerRole=true,\
    rbac.createSkyhookEditorRole=true,rbac.createNodeWrightViewerRole=true,\
    rbac.createNodeWrightEditorRole=true";

#[test]
fn the_chart_passes_helm_lint() {
    helm(&["lint", "--strict", "--namespace", NAMESPACE], &[OPTIONAL]).ok();
}

#[test]
fn the_packaged_chart_renders_the_same_as_its_folder() {
    let dir = k8s_tests::process::scratch();
    run(isolated(tool("helm")).arg("package").arg(repo("charts/nodewright")).current_dir(dir.path())).ok();
    let archive = dir.path().join(concat!("nodewright-", env!("CARGO_PKG_VERSION"), ".tgz"));
    let values = [IMAGES[0], IMAGES[1], OPTIONAL].join(",");
    let packaged =
        run(isolated(tool("helm")).args(["template", "main", "-n", NAMESPACE, "--set", &values]).arg(archive));
    assert!(packaged.ok() == template(&[OPTIONAL]).ok());
}

#[test]
fn names_and_the_selector_are_those_of_the_go_operators_chart() {
    let chart = Rendered::chart(&["fullnameOverride=skyhook-operator"]);
    let selector = json!({"control-plane": "controller-manager", "app.kubernetes.io/name": "nodewright",
        "app.kubernetes.io/instance": "main"});
    assert_eq!(
        chart.get("Deployment", "skyhook-operator-controller-manager")["spec"]["selector"]["matchLabels"],
        selector
    );
    for (kind, binding, role) in [
        ("ClusterRoleBinding", "manager-rolebinding", "manager-role"),
        ("RoleBinding", "manager-namespaced-rolebinding", "manager-role"),
        ("RoleBinding", "leader-election-rolebinding", "leader-election-role"),
    ] {
        let binding = chart.get(kind, &format!("skyhook-operator-{binding}"));
        assert_eq!(binding["roleRef"]["name"], format!("skyhook-operator-{role}"));
    }
    for (kind, suffix) in [
        ("Service", "webhook-service"),
        ("Service", "controller-manager-metrics-service"),
        ("PodDisruptionBudget", "controller-manager-pdb"),
        ("NetworkPolicy", "controller-manager-allow-all"),
        ("LimitRange", "default-limits"),
        ("ClusterRole", "metrics-reader"),
        ("ValidatingWebhookConfiguration", "validating-webhook"),
        ("MutatingWebhookConfiguration", "mutating-webhook"),
    ] {
        chart.get(kind, &format!("skyhook-operator-{suffix}"));
    }
    assert_eq!(chart.env("RUNTIME_REQUIRED_TAINT"), Some("nodewright.nvidia.com=runtime-required:NoSchedule"));
}

#[test]
fn every_name_follows_the_fullname_and_stays_valid_and_distinct() {
    for fullname in ["nodewright", "skyhook-operator", &"long-".repeat(14)[..69]] {
        let chart = Rendered::chart(&[OPTIONAL, &format!("fullnameOverride={fullname}")]);
        let names: BTreeSet<_> = chart.0.iter().map(|object| (text(&object["kind"]), name_of(object))).collect();
        assert_eq!(names.len(), chart.0.len(), "two objects share a name under {fullname}");
        let fixed = ["skyhook-viewer-role", "skyhook-editor-role", "nodewright-viewer-role", "nodewright-editor-role"];
        for (kind, name) in names.into_iter().filter(|it| it.0 != "CustomResourceDefinition" && !fixed.contains(&it.1))
        {
            assert!(name.starts_with(&fullname[..10]) && name.len() <= 63, "{kind} {name}");
        }
    }
}

#[test]
fn one_value_names_the_service_and_one_the_secret_everywhere() {
    Rendered::chart(&[]).assert_wired(NAMESPACE, "webhook-cert");
    let chart = Rendered::chart(&["fullnameOverride=fleet", "webhook.serviceName=admit", "webhook.secretName=tls"]);
    chart.assert_wired(NAMESPACE, "tls");
    assert_eq!((chart.env("WEBHOOK_SERVICE_NAME"), chart.env("WEBHOOK_SECRET_NAME")), (Some("admit"), Some("tls")));
    assert!(items(&container(chart.get("Job", "fleet-cleanup"))["args"]).contains(&json!("--secret=tls")));
}

#[test]
fn all_four_crds_are_kept_and_none_depends_on_the_operator() {
    let chart = Rendered::chart(&[]);
    assert_eq!(chart.all("CustomResourceDefinition").count(), 4);
    for source in k8s_tests::fixtures::read_objects(&repo("config/crd/bases")) {
        let crd = chart.get("CustomResourceDefinition", name_of(&source));
        assert_eq!(crd["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");
        assert!(crd["spec"] == source["spec"], "the chart changes {}", name_of(crd));
        assert!(crd["spec"]["conversion"]["webhook"].is_null());
    }
}

#[test]
fn hooks_run_the_operators_image_of_the_charts_version_and_join_no_service() {
    let chart = Rendered::chart(&[]);
    let image = concat!("example.com/nodewright/operator:v", env!("CARGO_PKG_VERSION"));
    assert_eq!(container(chart.deployment())["image"], image);
    assert_eq!(chart.env("AGENT_IMAGE"), Some(concat!("example.com/nodewright/agent:v", env!("CARGO_PKG_VERSION"))));
    assert_eq!(chart.all("Job").count(), 2);
    for job in chart.all("Job") {
        assert_eq!((&container(job)["image"], &container(job)["command"]), (&json!(image), &json!(["/manager"])));
        assert!(!items(&container(job)["args"]).contains(&json!("--delete-resources")));
        assert!(job["spec"]["template"]["metadata"]["labels"]["control-plane"].is_null());
    }
}

#[test]
fn hooks_run_on_rollback_and_the_network_policy_covers_them_unless_it_is_turned_off() {
    let chart = Rendered::chart(&[]);
    let events = &chart.get("Job", "nodewright-selector-migration")["metadata"]["annotations"]["helm.sh/hook"];
    assert_eq!(events, "pre-upgrade,pre-rollback");
    let policy = chart.get("NetworkPolicy", "nodewright-controller-manager-allow-all");
    for workload in chart.all("Job").chain([chart.deployment()]) {
        for (key, value) in policy["spec"]["podSelector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(&workload["spec"]["template"]["metadata"]["labels"][key], value, "{}", name_of(workload));
        }
    }
    assert_eq!(Rendered::chart(&["networkPolicy.enabled=false"]).all("NetworkPolicy").count(), 0);
}

#[test]
fn the_operator_and_its_hooks_tolerate_its_own_cordon_and_taint() {
    let tolerated = |workload: &Value| -> Vec<String> {
        let tolerations = items(&workload["spec"]["template"]["spec"]["tolerations"]);
        assert!(tolerations.iter().all(|it| it["operator"] == "Exists" && it["effect"].is_null()));
        tolerations.iter().map(|it| text(&it["key"]).to_owned()).collect()
    };
    let chart = Rendered::chart(&["controllerManager.manager.env.runtimeRequiredTaint=new=yes:NoExecute"]);
    for workload in chart.all("Job").chain([chart.deployment()]) {
        assert_eq!(tolerated(workload), ["new", "skyhook.nvidia.com", "node.kubernetes.io/unschedulable"]);
    }
    let chart = Rendered::chart(&["controllerManager.tolerateCordon=false"]);
    assert_eq!(tolerated(chart.deployment()), ["nodewright.nvidia.com", "skyhook.nvidia.com"]);
}

#[test]
fn holds_protection_and_priority_reach_the_operator() {
    let chart = Rendered::chart(&[
        "holdNodes.labels={example.com/repair,state=busy}",
        r"protectedPods=tier in (a\,b)\,!spot",
        "packagePriorityClassName=system-node-critical",
    ]);
    let holds = "annotation:quarantineHealthEvent,label:example.com/repair,label:state=busy";
    assert_eq!(chart.env("HOLD_NODES"), Some(holds));
    assert_eq!(chart.env("PROTECTED_PODS"), Some("tier in (a,b),!spot"));
    assert_eq!(chart.env("PACKAGE_PRIORITY_CLASS"), Some("system-node-critical"));
    assert_eq!(Rendered::chart(&["holdNodes.labels=null,holdNodes.annotations=null"]).env("HOLD_NODES"), Some(""));
    assert_eq!(Rendered::chart(&["holdNodes=null"]).env("HOLD_NODES"), None);
}

#[test]
fn on_the_host_network_an_old_pod_makes_way_for_the_new_one() {
    let chart = Rendered::chart(&["useHostNetwork=true"]);
    assert_eq!(chart.deployment()["spec"]["strategy"]["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));
}

#[test]
fn the_limit_range_the_budget_and_the_webhooks_can_be_turned_off() {
    for off in ["limitRange=null", "limitRange=false"] {
        let chart =
            Rendered::chart(&[off, "webhook.enable=false", "controllerManager.podDisruptionBudget.minAvailable=0"]);
        assert_eq!(chart.all("LimitRange").chain(chart.all("PodDisruptionBudget")).count(), 0);
        assert!(chart.webhook_configurations().is_empty());
        assert_eq!(chart.env("ENABLE_WEBHOOKS"), Some("false"));
        assert!(chart.all("Job").all(|job| container(job)["resources"]["limits"]["memory"].is_string()));
    }
}

#[test]
fn a_values_file_for_the_go_operators_chart_works() {
    let dir = k8s_tests::process::scratch();
    let file = dir.path().join("values.yaml");
    let digest = format!("sha256:{}", "0".repeat(64));
    let toleration = json!({"key": "dedicated", "operator": "Exists"});
    let values = json!({
        "estimatedNodeCount": 4096, "maxUnavailable": 4, "imagePullSecret": "pull",
        "webhook": {"removalImage": "example.com/kubectl"},
        "controllerManager": {
            "kubeRbacProxy": {"args": []}, "selectors": {"pool": "system"}, "tolerations": [toleration],
            "manager": {
                "agent": {"digest": digest},
                "env": {"pauseImage": "example.com/pause:1", "jobBackoffLimit": 0, "metricsPort": ":8080"},
            },
        },
    });
    std::fs::write(&file, format!("\u{feff}{}", serde_saphyr::to_string(&values).unwrap().replace('\n', "\r\n")))
        .unwrap();
    let agent = "controllerManager.manager.agent.repository=ghcr.io/nvidia/nodewright/agent";
    let chart =
        Rendered(parse_yaml(&helm(&["template", "-n", "skyhook", "-f", file.to_str().unwrap()], &[agent]).ok()));

    assert_eq!(chart.env("AGENT_IMAGE").unwrap(), format!("ghcr.io/nvidia/nodewright/agent@{digest}"));
    for (name, value) in [("MAX_UNAVAILABLE", "4"), ("JOB_BACKOFF_LIMIT", "0"), ("IMAGE_PULL_SECRET", "pull")] {
        assert_eq!(chart.env(name), Some(value));
    }
    assert_eq!(
        chart.deployment()["metadata"]["annotations"][key("ignored-values")],
        "controllerManager.kubeRbacProxy, controllerManager.manager.env.pauseImage, webhook.removalImage"
    );
    assert_eq!(container(chart.deployment())["ports"][0]["containerPort"], 8080);
    assert_eq!(container(chart.deployment())["resources"]["requests"]["memory"], "224Mi");
    assert_eq!(chart.deployment()["spec"]["template"]["spec"]["nodeSelector"], json!({"pool": "system"}));
    for workload in chart.all("Job").chain([chart.deployment()]) {
        assert_eq!(workload["spec"]["template"]["spec"]["tolerations"][0], toleration);
        assert_eq!(workload["spec"]["template"]["spec"]["imagePullSecrets"], json!([{"name": "pull"}]));
    }
}

#[test]
fn an_install_names_the_values_that_it_ignores_and_no_others() {
    let cluster = Cluster::bare();
    let open = "limitRange.default.ephemeral-storage=1Gi,metrics.dashboard.labels.team=gpu,global.team=gpu,\
        controllerManager.selectors.pool=system,controllerManager.manager.containerSecurityContext.runAsUser=7";
    let notes = |values: &str| {
        let (chart, values) = (repo("charts/nodewright"), [IMAGES[0], IMAGES[1], open, values].join(","));
        let install = ["install", "main", "--dry-run=server", "-n", NAMESPACE, "--set", &values];
        let output = cluster.helm(&[&install[..], &[chart.to_str().unwrap()]].concat()).ok();
        output.split_once("\nNOTES:\n").unwrap().1.to_owned()
    };
    assert!(!notes("maxUnavailable=1").contains("ignores"));
    assert_says(&notes("maxUnavailble=1,limitRange.max.cpu=1"), "ignores them: limitRange.max, maxUnavailble\n");
}

#[test]
fn rendering_fails_with_the_reason_on_values_that_cannot_work() {
    let agent = "controllerManager.manager.agent.repository=nvcr.io/nvidia/skyhook/agent";
    for (values, reason) in [
        (&["controllerManager.manager.image.repository=ghcr.io/nvidia/nodewright/operator"][..], "the Go operator"),
        (&["controllerManager.manager.image.repository=nvcr.io/nvidia/skyhook/operator"], "the Go operator"),
        (&["controllerManager.manager.image.repository="], "image.repository is required"),
        (&["controllerManager.manager.agent.repository="], "agent.repository is required"),
        (&["metrics.serviceMonitor=null"], "--reset-then-reuse-values"),
        (&[agent, "controllerManager.manager.agent.protocol=v2"], "speaks only v1"),
        (&[agent], "needs a tag or a digest"),
        (&["controllerManager.replicas=1"], "must be less than controllerManager.replicas"),
        (&["controllerManager.manager.env.leaderElection=false"], "more than one replica needs"),
        (&["controllerManager.selectors.a=b,controllerManager.nodeAffinity.matchExpressions[0].key=a"], "not both"),
        (&[r"holdNodes.labels[0]=a=b\,c"], "holdNodes/labels"),
        (&["holdNodes.taints[0]=a"], "taints"),
        (&["maxUnavailable=150%"], "maxUnavailable"),
        (&["controllerManager.manager.env.jobStageTimeout=1d"], "jobStageTimeout"),
        (&["controllerManager.manager.env.runtimeRequiredTaint=a/b=c:NoSchedule"], "runtimeRequiredTaint"),
    ] {
        assert_says(&template(values).failed(), reason);
    }
    assert_says(&helm(&["template", "--namespace", "default"], &[]).failed(), "namespace default");
}

#[test]
fn the_operator_works_with_the_charts_settings_and_rbac_under_other_names() {
    let cluster = Cluster::start();
    let chart = Rendered::chart(&["fullnameOverride=fleet", "webhook.secretName=tls", "maxUnavailable=50%"]);
    for object in &chart.0 {
        cluster.dry_run(object).ok();
        if text(&object["apiVersion"]).starts_with("rbac") || object["kind"] == "ServiceAccount" {
            cluster.apply(object);
        }
    }
    cluster.install_webhooks(&chart.0);
    let mut launch = cluster.operator().token(&cluster.token_for(NAMESPACE, "fleet-controller-manager"));
    for variable in
        items(&container(chart.deployment())["env"]).iter().filter(|it| !text(&it["name"]).ends_with("_PORT"))
    {
        launch = launch.env(text(&variable["name"]), text(&variable["value"]));
    }
    launch.start();
    cluster.wait_admission();
    cluster.add_nodes(2);
    cluster.apply(&rebooting("os"));
    cluster.wait_complete("os");
}

#[test]
fn kept_crds_pass_to_a_release_of_another_name_only_when_it_takes_ownership() {
    let cluster = Cluster::bare();
    let (chart, values) = (repo("charts/nodewright"), [IMAGES[0], IMAGES[1], "webhook.enable=false"].join(","));
    let install = |words: &[&str]| {
        let options = [chart.to_str().unwrap(), "-n", NAMESPACE, "--create-namespace", "--set", &values];
        cluster.helm(&[&["install"], words, &options].concat())
    };
    install(&["first"]).ok();
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).ok();
    let created = cluster.apply(&rebooting("os"));
    cluster.helm(&["uninstall", "first", "-n", NAMESPACE, "--no-hooks"]).ok();

    assert_says(&install(&["second"]).failed(), "invalid ownership metadata");
    install(&["second", "--take-ownership"]).ok();
    assert_eq!(cluster.get(NODEWRIGHT, "os")["metadata"]["uid"], created["metadata"]["uid"]);
}
