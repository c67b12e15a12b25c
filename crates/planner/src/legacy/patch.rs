//! JSON patches that name what they rely on, and so need no resourceVersion and never conflict with other writers.

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, TestOperation, jsonptr::PointerBuf};
use kube::core::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

use super::metadata::Map;

pub(super) struct Guarded {
    operations: Vec<PatchOperation>,
    changes: bool,
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}

impl Guarded {
    /// A patch that applies only to this very object, while its spec is as it was read.
    pub fn of(object: &ObjectMeta) -> Self {
        let mut patch = Self { operations: Vec::new(), changes: false };
        patch.require(&["metadata", "uid"], &object.uid);
        if let Some(generation) = object.generation {
            patch.require(&["metadata", "generation"], generation);
        }
        patch
    }

    /// Null stands for an absent member.
    pub fn require(&mut self, path: &[&str], value: impl Serialize) {
        self.operations.push(PatchOperation::Test(TestOperation { path: pointer(path), value: json!(value) }));
    }

    pub fn set(&mut self, path: &[&str], value: impl Serialize) {
        self.changes = true;
        self.operations.push(PatchOperation::Add(AddOperation { path: pointer(path), value: json!(value) }));
    }

    /// Turns the labels or annotations `from` into `to`, touching only the keys that differ.
    pub fn edit(&mut self, field: &str, from: &Map, to: &Map) {
        if from.is_empty() && !to.is_empty() {
            self.require(&["metadata", field], Value::Null);
            return self.set(&["metadata", field], to);
        }
        for key in from.keys().filter(|key| !to.contains_key(*key)) {
            self.changes = true;
            self.operations.push(PatchOperation::Remove(RemoveOperation { path: pointer(&["metadata", field, key]) }));
        }
        for (key, value) in to.iter().filter(|(key, value)| from.get(*key) != Some(value)) {
            self.set(&["metadata", field, key], value);
        }
    }

    /// `None` if it would change nothing.
    pub fn finish(self) -> Option<Patch> {
        self.changes.then_some(Patch(self.operations))
    }
}
