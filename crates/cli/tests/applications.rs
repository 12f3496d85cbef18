//! Real applications, unchanged, move data that is then compared.

mod common;

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use common::{Sandbox, finish, program, reserve_cores};

/// A path among what `scripts/unpack-applications` provides.
fn unpacked(path: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("applications");
    assert!(
        directory.join("contents").exists(),
        "run scripts/test, or `scripts/unpack-applications {}`",
        directory.display()
    );
    directory.join(path)
}

/// Runs a command with a network and processes of its own, and returns what it printed.
///
/// Mooncake listens on every interface, so there is only loopback. No server can outlive the command.
#[track_caller]
fn run_enclosed(sandbox: &Sandbox, tiers: Option<&str>, words: &[&dyn AsRef<OsStr>]) -> String {
    let _cores = reserve_cores();
    let search = [unpacked("debian/usr/bin"), unpacked("debian/usr/sbin"), "/usr/bin".into(), "/bin".into()];
    let mut command = sandbox.ghostnic(&["run", "--isolated", "--require-traffic", "--"]);
    command.args(["unshare", "--map-current-user", "--keep-caps", "--net", "--ipc"]);
    command.args(["--pid", "--mount-proc", "--kill-child"]);
    command.args(["sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]).args(words);
    command.env("PATH", env::join_paths(search).unwrap());
    command.env("PYTHONPATH", unpacked("debian/usr/lib/python3/dist-packages"));
    command.envs(tiers.map(|tiers| ("GHOSTNIC_TIERS", tiers)));
    finish(&mut command).success()
}

fn sandbox_with(source: &str, flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile(&format!("applications/{source}"), flags);
    sandbox
}

/// The default, and the tier that is left when the system forbids the others.
const TIERS: [Option<&str>; 2] = [None, Some("ring")];

#[test]
fn gloo_sums_over_four_ranks() {
    let sandbox = sandbox_with("gloo_allreduce.cpp", &["-lgloo", "-pthread"]);
    let ranks = r#"seq 0 3 | xargs -P 4 -I RANK applications/gloo_allreduce RANK 4 "$(mktemp -d -p .)""#;
    for tiers in TIERS {
        let output = run_enclosed(&sandbox, tiers, &[&"sh", &"-c", &ranks]);
        for algorithm in ["ring", "chunked ring", "halving and doubling"] {
            let verdict = format!("{algorithm} verified");
            assert_eq!(output.lines().filter(|line| *line == verdict).count(), 4, "{output}");
        }
    }
}

#[test]
fn libiscsi_writes_and_reads_a_disk_of_tgt_over_iser() {
    for tiers in TIERS {
        let sandbox = sandbox_with("iser_blocks.c", &["-liscsi"]);
        let script = program("applications/iser.sh");
        let output = run_enclosed(&sandbox, tiers, &[&script, &"applications/iser_blocks"]);
        assert_eq!(output, "32768 blocks verified\n");
    }
}

#[test]
fn mooncake_reads_and_writes_a_peer() {
    let (python, script) = (unpacked("mooncake/bin/python"), program("applications/mooncake_transfer.py"));
    for tiers in TIERS {
        let output = run_enclosed(&Sandbox::new(), tiers, &[&python, &script]);
        assert_eq!(output, "8388608 bytes verified each way\n");
    }
}

fn rados_round_trips(settings: &str) {
    let plugins = unpacked(&format!("debian/usr/lib/{}-linux-gnu", env::consts::ARCH));
    let output =
        run_enclosed(&Sandbox::new(), None, &[&program("applications/ceph.sh"), &plugins, &settings]);
    assert_eq!(output, "1 bytes verified\n131073 bytes verified\n16777216 bytes verified\n");
}

#[test]
fn rados_stores_objects_in_a_ceph_cluster() {
    rados_round_trips("");
}

#[test]
fn ceph_connects_through_librdmacm() {
    rados_round_trips("ms_async_rdma_cm = true\nms_async_rdma_type = iwarp");
}
