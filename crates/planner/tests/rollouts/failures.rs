//! Backoff, deadlines and giving up.

use nodewright_planner::Settings;
use nodewright_types::{Status, conditions};
use serde_json::{Value, json};

use crate::{
    kit::{MAIN, cluster, cluster_with, gaps, no_retries, plain, rebooting},
    sim::{Flaw, GPU, Job, Sim, mins, secs},
};

fn flawed(flaw: Flaw, settings: Settings, spec: Value) -> Sim {
    let mut sim = cluster_with(1, settings);
    sim.set_flaw("n00", Some(flaw));
    sim.create(MAIN, spec);
    sim
}

fn has_given_up(sim: &Sim) -> bool {
    sim.status_of("n00") == Status::Erroring
}

#[test]
fn a_failing_stage_backs_off_gives_up_and_starts_over_when_its_pods_expire() {
    let mut sim = flawed(Flaw::StagesFail, Settings::default(), plain(json!({})));
    let mut pauses = Vec::new();
    for attempt in 1..=3 {
        sim.wait_for(|sim| sim.counted("stage failed") == attempt);
        let failed_at = sim.now;
        sim.wait_for(|sim| sim.counted("pod created") == attempt + 1);
        pauses.push(sim.now.duration_since(failed_at).as_secs());
    }
    assert_eq!(pauses, [5, 10, 20]);
    sim.run_for(mins(23 * 60));
    assert_eq!((sim.counted("pod created"), sim.api.pods.len()), (4, 4));
    assert!(
        sim.condition(conditions::PACKAGE_FAILED).starts_with("RetriesExhausted: aa on n00 failed apply 4 time(s)")
    );

    sim.set_flaw("n00", None);
    sim.settle();
    assert!(sim.api.pods.values().all(|pod| pod.view.has_succeeded()));
}

#[test]
fn deleting_the_last_failed_pod_retries_at_once() {
    let mut sim = flawed(Flaw::StagesFail, no_retries(), plain(json!({})));
    sim.wait_for(has_given_up);
    sim.set_flaw("n00", None);
    let pod = sim.api.pods.keys().next().unwrap().clone();
    sim.delete_pod(&pod, false);
    sim.wait_up_to(mins(1), Sim::is_settled);
}

#[test]
fn a_stage_that_hangs_is_stopped_at_its_deadline_and_its_pod_is_kept() {
    let mut sim = flawed(Flaw::StagesHang, no_retries(), plain(json!({"packages": {"aa": {"stageTimeout": "7m"}}})));
    sim.wait_for(has_given_up);
    assert_eq!(sim.now.duration_since(sim.evidence.launches[0].0).as_secs_f64().round(), 420.0);
    sim.run_for(mins(1));
    assert!(sim.condition(conditions::PACKAGE_FAILED).ends_with("timed out after 7m0s"));
    assert_eq!(Vec::from_iter(sim.api.pods.values().map(|pod| pod.view.is_finished())), [true]);
}

#[test]
fn a_stage_with_no_deadline_may_run_for_days() {
    let mut sim = flawed(Flaw::StagesHang, no_retries(), plain(json!({"packages": {"aa": {"stageTimeout": "0"}}})));
    sim.run_for(mins(5 * 24 * 60));
    assert_eq!((sim.status_of("n00"), sim.counted("pod created")), (Status::InProgress, 1));
}

#[test]
fn an_image_that_cannot_be_pulled_is_named_and_fails_at_the_deadline() {
    let mut sim = flawed(Flaw::CannotPull, no_retries(), plain(json!({})));
    sim.run_for(mins(59));
    assert!(sim.condition(conditions::IMAGE_PULL_FAILED).contains("aa on n00 cannot pull"));
    assert!(!has_given_up(&sim));
    sim.wait_up_to(mins(2), has_given_up);
    sim.set_flaw("n00", None);
    sim.edit_spec(MAIN, |spec| spec.packages.get_mut("aa").unwrap().image = "example.com/right".to_owned());
    sim.wait_up_to(mins(1), Sim::is_settled);
}

