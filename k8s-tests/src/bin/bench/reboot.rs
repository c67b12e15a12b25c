//! A rebooting rollout, where what costs money is the time that nodes are out of service.

use k8s_tests::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::Options;
use crate::contender::Contender;
use crate::cordons::Cordons;
use crate::fleet::Fleet;
use crate::table::Figures;

/// Most nodes drain within a second, and one in ten takes five to ten.
fn drain_time(node: usize) -> Option<Duration> {
    let mut random = StdRng::seed_from_u64(node as u64);
    let millis = if random.random_bool(0.1) { 5000..10_000 } else { 200..1000 };
    Some(Duration::from_millis(random.random_range(millis)))
}

pub fn spec() -> Value {
    let mut kernel = package("1.0.0");
    kernel["interrupt"] = json!({"type": "reboot"});
    json!({"interruptionBudget": {"percent": 10}, "packages": {"kernel": kernel}})
}

pub fn measure(options: &Options, contender: &Contender, figures: &mut Figures) {
    let fleet = Fleet::start(options, contender, drain_time);
    let resources = [contender.resource("kernel", spec())];
    let cordons = Cordons::during(fleet.cluster.client(), || fleet.roll_out("reboot", &resources, figures));
    figures.add("reboot", "cordoned, node-seconds", cordons.total.as_secs_f64());
    figures.add("reboot", "most nodes cordoned at once", cordons.most_at_once as f64);
}
