//! Each node's DRA devices, known only while a NodeWright has `returnToService.devices`.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::World;
use crate::{
    hold::Cause,
    observed::{Name, ResourceSlice},
};

/// What is known of the cluster's ResourceSlices.
#[derive(Clone, Debug, PartialEq)]
pub enum Devices {
    /// Nothing, for this reason.
    Unknown(Cause),
    /// All of them, by node.
    Listed(BTreeMap<Name, Vec<ResourceSlice>>),
    /// Nothing, and every device is taken to come back, as in a forecast.
    Assumed,
}

impl Default for Devices {
    fn default() -> Self {
        Self::Unknown(Cause::DevicesUnknown { why: "they are not listed yet".into() })
    }
}

impl FromIterator<ResourceSlice> for Devices {
    fn from_iter<I: IntoIterator<Item = ResourceSlice>>(slices: I) -> Self {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        slices.into_iter().for_each(|slice| by_node.entry(slice.node.clone()).or_default().push(slice));
        Self::Listed(by_node)
    }
}

impl Devices {
    /// How many the driver offers on the node, in slices created since this time. `None` if they are not listed.
    pub(crate) fn count(&self, node: &str, driver: &str, since: Option<Timestamp>) -> Option<usize> {
        let Self::Listed(by_node) = self else { return None };
        let slices = || by_node.get(node).into_iter().flatten().filter(|it| it.driver == driver);
        let is_current = |it: &&ResourceSlice| {
            Some(it.created) >= since
                && !slices().any(|other| other.pool == it.pool && other.generation > it.generation)
        };
        Some(slices().filter(is_current).map(|it| it.devices).sum())
    }
}

impl World {
    /// Whether the ResourceSlices have to be watched.
    pub fn wants_devices(&self) -> bool {
        self.rollouts.iter().any(|rollout| !rollout.desired.drivers().is_empty())
    }

    /// Takes in a whole list, or the end of its watch.
    pub fn set_devices(&mut self, devices: Devices) {
        if self.devices != devices {
            self.devices = devices;
            self.wake_all();
        }
    }

    /// Takes in a change from that watch.
    pub fn observe_slice(&mut self, slice: ResourceSlice, is_deleted: bool) {
        let Devices::Listed(by_node) = &mut self.devices else { return };
        let node = slice.node.clone();
        let slices = by_node.entry(node.clone()).or_default();
        slices.retain(|known| known.name != slice.name);
        slices.extend((!is_deleted).then_some(slice));
        if slices.is_empty() {
            by_node.remove(&node);
        }
        let askers = self.rollouts.iter().filter(|it| !it.desired.drivers().is_empty() && it.summary(&node).is_some());
        self.due.node_wrights.extend(askers.map(|it| it.desired.name.clone()));
        self.due.nodes.insert(node);
    }
}
