//! Notices that the API server has gone back in time, as it does when etcd is restored from a snapshot.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    mem,
};

use kube::{Resource, runtime::watcher::Event};

/// The resourceVersions that one watch has delivered, by a hash of each object's name.
///
/// The watch has missed nothing up to the newest of them. So a later list that shows an object at a version in that
/// range, other than the one we have, comes from another history. That holds even once etcd has passed its old revision.
#[derive(Default)]
pub(super) struct Versions {
    names: RandomState,
    known: HashMap<u64, u64>,
    newest: u64,
    /// A list that is still arriving, and may never be whole.
    listing: HashMap<u64, u64>,
}

impl Versions {
    /// Takes in an event, and returns whether it contradicts the earlier ones.
    pub fn is_rewound_by<K: Resource>(&mut self, event: &Event<K>) -> bool {
        let entry = |object: &K| {
            let version = object.meta().resource_version.as_ref().and_then(|version| version.parse().ok());
            (self.names.hash_one(&object.meta().name), version.unwrap_or(0))
        };
        match event {
            Event::Init => self.listing.clear(),
            Event::InitApply(object) => {
                let (name, version) = entry(object);
                self.listing.insert(name, version);
                return (1..=self.newest).contains(&version) && self.known.get(&name) != Some(&version);
            }
            Event::InitDone => {
                self.known = mem::take(&mut self.listing);
                self.newest = self.known.values().copied().max().unwrap_or(0);
            }
            Event::Apply(object) => {
                let (name, version) = entry(object);
                self.known.insert(name, version);
                self.newest = version;
            }
            Event::Delete(object) => {
                let (name, version) = entry(object);
                self.known.remove(&name);
                self.newest = version;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use kube::api::ObjectMeta;

    use super::*;

    fn node(name: &str, version: u64) -> Node {
        let (name, resource_version) = (Some(name.to_owned()), Some(version.to_string()));
        Node { metadata: ObjectMeta { name, resource_version, ..ObjectMeta::default() }, ..Node::default() }
    }

    /// Whether this list is a rewind, after `a` went from 10 to 30, `b` stayed at 20 and `c` was deleted at 40.
    fn is_rewind(listed: &[(&str, u64)]) -> bool {
        let mut versions = Versions::default();
        let first = [("a", 10), ("b", 20), ("c", 5)].map(|(name, version)| Event::InitApply(node(name, version)));
        let then = [Event::InitDone, Event::Apply(node("a", 30)), Event::Delete(node("c", 40)), Event::Init];
        assert!(!first.iter().chain(&then).any(|event| versions.is_rewound_by(event)));
        listed.iter().any(|(name, version)| versions.is_rewound_by(&Event::InitApply(node(name, *version))))
    }

    #[test]
    fn a_list_may_be_the_same_or_newer() {
        assert!(!is_rewind(&[("a", 30), ("b", 20)]));
        assert!(!is_rewind(&[("a", 41), ("c", 42), ("d", 43)]));
    }

    #[test]
    fn an_older_a_revived_or_a_missed_version_is_a_rewind() {
        assert!(is_rewind(&[("a", 10), ("b", 20)]));
        assert!(is_rewind(&[("a", 50), ("c", 5)]));
        assert!(is_rewind(&[("b", 35)]));
    }
}
