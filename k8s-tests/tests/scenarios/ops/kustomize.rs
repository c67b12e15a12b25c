use std::collections::BTreeSet;

use super::*;

#[track_caller]
fn build(folder: &str) -> Rendered {
    Rendered(parse_yaml(&run(isolated(tool("kustomize")).arg("build").arg(repo(folder))).ok()))
}

#[test]
fn the_example_overlay_renames_and_moves_everything_together() {
    let overlay = build("config/overlays/example");
    overlay.assert_wired("gpu-ops", "webhook-cert");
    overlay.get("Namespace", "gpu-ops");
    overlay.get("CustomResourceDefinition", "nodewrights.nodewright.nvidia.com");
    let deployment = overlay.get("Deployment", "fleet-nodewright-controller-manager");
    assert!(text(&container(deployment)["image"]).starts_with("registry.example.com/nodewright/operator:"));
    assert!(overlay.env("AGENT_IMAGE").unwrap().starts_with("registry.example.com/nodewright/agent:"));
}

#[test]
fn removal_by_label_spares_exactly_the_crds_and_the_namespace() {
    let overlay = build("config/overlays/example");
    let spared = overlay.0.iter().filter(|it| it["metadata"]["labels"]["app.kubernetes.io/part-of"] != "nodewright");
    let mut kinds: Vec<_> = spared.map(|object| text(&object["kind"])).collect();
    kinds.sort_unstable();
    assert_eq!(kinds, [&["CustomResourceDefinition"; 4][..], &["Namespace"]].concat());
}

#[test]
fn kustomize_and_helm_agree_on_names_rules_and_version() {
    let base = Rendered([build("config/default").0, build("config/prometheus").0].concat());
    base.assert_wired("nodewright-operator-system", "webhook-cert");
    let chart = Rendered::chart(&["metrics.serviceMonitor.enabled=true,metrics.prometheusRule.enabled=true"]);
    let objects = |rendered: &Rendered| -> BTreeSet<String> {
        let shared =
            rendered.0.iter().filter(|it| !is_hook(it) && it["kind"] != "Namespace" && it["kind"] != "NetworkPolicy");
        shared.map(|it| format!("{} {} {} {}", it["kind"], name_of(it), it["rules"], it["roleRef"])).collect()
    };
    assert_eq!(objects(&base), objects(&chart));
    let version = concat!("v", env!("CARGO_PKG_VERSION"));
    for rendered in [&base, &chart] {
        assert_eq!(rendered.deployment()["metadata"]["labels"]["app.kubernetes.io/version"], version);
        assert!(text(&container(rendered.deployment())["image"]).ends_with(version));
    }
    let tolerations = |it: &Rendered| it.deployment()["spec"]["template"]["spec"]["tolerations"].clone();
    assert_eq!(tolerations(&base), tolerations(&chart));
    assert_eq!(container(base.deployment())["resources"], container(chart.deployment())["resources"]);
}
