//! The nodes and pods that stand before a node. It takes a look at all of them, so only `why` asks.

use super::{reason::Reason, remedies};
use crate::{
    hold::{Blocker, Cause},
    node::{Verdict, verdict},
    observed::{NodeView, RUN_LABEL, Workload},
    record::Phase,
    slots::census::Census,
    summary::NodeSummary,
    work::Need,
    world::{Rollout, World},
};

/// The nodes that this one queues behind.
pub(super) fn nodes(world: &World, rollout: &Rollout, node: &NodeView) -> Vec<Reason> {
    match rollout.wait(&node.name) {
        Some(Cause::Budget { compartment, .. } | Cause::Batch { compartment }) => slot_holders(rollout, compartment),
        Some(Cause::MaxUnavailable { .. }) => {
            let is_queued =
                |name: &str| world.rollouts().iter().filter_map(|it| it.summary(name)).any(NodeSummary::is_queued);
            let out = world.nodes().filter(|node| node.is_out() && !is_queued(&node.name)).map(|node| &node.name);
            vec![Reason::new("NodesOut", "cordoned or not Ready").naming(out)]
        }
        Some(Cause::Ramp { .. }) => {
            let first = rollout.members().filter(|(_, it)| it.lifecycle.slot.is_some() && !it.lifecycle.failed);
            vec![Reason::new("SlotHolders", "these go first").naming(first.map(|(name, _)| name))]
        }
        _ => Vec::new(),
    }
}

fn slot_holders(rollout: &Rollout, compartment: &str) -> Vec<Reason> {
    let census = Census::of(rollout);
    let uses_budget = |it: &NodeSummary| {
        let life = &it.lifecycle;
        let is_counted = (life.slot.is_some() && !it.is_queued()) || life.casualty.is_some() || life.lingers;
        is_counted && rollout.desired.compartments[census.compartment_of(it, life.slot.as_deref())].name == compartment
    };
    let holders = |failed| {
        let holders = rollout.members().filter(move |(_, it)| uses_budget(it) && it.lifecycle.failed == failed);
        holders.map(|(node, _)| &**node)
    };
    let (first_failed, retry) = (holders(true).next().unwrap_or_default(), ["nodewright", "retry", rollout.name()]);
    let failed = Reason::new("FailedSlotHolders", "failed nodes keep their slots")
        .to("see how one failed", &["nodewright", "why", first_failed])
        .to("try them again", &retry)
        .to("leave one out and free its slot", &["nodewright", "node", "ignore", first_failed]);
    let lost = rollout
        .checkpoint
        .failures()
        .filter(|(_, it)| it.has_slot && (it.compartment == compartment || it.compartment.is_empty()));
    let lost = Reason::new("LostSlotHolders", "Nodes that were deleted under the change keep their slots for a while")
        .naming(lost.map(|(name, _)| name))
        .to("go on, if the change did not kill them", &retry);
    vec![Reason::new("SlotHolders", "slots are in use").naming(holders(false)), failed.naming(holders(true)), lost]
}

/// What only pods show: those that the node's drain waits for, or will have to.
pub(super) fn pods(
    world: &World,
    rollout: &Rollout,
    node: &NodeView,
    summary: &NodeSummary,
    pods: &[Workload],
) -> Vec<Reason> {
    let (drain, namespace) = (rollout.desired.spec.drain(), &world.settings.namespace);
    let mut reasons = Vec::new();
    if summary.is_outstanding() {
        let inherited =
            pods.iter().filter(|it| it.is_package_pod(namespace) && !it.labels.contains(RUN_LABEL) && !it.finished);
        reasons.push(
            Reason::new("InheritedPods", "pods of the Go operator still run").naming(inherited.map(Workload::path)),
        );
    }
    let verdicts =
        pods.iter().filter(|pod| !world.is_protected(rollout, pod)).map(|pod| (pod, verdict(pod, &drain, namespace)));
    if summary.lifecycle.phase == Phase::Draining {
        let leaving = verdicts.filter(|(_, verdict)| *verdict == Verdict::Await).map(|(pod, _)| pod.path());
        reasons.push(Reason::new("Terminating", "waiting for pods to shut down").naming(leaving));
    } else if summary.work.need == Need::Drain && !summary.has_begun() && !summary.is_ignored() {
        reasons.extend(protected_pods(world, rollout, node, summary));
        for (pod, verdict) in verdicts {
            let Verdict::Block(reason) = verdict else { continue };
            let blocker =
                Blocker { namespace: pod.namespace.clone(), name: pod.name.clone(), reason, detail: String::new() };
            let reason = remedies::of_hold(rollout, node, &Cause::DrainBlocked(blocker.into()).into());
            reasons.push(Reason { summary: format!("its drain will be blocked by {}", pod.path()), ..reason });
        }
    }
    reasons
}

/// What the node's own holds leave unsaid: a job elsewhere in its domain, the queue, and the end of the protection.
fn protected_pods(world: &World, rollout: &Rollout, node: &NodeView, summary: &NodeSummary) -> Vec<Reason> {
    let Some(cause) = world.protected_around(rollout, &node.name) else { return Vec::new() };
    let is_told = summary.waits_for_protected_pod() || world.oldest_protected(rollout, &node.name).is_some();
    let mut reasons = Vec::from_iter((!is_told).then(|| remedies::of_hold(rollout, node, &cause.into())));
    if summary.is_queued() {
        let detail = "it is cordoned so that no new job starts, and takes a slot only once it is idle";
        reasons.push(Reason::new("InQueue", "in the queue of busy nodes").detail(detail));
    }
    if let Some(at) = rollout.evicts_at() {
        let reason = Reason::new("EvictAfter", "busyNodes.evictAfter ends the wait");
        reasons.push(Reason { until: Some(at), ..reason.detail(&format!("protected pods may be evicted from {at}")) });
    }
    reasons
}
