//! A NodeWright with everything that follows from its spec worked out once.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Taint, Toleration},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use nodewright_types::{
    NodeWright, NodeWrightSpec, Package,
    keys::{self, Prefix},
    names, selector, taint, text,
    validation::{self, Context},
    window::Windows,
};

use crate::{
    Settings,
    budget::{self, Compartment},
    legacy::takeover::Inheritance,
    observed::{Name, NodeView, PolicyView, ResourceView},
    record::ConfigDigest,
};

#[derive(Clone, Debug)]
pub struct Resource {
    pub name: Name,
    pub uid: String,
    pub generation: i64,
    pub spec: NodeWrightSpec,
    pub paused: bool,
    pub disabled: bool,
    pub deleting: bool,
    /// Why the spec cannot be used. Such a resource is frozen: its nodes stay exactly as they are.
    pub fault: Option<Fault>,
    /// Why the policy that it names cannot be used.
    pub policy_fault: Option<String>,
    pub compartments: Vec<Compartment>,
    pub resets_batches: bool,
    pub windows: Windows,
    /// The label query for its protected pods, if it has any and ever drains.
    pub protection_query: Option<String>,
    pub configs: BTreeMap<String, Config>,
    /// The taints that a node may have and still be worked on.
    pub tolerations: Vec<Toleration>,
    pub(crate) inheritance: Inheritance,
    /// Whether it selects or groups nodes by a label that we write, such as another NodeWright's status.
    pub(crate) reads_our_labels: bool,
    selector_is_valid: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Undecodable(String),
    Invalid(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// `None` for a package without config.
    pub config_map: Option<String>,
    pub digest: ConfigDigest,
}

impl Resource {
    pub fn new(view: &ResourceView, policy: Option<&PolicyView>, settings: &Settings) -> Self {
        let spec = view.spec.clone();
        let context = Context { agent_protocol: settings.agent_protocol, policy_missing: false };
        let report = validation::node_wright(&view.name, &spec, &context);
        let invalid = (!report.is_valid()).then(|| Fault::Invalid(report.summary()));
        let policy_fault = spec.policy_name().and_then(|name| match policy.map(|policy| &policy.spec) {
            Some(Ok(_)) => None,
            Some(Err(cause)) => Some(format!("DeploymentPolicy {} is not valid: {cause}", text::quoted(name))),
            None => Some(format!("DeploymentPolicy {} not found", text::quoted(name))),
        });
        let policy = policy.and_then(|policy| policy.spec.as_ref().ok());
        let config = |(name, package): (&String, &Package)| {
            let files = &package.config_map;
            let config_map = (!files.is_empty()).then(|| names::config_map(&view.name, &view.uid, name, files));
            (name.clone(), Config { config_map, digest: ConfigDigest::of(files) })
        };
        let protects = has_interrupts(&spec) && !selector::is_empty(&spec.pod_non_interrupt_labels);
        let compartments = budget::compartments(&spec, policy);
        let selectors = compartments.iter().flat_map(|it| &it.selector).chain([&spec.node_selectors]);
        let is_ours = |key: &str| Prefix::ALL.iter().any(|prefix| prefix.strip(key).is_some());
        let reads_our_labels = selectors.flat_map(selector::keys).chain(spec.topology_key()).any(is_ours);
        Self {
            reads_our_labels,
            name: view.name.clone(),
            uid: view.uid.clone(),
            generation: view.generation,
            paused: view.annotations.is_true(keys::PAUSE),
            disabled: view.annotations.is_true(keys::DISABLE),
            deleting: view.deleted_at.is_some(),
            fault: view.decode_error.clone().map(Fault::Undecodable).or(invalid),
            policy_fault,
            compartments,
            resets_batches: spec.resets_batch_state(policy),
            windows: Windows::parse(&spec.maintenance_windows).unwrap_or_default(),
            protection_query: selector::to_query(&spec.pod_non_interrupt_labels).ok().filter(|_| protects),
            configs: spec.packages.iter().map(config).collect(),
            tolerations: tolerations(&spec, settings),
            inheritance: Inheritance::default(),
            selector_is_valid: selector::validate(&spec.node_selectors).is_empty(),
            spec,
        }
    }

    /// Stands in for a NodeWright that went away without its finalizer running, so that its nodes are released.
    pub(crate) fn vanished(name: &str, settings: &Settings) -> Self {
        let view = ResourceView { name: name.into(), ..ResourceView::default() };
        Self { deleting: true, fault: None, selector_is_valid: false, ..Self::new(&view, None, settings) }
    }

    pub(crate) fn inheriting(self, inheritance: Inheritance) -> Self {
        Self { inheritance, ..self }
    }

    pub fn selects(&self, node: &NodeView) -> bool {
        self.selector_is_valid && node.matches(&self.spec.node_selectors)
    }

    /// Whether it may start nothing new.
    pub fn is_halted(&self) -> bool {
        self.paused || self.disabled || self.fault.is_some() || self.policy_fault.is_some()
    }

    /// Whether later resources wait for it.
    pub fn holds_later(&self) -> bool {
        !self.disabled && self.fault.is_none()
    }

    pub fn uninstalls(&self, package: &Package) -> bool {
        package.uninstall_requested() || (self.deleting && package.uninstall_enabled())
    }

    pub fn config(&self, package: &str) -> &Config {
        static NONE: Config = Config { config_map: None, digest: ConfigDigest::EMPTY };
        self.configs.get(package).unwrap_or(&NONE)
    }

    /// A node that is being worked on may go down without that counting as a foreign taint.
    pub fn untolerated_taint<'a>(&self, node: &'a NodeView, at_work: bool) -> Option<&'a Taint> {
        let is_outage = |it: &Taint| [keys::NOT_READY_TAINT, keys::UNREACHABLE_TAINT].contains(&it.key.as_str());
        node.taints.iter().find(|it| !(taint::is_tolerated(&self.tolerations, it) || (at_work && is_outage(it))))
    }

    /// Does not block deletion: a foreground delete would otherwise remove the pods that uninstall.
    pub fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: <NodeWright as k8s_openapi::Resource>::API_VERSION.to_owned(),
            kind: <NodeWright as k8s_openapi::Resource>::KIND.to_owned(),
            name: self.name.to_string(),
            uid: self.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }
}

/// Whether any work of this spec can need a drain.
pub fn has_interrupts(spec: &NodeWrightSpec) -> bool {
    spec.packages.values().any(|package| package.interrupt.is_some() || !package.config_interrupts.is_empty())
}

pub(crate) fn toleration_of_key(key: &str, effect: Option<&str>) -> Toleration {
    Toleration {
        key: Some(key.to_owned()),
        operator: Some("Exists".to_owned()),
        effect: effect.map(str::to_owned),
        ..Toleration::default()
    }
}

fn tolerations(spec: &NodeWrightSpec, settings: &Settings) -> Vec<Toleration> {
    let mut tolerations = vec![
        toleration_of_key(keys::UNSCHEDULABLE_TAINT, None),
        taint::toleration_for(&settings.runtime_required_taint),
        taint::toleration_for(&taint::legacy_runtime_required()),
    ];
    tolerations.dedup();
    tolerations.extend(spec.additional_tolerations.iter().cloned());
    tolerations
}
