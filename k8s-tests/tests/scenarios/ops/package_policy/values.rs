use super::*;

fn validate(values: &Value, package: Value) -> Output {
    let (_dir, file) = values_file(values);
    let mut command = isolated(binary("kubectl-nodewright"));
    command.args(["validate", "-f", "-", "--package-policy"]).arg(file);
    run_with_input(&mut command, &resource(NODEWRIGHT, "os", json!({"pkg": package})).to_string())
}

fn start_operator(policy: &Value, webhooks: bool) -> Output {
    let mut operator = isolated(binary("nodewright-operator"));
    run(operator.env("PACKAGE_POLICY", policy.to_string()).env("ENABLE_WEBHOOKS", webhooks.to_string()))
}

#[test]
fn the_chart_the_operator_and_validate_refuse_the_same_bad_policies() {
    let rule = |rule: Value| json!({"allow": {"mine": with(json!({"anyone": true, "images": ["a"]}), rule)}});
    for (policy, words) in [
        (json!({"enable": true}), "enable"),
        (json!({"mode": "Block"}), "mode"),
        (json!({"deny": [{}]}), "deny[0]: set registries, images, versions or shas"),
        (json!({"deny": [{"imgaes": ["a"]}]}), "imgaes"),
        (json!({"deny": [{"images": ["a)|(b"]}]}), "a)|(b"),
        (json!({"deny": [{"shas": ["sha256:0"]}]}), "shas"),
        (json!({"allow": {"Mine": {"anyone": true, "images": ["a"]}}}), "Mine"),
        (rule(json!({"images": []})), "allow.mine: set registries or images"),
        (rule(json!({"version": ["1"]})), "version"),
        (rule(json!({"versions": ["("]})), "versions"),
        (rule(json!({"operations": ["Delete"]})), "operations"),
        (rule(json!({"anyone": false})), "allow.mine: it is granted to nobody"),
        (rule(json!({"rbac": true})), "allow.mine: anyone cannot be combined"),
        (rule(json!({"anyone": false, "subjects": [{"kind": "ServiceAccount", "name": "a"}]})), "needs a namespace"),
    ] {
        let policy = with(policy, json!({"enabled": true}));
        let values = json!({"packagePolicy": policy});
        assert_says(&render(&values).failed(), words);
        assert_says(&validate(&values, image(TUNING)).failed(), words);
        let said = start_operator(&policy, true).failed();
        assert_says(&said, "invalid PACKAGE_POLICY=");
        assert_says(&said, words);
    }
}

#[test]
fn a_policy_is_refused_where_nothing_would_enforce_it() {
    assert_says(&render(&with(teams(), json!({"webhook": {"enable": false}}))).failed(), "needs webhook.enable");
    assert_says(&start_operator(&teams()["packagePolicy"], false).failed(), "ENABLE_WEBHOOKS is false");
}

#[test]
fn a_policy_that_is_not_enabled_renders_nothing() {
    let off = with(teams(), json!({"packagePolicy": {"enabled": false}}));
    assert!(render(&off).ok() == template(&[]).ok());
    assert_says(&validate(&off, image(TUNING)).failed(), "packagePolicy is not enabled");
}

#[test]
fn the_kubelet_finds_nothing_to_expand_in_a_pattern() {
    let policy = json!({"enabled": true, "mode": "Deny", "allow": {}, "deny": [{"images": [r"a\$$|$(NAMESPACE)"]}]});
    let chart = Rendered(parse_yaml(&render(&json!({"packagePolicy": policy})).ok()));
    let variable = chart.env("PACKAGE_POLICY").unwrap();
    assert!(!variable.contains('$'), "{variable}");
    assert_eq!(serde_json::from_str::<Value>(variable).unwrap(), policy);
}

#[test]
fn validate_refuses_what_nobody_may_run_and_warns_of_what_needs_a_grant() {
    assert_eq!(validate(&teams(), image(TUNING)).ok(), "standard input, document 1: NodeWright \"os\" is valid\n");
    assert_says(&validate(&teams(), image(DRIVER)).ok(), "warning: spec.packages: package(s) not permitted for a user");
    let stray = validate(&teams(), image("example.com/stray"));
    assert_eq!(stray.code, 1);
    assert_says(&stray.stdout, "error: spec.packages: package(s) not permitted for anyone: Add pkg=example.com/stray");
    let warned = with(teams(), json!({"packagePolicy": {"mode": "Warn"}}));
    assert_says(&validate(&warned, image("example.com/stray")).ok(), "warning: ");
    validate(&json!({"packagePolicy": {"enabled": true}}), image("example.com/stray")).ok();
}
