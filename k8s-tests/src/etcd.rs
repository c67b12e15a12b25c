//! The API server's store, read directly: it holds every version of every object in one order, and deleting from it
//! waits for no finalizer or webhook.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{AsyncBufReadExt, TryStreamExt};
use http::{Method, Request};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::api::{Http, JSON, Kind, items, kinds::NODE, text};
use crate::port::Port;
use crate::process::{Process, isolated, run};
use crate::{block_on, paths::tool};

/// One version of an object.
#[derive(Clone, Debug)]
pub struct Change {
    /// Orders changes across all kinds.
    pub revision: u64,
    pub kind: Kind<'static>,
    /// `namespace/name`, or a bare name for a kind without namespaces.
    pub name: String,
    /// None for its deletion.
    pub object: Option<Value>,
}

pub struct Etcd {
    pub url: String,
    http: Http,
    process: Mutex<Process>,
    command: Mutex<Command>,
    dir: PathBuf,
    _ports: [Port; 2],
}

impl Etcd {
    pub fn start(dir: &Path) -> Self {
        Self::with_flags(dir, &[])
    }

    pub fn with_flags(dir: &Path, flags: &[&str]) -> Self {
        let ports = [Port::reserve(), Port::reserve()];
        let [url, peer] = ports.each_ref().map(|port| format!("http://{}", port.address()));
        let mut command = isolated(tool("etcd"));
        command.arg("--data-dir").arg(dir.join("etcd")).env("GOGC", "400").env("ETCD_UNSUPPORTED_ARCH", "arm64");
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.args(["--initial-cluster", &format!("default={peer}"), "--unsafe-no-fsync"]);
        command.args([
            "--quota-backend-bytes=8000000000",
            "--max-txn-ops=1000000",
            "--logger=zap",
            "--log-level=error",
        ]);
        let process = Process::spawn(command.args(flags), dir.join("etcd.log"));
        let http = Http::new(&url, None);
        process.wait_until(|| http.probe("/health") == Some(200));
        Self { url, http, process: process.into(), command: command.into(), dir: dir.to_owned(), _ports: ports }
    }

    pub fn take_snapshot(&self) {
        let process = self.process.lock();
        process.signal(Signal::STOP);
        run(isolated("cp").args(["-R", "etcd", "snapshot"]).current_dir(&self.dir)).ok();
        process.signal(Signal::CONT);
    }

    /// Goes back to the snapshot, its revision included.
    pub fn restore_snapshot(&self) {
        let mut process = self.process.lock();
        process.kill();
        std::fs::remove_dir_all(self.dir.join("etcd")).expect("remove etcd's data");
        std::fs::rename(self.dir.join("snapshot"), self.dir.join("etcd")).expect("put the snapshot in place");
        *process = Process::spawn(&mut self.command.lock(), self.dir.join("etcd.log"));
        process.wait_until(|| self.http.probe("/health") == Some(200));
    }

    fn call(&self, path: &str, request: &Value) -> Value {
        self.http.call(Method::POST, path, Some((JSON, request))).ok()
    }

    /// Every object's key, with the revision that last changed it.
    pub fn keys(&self) -> BTreeMap<String, u64> {
        let range = json!({"key": encode("/registry/"), "range_end": encode("/registry0"), "keys_only": true});
        let found = self.call("/v3/kv/range", &range);
        items(&found["kvs"]).iter().map(|entry| (key_of(entry), number(&entry["mod_revision"]))).collect()
    }

    pub fn delete(&self, keys: &[&String]) {
        // One revision each: a watch that resumes between two changes of one revision would miss the second.
        for key in keys {
            self.call("/v3/kv/deleterange", &json!({"key": encode(key)}));
        }
    }

    /// Stores an object as it is, with its UID, times and status.
    pub fn put(&self, kind: Kind, object: &Value) {
        let names = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
        let key = prefix(&kind) + &names.into_iter().flatten().collect::<Vec<_>>().join("/");
        self.call("/v3/kv/put", &json!({"key": encode(&key), "value": encode(&object.to_string())}));
    }

    /// Marks the present in the history, and returns its revision.
    pub fn mark(&self) -> u64 {
        number(&self.call("/v3/kv/put", &json!({"key": encode("/registry/mark")}))["header"]["revision"])
    }

    /// Visits, in order, the changes to these kinds since a revision. Returns the revision that it reached.
    pub fn replay(&self, kinds: &[Kind<'static>], since: u64, mut visit: impl FnMut(Change)) -> u64 {
        let end = self.mark();
        // Without `fragment`, a long history exceeds the largest message that etcd's JSON gateway takes.
        let range = json!({
            "key": encode("/registry/"), "range_end": encode("/registry0"), "start_revision": since + 1, "fragment": true,
        });
        let request = Request::post("/v3/watch").body(json!({"create_request": range}).to_string().into_bytes());
        block_on(async {
            let stream = self.http.client.request_stream(request.expect("build a request")).await.expect("watch etcd");
            let mut lines = std::pin::pin!(stream.lines());
            loop {
                let line = lines.try_next().await.expect("read etcd's history").expect("etcd ended its history early");
                let batch: Value = serde_json::from_str(&line).expect("decode etcd's history");
                assert!(batch["error"].is_null() && batch["result"]["canceled"] != true, "etcd's history: {line}");
                for event in items(&batch["result"]["events"]) {
                    if number(&event["kv"]["mod_revision"]) >= end {
                        return end;
                    }
                    if let Some(change) = change_of(&event["kv"], kinds) {
                        visit(change);
                    }
                }
            }
        })
    }
}

fn change_of(entry: &Value, kinds: &[Kind<'static>]) -> Option<Change> {
    let key = key_of(entry);
    let (kind, name) = kinds.iter().find_map(|kind| Some((*kind, key.strip_prefix(&prefix(kind))?.to_owned())))?;
    let object = entry["value"].as_str().map(|value| serde_json::from_slice(&decode(value)).expect("decode an object"));
    Some(Change { revision: number(&entry["mod_revision"]), kind, name, object })
}

fn prefix(kind: &Kind) -> String {
    match kind.api_version.split_once('/') {
        _ if *kind == NODE => "/registry/minions/".to_owned(),
        Some((group, _)) if group.ends_with(".nvidia.com") => format!("/registry/{group}/{}/", kind.plural),
        _ => format!("/registry/{}/", kind.plural),
    }
}

fn key_of(entry: &Value) -> String {
    String::from_utf8_lossy(&decode(text(&entry["key"]))).into_owned()
}

fn number(string: &Value) -> u64 {
    text(string).parse().expect("read a revision")
}

fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn decode(text: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(text).expect("etcd answers in base64")
}
