//! A node that is a whole virtual machine, emulated by QEMU. It boots from the disk of `lab/build-disk.sh`, and a
//! second disk holds its kubelet and `lab/machine-settings`.

use std::fs;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use super::place::Place;
use super::{BRIDGE, ip};
use crate::paths::tool;
use crate::process::{Process, isolated, run};
use crate::wait;

/// What `lab-settings.service` prints early in each boot.
const BOOTED: &str = "lab: booted";

pub(super) fn start(number: u8, disk: &Path, kubeconfig: &Path) -> Process {
    let place = Place::of(number);
    let (name, folder) = (&place.name, place.folder());
    ip(&[&format!("tuntap add {name} mode tap"), &format!("link set {name} up master {BRIDGE}")]);
    place.prepare("machine-settings", kubeconfig);
    fs::copy(tool("kubelet"), folder.join("kubelet")).expect("give a machine its kubelet");
    let [system, settings, monitor] = ["qcow2", "settings", "monitor"].map(|kind| folder.with_extension(kind));
    run(isolated("mke2fs").args(["-q", "-t", "ext4", "-d"]).arg(&folder).arg(&settings).arg("512M")).ok();
    let disk = fs::canonicalize(disk).expect("find the machines' disk");
    run(isolated("qemu-img").args(["create", "-f", "qcow2", "-F", "raw", "-b"]).arg(disk).arg(&system)).ok();

    let mut qemu = isolated("qemu-system-x86_64");
    qemu.args("-accel tcg -smp 1 -m 2048 -nodefaults -display none -serial stdio -device virtio-rng-pci".split(' '));
    qemu.args(["-drive", &format!("file={},if=virtio,format=qcow2", system.display())]);
    qemu.args(["-drive", &format!("file={},if=virtio,format=raw,readonly=on", settings.display())]);
    qemu.args(["-netdev", &format!("tap,id=net,ifname={name},script=no,downscript=no")]);
    qemu.args(["-device", &format!("virtio-net-pci,netdev=net,mac=52:54:00:00:00:{number:02x},romfile=")]);
    qemu.args(["-monitor", &format!("unix:{},server,nowait", monitor.display())]);
    Process::spawn(&mut qemu, place.log())
}

/// The console and the power of a virtual machine, in the lab that this program runs beside.
pub struct Machine {
    console: PathBuf,
    monitor: PathBuf,
}

impl Machine {
    pub fn first() -> Self {
        let place = Place::of(1);
        let monitor = place.folder().with_extension("monitor");
        assert!(monitor.exists(), "there is no virtual machine here: use `make e2e-vm`");
        Self { console: place.log(), monitor }
    }

    /// All that the machine has printed on `/dev/ttyS0`.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.console).expect("read a machine's console")).into_owned()
    }

    pub fn boots(&self) -> usize {
        self.console().matches(BOOTED).count()
    }

    /// Cuts the power, so that whatever is not on disk is lost, and waits until the machine boots again.
    pub fn cut_power(&self) {
        let mut monitor = UnixStream::connect(&self.monitor).expect("reach a machine's monitor");
        monitor.write_all(b"system_reset\n").expect("reset a machine");
        // QEMU hangs up once it has obeyed.
        monitor.shutdown(std::net::Shutdown::Write).expect("leave a machine's monitor");
        io::copy(&mut monitor, &mut io::sink()).expect("hear a machine's monitor out");
        let boots = self.boots();
        wait::until("the machine to boot", || if self.boots() > boots { Ok(()) } else { Err(self.console()) });
    }
}
