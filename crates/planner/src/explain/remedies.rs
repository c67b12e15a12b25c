//! Each hold's detail, and the commands that would move it. The one that risks least comes first.

use nodewright_types::{duration, keys, taint};

use super::reason::Reason;
use crate::{
    hold::{Blocker, BlockerReason, Cause, Failure, Hold},
    observed::NodeView,
    time,
    world::Rollout,
};

pub(super) fn of_hold(rollout: &Rollout, view: &NodeView, hold: &Hold) -> Reason {
    let (name, node, spec) = (rollout.name(), &*view.name, &rollout.desired.spec);
    let namespace = &rollout.desired.settings.namespace;
    let (edit, describe) = (["edit", "nodewright", name], ["describe", "node", node]);
    let retry = ["nodewright", "retry", name, "--node", node];
    let status = ["nodewright", "status", name];
    let policies = || format!("deploymentpolicies.{}", keys::GROUP);
    let reason = Reason::of(hold);
    match &hold.cause {
        Cause::NotTakenUp => reason.to("see whether it runs", &["get", "pods", "-n", namespace]),
        Cause::SpecInvalid { error } => reason.detail(error).to("mend it", &edit),
        Cause::Paused => reason.to("go on", &["nodewright", "resume", name]),
        Cause::Disabled => reason.to("go on", &["nodewright", "enable", name]),
        Cause::PolicyUnusable { .. } => reason.to("see the policies", &["get", &policies()]),
        Cause::StateUnreadable { error } => {
            let reset = ["nodewright", "node", "reset", node, "--nodewright", name];
            reason.detail(error).to("look at the node", &describe).to("run every package here again", &reset)
        }
        Cause::Ignored => reason.to("take it back in", &["nodewright", "node", "unignore", node]),
        Cause::Taint { taint } => match view.taints.iter().find(|it| taint::format(it) == **taint) {
            // Kubernetes would put its own taints straight back.
            Some(it) if !it.key.starts_with("node.kubernetes.io/") => reason
                .to("look at the node", &describe)
                .to("add it to additionalTolerations", &edit)
                .to("remove it", &["taint", "node", node, &format!("{}:{}-", it.key, it.effect)]),
            _ => reason.to("see what ails the node", &describe),
        },
        Cause::DependencyUninstalled { .. } => reason.to("change either", &edit),
        // Disabling it would get this node going, but it may be another team's, and would stop on every node.
        Cause::EarlierNodeWright { name, .. } => reason.to("see how far that is", &["nodewright", "status", name]),
        Cause::MateBehind { node, .. } | Cause::MateTainted { node, .. } => {
            reason.to("see what moves that node", &["nodewright", "why", node])
        }
        Cause::Window { .. } => reason.to("change maintenanceWindows", &edit),
        Cause::Budget { .. } => {
            let unit = spec.topology_key().map(|key| format!(", counted in domains of {key}")).unwrap_or_default();
            let reason =
                Reason { summary: format!("{}{unit}", hold.cause), ..reason.to("see what holds the slots", &status) };
            match spec.policy_name() {
                Some(policy) => reason.to("raise the budget", &["edit", &policies(), policy]),
                None => reason.to("raise interruptionBudget", &edit),
            }
        }
        Cause::Batch { .. } => reason.to("follow the batch", &["nodewright", "status", name, "--watch"]),
        Cause::KubeletSilent | Cause::Claimed { .. } | Cause::VolumesAttached => {
            reason.to("look at the node", &describe)
        }
        Cause::Casualty { .. } => {
            reason.to("look at the node", &describe).to("blame its hardware, and free its slot", &retry)
        }
        Cause::ControlPlaneOut { node } => reason.to("see what moves that node", &["nodewright", "why", node]),
        Cause::ControlPlaneLost { name, .. } => {
            reason.to("go on, once etcd can spare another member", &["nodewright", "retry", name])
        }
        Cause::Ramp { .. } => {
            reason.to("see how far they are", &status).to("set an interruptionBudget of your own", &edit)
        }
        Cause::Stopped { .. } | Cause::Casualties { .. } => {
            reason.to("see what failed", &status).to("retry the failures and go on", &["nodewright", "retry", name])
        }
        Cause::MaxUnavailable { .. } | Cause::DomainTooLarge { .. } => {
            let operator = ["edit", "deployments", "-n", namespace, "-l", "control-plane=controller-manager"];
            reason.to("see which nodes are out", &["get", "nodes"]).to("raise MAX_UNAVAILABLE", &operator)
        }
        // No command is offered to end it: it is protected because someone's work would be lost.
        Cause::ProtectedPod { node: host, pod } => {
            let Some((namespace, name)) = pod.split_once('/') else { return reason };
            let reason = reason.to("see whose it is", &["describe", "pod", name, "-n", namespace]);
            if **host == *node {
                return reason.detail(pod);
            }
            let summary = "waiting for a protected pod in its domain to end".to_owned();
            Reason { summary, is_for_a_mate: true, ..reason.detail(&format!("{pod} on {host}")) }
        }
        Cause::Draining { timed_out: true } => {
            let limit = spec.drain().timeout.map(|it| format!(" after {}", duration::format(it))).unwrap_or_default();
            Reason { summary: format!("{}{limit}", hold.cause), ..reason.to("try again", &retry) }
        }
        Cause::DrainBlocked(pod) => of_blocker(reason, pod, &edit),
        Cause::DomainPreparing => {
            let mates = rollout.summary(node).into_iter().flat_map(|it| rollout.mates(it));
            reason.naming(mates.filter(|(_, it)| it.lifecycle.is_preflighting).map(|(name, _)| name))
        }
        Cause::DomainDraining => reason.naming(rollout.mates_undrained(node)),
        Cause::DomainChanging => reason.naming(rollout.mates_changing(node)),
        Cause::Run(run) => {
            let reason = reason.detail(run.failure.message());
            match run.failure {
                Failure::CannotPull(_) => reason.to("mend the image or version", &edit),
                Failure::CannotRun(_) => reason.to("see what the node has room for", &describe),
                _ if run.gave_up => with_log(reason, name, node, &run.package).to("try again", &retry),
                _ => with_log(reason, name, node, &run.package),
            }
        }
        Cause::NotReady => reason.to("look at the node", &describe),
        Cause::Unfit { reason: unfit, .. } => reason
            .detail(unfit)
            .to("look at the node", &describe)
            .to("leave it cordoned and free its slot", &["nodewright", "node", "ignore", node]),
        Cause::Soaking => {
            reason.detail(&hold.until.map(|it| format!("until {}", time::whole_seconds(it))).unwrap_or_default())
        }
        _ => reason,
    }
}