#[test]
fn a_refused_pod_spends_no_attempt_and_backs_off_up_to_five_minutes() {
    for flaw in [Flaw::KubeletRefusesPods, Flaw::AdmissionRefusesPods] {
        let mut sim = flawed(flaw, no_retries(), plain(json!({})));
        sim.run_for(mins(30));
        // After 1, 2, 4 and so on to 256 seconds, and then every five minutes.
        assert_eq!((sim.counted("pod refused"), sim.status_of("n00")), (14, Status::InProgress));
        assert!(sim.condition(conditions::POD_CANNOT_RUN).contains("aa on n00 cannot run apply"));
        sim.set_flaw("n00", None);
        sim.wait_up_to(mins(6), Sim::is_settled);
    }
}

#[test]
fn a_reboot_that_fails_while_the_node_stays_up_is_retried_under_the_same_id() {
    let mut sim = flawed(Flaw::RebootFails, Settings::default(), rebooting(json!({})));
    sim.wait_for(has_given_up);
    assert_eq!(sim.counted("reboot failed"), 4);
    assert!(gaps(&sim.evidence.launches[1..]).iter().all(|gap| *gap >= 120), "a shutdown may be what killed the pod");
    let mut ids =
        Vec::from_iter(sim.api.pods.values().filter(|it| it.view.stage.is_interrupt()).map(|it| &it.resource_id));
    ids.dedup();
    assert_eq!((ids.len(), sim.cordoned()), (1, vec!["n00"]));

    sim.set_flaw("n00", None);
    sim.power_cycle("n00".into());
    sim.settle();
    assert_eq!((sim.boots(), sim.counted("post-interrupt")), (vec![1], 1));
}

#[test]
fn a_reboot_that_never_comes_fails_after_an_hour_even_with_no_deadline() {
    let spec = rebooting(json!({"packages": {"aa": {"stageTimeout": "0"}}}));
    let mut sim = flawed(Flaw::RebootIsIgnored, Settings::default(), spec);
    sim.run_for(mins(60));
    assert!(!has_given_up(&sim));
    sim.run_for(mins(2));
    assert!(sim.condition(conditions::PACKAGE_FAILED).ends_with("waiting for a new boot ID"));
    assert_eq!((sim.cordoned(), sim.counted("post-interrupt")), (vec!["n00"], 0));
}

#[test]
fn a_refused_eviction_is_paced_and_the_drain_times_out_and_later_goes_on() {
    let mut sim = cluster(1);
    let job = sim.place_job("n00", Job::Budgeted);
    sim.create(MAIN, rebooting(json!({"drainConfig": {"timeout": "3m"}})));
    sim.run_for(mins(30));
    // At 0, 5, 15 and 35 seconds, and then every 30.
    assert_eq!((sim.counted("eviction refused"), sim.status_of("n00")), (8, Status::Erroring));
    assert!(sim.condition(conditions::DRAIN_BLOCKED).contains(&job));
    sim.end_job(&job);
    sim.settle();
}

#[test]
fn a_node_that_returns_a_gpu_short_stays_out_and_keeps_the_rest_safe() {
    let mut sim = cluster(3);
    sim.set_flaw("n00", Some(Flaw::LosesGpu));
    sim.create(MAIN, rebooting(json!({"returnToService": {"allocatable": [GPU], "soak": "2m", "timeout": "10m"}})));
    sim.run_for(mins(120));
    assert_eq!((sim.boots(), sim.cordoned(), sim.status_of("n00")), (vec![1, 0, 0], vec!["n00"], Status::Erroring));
    assert!(sim.condition(conditions::NOT_BACK_IN_SERVICE).contains("is 7, and was 8"));
    sim.set_flaw("n00", None);
    sim.run_for(secs(119));
    assert_eq!(sim.cordoned(), ["n00"]);
    sim.run_for(secs(3));
    assert_eq!(sim.cordoned(), ["n01"]);
}

