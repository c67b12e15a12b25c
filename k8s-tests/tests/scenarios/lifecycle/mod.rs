//! A package's whole life on a node, and the rules that keep that safe.

mod budgets;
mod busy;
mod cordons;
mod drains;
mod edits;
mod failures;
mod fleets;
mod gpus;
mod interrupts;
mod order;
mod policies;
mod runtime_required;
mod surface;
mod uninstalls;

use k8s_tests::api::text;
use k8s_tests::prelude::*;

/// The NodeWright of any story that needs just one.
pub const OS: &str = "os";

/// A cluster with these many nodes and a running operator.
pub fn start(nodes: usize) -> (Cluster, Vec<String>) {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(nodes);
    cluster.start_operator();
    (cluster, nodes)
}

/// `base` with a merge patch applied.
pub fn with(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

pub fn plain(more: Value) -> Value {
    with(package("1.0.0"), more)
}

pub fn rebooting(more: Value) -> Value {
    with(plain(json!({"interrupt": {"type": "reboot"}})), more)
}

/// A spec whose one package, `kernel`, reboots one node at a time.
pub fn one_at_a_time(more: Value) -> Value {
    with(json!({"interruptionBudget": {"count": 1}, "packages": {"kernel": rebooting(json!({}))}}), more)
}

fn protecting_training(more: Value) -> Value {
    one_at_a_time(with(json!({"podNonInterruptLabels": {"matchLabels": {"job": "training"}}}), more))
}

fn training(node: &str) -> Workload {
    Workload::new(&format!("train-{node}"), node).label("job", "training")
}

const INSTALL_WITH_INTERRUPT: [&str; 4] = ["apply", "config", "interrupt", "post-interrupt"];

/// Steps that many stories share.
pub trait Steps {
    fn edit(&self, spec: Value);
    fn edit_package(&self, name: &str, patch: Value);
    fn wait_hit(&self, rule: &Rule, times: usize);
    fn wait_node(&self, node: &str, resource: &str, status: &str);
    fn wait_message(&self, condition: &str, part: &str) -> Value;
    fn wait_event(&self, reason: &str, part: &str);
    fn entry(&self, node: &str, key: &str) -> String;
    fn cordoned(&self) -> Vec<String>;
    fn node_label(&self, node: &str, name: &str) -> Value;
    fn evictions(&self) -> usize;
}

impl Steps for Cluster {
    #[track_caller]
    fn edit(&self, spec: Value) {
        self.patch(NODEWRIGHT, OS, json!({"spec": spec}));
    }

    #[track_caller]
    fn edit_package(&self, name: &str, patch: Value) {
        self.edit(json!({"packages": {name: patch}}));
    }

    #[track_caller]
    fn wait_hit(&self, rule: &Rule, times: usize) {
        self.wait(&format!("the kubelet's rule to apply {times} time(s)"), || rule.hits() >= times);
    }

    #[track_caller]
    fn wait_node(&self, node: &str, resource: &str, status: &str) {
        self.wait_eq(&format!("the status of {node} for {resource}"), || self.node_status(node, resource), status);
    }

    /// Waits until a condition of `os` is true and its message has this part.
    #[track_caller]
    fn wait_message(&self, condition: &str, part: &str) -> Value {
        self.wait_for(&format!("{condition} to mention {part:?}"), || {
            self.condition(OS, condition).filter(|it| it["status"] == "True" && text(&it["message"]).contains(part))
        })
    }

    #[track_caller]
    fn wait_event(&self, reason: &str, part: &str) {
        let mentions = |event: &Value| event.to_string().contains(part);
        self.wait(&format!("a {reason} event that mentions {part:?}"), || self.events(reason).iter().any(mentions));
    }

    /// `stage state` of one of the node's entries for `os`.
    fn entry(&self, node: &str, key: &str) -> String {
        let entry = &self.node_state(node, OS)[key];
        format!("{} {}", text(&entry["stage"]), text(&entry["state"])).trim().to_owned()
    }

    fn cordoned(&self) -> Vec<String> {
        let nodes = self.list(NODE).into_iter().filter(|node| node["spec"]["unschedulable"] == true);
        nodes.map(|node| text(&node["metadata"]["name"]).to_owned()).collect()
    }

    fn node_label(&self, node: &str, name: &str) -> Value {
        self.get(NODE, node)["metadata"]["labels"][key(name)].clone()
    }

    fn evictions(&self) -> usize {
        self.operator_writes().iter().filter(|call| call.resource == "pods/eviction").count()
    }
}
