//! Finishing what the Go operator began.

mod one_node;

use nodewright_types::{Stage, keys::Prefix};
use serde_json::json;

use crate::{
    kit::{MAIN, cluster, rebooting},
    sim::{Progress, mins, secs},
};

#[test]
fn wherever_the_go_operator_stopped_each_stage_and_reboot_runs_once_within_the_budget() {
    // With how often apply, config, the reboot and post-interrupt have yet to run on its node.
    let cases = [
        (Progress::Complete, [0, 0, 0, 0]),
        (Progress::Cordoned, [1, 1, 1, 1]),
        (Progress::Running(Stage::Apply), [1, 1, 1, 1]),
        (Progress::Running(Stage::Config), [0, 1, 1, 1]),
        (Progress::Running(Stage::Interrupt), [0, 0, 1, 1]),
        (Progress::Running(Stage::PostInterrupt), [0, 0, 0, 1]),
    ];
    for prefix in Prefix::ALL {
        for (progress, left) in cases {
            // The Pod has yet to start, has ended, the host is down, and it is back.
            for gap in [0, 10, 25, 300] {
                let mut sim = cluster(3);
                sim.stop_operator();
                sim.create(MAIN, rebooting(json!({"interruptionBudget": {"count": 1}})));
                sim.hand_over(MAIN, prefix, &[("n00".into(), Progress::Complete), ("n02".into(), progress)]);
                sim.run_for(secs(gap));
                sim.start_operator();
                sim.wait_for(|sim| sim.is_settled() || sim.cordoned().len() > 1);
                let ran = ["apply", "config", "reboot", "post-interrupt"].map(|step| sim.counted(step));
                let case = format!("{prefix:?}, {progress:?}, after {gap}s");
                assert_eq!((ran, sim.cordoned()), (left.map(|count| count + 1), vec![]), "{case}");
                sim.judge_leftovers("n02", [None, None]);
            }
        }
    }
}

#[test]
fn a_node_wright_that_vanishes_in_the_go_operators_reboot_does_not_leave_the_node_cordoned() {
    let mut sim = cluster(1);
    sim.stop_operator();
    sim.create(MAIN, rebooting(json!({})));
    sim.hand_over(MAIN, Prefix::Legacy, &[("n00".into(), Progress::Running(Stage::Interrupt))]);
    sim.start_operator();
    sim.wait_for(|sim| sim.counted("reboot") == 1);
    sim.delete_past_the_finalizer(MAIN);
    sim.run_for(mins(10));
    sim.judge_leftovers("n00", [None, None]);
}
