//! The end of a scenario: last checks, a report if it failed, and clean-up.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use http::Method;
use serde_json::Value;

use super::Cluster;
use crate::api::{Kind, items, kinds::*, text};
use crate::block_on;
use crate::process::tail;

/// How many objects of a kind a failure report shows.
const SHOWN: usize = 12;

impl Cluster {
    /// For a scenario in which RBAC is meant to refuse the operator.
    pub fn allow_forbidden(&self) {
        self.forbidden_allowed.store(true, Relaxed);
    }

    /// What must never happen in any scenario.
    fn faults(&self) -> BTreeSet<String> {
        let logs: Vec<_> = self.operators.lock().iter().map(|operator| operator.log()).collect();
        let panics = logs.iter().flat_map(|log| log.lines()).filter(|line| line.contains("panicked at"));
        let mut faults: BTreeSet<_> = panics.map(str::to_owned).collect();
        if !self.forbidden_allowed.load(Relaxed) {
            let refused = self.audit().into_iter().filter(|call| call.forbidden && call.is_by_operator());
            faults.extend(refused.map(|call| format!("RBAC refused the operator: {call}")));
        }
        faults
    }

    fn report(&self) {
        for operator in self.operators.lock().iter() {
            eprintln!("--- the log of operator {}\n{}", operator.pid(), tail(&operator.log(), 40));
        }
        self.show(NODEWRIGHT, |object| object["status"].to_string());
        self.show(SKYHOOK, |object| object["status"].to_string());
        self.show(NODE, |node| format!("{} {}", node["spec"], node["metadata"]["annotations"]));
        self.show(POD, |pod| format!("on {}: {}", text(&pod["spec"]["nodeName"]), text(&pod["status"]["phase"])));
        let runs = self.kubelet.runs();
        eprintln!("--- the last of {} runs", runs.len());
        for run in &runs[runs.len().saturating_sub(2 * SHOWN)..] {
            eprintln!(
                "{} {}/{} {} {} {:?}",
                run.node, run.resource, run.package, run.version, run.stage, run.exit_code
            );
        }
    }

    /// Must not panic, as it runs while unwinding.
    fn show(&self, kind: Kind, describe: impl Fn(&Value) -> String) {
        let reply = block_on(self.plane.admin.send(Method::GET, &format!("{}?limit={SHOWN}", kind.all()), None));
        let list: Value = reply.ok().and_then(|reply| serde_json::from_str(&reply.text).ok()).unwrap_or_default();
        for object in items(&list["items"]) {
            eprintln!("--- {}/{} {}", kind.plural, text(&object["metadata"]["name"]), describe(object));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.operators.lock().iter().for_each(|operator| operator.kill());
        self.controllers.lock().take();
        self.kubelet.stop();
        let faults = Vec::from_iter(self.faults()).join("\n");
        if std::thread::panicking() {
            self.report();
            eprintln!("{faults}");
        } else if !faults.is_empty() {
            self.report();
            panic!("{faults}");
        } else if let Some(pooled) = self.pooled.take() {
            pooled.give_back();
        }
    }
}
