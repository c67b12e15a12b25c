//! No budget or ceiling is exceeded, and no drain begins outside a window.

use std::collections::BTreeSet;

use jiff::{Timestamp, tz::TimeZone};
use nodewright_planner::{
    budget::Share,
    observed::{Name, NodeWrightView},
};
use nodewright_types::{MaintenanceWindow, keys};

use super::{disruption::gpus, is_going, is_ignored, is_ready, is_silent, selects};
use crate::sim::{Job, Node, Sim, Slot, State};

/// What takes one slot: a domain, or a node that has none.
fn unit<'a>(node: &'a Node, domain: Option<&'a str>) -> &'a str {
    domain.unwrap_or(&node.view.name)
}

/// A slot stays where it was granted for as long as that compartment exists.
fn compartment_of<'a>(node_wright: &NodeWrightView, slot: &'a Slot) -> &'a str {
    if node_wright.spec.deployment_policy.is_some() { &slot.compartment } else { "__default__" }
}

impl State {
    /// The compartments and the domain that the node's labels give it.
    fn place_of<'a>(&'a self, node_wright: &NodeWrightView, node: &'a Node) -> (Vec<&'a str>, Option<&'a str>) {
        let policy = node_wright.spec.deployment_policy.as_deref().and_then(|name| self.policies.get(name));
        let matching = policy.into_iter().flat_map(|policy| &policy.compartments).filter(|compartment| {
            compartment
                .selector
                .match_labels
                .iter()
                .flatten()
                .all(|(key, value)| node.view.labels.get(key) == Some(value))
        });
        let mut compartments: Vec<_> = matching.map(|it| it.name.as_str()).collect();
        if compartments.is_empty() {
            compartments.push("__default__");
        }
        (compartments, node_wright.spec.topology_key.as_ref().and_then(|key| node.view.labels.get(key)))
    }

    fn size_of(&self, name: &str, compartment: &str) -> usize {
        let Some(node_wright) = self.node_wrights.get(name) else { return 0 };
        let units = self.nodes.values().filter_map(|node| match (node.slot(name), self.place_of(node_wright, node)) {
            (Some(slot), _) => {
                (compartment_of(node_wright, slot) == compartment).then(|| unit(node, slot.domain.as_deref()))
            }
            (None, (compartments, domain)) => {
                let is_held = node.has_begun(name) || node.view.annotations.contains(&keys::cordon(name));
                ((is_held || selects(node_wright, &node.view)) && compartments.contains(&compartment))
                    .then(|| unit(node, domain))
            }
        });
        units.collect::<BTreeSet<_>>().len()
    }

    /// `None` if the user set none.
    fn budget_of(&self, node_wright: &NodeWrightView, compartment: &str) -> Option<Share> {
        let own = node_wright.spec.interruption_budget;
        let (count, percent) =
            match node_wright.spec.deployment_policy.as_deref().and_then(|name| self.policies.get(name)) {
                None => (own.count, own.percent),
                Some(policy) => {
                    let named = policy.compartments.iter().find(|it| it.name == compartment);
                    let budget = named.map_or(policy.default.budget, |it| it.budget);
                    (budget.count, budget.percent)
                }
            };
        count.map(|it| Share::Count(it as usize)).or(percent.map(|it| Share::Percent(it as usize)))
    }
}

fn ceiling(share: Share, size: usize) -> usize {
    match share {
        Share::Count(count) => count.max(1),
        Share::Percent(percent) => (size * percent / 100).max(1),
    }
}

/// Understands `*/N * * * *` and `M H * * *`, by looking at each minute that could have opened it.
fn is_open(window: &MaintenanceWindow, time: Timestamp) -> bool {
    let zone = TimeZone::get(window.time_zone.as_deref().unwrap_or("UTC")).unwrap();
    let fields: Vec<_> = window.schedule.split(' ').collect();
    let fits = |field: &str, value: i8| match field.strip_prefix("*/") {
        Some(step) => value % step.parse::<i8>().unwrap() == 0,
        None => field == "*" || field.parse() == Ok(value),
    };
    let mut minutes = (0..window.duration.parse().unwrap().as_mins()).map(|back| time - crate::sim::mins(back));
    minutes.any(|minute| {
        let wall = zone.to_datetime(minute);
        let skipped_hour =
            (zone.to_offset(minute) > zone.to_offset(minute - crate::sim::mins(1))).then(|| wall.hour() - 1);
        (fits(fields[0], wall.minute()) && fits(fields[1], wall.hour()))
            || skipped_hour.is_some_and(|hour| fits(fields[1], hour))
    })
}

