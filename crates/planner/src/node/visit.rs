//! One NodeWright's part of a node's plan: record what happened, then start what may start.

use super::{
    Pass, PodRef, owes_uninstall,
    writing::{write_ledger, write_status},
};
use crate::{
    event::{Event, EventKind},
    ledger::Ledger,
    legacy::takeover,
    observed::{NodeView, PackagePod},
    record::Run,
    resource::Resource,
    standing::Standing,
    work::Work,
    world::Rollout,
};

pub(crate) struct Visit<'a, 'p> {
    pub pass: &'p mut Pass<'a>,
    pub rollout: &'a Rollout,
    pub resource: &'a Resource,
    pub node: &'a NodeView,
    pub ledger: Ledger,
    /// The gate's answer, once it has been asked.
    pub(super) gate: Option<bool>,
    pub(super) is_draining: bool,
    pub(super) is_held_by_pods: bool,
}

/// Returns the standing that the node will have once the patch is stored.
pub(super) fn visit<'a>(pass: &mut Pass<'a>, rollout: &'a Rollout) -> Standing {
    let (node, resource) = (pass.node, &*rollout.resource);
    let mut pods = pass.world.pods_on(&node.name).iter().filter(|pod| pod.resource == *resource.name);
    let is_undisturbed = rollout.grant(&node.name).is_none() && pods.all(PackagePod::has_succeeded);
    if let Some(standing) = rollout.standing(&node.name).filter(|standing| standing.at_rest && is_undisturbed) {
        return standing.clone();
    }
    let ledger = Ledger::read(node, resource);
    let before = Standing::of(node, resource, ledger.as_ref(), &pass.world.settings);
    let may_clean = resource.deleting && !owes_uninstall(resource, &before);
    let is_frozen = resource.fault.is_some() || !(rollout.view.has_finalizer() || resource.deleting);
    match ledger {
        _ if is_frozen && !may_clean => before,
        Ok(ledger) => {
            let visit =
                Visit { pass, rollout, resource, node, ledger, gate: None, is_draining: false, is_held_by_pods: false };
            visit.run(&before)
        }
        Err(_) if may_clean || !before.is_member() => pass.clean_unreadable(resource, before),
        Err(_) => {
            write_status(&mut pass.draft, &resource.name, before.status(resource, false), false, true);
            before
        }
    }
}

impl<'a> Visit<'a, '_> {
    fn run(mut self, before: &Standing) -> Standing {
        self.claim_record();
        let is_shared = takeover::follow(&mut self);
        self.follow_stages();
        self.follow_interrupt();
        self.follow_boot();
        self.ledger.tidy(self.resource);

        let work = if before.is_member() { Work::of(self.resource, &self.ledger) } else { Work::default() };
        self.drop_stale_stages(&work);
        self.drop_stale_interrupt(&work);
        self.remember_allocatable(&work);
        self.answer_grant();
        let may_start = self.keep_slot() && !is_shared;
        self.start_stages(&work, may_start);
        self.start_interrupt(&work, may_start);
        self.close_gate();
        self.tend_pods();
        self.finish_if_done();
        self.look_for_emptiness();
        if self.ledger.record.has_failed() && !before.failed {
            self.stamp_ending();
        }

        let standing = self.standing();
        if self.may_clean(&standing) {
            self.clean();
        } else {
            write_ledger(&mut self.pass.draft, self.resource, &self.ledger, &standing, self.rollout.is_complete());
        }
        takeover::prune(&mut self);
        standing
    }

    /// The standing as far as the plan has got.
    pub(super) fn standing(&self) -> Standing {
        Standing::of(self.node, self.resource, Ok(&self.ledger), &self.pass.world.settings)
    }

    pub fn event(&mut self, kind: EventKind, note: &str) {
        self.pass.plan.events.push(Event::new(kind, &self.resource.name, note));
    }

    /// Our Pods for this NodeWright on this node.
    pub(super) fn pods(&self) -> impl Iterator<Item = &'a PackagePod> + use<'a> {
        let resource = self.resource;
        let pods = self.pass.world.pods_on(&self.node.name).iter();
        pods.filter(move |pod| pod.run.is_some() && pod.resource == *resource.name)
    }

    pub(super) fn pod_of(&self, run: &Run) -> Option<&'a PackagePod> {
        self.pods().filter(|pod| pod.run == Some((run.id, run.attempt))).max_by_key(|pod| pod.created)
    }

    /// Whether anything of this NodeWright's still runs here. On a node that is down, a deleted Pod never goes.
    pub(super) fn is_busy(&self) -> bool {
        let is_running = |pod: &PackagePod| !pod.is_finished() && (!pod.terminating || self.node.is_ready());
        self.ledger.record.is_in_flight() || self.pods().any(is_running)
    }

    /// What an earlier NodeWright of the same name started does not count for this one.
    fn claim_record(&mut self) {
        let record = &mut self.ledger.record;
        if !self.resource.uid.is_empty() && record.uid != self.resource.uid {
            if !record.uid.is_empty() {
                record.packages.values_mut().for_each(|package| (package.run, package.copy) = (None, 0));
            }
            record.uid.clone_from(&self.resource.uid);
        }
    }

    /// Keeps each run's current Pod and, while its stage is failing, the ones that failed.
    fn tend_pods(&mut self) {
        for pod in self.pods().filter(|pod| !pod.terminating && !pod.has_succeeded()) {
            let Some((id, attempt)) = pod.run else { continue };
            let run = self.ledger.record.runs().find(|run| run.id == id);
            let is_evidence = run.is_some_and(|run| run.failures > 0) && pod.has_started() && !pod.disrupted;
            match run {
                Some(run) if run.attempt == attempt => {}
                _ if !is_evidence => self.pass.plan.deletions.push(PodRef::from(pod)),
                _ if !pod.is_finished() && !pod.has_deadline => self.pass.plan.stops.push(PodRef::from(pod)),
                _ => {}
            }
        }
    }
}
