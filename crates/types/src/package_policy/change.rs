//! What an edit of a spec does to each image that it runs.

use std::{collections::BTreeMap, fmt, mem};

use serde::Deserialize;

use super::image::ImageName;
use crate::{Image, NodeTest, NodeWrightSpec, Package};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Operation {
    Add,
    Update,
    Remove,
}

/// What the rules see of a package.
pub struct Software {
    pub image: ImageName,
    pub has_inline_version: bool,
    pub version: String,
    pub digest: Option<String>,
    pub agent: Option<ImageName>,
}

pub struct Change {
    pub operation: Operation,
    key: String,
    pub software: Software,
}

impl Change {
    fn new(operation: Operation, key: &str, package: &Package) -> Self {
        let software = Software {
            image: ImageName::new(&package.image),
            has_inline_version: Image::split(&package.image).repository != package.image,
            version: package.version.clone(),
            digest: package.digest().map(str::to_owned),
            agent: package.agent_override().map(ImageName::new),
        };
        Self { operation, key: key.to_owned(), software }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Software { image, version, .. } = &self.software;
        write!(f, "{:?} {}={}:{version}", self.operation, self.key, image.repository)
    }
}

pub fn between(old: Option<&NodeWrightSpec>, new: Option<&NodeWrightSpec>) -> Vec<Change> {
    let ((old, old_rest), (new, new_rest)) = (split(old), split(new));
    // The rest of the spec decides where and how fast every package runs.
    let is_rest_edited = old_rest != new_rest;
    let mut changes = Vec::new();
    for (key, package) in &new {
        let Some(before) = old.get(key) else {
            changes.push(Change::new(Operation::Add, key, package));
            continue;
        };
        let starts_uninstall = package.uninstall_requested() && !before.uninstall_requested();
        let only_uninstalls = starts_uninstall && Package { uninstall: before.uninstall, ..package.clone() } == *before;
        if is_rest_edited || (package != before && !only_uninstalls) {
            changes.push(Change::new(Operation::Update, key, package));
        }
        if starts_uninstall || ImageName::new(&package.image).repository != ImageName::new(&before.image).repository {
            changes.push(Change::new(Operation::Remove, key, before));
        }
    }
    let removed = old.iter().filter(|(key, _)| !new.contains_key(*key));
    changes.extend(removed.map(|(key, package)| Change::new(Operation::Remove, key, package)));
    changes
}

/// Everything that a spec runs, and the rest of it, each in the one spelling that its meaning has.
fn split(spec: Option<&NodeWrightSpec>) -> (BTreeMap<String, Package>, NodeWrightSpec) {
    let mut rest = spec.map(NodeWrightSpec::normalized).unwrap_or_default();
    let mut packages = mem::take(&mut rest.packages);
    let test = rest.return_to_service.as_ref().and_then(|it| it.test.as_ref());
    packages.extend(test.map(|test| (format!("{}.test", NodeTest::PACKAGE), as_package(&test.image))));
    (packages, rest)
}

/// The tag stands for `version`, and the digest for `containerSHA`.
fn as_package(reference: &str) -> Package {
    let Image { repository, tag, digest } = Image::split(reference);
    let version = tag.unwrap_or(if digest.is_some() { "" } else { "latest" }).to_owned();
    Package { image: repository.to_owned(), version, container_sha: digest.map(str::to_owned), ..Package::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    fn image_fields(path: &str, schema: &Value) -> Vec<String> {
        let mut found = Vec::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            for inner in [field, &field["items"], &field["additionalProperties"]] {
                found.extend(image_fields(&path, inner));
            }
            if name.to_lowercase().contains("image") {
                found.push(path);
            }
        }
        found
    }

    #[test]
    fn the_policy_knows_every_field_that_names_an_image() {
        let [definition, ..] = crate::crd::all();
        let spec = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        let judged = ["spec.packages.agentImageOverride", "spec.packages.image", "spec.returnToService.test.image"];
        assert_eq!(image_fields("spec", spec), judged, "`split` must return each image that a spec runs");
    }
}
