//! The images that end-to-end tests use, built without a network.

use std::collections::BTreeSet;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use super::write;
use crate::paths::{repo, tool};
use crate::process::{run, scratch};

/// The tag of `operator` and `agent`.
pub const TAG: &str = concat!("v", env!("CARGO_PKG_VERSION"));

/// Pushes `operator` and `agent` (from the binaries of `make static`), `busybox:1`, which sleeps, the example package
/// as `motd:1.0.0` and `motd:2.0.0`, `noop:1.0.0`, a package whose steps do nothing, `scripted:1.0.0`, whose steps
/// are in its `configMap`, and three faulty ones: `misplaced:1.0.0` has its files in the wrong folder, `broken:1.0.0`
/// half a `config.json`, and `foreign:1.0.0` another architecture's programs.
pub fn publish(registry: &str) {
    let mut make = Command::new("make");
    make.current_dir(repo("")).env_remove("MAKEFLAGS").args(["--assume-old=static", "images", "push"]);
    run(make.arg(format!("REGISTRY={registry}")).arg(format!("TAG={TAG}"))).ok();

    let base = format!("{registry}/busybox:1");
    build_and_push(&base, "", |context| {
        fs::create_dir(context.join("bin")).expect("make a folder");
        fs::copy(tool("busybox"), context.join("bin/busybox")).expect("copy busybox");
        for applet in ["cat", "cp", "ls", "mkdir", "sh", "sleep"] {
            symlink("busybox", context.join("bin").join(applet)).expect("link an applet");
        }
        let idle = json!(["/bin/sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"]);
        write(&context.join("Containerfile"), &format!("FROM scratch\nCOPY bin /bin\nCMD {idle}\n"));
    });
    for version in ["1.0.0", "2.0.0"] {
        build_and_push(&format!("{registry}/motd:{version}"), &base, |context| {
            copy_example_package(context);
            let config = fs::read_to_string(context.join("config.json")).expect("read the example's config.json");
            write(&context.join("config.json"), &config.replace("1.0.0", version));
        });
    }
    for (name, folder) in [("scripted", "/skyhook-package"), ("misplaced", "/package")] {
        build_and_push(&format!("{registry}/{name}:1.0.0"), &base, |context| {
            write_scripted_package(&context.join("package"));
            write(&context.join("Containerfile"), &format!("ARG BASE\nFROM ${{BASE}}\nCOPY package {folder}\n"));
        });
    }
    build_and_push(&format!("{registry}/broken:1.0.0"), &base, |context| {
        copy_example_package(context);
        write(&context.join("config.json"), r#"{"schema_version": "v1","#);
    });
    build_and_push(&format!("{registry}/foreign:1.0.0"), &base, write_foreign_image);
    // The benchmark's peer copies over links, which Debian's busybox refuses to do.
    let base = format!("{registry}/shell:1");
    build_and_push(&base, "", write_shell_image);
    build_and_push(&format!("{registry}/noop:1.0.0"), &base, write_noop_package);
}

/// Each mode runs the shell script under its name in the `configMap`, if there is one. `apply` runs once on a host.
fn write_scripted_package(folder: &Path) {
    let modes = ["apply", "config", "post-interrupt"].into_iter().flat_map(|it| [it.to_owned(), format!("{it}-check")]);
    let modes = modes.map(|mode| {
        let step = json!({
            "name": mode, "path": "run.sh", "arguments": [mode], "returncodes": [0],
            "on_host": true, "idempotence": mode != "apply", "upgrade_step": false,
        });
        (mode, json!([step]))
    });
    let config = json!({
        "schema_version": "v1", "package_name": "scripted", "package_version": "1.0.0",
        "expected_config_files": [], "modes": modes.collect::<Value>(),
    });
    fs::create_dir_all(folder.join("skyhook_dir")).expect("make a folder");
    write(&folder.join("config.json"), &config.to_string());
    write(&folder.join("skyhook_dir/run.sh"), "#!/bin/sh -e\n[ ! -e \"configmaps/$1\" ] || . \"./configmaps/$1\"\n");
}

/// Its busybox claims to be for Itanium, which no host runs, even through QEMU.
fn write_foreign_image(context: &Path) {
    const ELF_MACHINE: usize = 18;
    const ITANIUM: u8 = 50;
    let mut program = fs::read(tool("busybox")).expect("read busybox");
    program[ELF_MACHINE] = ITANIUM;
    fs::write(context.join("busybox"), program).expect("write busybox");
    fs::set_permissions(context.join("busybox"), fs::Permissions::from_mode(0o755)).expect("make busybox executable");
    write(&context.join("Containerfile"), "ARG BASE\nFROM ${BASE}\nCOPY busybox /bin/busybox\n");
}

/// The machine's own copies of what a package image needs.
fn write_shell_image(context: &Path) {
    let listing = run(Command::new("ldd").args(["/bin/sh", "/bin/cp", "/bin/mkdir"])).ok();
    let files: BTreeSet<_> = listing.split([' ', '\t', '\n', ':']).filter(|word| word.starts_with('/')).collect();
    fs::create_dir(context.join("root")).expect("make a folder");
    run(Command::new("cp").args(["--parents", "--dereference"]).args(files).arg(context.join("root"))).ok();
    write(&context.join("Containerfile"), "FROM scratch\nCOPY root /\n");
}

/// Pushes an image that `docker save` wrote to the lab's registry, and returns its reference there.
pub fn publish_archive(archive: &Path, name_and_tag: &str) -> String {
    let image = format!("{}/{name_and_tag}", super::REGISTRY);
    let id =
        run(Command::new("buildah").args(["pull", "--quiet", &format!("docker-archive:{}", archive.display())])).ok();
    run(Command::new("buildah").args(["push", id.trim(), &format!("docker://{image}")])).ok();
    image
}

/// The example package with scripts that do nothing.
pub fn write_noop_package(folder: &Path) {
    copy_example_package(folder);
    for script in ["motd.sh", "motd_check.sh"] {
        write(&folder.join("skyhook_dir").join(script), "#!/bin/sh\n");
    }
}

fn copy_example_package(folder: &Path) {
    run(Command::new("cp").arg("-r").arg(repo("docs/example-package/.")).arg(folder)).ok();
}

/// The builder keeps the user's environment, which has their registry login.
fn build_and_push(image: &str, base: &str, fill: impl FnOnce(&Path)) {
    let builder = env::var_os("BUILDER").expect("BUILDER must name buildah, podman or docker");
    let context = scratch();
    fill(context.path());
    let mut build = Command::new(&builder);
    build.current_dir(&context).args(["build", "--file", "Containerfile", "--tag", image]);
    run(build.arg(format!("--build-arg=BASE={base}")).arg(".")).ok();
    run(Command::new(builder).args(["push", image])).ok();
}
