//! A policy strategy's batches: judging the last one and sizing the next.

use nodewright_types::{BatchState, Growth, StrategySettings};

use super::census::CompartmentCount;
use crate::world::Rollout;

/// The state after a reset. Results that were judged before it are not judged again.
pub fn reset_batch(state: BatchState) -> BatchState {
    BatchState {
        current_batch: 1,
        evaluated_through: state.evaluated_through,
        revision: state.revision,
        ..BatchState::default()
    }
}

pub(crate) fn stored(rollout: &Rollout, compartment: &str) -> Option<BatchState> {
    rollout.view.stored.summary.compartment_statuses.get(compartment)?.batch_state
}

/// The state that the status should hold. No batch is granted until it does.
pub(crate) fn judge(rollout: &Rollout, count: &CompartmentCount) -> Option<BatchState> {
    let strategy = count.compartment.strategy?;
    // A restore from backup drops the status.
    let restored = BatchState {
        should_stop: rollout.checkpoint.stopped.contains(&count.compartment.name),
        ..BatchState::default()
    };
    let state = stored(rollout, &count.compartment.name).unwrap_or(restored);
    let revision = Some(rollout.desired.revision);
    let is_new_work = has_work_changed(rollout, &state);
    let state = BatchState { revision, ..state };
    let latest = count.units.values().map(|unit| int(unit.ended)).chain(state.evaluated_through).max().unwrap_or(0);
    let caught_up = BatchState { current_batch: state.current_batch.max(1), evaluated_through: Some(latest), ..state };
    if rollout.desired.resets_batches && (rollout.is_complete() || is_new_work) {
        return Some(reset_batch(caught_up));
    }
    if is_new_work {
        return Some(BatchState { should_stop: false, consecutive_failures: 0, ..caught_up });
    }
    let Some(through) = state.evaluated_through else { return Some(caught_up) };
    let passed = count.units_where(|unit| !unit.outstanding && !unit.failed && int(unit.ended) > through);
    let failed = count.units_where(|unit| unit.failed && int(unit.ended) > through);
    if passed + failed == 0 || count.units.values().any(|unit| unit.active) {
        return Some(state);
    }
    let last_batch_failed = passed * 100 / (passed + failed) < strategy.batch_threshold;
    let mut next = BatchState {
        current_batch: caught_up.current_batch.saturating_add(1),
        consecutive_failures: if last_batch_failed { state.consecutive_failures.saturating_add(1) } else { 0 },
        completed_nodes: int(count.units_where(|unit| !unit.outstanding)),
        failed_nodes: int(count.units_where(|unit| unit.failed)),
        last_batch_size: int(passed + failed),
        last_batch_failed,
        ..caught_up
    };
    let is_over_threshold = strategy.failure_threshold.is_some_and(|most| next.consecutive_failures >= int(most));
    next.should_stop |= last_batch_failed && is_over_threshold && is_early(&next, &strategy, count);
    Some(next)
}

pub(crate) fn size(state: &BatchState, strategy: &StrategySettings, count: &CompartmentCount) -> usize {
    let last = usize::try_from(state.last_batch_size).unwrap_or_default();
    let slow = state.last_batch_failed && is_early(state, strategy, count);
    let size = match strategy.growth {
        _ if last == 0 => strategy.initial_batch,
        Growth::Fixed => strategy.initial_batch,
        Growth::Linear { delta } if slow => last.saturating_sub(delta),
        Growth::Linear { delta } => last.saturating_add(delta),
        Growth::Exponential { factor } if slow => last / factor.max(1),
        Growth::Exponential { factor } => last.saturating_mul(factor),
    };
    size.max(1)
}

/// Whether the rollout is still short of the safety limit, past which failures no longer slow or stop it.
fn is_early(state: &BatchState, strategy: &StrategySettings, count: &CompartmentCount) -> bool {
    let done = state.completed_nodes.saturating_add(state.failed_nodes);
    done.saturating_mul(100) / int(count.size().max(1)) < int(strategy.safety_limit)
}

/// A status from before revisions were stored shows only versions.
pub(super) fn has_work_changed(rollout: &Rollout, state: &BatchState) -> bool {
    if let Some(revision) = state.revision {
        return revision != rollout.desired.revision;
    }
    let mut reported = rollout.view.stored.summary.package_list.split(',').filter_map(|it| it.split_once(':'));
    reported.any(|(name, version)| rollout.desired.spec.packages.get(name).is_some_and(|it| it.version != version))
}

pub(crate) fn int(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
