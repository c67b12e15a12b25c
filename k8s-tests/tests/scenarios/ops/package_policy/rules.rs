use super::*;

fn digest(digit: &str) -> String {
    format!("sha256:{}", digit.repeat(64))
}

#[test]
fn deny_entries_bind_everyone_under_any_spelling() {
    let deny = json!([
        {"registries": [r"docker\.io"]},
        {"images": [".*/shellscript|x$(HOME)"]},
        {"images": [r"nvcr\.io/gpu/driver"], "versions": [r"v?1\.\d\.0"]},
        {"shas": [digest("a")]},
    ]);
    let guarded = Guarded::by(&json!({"packagePolicy": {"enabled": true, "deny": deny}}));
    let denied = Some("a deny entry matches");
    let agent = |agent: &str| with(image(TUNING), json!({"agentImageOverride": agent}));
    for kind in KINDS {
        for (package, refusal) in [
            (image(TUNING), None),
            (image("ubuntu"), Some("Add pkg=docker.io/library/ubuntu:1.0.0")),
            (image("Registry-1.Docker.io:443/team/tool"), denied),
            (image("example.com/docker.io/tool"), None),
            (image("docker.io.example.com/tool"), None),
            (image("nvcr.io/open/shellscript"), denied),
            (image("nvcr.io/open/shellscript-two"), None),
            (image(DRIVER), denied),
            (with(image(DRIVER), json!({"version": "2.0.0"})), None),
            (with(image(TUNING), json!({"containerSHA": digest("a")})), denied),
            (with(image(TUNING), json!({"containerSHA": digest("b")})), None),
            (agent("team/agent:1"), denied),
            (agent("nvcr.io/open/shellscript:1"), denied),
            (agent("nvcr.io/gpu/driver:1.0.0"), None),
            (image("nvcr.io/open/tuning:1.0.0"), Some("a tag or digest of its own")),
            (image(&format!("{TUNING}@{}", digest("b"))), Some("a tag or digest of its own")),
        ] {
            assert_verdict(guarded.try_add(ALICE, kind, &package), refusal);
        }
        assert_refused(guarded.try_add("--as=root --as-group=system:masters", kind, &image("ubuntu")), "root");
        assert_refused(guarded.try_add(OPERATOR, kind, &image("ubuntu")), "controller-manager");
    }
}

#[test]
fn the_image_of_a_test_is_judged_as_a_package_is() {
    let allow = json!({
        "tuning": {"anyone": true, "images": [TUNING]},
        "dcgm": {"anyone": true, "images": [r"nvcr\.io/dcgm"], "versions": [r"4\..*"]},
    });
    let deny = json!([{"shas": [digest("a")]}]);
    let guarded = Guarded::by(&json!({"packagePolicy": {"enabled": true, "allow": allow, "deny": deny}}));
    for kind in KINDS {
        guarded.create(ALICE, &resource(kind, kind.plural, json!({"pkg": image(TUNING)}))).ok();
        for (image, refusal) in [
            ("nvcr.io/dcgm:4.2".to_owned(), None),
            ("nvcr.io/dcgm".to_owned(), Some("Add returnToService.test=nvcr.io/dcgm:latest (no allow rule")),
            ("ubuntu:4.2".to_owned(), Some("Add returnToService.test=docker.io/library/ubuntu:4.2")),
            (format!("nvcr.io/dcgm:4.2@{}", digest("a")), Some("a deny entry matches")),
        ] {
            let patch = json!({"spec": {"returnToService": {"test": {"image": image}}}});
            assert_verdict(guarded.try_patch(ALICE, kind, kind.plural, &patch), refusal);
        }
    }
}

