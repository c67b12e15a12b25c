//! A NodeWright's desired state, with everything that follows from its spec worked out once.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;
use k8s_openapi::{
    api::core::v1::{Taint, Toleration},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference},
};
use nodewright_types::{
    Interrupt, NodeWright, NodeWrightSpec, Package, ReturnToService, Verify,
    keys::{self, Prefix},
    names, selector, taint, text,
    validation::{self, Context},
    window::Windows,
};
use serde_json::json;

use crate::{
    budget::{self, Compartment},
    hold::Cause,
    observed::{Name, NodeView, NodeWrightView, PolicyView},
    record::ConfigDigest,
    settings::Settings,
};

/// What a NodeWright, its policy and the operator's settings ask for.
#[derive(Clone, Debug)]
pub struct Desired {
    /// The NodeWright's name.
    pub name: Name,
    /// Its UID. Empty for one that has vanished.
    pub uid: String,
    /// Its spec.
    pub spec: NodeWrightSpec,
    /// Whether it has the pause annotation.
    pub paused: bool,
    /// Whether it has the disable annotation.
    pub disabled: bool,
    /// Whether it is being deleted.
    pub deleting: bool,
    /// Why the spec cannot be used.
    pub fault: Option<Fault>,
    /// Why the policy that it names cannot be used.
    pub policy_fault: Option<String>,
    /// Its budgets, with the default one last.
    pub compartments: Vec<Compartment>,
    /// If it ever drains, the selectors of its protected pods and the operator's, by their label queries.
    pub protection: BTreeMap<String, LabelSelector>,
    /// Changes when the work does, or what a node must show after it.
    pub revision: i64,
    /// By package.
    pub configs: BTreeMap<String, Config>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) generation: i64,
    pub(crate) has_finalizer: bool,
    pub(crate) resets_batches: bool,
    pub(crate) windows: Windows,
    /// The taints that a node may have and still be worked on.
    pub(crate) tolerations: Vec<Toleration>,
    /// Whether it selects or groups nodes by a label that we write, such as another NodeWright's status.
    pub(crate) reads_our_labels: bool,
    selector_is_valid: bool,
}

/// Why a spec cannot be used.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// It does not fit our types.
    Undecodable(String),
    /// It breaks a rule.
    Invalid(String),
}

/// A package's config files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// The ConfigMap that holds them. `None` for a package without config.
    pub config_map: Option<String>,
    pub(crate) digest: ConfigDigest,
    /// Changes when the package's `verify` checks could give another answer. Empty without any.
    pub(crate) check_subject: String,
    /// What an edit of each file sets off. Matching every glob against every file is too slow to do in each plan.
    pub(crate) interrupts: BTreeMap<String, Option<Interrupt>>,
}

