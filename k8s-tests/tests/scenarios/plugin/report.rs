//! `report` and `history`, from what earlier operators and users left on Nodes.

use super::*;

#[test]
fn every_selected_node_has_a_row_and_times_that_were_not_stored_read_unknown() {
    let cluster = Cluster::start();
    let mut os = os();
    os["metadata"]["finalizers"] = json!([key("nodewright")]);
    os["spec"]["nodeSelectors"] = json!({"matchExpressions": [{"key": "spare", "operator": "DoesNotExist"}]});
    cluster.apply(&os);
    cluster.add_node(finished("a"));
    assert_eq!(plugin(&cluster, "report os").ok().lines().count(), 4);
    cluster.add_node(GpuNode::new("b").label(&key("ignore"), "true"));
    cluster.add_node(finished("c").annotation(&key("nodeState_os"), "{oops"));
    cluster.add_node(finished("d").label("spare", "true"));
    cluster.add_node(GpuNode::new("e").label("spare", "true"));
    let (record, state) = (key("record_os"), key("nodeState_os"));
    cluster.add_node(finished("f").annotation(&record, r#"{"machineId": "before"}"#));
    cluster.patch_status(NODE, "f", json!({"status": {"nodeInfo": {"machineID": "reimaged"}}}));

    let report = plugin(&cluster, "report --package kernel -o csv");
    let lines: Vec<_> = report.stdout.lines().collect();
    let expected = [
        "NODE,NODEWRIGHT,PACKAGE,STATE,WANTED,IN-EFFECT,DIGEST,CONFIG,INSTALLED,REBOOTED,VERIFIED,REASON",
        "a,os,kernel,current,1.0.0,1.0.0,,current,unknown,unknown,,",
        "b,os,kernel,missing,1.0.0,,,,,,,",
        "c,os,kernel,unreadable,1.0.0,,,,unknown,unknown,unknown,",
        "d,os,kernel,unmanaged,,1.0.0,,,unknown,unknown,,",
        "f,os,kernel,missing,1.0.0,,,,,,,",
    ];
    assert!(lines.len() == 6 && lines.iter().zip(expected).all(|(it, start)| it.starts_with(start)), "{lines:#?}");
    assert_has(lines[2], &["ignore"]);
    assert_has(lines[3], &["cannot be parsed"]);
    assert_has(&report.failed(), &["3 of 4 row(s) are not as wanted"]);
    assert_has(&plugin(&cluster, "node status d").ok(), &["deselected  2/2"]);

    let row = json!({
        "node": "a", "nodeWright": "os", "package": "kernel", "state": "current", "wanted": "1.0.0", "inEffect": "1.0.0",
        "digest": null, "configCurrent": true, "installedAt": "unknown", "rebootedAt": "unknown", "verifiedAt": null,
        "check": null, "hold": null,
    });
    assert_eq!(json_of(&plugin(&cluster, "report -o json").stdout)[0], row);
    let history = "\
BEGAN    NODEWRIGHT  PACKAGE  ACTION   VERSION  DIGEST  OUTCOME   REBOOTED  FINISHED
-----    ----------  -------  ------   -------  ------  -------   --------  --------
unknown  os          kernel   unknown  1.0.0    -       finished  unknown   unknown
unknown  os          sysctl   unknown  2.0.0    -       finished  unknown   unknown
";
    assert_eq!(plugin(&cluster, "history a").ok(), history);

    assert_has(&plugin(&cluster, "history z").failed(), &["not found"]);
    assert_has(&plugin(&cluster, "report --package kernal").failed(), &["no NodeWright wants package \"kernal\""]);
    assert_has(&plugin(&cluster, "reset os -y -o csv").failed(), &["only report, history and verify print CSV"]);
    assert!(cluster.node_annotation("a", &state).is_some());
}
