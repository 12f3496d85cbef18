//! Signals, job control and the terminal pass through `ghostnic run`, even when it waits for the command.

mod common;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use common::{Running, Sandbox, finish, wait_until};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};
use rustix::pty::{self, OpenptFlags};

const REPORTER: [&str; 4] = ["run", "--isolated", "--", "./report_signals"];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("report_signals.c", &[]);
    sandbox
}

/// Waits for the reporter's first line, which names it and its parent.
fn ready(running: &mut Running) -> [Pid; 2] {
    let line = running.wait_for("ready\n");
    let mut pids = line.split(' ').map(|word| Pid::from_raw(word.parse().unwrap()).unwrap());
    [(); 2].map(|()| pids.next().unwrap())
}

fn after_first_line(output: &str) -> &str {
    output.split_once('\n').unwrap().1
}

/// The letter by which the kernel gives a process's state, or `None` once it is gone.
fn state(pid: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// Starts `command` as the leader of a session on a new terminal, and returns the keyboard.
fn start_on_terminal(command: &mut Command) -> (Running, File) {
    let keyboard = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&keyboard).unwrap();
    let name = pty::ptsname(&keyboard, Vec::new()).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    command.stdin(rustix::fs::open(name, flags, Mode::empty()).unwrap());
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(|| Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?)) };
    (Running::start(command), keyboard.into())
}

#[test]
fn death_by_a_signal_passes_through() {
    let sandbox = Sandbox::new();
    for options in [&[][..], &["--isolated"], &["--require-traffic"]] {
        for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGRTMIN()] {
            let finished = finish(&mut sandbox.bash(options, &format!("ulimit -c 0; kill -{signal} $$")));
            assert_eq!(finished.status.signal(), Some(signal), "{finished}");
            assert_eq!(finished.stderr, "");
        }
    }
}

#[test]
fn signals_sent_to_the_launcher_reach_the_command() {
    let sandbox = sandbox();
    let mut running = Running::start(&mut sandbox.ghostnic(&REPORTER));
    ready(&mut running);
    let mut expected = String::new();
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::USR1, "USR1"),
        (Signal::ALARM, "ALRM"),
        (Signal::TERM, "TERM"),
    ] {
        running.signal(signal);
        expected += &format!("{name} from process\n");
        running.wait_for(&expected);
    }
    assert_eq!(after_first_line(&running.finish().success()), expected);
}

#[test]
fn killing_the_launcher_kills_the_command() {
    let sandbox = sandbox();
    let mut running = Running::start(&mut sandbox.ghostnic(&REPORTER));
    let [command, _] = ready(&mut running);
    running.signal(Signal::KILL);
    wait_until("the command dies", || matches!(state(command), None | Some('Z')));
}

#[test]
fn blocked_and_ignored_signals_are_inherited_exactly() {
    let sandbox = Sandbox::new();
    let report = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"];
    for setup in [&[][..], &["--ignore-signal=PIPE,CHLD,HUP", "--block-signal=USR1"]] {
        let bare = finish(sandbox.command("env").args(setup).args(report)).success();
        for options in [&[][..], &["--isolated"]] {
            let mut command = sandbox.command("env");
            command.args(setup).args([env!("CARGO_BIN_EXE_ghostnic"), "run"]).args(options).args(report);
            assert_eq!(finish(&mut command).success(), bare);
        }
    }
}

#[test]
fn keys_on_the_terminal_arrive_once() {
    let sandbox = sandbox();
    let (mut running, mut keyboard) = start_on_terminal(&mut sandbox.ghostnic(&REPORTER));
    ready(&mut running);
    // While the launcher is stopped, a second copy could not merge with the first and go unseen.
    running.signal(Signal::STOP);
    wait_until("the launcher stops", || state(running.pid()) == Some('T'));
    keyboard.write_all(b"\x03").unwrap();
    running.wait_for("INT from terminal");
    keyboard.write_all(b"\x1c").unwrap();
    running.wait_for("QUIT from terminal");
    running.signal(Signal::CONT);
    running.wait_for("CONT from process");
    running.signal(Signal::TERM);
    assert_eq!(
        after_first_line(&running.finish().success()),
        "INT from terminal\nQUIT from terminal\nCONT from process\nTERM from process\n"
    );
}

#[test]
fn a_hangup_reaches_the_command_when_the_launcher_leads_the_session() {
    let sandbox = sandbox();
    let (mut running, keyboard) = start_on_terminal(&mut sandbox.ghostnic(&REPORTER));
    ready(&mut running);
    drop(keyboard);
    running.wait_for("HUP from process");
}

#[test]
fn the_command_reads_the_terminal() {
    let sandbox = Sandbox::new();
    let script = r#"read -r line </dev/tty && test -t 0 && echo "got $line""#;
    let (running, mut keyboard) = start_on_terminal(&mut sandbox.bash(&["--isolated"], script));
    keyboard.write_all(b"typed\n").unwrap();
    assert_eq!(running.finish().success(), "got typed\n");
}

#[test]
fn a_shell_can_suspend_and_resume_the_job() {
    let sandbox = sandbox();
    let script = r#""$GHOSTNIC" "$@"; echo "suspended $?"; read -r; fg >/dev/null; echo "ended $?""#;
    let mut shell = sandbox.command("bash");
    let (mut shell, mut keyboard) =
        start_on_terminal(shell.args(["--norc", "-ic", script, "bash"]).args(REPORTER));
    let [command, launcher] = ready(&mut shell);

    keyboard.write_all(b"\x1a").unwrap();
    shell.wait_for(&format!("suspended {}", 128 + libc::SIGTSTP));
    assert_eq!([state(command), state(launcher)], [Some('T'); 2]);
    keyboard.write_all(b"\n").unwrap();
    shell.wait_for("CONT from process");
    kill_process(launcher, Signal::TERM).unwrap();
    assert!(shell.finish().success().ends_with("ended 0\n"));
}

#[test]
fn the_command_can_be_stopped_and_continued_behind_the_launchers_back() {
    let sandbox = sandbox();
    let mut running = Running::start(&mut sandbox.ghostnic(&REPORTER));
    let [command, _] = ready(&mut running);
    kill_process(command, Signal::STOP).unwrap();
    wait_until("the command stops", || state(command) == Some('T'));
    kill_process(command, Signal::CONT).unwrap();
    running.wait_for("CONT from process");
    running.signal(Signal::TERM);
    running.finish().success();
}
