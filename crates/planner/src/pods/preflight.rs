//! The Pod that finds out whether packages can start, without running a step.

use k8s_openapi::api::core::v1::{Container, Pod};
use nodewright_types::{
    Stage,
    agent_protocol::{self as agent, PREFLIGHT, Protocol},
    names,
};

use super::PodContext;
use crate::record::Run;

/// NVIDIA's agent has no such mode, so its packages are only pulled and started.
const LOOK_SCRIPT: &str = "test -d /skyhook-package";

/// For these packages, each with the stages that it has ahead. It runs in the name of the first.
pub(crate) fn preflight_pod(run: &Run, packages: &[(PodContext, Vec<Stage>)]) -> Option<Pod> {
    let (mut containers, mut volumes) = (Vec::new(), Vec::new());
    for (index, (it, stages)) in packages.iter().enumerate() {
        let volume =
            if index == 0 { names::CONFIG_VOLUME.to_owned() } else { format!("{}-{index}", names::CONFIG_VOLUME) };
        if index > 0 {
            volumes.extend(it.config_volume(&volume));
        }
        let folder = agent::scratch_dir(&it.copy_folder(run.id), PREFLIGHT);
        let copier = it.copy_container(&folder, &volume);
        match it.desired.settings.agent_protocol.for_package(it.package) {
            Protocol::V1 => {
                containers.push(Container {
                    command: Some(["/bin/sh", "-c", LOOK_SCRIPT].map(String::from).into()),
                    ..copier
                });
            }
            Protocol::V2 => {
                let (name, args) =
                    (names::inspection_container(it.name, PREFLIGHT), agent::preflight_args(stages, &folder));
                containers.extend([copier, it.agent_container(name, args, it.stage_env(run.id))]);
            }
        }
    }
    let (owner, stages) = packages.first()?;
    let mut pod = owner.pod(run, *stages.first()?, PREFLIGHT, containers);
    pod.spec.as_mut()?.volumes.get_or_insert_default().extend(volumes);
    Some(pod)
}
