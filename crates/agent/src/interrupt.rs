//! Interrupts: a reboot or a restart of services, done once for each resource ID.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodewright_types::agent_protocol::{InterruptData, InterruptKind, SYSCTL_SERVICE};

use crate::process::{self, Stop};
use crate::settings::Settings;
use crate::{copies, files, logs};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// Exists only where systemd booted the host.
const SYSTEMD: &str = "/run/systemd/system";
const COMMAND: &str = "command: ";

struct Interrupt<'a> {
    kind: &'static str,
    markers: PathBuf,
    folder: &'a Path,
    log: Option<Arc<File>>,
    stop: &'a Stop,
}

pub fn run(data: &str, copy: &Path, settings: &Settings, stop: &Stop) -> Result<()> {
    let data = InterruptData::decode(data).context("invalid interrupt data")?;
    for service in &data.services {
        let is_name = !service.is_empty() && !service.starts_with('-') && !service.contains(char::is_control);
        ensure!(is_name, "invalid interrupt data: {service:?} cannot name a service");
    }

    // No command reads the package, so a copy folder that is gone must not stand in the way.
    let held = copies::lock(copy).ok();
    let (kind, resource) = (data.kind.as_str(), &settings.resource);
    let interrupt = Interrupt {
        kind,
        markers: settings.state_dir.join("interrupts/flags").join(&resource.id),
        folder: if held.is_some() { copy } else { Path::new("/") },
        log: logs::start(
            settings,
            &[&resource.package, &resource.version, "interrupts", kind].iter().collect::<PathBuf>(),
        )
        .map(Arc::new),
        stop,
    };
    match data.kind {
        InterruptKind::NodeRestart => interrupt.reboot(settings.boot_to_end.as_deref()),
        InterruptKind::ServiceRestart => {
            let restarts = data.services.iter().map(|service| vec!["systemctl", "restart", service]);
            interrupt.run_each_once([vec!["systemctl", "daemon-reload"]].into_iter().chain(restarts))
        }
        InterruptKind::RestartAllServices if Path::new(SYSTEMD).is_dir() => {
            interrupt.run_each_once([vec!["systemctl", "restart", SYSCTL_SERVICE]])
        }
        InterruptKind::RestartAllServices => interrupt.run_each_once([vec!["service", "procps", "force-reload"]]),
        InterruptKind::NoOp => files::write(&interrupt.markers.join("no_op.complete"), Timestamp::now().to_string()),
        InterruptKind::ScriptInterrupt => Ok(()),
    }
}

impl Interrupt<'_> {
    /// Succeeds once `reboot` is accepted, but only a later call that sees a new boot ID marks it complete.
    fn reboot(&self, boot_to_end: Option<&str>) -> Result<()> {
        let (pending, complete) = (self.marker(0, "pending"), self.marker(0, "complete"));
        if files::read(&complete)?.is_some() {
            println!("Skipping the reboot: it is already complete");
            return Ok(());
        }
        let boot_id = fs::read_to_string(BOOT_ID).with_context(|| format!("cannot read the host's {BOOT_ID}"))?;
        let boot_id = boot_id.trim();
        ensure!(!boot_id.is_empty(), "the host's {BOOT_ID} is empty");

        let asked = files::read(&pending)?.unwrap_or_default();
        if asked.strip_prefix("boot-id:").is_some_and(|asked_on| asked_on.trim() != boot_id) {
            println!("Skipping the reboot: the host has booted since it was asked for");
            return files::rename(&pending, &complete);
        }
        // The operator counts any new boot as the reboot, and may have put the node back in service by now.
        if boot_to_end.is_some_and(|boot| boot != boot_id) {
            println!("Skipping the reboot: the host has booted since the operator asked for it");
            return files::write(&complete, Timestamp::now().to_string());
        }
        self.stop.allow("the reboot")?;
        files::write(&pending, format!("boot-id:{boot_id}\n"))?;
        self.execute(&["reboot"])
    }

    fn run_each_once<'c>(&self, commands: impl IntoIterator<Item = Vec<&'c str>>) -> Result<()> {
        for (index, command) in commands.into_iter().enumerate() {
            let (marker, text) = (self.marker(index, "complete"), command.join(" "));
            // Markers are named by position, so ours also say which command they are for.
            let is_done = files::read(&marker)?
                .is_some_and(|marker| marker.split_once(COMMAND).is_none_or(|(_, done)| done == text));
            if is_done {
                println!("Skipping `{text}`: it has already run");
                continue;
            }
            self.stop.allow(format_args!("`{text}`"))?;
            self.execute(&command)?;
            files::flush_all();
            files::write(&marker, format!("{}\n{COMMAND}{text}", Timestamp::now()))?;
        }
        Ok(())
    }

    fn execute(&self, command: &[&str]) -> Result<()> {
        let text = command.join(" ");
        println!("{text}");
        process::spawn(Command::new(command[0]).args(&command[1..]).current_dir(self.folder))
            .context("cannot start it on the host")
            .and_then(|child| process::finish(child, &[0], self.log.clone()))
            .with_context(|| format!("`{text}` failed"))
    }

    fn marker(&self, index: usize, state: &str) -> PathBuf {
        self.markers.join(format!("{}_{index}.{state}", self.kind))
    }
}
