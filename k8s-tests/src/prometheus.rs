//! A real Prometheus, set up from the shipped scrape example and alert rules.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use http::Method;
use serde_json::{Value, json};

use crate::api::{Http, items};
use crate::fixtures::read_objects;
use crate::paths::{repo, tool};
use crate::port::Port;
use crate::process::{Process, isolated, scratch};

/// It runs until it is dropped.
pub struct Prometheus {
    http: Http,
    _process: Process,
    _port: Port,
    _dir: tempfile::TempDir,
}

impl Prometheus {
    /// The example is changed only so that it works from outside the cluster, and quickly.
    pub fn start(kubeconfig: &Path, token: &str) -> Self {
        let (dir, port) = (scratch(), Port::reserve());
        let write = |name: &str, content: String| {
            fs::write(dir.path().join(name), content).expect("write Prometheus's configuration");
            dir.path().join(name)
        };
        let shipped = |file: &str| read_objects(&repo("config/prometheus").join(file)).remove(0);
        let mut config = shipped("scrape_config.yaml");
        config["global"] = json!({"scrape_interval": "5s", "evaluation_interval": "5s"});
        config["rule_files"] = json!([write("rules.json", shipped("alerts.yaml")["spec"].to_string())]);
        let job = &mut config["scrape_configs"][0];
        job["authorization"]["credentials_file"] = json!(write("token", token.to_owned()));
        job["kubernetes_sd_configs"][0]["kubeconfig_file"] = json!(kubeconfig);

        let mut command = isolated(tool("prometheus"));
        command.current_dir(&dir).arg("--config.file").arg(write("prometheus.json", config.to_string()));
        command.arg("--web.listen-address").arg(port.address());
        let process = Process::spawn(&mut command, dir.path().join("log"));
        let http = Http::new(&format!("http://{}", port.address()), None);
        process.wait_until(|| http.probe("/-/ready") == Some(200));
        Self { http, _process: process, _port: port, _dir: dir }
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.http.call(Method::GET, path, None).ok()
    }

    /// The first sample of a query's result. The query must be valid.
    pub fn value(&self, query: &str) -> Option<f64> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer = self.get(&format!("/api/v1/query?query={escaped}"));
        answer["data"]["result"][0]["value"][1].as_str()?.parse().ok()
    }

    /// Runs each query of the loaded alerts and of the dashboard, and returns the metrics they name that have no series.
    pub fn missing_metrics(&self) -> BTreeSet<String> {
        let dashboard = fs::read_to_string(repo("config/prometheus/dashboard.json")).expect("read the dashboard");
        let dashboard = dashboard.replace("$__rate_interval", "1m").replace("$nodewright", ".*");
        let dashboard = serde_json::from_str(&dashboard).expect("the dashboard is JSON");
        let (alerts, panels) = (strings_at(&self.get("/api/v1/rules"), "query"), strings_at(&dashboard, "expr"));
        assert!(!alerts.is_empty() && !panels.is_empty());
        let mut names = BTreeSet::new();
        for query in alerts.iter().chain(&panels) {
            self.value(query);
            let named = metric_names(query);
            assert!(!named.is_empty(), "{query} names no metric");
            names.extend(named);
        }
        names.retain(|name| self.value(name).is_none());
        names
    }
}

/// The strings under `key`, at any depth.
fn strings_at(tree: &Value, key: &str) -> Vec<String> {
    let children = tree.as_object().into_iter().flat_map(|object| object.values()).chain(items(tree));
    children.flat_map(|child| strings_at(child, key)).chain(tree[key].as_str().map(str::to_owned)).collect()
}

fn metric_names(query: &str) -> Vec<String> {
    let words = query.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let ours =
        |word: &&str| ["nodewright_", "process_"].iter().any(|it| word.starts_with(it)) && *word != "nodewright_name";
    words.filter(ours).map(str::to_owned).collect()
}
