//! A throwaway host, and a package on it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nodewright_package::Tree;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub const AGENT: &str = env!("CARGO_BIN_EXE_nodewright-agent");
pub const UID: &str = "f5a1d42e-74e5-4606-8bbc-b504fbe0074d";
pub const STATE: &str = "/var/lib/skyhook/gpu";
pub const RESOURCE_ID: &str = "gpu-f5a1d42e-74e5-4606-8bbc-b504fbe0074d-7_tuning_2.0.0";

const UNSHARE: &str = "/usr/bin/unshare";

/// What to put before a command so that it may call chroot.
static LAUNCHER: LazyLock<&[&str]> = LazyLock::new(|| {
    if rustix::process::geteuid().is_root() {
        return &[];
    }
    let works = Command::new(UNSHARE).args(["--map-root-user", "true"]).status().is_ok_and(|status| status.success());
    assert!(works, "the agent's tests need root or unprivileged user namespaces, to call chroot");
    &[UNSHARE, "--map-root-user"]
});

/// The shell, `sleep`, and the libraries that they load.
static PROGRAMS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let programs = ["/bin/sh", "/bin/sleep"];
    let listing = String::from_utf8(Command::new("ldd").args(programs).output().unwrap().stdout).unwrap();
    let paths = listing.split_whitespace().filter(|word| word.starts_with('/'));
    paths.map(|path| path.trim_end_matches(':').to_owned()).collect()
});

pub struct Host {
    scratch: TempDir,
    /// The package's folder, as the host sees it.
    pub copy: String,
    env: Vec<(String, String)>,
    /// A command that the agent runs under.
    wrapper: Vec<String>,
}

impl Host {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let host =
            Self { scratch, copy: format!("{STATE}/tuning-2.0.0-{UID}-7"), env: Vec::new(), wrapper: Vec::new() };
        for program in PROGRAMS.iter() {
            host.write_program(program, fs::read(program).unwrap());
        }
        for name in ["reboot", "systemctl", "service"] {
            host.stand_in(name, "");
        }
        host.write("/proc/sys/kernel/random/boot_id", "boot-1\n");
        host.write("/proc/self/mountinfo", "");
        host.write("/dev/null", "");
        host
    }

    /// A file of the host, as the tests see it.
    pub fn path(&self, path: &str) -> PathBuf {
        self.outside("root").join(path.trim_start_matches('/'))
    }

    /// A file that the agent's container has and the host does not.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        write(&self.path(path), content);
    }

    fn write_program(&self, path: &str, content: impl AsRef<[u8]>) {
        self.write(path, content);
        fs::set_permissions(self.path(path), Permissions::from_mode(0o755)).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.path(path).metadata().unwrap().permissions().mode() & 0o7777
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn in_copy(&self, name: &str) -> String {
        format!("{}/{name}", self.copy)
    }

    /// A host command that notes its call in the trace, then runs `body`.
    pub fn stand_in(&self, name: &str, body: &str) {
        self.write_program(&format!("/stand-ins/{name}"), traced(name, body));
    }

    /// A step's script, without execute bits, that notes its call in the trace, then runs `body`.
    pub fn script(&self, path: &str, body: &str) {
        self.write(&self.in_copy(&format!("skyhook_dir/{path}")), traced(path, body));
    }

    /// Writes `config.json` with these modes, and a script that passes for each step that has none.
    pub fn package(&self, modes: Value) -> Value {
        for step in modes.as_object().unwrap().values().flat_map(|steps| steps.as_array().unwrap()) {
            let path = step["path"].as_str().unwrap();
            if !self.has(&self.in_copy(&format!("skyhook_dir/{path}"))) {
                self.script(path, "");
            }
        }
        let config = json!({
            "schema_version": "v1", "package_name": "demo", "package_version": "1.2.3",
            "expected_config_files": [], "modes": modes,
        });
        self.write_config(&config);
        config
    }

    /// A package with `<mode>.sh` for every mode.
    pub fn full_package(&self) -> Value {
        let stages = ["apply", "upgrade", "config", "post-interrupt", "uninstall"];
        let modes = stages.into_iter().flat_map(|stage| [stage.to_owned(), format!("{stage}-check")]);
        self.package(modes.map(|mode| (mode.clone(), json!([step(&format!("{mode}.sh"))]))).collect())
    }

    /// A package that applies these steps, checked by `check.sh`.
    pub fn applying(&self, steps: impl IntoIterator<Item = Value>) -> Value {
        self.package(json!({"apply": Value::from_iter(steps), "apply-check": [step("check.sh")]}))
    }

    pub fn write_config(&self, config: &Value) {
        self.write(&self.in_copy("config.json"), config.to_string());
    }

    /// The calls of scripts and stand-ins since this was last asked.
    pub fn trace(&self) -> Vec<String> {
        let trace = fs::read_to_string(self.path("/trace")).unwrap_or_default();
        self.write("/trace", "");
        trace.lines().map(str::to_owned).collect()
    }

    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), value.to_owned()));
    }

    /// From now on the agent, in a mount namespace of its own, finds this folder mounted noexec.
    pub fn mount_noexec(&mut self, folder: &str) {
        let script = r#"/bin/mount --bind "$0" "$0" && /bin/mount -o remount,bind,noexec "$0" && exec "$@""#;
        let folder = self.path(folder);
        self.wrapper = [UNSHARE, "--mount", "/bin/sh", "-c", script, folder.to_str().unwrap()].map(Into::into).into();
    }

    /// Every file of the host but the trace, with a digest of its content.
    pub fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let root = self.path("/");
        let entries = Tree::list(&root, &root).unwrap().entries.into_iter();
        let files = entries.filter(|entry| !entry.is_folder && entry.name != Path::new("trace"));
        let mut files: Vec<_> =
            files.map(|entry| (entry.name, Sha256::digest(fs::read(entry.source).unwrap()).to_vec())).collect();
        files.sort();
        files
    }

    /// The agent with the operator's variables. Its `PATH` exists only inside the host.
    pub fn agent(&self, arguments: &[&str]) -> Command {
        let line = [*LAUNCHER, &self.wrapper.iter().map(String::as_str).collect::<Vec<_>>(), &[AGENT]].concat();
        let root = self.outside("root");
        let arguments = arguments.iter().map(|&argument| match argument {
            "ROOT" => root.to_str().unwrap(),
            "COPY" => &self.copy,
            other => other,
        });
        write(&self.outside("termination-log"), "");
        let mut command = Command::new(line[0]);
        command.args(&line[1..]).args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env_clear().env("NODEWRIGHT_TERMINATION_LOG", self.outside("termination-log")).envs([
            ("PATH", "/stand-ins"),
            ("SKYHOOK_RESOURCE_ID", RESOURCE_ID),
            ("SKYHOOK_ROOT_DIR", STATE),
            ("SKYHOOK_LOG_DIR", "/var/log/skyhook/gpu"),
            ("COPY_RESOLV", "false"),
        ]);
        command.envs(self.env.iter().cloned());
        command
    }

    pub fn call(&self, arguments: &[&str]) -> Outcome {
        self.outcome(spawn(&mut self.agent(arguments)))
    }

    /// Runs a stage and its check.
    pub fn run(&self, stage: &str) -> Outcome {
        self.call(&["run", stage, "--root", "ROOT", "--copy", "COPY"])
    }

    /// Calls the agent with the arguments that the operator gives it.
    pub fn call_as_operator(&self, arguments: &[String]) -> Outcome {
        self.call(&arguments.iter().map(|it| if it == "/root" { "ROOT" } else { it }).collect::<Vec<_>>())
    }

    pub fn outcome(&self, agent: Child) -> Outcome {
        let output = agent.wait_with_output().unwrap();
        Outcome {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            message: fs::read_to_string(self.outside("termination-log")).unwrap(),
        }
    }

    pub fn wait_for(&self, path: &str) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.has(path) {
            assert!(Instant::now() < deadline, "{path} never appeared");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The termination message.
    pub message: String,
}

