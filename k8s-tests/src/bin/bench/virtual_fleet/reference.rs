//! A model of the Go operator's policy, not its code: cordon a batch, and wait for all of it before the next.

use super::run::{BUDGET_PERCENT, Fleet, INSTALL, POST_INTERRUPT, Patcher, REBOOT};

pub struct Reference {
    /// How many NodeWrights each unit is done with.
    done: Vec<usize>,
    /// Each NodeWright's batch: its units, with the end of their outage once that has begun.
    batches: Vec<Vec<(usize, Option<i64>)>>,
}

impl Reference {
    pub fn new(fleet: &Fleet, node_wrights: usize) -> Self {
        Self { done: vec![0; fleet.size() / fleet.unit], batches: vec![Vec::new(); node_wrights] }
    }
}

impl Patcher for Reference {
    fn step(&mut self, fleet: &mut Fleet) -> Option<i64> {
        let (budget, last) = ((self.done.len() * BUDGET_PERCENT / 100).max(1), self.batches.len() - 1);
        let mut has_released = false;
        // Later NodeWrights go first, so that the scheduler has its turn between two cordons of a node.
        for (index, batch) in self.batches.iter_mut().enumerate().rev() {
            if batch.is_empty() {
                let due = (0..self.done.len()).filter(|unit| self.done[*unit] == index);
                batch.extend(due.take(budget).map(|unit| (unit, None)));
            }
            batch.retain_mut(|(unit, back_at)| {
                let nodes = fleet.unit_of(*unit * fleet.unit);
                if back_at.is_none() && fleet.scheduler.free_at(nodes.clone()).is_none() {
                    *back_at = Some(fleet.now + INSTALL + REBOOT + POST_INTERRUPT);
                }
                let is_back = back_at.is_some_and(|at| at <= fleet.now);
                for node in nodes {
                    if is_back {
                        fleet.reboot(node);
                    }
                    if is_back && index == last {
                        fleet.set_patched(node);
                    }
                    fleet.set_cordon(node, !is_back);
                }
                self.done[*unit] += usize::from(is_back);
                has_released |= is_back;
                !is_back
            });
        }
        let outages = self.batches.iter().flatten().filter_map(|(_, back_at)| *back_at);
        outages.chain(has_released.then_some(fleet.now)).min()
    }
}
