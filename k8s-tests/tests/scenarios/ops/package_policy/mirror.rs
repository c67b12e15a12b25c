use super::*;

#[test]
fn a_permitted_skyhook_and_its_edits_reach_the_twin() {
    let guarded = Guarded::by(&teams());
    guarded.0.add_nodes(1);
    guarded.create(GPU_TEAM, &resource(SKYHOOK, "os", json!({"driver": image(DRIVER)}))).ok();
    guarded.wait_mirrored("os");
    guarded.0.wait_complete("os");
    let upgrade = |version| json!({"spec": {"packages": {"driver": {"version": version}}}});
    guarded.patch(GPU_TEAM, SKYHOOK, "os", &upgrade("2.0.0")).ok();
    guarded.wait_mirrored("os");
    guarded.0.wait_complete("os");
    // The operator is trusted to copy a Skyhook, and with nothing else.
    assert_refused(guarded.try_patch(OPERATOR, NODEWRIGHT, "os", &upgrade("3.0.0")), "Update driver=");
}

#[test]
fn a_skyhook_from_before_the_policy_gets_no_twin_with_what_nobody_may_run() {
    let script = resource(SKYHOOK, "old", json!({"script": image("nvcr.io/open/shellscript")}));
    let guarded = Guarded::over(&teams(), &[script]);
    let says_why = || guarded.0.get(SKYHOOK, "old")["status"].to_string().contains("a deny entry matches");
    guarded.0.wait("the Skyhook to say why", says_why);
    assert!(guarded.0.find(NODEWRIGHT, "old").is_none());
}

#[test]
fn a_writer_is_judged_for_what_they_let_the_mirror_do() {
    let guarded = Guarded::by(&teams());
    let (driver, tuning) = (json!({"driver": image(DRIVER)}), json!({"tuning": image(TUNING)}));
    guarded.create(GPU_TEAM, &resource(NODEWRIGHT, "theirs", driver.clone())).ok();
    assert_refused(guarded.create(ALICE, &resource(SKYHOOK, "theirs", tuning.clone())), "Remove driver=");

    guarded.create(GPU_TEAM, &resource(SKYHOOK, "theirs", tuning.clone())).ok();
    let link = |name: &str| json!({"metadata": {"annotations": {key("mirrored-from"): name}}});
    assert_refused(guarded.patch(ALICE, NODEWRIGHT, "theirs", &link("theirs")), "Remove driver=");

    guarded.create(GPU_TEAM, &resource(SKYHOOK, "retired", driver)).ok();
    let is_noted = || guarded.0.get(SKYHOOK, "retired")["status"].to_string().contains("Mirrored");
    guarded.0.wait("the Skyhook to have had a twin", is_noted);
    guarded.delete(GPU_TEAM, NODEWRIGHT, "retired").ok();
    guarded.0.wait_gone(NODEWRIGHT, "retired");
    let respelled = json!({"spec": {"packages": {"driver": {"env": []}}}});
    assert_refused(guarded.patch(ALICE, SKYHOOK, "retired", &respelled), "Add driver=");
    let linked = with(resource(NODEWRIGHT, "retired", tuning), link("retired"));
    assert_refused(guarded.create(ALICE, &linked), "Add driver=");
}
