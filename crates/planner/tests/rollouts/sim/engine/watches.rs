//! How the cluster's changes reach the operator.

use jiff::SignedDuration;
use nodewright_planner::observed::{Name, PolicyView, Workload};

use crate::sim::{LONGEST_LAG, Pod, Sim};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    Nodes,
    NodeWrights,
    Policies,
    Pods,
    GoRuns,
    ConfigMaps,
    Workloads,
    Protected,
}

impl Sim {
    pub(super) fn list_cluster(&mut self) {
        let (api, cache) = (&self.api, &mut self.operator.cache);
        api.state.nodes.values().for_each(|node| cache.observe_node(node.view.clone()));
        for (name, spec) in &api.state.policies {
            let policy = PolicyView { name: name.clone(), resource_version: "1".into(), spec: Ok((**spec).clone()) };
            cache.world_mut().observe_policy(policy);
        }
        api.state.node_wrights.values().for_each(|view| cache.observe_node_wright((**view).clone()));
        for pod in api.pods.values() {
            match pod.go {
                Some(_) => pod.go_runs().into_iter().for_each(|run| cache.observe_go_run(run)),
                None => cache.world_mut().observe_pod(pod.view.clone()),
            }
        }
        api.config_maps.iter().for_each(|(name, (owner, _))| cache.world_mut().observe_config_map(name, owner));
        cache.list_go_config_maps(api.go_config_maps.values().cloned());
        self.cache().world_mut().wake_all();
    }

    /// Each watch keeps its order, but lags on its own.
    pub(in crate::sim) fn deliver(&mut self, feed: Feed, event: impl FnOnce(&mut Self) + 'static) {
        let mut lag = self.millis(1..=60);
        if self.chance(self.faults.watch_stalls) {
            lag = self.millis(500..=LONGEST_LAG.as_secs() * 1000);
            self.count("watch stall");
        }
        let at = self.operator.delivered_by.entry(feed).or_default();
        *at = (self.now + lag).max(*at);
        let wait = at.duration_since(self.now);
        self.arrive(wait, event);
    }

    pub fn stall_protected_watch(&mut self, length: SignedDuration) {
        self.operator.delivered_by.insert(Feed::Protected, self.now + length);
    }

    pub(in crate::sim) fn announce_pod(&mut self, pod: &Pod, is_gone: bool) {
        let view = pod.view.clone();
        match (pod.go.map(|_| pod.go_runs()), is_gone) {
            (None, false) => self.deliver(Feed::Pods, move |sim| sim.cache().world_mut().observe_pod(view)),
            (None, true) => self.deliver(Feed::Pods, move |sim| sim.cache().world_mut().forget_pod(&view)),
            (Some(runs), _) => runs.into_iter().for_each(|run| {
                self.deliver(Feed::GoRuns, move |sim| match is_gone {
                    true => sim.cache().forget_go_run(&run),
                    false => sim.cache().observe_go_run(run),
                });
            }),
        }
    }

    pub(in crate::sim) fn announce_workload(&mut self, pod: Workload, is_gone: bool) {
        let (node, pods, version) = (pod.node.clone(), self.workloads_on(&pod.node), self.api.version);
        self.deliver_workloads(node, pods);
        self.deliver(Feed::Protected, move |sim| {
            for (query, listed_at) in sim.operator.listed_at.clone() {
                match is_gone {
                    _ if version <= listed_at || !matches_query(&pod, &query) => {}
                    true => sim.cache().world_mut().forget_protected(&query, &pod),
                    false => sim.cache().world_mut().observe_protected(&query, &pod),
                }
            }
        });
    }

    fn deliver_workloads(&mut self, node: Name, pods: Vec<Workload>) {
        self.deliver(Feed::Workloads, move |sim| {
            if let Some(watched) = sim.operator.watched.get_mut(&node) {
                *watched = pods;
                sim.cache().world_mut().wake_node(&node);
            }
        });
    }

    pub(super) fn watch_workloads(&mut self, node: &Name, known: Option<Vec<Workload>>) {
        let Some(known) = known else { return drop(self.operator.watched.remove(node)) };
        self.operator.watched.insert(node.clone(), known);
        self.deliver_workloads(node.clone(), self.workloads_on(node));
    }

    pub(super) fn follow_protection_queries(&mut self) {
        let queries = self.operator.cache.world().protection_queries();
        for (id, query) in queries.map(|(id, it)| (id, it.to_owned())).collect::<Vec<_>>() {
            if self.operator.queries.insert(id) {
                self.operator.listed_at.remove(&query);
                self.deliver(Feed::Protected, move |sim| {
                    let pods = sim.api.state.workloads.iter().filter(|pod| matches_query(pod, &query));
                    let pods: Vec<_> = pods.filter_map(|pod| sim.operator.cache.world().as_protected(pod)).collect();
                    sim.cache().world_mut().list_protected(&query, pods);
                    sim.operator.listed_at.insert(query, sim.api.version);
                });
            }
        }
    }
}

fn matches_query(pod: &Workload, query: &str) -> bool {
    let (key, value) = query.split_once('=').unwrap();
    pod.labels.get(key) == Some(value)
}
