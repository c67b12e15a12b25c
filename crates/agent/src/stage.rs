//! Running a stage and its check, and recording the result on the host.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use crate::copies::{CopyFolder, Role};
use crate::flags::Flags;
use crate::history::History;
use crate::mode::{Mode, Stage};
use crate::package::Package;
use crate::process::Stop;
use crate::roots::Roots;
use crate::settings::Settings;
use crate::tree::Tree;
use crate::{files, python, step};

/// One call of the agent on a valid package.
pub struct Run<'a> {
    pub copy: &'a Path,
    pub package: &'a Package,
    pub settings: &'a Settings,
    pub roots: &'a Roots,
    pub history: History,
    folder: CopyFolder<'a>,
    flags: Flags<'a>,
    stop: &'a Stop,
}

pub fn run(modes: &[Mode], copy: &Path, settings: &Settings, roots: &Roots, stop: &Stop) -> Result<()> {
    let folder = CopyFolder::hold(copy, settings, roots)?;
    let package = &Package::load(copy)?;
    let (flags, history) = (Flags::new(settings, package), History::new(settings, package));
    println!("flag_dir: {}", flags.folder.display());
    println!("log_dir: {}", settings.log_dir.join(&package.name).join(&package.version).display());
    println!("history_file: {}", history.path.display());

    let run = Run { copy, package, settings, roots, history, folder, flags, stop };
    modes.iter().try_for_each(|&mode| run.require_inputs(mode))?;
    modes.iter().try_for_each(|&mode| match mode {
        Mode::Work(stage) => run.work(stage),
        Mode::Check(stage) => run.check(stage).and_then(|()| run.record_pass(stage)),
    })
}

impl Run<'_> {
    /// Finds what the user left out before the host is changed, rather than half way.
    fn require_inputs(&self, mode: Mode) -> Result<()> {
        if mode.stage() != Stage::Uninstall {
            self.package.require_config_files()?;
        }
        if !self.is_skipped(mode) {
            for step in self.package.steps(mode) {
                step::arguments(step).with_context(|| format!("{mode} step {} lacks an argument", step.path))?;
            }
        }
        Ok(())
    }

    fn is_skipped(&self, mode: Mode) -> bool {
        matches!(mode, Mode::Check(stage) if self.settings.skipped_checks.contains(&stage))
    }

    fn work(&self, stage: Stage) -> Result<()> {
        if stage != Stage::Uninstall {
            let overlay = Tree::list(&self.package.folder, &self.package.folder.join("root_dir"))?;
            overlay.copy_to(Path::new("/"), |path| Ok(File::open(path)?))?;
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
            self.run_step(Mode::Work(stage), step)?;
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
            if self.is_skipped(mode) {
                println!("Skipping {mode} {}: {stage} is in skipChecks", step.path);
                results.push(Ok(()));
            } else {
                self.stop.allow(format_args!("{mode} step {}", step.path))?;
                results.push(self.run_step(mode, step).inspect_err(|error| eprintln!("{error:#}")));
            }
        }
        let failed = results.iter().map(|result| python::boolean(result.is_err()));
        let lines: Vec<String> =
            steps.iter().zip(failed).map(|(step, failed)| format!("{} {failed}", step.path)).collect();
        files::write(&markers.join("check_results"), lines.join("\n"))?;
        results.into_iter().collect::<Result<()>>()?;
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
