//! Random NodeWrights, policies and edits.

use nodewright_planner::observed::Name;
use nodewright_types::{NodeWrightSpec, Package, Uninstall};
use serde_json::{Value, json};

use crate::sim::{GPU, HEALTH, Job, POOL, RACK, SELECTED, Sim};

const PACKAGES: [&str; 3] = ["aa", "bb", "cc"];
const FILES: [&str; 3] = ["plain", "service", "kernel"];
pub const POLICY: &str = "policy";

impl Sim {
    fn one_of<const N: usize>(&mut self, choices: [Value; N]) -> Value {
        self.pick(choices).unwrap()
    }

    fn maybe(&mut self, probability: f64, value: Value) -> Value {
        if self.chance(probability) { value } else { Value::Null }
    }

    fn any_budget(&mut self) -> Value {
        self.one_of([
            json!({"count": 1}),
            json!({"count": 1}),
            json!({"count": 2}),
            json!({"percent": 50}),
            json!({"percent": 100}),
        ])
    }

    fn any_strategy(&mut self) -> Value {
        let kind = self.pick(["fixed", "linear", "exponential"]).unwrap();
        let failure_threshold = self.maybe(0.5, json!(1));
        json!({kind: {"initialBatch": self.number(1..=2), "failureThreshold": failure_threshold, "safetyLimit": self.pick([50, 100])}})
    }

    pub fn put_any_policy(&mut self) {
        let strategy = self.any_strategy();
        let compartment = json!({
            "name": "a", "selector": {"matchLabels": {POOL: "a"}}, "budget": self.any_budget(), "strategy": self.maybe(0.7, strategy),
        });
        let spec = json!({
            "default": {"budget": self.any_budget(), "strategy": self.any_strategy()},
            "compartments": [compartment],
            "resetBatchStateOnCompletion": self.chance(0.7),
        });
        self.put_policy(POLICY, spec);
    }

    fn any_interrupt(&mut self) -> Value {
        let (reboot, service) = (json!({"type": "reboot"}), json!({"type": "service", "services": ["containerd"]}));
        self.one_of([
            reboot.clone(),
            reboot.clone(),
            reboot,
            service,
            json!({"type": "noop"}),
            Value::Null,
            Value::Null,
        ])
    }

    fn any_package(&mut self) -> Value {
        let mut package = json!({
            "version": "1.5.0",
            "image": "example.com/package",
            "interrupt": self.any_interrupt(),
            "uninstall": {"enabled": self.chance(0.5)},
            "agentImageOverride": self.maybe(0.1, json!("example.com/agent:1")),
        });
        if self.chance(0.6) {
            package["configMap"] = FILES.iter().map(|file| (*file, "0")).collect();
            package["configInterrupts"] =
                json!({"service": {"type": "service", "services": ["tuned"]}, "kernel": {"type": "reboot"}});
        }
        package
    }

    pub fn any_spec(&mut self) -> Value {
        let count = self.pick([1, 1, 2, 2, 3]).unwrap();
        let mut packages: Value = PACKAGES[..count].iter().map(|name| (*name, self.any_package())).collect();
        if count > 1 && self.chance(0.4) {
            packages["aa"]["dependsOn"] = json!({"bb": "1.5.0"});
        }
        let runtime_required = self.chance(0.35);
        let fitness = json!({
            "allocatable": [GPU],
            "conditions": [{"type": HEALTH, "status": "True"}],
            "soak": self.maybe(0.5, json!("1m")),
            "timeout": self.maybe(0.5, json!("3m")),
        });
        let mut spec = json!({
            "packages": packages,
            "nodeSelectors": self.maybe(0.8, json!({"matchLabels": {SELECTED: "true"}})),
            "serial": self.chance(0.2),
            "priority": self.number(1..=3),
            "sequencing": if self.chance(0.2) { "all" } else { "node" },
            "podNonInterruptLabels": self.maybe(0.7, json!({"matchLabels": {Job::LABEL: "Training"}})),
            "drainConfig": {"timeout": self.maybe(0.3, json!("2m")), "force": self.chance(0.2), "disableEviction": self.chance(0.1)},
            "runtimeRequired": runtime_required,
            "autoTaintNewNodes": runtime_required && self.chance(0.6),
            "runtimeRequiredCordonAfter": runtime_required && self.chance(0.15),
            "topologyKey": self.maybe(0.45, json!(RACK)),
            "returnToService": self.maybe(0.4, fitness),
            "maintenanceWindows": self.maybe(0.25, windows()),
        });
        match self.number(0..=4) {
            0 => {}
            1 | 2 => spec["interruptionBudget"] = self.any_budget(),
            _ => spec["deploymentPolicy"] = json!(POLICY),
        }
        spec
    }

