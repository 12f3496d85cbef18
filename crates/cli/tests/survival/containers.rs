//! The conditions of a container, all at once.

use std::io::Write;
use std::process::Command;

use rustix::process::Signal;

use crate::common::{Sandbox, finish, wait_until};
use crate::{LINKS, compile, start_with_input, tour};

/// Leaves nothing writable but the fabric and a `/tmp` and a small `/dev/shm` of its own. The sandbox, which has the
/// programs and is the home, moves to `/mnt`.
const FURNISH: &str = r#"set -e
    ip link set lo up
    mkdir -p -m 700 fabric
    mount --bind . /mnt
    mount --bind fabric /mnt/fabric
    mount -o remount,bind,ro /mnt
    exec 3<"$GHOSTNIC"
    mount -t tmpfs none /tmp
    mount -t tmpfs -o size=64m none /dev/shm
    cd /mnt
    core=$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)
    exec taskset -c "$core" "$@""#;

struct Image {
    sandbox: Sandbox,
}

impl Image {
    fn with(program: &str) -> Self {
        let sandbox = Sandbox::unprivileged();
        sandbox.compile("verbs/deny_attach.c", &[]);
        compile(&sandbox, program, &[]);
        Self { sandbox }
    }

    /// A program under `ghostnic run` in new user, mount, PID and network namespaces, on one core.
    fn container(&self, link: &str, program: &str) -> Command {
        let mut command = self.sandbox.command("unshare");
        command.args(["--map-root-user", "--mount-proc", "--pid", "--net", "--ipc", "--uts", "--kill-child"]);
        command.args([
            "bash",
            "-c",
            FURNISH,
            "bash",
            "verbs/deny_attach",
            "/proc/self/fd/3",
            "run",
            "--link",
            link,
        ]);
        command.arg(format!("survival/{program}")).env("CASE_SECONDS", "110");
        command.env("GHOSTNIC_FABRIC", "/mnt/fabric").env("HOME", "/mnt");
        command
    }
}

#[test]
fn two_that_share_only_the_fabric_talk_with_any_home() {
    let image = Image::with("tour");
    for home in [Some("/mnt"), Some("/nowhere"), None] {
        tour(|| {
            let mut command = image.container("local", "tour");
            command.env_remove("HOME").envs(home.map(|home| ("HOME", home)));
            command
        });
    }
}

#[test]
fn the_death_of_another_is_noticed() {
    let image = Image::with("tour");
    let (mut server, mut input) = start_with_input(image.container("local", "tour").arg("server"));
    server.wait_for("listening");
    let (client, mut gate) =
        start_with_input(image.container("local", "tour").arg("client").env("TOUR_GATE", "1"));
    server.wait_for("connected");
    server.signal(Signal::KILL);
    wait_until("all in the container have ended", || writeln!(input).is_err());
    writeln!(gate).unwrap();
    let client = client.finish();
    assert!(client.stdout.contains("status 12"), "{client}");
}

/// The default fabric is in the small `/dev/shm`.
#[test]
fn the_soak_passes_inside_one() {
    let image = Image::with("soak");
    for link in LINKS {
        finish(image.container(link, "soak").env_remove("GHOSTNIC_FABRIC").env("SOAK_KILLS", "10")).success();
    }
}
