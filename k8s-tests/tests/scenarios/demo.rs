//! `make demo`, which starts a cluster of its own.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use k8s_tests::api::text;
use k8s_tests::prelude::*;
use k8s_tests::process::{Process, scratch};
use k8s_tests::wait;

fn demo(file: &Path) -> Command {
    let mut command = isolated(env!("CARGO_BIN_EXE_demo"));
    command.args(["--racks=2", "--rack-size=2"]).arg(file);
    command
}

#[test]
fn the_default_sample_patches_busy_racks_and_kills_no_job() {
    let output = run(&mut demo(&repo("config/samples/busy-fleet.yaml"))).ok();
    for words in ["rack-1: cordoned, while train-", " 4 nodes patched", " 4 reboots and 0 evictions", " 0 killed"] {
        assert!(output.contains(words), "no {words:?} in:\n{output}");
    }
}

#[test]
fn the_rack_sample_rolls_out() {
    let output = run(&mut demo(&repo("config/samples/gb300.yaml"))).ok();
    assert!(output.contains("Complete: ") && output.contains(" 4 reboots"), "{output}");
}

#[test]
fn a_bad_manifest_is_refused_with_its_cause() {
    let dir = scratch();
    let file = dir.path().join("my manifest.yaml");
    assert!(run(&mut demo(&file)).failed().contains("my manifest.yaml does not exist"));

    std::fs::write(&file, nodewright("bad", json!({"packages": {"tuning": package("latest")}})).to_string()).unwrap();
    let error = run(&mut demo(&file)).failed();
    assert!(error.contains("my manifest.yaml was refused") && error.contains("version"), "{error}");
}

#[test]
fn a_manifest_saved_on_windows_rolls_out_and_killing_the_demo_leaves_nothing_behind() {
    let dir = scratch();
    let file = dir.path().join("basic.yaml");
    let sample = std::fs::read_to_string(repo("config/samples/basic.yaml")).unwrap();
    std::fs::write(&file, format!("\u{feff}{}", sample.replace('\n', "\r\n"))).unwrap();
    let process = Process::spawn(demo(&file).arg("--keep"), dir.path().join("log"));
    process.wait_until(|| process.log().contains("Complete: "));

    let log = process.log();
    let kubeconfig = Path::new(log.split("KUBECONFIG='").nth(1).unwrap().split('\'').next().unwrap());
    let nodes = run(isolated(tool("kubectl")).env("KUBECONFIG", kubeconfig).args(["get", "nodewrights"])).ok();
    assert!(nodes.contains("4/4"), "{nodes}");
    let config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
    let server = text(&config["clusters"][0]["cluster"]["server"]).trim_start_matches("https://");

    process.kill();
    wait::until("the demo's API server and files to go", || match (TcpStream::connect(server), kubeconfig.exists()) {
        (Err(_), false) => Ok(()),
        left => Err(format!("{left:?}")),
    });
}
