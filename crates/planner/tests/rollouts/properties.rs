//! Whole rollouts under random edits and faults. `judge` holds the invariants.

use crate::{chaos, seeds::for_each_seed};

/// What the default seeds must have put the planner through.
#[rustfmt::skip]
const EXERCISED: &[&str] = &[
    "apply", "upgrade", "config", "post-interrupt", "uninstall", "reboot", "service", "noop", "complete",
    "NodeWright gone",
    "edit: upgrade", "edit: downgrade", "edit: config", "edit: uninstall", "edit: uninstall withdrawn",
    "edit: packages", "edit: budget", "edit: topologyKey", "edit: windows", "edit: policy or none",
    "pause", "disable", "ignore", "reset", "rerun", "invalid spec", "damaged state", "finalizer removed by hand",
    "user deletes a pod",
    "node leaves", "foreign cordon outlasts a drain", "foreign taint", "foreign reboot", "label lost in a reboot",
    "taint gained in a reboot",
    "Node re-created", "NodeWright re-created", "late reply",
    "takeover of a Skyhook", "takeover of a NodeWright", "takeover of a cordon", "takeover in mid-stage",
    "takeover in mid-reboot", "Go object deleted",
    "crash", "lost reply", "watch stall", "conflict", "stage failed", "stage hangs", "reboot failed", "pod refused",
    "eviction", "eviction refused",
    "drain under a policy", "drain in a window", "drain under MAX_UNAVAILABLE", "drain beside a rack-mate",
    "drain of an empty new node", "drain for a deletion", "shared outage", "slot handed back",
    "interrupt in a protected rack", "return under returnToService",
    "auto-taint", "runtime-required taint lifted", "runtimeRequiredCordonAfter", "boot under REAPPLY_ON_REBOOT",
    "taint after a reboot",
    "slot after an earlier NodeWright", "pod after its dependency", "probe for lost wake-ups", "write: sweep",
];

#[test]
fn rollouts_stay_safe_under_faults_and_then_converge() {
    for_each_seed(0..60, EXERCISED, |seed| {
        let mut sim = chaos::new_cluster(seed);
        sim.weather_a_storm();
        sim
    });
}
