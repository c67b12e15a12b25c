//! Suites about a first install: its order, its interrupts and what holds it up.

use super::{story::*, *};

pub const ORDERED: Suite = ("strict-order", strict_order);

pub const SUITES: &[Suite] = &[
    ("auto-taint-new-nodes", auto_taint),
    ("cli-lifecycle", |story| plain(story, "test-package")),
    ("cli-node", |story| plain(story, "hello-world")),
    ("cli-package", |story| plain(story, "hello-world")),
    ("cli-reset", |story| {
        plain(story, "test-package");
        story.set_state(None).holds(&["test-package|1.0.0 config complete"]).ran(&[("test-package", INSTALL)]);
    }),
    ("depends-on", depends_on),
    ("failure-skyhook", |story| {
        story.cluster.kubelet().fail(story.add_node().on().package("failure"), 2, "");
        story.apply("skyhook").reads("erroring");
        story.holds(&["dexter|1.2.3 config complete", "failure|1.2.3 apply erroring"]);
    }),
    ("interrupt", interrupt),
    ("interrupt-grouping", |story| {
        story.install().ran(&[("dax", INSTALL_AND_INTERRUPT), ("zeb", "apply config post-interrupt")]);
        story.interrupted(restart_of(&["containerd", "cron", "foobar"]));
    }),
    ("malformed-node-state", malformed_state),
    ("operator-agent-dont_write_logs", |story| plain(story, "shellscript")),
    ("operator-agent-interrupt", |story| {
        story.install().ran(&[("interrupt-agent-operator", INSTALL_AND_INTERRUPT)]);
        story.interrupted(json!({"type": "no_op"}));
    }),
    ("operator-agent-reap_old_logs", |story| plain(story, "shellscript")),
    ("operator-agent-simple", |story| plain(story, "simple-agent-operator")),
    ("simple-skyhook", |story| {
        story.install().ran(&[("dexter", INSTALL), ("foobar", INSTALL), ("spencer", INSTALL)]);
        let pinned = &story.status()["nodeState"][&story.node]["foobar|1.2"]["containerSHA"];
        assert!(text(pinned).starts_with("sha256:"), "{pinned}");
    }),
    ("skyhook-upgrade", |story| plain(story, "foobar")),
    ("taint-scheduling", |story| {
        story.add_nodes("skyhook", 1, |node| node.taint("nvidia.com/gpu", "", "NoSchedule"));
        story.apply("skyhook").reads("blocked").raises("TaintNotTolerable", "TaintNotTolerable").ran(&[]);
        story.patch("update-skyhook").completes().ran(&[("spencer", INSTALL)]);
    }),
];

fn plain(story: &mut Story, package: &str) {
    story.install().ran(&[(package, INSTALL)]);
}

fn auto_taint(story: &mut Story) {
    let cluster = story.cluster;
    story.add_node();
    for (file, taints) in [("skyhook", &["nodewright.nvidia.com"][..]), ("skyhook-second", &[])] {
        let applying = cluster.kubelet().hold(story.on());
        story.apply(file).reaches(&applying);
        assert_eq!(cluster.taints(&story.node), taints);
        applying.release();
        story.completes().ran(&[("spencer", INSTALL)]);
        assert_eq!(cluster.taints(&story.node), [""; 0]);
    }
}

fn depends_on(story: &mut Story) {
    let slow = story.cluster.kubelet().hold(story.add_node().on().package("bb-slow"));
    story.apply("skyhook").holds(&["aa-fast|1.2.3 config complete", "bb-slow|1.2 apply in_progress"]);
    slow.release();
    story.completes().ran(&[("aa-fast", INSTALL), ("bb-slow", INSTALL), ("cc-last", INSTALL)]);
}

fn interrupt(story: &mut Story) {
    let (cluster, node) = (story.cluster, story.add_node().node.clone());
    let protected = cluster.add_workload(Workload::new("important", &node).label("dontmess", "withme"));
    let other = cluster.add_workload(Workload::new("drain-me", &node));
    story.apply("skyhook").raises("Blocked", "NonInterruptPodsRunning").holds(&["jason|1.3.2 config complete"]);
    assert!(cluster.is_cordoned(&node) && cluster.find(POD, &other).is_some());

    cluster.delete(POD, &protected);
    story.completes().interrupted(restart_of(&["rsyslog"])).ran(&[
        ("baxter", INSTALL_AND_INTERRUPT),
        ("dexter", INSTALL_AND_INTERRUPT),
        ("foobar", INSTALL),
        ("jason", INSTALL),
        ("john", "apply config post-interrupt"),
        ("spencer", INSTALL),
    ]);
    assert_eq!(cluster.find(POD, &other), None);
    cluster.safety().assert_reboots(&[node], 1);
}

fn malformed_state(story: &mut Story) {
    plain(story, "mypkg");
    let (cluster, resource) = (story.cluster, story.resource.clone());
    let state = cluster.node_state(&story.node, &resource).to_string();
    story.set_state(Some("{not json")).raises("NodeStateMalformed", "ParseError").set_state(Some(&state));
    cluster.wait_eq("NodeStateMalformed", || cluster.condition(&resource, "NodeStateMalformed"), None::<Value>);
    story.completes().ran(&[]);
}

fn strict_order(story: &mut Story) {
    let cluster = story.cluster;
    let named = |suffix: &str| format!("strict-order-skyhook-{suffix}");
    story.add_node().add_nodes("skyhook", 1, |node| node.taint("test-block", "true", "NoSchedule")).apply("skyhook");
    let (free, tainted) = ("strict-order-0", "strict-order-1");
    let expect = |node: &str, statuses: [&str; 6]| {
        let read = || ["zzz", "gate", "aa", "b", "c", "d"].map(|suffix| cluster.node_status(node, &named(suffix)));
        cluster.wait_eq(&format!("the statuses of {node}"), read, statuses);
    };
    expect(free, ["complete", "complete", "waiting", "paused", "waiting", "disabled"]);
    expect(tainted, ["blocked", "blocked", "blocked", "paused", "blocked", "disabled"]);

    cluster.edit_taints(tainted, Vec::clear);
    for node in [free, tainted] {
        expect(node, ["complete", "complete", "complete", "paused", "waiting", "disabled"]);
    }
    story.patch("skyhook-pause-update").reads("disabled");
    for node in [free, tainted] {
        expect(node, ["complete", "complete", "complete", "complete", "complete", "disabled"]);
        let mut order: Vec<_> =
            cluster.kubelet().runs_of(on().node(node)).into_iter().map(|run| run.resource).collect();
        order.dedup();
        assert_eq!(order, ["zzz", "gate", "aa", "b", "c"].map(named));
    }
}