impl Sim {
    pub(super) fn judge_grant(&mut self, before: &Node, node: &Node, node_wright: &Name) {
        let (name, slot) = (&node.view.name, node.slot(node_wright).unwrap());
        if slot.queued {
            return self.count("queued");
        }
        self.count("slot");
        self.evidence.slots.push((self.now, name.clone()));
        let is_its_place = |node: &Node, _: &State| {
            let mut places = self
                .within(self.lag())
                .filter_map(|rules| Some(rules.place_of(rules.node_wrights.get(node_wright)?, node)));
            places.any(|(all, domain)| all.contains(&&*slot.compartment) && domain == slot.domain.as_deref())
        };
        assert!(self.was(name, self.lag(), is_its_place), "budget: {name} is counted in the wrong place: {slot:?}");
        let may_be_new = self.was(name, self.lag(), |node, _| self.is_behind_taint(&node.view));
        assert!(may_be_new || !slot.empty_new, "budget: {name} is no new node");
        // A casualty uses up the budget with or without a slot.
        let is_casualty = before.records.get(node_wright).is_some_and(|record| record.casualty.is_some());
        assert!(
            is_casualty || self.fits_budget(node, node_wright, |_| true),
            "budget: {name} takes a slot of {node_wright} too many"
        );
        self.judge_stop(node, node_wright, slot);
        if !node.records.keys().any(|it| before.slot(it).is_some_and(|slot| slot.drains)) {
            self.evidence.taken_out.remove(name);
        }
        // A node that is out already costs nothing more.
        if slot.drains && self.had_been_in_service(before) {
            self.evidence.taken_out.insert(name.clone());
            let is_taken =
                |it: &Node| it.records.values().any(|record| record.slot.as_ref().is_some_and(|slot| slot.drains));
            self.judge_ceiling(
                name,
                |it| is_taken(it) && self.evidence.taken_out.contains(&it.view.name),
                |it| it.view.unschedulable,
            );
            self.count("slot for a drain");
        }
    }

    /// A stopped compartment takes no further node or domain.
    fn judge_stop(&self, node: &Node, node_wright: &str, slot: &Slot) {
        let is_stopped = |state: &State| {
            let view = state.node_wrights.get(node_wright).filter(|view| view.spec.deployment_policy.is_some());
            let stored =
                view.and_then(|view| view.stored.summary.compartment_statuses.get(&slot.compartment)?.batch_state);
            let is_mate = |other: &Node| {
                other.slot(node_wright).is_some_and(|it| it.domain.is_some() && it.domain == slot.domain)
            };
            stored.is_some_and(|it| it.should_stop)
                && !state.nodes.values().any(|other| other.view.name != node.view.name && is_mate(other))
        };
        assert!(
            !self.within(self.lag()).all(is_stopped) || self.evidence.registered_again.contains(&node.view.name),
            "budget: {} is taken though {node_wright} has stopped",
            node.view.name
        );
    }

    fn had_been_in_service(&self, before: &Node) -> bool {
        let mut earlier = self.within(self.lag()).skip(1).filter_map(|state| state.nodes.get(&before.view.name));
        earlier.all(|node| is_ready(node) && !node.view.unschedulable)
    }

    /// A budget that was lowered, or a compartment that shrank, binds only what starts after the news.
    fn fits_budget(&self, node: &Node, node_wright: &str, counts: impl Fn(&Node) -> bool) -> bool {
        let slot = node.slot(node_wright).unwrap();
        let size = |state: &State| {
            Some(state.size_of(node_wright, compartment_of(state.node_wrights.get(node_wright)?, slot)))
        };
        let size = self.within(self.lag()).filter_map(size).max().unwrap_or_default();
        self.within(self.lag()).any(|rules| {
            let Some(view) = rules.node_wrights.get(node_wright) else { return false };
            let budget = rules.budget_of(view, &slot.compartment);
            let is_limited = |it: &&Slot| !it.queued && (budget.is_some() || (it.drains && !it.empty_new));
            let others =
                self.api.state.nodes.values().filter(|other| other.view.name != node.view.name && counts(other));
            let others = others.filter(|other| !self.was(&other.view.name, self.lag(), |other, _| is_ignored(other)));
            let taken = others.filter_map(|other| {
                let theirs = other
                    .slot(node_wright)
                    .filter(is_limited)
                    .filter(|it| compartment_of(view, it) == compartment_of(view, slot))?;
                Some(unit(other, theirs.domain.as_deref()))
            });
            let taken: BTreeSet<_> = taken.collect();
            !is_limited(&slot)
                || taken.contains(unit(node, slot.domain.as_deref()))
                || taken.len() < ceiling(budget.unwrap_or(Share::Percent(10)), size)
        })
    }

    /// Counts the nodes that are ours, and those that the operator has had time to see out for another reason.
    fn judge_ceiling(&self, name: &str, is_ours: impl Fn(&Node) -> bool, is_cordoned: impl Fn(&Node) -> bool) {
        let Some(share) = self.settings.max_unavailable else { return };
        let limit = ceiling(share, self.within(self.lag()).map(|state| state.nodes.len()).max().unwrap());
        let is_out = |node: &str| self.has_been(node, self.lag(), |node, _| !is_ready(node) || is_cordoned(node));
        let out: Vec<_> = self
            .api
            .state
            .nodes
            .iter()
            .filter(|(name, node)| (is_ours(node) && !is_ignored(node)) || is_out(name))
            .map(|it| it.0)
            .collect();
        assert!(out.len() <= limit, "ceiling: with {name}, {out:?} are out, and MAX_UNAVAILABLE is {limit}");
    }

