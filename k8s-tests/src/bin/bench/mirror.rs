//! A rollout through a Skyhook, and how far its status trails its twin's.

use std::time::Instant;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, join};
use k8s_tests::prelude::*;
use k8s_tests::program::quantile;
use kube::Api;
use kube::core::{ApiResource, DynamicObject, GroupVersion};
use kube::runtime::{WatchStreamExt, watcher};

use crate::fleet::{Fleet, LONGEST_WORK};
use crate::rollout::{RESOURCE, independent_packages};
use crate::table::Figures;

const CHANGES: usize = 9;

type Changes = BoxStream<'static, watcher::Result<DynamicObject>>;

pub fn measure(fleet: &Fleet, packages: usize, figures: &mut Figures) {
    let resource = skyhook(RESOURCE, json!({"packages": independent_packages(packages)}));
    fleet.roll_out("mirror", &[resource], figures);
    let (mut twin, mut legacy) = (watch(fleet, NODEWRIGHT, "NodeWright"), watch(fleet, SKYHOOK, "Skyhook"));
    let mut lag_of = |status| {
        let both = async { join!(shown_at(&mut twin, status), shown_at(&mut legacy, status)) };
        let (first, second) = block_on(async { tokio::time::timeout(LONGEST_WORK, both).await }).expect("see a status");
        second.saturating_duration_since(first).as_secs_f64() * 1000.0
    };
    lag_of("complete");
    let change = |(pause, status)| {
        fleet.wait_idle();
        fleet.cluster.patch(NODEWRIGHT, RESOURCE, json!({"metadata": {"annotations": {key("pause"): pause}}}));
        lag_of(status)
    };
    let changes = [(Some("true"), "paused"), (None, "complete")].into_iter().cycle();
    let lags: Vec<_> = changes.take(CHANGES).map(change).collect();
    figures.add("mirror", "status lag, median ms", quantile(&lags, 0.5));
    figures.add("mirror", "status lag, worst ms", quantile(&lags, 1.0));
    figures.add(
        "mirror",
        "status size, KiB",
        fleet.cluster.get(SKYHOOK, RESOURCE)["status"].to_string().len() as f64 / 1024.0,
    );
}

fn watch(fleet: &Fleet, kind: Kind, name: &str) -> Changes {
    let version: GroupVersion = kind.api_version.parse().expect("a group and version");
    let api = Api::all_with(fleet.cluster.client(), &ApiResource::from_gvk(&version.with_kind(name)));
    watcher(api, watcher::Config::default()).applied_objects().boxed()
}

async fn shown_at(changes: &mut Changes, status: &str) -> Instant {
    while changes.try_next().await.expect("watch a resource").expect("a watch never ends").data["status"]["status"]
        != status
    {}
    Instant::now()
}