impl Desired {
    /// `policy` is the one that the spec names, if it exists.
    pub fn new(view: &NodeWrightView, policy: Option<&PolicyView>, settings: Arc<Settings>) -> Self {
        let spec = view.spec.clone();
        let context = Context { agent_protocol: settings.agent_protocol, ..Context::default() };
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
            let triggered = |key: &String| (key.clone(), package.config_interrupt_for(key));
            let digest = ConfigDigest::of(files);
            let subject =
                |it: &Verify| json!([package.version, package.image_reference(), package.env, digest, it.checks]);
            let check_subject = package.verify.as_ref().map(|it| names::digest(&[&subject(it).to_string()]));
            (
                name.clone(),
                Config {
                    config_map,
                    digest,
                    check_subject: check_subject.unwrap_or_default(),
                    interrupts: files.keys().map(triggered).collect(),
                },
            )
        };
        let protected = settings.protected_pods.iter().chain([&spec.pod_non_interrupt_labels]);
        let protected = protected.filter(|labels| spec.has_interrupts() && !selector::is_empty(labels));
        let protection = protected.filter_map(|it| Some((selector::to_query(it).ok()?, it.clone()))).collect();
        let compartments = budget::compartments(&spec, policy);
        let selectors = compartments.iter().flat_map(|it| &it.selector).chain([&spec.node_selectors]);
        let is_ours = |key: &str| Prefix::split(key).is_some();
        let reads_our_labels = selectors.flat_map(selector::keys).chain(spec.topology_key()).any(is_ours);
        Self {
            reads_our_labels,
            name: view.name.clone(),
            uid: view.uid.clone(),
            generation: view.generation,
            has_finalizer: view.has_finalizer(),
            paused: view.annotations.is_true(keys::PAUSE),
            disabled: view.annotations.is_true(keys::DISABLE),
            deleting: view.deleted_at.is_some(),
            fault: view.decode_error.clone().map(Fault::Undecodable).or(invalid),
            policy_fault,
            compartments,
            resets_batches: spec.resets_batch_state(policy),
            windows: Windows::parse(&spec.maintenance_windows).unwrap_or_default(),
            protection,
            revision: revision(&spec),
            configs: spec.packages.iter().map(config).collect(),
            tolerations: tolerations(&spec, &settings),
            selector_is_valid: selector::validate(&spec.node_selectors).is_empty(),
            spec,
            settings,
        }
    }

    /// Stands in for a NodeWright that went away without its finalizer running, so that its nodes are released.
    pub(crate) fn vanished(name: &str, settings: Arc<Settings>) -> Self {
        let view = NodeWrightView { name: name.into(), ..NodeWrightView::default() };
        Self { deleting: true, fault: None, selector_is_valid: false, ..Self::new(&view, None, settings) }
    }

    /// Whether `nodeSelectors` match.
    pub fn selects(&self, node: &NodeView) -> bool {
        self.selector_is_valid && node.matches(&self.spec.node_selectors)
    }

    /// The value of the node's topology label. A control-plane node goes alone, so it has none.
    pub(crate) fn domain_of<'a>(&self, node: &'a NodeView) -> Option<&'a Name> {
        let domain = node.labels.get_shared(self.spec.topology_key()?);
        if node.is_control_plane() { None } else { domain }
    }

    /// Whether the two may serve their packages with one reboot.
    pub(crate) fn shares_interrupts_with(&self, other: &Self) -> bool {
        self.spec.share_interrupts && other.spec.share_interrupts && self.spec.priority() == other.spec.priority()
    }

    /// For how long a changed node is watched.
    pub(crate) fn watch(&self) -> SignedDuration {
        self.spec.return_to_service.as_ref().map_or_else(|| ReturnToService::default().watch(), ReturnToService::watch)
    }

    /// The DRA drivers whose devices must come back. A deletion waits for none.
    pub(crate) fn drivers(&self) -> &[String] {
        self.spec.return_to_service.as_ref().filter(|_| !self.deleting).map_or(&[], |rules| &rules.devices)
    }

    /// Why it may start nothing new, anywhere.
    pub(crate) fn halts(&self) -> impl Iterator<Item = Cause> {
        let invalid = self.fault.as_ref().map(|(Fault::Invalid(error) | Fault::Undecodable(error))| error);
        let halts = [
            (self.is_frozen() && invalid.is_none()).then_some(Cause::NotTakenUp),
            invalid.map(|error| Cause::SpecInvalid { error: error.as_str().into() }),
            self.paused.then_some(Cause::Paused),
            self.disabled.then_some(Cause::Disabled),
            self.policy_fault.as_deref().map(|error| Cause::PolicyUnusable { error: error.into() }),
        ];
        halts.into_iter().flatten()
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.halts().next().is_some()
    }

    /// Whether its nodes stay exactly as they are. The finalizer comes first, so that nothing is left behind.
    pub(crate) fn is_frozen(&self) -> bool {
        self.fault.is_some() || !(self.has_finalizer || self.deleting)
    }

    pub(crate) fn is_undecodable(&self) -> bool {
        matches!(self.fault, Some(Fault::Undecodable(_)))
    }

    /// Whether later NodeWrights wait for it.
    pub(crate) fn holds_later(&self) -> bool {
        !self.disabled && self.fault.is_none()
    }

    /// Whether the node keeps its runtime-required taint until this NodeWright is complete on it.
    pub(crate) fn gates(&self, node: &NodeView) -> bool {
        self.spec.runtime_required && !self.deleting && self.selects(node)
    }

    /// Whether it asks for that taint to be put on the node, if the node is new.
    pub(crate) fn taints_new(&self, node: &NodeView) -> bool {
        self.spec.auto_taint_new_nodes && self.fault.is_none() && self.gates(node) && !node.is_ignored()
    }

    /// The packages that have `verify`.
    pub fn verified(&self) -> impl Iterator<Item = (&String, &Package, &Verify)> {
        self.spec.packages.iter().filter_map(|(name, package)| Some((name, package, package.verify.as_ref()?)))
    }

    pub(crate) fn uninstalls(&self, package: &Package) -> bool {
        package.uninstall_requested() || (self.deleting && package.uninstall_enabled())
    }

    pub(crate) fn config(&self, package: &str) -> &Config {
        static NONE: Config = Config {
            config_map: None,
            digest: ConfigDigest::EMPTY,
            check_subject: String::new(),
            interrupts: BTreeMap::new(),
        };
        self.configs.get(package).unwrap_or(&NONE)
    }

    pub(crate) fn stage_timeout(&self, package: &str) -> Option<SignedDuration> {
        let default = self.settings.stage_timeout;
        self.spec.packages.get(package).map_or(default, |package| package.stage_timeout(default))
    }

    /// A node that is being worked on may go down without that counting as a foreign taint.
    pub(crate) fn untolerated_taint<'a>(&self, node: &'a NodeView, at_work: bool) -> Option<&'a Taint> {
        let is_outage = |it: &Taint| [keys::NOT_READY_TAINT, keys::UNREACHABLE_TAINT].contains(&it.key.as_str());
        node.taints.iter().find(|it| !(taint::is_tolerated(&self.tolerations, it) || (at_work && is_outage(it))))
    }

    /// Does not block deletion: a foreground delete would otherwise remove the pods that uninstall.
    pub(crate) fn owner_reference(&self) -> OwnerReference {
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

/// Small enough for JSON to hold exactly.
fn revision(spec: &NodeWrightSpec) -> i64 {
    let digest = names::digest(&[&json!([spec.packages, spec.return_to_service]).to_string()]);
    digest.bytes().fold(0, |number, byte| (number * 37 + i64::from(byte)) % (1 << 52))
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
