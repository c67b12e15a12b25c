//! `package lint`, which needs no cluster.

use std::fs;
use std::path::Path;

use super::*;

/// Lints a copy of the example package, after `edit`.
fn lint(flags: &[&str], edit: impl FnOnce(&Path)) -> Output {
    let dir = tempfile::tempdir().unwrap();
    let package = dir.path().join("motd");
    run(isolated("cp").arg("-r").arg(repo("docs/example-package")).arg(&package)).ok();
    edit(&package);
    run(isolated(binary("kubectl-nodewright")).current_dir(&dir).args(["package", "lint", "motd"]).args(flags))
}

fn rewrite(file: &Path, edit: impl FnOnce(String) -> String) {
    fs::write(file, edit(fs::read_to_string(file).unwrap())).unwrap();
}

fn as_on_windows(text: String) -> String {
    text.replace('\n', "\r\n")
}

#[test]
fn the_example_passes_also_with_a_config_saved_on_windows() {
    assert_eq!(lint(&[], |_| {}).ok(), "motd is valid\n");
    let saved = |package: &Path| rewrite(&package.join("config.json"), |it| format!("\u{feff}{}", as_on_windows(it)));
    assert_eq!(lint(&[], saved).ok(), "motd is valid\n");
}

#[test]
fn what_would_stop_the_agent_is_an_error() {
    type Spoil = fn(&Path);
    let cases: [(Spoil, &str); 5] = [
        (|it| fs::remove_file(it.join("config.json")).unwrap(), "the package has no config.json"),
        (|it| rewrite(&it.join("config.json"), |it| it.replace("1.0.0", "v1")), "package_version must read like"),
        (|it| fs::remove_file(it.join("skyhook_dir/motd.sh")).unwrap(), "cannot find skyhook_dir/motd.sh"),
        (|it| rewrite(&it.join("skyhook_dir/motd.sh"), as_on_windows), "motd.sh: it has Windows line endings"),
        (|it| std::os::unix::fs::symlink("..", it.join("root_dir")).unwrap(), "root_dir is a link that leaves"),
    ];
    for (spoil, cause) in cases {
        let output = lint(&[], spoil);
        assert_eq!((output.code, output.stdout.lines().count()), (1, 1), "{output:?}");
        assert!(output.stdout.starts_with("motd: error: ") && output.stdout.contains(cause), "{output:?}");
    }
    assert!(lint(&[], |it| fs::remove_dir_all(it).unwrap()).failed().contains("motd is not a folder"));
}

#[test]
fn no_upgrade_steps_and_a_hidden_interpreter_line_are_warnings() {
    let output = lint(&["-o", "json"], |package| {
        rewrite(&package.join("skyhook_dir/motd.sh"), |script| format!("\u{feff}{script}"));
        rewrite(&package.join("config.json"), |config| {
            let mut config: Value = serde_json::from_str(&config).unwrap();
            config["modes"]["upgrade"] = json!([]);
            config.to_string()
        });
    });
    let warnings = [
        r##"skyhook_dir/motd.sh: it should start with #!, and starts with "\u{feff}#!/bin/sh""##,
        "there are no upgrade steps, so a new version runs only its config steps",
    ];
    let printed: Value = serde_json::from_str(&output.ok()).unwrap();
    assert_eq!(printed, json!({"valid": true, "errors": [], "warnings": warnings}));
}
