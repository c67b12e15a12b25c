//! The ways in which a rollout can be limited.

use serde_json::{Value, json};

use crate::sim::{POOL, RACK, Sim};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Unset,
    One,
    Count,
    Percent,
    Racks,
    Batches,
    /// Batches with this `failureThreshold`.
    Threshold(usize),
    Compartments,
}

impl Pace {
    pub const ALL: [Self; 9] = [
        Self::Unset,
        Self::One,
        Self::Count,
        Self::Percent,
        Self::Racks,
        Self::Batches,
        Self::Threshold(1),
        Self::Threshold(2),
        Self::Compartments,
    ];

    /// Draws its numbers, creates its policy if it has one, and returns its part of the spec.
    pub fn draw(self, sim: &mut Sim) -> Value {
        let policy = match self {
            Self::Unset => return json!({}),
            Self::One => return json!({"interruptionBudget": {"count": 1}}),
            Self::Count => return json!({"interruptionBudget": {"count": sim.number(2..=5)}}),
            Self::Percent => return json!({"interruptionBudget": {"percent": sim.number(5..=30)}}),
            Self::Racks => return json!({"topologyKey": RACK, "interruptionBudget": {"count": sim.number(1..=2)}}),
            Self::Batches => json!({"default": compartment(sim, None)}),
            Self::Threshold(most) => json!({"default": compartment(sim, Some(most))}),
            Self::Compartments => {
                let mut pool = compartment(sim, None);
                json_patch::merge(&mut pool, &json!({"name": "a", "selector": {"matchLabels": {POOL: "a"}}}));
                json!({"default": compartment(sim, None), "compartments": [pool]})
            }
        };
        sim.put_policy("pace", policy);
        json!({"deploymentPolicy": "pace"})
    }
}

fn compartment(sim: &mut Sim, threshold: Option<usize>) -> Value {
    let budget = sim.pick([json!({"count": 2}), json!({"percent": 25}), json!({"percent": 100})]);
    let growth = sim.pick(["fixed", "linear", "exponential"]).unwrap();
    let (first, limit) = (sim.number(1..=3), sim.pick([50, 100]));
    let strategy = json!({"initialBatch": first, "failureThreshold": threshold, "safetyLimit": limit});
    json!({"budget": budget, "strategy": {growth: strategy}})
}
