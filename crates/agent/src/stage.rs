//! Running a stage and its check, and recording the result on the host.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use nodewright_package::{Mode, Package, Stage};
use nodewright_types::agent_protocol::NO_UPGRADE_STEPS;

use crate::copies::{CopyFolder, Role};
use crate::flags::Flags;
use crate::history::History;
use crate::process::Stop;
use crate::settings::Settings;
use crate::step::{Agent, Steps};
use crate::{files, overlay, python};

/// One call of the agent on a valid package.
struct Run<'a> {
    package: &'a Package,
    settings: &'a Settings,
    steps: Steps<'a>,
    history: History,
    folder: CopyFolder<'a>,
    flags: Flags<'a>,
    stop: &'a Stop,
}

/// Returns a remark for the termination message.
pub fn run(modes: &[Mode], agent: Agent) -> Result<&'static str> {
    let Agent { copy, settings, roots, stop, .. } = agent;
    let folder = CopyFolder::hold(copy, settings, roots)?;
    let package = &Package::load(copy)?;
    let (flags, history) = (Flags::new(settings, package), History::new(settings, package));
    println!("flag_dir: {}", flags.folder.display());
    println!("log_dir: {}", settings.log_dir.join(&package.name).join(&package.version).display());
    println!("history_file: {}", history.path.display());

    let run = Run { package, settings, steps: Steps { agent, package }, history, folder, flags, stop };
    run.steps.require_startable(modes)?;
    modes.iter().try_for_each(|&mode| match mode {
        Mode::Work(stage) => run.work(stage),
        Mode::Check(stage) => run.check(stage).and_then(|()| run.record_pass(stage)),
    })?;
    let upgrade = Mode::Work(Stage::Upgrade);
    Ok(if modes.contains(&upgrade) && package.steps(upgrade).is_empty() { NO_UPGRADE_STEPS } else { "" })
}

impl Run<'_> {
    fn work(&self, stage: Stage) -> Result<()> {
        if stage != Stage::Uninstall {
            overlay::copy(&self.package.root_dir()?, Path::new("/"), |path| Ok(File::open(path)?))?;
        }
        self.start(Mode::Work(stage))?;
        self.folder.begin(stage)?;

        let honours_flags = matches!(stage, Stage::Apply | Stage::PostInterrupt) && !self.settings.always_run;
        let mut ran_all = true;
        let steps = self.package.steps(Mode::Work(stage));
        for step in steps {
            if honours_flags && !step.always_runs && self.flags.is_set(step, stage)? {
                println!("Skipping {}: it has already run on this host", step.path);
                ran_all = false;
                continue;
            }
            self.stop.allow(format_args!("{stage} step {}", step.path))?;
            self.steps.run(Mode::Work(stage), step)?;
            files::flush_all();
            self.flags.set(step, stage)?;
        }
        if (stage == Stage::Apply && ran_all) || (stage == Stage::Uninstall && !steps.is_empty()) {
            self.folder.set_role(Role::Whole)?;
        }
        Ok(())
    }

    /// Runs every check step, whatever the earlier ones said, and reports the first that failed.
    fn check(&self, stage: Stage) -> Result<()> {
        let mode = Mode::Check(stage);
        self.start(mode)?;
        let steps = self.package.steps(mode);
        if steps.is_empty() {
            return Ok(());
        }
        let markers = self.settings.state_dir.join("flags");
        let all_checked = markers.join(format!("{mode}_ALL_CHECKED"));
        files::remove(&all_checked)?;

        let mut results = Vec::new();
        for step in steps {
            if self.steps.is_skipped(mode) {
                println!("Skipping {mode} {}: {stage} is in skipChecks", step.path);
                results.push(Ok(()));
            } else {
                self.stop.allow(format_args!("{mode} step {}", step.path))?;
                results.push(self.steps.run(mode, step).inspect_err(|error| eprintln!("{error:#}")));
            }
        }
        let failed = results.iter().map(|result| python::boolean(result.is_err()));
        let lines: Vec<String> =
            steps.iter().zip(failed).map(|(step, failed)| format!("{} {failed}", step.path)).collect();
        files::write(&markers.join("check_results"), lines.join("\n"))?;
        results.into_iter().collect::<Result<()>>()?;
        files::flush_all();
        files::write(&all_checked, "")
    }

    fn start(&self, mode: Mode) -> Result<()> {
        if self.package.steps(mode).is_empty() {
            println!("There are no {mode} steps");
        }
        let marker = self.settings.state_dir.join("flags/START");
        if marker.exists() { Ok(()) } else { files::write(&marker, "") }
    }

    fn record_pass(&self, stage: Stage) -> Result<()> {
        match stage {
            Stage::Apply | Stage::Upgrade => self.history.record(&self.package.version)?,
            Stage::Config => self.folder.remove_superseded(),
            Stage::PostInterrupt => {}
            Stage::Uninstall => {
                self.history.record("uninstalled")?;
                self.package.all_steps().try_for_each(|step| self.flags.clear(step))?;
                self.folder.remove_superseded();
            }
        }
        Ok(())
    }
}
