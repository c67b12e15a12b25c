//! Validation of a NodeWright or Skyhook: gathers what the rules need to know, and asks them.

use std::cell::RefCell;
use std::ops::ControlFlow;

use nodewright_client::RequestError;
use nodewright_planner::unmatched::Unmatched;
use nodewright_types::keys::{self, Prefix};
use nodewright_types::validation::{self, Context};
use nodewright_types::{NodeWrightSpec, Skyhook, selector};
use tokio::time::{Instant, timeout_at};

use super::endpoint::Subject;
use super::exposure::Exposure;
use super::installed::Installed;
use super::legacy::Reach;
use super::object::Object;
use super::{Admission, Change, Denial, Edit, Verdict, WARNING_TIMEOUT, accept};

impl Admission {
    pub(super) async fn write_rollout(&self, group: Prefix, change: Change<'_>) -> Verdict {
        let mut warnings = if group == Prefix::Current { misnamed_controls(change.new) } else { Vec::new() };
        let Some(Edit { mut old, new }) = change.edit(NodeWrightSpec::same_as)? else { return Ok(warnings) };
        let name = change.new.name();
        let warnings_due = Instant::now() + WARNING_TIMEOUT;
        if group == Prefix::Legacy {
            match self.consult_twin::<Skyhook>(Subject::Rollout, change).await? {
                // Judged as the mirror's own write will be, so that an edit that we accept can flow.
                Reach::Flows(twin) => old = twin.or(old),
                Reach::Ignored(reason) => warnings.push(reason),
            }
        }

        let policy = self.policy_of(group, change.new, &new).await?;
        let policy_missing = new.policy_name().is_some() && policy.is_none();
        let context = Context { agent_protocol: self.operator.agent_protocol, policy_missing };
        warnings.extend(match &old {
            Some(old) => self.check_update(name, old, &new, &context).await?,
            None => accept(validation::node_wright(name, &new, &context))?,
        });

        let (exposure, unmatched) =
            tokio::join!(self.exposure(name, &new, policy, warnings_due), self.unmatched(name, &new, warnings_due));
        Ok([warnings, exposure, unmatched].concat())
    }

    async fn exposure(&self, name: &str, spec: &NodeWrightSpec, policy: Option<Object>, due: Instant) -> Vec<String> {
        if !spec.has_interrupts() {
            return Vec::new();
        }
        let policy = policy.and_then(|policy| policy.decode().ok());
        let mut exposure = Exposure::new(spec, policy.as_ref(), self.operator.max_unavailable);
        if reads_all(name, due, self.survey(name, spec, &mut exposure)).await {
            exposure.finish();
        }
        exposure.warnings()
    }

    /// Any node that was not read may have a name, so without all of them the warning is left to the status.
    async fn unmatched(&self, name: &str, spec: &NodeWrightSpec, due: Instant) -> Vec<String> {
        let (mut unmatched, query) = (Unmatched::new(spec), query(spec));
        if unmatched.is_empty() {
            return Vec::new();
        }
        let search = self.lookup.search_nodes(&query, |node| {
            unmatched.see(&node);
            if unmatched.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if reads_all(name, due, search).await { unmatched.warnings() } else { Vec::new() }
    }

    async fn policy_of(
        &self,
        group: Prefix,
        object: &Object,
        spec: &NodeWrightSpec,
    ) -> Result<Option<Object>, RequestError> {
        let Some(name) = spec.policy_name() else { return Ok(None) };
        let policy = self.lookup.get(Subject::Policy, group, name).await?;
        // The mirror may write a Skyhook's twin before its policy's.
        let is_twin = object.metadata.annotations.as_ref().is_some_and(|it| it.contains_key(keys::MIRRORED_FROM));
        if policy.is_none() && group == Prefix::Current && is_twin {
            return self.lookup.get(Subject::Policy, Prefix::Legacy, name).await;
        }
        Ok(policy)
    }

    async fn check_update(&self, name: &str, old: &NodeWrightSpec, new: &NodeWrightSpec, context: &Context) -> Verdict {
        let mut installed = Installed::new(name);
        if validation::needs_node_state(old, new) {
            // No uninstall runs on a node that is not selected, so waiting for one there would never end.
            self.lookup.each_node(&query(old), |node| installed.add_node(node)).await?;
        }
        let evidence = RefCell::new(None);
        let report = validation::node_wright_update(name, old, new, context, |package, version| {
            installed.evidence(package, version).map(|found| evidence.replace(Some(found))).is_some()
        });
        match evidence.into_inner() {
            Some(evidence) if !report.is_valid() => Err(Denial::Invalid(format!("{} ({evidence})", report.summary()))),
            _ => accept(report),
        }
    }

    async fn survey(&self, name: &str, spec: &NodeWrightSpec, exposure: &mut Exposure) -> Result<(), RequestError> {
        let ceiling = self.operator.max_unavailable;
        // Under a fleet-wide ceiling budgets do not add up, and a percentage is of every node.
        if ceiling.is_none() {
            let note_other = |other: Object| {
                if other.name() != name
                    && let Ok(spec) = other.decode()
                {
                    exposure.add_other(other.name(), spec);
                }
            };
            self.lookup.each_rollout(Prefix::Current, note_other).await?;
        }
        if exposure.needs_nodes() {
            let query = if ceiling.is_none() { query(spec) } else { String::new() };
            self.lookup.each_node(&query, |node| exposure.add_node(node)).await?;
        }
        Ok(())
    }
}

/// Whether the reads for a warning ended well and in time. They never fail an admission.
async fn reads_all(name: &str, due: Instant, reads: impl Future<Output = Result<(), RequestError>>) -> bool {
    let outcome = timeout_at(due, reads).await;
    match &outcome {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!(name, %error, "admitted without counting every node"),
        Err(_) => tracing::info!(name, "admitted without counting every node, which took too long"),
    }
    matches!(outcome, Ok(Ok(())))
}

/// A manifest or a script that was only half renamed would otherwise seem to have stopped a rollout.
fn misnamed_controls(object: &Object) -> Vec<String> {
    let annotation = |key: &str| object.metadata.annotations.as_ref().and_then(|it| it.get(key));
    let controls = [(Prefix::Legacy.pause(), keys::PAUSE), (Prefix::Legacy.disable(), keys::DISABLE)];
    let is_misnamed = |(legacy, current): &(&str, &str)| {
        annotation(legacy).is_some_and(|value| value == keys::TRUE) && annotation(current).is_none()
    };
    let warning = |(legacy, current)| format!("{legacy} has no effect on a NodeWright; use {current}");
    controls.into_iter().filter(is_misnamed).map(warning).collect()
}

/// A stored selector that is not valid gives the empty query, which errs towards every node.
fn query(spec: &NodeWrightSpec) -> String {
    selector::to_query(&spec.node_selectors).unwrap_or_default()
}