impl Outcome {
    #[track_caller]
    pub fn passes(self) -> Self {
        assert_eq!((self.code, self.message.as_str()), (Some(0), ""), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) -> Self {
        assert_eq!(self.code, Some(1), "{self:#?}");
        assert!(self.message.contains(cause) && self.stderr.contains(cause), "no {cause:?} in {self:#?}");
        self
    }
}

/// A script's body that creates `/started`, then waits for `/released`, though not for ever.
pub const WAIT_FOR_RELEASE: &str =
    ": >/started; n=0; until [ -e /released ] || [ $n -gt 2400 ]; do /bin/sleep 0.05; n=$((n + 1)); done";

/// A step that runs on the host, once.
pub fn step(path: &str) -> Value {
    json!({
        "name": "step", "path": path, "arguments": [], "returncodes": [0],
        "on_host": true, "idempotence": false, "upgrade_step": false,
    })
}

pub fn step_with(path: &str, fields: Value) -> Value {
    let mut step = step(path);
    step.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    step
}

pub fn state(path: &str) -> String {
    format!("{STATE}/{path}")
}

/// A fork shares the files that other tests have open, and a program that is open for writing cannot be run.
static WRITING_OR_FORKING: Mutex<()> = Mutex::new(());

pub fn spawn(command: &mut Command) -> Child {
    let _turn = WRITING_OR_FORKING.lock();
    command.spawn().unwrap()
}

fn write(path: &Path, content: impl AsRef<[u8]>) {
    let _turn = WRITING_OR_FORKING.lock();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn traced(name: &str, body: &str) -> String {
    format!(
        "#!/bin/sh\nline='{name}'; for a; do line=\"$line <$a>\"; done; printf '%s\\n' \"$line\" >>/trace\n{body}\n"
    )
}
