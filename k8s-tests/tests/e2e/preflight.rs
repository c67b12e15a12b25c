//! A package that cannot start costs no node and no pod.

use k8s_tests::api::{items, text};
use k8s_tests::lab::NODE_LABEL;
use k8s_tests::prelude::*;
use k8s_tests::wait;

use crate::site::{Site, WORKLOADS};

const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

#[test]
#[ignore = "needs real kubelets: make e2e"]
fn nothing_is_cordoned_or_evicted_until_the_package_can_start() {
    let site = Site::start();
    site.install(&[]);
    site.start_serving();
    let serving = || site.names(&["pods", "--namespace", WORKLOADS, "--selector=app=serving"]);
    let first_pods = serving();
    let nodes = site.watch(&["nodes", "--selector", NODE_LABEL], "{.metadata.name} cordoned={.spec.unschedulable}");
    let was_cordoned = || nodes.log().contains("cordoned=true");
    let is_refused = |image: &str, condition: &str, cause: &str| {
        site.apply(&site.motd("checked", json!({"image": site.repository(image), "interrupt": {"type": "noop"}})));
        wait_condition(&site, condition, cause);
        assert!(!was_cordoned(), "a node was cordoned for {image}");
        assert_eq!(serving(), first_pods, "a pod was evicted for {image}");
    };

    is_refused("absent", "ImagePullFailed", "absent:1.0.0");
    is_refused("foreign", "PackageFailed", "exec format error");
    is_refused("broken", "PackageFailed", "config.json");
    site.kubectl(&["label", "namespace", NAMESPACE, &format!("{POD_SECURITY}=baseline")]).ok();
    is_refused("motd", "PodCannotRun", "violates PodSecurity");

    site.kubectl(&["label", "namespace", NAMESPACE, &format!("{POD_SECURITY}-")]).ok();
    site.wait_status("motd", "complete");
    assert!(was_cordoned(), "the watch missed the cordons");
    assert!(!serving().iter().any(|pod| first_pods.contains(pod)), "the package needs no drain");
}

#[track_caller]
fn wait_condition(site: &Site, condition: &str, cause: &str) {
    wait::until(&format!("{condition} to say {cause:?}"), || {
        let conditions = site.get(&["nodewrights.nodewright.nvidia.com", "motd"])["status"]["conditions"].take();
        let says =
            |it: &Value| it["type"] == condition && it["status"] == "True" && text(&it["message"]).contains(cause);
        if items(&conditions).iter().any(says) { Ok(()) } else { Err(conditions.to_string()) }
    });
}
