//! Tracking the node's boots, and applying its packages again after one.

use nodewright_types::{InterruptType, Stage};

use super::Visit;
use crate::{event::EventKind, legacy::takeover, standing, work};

impl Visit<'_, '_> {
    /// The reset, the taint and the new boot ID are stored in one write, so none can be lost without the others.
    pub(super) fn follow_boot(&mut self) {
        if standing::is_reapply_due(self.node, self.resource, &self.ledger, &self.pass.world.settings) {
            self.reset_for_reapply();
        }
        // A deletion applies nothing again, and leaves that for a later NodeWright of the same name to find.
        let is_left_for_later = self.resource.deleting && self.pass.world.settings.reapply_on_reboot;
        if !self.node.boot_id.is_empty() && !is_left_for_later {
            self.ledger.record.boot_id.clone_from(&self.node.boot_id);
        }
    }

    fn reset_for_reapply(&mut self) {
        let resource = self.resource;
        for (name, package) in resource.spec.packages.iter().filter(|(_, package)| !resource.uninstalls(package)) {
            let entry = self.ledger.entry(name, &package.version);
            if self.ledger.entries_of(name).next().is_none() || entry.is_some_and(|entry| entry.stage.is_uninstall()) {
                continue;
            }
            // A reboot that was done stays done. Repeating it would start this over, for ever.
            let reboots = package.interrupt.as_ref().is_some_and(|interrupt| interrupt.type_ == InterruptType::Reboot);
            let has_rebooted = reboots && !work::owes_own_interrupt(name, package, &self.ledger);
            let was_interrupted = work::owes_post_interrupt(name, package, &self.ledger)
                || entry.is_some_and(|entry| entry.stage == Stage::PostInterrupt);
            self.ledger.remove_entries_of(name);
            let record = self.ledger.package_mut(name);
            record.rebooted = has_rebooted.then(|| package.version.clone());
            (record.verify, record.reapplying, record.run) = (has_rebooted || was_interrupted, true, None);
        }
        let is_gated = resource.spec.runtime_required && resource.spec.auto_taint_new_nodes;
        if is_gated && resource.selects(self.node) && !takeover::is_ignored(self.node) {
            self.pass.add_runtime_required_taint();
        }
        let note =
            format!("detected reboot of node [{}], applying [nodewright:{}] again", self.node.name, resource.name);
        self.event(EventKind::REAPPLYING, &note);
    }
}
