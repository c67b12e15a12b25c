//! The names in a spec that no selected node has. Most are typing mistakes, and each turns a safeguard off or never lets
//! a node return. Admission, `plan` and the status all ask here.

use nodewright_types::{NodeWrightSpec, text};

use crate::observed::NodeView;

/// Starts with every name, and crosses off those that it finds.
#[derive(Clone, Debug)]
pub struct Unmatched<'a> {
    names: Vec<(Field, &'a str)>,
    has_seen_a_node: bool,
}

#[derive(Clone, Copy, Debug)]
enum Field {
    TopologyKey,
    Allocatable,
    Condition,
}

impl<'a> Unmatched<'a> {
    /// Before any node has been seen.
    pub fn new(spec: &'a NodeWrightSpec) -> Self {
        let mut names = Vec::from_iter(spec.topology_key().map(|key| (Field::TopologyKey, key)));
        if let Some(rules) = &spec.return_to_service {
            names.extend(rules.allocatable.iter().map(|name| (Field::Allocatable, name.as_str())));
            names.extend(rules.conditions.iter().map(|it| (Field::Condition, it.type_.as_str())));
        }
        Self { names, has_seen_a_node: false }
    }

    /// Given all the selected nodes. It looks at no more of them than it must.
    pub fn among<'n>(spec: &'a NodeWrightSpec, selected: impl IntoIterator<Item = &'n NodeView>) -> Self {
        let (mut unmatched, mut selected) = (Self::new(spec), selected.into_iter());
        while !unmatched.is_empty()
            && let Some(node) = selected.next()
        {
            unmatched.see(node);
        }
        unmatched
    }

    /// Takes in a selected node.
    pub fn see(&mut self, node: &NodeView) {
        self.has_seen_a_node = true;
        self.names.retain(|(field, name)| match field {
            Field::TopologyKey => !node.labels.contains(name),
            Field::Allocatable => !node.allocatable.contains(name),
            Field::Condition => !node.conditions.contains(name),
        });
    }

    /// Whether no name is left to find.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// One for each name. A pool that has no nodes yet says nothing about them.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |(field, name): &(Field, &str)| {
            let (path, what, result) = match field {
                Field::TopologyKey => ("topologyKey", "label", "each node goes alone, and the budget counts nodes"),
                Field::Allocatable => ("returnToService.allocatable", "resource", "nothing checks that it is back"),
                Field::Condition => ("returnToService.conditions", "condition", "a changed node waits until it has"),
            };
            format!("spec.{path}: no selected node has the {what} {}, so {result}", text::quoted(name))
        };
        self.names.iter().filter(|_| self.has_seen_a_node).map(warning).collect()
    }
}
