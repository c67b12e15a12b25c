use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::host::Host;

fn chmod(host: &Host, path: &str, mode: u32) {
    fs::set_permissions(host.path(path), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn root_dir_is_laid_over_the_host_keeping_the_modes_of_its_folders() {
    let host = Host::new();
    host.full_package();
    host.write("/tmp/old", "old");
    chmod(&host, "/tmp", 0o1777);
    host.write(&host.in_copy("root_dir/tmp/old"), "new");
    host.write(&host.in_copy("root_dir/opt/tool/run"), "tool");
    chmod(&host, &host.in_copy("root_dir/opt/tool"), 0o750);
    chmod(&host, &host.in_copy("root_dir/opt/tool/run"), 0o711);
    host.write(&host.in_copy("configmaps/key"), "from the configMap");
    host.link(&host.in_copy("root_dir/linked"), "../configmaps/key");

    host.run("apply").passes();
    assert_eq!([host.read("/tmp/old"), host.read("/opt/tool/run")], ["new", "tool"]);
    assert_eq!(["/tmp", "/opt/tool", "/opt/tool/run"].map(|path| host.mode(path)), [0o1777, 0o750, 0o711]);
    assert!(host.read("/linked") == "from the configMap" && !host.path("/linked").is_symlink());
    assert_eq!(host.list("/tmp"), ["old"]);
}

#[test]
fn root_dir_writes_through_the_hosts_links() {
    let host = Host::new();
    host.full_package();
    host.write("/run/real.conf", "old");
    host.link("/var/run", "/run");
    host.link("/etc/app.conf", "/run/real.conf");
    host.write(&host.in_copy("root_dir/var/run/pid"), "1");
    host.write(&host.in_copy("root_dir/etc/app.conf"), "new");
    host.run("apply").passes();
    assert_eq!([host.read("/run/pid"), host.read("/run/real.conf")], ["1", "new"]);
    assert!(host.path("/var/run").is_symlink() && host.path("/etc/app.conf").is_symlink());
}

#[test]
fn a_check_sees_what_the_step_made_of_a_root_dir_file() {
    let host = Host::new();
    host.script("apply.sh", "echo edited >/app.conf");
    host.full_package();
    host.write(&host.in_copy("root_dir/app.conf"), "template");
    host.run("apply").passes();
    host.call(&["apply-check", "ROOT", "COPY"]).passes();
    assert_eq!(host.read("/app.conf"), "edited\n");
}

#[test]
fn a_bad_link_in_root_dir_is_refused_before_any_file_is_copied() {
    for (target, cause) in [
        ("/stand-ins", "root_dir/etc/link is a link that leaves the package"),
        ("missing", "cannot find root_dir/etc/link"),
        ("..", "is a link to a folder that holds it"),
    ] {
        let host = Host::new();
        host.full_package();
        host.write(&host.in_copy("root_dir/etc/fine"), "");
        host.link(&host.in_copy("root_dir/etc/link"), target);
        host.run("apply").fails_with(cause);
        assert!(!host.has("/etc") && host.trace().is_empty());
    }
}

#[test]
fn a_file_does_not_replace_a_folder() {
    let host = Host::new();
    host.full_package();
    host.write("/data/keep", "kept");
    host.write(&host.in_copy("root_dir/data"), "");
    host.run("apply").fails_with("to /data: what is there is not a regular file");
    assert_eq!(host.read("/data/keep"), "kept");
}

#[test]
fn a_replaced_file_keeps_its_extended_attributes() {
    let host = Host::new();
    host.full_package();
    host.write("/labelled", "old");
    setxattr(host.path("/labelled"), "user.label", b"etc_t", XattrFlags::empty())
        .expect("TMPDIR must be on a file system with extended attributes");
    host.write(&host.in_copy("root_dir/labelled"), "new");
    host.run("apply").passes();
    let mut label = [0; 5];
    getxattr(host.path("/labelled"), "user.label", &mut label).unwrap();
    assert_eq!((&*host.read("/labelled"), &label), ("new", b"etc_t"));
}
