//! Suites about uninstalling and deleting.

use super::{story::*, *};

const TRIGGER: &str = "update-trigger-uninstall";

pub const SUITES: &[Suite] = &[
    ("delete-blocked-when-disabled", |story| delete_while(story, "disable", "DisabledWithPendingUninstall")),
    ("delete-blocked-when-paused", |story| delete_while(story, "pause", "PausedWithPendingUninstall")),
    ("delete-skyhook", |story| {
        story.install().ran(&[("dexter", INSTALL), ("foobar", INSTALL), ("spencer", INSTALL)]).delete();
        is_gone(story).ran(&[]);
        story.holds(&["dexter|1.2.3 config complete", "foobar|1.2 config complete", "spencer|3.2.3 config complete"]);
    }),
    ("downgrade-after-uninstall", |story| {
        story.install().ran(&[("mypkg", INSTALL)]);
        story.apply(TRIGGER).completes().ran(&[("mypkg", "uninstall")]).holds(&[]);
        story.apply("update-downgrade").completes().ran(&[("mypkg", INSTALL)]).holds(&["mypkg|1.2.3 config complete"]);
    }),
    ("explicit-uninstall", |story| {
        story.install().ran(&[("mypkg", INSTALL_AND_INTERRUPT)]);
        story.apply(TRIGGER).completes().ran(&[("mypkg", "uninstall interrupt")]).holds(&[]);
        story.apply("update-remove-package").completes().ran(&[]);
        story.cluster.safety().assert_reboots(&[&story.node], 2);
    }),
    ("uninstall-cancel", |story| {
        story.install().ran(&[("mypkg", INSTALL)]);
        let removing = story.cluster.kubelet().hold(story.on().stage("uninstall"));
        story.apply(TRIGGER).reaches(&removing).raises("UninstallInProgress", "UninstallInProgress");
        story.apply("update-cancel-uninstall").completes().ran(&[("mypkg", "uninstall apply config")]);
    }),
    ("uninstall-cancel-during-interrupt", |story| {
        story.install().ran(&[("mypkg", INSTALL_AND_INTERRUPT)]);
        let restarting = story.cluster.kubelet().hold(story.on().stage("interrupt"));
        story.apply(TRIGGER).reaches(&restarting).apply("update-cancel-uninstall").reads("in_progress");
        story.holds(&["mypkg|2.1.4 uninstall-interrupt in_progress"]);
        restarting.release();
        story.completes().ran(&[("mypkg", &format!("uninstall interrupt {INSTALL_AND_INTERRUPT}"))]);
        story.apply(TRIGGER).completes().ran(&[("mypkg", "uninstall interrupt")]).holds(&[]);
    }),
    ("uninstall-fix-config", |story| {
        story.install().ran(&[("mypkg", INSTALL)]);
        let failing = story.cluster.kubelet().fail(story.on(), 1, "");
        story.apply(TRIGGER).reads("erroring").raises("UninstallFailed", "UninstallPodFailing");
        failing.release();
        story.apply("update-fix-uninstall").completes().ran(&[("mypkg", "uninstall uninstall")]).holds(&[]);
    }),
    ("uninstall-mixed-packages", |story| {
        story.install().ran(&[("pkg-keep", INSTALL), ("pkg-remove", INSTALL)]);
        story.apply("update-uninstall-one").completes().ran(&[("pkg-remove", "uninstall")]);
        story.apply("update-remove-keep").completes().ran(&[]).holds(&["pkg-keep|2.1.4 config complete"]);
    }),
    ("uninstall-on-delete", |story| {
        story.install().ran(&[("disabled-pkg", INSTALL), ("enabled-pkg", INSTALL)]).delete();
        is_gone(story).ran(&[("enabled-pkg", "uninstall")]).holds(&["disabled-pkg|2.1.4 config complete"]);
    }),
];

fn is_gone<'s, 'a>(story: &'s mut Story<'a>) -> &'s mut Story<'a> {
    story.cluster.wait_gone(NODEWRIGHT, &story.resource);
    assert_eq!(story.cluster.node_annotation(&story.node, &key(&format!("status_{}", story.resource))), None);
    story
}

fn delete_while(story: &mut Story, control: &str, reason: &str) {
    story.install().ran(&[("enabled-pkg", INSTALL)]);
    story.cluster.annotate(NODEWRIGHT, &story.resource, &key(control), Some("true"));
    story.delete().raises("DeletionBlocked", reason).ran(&[]);
    story.cluster.annotate(NODEWRIGHT, &story.resource, &key(control), None);
    is_gone(story).ran(&[("enabled-pkg", "uninstall")]).holds(&[]);
}
