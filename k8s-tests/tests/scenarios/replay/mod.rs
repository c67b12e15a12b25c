//! The Go operator's own end-to-end suites, each with its later edits. `NODEWRIGHT_CORPUS` names their manifests.

mod installs;
mod policies;
mod story;
mod uninstalls;
mod updates;

use std::{collections::BTreeSet, sync::Mutex, thread};

use k8s_tests::api::text;
use k8s_tests::paths::entries;
use k8s_tests::prelude::*;

use story::Story;

/// A suite's folder, and what happens in it.
type Suite = (&'static str, fn(&mut Story));

const SIDE_BY_SIDE: usize = 4;

fn replay_all(front: Kind<'static>) {
    let manifests = corpus().join("manifests");
    let suites = [installs::SUITES, policies::SUITES, uninstalls::SUITES, updates::SUITES].concat();
    let known: BTreeSet<_> = suites.iter().chain([&installs::ORDERED]).map(|(name, _)| manifests.join(name)).collect();
    assert_eq!(known, entries(&manifests).into_iter().collect(), "every suite has a story");

    let cluster = Cluster::start();
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").webhooks().start();
    let replay = |(name, tell): Suite| {
        println!("{name}");
        let mut story = Story::new(&cluster, manifests.join(name), front);
        tell(&mut story);
        story.assert_every_file_was_used();
    };
    // Its `sequencing: all` would hold every other suite.
    replay(installs::ORDERED);
    let queue = Mutex::new(suites);
    let next = || queue.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..SIDE_BY_SIDE {
            scope.spawn(|| std::iter::from_fn(next).for_each(replay));
        }
    });
    assert_eq!(cluster.safety().violations, [""; 0]);
    cluster.assert_quiet();
}

#[test]
#[ignore = "needs NODEWRIGHT_CORPUS"]
fn every_suite_settles_as_skyhooks() {
    replay_all(SKYHOOK);
}

#[test]
#[ignore = "needs NODEWRIGHT_CORPUS"]
fn every_suite_settles_as_nodewrights() {
    replay_all(NODEWRIGHT);
}
