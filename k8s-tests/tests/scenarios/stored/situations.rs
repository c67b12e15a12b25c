//! How each phase is reached and left. In most, `gpu-0` has finished, `gpu-1` is in that phase and `gpu-2` waits.

use k8s_tests::prelude::*;

const INSTALL: &str = "apply config interrupt post-interrupt";

pub struct Situation {
    /// For the capture: the cluster as it was before the rollout.
    pub before: fn(&Cluster),
    /// What keeps the rollout in its phase, under both operators.
    pub rules: fn(&Cluster) -> Vec<Rule>,
    /// For the capture: starts the rollout, and waits for whatever no rule shows.
    pub begin: fn(&Cluster),
    /// What lets it go on, besides the end of the rules.
    pub resume: fn(&Cluster),
    /// All that a node must have run in the end, under both operators.
    pub stages: fn(&str) -> String,
    /// In nodes.
    pub budget: usize,
}

const USUAL: Situation = Situation {
    before: |cluster| drop(cluster.add_nodes(3)),
    rules: |_| Vec::new(),
    begin: |cluster| apply(cluster, json!({})),
    resume: |_| {},
    stages: |_| INSTALL.to_owned(),
    budget: 1,
};

fn kernel() -> Value {
    let reboot = json!({"type": "reboot"});
    json!({
        "version": "1.0.0", "image": "example.com/kernel", "interrupt": reboot, "uninstall": {"enabled": true},
        "configMap": {"grub.conf": "1"}, "configInterrupts": {"grub.conf": reboot},
    })
}

fn apply(cluster: &Cluster, more: Value) {
    let mut spec = json!({"interruptionBudget": {"count": 1}, "packages": {"kernel": kernel()}});
    json_patch::merge(&mut spec, &more);
    cluster.apply(&nodewright("os", spec));
}

fn installed(cluster: &Cluster) {
    cluster.add_nodes(3);
    apply(cluster, json!({}));
    cluster.wait_complete("os");
}

fn hold(cluster: &Cluster, stage: &str) -> Vec<Rule> {
    vec![cluster.kubelet().hold(on().node("gpu-1").stage(stage))]
}

pub fn settled() -> Situation {
    Situation { before: installed, begin: |_| {}, ..USUAL }
}

pub fn waiting_for_a_job() -> Situation {
    Situation {
        begin: |cluster| {
            for node in ["gpu-1", "gpu-2"] {
                cluster.add_workload(Workload::new(node, node).label("job", "training"));
            }
            apply(cluster, json!({"podNonInterruptLabels": {"matchLabels": {"job": "training"}}}));
            cluster.wait_condition("os", "Blocked");
        },
        resume: |cluster| ["default/gpu-1", "default/gpu-2"].iter().for_each(|pod| cluster.delete(POD, pod)),
        ..USUAL
    }
}

pub fn draining() -> Situation {
    Situation {
        rules: |cluster| vec![cluster.kubelet().hold_deletion(on().pod("web-gpu-1"))],
        begin: |cluster| {
            for node in ["gpu-0", "gpu-1", "gpu-2"] {
                cluster.add_workload(Workload::new(&format!("web-{node}"), node));
            }
            apply(cluster, json!({}));
        },
        ..USUAL
    }
}

pub fn mid_stage() -> Situation {
    Situation { rules: |cluster| hold(cluster, "config"), ..USUAL }
}

pub fn about_to_reboot() -> Situation {
    Situation { rules: |cluster| hold(cluster, "interrupt"), ..USUAL }
}

pub fn rebooting() -> Situation {
    Situation { rules: |cluster| vec![cluster.kubelet().hold_reboot(on().node("gpu-1"))], ..USUAL }
}

pub fn verifying() -> Situation {
    fn set_gpus(cluster: &Cluster, count: &str) {
        cluster.patch_status(NODE, "gpu-1", json!({"status": {"allocatable": {"nvidia.com/gpu": count}}}));
    }
    Situation {
        begin: |cluster| {
            let down = cluster.kubelet().hold_reboot(on().node("gpu-1"));
            apply(cluster, json!({"returnToService": {"allocatable": ["nvidia.com/gpu"]}}));
            cluster.wait("gpu-1 to reboot", || down.hits() > 0);
            set_gpus(cluster, "3");
            down.release();
            cluster.wait_condition("os", "NotBackInService");
        },
        resume: |cluster| set_gpus(cluster, "4"),
        ..USUAL
    }
}

pub fn failed() -> Situation {
    Situation {
        rules: |cluster| vec![cluster.kubelet().fail(on().node("gpu-1").stage("config"), 1, "no space left")],
        resume: |cluster| drop(cluster.plugin(&["retry", "os", "--confirm"]).ok()),
        stages: |node| if node == "gpu-1" { INSTALL.replace("config", "config config") } else { INSTALL.to_owned() },
        ..USUAL
    }
}

/// The budget has room for another node, so only the stop holds `gpu-2` back.
pub fn stopped() -> Situation {
    Situation {
        begin: |cluster| {
            let strategy = json!({"fixed": {"initialBatch": 1, "failureThreshold": 1, "safetyLimit": 100}});
            cluster.apply(&policy("careful", json!({"default": {"budget": {"count": 2}, "strategy": strategy}})));
            apply(cluster, json!({"interruptionBudget": null, "deploymentPolicy": "careful"}));
            cluster.wait_condition("os", "RolloutStopped");
        },
        budget: 2,
        ..failed()
    }
}

pub fn editing_config() -> Situation {
    Situation {
        before: installed,
        begin: |cluster| apply(cluster, json!({"packages": {"kernel": {"configMap": {"grub.conf": "2"}}}})),
        stages: |_| format!("{INSTALL} config interrupt post-interrupt"),
        ..mid_stage()
    }
}

pub fn uninstalling() -> Situation {
    Situation {
        before: installed,
        rules: |cluster| hold(cluster, "uninstall"),
        begin: |cluster| apply(cluster, json!({"packages": {"kernel": {"uninstall": {"apply": true}}}})),
        stages: |_| format!("{INSTALL} uninstall interrupt"),
        ..USUAL
    }
}

pub fn deleting() -> Situation {
    Situation { begin: |cluster| cluster.delete(NODEWRIGHT, "os"), ..uninstalling() }
}

/// `os` has finished on `gpu-0`, where `tuning` now works, and has gone on to `gpu-1`.
pub fn two_nodewrights() -> Situation {
    Situation {
        rules: |cluster| {
            let tuning = cluster.kubelet().hold(on().node("gpu-0").resource("tuning").stage("config"));
            vec![tuning, cluster.kubelet().hold_reboot(on().node("gpu-1"))]
        },
        begin: |cluster| {
            apply(cluster, json!({"priority": 1}));
            let spec = json!({"interruptionBudget": {"count": 1}, "packages": {"sysctl": kernel()}});
            cluster.apply(&nodewright("tuning", spec));
        },
        stages: |_| format!("{INSTALL} {INSTALL}"),
        budget: 2,
        ..USUAL
    }
}

/// `gpu-0` has finished and waits for `gpu-1` of its rack. The other rack waits for the slot.
pub fn rack() -> Situation {
    Situation {
        before: |cluster| {
            for index in 0..4 {
                cluster.add_node(GpuNode::new(&format!("gpu-{index}")).rack(&format!("rack-{}", index / 2)));
            }
        },
        begin: |cluster| apply(cluster, json!({"topologyKey": "nvidia.com/gpu.clique"})),
        budget: 2,
        ..rebooting()
    }
}
