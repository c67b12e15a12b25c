//! Rollouts on the lab's real kubelets, where starting containers takes most of the time.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use k8s_tests::lab::{self, images};
use k8s_tests::port::Port;
use k8s_tests::prelude::*;
use k8s_tests::process::{Process, scratch};
use k8s_tests::{api::Http, wait};

use crate::contender::Contender;
use crate::cordons::Cordons;
use crate::rollout::package_name;
use crate::table::Figures;

/// The lab's registry answers for any host. The Go operator would cut a name at the colon before a port.
const IMAGE: &str = "lab.invalid/nodewright/noop";

pub fn measure(contender: &Contender, peer_agent: Option<&Path>, figures: &mut Figures) {
    assert!(lab::is_beside_lab(), "this work needs real kubelets: use `make bench-kubelets`");
    let agent = match peer_agent.filter(|_| !contender.is_ours()) {
        Some(archive) => images::publish_archive(archive, "peer-agent:1.0.0"),
        None => format!("{}/agent:{}", lab::REGISTRY, images::TAG),
    };
    let crds = contender.crds.to_str().expect("the CRDs' path is UTF-8");
    kubectl(&["create", "--filename", crds]).ok();
    kubectl(&["wait", "--for=condition=Established", "--filename", crds]).ok();
    kubectl(&["create", "namespace", NAMESPACE]).ok();
    wait::until("the namespace to be usable", || {
        let account = kubectl(&["get", "serviceaccount", "default", "--namespace", NAMESPACE]);
        if account.code == 0 { Ok(()) } else { Err(account.stderr) }
    });

    let (dir, [probe, metrics]) = (scratch(), [(); 2].map(|()| Port::reserve()));
    let mut command = Command::new(&contender.program);
    command.envs([("NAMESPACE", NAMESPACE), ("AGENT_IMAGE", &agent), ("LOG_LEVEL", "info")]);
    command.envs([("ENABLE_WEBHOOKS", "false"), ("LEADER_ELECTION", "false")]);
    command.env("PAUSE_IMAGE", format!("{}/busybox:1", lab::REGISTRY));
    command.env("PROBE_PORT", probe.address()).env("METRICS_PORT", metrics.address());
    let operator = Process::spawn(&mut command, dir.path().join("operator.log"));
    let probes = Http::new(&format!("http://{}", probe.address()), None);
    operator.wait_until(|| probes.probe("/readyz") == Some(200));

    figures.add("real kubelets", "a reboot with new images: cordoned, s a node", reboot_with_new_images(contender));
    figures.add("real kubelets", "one no-op package, s", roll_out(contender, chain(1)));
    figures.add("real kubelets", "three in a chain, s", roll_out(contender, chain(3)));
    drop(operator);
    kubectl(&["delete", "namespace", NAMESPACE]).ok();
    kubectl(&["delete", "--filename", crds]).ok();
}

/// Reboots the nodes one at a time, each with a pod to evict, and returns how long one stays cordoned. It leaves the
/// images on them.
fn reboot_with_new_images(contender: &Contender) -> f64 {
    let nodes = lab::node_roots().len();
    let (image, replicas) = (format!("--image={}/busybox:1", lab::REGISTRY), format!("--replicas={nodes}"));
    kubectl(&["create", "deployment", "serving", &image, &replicas]).ok();
    kubectl(&["rollout", "status", "deployment/serving"]).ok();
    lab::forget_images();
    let boots = || kubectl(&["get", "nodes", "--output=jsonpath={.items[*].status.nodeInfo.bootID}"]).ok();
    let first_boots = boots();

    let mut spec = chain(1);
    spec["packages"][package_name(0)]["interrupt"] = json!({"type": "reboot"});
    spec["interruptionBudget"] = json!({"count": 1});
    let cordons = Cordons::during(client(), || _ = roll_out(contender, spec));
    wait::until("every node to have rebooted", || {
        let boots = boots();
        if first_boots.split(' ').any(|boot| boots.contains(boot)) { Err(boots) } else { Ok(()) }
    });
    kubectl(&["delete", "deployment", "serving", "--cascade=foreground"]).ok();
    cordons.total.as_secs_f64() / nodes as f64
}

/// A spec whose packages each depend on the one before.
fn chain(packages: usize) -> Value {
    let package = |index: usize| {
        let before: Value = index.checked_sub(1).map(|before| (package_name(before), "1.0.0")).into_iter().collect();
        (package_name(index), json!({"version": "1.0.0", "image": IMAGE, "dependsOn": before}))
    };
    // All nodes at once, as the Go operator does by default. We would try one first.
    json!({"interruptionBudget": {"percent": 100}, "packages": (0..packages).map(package).collect::<Value>()})
}

/// Seconds from creating a resource until it is complete.
fn roll_out(contender: &Contender, spec: Value) -> f64 {
    let last = package_name(spec["packages"].as_object().expect("packages are a map").len() - 1);
    let name = format!("bench-{:x}", rand::random::<u32>());
    let resource = contender.resource(&name, spec);
    let admin = Http { client: client() };
    let path = contender.kind.path(&name);

    let start = Instant::now();
    admin.call(Method::POST, &contender.kind.all(), Some((k8s_tests::api::JSON, &resource))).ok();
    while admin.call(Method::GET, &path, None).ok()["status"]["status"] != "complete" {
        assert!(start.elapsed() < wait::patience() * 3, "{name} did not complete:\n{}", pods());
        std::thread::sleep(Duration::from_millis(50));
    }
    let seconds = start.elapsed().as_secs_f64();

    // A figure counts only if the work was done.
    for root in lab::node_roots() {
        let flags = root.join("var/lib/skyhook").join(&name);
        let copies = k8s_tests::paths::entries(&flags);
        assert!(copies.iter().any(|copy| copy.to_string_lossy().contains(&last)), "{last} is not in {flags:?}");
        assert!(flags.join("flags/config-check_ALL_CHECKED").exists(), "nothing was checked in {flags:?}");
    }
    admin.call(Method::DELETE, &path, None).ok();
    wait::until("the resource and its pods to go", || {
        let pods = pods();
        if admin.probe(&path) == Some(404) && pods.is_empty() { Ok(()) } else { Err(pods) }
    });
    seconds
}

fn client() -> kube::Client {
    block_on(kube::Client::try_default()).expect("connect to the lab")
}

fn pods() -> String {
    kubectl(&["get", "pods", "--namespace", NAMESPACE]).ok()
}

fn kubectl(arguments: &[&str]) -> Output {
    run(Command::new(tool("kubectl")).args(arguments))
}
