//! Rollouts that interrupt nothing.

use k8s_tests::prelude::*;

use crate::fleet::Fleet;
use crate::table::Figures;

pub const RESOURCE: &str = "tuning";

/// A package's name must end in a letter.
pub fn package_name(index: usize) -> String {
    format!("p{index}-tuning")
}

pub fn independent_packages(count: usize) -> Value {
    (0..count).map(|index| (package_name(index), package("1.0.0"))).collect()
}

pub fn packages(fleet: &Fleet, count: usize, figures: &mut Figures) {
    let resource = fleet.contender.resource(RESOURCE, json!({"packages": independent_packages(count)}));
    fleet.roll_out("rollout", &[resource], figures);
}

pub fn resources(fleet: &Fleet, count: usize, figures: &mut Figures) {
    let resource = |index| {
        let spec = json!({"packages": {package_name(index): package("1.0.0")}});
        fleet.contender.resource(&format!("{RESOURCE}-{index}"), spec)
    };
    fleet.roll_out("many", &(0..count).map(resource).collect::<Vec<_>>(), figures);
}
