//! The per-node maps of a status, which are cut short before they make the object too large to store.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nodewright_types::{NodeState, NodeWrightStatus, Status, conditions as types, keys};

use super::{conditions::Conditions, survey::Survey};
use crate::time;

const MAX_OBJECT_BYTES: usize = 512 * 1024;
/// For the conditions, the compartments and `managedFields`.
const RESERVED_BYTES: usize = 32 * 1024;
/// A node's status, boot ID, time and punctuation.
const BYTES_PER_NODE: usize = 96;

pub(super) fn fill(status: &mut NodeWrightStatus, conditions: &mut Conditions, survey: &Survey) {
    let state_key = keys::node_state(survey.rollout.name());
    let mut nodes: Vec<_> =
        survey.nodes.iter().filter_map(|it| Some((survey.world.node(it.name)?, it.summary, it.status))).collect();
    let bytes = |node: &crate::observed::NodeView| {
        4 * node.name.len() + BYTES_PER_NODE + node.annotations.get(&state_key).map_or(0, str::len)
    };
    let mut room = MAX_OBJECT_BYTES.saturating_sub(RESERVED_BYTES + survey.rollout.view.bytes);
    if nodes.iter().map(|(node, ..)| bytes(node)).sum::<usize>() > room {
        nodes.retain(|(_, summary, _)| !summary.is_complete());
        let urgency = [Status::Erroring, Status::Blocked, Status::InProgress];
        nodes.sort_by_key(|(.., status)| urgency.iter().position(|urgent| urgent == status).unwrap_or(urgency.len()));
        let fitting =
            nodes.iter().take_while(|(node, ..)| room.checked_sub(bytes(node)).map(|left| room = left).is_some());
        nodes.truncate(fitting.count());
        let message =
            "The per-node maps list only unfinished nodes, failures first, as far as 512 KiB allows. Counts are exact.";
        conditions.raise(types::STATUS_TRUNCATED, "TooManyNodes", message);
    }
    for (node, summary, node_status) in nodes {
        let name = || node.name.to_string();
        status.node_status.insert(name(), node_status);
        let state = node.annotations.get(&state_key).and_then(|json| NodeState::parse(json).ok());
        status.node_state.extend(state.map(|state| (name(), state)));
        status.node_boot_ids.extend((!node.boot_id.is_empty()).then(|| (name(), node.boot_id.clone())));
        status
            .node_priority
            .extend(summary.lifecycle.slot.as_ref().map(|slot| (name(), Time(time::whole_seconds(slot.since)))));
    }
}
