//! The shapes that scripts parse.

use nodewright_planner::observed::{NodeView, protobuf};
use nodewright_types::keys::MAINTENANCE_REASON;

use super::*;

fn fleet() -> Cluster {
    let cluster = Cluster::start();
    let mut failing = entry("kernel", "1.0.0", "apply", "erroring");
    failing["restarts"] = 3.into();
    let failing = state(&[failing, entry("sysctl", "2.0.0", "config", "complete")]);
    cluster.add_node(finished("b").annotation(&key("nodeState_os"), &failing).cordoned());
    cluster.add_node(
        finished("a").annotation(&key("nodeState_net"), &state(&[entry("ofed", "5.0.0", "apply", "in_progress")])),
    );
    cluster.add_node(GpuNode::new("c"));
    cluster.apply(&os());
    cluster
}

#[test]
fn node_and_package_tables_keep_their_columns() {
    let cluster = fleet();
    let list = "\
NodeWright: os

Summary: 3 nodes (1 complete, 1 erroring, 0 in progress, 1 waiting)

NODE  STATUS    PACKAGES
----  ------    --------
a     complete  2/2
b     ERRORING  1/2
c     waiting   0/2
";
    assert_eq!(plugin(&cluster, "node list --nodewright os").ok(), list);
    assert_has(&plugin(&cluster, "node list --skyhook os -o wide").ok(), &["PACKAGES  RESTARTS\n", "1/2       3\n"]);

    let status = "\
NODE  SKYHOOK  STATUS    PACKAGES  CORDONED  RUNTIME-REQUIRED-CORDON
----  -------  ------    --------  --------  -----------------------
a     net      deleted   0/1       false     false
a     os       complete  2/2       false     false
b     os       erroring  1/2       true      false
c     os       waiting   0/2       false     false
";
    assert_eq!(plugin(&cluster, "node status").ok(), status);
    let wide = "\
NODE  SKYHOOK  PACKAGE  VERSION  STAGE   STATE     RESTARTS  IMAGE                CORDONED  RUNTIME-REQUIRED-CORDON
----  -------  -------  -------  -----   -----     --------  -----                --------  -----------------------
b     os       kernel   1.0.0    apply   erroring  3         example.com/package  true      false
b     os       sysctl   2.0.0    config  complete  0         example.com/package  true      false
";
    assert_eq!(plugin(&cluster, "node status [b-b] -o wide").ok(), wide);

    let package = "\
NodeWright: os
Packages: kernel:1.0.0, sysctl:2.0.0

NODE  PACKAGE  VERSION  STAGE   STATE
----  -------  -------  -----   -----
a     kernel   1.0.0    config  complete
b     kernel   1.0.0    apply   erroring
c     kernel   -        -       waiting
";
    assert_eq!(plugin(&cluster, "package status kernel --nodewright os").ok(), package);
}

#[test]
fn json_and_yaml_keep_their_fields_even_when_empty() {
    let cluster = fleet();
    let json = |arguments: &str| json_of(&plugin(&cluster, &format!("{arguments} -o json")).ok());
    let list = json!({"skyhookName": "os", "nodes": [
        {"nodeName": "a", "status": "complete", "packagesComplete": 2, "packagesTotal": 2, "restarts": 0},
        {"nodeName": "b", "status": "erroring", "packagesComplete": 1, "packagesTotal": 2, "restarts": 3},
        {"nodeName": "c", "status": "waiting", "packagesComplete": 0, "packagesTotal": 2, "restarts": 0},
    ]});
    assert_eq!(json("node list --nodewright os"), list);
    assert_eq!(parse_yaml(&plugin(&cluster, "node list --nodewright os -o yaml").ok()), [list]);

    let mut ofed = entry("ofed", "5.0.0", "apply", "abandoned");
    ofed["restarts"] = 0.into();
    let status = json!([{
        "nodeName": "a", "skyhookName": "net", "status": "deleted", "packagesComplete": 0, "packagesTotal": 1,
        "cordoned": false, "runtimeRequiredCordon": false, "packages": [ofed],
    }]);
    assert_eq!(json("node status --nodewright net"), status);

    let mut kernel = entry("kernel", "1.0.0", "config", "complete");
    kernel["nodeName"] = "a".into();
    assert_eq!(json("package status kernel --nodewright os --node a"), json!([kernel]));
    assert_eq!(json("node status c --nodewright net"), json!([]));
    assert_eq!(json("node list --nodewright other")["nodes"], json!([]));
}

#[test]
fn an_unreadable_node_is_named_and_hides_no_other() {
    let cluster = fleet();
    cluster.annotate(NODE, "b", &key("nodeState_os"), Some("{oops"));
    let output = plugin(&cluster, "node list --nodewright os");
    assert_has(&output.stdout, &["a     complete"]);
    assert_has(&output.failed(), &["b: NodeWright \"os\": nodeState annotation cannot be parsed"]);
}

#[test]
fn text_from_a_node_cannot_drive_the_terminal() {
    let cluster = Cluster::start();
    let mut noisy = entry("kernel", "1.0.0", "apply", "erroring");
    noisy["image"] = "x\u{1b}[2J\u{9b}31m\r\nforged".into();
    cluster.add_node(GpuNode::new("a").annotation(&key("nodeState_os"), &state(&[noisy])));
    for format in ["wide", "json", "yaml"] {
        let output = plugin(&cluster, &format!("node status -o {format}")).ok();
        assert_has(&output, &["forged"]);
        assert_inert(&output);
    }
}

#[test]
fn a_node_reads_the_same_from_protobuf_as_from_json() {
    let cluster = Cluster::start();
    let time = "2026-01-02T03:04:05Z";
    let taints = json!([{"key": "a", "effect": "NoExecute", "timeAdded": time}, {"key": "b", "value": "c", "effect": "NoSchedule"}]);
    let full = GpuNode::new("full").annotation("note", "\"é\"").cordoned().with(json!({
        "metadata": {"finalizers": ["example.com/keep"]},
        "spec": {"taints": taints},
        "status": {
            "conditions": [{"type": "Drained", "status": "True", "reason": MAINTENANCE_REASON, "lastTransitionTime": time}],
            "nodeInfo": {"machineID": "machine", "systemUUID": "system"},
            "volumesAttached": [{"name": "volume", "devicePath": "/dev/sdb"}],
        },
    }));
    cluster.create(&full.0);
    cluster.delete(NODE, "full");
    cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "bare"}}));
    cluster.add_nodes(1);

    let list = |query: &str| {
        let request = http::Request::get(format!("/api/v1/nodes?{query}")).header("Accept", protobuf::MEDIA_TYPE);
        let response = block_on(cluster.client().send(request.body(Vec::new().into()).unwrap())).unwrap();
        protobuf::node_list(&block_on(response.into_body().collect_bytes()).unwrap()).unwrap()
    };
    let first = list("limit=2");
    let rest = list(&format!("continue={}", first.metadata.continue_.as_ref().unwrap()));
    let read: Vec<_> = first.into_iter().chain(rest).map(|node| node.view).collect();
    assert_eq!(read, serde_json::from_value::<Vec<NodeView>>(cluster.list(NODE).into()).unwrap());
    assert_eq!((read[1].deleting, read[1].attached, read[1].our_maintenance.len()), (true, 1, 1));
}
