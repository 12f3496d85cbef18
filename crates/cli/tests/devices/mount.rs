//! `--mount`, as a program sees it that never calls the library.

use crate::common::pair::run_pair;
use crate::common::{Running, Sandbox, finish, wait_until};

const PORT: &str = "/sys/class/infiniband/ghost0/ports/1";

/// Sandboxes in which `./raw_files` is built.
fn for_each_user() -> Vec<Sandbox> {
    let sandboxes = Sandbox::for_each_user();
    sandboxes.iter().for_each(|sandbox| drop(sandbox.compile("raw_files.c", &["-static"])));
    sandboxes
}

fn shell(sandbox: &Sandbox, options: &[&str], script: &str) -> String {
    finish(&mut sandbox.bash(options, &format!("set -eo pipefail; {script}"))).success()
}

#[test]
fn raw_system_calls_see_the_device_and_all_that_was_there() {
    let files = format!("{PORT}/state /sys/class/infiniband_verbs/uverbs0/ibdev /dev/infiniband/uverbs0");
    let others = "./raw_files /sys/class /dev /sys/class/net/lo/type /dev/zero | grep -v ^infiniband | sort; id -u; \
                  python3 -c 'import os; os.openpty()'";
    for sandbox in for_each_user() {
        let seen = shell(&sandbox, &["--mount", "--isolated"], &format!("./raw_files {files}"));
        assert_eq!(seen, "4: ACTIVE\nghost0\n1:3\n");
        let unmounted = finish(&mut sandbox.bash(&[], &format!("./raw_files {PORT}/state")));
        assert!(unmounted.stderr.contains("No such file"), "{unmounted}");
        assert_eq!(shell(&sandbox, &["--mount"], others), shell(&sandbox, &[], others));
        assert_eq!(shell(&sandbox, &["--mount"], "ls /dev /sys/class | grep -c ^infiniband"), "3\n");

        // An inner run shows its own devices, and needs no namespace if they are the same.
        let inner = r#""$GHOSTNIC" run --devices 2 -- ./raw_files /sys/class/infiniband | sort
            test "$(readlink /proc/self/ns/mnt)" = "$("$GHOSTNIC" run -- readlink /proc/self/ns/mnt)"
            "$GHOSTNIC" run --isolated -- python3 -c 'import os; os.openpty()'"#;
        assert_eq!(shell(&sandbox, &["--mount"], inner), "ghost0\nghost1\n");
    }
}

#[test]
fn traffic_flows_and_the_counters_follow_it() {
    for sandbox in for_each_user() {
        // No process of this command loads the library, which would refresh the file itself.
        let watch =
            format!("while ./raw_files {PORT}/counters/port_xmit_packets >>seen; do sleep 0.02; done");
        let mut command = sandbox.ghostnic(&["run", "--mount", "--", "env", "-u", "LD_PRELOAD"]);
        let _watcher = Running::start(command.args(["sh", "-c", &watch]));
        let seen = || std::fs::read_to_string(sandbox.path("seen")).unwrap_or_default();
        wait_until("the counter is read", || seen().starts_with("0\n"));
        run_pair(|| sandbox.ghostnic(&["run", "--mount", "--require-traffic", "--", "ib_read_bw", "-F"]));
        wait_until("the counter has moved", || seen().lines().any(|count| count != "0"));
    }
}

#[test]
fn the_commands_end_passes_through() {
    let sandbox = Sandbox::unprivileged();
    assert_eq!(finish(&mut sandbox.bash(&["--mount"], "exit 7")).status.code(), Some(7));
    finish(&mut sandbox.ghostnic(&["run", "--mount", "--", "absent"])).refusal(127, &["'absent'"]);
    finish(&mut sandbox.ghostnic(&["run", "--mount", "--require-traffic", "true"])).refusal(125, &["'true'"]);
}

#[test]
fn no_mount_reaches_the_namespace_outside() {
    let script = r#"before=$(</proc/self/mountinfo); "$GHOSTNIC" run --mount -- true
        test "$before" = "$(</proc/self/mountinfo)""#;
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("unshare");
    finish(command.args(["--map-root-user", "--mount", "--propagation", "shared", "bash", "-ec", script]))
        .success();
}

#[test]
fn a_system_that_permits_no_namespace_gets_the_remedy() {
    // The limit belongs to the new user namespace alone.
    let script =
        r#"echo 0 >/proc/sys/user/max_mnt_namespaces && GHOSTNIC_MOUNT=1 "$GHOSTNIC" run -- touch started"#;
    let sandbox = Sandbox::unprivileged();
    finish(sandbox.command("unshare").args(["--map-root-user", "sh", "-c", script]))
        .refusal(125, &["does not permit", "user namespaces", "drop --mount"]);
    assert!(!sandbox.path("started").exists());
}
