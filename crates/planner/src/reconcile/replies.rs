//! What each reply teaches. A reply may arrive after later watch events, so none may undo what those brought.

use jiff::Timestamp;
use nodewright_types::text;

use super::request::{ApiError, Reply, Request, Response};
use crate::{cache::Cache, hold::BlockerReason, legacy::takeover::TakeoverWrite, observed::Workload};

const NOT_FOUND: u16 = 404;
/// Also "already exists".
const CONFLICT: u16 = 409;
/// Also a JSON patch whose test failed.
const INVALID: u16 = 422;

/// What a step's replies come to, once the cache has taken them in.
#[derive(Debug, Default)]
pub(super) struct Answers {
    /// Of the first request that failed.
    pub error: Option<String>,
    /// Whether a guarded write found its object changed or gone.
    pub is_conflict: bool,
    pub workloads: Option<Vec<Workload>>,
}

impl Answers {
    pub fn take_in(cache: &mut Cache, replies: Vec<(Request, Reply)>, pod_lists: u64, now: Timestamp) -> Self {
        let mut answers = Self::default();
        for (request, reply) in replies {
            let outcome = match reply {
                Ok(response) => answers.success(cache, &request, response, pod_lists),
                Err(error) => answers.failure(cache, &request, error, now),
            };
            if let Err(cause) = outcome {
                answers.error.get_or_insert_with(|| format!("cannot {}: {cause}", request.action()));
            }
        }
        answers
    }

    fn success(&mut self, cache: &mut Cache, request: &Request, response: Response, lists: u64) -> Result<(), String> {
        match (request, response) {
            (Request::PatchNode { name, patch }, Response::Node(node)) => {
                let dropped = patch.missing_from(&node).map(|key| format!("admission does not let {key} be stored"));
                cache.refresh_node(*node);
                cache.world.note_patch_refused(name, dropped.clone());
                return dropped.map_or(Ok(()), Err);
            }
            (_, Response::Node(node)) => cache.refresh_node(*node),
            (Request::GetNodeWright { uid: None, .. }, _) => return Err("the watch has yet to show it".to_owned()),
            (_, Response::NodeWright(view)) => cache.refresh_node_wright(*view),
            // After a list, no watch would report this Pod's deletion.
            (_, Response::Pod(pod)) if cache.world.pod_lists() == lists => cache.world.refresh_pod(*pod),
            (_, Response::Workloads(pods)) => self.workloads = Some(pods),
            _ => note_done(cache, request),
        }
        Ok(())
    }

    fn failure(&mut self, cache: &mut Cache, request: &Request, error: ApiError, now: Timestamp) -> Result<(), String> {
        let cause = text::safe(&error.message, 600);
        // It did not happen, and a retry will not change that: admission, a quota, a missing namespace.
        let is_refusal = matches!(error.code, Some(400 | 403 | NOT_FOUND | 413 | INVALID));
        match (request, error.code) {
            (Request::GetNode { name, uid }, Some(NOT_FOUND)) => cache.forget_node_with_uid(name, uid),
            (Request::GetNodeWright { name, uid }, Some(NOT_FOUND)) => {
                uid.iter().for_each(|uid| cache.forget_node_wright_with_uid(name, uid));
            }
            (Request::PatchNode { .. } | Request::PatchNodeWright { .. }, Some(NOT_FOUND | CONFLICT))
            | (Request::PatchStatus { .. }, Some(NOT_FOUND | INVALID)) => self.is_conflict = true,
            (Request::PatchNode { name, .. }, _) if is_refusal => {
                cache.world.note_patch_refused(name, Some(cause.clone()));
                return Err(cause);
            }
            (Request::CreatePod { .. }, Some(CONFLICT)) => {}
            // A pod that was not told stays protected.
            (Request::GiveNotice { .. }, Some(CONFLICT)) => return Err(cause),
            (Request::CreatePod { node, new }, _) if is_refusal => cache.world.note_pod_refused(node, new.run, cause),
            (Request::CreateConfigMap { .. }, Some(CONFLICT)) => note_done(cache, request),
            (Request::CreateConfigMap { node_wright, .. }, _) => {
                cache.world.note_config_error(node_wright, Some(format!("cannot {}: {cause}", request.action())));
                return Err(cause);
            }
            (Request::Takeover(TakeoverWrite::Reparent(object, _)), Some(NOT_FOUND | CONFLICT)) => {
                cache.note_go_object(object, true);
            }
            (_, Some(NOT_FOUND | CONFLICT)) if !matches!(request, Request::ListPods { .. }) => {
                note_done(cache, request)
            }
            // The plan paces the next try, and names the pod.
            (Request::Evict { node, eviction }, Some(_)) => {
                let reason = match error.is_disruption_budget {
                    true => BlockerReason::PodDisruptionBudget,
                    false => BlockerReason::EvictionRefused,
                };
                cache.world.note_eviction_refused(node, &eviction.uid, reason, text::safe(&cause, 300), now);
            }
            _ => return Err(cause),
        }
        Ok(())
    }
}

/// Notes a write that is in effect, so that it is not sent again before the watch shows it.
fn note_done(cache: &mut Cache, request: &Request) {
    match request {
        Request::DeletePod { pod, .. } => cache.world.note_pod_deleted(&pod.node, &pod.uid),
        Request::CreateConfigMap { node_wright, config_map } => {
            cache.world.note_config_error(node_wright, None);
            cache.world.observe_config_map(config_map.metadata.name.as_deref().unwrap_or_default(), node_wright);
        }
        Request::GiveNotice { notice, .. } => cache.world.note_notice(notice),
        Request::DeleteConfigMap(name) => cache.world.forget_config_map(name),
        Request::Takeover(TakeoverWrite::Reparent(object, _)) => cache.note_go_object(object, false),
        Request::Takeover(TakeoverWrite::Delete(object)) => cache.note_go_object(object, true),
        _ => {}
    }
}
