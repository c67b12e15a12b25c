//! Suites about edits of config, versions and containers.

use super::{story::*, *};

pub const SUITES: &[Suite] = &[
    ("cleanup-pods", reset_of_a_failing_edit),
    ("config-skyhook", config_edits),
    ("downgrade-enabled-false-preserves-state", |story| {
        story.install().ran(&[("mypkg", INSTALL)]).apply("update-downgrade").completes().ran(&[("mypkg", INSTALL)]);
        story.holds(&["mypkg|1.2.3 config complete", "mypkg|2.1.4 config complete"]);
    }),
    ("package-upgrade", |story| {
        story.install().ran(&[("nullptr", INSTALL_AND_INTERRUPT)]);
        story.apply("update").completes().ran(&[("nullptr", "upgrade config interrupt post-interrupt")]);
        story.holds(&["nullptr|2.0.1 post-interrupt complete"]);
    }),
    ("simple-update-skyhook", |story| {
        story.install().ran(&[("dexter", INSTALL), ("foobar", INSTALL), ("spencer", INSTALL)]);
        story.patch("update").completes().ran(&[("baxter", INSTALL), ("jackie-chan", INSTALL)]);
    }),
    ("validate-packages", corrected_containers),
];

fn reset_of_a_failing_edit(story: &mut Story) {
    let cluster = story.cluster;
    story.add_nodes("setup", 1, |node| node).apply("setup").completes().ran(&[("aa", INSTALL), ("bb", INSTALL)]);
    story.apply("force-config").completes().ran(&[("bb", "config")]);
    cluster.kubelet().fail(story.on().package("bb"), 2, "");
    story.apply("muck_up").reads("erroring").ran(&[("bb", "config")]);
    let orphan = cluster.kubelet().runs_of(story.on()).pop().unwrap().pod;

    story.set_state(None).holds(&["aa|1.2.3 config complete", "bb|1.2 apply erroring"]);
    story.ran(&[("aa", INSTALL), ("bb", "apply")]);
    cluster.wait_gone(POD, &orphan);
}

fn config_edits(story: &mut Story) {
    let slow = story.cluster.kubelet().hold(story.add_node().on().package("spencer"));
    let started = ["baxter|3.2.1 config complete", "dexter|1.2.3 config complete", "spencer|3.2.3 apply in_progress"];
    story.apply("skyhook").holds(&started).apply("update-while-running").reads("in_progress");
    slow.release();
    story.completes().interrupted(json!({"type": "node_restart"})).ran(&[
        ("baxter", "apply config config post-interrupt"),
        ("dexter", INSTALL_AND_INTERRUPT),
        ("spencer", "apply config post-interrupt"),
    ]);

    story.apply("update").completes().interrupted(restart_of(&["cron", "rsyslog"]));
    story.ran(&[("baxter", "config interrupt post-interrupt"), ("dexter", "config post-interrupt")]);
    story.apply("update-no-interrupt").completes().ran(&[("baxter", "config"), ("dexter", "config")]);
    assert_eq!(story.status()["configUpdates"], json!({"baxter": ["ui.properties"], "dexter": ["ui.properties"]}));
    story.patch("update-glob").completes().interrupted(restart_of(&["rsyslog"]));
    story.ran(&[("dexter", "config interrupt post-interrupt")]);
    story.cluster.safety().assert_reboots(&[&story.node], 1);
}

fn corrected_containers(story: &mut Story) {
    let kubelet = story.cluster.kubelet();
    kubelet.fail_pull(story.add_node().on().version("3.2.3-bogus"));
    let too_large = kubelet.refuse(story.on().package("invalid-resources"), "OutOfcpu");
    let endless = kubelet.hold(story.on().package("invalid-env").times(1));
    story.apply("skyhook").reaches(&endless);
    story.raises("ImagePullFailed", "ImagePullFailed").raises("PodCannotRun", "PodCannotRun");

    story.apply("update").holds(&[
        "invalid-env|5.4.3 config complete",
        "invalid-image|3.2.3 config complete",
        "invalid-resources|1.2.3 apply in_progress",
    ]);
    too_large.release();
    story.completes();
    story.ran(&[("invalid-env", "apply apply config"), ("invalid-image", INSTALL), ("invalid-resources", INSTALL)]);
}