fn tested(more: Value) -> Value {
    let mut spec = rebooting(more);
    spec["returnToService"] = json!({"test": {"image": "example.com/diag:1"}});
    spec
}

#[test]
fn a_host_that_goes_down_under_its_test_is_a_casualty_until_it_is_retried() {
    for reapply_on_reboot in [false, true] {
        let mut sim = cluster_with(2, Settings { reapply_on_reboot, ..Settings::default() });
        sim.create(MAIN, tested(json!({})));
        sim.wait_for(|sim| sim.counted("test") == 1);
        sim.power_cycle("n00".into());
        sim.run_for(mins(49 * 60));
        assert_eq!((sim.counted("test"), sim.cordoned(), sim.status_of("n00")), (1, vec!["n00"], Status::Erroring));
        assert!(sim.condition(conditions::PACKAGE_FAILED).contains("failed test 1 time(s): the host rebooted"));
        sim.retry();
        sim.settle();
        assert_eq!(sim.counted("test"), 3);
    }
}

#[test]
fn a_gpu_that_an_earlier_node_wright_lost_keeps_the_node_out() {
    let mut sim = cluster(1);
    sim.set_flaw("n00", Some(Flaw::LosesGpu));
    sim.create("earlier", rebooting(json!({"priority": 1})));
    sim.create(MAIN, rebooting(json!({"returnToService": {"allocatable": [crate::sim::GPU]}})));
    sim.run_for(mins(60));
    assert_eq!((sim.boots(), sim.cordoned()), (vec![2], vec!["n00"]));
    assert!(sim.condition(conditions::NOT_BACK_IN_SERVICE).contains("was 8 before the change"));
}

#[test]
fn a_test_that_is_refused_spends_no_attempt() {
    let mut sim = cluster(1);
    sim.create(MAIN, tested(json!({})));
    sim.wait_for(|sim| sim.counted("post-interrupt") == 1);
    sim.set_flaw("n00", Some(Flaw::AdmissionRefusesPods));
    sim.run_for(mins(30));
    assert_eq!((sim.cordoned(), sim.status_of("n00")), (vec!["n00"], Status::InProgress));
    assert!(sim.condition(conditions::POD_CANNOT_RUN).contains("returnToService on n00 cannot run test"));
    sim.set_flaw("n00", None);
    sim.settle();
    assert_eq!(sim.counted("test"), 1);
}

#[test]
fn no_test_runs_beside_the_pod_of_a_drain_that_was_called_off() {
    let mut sim = cluster(1);
    sim.place_job("n00", Job::Budgeted);
    sim.create(MAIN, tested(json!({})));
    sim.wait_for(|sim| sim.counted("eviction refused") > 0);
    sim.edit_spec(MAIN, |spec| spec.packages.get_mut("aa").unwrap().interrupt = None);
    sim.settle();
    assert_eq!((sim.counted("apply"), sim.counted("test")), (1, 0));
}

#[test]
fn an_empty_new_node_is_not_tested_behind_its_taint() {
    let mut sim = cluster(1);
    let taint = sim.settings.runtime_required_taint.clone();
    sim.add_node("new", |node| node.taints.push(taint));
    sim.create(MAIN, tested(json!({"runtimeRequired": true})));
    sim.settle();
    assert_eq!((sim.boots(), sim.counted("test")), (vec![1, 1], 1));
}

#[test]
fn a_serving_node_is_tested_although_an_earlier_reboot_has_put_its_taint_back() {
    let mut sim = cluster_with(1, Settings { reapply_on_reboot: true, ..Settings::default() });
    sim.create("earlier", rebooting(json!({"priority": 1, "runtimeRequired": true, "autoTaintNewNodes": true})));
    sim.wait_for(|sim| sim.is_settled() && sim.api.state.nodes["n00"].is_schedulable());
    sim.place_job("n00", Job::Plain);
    sim.set_version("earlier", "2.0.0");
    sim.create(MAIN, tested(json!({})));
    sim.settle();
    assert_eq!(sim.counted("test"), 1);
}