#[test]
fn an_allow_rule_must_cover_the_package_and_be_granted_to_the_writer() {
    let subjects = json!([
        {"kind": "User", "name": "nina", "apiGroup": "rbac.authorization.k8s.io"},
        {"kind": "ServiceAccount", "namespace": "gpu-operator", "name": "manager"},
    ]);
    let allow = json!({
        "named": {"subjects": subjects, "registries": [r"named\.io"], "images": [".*/tool"], "versions": [r"1\..*"]},
        "network": {"rbac": true, "registries": [r"network\.io"]},
        "pinned": {"anyone": true, "registries": [r"pinned\.io"], "shas": [digest("a")]},
        "digested": {"anyone": true, "registries": [r"digested\.io"], "requireDigest": true},
        "agents": {"anyone": true, "registries": [r"agents\.io"], "agentImages": [r"docker\.io/team/agent:1"]},
        "frozen": {"anyone": true, "registries": [r"frozen\.io"], "operations": ["Update", "Remove"]},
    });
    let guarded = Guarded::by(&with(teams(), json!({"packagePolicy": {"allow": allow}})));
    guarded.0.apply(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "network"},
        "rules": [{"apiGroups": ["packagepolicy.nodewright.nvidia.com"], "resources": ["packagerules"],
            "resourceNames": ["network", "gpu"], "verbs": ["use"]}],
    }));
    guarded.bind("network", "--group=network-team");
    let network_team = "--as=ned --as-group=network-team";
    guarded.0.wait("RBAC to grant", || guarded.try_add(network_team, NODEWRIGHT, &image("network.io/a")).code == 0);

    let nobody = Some("no allow rule permits it");
    let sha = |name, digit| with(image(name), json!({"containerSHA": digest(digit)}));
    let agent = |name, agent: &str| with(image(name), json!({"agentImageOverride": agent}));
    for kind in KINDS {
        for (user, package, refusal) in [
            (ALICE, image(TUNING), None),
            (ALICE, image("example.com/other"), nobody),
            (ALICE, image(DRIVER), Some("alice: Add pkg=nvcr.io/gpu/driver:1.0.0 (needs the rule gpu)")),
            (GPU_TEAM, image(DRIVER), None),
            ("--as=gpu-team", image(DRIVER), Some("the rule gpu")),
            (GPU_TEAM, image("nvcr.io/gpu/shellscript"), Some("a deny entry matches")),
            ("--as=nina", image("named.io/tool"), None),
            ("--as=nina", image("named.io/other"), nobody),
            ("--as=nina", with(image("named.io/tool"), json!({"version": "2.0.0"})), nobody),
            ("--as=system:serviceaccount:gpu-operator:manager", image("named.io/tool"), None),
            ("--as=system:serviceaccount:default:manager", image("named.io/tool"), Some("the rule named")),
            (network_team, image("network.io/a"), None),
            (network_team, image(DRIVER), Some("the rule gpu")),
            (
                ALICE,
                image("network.io/a"),
                Some("RBAC use on packagerules.packagepolicy.nodewright.nvidia.com/network"),
            ),
            (ALICE, sha("pinned.io/a", "a"), None),
            (ALICE, sha("pinned.io/a", "b"), nobody),
            (ALICE, image("pinned.io/a"), nobody),
            (ALICE, sha("digested.io/a", "b"), None),
            (ALICE, image("digested.io/a"), nobody),
            (ALICE, agent("agents.io/a", "team/agent:1"), None),
            (ALICE, agent("agents.io/a", "team/agent:2"), nobody),
            (ALICE, agent(TUNING, "team/agent:1"), nobody),
            (ALICE, image("frozen.io/a"), nobody),
        ] {
            assert_verdict(guarded.try_add(user, kind, &package), refusal);
        }
    }
}

#[test]
fn only_what_an_edit_changes_is_judged() {
    let removable = |name| with(image(name), json!({"uninstall": {"enabled": true, "apply": false}}));
    let packages = json!({
        "driver": removable(DRIVER), "tuning": image(TUNING), "kept": removable("kept.io/a"),
        "stray": removable("example.com/stray"), "old": with(image(DRIVER), json!({"version": "0.1.0"})),
        "script": image("example.com/shellscript"),
        "going": with(image("example.com/going"), json!({"uninstall": {"enabled": true, "apply": true}})),
    });
    let allow = json!({
        "gpu": {"versions": [r"1\..*"]},
        "kept": {"anyone": true, "registries": [r"kept\.io"], "operations": ["Add", "Update"]},
    });
    let (legacy, current) = (SKYHOOK.plural, NODEWRIGHT.plural);
    // A twin that is already there, since the mirror would not make one with these packages.
    let mut twin = resource(NODEWRIGHT, legacy, packages.clone());
    twin["metadata"]["annotations"] = json!({key("mirrored-from"): legacy});
    let stored = [resource(NODEWRIGHT, current, packages.clone()), resource(SKYHOOK, legacy, packages), twin];
    let guarded = Guarded::over(&with(teams(), json!({"packagePolicy": {"allow": allow}})), &stored);
    let is_stamped =
        || guarded.0.get(NODEWRIGHT, legacy)["metadata"]["annotations"][key("mirrored-content")].is_string();
    guarded.0.wait("the mirror to take up the twin", is_stamped);

    let edit = |key: &str, change: Value| json!({"spec": {"packages": {key: change}}});
    let (config, uninstall) = (json!({"configMap": {"a": ""}}), json!({"uninstall": {"apply": true}}));
    for kind in KINDS {
        for (user, patch, refusal) in [
            (ALICE, json!({"metadata": {"annotations": {key("pause"): "true"}}}), None),
            (ALICE, edit("tuning", config.clone()), None),
            (ALICE, edit("more", image(TUNING)), None),
            (ALICE, edit("driver", json!({"env": [], "configMap": {}, "agentImageOverride": ""})), None),
            (ALICE, edit("driver", config.clone()), Some("Update driver=")),
            (GPU_TEAM, edit("driver", config.clone()), None),
            (GPU_TEAM, edit("old", config.clone()), Some("Update old=")),
            (ALICE, edit("driver", json!({"image": TUNING})), Some("Remove driver=nvcr.io/gpu/driver")),
            (GPU_TEAM, edit("driver", json!({"image": TUNING})), None),
            (ALICE, json!({"spec": {"interruptionBudget": {"count": 9}}}), Some("Update driver=")),
            (GPU_TEAM, json!({"spec": {"serial": true}}), Some("Update stray=")),
            (ALICE, edit("script", Value::Null), None),
            (ALICE, edit("stray", uninstall.clone()), None),
            (ALICE, edit("stray", with(uninstall.clone(), config.clone())), Some("Update stray=")),
            (ALICE, edit("going", json!({"uninstall": {"apply": false}})), Some("Update going=")),
            (ALICE, edit("driver", uninstall.clone()), Some("Remove driver=")),
            (GPU_TEAM, edit("driver", uninstall.clone()), None),
            (ALICE, edit("old", Value::Null), Some("Remove old=")),
            (GPU_TEAM, edit("old", Value::Null), None),
            (ALICE, edit("kept", config.clone()), None),
            (ALICE, edit("kept", uninstall.clone()), Some("Remove kept=")),
        ] {
            assert_verdict(guarded.try_patch(user, kind, kind.plural, &patch), refusal);
        }
    }
}

