use std::collections::{BTreeMap, BTreeSet};

use nodewright_types::{
    Stage, agent_protocol,
    keys::{MAX_RESOURCE_NAME, NodeCondition, NodeKey, Prefix},
    names::{self, PodName},
    syntax,
    validation::MAX_VERSION_LENGTH,
};
use proptest::{collection::vec, prelude::*, sample::select};

// Small alphabets and long shared starts, so that cutting and joining would make names collide.
const RESOURCE: &str = "(a{44})?[ab]([-.][ab]){0,2}";
const PACKAGE: &str = "a(a{37})?(-?[ab]){1,2}";
const VERSION: &str = r"v?1\.0\.0(-(a{60})?[aA]([-.]a)?-?)?(\+[aA]-?)?";
const NODE: &str = "(a{45}|a{58}|a{248})?[ab]([-.][ab]){0,2}";

fn assert_distinct<I: Ord>(inputs: Vec<I>, name: impl Fn(&I) -> String, is_valid: fn(&str) -> bool) {
    let inputs = BTreeSet::from_iter(inputs);
    let names: BTreeSet<_> = inputs.iter().map(name).collect();
    assert_eq!(names.len(), inputs.len());
    assert_eq!(names.iter().find(|name| !is_valid(name)), None);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn pod_names_are_valid_and_distinct(inputs in vec((RESOURCE, PACKAGE, VERSION, NODE), 8), stage in select(&Stage::ALL)) {
        // Every mix of the parts, so that many inputs differ in one part only.
        let mixes = (0..1 << 7).flat_map(|bits: usize| {
            inputs.chunks(2).map(move |pair| {
                let bit = |place: usize| (bits >> place) & 1;
                let parts = [&pair[bit(0)].0, &pair[bit(1)].1, &pair[bit(2)].2, &pair[bit(3)].3];
                (parts, [stage, Stage::Apply][bit(4)], [1, 11][bit(5)], [1, 11][bit(6)])
            })
        });
        assert_distinct(
            mixes.collect(),
            |&([resource, package, version, node], stage, run, attempt)| {
                names::pod(&PodName { resource, package, version, stage: stage.as_str(), node, run, attempt })
            },
            syntax::is_dns_label,
        );
    }

    #[test]
    fn config_map_names_are_valid_and_distinct(inputs in vec((RESOURCE, PACKAGE, "[ab]{1,2}", "[ab]{0,2}"), 200)) {
        let name = |(resource, package, key, value): &(String, String, String, String)| {
            names::config_map(resource, "uid", package, &BTreeMap::from([(key.clone(), value.clone())]))
        };
        assert_distinct(inputs, name, syntax::is_dns_subdomain);
    }

    #[test]
    fn label_values_are_valid_and_distinct(nodes in vec(NODE, 100), packages in vec((PACKAGE, VERSION), 200)) {
        for (name, version) in &packages {
            assert!(names::package_label(name, version).starts_with(&format!("{name}-")));
        }
        assert_distinct(nodes, |node| names::node_label(node), syntax::is_label_value);
        assert_distinct(packages, |(name, version)| names::package_label(name, version), syntax::is_label_value);
    }

    #[test]
    fn a_nodes_keys_are_valid_and_parse_back(resource in RESOURCE, prefix in select(&Prefix::ALL)) {
        for kind in NodeKey::ALL {
            let key = kind.key(prefix, &resource);
            prop_assert!(syntax::is_label_key(&key));
            prop_assert_eq!(NodeKey::parse(&key), Some((prefix, kind, resource.as_str())));
        }
        for kind in NodeCondition::ALL {
            let type_ = kind.key(prefix, &resource);
            prop_assert_eq!(NodeCondition::parse(&type_), Some((prefix, kind, resource.as_str())));
        }
    }
}

#[test]
fn the_longest_legal_names_fit_keys_containers_and_host_folders() {
    let (resource, package) = ("r".repeat(MAX_RESOURCE_NAME), "p".repeat(syntax::MAX_PACKAGE_NAME));
    assert!(NodeKey::ALL.iter().all(|kind| syntax::is_label_key(&kind.key(Prefix::Current, &resource))));
    let containers = Stage::SKIPPABLE_CHECKS
        .into_iter()
        .chain([Stage::Uninstall])
        .flat_map(|stage| [names::stage_container(&package, stage), names::check_container(&package, stage)]);
    assert_distinct(containers.chain([names::init_container(&package)]).collect(), String::clone, syntax::is_dns_label);
    let (uid, version) = ("u".repeat(36), "1".repeat(MAX_VERSION_LENGTH));
    assert!(agent_protocol::resource_id(&resource, &uid, u64::MAX, &package, &version).len() <= 255);
}

#[test]
fn ordinary_names_stay_readable() {
    assert_eq!(names::node_label("ip-10-0-0-1.ec2.internal"), "ip-10-0-0-1.ec2.internal");
    assert_eq!(names::package_label("tuning", "1.2.3"), "tuning-1.2.3");
    assert_eq!(NodeKey::NodeState.key(Prefix::Legacy, "a"), "skyhook.nvidia.com/nodeState_a");
    assert_eq!(NodeCondition::NotReady.key(Prefix::Current, "a"), "nodewright.nvidia.com/a/NotReady");
}

#[test]
fn the_go_operators_names_are_reproduced() {
    let parts = ["gpu-init", "tuning", "1.0.0", "apply", "worker-7"];
    assert_eq!(names::safe(63, &parts), "gpu-init-tuning-1-0-0-apply-worker-7-05af19f4");
}
