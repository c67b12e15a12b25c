//! The engine's two reconciles.

use nodewright_planner::{
    ledger::BlockerReason,
    node::{NodePlan, plan_node},
    observed::{Name, Workload},
    report,
    upkeep::{Upkeep, upkeep},
};

use super::{Failed, Feed, Task};
use crate::sim::{Sim, secs};

impl Sim {
    pub(super) fn reconcile_node(&mut self, name: Name) {
        let workloads = self.operator.watched.get(&name).cloned();
        let plan = plan_node(&self.operator.world, &name, workloads.as_deref(), self.now);
        match plan.needs_fresh_reads {
            true => self.read_afresh(name, plan.confirm, true),
            false => self.store(name, plan, workloads),
        }
    }

    fn read_afresh(&mut self, name: Name, confirmed: Vec<Name>, is_first: bool) {
        self.call(move |sim| {
            confirmed.iter().for_each(|resource| sim.refresh_resource(resource));
            sim.refresh_node(&name);
            sim.call(move |sim| {
                let workloads = sim.workloads_on(&name);
                sim.call(move |sim| {
                    let plan = plan_node(&sim.operator.world, &name, Some(&workloads), sim.now);
                    if is_first && plan.confirm.iter().any(|resource| !confirmed.contains(resource)) {
                        return sim.read_afresh(name, [plan.confirm, confirmed].concat(), false);
                    }
                    sim.store(name, plan, Some(workloads));
                });
            });
        });
    }

    fn refresh_node(&mut self, name: &str) {
        match self.api.state.nodes.get(name).cloned() {
            Some(node) => self.world().refresh_node(node.view.clone()),
            None => self.world().forget_node(name),
        }
    }

    fn refresh_resource(&mut self, name: &str) {
        match self.api.state.resources.get(name).cloned() {
            Some(view) => self.world().refresh_resource((*view).clone()),
            None => self.world().forget_resource(name),
        }
    }

    fn store(&mut self, name: Name, plan: NodePlan, workloads: Option<Vec<Workload>>) {
        let Some(patch) = plan.patch.clone() else { return self.act(name, plan, workloads) };
        self.call(move |sim| {
            let reply = sim.write("write: node", |sim| sim.patch_node(&name, &patch));
            sim.call(move |sim| match reply {
                Ok(Some(node)) => {
                    sim.world().refresh_node(node);
                    sim.act(name, plan, workloads);
                }
                Ok(None) => {
                    sim.refresh_node(&name);
                    sim.finish(Task::Node(name), Ok(Some(sim.now)));
                }
                Err(failed) => sim.finish(Task::Node(name), Err(failed)),
            });
        });
    }

    fn act(&mut self, name: Name, plan: NodePlan, workloads: Option<Vec<Workload>>) {
        self.world().note_plan(&name, &plan);
        match workloads.filter(|_| plan.watches_workloads) {
            Some(workloads) => self.watch_workloads(&name, workloads),
            None => drop(self.operator.watched.remove(&name)),
        }
        self.call(move |sim| {
            let (mut results, mut replies) = (Vec::new(), Vec::new());
            for launch in &plan.launches {
                let result = sim.write("write: create pod", |sim| sim.create_pod(&launch.pod));
                results.push(result.map(|reply| match reply {
                    Ok(created) => replies.extend(created),
                    Err(cause) => sim.world().note_pod_refused(&name, launch.run, cause),
                }));
            }
            for pod in &plan.stops {
                results.push(sim.write("write: stop pod", |sim| sim.stop_pod(&pod.name)).map(|it| replies.extend(it)));
            }
            for pod in &plan.deletions {
                let result = sim.write("write: delete pod", |sim| {
                    if sim.api.pods.get(&pod.name).is_some_and(|it| it.view.uid == pod.uid) {
                        sim.delete_pod(&pod.name, false);
                    }
                });
                results.push(result.map(|()| sim.world().note_pod_deleted(&name, &pod.uid)));
            }
            for eviction in &plan.evictions {
                results.push(sim.write("write: evict", |sim| sim.evict(eviction)).map(|refusal| {
                    if let Err(detail) = refusal {
                        let (reason, now) = (BlockerReason::PodDisruptionBudget, sim.now);
                        sim.world().note_eviction_refused(&name, &eviction.uid, reason, detail, now);
                    }
                }));
            }
            sim.call(move |sim| {
                replies.into_iter().for_each(|pod| sim.world().refresh_pod(pod));
                let result = results.into_iter().collect::<Result<(), _>>();
                sim.finish(Task::Node(name), result.map(|()| plan.wake_at));
            });
        });
    }

