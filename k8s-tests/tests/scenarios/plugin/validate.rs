//! `validate`, which needs no cluster.

use std::fs;

use super::*;

const CLEAN: &str = "\
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: os
spec:
  packages:
    kernel:
      version: 1.0.0
      image: example.com/kernel
      configMap:
        motd: |
          größer
";

/// Validates a file named `in.yaml`.
fn validate(content: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("in.yaml"), content).unwrap();
    run(isolated(binary("kubectl-nodewright")).current_dir(&dir).args(["validate", "-f", "in.yaml"]).args(flags))
}

#[track_caller]
fn errors(content: &str) -> String {
    let output = validate(content, &[]);
    assert_eq!(output.code, 1, "{output:?}");
    output.stdout + &output.stderr
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let rendered = format!("---\n# Source: chart/empty.yaml\n---\n{CLEAN}...\n---\n");
    let json = serde_json::to_string_pretty(&parse_yaml(CLEAN)[0]).unwrap().replace("  ", "\t");
    for content in [CLEAN.as_bytes(), windows.as_bytes(), &utf16, rendered.as_bytes(), json.as_bytes()] {
        assert_eq!(validate(content, &[]).ok(), "in.yaml, document 1: NodeWright \"os\" is valid\n");
    }
    assert_eq!(validate(format!("{json}\n{json}\n"), &[]).ok().matches("is valid").count(), 2);
    validate(format!("{CLEAN}  priority: 5.0\n"), &[]).ok();
    assert_has(&errors(&format!("{CLEAN}  priority: 5.5\n")), &["spec.priority"]);
    let piped = run_with_input(isolated(binary("kubectl-nodewright")).args(["validate", "-f", "-"]), CLEAN);
    assert_eq!(piped.ok(), "standard input, document 1: NodeWright \"os\" is valid\n");
}

#[test]
fn every_error_names_its_file_document_and_field() {
    let foreign = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\nwhatever: 1\n";
    let legacy = skyhook("old", json!({"packages": {"kernel": package("latest")}}));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [os(), legacy]});
    let misspelt = CLEAN.replace("configMap", "configmap").replace("  name: os", "  name: os\n  label: {}");
    let output = errors(&format!("{foreign}---\n{misspelt}---\n{list}\n"));
    assert_has(
        &output,
        &[
            "in.yaml, document 2: NodeWright \"os\": error: spec.packages.kernel.configmap: unknown field\n",
            "document 2: NodeWright \"os\": error: metadata.label: unknown field\n",
            "in.yaml, document 3, item 1: NodeWright \"os\" is valid\n",
            "in.yaml, document 3, item 2: Skyhook \"old\": error: spec.packages[kernel].version: ",
        ],
    );

    let report = json_of(&validate(&misspelt, &["-o", "json"]).stdout);
    assert_eq!(report["valid"], false);
    assert_eq!(
        report["objects"][0]["errors"][1],
        json!({"field": "spec.packages.kernel.configmap", "message": "unknown field"})
    );
}

#[test]
fn nothing_passes_for_want_of_being_understood() {
    assert_has(&errors(""), &["no NodeWright, Skyhook or DeploymentPolicy in in.yaml"]);
    assert_has(&errors("spec: [unclosed"), &["in.yaml: error:", "line 1"]);
    assert_has(&errors(&CLEAN.replace("1.0.0", "1.10")), &["spec.packages.kernel.version"]);
    assert_has(&errors(&CLEAN.replace("nodewright.nvidia", "skyhook.nvidia")), &["has no kind \"NodeWright\""]);
    assert_has(&errors(&CLEAN.replace("nodewright.nvidia", "nodewrite.nvidia")), &["has no kind \"NodeWright\""]);
    assert_has(&errors(&CLEAN.replace("kind: NodeWright\n", "")), &["apiVersion and kind must be set"]);
    assert_has(&errors(&CLEAN.replace("  name: os", "  labels: {}")), &["metadata.name"]);
    assert_has(
        &errors(&policy("slow", json!({"default": {"strategy": {"fixed": {}}}})).to_string()),
        &["spec.default.budget"],
    );
    assert_has(&errors(&"#".repeat(17 << 20)), &["larger than 16 MiB"]);
    assert_inert(&errors(&format!("{CLEAN}\"\\e[2J\": 1\n")));
}

const OTHER: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n";

fn repeated(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

#[test]
fn large_and_repetitive_files_that_kubectl_reads_are_valid() {
    let keys = repeated(300, |index| format!("  key{index}: value\n"));
    let others = [
        format!("{OTHER}---\n").repeat(5000),
        format!("{OTHER}data:\n{keys}---\n").repeat(500),
        format!("{OTHER}a: &a text\nlist:\n{}", "- *a\n".repeat(60_000)),
        format!("{OTHER}list:\n{}", repeated(60_000, |index| format!("- &a{index} text\n"))),
        format!("{OTHER}a: &a {{b: c}}\nlist:\n{}", "- {<<: *a, d: e}\n".repeat(11_000)),
        format!("{OTHER}data: &a\n{keys}list:\n{}", "- *a\n".repeat(90)),
        format!("{OTHER}list:\n-\n{}  a: b\n", "  # a comment\n".repeat(100)),
        format!("{OTHER}deep:\n{}", repeated(198, |depth| format!("{} a:\n", " ".repeat(depth)))),
    ];
    for other in others {
        assert_has(&validate(format!("{other}---\n{CLEAN}"), &[]).ok(), &["NodeWright \"os\" is valid"]);
    }
}

#[test]
fn a_file_that_would_expand_without_bound_is_refused_in_plain_words() {
    let tenfold = |level| format!("l{}: &l{} [{}]\n", level + 1, level + 1, format!("*l{level},").repeat(10));
    let merged = |level| format!("l{}: &l{} {{<<: [{}]}}\n", level + 1, level + 1, format!("*l{level},").repeat(10));
    for bomb in [
        format!("l0: &l0 text\n{}", repeated(12, tenfold)),
        format!("l0: &l0 {{a: b}}\n{}", repeated(12, merged)),
        format!("a: &a {}\nlist:\n{}", "x".repeat(1 << 20), "- *a\n".repeat(10_000)),
    ] {
        assert_has(&errors(&format!("{OTHER}{bomb}")), &["in.yaml: error: line ", "its aliases (*name) expand"]);
    }
    for nested in ["- ".repeat(100_000), "[".repeat(201) + &"]".repeat(201), "[".repeat(100_000)] {
        assert_has(&errors(&nested), &["line 1: it is nested more than 200 levels deep"]);
    }
}

#[test]
fn the_shipped_samples_are_valid() {
    let samples = repo("config/samples");
    let output = run(isolated(binary("kubectl-nodewright")).args(["validate", "-R", "-f"]).arg(samples)).ok();
    assert_has(&output, &["NodeWright", "DeploymentPolicy"]);
}
