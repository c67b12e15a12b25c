//! Which packages of one NodeWright the Nodes still record.

use std::collections::BTreeMap;

use nodewright_types::keys::{NodeKey, Prefix};
use nodewright_types::{NodeState, node_state};

use super::lookup::NodeMetadata;

pub struct Installed {
    /// The legacy annotation counts on a node that has not been adopted yet.
    annotations: [String; 2],
    /// One node that has it, by package and version.
    examples: BTreeMap<String, String>,
    /// A node whose record cannot be read may have anything.
    unreadable: Option<String>,
}

impl Installed {
    pub fn new(resource: &str) -> Self {
        let annotations = [Prefix::Current, Prefix::Legacy].map(|prefix| NodeKey::NodeState.key(prefix, resource));
        Self { annotations, examples: BTreeMap::new(), unreadable: None }
    }

    pub fn add_node(&mut self, node: NodeMetadata) {
        let Some(annotation) = self.annotations.iter().find_map(|key| node.annotations.get(key)) else { return };
        match NodeState::parse(annotation) {
            Ok(state) => {
                for key in state.0.into_keys() {
                    self.examples.entry(key).or_insert_with(|| node.name.clone());
                }
            }
            Err(_) => self.unreadable = Some(node.name),
        }
    }

    /// Why the package must be taken as installed, if it must.
    pub fn evidence(&self, package: &str, version: &str) -> Option<String> {
        let recorded = self.examples.get(&node_state::key(package, version));
        let unreadable = || self.unreadable.as_ref().map(|node| format!("the state of node {node} cannot be read"));
        recorded.map(|node| format!("node {node} still has {package} {version}")).or_else(unreadable)
    }
}