#[test]
fn deleting_a_node_wright_removes_its_packages_and_deleting_a_skyhook_does_not() {
    let guarded = Guarded::by(&with(teams(), json!({"cleanup": {"enabled": true}})));
    let driver = json!({"driver": image(DRIVER)});
    guarded.create(GPU_TEAM, &resource(SKYHOOK, "os", driver.clone())).ok();
    guarded.wait_mirrored("os");
    guarded.delete(ALICE, SKYHOOK, "os").ok();
    assert_refused(guarded.delete(ALICE, NODEWRIGHT, "os"), "alice: Remove driver=nvcr.io/gpu/driver:1.0.0");
    guarded.delete(GPU_TEAM, NODEWRIGHT, "os").ok();
    guarded.0.wait_gone(NODEWRIGHT, "os");

    guarded.create(GPU_TEAM, &resource(NODEWRIGHT, "other", driver)).ok();
    guarded.delete("--as=system:serviceaccount:nodewright:nodewright-cleanup", NODEWRIGHT, "other").ok();
}

#[test]
fn warn_and_audit_admit_and_leave_their_trace() {
    let refusal = "package(s) not permitted for alice: Add pkg=nvcr.io/gpu/driver:1.0.0";
    for (mode, warnings, audited) in [("Warn", 1, 0), ("Audit", 0, 1)] {
        let guarded = Guarded::by(&with(teams(), json!({"packagePolicy": {"mode": mode}})));
        let in_audit_log = || guarded.0.audit().iter().filter(|call| call.package_policy.contains(refusal)).count();
        for (kind, done) in KINDS.into_iter().zip(1..) {
            let output = guarded.try_add(ALICE, kind, &image(DRIVER));
            assert_eq!((output.code, output.stderr.matches(refusal).count()), (0, warnings), "{output:?}");
            guarded.0.wait_eq("the audit log", in_audit_log, done * audited);
        }
    }
}

#[test]
fn plan_answers_for_the_user_who_asks() {
    let network = json!({"network": {"rbac": true, "registries": [r"network\.io"]}});
    let guarded = Guarded::by(&with(teams(), json!({"packagePolicy": {"allow": network}})));
    guarded.create(GPU_TEAM, &resource(NODEWRIGHT, "os", json!({"driver": image(DRIVER)}))).ok();
    guarded.0.apply(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "reader"},
        "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}],
    }));
    guarded.bind("reader", "--group=system:authenticated");
    guarded.0.wait("RBAC to grant", || guarded.kubectl(ALICE, &["get", "nodes"], "").code == 0);
    let plan = |user: &str, packages: Value| {
        let mut command = guarded.0.command(binary("kubectl-nodewright"));
        command.args(["plan", "-f", "-"]).args(user.split(' '));
        run_with_input(&mut command, &resource(NODEWRIGHT, "os", packages).to_string())
    };
    plan(ALICE, json!({"driver": image(DRIVER), "tuning": image(TUNING)})).ok();
    assert_refused(plan(ALICE, json!({"tuning": image(TUNING)})), "alice: Remove driver=");
    plan(GPU_TEAM, json!({"tuning": image(TUNING)})).ok();
    let with_network = json!({"driver": image(DRIVER), "net": image("network.io/a")});
    assert_refused(plan(ALICE, with_network.clone()), "RBAC use");
    plan("--as=root --as-group=system:masters", with_network).ok();
}
