//! What the tests of the `ghostnic` command share.

#![allow(dead_code, reason = "each test file uses its own part of this module")]

pub mod meetings;
pub mod network;
pub mod page;
pub mod pair;
pub mod surface;

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::{NamedTempFile, TempDir};

/// Only a hang reaches this, even on a crowded machine.
pub const DEADLINE: Duration = Duration::from_secs(120);

pub const NOBODY: u32 = 65534;

/// A home, cache and fabric of one test's own.
pub struct Sandbox {
    directory: TempDir,
    binary: PathBuf,
    user: Option<u32>,
}

impl Sandbox {
    pub fn new() -> Self {
        let directory = tempfile::Builder::new().prefix("ghostnic-test-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o700)).unwrap();
        Self { directory, binary: env!("CARGO_BIN_EXE_ghostnic").into(), user: None }
    }

    /// A sandbox whose commands run without privilege: as `nobody`, if the tests run as root.
    pub fn unprivileged() -> Self {
        let mut sandbox = Self::new();
        if geteuid().is_root() {
            // Copied by another process: a descriptor of ours could leak into a fork and make the file busy.
            let copy = sandbox.path("ghostnic");
            finish(Command::new("install").arg(&sandbox.binary).arg(&copy)).success();
            chown(&sandbox.directory, Some(NOBODY), Some(NOBODY)).unwrap();
            (sandbox.binary, sandbox.user) = (copy, Some(NOBODY));
        }
        sandbox
    }

    /// One sandbox for each kind of user that the tests can be: root and `nobody`, or just an ordinary user.
    pub fn for_each_user() -> Vec<Self> {
        geteuid().is_root().then(Self::new).into_iter().chain([Self::unprivileged()]).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Any program, in the sandbox. Its variable `GHOSTNIC` names the binary under test.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.directory).stdin(Stdio::null()).env_clear();
        command.env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin").env("HOME", self.directory.path());
        command.env("GHOSTNIC", &self.binary).env("GHOSTNIC_FABRIC", self.path("fabric"));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// `ghostnic ARGUMENTS...`
    pub fn ghostnic(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(arguments);
        command
    }

    /// `ghostnic run OPTIONS... -- bash -c SCRIPT`
    pub fn bash(&self, options: &[&str], script: &str) -> Command {
        let mut command = self.ghostnic(&["run"]);
        command.args(options).args(["--", "bash", "-c", script]);
        command
    }

    /// Builds a C or C++ file of `tests/programs` into the sandbox.
    pub fn compile(&self, source: &str, flags: &[&str]) -> PathBuf {
        let (name, extension) = source.rsplit_once('.').unwrap();
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let compiler: &[&str] = if extension == "cpp" { &["c++", "-std=c++17"] } else { &["cc"] };
        let mut command = Command::new(compiler[0]);
        command.args(&compiler[1..]).args(["-Wall", "-Wextra", "-Werror", "-o"]).arg(self.path(name));
        finish(command.arg(program(source)).args(flags)).success();
        self.path(name)
    }
}

/// A file of `tests/programs`.
pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Runs `command` to its end.
pub fn finish(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

/// Waits for something that offers no descriptor to sleep on.
#[track_caller]
pub fn wait_until(what: impl fmt::Display, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Held by a test whose programs spin, because two such tests at once would starve each other.
pub fn reserve_cores() -> File {
    let lock = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("cores.lock")).unwrap();
    lock.lock().unwrap();
    lock
}

/// A process whose output is kept. It is killed if the test ends first.
pub struct Running {
    child: Child,
    description: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let description = format!("{command:?}");
        // These tests may run under nohup or as a shell's background job, which ignore some signals.
        let heed = || {
            // SAFETY: the default is no handler.
            _ = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT]
                .map(|signal| unsafe { libc::signal(signal, libc::SIG_DFL) });
            Ok(())
        };
        // SAFETY: `signal` may be called between fork and exec.
        unsafe { std::os::unix::process::CommandExt::pre_exec(command, heed) };
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Self { child, description, stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until the standard output holds `text`, and returns all of it so far.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        let what = format!("{} prints {text:?}", self.description);
        wait_until(what, || self.has_ended() || read(&self.stdout).contains(text));
        let stdout = read(&self.stdout);
        assert!(
            stdout.contains(text),
            "{} ended without {text:?}:\n{stdout}{}",
            self.description,
            read(&self.stderr)
        );
        stdout
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        wait_until(format!("{} ends", self.description), || self.has_ended());
        let status = self.child.wait().unwrap();
        Finished {
            description: self.description.clone(),
            status,
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("{} had printed:\n{}{}", self.description, read(&self.stdout), read(&self.stderr));
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    let mut bytes = Vec::new();
    file.reopen().unwrap().read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub struct Finished {
    description: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Checks that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self}");
        self.stdout
    }

    /// Checks that the launcher gave up with `status` and one line that holds all of `words`.
    #[track_caller]
    pub fn refusal(self, status: i32, words: &[&str]) {
        assert_eq!(self.status.code(), Some(status), "{self}");
        assert!(self.stderr.starts_with("ghostnic: ") && self.stderr.lines().count() == 1, "{self}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "expected {words:?} from {self}");
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}):\n{}{}", self.description, self.status, self.stdout, self.stderr)
    }
}