    fn watch_workloads(&mut self, node: &Name, known: Vec<Workload>) {
        if self.operator.watched.contains_key(node) {
            return;
        }
        self.operator.watched.insert(node.clone(), known);
        let (node, listed) = (node.clone(), self.workloads_on(node));
        self.deliver(Feed::Workloads, move |sim| {
            sim.operator.watched.entry(node.clone()).and_modify(|watched| *watched = listed);
            sim.world().wake_node(&node);
        });
    }

    pub(super) fn reconcile_resource(&mut self, name: Name) {
        let world = &self.operator.world;
        let Some(upkeep) = world.rollout(&name).map(|rollout| upkeep(world, rollout)) else {
            return self.finish(Task::Resource(name), Ok(None));
        };
        self.call(move |sim| {
            let prepares = upkeep.metadata.is_some() || !upkeep.create.is_empty();
            match sim.keep_up(&name, upkeep) {
                Ok(()) if prepares => {
                    sim.world().wake_resource(&name);
                    sim.finish(Task::Resource(name), Ok(None));
                }
                Ok(()) => sim.report(name),
                Err(failed) => sim.finish(Task::Resource(name), Err(failed)),
            }
        });
    }

    fn keep_up(&mut self, name: &Name, Upkeep { metadata, create, delete }: Upkeep) -> Result<(), Failed> {
        if let Some(patch) = metadata {
            self.write("write: finalizer", |sim| sim.patch_metadata(name, &patch))?;
            self.refresh_resource(name);
        }
        for config_map in create {
            let (config_name, files) = (config_map.metadata.name.unwrap(), config_map.data.unwrap());
            self.write("write: config map", |sim| sim.create_config_map(config_name.clone(), name.clone(), files))?;
            self.world().observe_config_map(&config_name, name);
        }
        for config_name in delete {
            self.write("write: config map", |sim| sim.delete_config_map(config_name.clone()))?;
            self.world().forget_config_map(&config_name);
        }
        Ok(())
    }

    fn report(&mut self, name: Name) {
        let (world, task) = (&self.operator.world, Task::Resource(name.clone()));
        let resting = self.operator.next_report.get(&name).copied().filter(|until| *until > self.now);
        let Some(rollout) = world.rollout(&name).filter(|it| resting.is_none() || report::is_urgent(it)) else {
            return self.finish(task, Ok(resting));
        };
        let report = report::report(world, rollout, self.now);
        let expected = (rollout.view.uid.clone(), rollout.view.stored.compartments.clone());
        if !report.is_news {
            return self.finish(task, Ok(report.wake_at));
        }
        self.call(move |sim| {
            let result = sim.write("write: status", |sim| {
                let view = sim.api.state.resources.get(&name).ok_or(Failed)?;
                if view.uid != expected.0 || (expected.1.is_some() && view.stored.compartments != expected.1) {
                    return Err(Failed);
                }
                sim.judge_status(&name, &report.status);
                sim.put_status(&name, report.status);
                Ok(())
            });
            if result.is_ok() {
                sim.refresh_resource(&name);
            }
            sim.operator.next_report.insert(name, sim.now + secs(4));
            sim.finish(task, result.flatten().map(|()| report.wake_at));
        });
    }
}
