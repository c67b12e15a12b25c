//! The Pods that run a package's stages and its interrupts.

mod metadata;
mod preflight;
mod test;

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, EnvVar, HostPathVolumeSource, LocalObjectReference, Pod, PodSpec,
    SecurityContext, Volume, VolumeMount,
};
use kube::core::ObjectMeta;
use nodewright_types::{
    Package, Stage,
    agent_protocol::{self as agent, InterruptData, Protocol, env},
    keys, names,
};
use serde_json::json;

pub(crate) use self::{preflight::preflight_pod, test::test_pod};
use crate::{
    desired::{Desired, toleration_of_key},
    observed::{ATTEMPT_LABEL, NodeView, PackageAnnotation, RUN_LABEL},
    record::{InheritedCopy, InterruptRun, Run, StageRun},
};

/// The folder comes from a variable, so no name or version is ever read as shell.
const COPY_SCRIPT: &str = r#"mkdir -p "/root/$SKYHOOK_DIR" && cp -rf /skyhook-package/* "/root/$SKYHOOK_DIR""#;

/// The stages that one Pod runs, starting from this one.
pub fn stages_from(first: Stage) -> &'static [Stage] {
    match first {
        Stage::Apply => &[Stage::Apply, Stage::Config],
        Stage::Upgrade => &[Stage::Upgrade, Stage::Config],
        Stage::Config => &[Stage::Config],
        Stage::PostInterrupt => &[Stage::PostInterrupt],
        Stage::Uninstall => &[Stage::Uninstall],
        Stage::Interrupt | Stage::UninstallInterrupt => &[],
    }
}

/// Changes when an edit of the package would change its stage containers.
pub(crate) fn containers_digest(package: &Package) -> String {
    let resources = package.resources.as_ref().and_then(|resources| resources.requirements());
    let parts =
        json!([package.image_reference(), package.agent_override(), package.env, resources, package.skip_checks]);
    names::digest(&[&parts.to_string()])
}

/// One package on one node.
pub(crate) struct PodContext<'a> {
    pub desired: &'a Desired,
    pub node: &'a NodeView,
    pub name: &'a str,
    pub package: &'a Package,
    pub order: u32,
    pub inherited_copy: Option<&'a InheritedCopy>,
    /// Whether its steps run whatever the host's flags say.
    pub redoes_steps: bool,
}

