//! Limits, shortages, garbage and other users.

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;

use common::{NOBODY, Running, Sandbox, finish, reserve_cores};
use rustix::process::geteuid;

const LINKS: [&str; 3] = ["local", "roce", "iwarp"];

/// Runs the cases of a program of `programs/verbs` once with each value of a variable.
fn cases_pass(name: &str, variable: &str, values: &[&str]) {
    let sandbox = Sandbox::unprivileged();
    let program = sandbox.compile(&format!("verbs/{name}.c"), &["-O1", "-libverbs", "-lrdmacm", "-lpthread"]);
    for value in values {
        let mut command = sandbox.ghostnic(&["run", "--isolated", "--"]);
        let finished = finish(command.arg(&program).env(variable, value).env("CASE_SECONDS", "100"));
        assert!(finished.stderr.is_empty(), "{finished}");
        finished.success();
    }
}

#[test]
fn shortages_give_an_errno_and_pass() {
    cases_pass("shortages", "GHOSTNIC_LINK", &LINKS);
}

#[test]
fn the_default_limits_can_be_reached_and_not_passed() {
    cases_pass("ceilings", "GHOSTNIC_LINK", &LINKS);
}

#[test]
fn many_processes_and_queue_pairs() {
    // Its descriptors in flight count against the same user as those of RoCE's tests, which hold this lock too.
    let _cores = reserve_cores();
    cases_pass("crowd", "GHOSTNIC_LINK", &["local"]);
}

#[test]
fn garbage_in_shared_memory_fails_only_its_own_connection() {
    cases_pass("garbage", "GHOSTNIC_TIERS", &["ring", "ring,attach,map"]);
}

/// Checks that neither the command nor the library uses `fabric`, and that the command gives this reason.
#[track_caller]
fn check_refused(sandbox: &Sandbox, fabric: &Path, reason: &str) {
    for arguments in [&["run", "--", "true"][..], &["top", "--once"]] {
        let finished = finish(sandbox.ghostnic(arguments).env("GHOSTNIC_FABRIC", fabric));
        assert!(!finished.status.success() && finished.stderr.contains(reason), "{finished}");
    }
    let script = r#"ibv_devinfo >/dev/null && ! GHOSTNIC_FABRIC="$0" ibv_devinfo"#;
    finish(sandbox.bash(&[], script).arg(fabric)).success();
}

fn directory_with_mode(path: &Path, mode: u32) {
    fs::create_dir(path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// A place where every user can make files, like `/dev/shm`.
fn common_ground() -> tempfile::TempDir {
    let ground = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&ground, Permissions::from_mode(0o1777)).unwrap();
    ground
}

#[test]
fn a_fabric_that_others_can_enter_is_refused() {
    let (sandbox, ground) = (Sandbox::new(), common_ground());
    for mode in [0o750, 0o701, 0o777] {
        let fabric = ground.path().join(format!("{mode:o}"));
        directory_with_mode(&fabric, mode);
        check_refused(&sandbox, &fabric, "chmod 700");
        assert_eq!(fs::read_dir(fabric).unwrap().count(), 0);
    }
}

#[test]
fn another_user_can_neither_join_nor_read_a_fabric() {
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can act as two users");
    }
    let (owner, other, ground) = (Sandbox::new(), Sandbox::unprivileged(), common_ground());
    let fabric = ground.path().join("fabric");
    let script = "umask 0; ibv_devinfo && exec stdbuf -oL ibv_asyncwatch";
    let mut member = Running::start(owner.bash(&[], script).env("GHOSTNIC_FABRIC", &fabric));
    member.wait_for("async event FD");

    check_refused(&other, &fabric, "belongs to user 0");
    let files: Vec<_> = fs::read_dir(&fabric).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() > 2, "{files:?}");
    for (program, path) in files.iter().map(|file| ("stat", file)).chain([("ls", &fabric)]) {
        let finished = finish(other.command(program).arg(path));
        assert!(finished.stderr.contains("Permission denied"), "{finished}");
    }
    assert!(!member.has_ended());
    member.signal(rustix::process::Signal::TERM);
    member.finish();
}

#[test]
fn a_fabric_that_another_user_has_planted_is_refused() {
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can act as two users");
    }
    let (victim, ground) = (Sandbox::new(), common_ground());
    let [open, closed, link, private] =
        ["open", "closed", "link", "private"].map(|name| ground.path().join(name));
    for (directory, mode) in [(&open, 0o777), (&closed, 0o700), (&private, 0o700)] {
        directory_with_mode(directory, mode);
    }
    symlink(&private, &link).unwrap();
    for planted in [&open, &closed, &link] {
        lchown(planted, Some(NOBODY), Some(NOBODY)).unwrap();
        // Where Linux itself refuses to follow such a link, its error is the reason.
        check_refused(&victim, planted, if planted == &link { "fabric" } else { "belongs to user 65534" });
    }
    for directory in [open, closed, private] {
        assert_eq!(fs::read_dir(directory).unwrap().count(), 0);
    }
}
