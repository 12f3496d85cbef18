//! `--isolated` and `--require-traffic`.

mod common;

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use common::pair::run_pair;
use common::{Running, Sandbox, finish};
use rustix::process::Signal;

/// Uses the fabric, says where it is, and waits.
const OCCUPY: &str = r#"ibv_devinfo >/dev/null && ls /sys/class/infiniband >/dev/null &&
    echo "$GHOSTNIC_FABRIC" && exec sleep infinity"#;

/// Starts an isolated run, and returns it with the directory that holds all its files.
fn occupy(sandbox: &Sandbox) -> (Running, PathBuf) {
    let mut running = Running::start(&mut sandbox.bash(&["--isolated", "--require-traffic"], OCCUPY));
    let directory = directory_of(running.wait_for("\n").trim_end());
    assert!(directory.exists());
    (running, directory)
}

fn directory_of(fabric: &str) -> PathBuf {
    PathBuf::from(fabric).parent().unwrap().to_owned()
}

#[test]
fn a_signalled_run_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let (running, directory) = occupy(&sandbox);
        running.signal(signal);
        assert_eq!(running.finish().status.signal(), Some(signal.as_raw()));
        assert!(!directory.exists(), "{}", directory.display());
    }
}

#[test]
fn the_next_run_sweeps_up_after_a_killed_one_and_spares_a_live_one() {
    let sandbox = Sandbox::new();
    let (killed, abandoned) = occupy(&sandbox);
    let (live, in_use) = occupy(&sandbox);
    killed.signal(Signal::KILL);
    killed.finish();
    finish(&mut sandbox.bash(&[], "true")).success();
    // Another test's run may have begun the sweeping first.
    common::wait_until("the killed run's files are gone", || !abandoned.exists());
    assert!(in_use.exists());
    live.signal(Signal::TERM);
    live.finish();
}

#[test]
fn a_nested_run_shares_the_fabric_unless_it_is_isolated_too() {
    let script = r#"printenv GHOSTNIC_FABRIC
        "$GHOSTNIC" run -- printenv GHOSTNIC_FABRIC
        "$GHOSTNIC" run --isolated -- printenv GHOSTNIC_FABRIC
        test -d "$GHOSTNIC_FABRIC""#;
    let output = finish(&mut Sandbox::new().bash(&["--isolated"], script)).success();
    let [outer, shared, apart] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    assert_eq!(outer, shared);
    assert_ne!(outer, apart);
}

/// Each run has a queue pair that waits for datagrams, and sends one of its own to every run's address.
#[test]
fn twenty_isolated_runs_at_once_do_not_see_each_other_and_leave_nothing_behind() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("roll_call.c", &["-libverbs"]);
    let roll_call = |options: &[&str], count: usize, awaited: usize| {
        let board = tempfile::NamedTempFile::new().unwrap();
        let start = |_| {
            let mut command = sandbox.ghostnic(&["run", "--require-traffic"]);
            Running::start(
                command
                    .args(options)
                    .arg(&program)
                    .arg(board.path())
                    .args([count, awaited].map(|number| number.to_string())),
            )
        };
        let runs: Vec<_> = (0..count).map(start).collect();
        runs.into_iter().map(|run| run.finish().success()).collect::<Vec<_>>()
    };

    // On one fabric the same program does hear the others.
    for report in roll_call(&[], 3, 2) {
        assert!(report.starts_with("heard 2 others in "), "{report}");
    }
    let reports = roll_call(&["--isolated"], 20, 0);
    let fabrics = reports.iter().map(|report| report.strip_prefix("heard 0 others in ").expect(report));
    let directories: BTreeSet<_> = fabrics.map(directory_of).collect();
    assert_eq!(directories.len(), 20);
    assert!(directories.iter().all(|directory| !directory.exists()), "{directories:?}");
}

#[test]
fn a_successful_run_without_traffic_fails() {
    let sandbox = Sandbox::new();
    let words = ["'ibv_devinfo'", "no work request completed"];
    finish(&mut sandbox.ghostnic(&["run", "--require-traffic", "--", "ibv_devinfo"])).refusal(125, &words);
    finish(sandbox.ghostnic(&["run", "ibv_devinfo"]).env("GHOSTNIC_REQUIRE_TRAFFIC", "yes"))
        .refusal(125, &words);
}

#[test]
fn a_failed_run_without_traffic_keeps_its_own_status() {
    let finished = finish(&mut Sandbox::new().bash(&["--require-traffic"], "exit 3"));
    assert_eq!((finished.status.code(), finished.stderr.as_str()), (Some(3), ""));
}

#[test]
fn traffic_counts_for_every_enclosing_run() {
    let sandbox = Sandbox::new();
    let script = r#""$GHOSTNIC" run -- ibv_devinfo >/dev/null &&
        "$GHOSTNIC" run --require-traffic -- "$GHOSTNIC" run -- ibv_rc_pingpong -e -n 5 "$@""#;
    for output in run_pair(|| {
        let mut command = sandbox.bash(&[], script);
        command.arg("bash").env("GHOSTNIC_REQUIRE_TRAFFIC", "1");
        command
    }) {
        assert!(output.contains("5 iters in"), "{output}");
    }
}

#[test]
fn earlier_traffic_does_not_count_for_an_inner_run() {
    let sandbox = Sandbox::new();
    let script = r#"ibv_rc_pingpong -e -n 5 "$@" && ! "$GHOSTNIC" run --require-traffic -- true 2>&1"#;
    for output in run_pair(|| {
        let mut command = sandbox.bash(&["--require-traffic"], script);
        command.arg("bash");
        command
    }) {
        assert!(output.contains("no work request completed"), "{output}");
    }
}