impl PodContext<'_> {
    pub fn interrupt_inputs(&self) -> String {
        names::digest(&[self.agent_image(), self.desired.settings.image_pull_secret.as_deref().unwrap_or_default()])
    }

    pub fn stage_inputs(&self) -> String {
        names::digest(&[
            &self.interrupt_inputs(),
            self.desired.config(self.name).config_map.as_deref().unwrap_or_default(),
        ])
    }

    pub fn stage_pod(&self, StageRun { run, stage: first, .. }: &StageRun, copy: u64) -> Pod {
        let folder = self.copy_folder(copy);
        let container = |name, args| self.agent_container(name, args, self.stage_env(copy));
        let mut containers = vec![self.copy_container(&folder, names::CONFIG_VOLUME)];
        for &stage in stages_from(*first) {
            let name = names::stage_container(self.name, stage);
            match self.desired.settings.agent_protocol.for_package(self.package) {
                Protocol::V2 => containers.push(container(name, agent::run_args(stage, &folder))),
                Protocol::V1 => containers.extend([
                    container(name, agent::stage_args(stage, &folder)),
                    container(names::check_container(self.name, stage), agent::check_args(stage, &folder)),
                ]),
            }
        }
        self.pod(run, *first, first.as_str(), containers)
    }

    /// The package's variables, under ours.
    fn stage_env(&self, copy: u64) -> Vec<EnvVar> {
        let mut ours = self.agent_env(copy);
        ours.push(variable(env::SKIP_CHECKS, agent::format_skip_checks(&self.package.skip_checks)));
        ours.extend(self.redoes_steps.then(|| variable(env::ALWAYS_RUN_STEP, true.to_string())));
        let theirs = self.package.env.iter().filter(|theirs| ours.iter().all(|it| it.name != theirs.name));
        theirs.chain(&ours).cloned().collect()
    }

    /// Runs from the copy that was installed, if there is one: steps may have left files there for their checks.
    pub fn verify_pod(&self, run: &Run, checks: &[Stage], copy: Option<u64>) -> Pod {
        let scratch = || agent::scratch_dir(&self.copy_folder(run.id), agent::VERIFY);
        let folder = copy.map_or_else(scratch, |copy| self.copy_folder(copy));
        let (name, args) = (names::inspection_container(self.name, agent::VERIFY), agent::verify_args(checks, &folder));
        let container = self.agent_container(name, args, self.stage_env(copy.unwrap_or(run.id)));
        let copier = copy.is_none().then(|| self.copy_container(&folder, names::CONFIG_VOLUME));
        self.pod(run, Stage::Config, agent::VERIFY, copier.into_iter().chain([container]).collect())
    }

    /// `copy` is `None` where no stage of ours has put the package on the host.
    pub fn interrupt_pod(
        &self,
        InterruptRun { run, interrupt, boot_id, inherited_id, .. }: &InterruptRun,
        stage: Stage,
        copy: Option<u64>,
    ) -> Pod {
        let folder = self.copy_folder(copy.unwrap_or(run.id));
        let args = agent::interrupt_args(&folder, &InterruptData::from(interrupt));
        let mut variables = self.agent_env(run.id);
        for id in variables.iter_mut().filter(|it| it.name == env::RESOURCE_ID && inherited_id.is_some()) {
            id.value.clone_from(inherited_id);
        }
        variables.push(variable(env::BOOT_ID, boot_id.clone()));
        let container = self.agent_container(names::INTERRUPT_CONTAINER.to_owned(), args, variables);
        let copier = copy.is_none().then(|| self.copy_container(&folder, names::CONFIG_VOLUME));
        self.pod(run, stage, stage.as_str(), copier.into_iter().chain([container]).collect())
    }

    fn config_volume(&self, name: &str) -> Option<Volume> {
        let config_map = self.desired.config(self.name).config_map.clone()?;
        let source = ConfigMapVolumeSource { name: config_map, ..ConfigMapVolumeSource::default() };
        Some(Volume { name: name.to_owned(), config_map: Some(source), ..Volume::default() })
    }

    /// `purpose` is its `stage` label.
    fn pod(&self, run: &Run, stage: Stage, purpose: &str, mut containers: Vec<Container>) -> Pod {
        let copies = containers.iter().any(|it| it.name == names::init_container(self.name));
        // The kubelet evicts jobs to make room for a critical pod, and a pod that only looks must cost none.
        let changes_host = purpose == stage.as_str();
        let main = containers.pop();
        let mut metadata = object_meta(self.desired, &self.node.name, run, purpose, &self.annotation(stage));
        let host = HostPathVolumeSource { path: "/".to_owned(), type_: None };
        let mut volumes =
            vec![Volume { name: names::ROOT_VOLUME.to_owned(), host_path: Some(host), ..Volume::default() }];
        if copies {
            metadata.annotations.get_or_insert_default().extend(metadata::annotations(self));
            volumes.push(metadata::volume());
            volumes.extend(self.config_volume(names::CONFIG_VOLUME));
        }
        let spec = PodSpec {
            node_name: Some(self.node.name.to_string()),
            host_pid: Some(true),
            host_network: Some(true),
            priority_class_name: self.desired.settings.package_priority_class.clone().filter(|_| changes_host),
            termination_grace_period_seconds: if stage.is_interrupt() {
                None
            } else {
                self.package.graceful_shutdown_seconds()
            },
            init_containers: Some(containers).filter(|it| !it.is_empty()),
            containers: main.into_iter().collect(),
            volumes: Some(volumes),
            ..common_spec(self.desired)
        };
        Pod { metadata, spec: Some(spec), status: None }
    }

    fn annotation(&self, stage: Stage) -> PackageAnnotation {
        PackageAnnotation {
            name: self.name.to_owned(),
            version: self.package.version.clone(),
            node_wright: self.desired.name.to_string(),
            stage,
            image: self.package.repository().to_owned(),
            container_sha: self.package.digest().unwrap_or_default().to_owned(),
        }
    }

    fn copy_container(&self, folder: &str, config_volume: &str) -> Container {
        // A file at a time, which leaves the image's own files beside them visible and brings no symlinks.
        let file = |volume: &str, folder: &str, key: &str| VolumeMount {
            name: volume.to_owned(),
            mount_path: format!("{folder}/{key}"),
            sub_path: Some(key.to_owned()),
            read_only: Some(true),
            ..VolumeMount::default()
        };
        let mut container = host_container(names::init_container(self.name), self.package.image_reference());
        let node_files = metadata::FILES.iter().map(|key| file(names::METADATA_VOLUME, agent::METADATA_DIR, key));
        let config_files = self.package.config_map.keys().map(|key| file(config_volume, agent::CONFIG_DIR, key));
        container.volume_mounts.get_or_insert_default().extend(node_files.chain(config_files));
        Container {
            image_pull_policy: Some("Always".to_owned()),
            command: Some(["/bin/sh", "-c", COPY_SCRIPT].map(str::to_owned).into()),
            env: Some(vec![variable(env::SKYHOOK_DIR, folder.to_owned())]),
            resources: self.package.resources.as_ref().and_then(|resources| resources.requirements()),
            ..container
        }
    }

    fn agent_container(&self, name: String, args: Vec<String>, env: Vec<EnvVar>) -> Container {
        let resources = self.package.resources.as_ref().and_then(|resources| resources.requirements());
        Container { args: Some(args), env: Some(env), resources, ..host_container(name, self.agent_image().to_owned()) }
    }

    fn agent_image(&self) -> &str {
        self.package.agent_override().unwrap_or(&self.desired.settings.agent_image)
    }

    fn agent_env(&self, number: u64) -> Vec<EnvVar> {
        let (desired, settings) = (self.desired, &self.desired.settings);
        let under = |root: &str| format!("{}/{}", root.trim_end_matches('/'), desired.name);
        vec![
            variable(env::LOG_DIR, under(&settings.agent_log_root)),
            variable(env::ROOT_DIR, under(&settings.copy_dir_root)),
            variable(env::COPY_RESOLV, false.to_string()),
            variable(
                env::RESOURCE_ID,
                agent::resource_id(&desired.name, &desired.uid, number, self.name, &self.package.version),
            ),
            variable(env::NODE_ORDER, self.order.to_string()),
        ]
    }

    fn copy_folder(&self, copy: u64) -> String {
        let Self { desired, name, package, .. } = self;
        let (uid, number) = self.inherited_copy.map_or((&desired.uid, copy), |it| (&it.uid, it.generation));
        agent::copy_dir(&desired.settings.copy_dir_root, &desired.name, name, &package.version, uid, number)
    }
}