    pub(super) fn judge_freed_slot(&mut self, before: &Node, node: &Node, node_wright: &str) {
        // One that has not begun to drain keeps only its cordon, and only until it is Ready.
        let may_keep_cordon = !before.has_begun(node_wright) && !is_ready(node);
        let keeps_cordon = node.view.annotations.contains(&keys::cordon(node_wright));
        let is_held = node.has_begun(node_wright) || (keeps_cordon && !may_keep_cordon);
        // A node that went down through no fault of the change holds nobody up.
        let is_down_by_itself = is_silent(node) && [before, node].iter().any(|it| !it.is_answerable(node_wright));
        assert!(
            !is_held || is_ignored(node) || is_down_by_itself,
            "budget: {} frees its slot while it is out for {node_wright}",
            node.view.name
        );
        if !before.has_begun(node_wright) && before.slot(node_wright).is_some_and(|slot| slot.drains) {
            self.count("slot handed back");
        }
        if before.slot(node_wright).is_some_and(|slot| slot.queued) {
            self.count("queued node let go");
        }
    }

    pub(super) fn judge_start_of_drain(&mut self, before: &Node, node: &Node, node_wright: &Name) {
        let name = &node.view.name;
        self.note("drain", format_args!("{name} for {node_wright}"));
        self.evidence.drains.push((self.now, name.clone()));
        self.evidence.gpus_before_drain.insert((name.clone(), node_wright.clone()), gpus(node));
        let slot = node.slot(node_wright).unwrap_or_else(|| panic!("budget: {name} drains without a slot"));
        assert!(!slot.queued, "budget: {name} drains from the queue");
        assert!(before.view.unschedulable, "gate: {name} drains before its cordon is stored");
        if slot.empty_new {
            let is_empty =
                |_: &Node, state: &State| state.workloads.iter().all(|pod| pod.node != *name || Job::Daemon.is(pod));
            assert!(
                self.is_behind_taint(&before.view) && self.was(name, self.in_flight(), is_empty),
                "budget: {name} is not empty and new"
            );
            self.count("drain of an empty new node");
        }
        // Nodes that hold their slots when one of their domain begins go on to the end with it.
        let is_mate = |other: &Node, _: &State| {
            other.slot(node_wright).is_some_and(|it| it.domain.is_some() && it.domain == slot.domain)
        };
        let mut since_grant = self.evidence.drains.iter().filter(|(at, other)| *at >= slot.since && other != name);
        let follows_mate = since_grant
            .any(|(_, other)| self.was(other, self.lag(), |it, state| is_mate(it, state) && it.has_begun(node_wright)));
        if follows_mate {
            return self.count("drain beside a rack-mate");
        }
        slot.domain
            .iter()
            .filter(|_| !slot.empty_new)
            .for_each(|domain| self.judge_wholeness(name, node_wright, domain));
        let is_allowed = |view: &NodeWrightView| {
            let windows = &view.spec.maintenance_windows;
            windows.is_empty()
                || windows.iter().any(|it| is_open(it, self.now) || is_open(it, self.now - self.in_flight()))
        };
        assert!(
            slot.empty_new || self.forms(node_wright, self.in_flight()).flatten().any(is_allowed),
            "window: {name} drains outside one"
        );
        assert!(
            self.fits_budget(node, node_wright, |it| it.has_begun(node_wright)),
            "budget: {name} is a drain of {node_wright} too many"
        );
        self.judge_ceiling_at_drain(before);
        let view = self.api.state.node_wrights.get(node_wright).cloned().unwrap_or_default();
        let features = [
            ("drain in a window", !view.spec.maintenance_windows.is_empty()),
            ("drain under a policy", view.spec.deployment_policy.is_some()),
            ("drain under MAX_UNAVAILABLE", self.settings.max_unavailable.is_some()),
            ("drain for a deletion", is_going(Some(&view))),
        ];
        features.into_iter().filter(|(_, applies)| *applies).for_each(|(feature, _)| self.count(feature));
    }

    fn judge_ceiling_at_drain(&self, before: &Node) {
        let is_draining = |node: &Node| node.records.keys().any(|it| node.has_begun(it) && node.slot(it).is_some());
        let is_merely_reserved = |node: &Node| {
            let reserves = |it: &Name| node.view.annotations.contains(&keys::cordon(it)) && node.slot(it).is_some();
            node.records.keys().any(reserves)
                && !node.records.keys().any(|it| node.has_begun(it))
                && !node.view.annotations.contains(keys::RUNTIME_REQUIRED_CORDON)
        };
        let name = &before.view.name;
        if is_ready(before) && is_merely_reserved(before) && !is_draining(before) {
            self.judge_ceiling(name, is_draining, |node| node.view.unschedulable && !is_merely_reserved(node));
        }
    }
}
