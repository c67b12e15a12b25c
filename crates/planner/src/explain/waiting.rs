//! Why work has not started.

use nodewright_types::{Sequencing, keys};

use super::{Case, MAX_NAMED, Reason, some_of};
use crate::{resource::Fault, slots::Wait, standing::Standing, work::Need, world::Rollout};

impl Case<'_> {
    /// What stops the node whatever the budgets allow.
    pub(super) fn halts(self) -> Vec<Reason> {
        let Self { resource, standing, .. } = self;
        let (name, node) = (&*resource.name, &*self.node.name);
        let unseen =
            (!self.rollout.view.has_finalizer() && !resource.deleting && resource.fault.is_none()).then(|| {
                Reason::new("NotTakenUp", "the operator has not taken this NodeWright up")
                    .to("see whether it runs", &["get", "pods", "-n", &self.world.settings.namespace])
            });
        let invalid = resource.fault.as_ref().map(|(Fault::Invalid(cause) | Fault::Undecodable(cause))| {
            Reason::new("SpecInvalid", "the spec is not valid")
                .detail(cause)
                .to("mend it", &["edit", "nodewright", name])
        });
        let corrupt = standing.corrupt.as_ref().map(|corrupt| {
            let reset = ["nodewright", "node", "reset", node, "--nodewright", name];
            Reason::new("StateUnreadable", "its state cannot be read")
                .detail(corrupt.to_string())
                .to("run every package here again", &reset)
        });
        let paused =
            resource.paused.then(|| Reason::new("Paused", "paused").to("go on", &["nodewright", "resume", name]));
        let disabled =
            resource.disabled.then(|| Reason::new("Disabled", "disabled").to("go on", &["nodewright", "enable", name]));
        let policy = resource.policy_fault.as_ref().map(|fault| {
            Reason::new("PolicyUnusable", fault)
                .to("see the policies", &["get", &format!("deploymentpolicies.{}", keys::GROUP)])
        });
        let ignored = standing.ignored.then(|| {
            Reason::new("Ignored", "the node is ignored")
                .to("take it back in", &["nodewright", "node", "unignore", node])
        });
        [unseen, invalid, corrupt, paused, disabled, policy, ignored, self.taint()].into_iter().flatten().collect()
    }

    fn taint(self) -> Option<Reason> {
        let text = self.standing.untolerated.as_deref().filter(|_| !self.standing.begun)?;
        let taint = self.resource.untolerated_taint(self.node, self.standing.slot.is_some())?;
        let reason = Reason::new("Taint", format!("the taint {text} is not tolerated"));
        // Kubernetes would put its own taints straight back. An earlier NodeWright's reboot is their usual cause.
        let is_built_in = taint.key.starts_with("node.kubernetes.io/");
        Some(if let Some(earlier) = self.world.held_by(self.rollout, &self.node.name).filter(|_| is_built_in) {
            behind(earlier)
        } else if is_built_in {
            reason.to("see what ails the node", &["describe", "node", &self.node.name])
        } else {
            reason
                .to("add it to additionalTolerations", &["edit", "nodewright", &self.resource.name])
                .to("remove it", &["taint", "node", &self.node.name, &format!("{}:{}-", taint.key, taint.effect)])
        })
    }

    /// For a node without a slot.
    pub(super) fn place_in_line(self) -> Option<Reason> {
        let node = &*self.node.name;
        if self.standing.reapply_due {
            return Some(Reason::new("Rebooted", "it has rebooted, so its packages are about to be applied again"));
        }
        if !self.standing.wants_slot() {
            return None;
        }
        if let Some(earlier) = self.world.held_by(self.rollout, node).filter(|_| !self.standing.begun) {
            return Some(behind(earlier));
        }
        let free = || Reason::new("SlotFree", "a slot is free, so it starts as soon as the operator acts");
        Some(self.rollout.wait(node).map_or_else(free, |wait| self.passed_over(wait)))
    }

    fn passed_over(self, wait: &Wait) -> Reason {
        let (name, reason) = (&*self.resource.name, |kind| Reason::new(kind, wait.to_string()));
        let settings =
            ["edit", "deployments", "-n", &self.world.settings.namespace, "-l", "control-plane=controller-manager"];
        match wait {
            Wait::ProtectedPodsUnknown => reason("ProtectedPodsUnknown"),
            Wait::ProtectedPod { node, pod } if *node == self.node.name => protected(pod),
            Wait::ProtectedPod { node, pod } => Reason {
                summary: "waiting for a protected pod in its domain to end".to_owned(),
                ..protected(pod).detail(format!("{pod} on {node}"))
            },
            Wait::MateHeld { node, .. } | Wait::MateTainted { node, .. } => {
                reason("Domain").to("see what moves that node", &["nodewright", "why", node])
            }
            Wait::Window { .. } => reason("Window").to("change maintenanceWindows", &["edit", "nodewright", name]),
            Wait::Budget { .. } => match self.resource.spec.policy_name() {
                Some(policy) => {
                    let kind = format!("deploymentpolicies.{}", keys::GROUP);
                    reason("Budget").to("raise the budget", &["edit", &kind, policy])
                }
                None => reason("Budget").to("raise interruptionBudget", &["edit", "nodewright", name]),
            },
            Wait::Batch { .. } => reason("Batch").to("follow the batch", &["nodewright", "status", name, "--watch"]),
            Wait::Stopped { .. } => {
                reason("Stopped").to("retry the failures and go on", &["nodewright", "retry", name])
            }
            Wait::MaxUnavailable { .. } => reason("MaxUnavailable").to("raise MAX_UNAVAILABLE", &settings),
            Wait::DomainTooLarge { .. } => reason("DomainTooLarge").to("raise MAX_UNAVAILABLE", &settings),
        }
    }

    /// The nodes that this one queues behind. Apart from the other reasons, since it takes a look at every node.
    pub(super) fn slot_holders(self) -> Vec<Reason> {
        let (name, wait) = (&*self.resource.name, self.rollout.wait(&self.node.name));
        let compartment = match wait {
            Some(Wait::Budget { compartment, .. } | Wait::Batch { compartment }) => compartment,
            Some(Wait::MaxUnavailable { .. }) => {
                let out: Vec<_> = self.world.nodes().filter(|node| node.is_out()).map(|node| &node.name).collect();
                let reason = Reason::new("NodesOut", "cordoned or not Ready").detail(some_of(&out, MAX_NAMED));
                return (!out.is_empty()).then_some(reason).into_iter().collect();
            }
            _ => return Vec::new(),
        };
        let holds = |it: &Standing| it.slot.as_ref().is_some_and(|slot| slot.compartment == **compartment);
        let holders = |failed| {
            let nodes = self.rollout.members().filter(|(_, standing)| holds(standing) && standing.failed == failed);
            Some(nodes.map(|(node, _)| &**node).collect::<Vec<_>>()).filter(|nodes| !nodes.is_empty())
        };
        let working = holders(false)
            .map(|nodes| Reason::new("SlotHolders", "slots are in use").detail(some_of(&nodes, MAX_NAMED)));
        let failed = holders(true).map(|nodes| {
            Reason::new("FailedSlotHolders", "failed nodes keep their slots")
                .detail(some_of(&nodes, MAX_NAMED))
                .to("try them again", &["nodewright", "retry", name])
                .to("leave one out and free its slot", &["nodewright", "node", "ignore", nodes[0]])
        });
        working.into_iter().chain(failed).collect()
    }

    pub(super) fn lost_dependencies(self) -> impl Iterator<Item = Reason> {
        self.standing.stuck.iter().map(move |(package, dependency)| {
            Reason::new(
                "DependencyUninstalled",
                format!("{package} depends on {dependency}, which is set to be uninstalled"),
            )
            .to("change either", &["edit", "nodewright", &self.resource.name])
        })
    }

    /// Whether a drain is still to come.
    pub(super) fn awaits_drain(self) -> bool {
        self.standing.need == Need::Drain && !self.standing.begun
    }
}

fn behind(earlier: &Rollout) -> Reason {
    let place = match earlier.resource.spec.sequencing {
        Sequencing::All => "on all its nodes",
        Sequencing::Node => "on the node",
    };
    Reason::new("EarlierNodeWright", format!("NodeWright {} must finish {place} first", earlier.name()))
        .to("see how far that is", &["nodewright", "status", earlier.name()])
        .to("go ahead without it", &["nodewright", "disable", earlier.name()])
}

/// No command is offered to end it: it is protected because someone's work would be lost.
pub(super) fn protected(path: &str) -> Reason {
    let (namespace, name) = path.split_once('/').unwrap_or_default();
    Reason::new("ProtectedPod", "waiting for a protected pod to end")
        .detail(path)
        .to("see whose it is", &["describe", "pod", name, "-n", namespace])
}