    pub fn edit_at_random(&mut self, node_wright: &Name) {
        let names: Vec<_> = self.api.state.node_wrights[node_wright].spec.packages.keys().cloned().collect();
        let (name, file) = (self.pick(names).unwrap_or_default(), self.pick(FILES).unwrap());
        let (number, budget) = (self.number(1..=9), serde_json::from_value(self.any_budget()).unwrap());
        let interrupt = serde_json::from_value(self.any_interrupt()).unwrap();
        let added: Package = nodewright_types::decode::from_value(self.any_package()).unwrap();
        let old = self.api.state.node_wrights[node_wright].spec.clone();
        let mut spec = old.clone();
        let mut spare = Package::default();
        let package = spec.packages.get_mut(&name).unwrap_or(&mut spare);
        let what = match self.number(0..=17) {
            0..=3 => {
                let version = format!("1.{number}.0");
                let is_higher = version > package.version;
                package.version = version;
                if is_higher { "edit: upgrade" } else { "edit: downgrade" }
            }
            4..=6 => {
                package.config_map.insert(file.to_owned(), (number % 3).to_string());
                "edit: config"
            }
            7 | 8 => {
                let apply = !package.uninstall_requested();
                package.uninstall = Some(Uninstall { enabled: true, apply });
                if apply { "edit: uninstall" } else { "edit: uninstall withdrawn" }
            }
            9 => {
                package.image = format!("example.com/package{number}");
                "edit: image"
            }
            10 => {
                package.interrupt = interrupt;
                "edit: interrupt"
            }
            11 => {
                let name = PACKAGES[number as usize % PACKAGES.len()];
                if spec.packages.remove(name).is_none() {
                    spec.packages.insert(name.to_owned(), added);
                }
                "edit: packages"
            }
            12 => {
                spec.priority = Some(number % 3 + 1);
                "edit: priority"
            }
            13 => {
                spec.topology_key = spec.topology_key.take().xor(Some(RACK.to_owned()));
                "edit: topologyKey"
            }
            14 => {
                let windows = serde_json::from_value(windows()).ok().filter(|_| spec.maintenance_windows.is_empty());
                spec.maintenance_windows = windows.unwrap_or_default();
                "edit: windows"
            }
            15 => {
                spec.deployment_policy = spec.deployment_policy.take().xor(Some(POLICY.to_owned()));
                spec.interruption_budget = Default::default();
                "edit: policy or none"
            }
            _ => {
                spec.interruption_budget = budget;
                "edit: budget"
            }
        };
        follow_versions(&mut spec);
        if self.edit_spec(node_wright, |stored| *stored = spec) {
            self.count(what);
        }
    }
}

fn windows() -> Value {
    json!([{"schedule": "*/10 * * * *", "duration": "3m"}])
}

fn follow_versions(spec: &mut NodeWrightSpec) {
    let packages = spec.packages.clone();
    for package in spec.packages.values_mut() {
        let kept =
            package.depends_on.keys().filter_map(|name| Some((name.clone(), packages.get(name)?.version.clone())));
        package.depends_on = kept.collect();
    }
}