fn common_spec(desired: &Desired) -> PodSpec {
    // With no time limit, so that the Pod outlasts a slow reboot.
    let outages = [keys::NOT_READY_TAINT, keys::UNREACHABLE_TAINT].map(|key| toleration_of_key(key, Some("NoExecute")));
    PodSpec {
        restart_policy: Some("Never".to_owned()),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        image_pull_secrets: desired.settings.image_pull_secret.clone().map(|name| vec![LocalObjectReference { name }]),
        tolerations: Some(desired.tolerations.iter().cloned().chain(outages).collect()),
        ..PodSpec::default()
    }
}

fn object_meta(desired: &Desired, node: &str, run: &Run, purpose: &str, about: &PackageAnnotation) -> ObjectMeta {
    let (package, version) = (about.name.as_str(), about.version.as_str());
    let labels = [
        (keys::NAME, desired.name.to_string()),
        (keys::PACKAGE, names::package_label(package, version)),
        (keys::STAGE, purpose.to_owned()),
        (keys::NODE, names::node_label(node)),
        (keys::GENERATION, desired.generation.to_string()),
        (RUN_LABEL, run.id.to_string()),
        (ATTEMPT_LABEL, run.attempt.to_string()),
    ];
    let interrupt = about.stage.is_interrupt().then(|| (keys::INTERRUPT, keys::INTERRUPT_VALUE.to_owned()));
    let name = names::PodName {
        resource: &desired.name,
        package,
        version,
        stage: purpose,
        node,
        run: run.id,
        attempt: run.attempt,
    };
    ObjectMeta {
        name: Some(names::pod(&name)),
        namespace: Some(desired.settings.namespace.clone()),
        labels: Some(labels.into_iter().chain(interrupt).map(|(key, value)| (key.to_owned(), value)).collect()),
        annotations: serde_json::to_string(about).ok().map(|json| [(keys::PACKAGE.to_owned(), json)].into()),
        owner_references: Some(vec![desired.owner_reference()]),
        ..ObjectMeta::default()
    }
}

fn host_container(name: String, image: String) -> Container {
    let root = VolumeMount {
        name: names::ROOT_VOLUME.to_owned(),
        mount_path: agent::HOST_ROOT.to_owned(),
        mount_propagation: Some("HostToContainer".to_owned()),
        ..VolumeMount::default()
    };
    Container {
        name,
        image: Some(image),
        security_context: Some(SecurityContext { privileged: Some(true), ..SecurityContext::default() }),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        volume_mounts: Some(vec![root]),
        ..Container::default()
    }
}

fn variable(name: &str, value: String) -> EnvVar {
    EnvVar { name: name.to_owned(), value: Some(value), value_from: None }
}