pub(super) fn with_log(reason: Reason, node_wright: &str, node: &str, package: &str) -> Reason {
    reason.to("see its log", &["nodewright", "package", "logs", package, "--nodewright", node_wright, "--node", node])
}

fn of_blocker(reason: Reason, pod: &Blocker, edit: &[&str]) -> Reason {
    let Blocker { namespace, name, detail, .. } = pod;
    let [describe, delete] = ["describe", "delete"].map(|verb| [verb, "pod", name, "-n", namespace]);
    match pod.reason {
        BlockerReason::PodDisruptionBudget => reason
            .detail(format!("a PodDisruptionBudget forbids its eviction. {detail}").trim_end())
            .to("see what the budget lacks", &["get", "poddisruptionbudgets", "-n", namespace]),
        BlockerReason::UnmanagedPod => reason
            .detail("no controller would create it again")
            .to("see whose it is", &describe)
            .to("give the pod up", &delete)
            .to("evict all such pods, with drainConfig.force", edit),
        BlockerReason::EmptyDirData => reason
            .detail("its emptyDir data would be lost")
            .to("see whose it is", &describe)
            .to("give the data up", &delete)
            .to("evict all such pods, with drainConfig.deleteEmptyDirData", edit),
        BlockerReason::PodReturns => {
            reason.detail("something keeps putting it on the node, past the scheduler").to("see whose it is", &describe)
        }
        BlockerReason::EvictionRefused => {
            reason.detail(&format!("its eviction was refused: {detail}")).to("look at it", &describe)
        }
    }
}
