//! Two hosts for a wire link: network namespaces, one of which may be a guest with Linux's own driver.
//!
//! Nothing here can reach the machine's real network, so tests use whichever ports they like.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use ghostnic_host::fabric::{Fabric, PortSpace, Ports};
use rustix::process::{Signal, geteuid};

use super::pair::listens_in;
use super::{Running, Sandbox, finish, reserve_cores, wait_until};

/// Says that a namespace is there, and keeps it until the test ends in any way.
const HOLD: [&str; 3] = ["sh", "-c", "ip link set lo up && echo ready && exec cat"];

/// The guest runs each file `N.job` that appears in the shared directory. `read` sleeps without a process.
const GUEST: &str = r#"
    exec 9<> <(:)
    until [[ -e stop ]]; do
        for job in *.job; do
            [[ -e $job ]] || continue
            line=$(<"$job") && rm "$job"
            { bash -c "$line" &>"$job.out"; echo $? >"$job.status"; } &
        done
        read -rt 0.05 -u 9
    done; true"#;
const PROXY: &str = r#"
    job=$(mktemp -p guest); printf %s "$1" >"$job"; exec 8<>"$job.job.out"; mv "$job" "$job.job"
    until [[ -s $job.job.status ]]; do [[ -e guest/stop ]] && exit 1; cat <&8; sleep 0.05; done
    cat <&8; exit "$(<"$job.job.status")""#;

enum Place {
    /// The network namespace of this process.
    Namespace {
        pid: String,
        netdev: Option<&'static str>,
        fabric: &'static str,
    },
    Guest,
}

pub struct Network {
    pub sandbox: Sandbox,
    link: &'static str,
    places: [Place; 2],
    holders: Vec<Running>,
}

#[derive(Clone, Copy)]
pub struct Host<'a> {
    network: &'a Network,
    place: &'a Place,
    pub address: &'static str,
    pub ipv6_address: &'static str,
    /// That of its IPv4 address.
    pub gid_index: u8,
}

fn hold(command: &mut Command) -> (Running, String) {
    let mut holder = Running::start(command.args(HOLD).stdin(Stdio::piped()));
    holder.wait_for("ready");
    let pid = holder.pid().as_raw_nonzero().to_string();
    (holder, pid)
}

impl Network {
    /// Both hosts are the same one, which has one fabric and no interface but loopback.
    pub fn loopback(link: &'static str) -> Self {
        let sandbox = Sandbox::new();
        let (holder, pid) = hold(sandbox.command("unshare").args(["--map-root-user", "--net"]));
        let places = [pid.clone(), pid].map(|pid| Place::Namespace { pid, netdev: None, fabric: "fabric" });
        Self { sandbox, link, places, holders: vec![holder] }
    }

    /// Each host has a fabric of its own, and the interface `eth0`, with an MTU of 1500.
    pub fn veth(link: &'static str) -> Self {
        let mut network = Self::loopback(link);
        let (holder, second) = hold(network.hosts()[0].command("unshare").arg("--net"));
        let first = network.hosts()[0].pid().to_owned();
        network.hosts()[0].configure(&format!("ip link add eth0 type veth peer name eth0 netns {second}"));
        network.holders.push(holder);
        network.places = [(first, "fabric"), (second, "second-fabric")]
            .map(|(pid, fabric)| Place::Namespace { pid, netdev: Some("eth0"), fabric });
        for host in network.hosts() {
            let (four, six) = (host.address, host.ipv6_address);
            host.configure(&format!(
                "ip address add {four}/24 dev eth0; ip address add {six}/64 dev eth0 nodad; ip link set eth0 up"
            ));
        }
        for host in network.hosts() {
            wait_until("eth0 is up", || host.configure("ip address show eth0").contains("inet6 fe80"));
        }
        network
    }

    /// The second host is Linux, with Soft-RoCE or Soft-iWARP. The first has the interface `tap0`.
    pub fn with_linux(link: &'static str) -> Self {
        let (sandbox, driver) = (Sandbox::new(), if link == "roce" { "rxe" } else { "siw" });
        let (script, share) =
            (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/kernel-peer"), sandbox.path("guest"));
        // The first time, this takes longer than any deadline.
        assert!(Command::new(&script).args(["prepare", driver]).status().unwrap().success());
        fs::create_dir(&share).unwrap();
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "TERM"]).arg(script).arg(driver).arg("--share").arg(&share);
        command.args(["--timeout", "3600", "--guest", GUEST, "--host", "echo $$ ready; exec sleep infinity"]);
        let mut peer = Running::start(command.current_dir(&share).stdin(Stdio::null()));
        let pid = peer.wait_for(" ready").split_whitespace().nth(1).unwrap().to_owned();
        let places = [Place::Namespace { pid, netdev: Some("tap0"), fabric: "fabric" }, Place::Guest];
        let network = Self { sandbox, link, places, holders: vec![peer] };
        for (host, name) in network.hosts().into_iter().zip(["tap0", "eth0"]) {
            host.configure(&format!("ip address add {}/64 dev {name} nodad", host.ipv6_address));
        }
        network
    }

    pub fn hosts(&self) -> [Host<'_>; 2] {
        let addresses = [("192.0.2.1", "2001:db8::1"), ("192.0.2.2", "2001:db8::2")];
        [0, 1].map(|side| {
            let place = &self.places[side];
            let is_loopback = matches!(place, Place::Namespace { netdev: None, .. });
            let (address, ipv6_address) = if is_loopback { ("127.0.0.1", "::1") } else { addresses[side] };
            Host {
                network: self,
                place,
                address,
                ipv6_address,
                gid_index: matches!(place, Place::Guest).into(),
            }
        })
    }

    /// Each host as the server, with the other as its client.
    pub fn both_ways(&self) -> [[Host<'_>; 2]; 2] {
        let [first, second] = self.hosts();
        [[first, second], [second, first]]
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if let (Place::Guest, [peer]) = (&self.places[1], &mut self.holders[..]) {
            let _ = fs::write(self.sandbox.path("guest/stop"), "");
            if !peer.has_ended() {
                peer.signal(Signal::TERM);
                wait_until("the guest ends", || peer.has_ended());
            }
        }
    }
}

impl Host<'_> {
    pub fn is_guest(&self) -> bool {
        matches!(self.place, Place::Guest)
    }

    pub fn pid(&self) -> &str {
        let Place::Namespace { pid, .. } = self.place else { panic!("the guest is no namespace") };
        pid
    }

    /// The words that put a command in its namespace.
    fn entrance(&self) -> Vec<&str> {
        // Only for root does kernel-peer make no user namespace.
        let has_users = !(matches!(self.network.places[1], Place::Guest) && geteuid().is_root());
        let users = ["--user", "--preserve-credentials"].into_iter().filter(|_| has_users);
        ["nsenter", "--net", "--target", self.pid()].into_iter().chain(users).collect()
    }

    /// Any program in its namespace, with the variables that choose the link, the interface and the fabric.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let (sandbox, entrance) = (&self.network.sandbox, self.entrance());
        let mut command = sandbox.command(entrance[0]);
        command.args(&entrance[1..]).arg(program.as_ref()).env("GHOSTNIC_LINK", self.network.link);
        if let Place::Namespace { netdev, fabric, .. } = self.place {
            command
                .env("GHOSTNIC_FABRIC", sandbox.path(fabric))
                .envs(netdev.map(|name| ("GHOSTNIC_NETDEV", name)));
        }
        command
    }

    /// A shell script, without ghostnic. On the guest, standard error is part of the output.
    pub fn bash(&self, script: &str) -> Command {
        let mut command;
        if let Place::Guest = self.place {
            command = self.network.sandbox.command("bash");
            command.args(["-c", PROXY, "bash", script]);
        } else {
            command = self.command("bash");
            command.args(["-c", script]);
        }
        command
    }

    /// Runs a script, all of which must succeed, and returns its output.
    #[track_caller]
    pub fn configure(&self, script: &str) -> String {
        finish(&mut self.bash(&format!("set -e; {script}"))).success()
    }

    /// One command on the host's RDMA device. Ours is started with `ghostnic run OPTIONS`.
    pub fn run_with(&self, options: &str, line: &str) -> Command {
        match self.place {
            Place::Guest => self.bash(line),
            Place::Namespace { .. } => self.bash(&format!(r#"exec "$GHOSTNIC" run {options} -- {line}"#)),
        }
    }

    /// One command, which must cause traffic.
    pub fn run(&self, line: &str) -> Command {
        self.run_with("--require-traffic", line)
    }

    /// Whether a TCP socket or an id of the connection manager listens on a port.
    pub fn is_listening(&self, port: u16) -> bool {
        let Place::Namespace { pid, fabric, .. } = self.place else {
            let script = format!(
                "grep -qs ':{port:04X} [0:]* 0A ' /proc/net/tcp{{,6}} || rdma resource show cm_id | grep -q 'LISTEN.*:{port} '"
            );
            return finish(&mut self.bash(&script)).status.success();
        };
        listens_in(&format!("/proc/{pid}/net"), port) || self.has_listening_id(fabric, port)
    }

    /// The fabric is asked, because a server would take a trial connection for its client.
    fn has_listening_id(&self, fabric: &str, port: u16) -> bool {
        let directory = self.network.sandbox.path(fabric);
        let names = fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let sites = names
            .filter_map(|name| u64::from_str_radix(name.to_str()?.strip_prefix("ports-of-site-")?, 16).ok());
        let local_link = (self.network.link == "local").then_some(None);
        sites.map(Some).chain(local_link).any(|site| {
            let member = Fabric::open(&directory).unwrap().join(Fabric::FIRST_LID).unwrap();
            let ports =
                site.map_or_else(|| Ports::open(&member), |site| Ports::of_site(&member, site)).unwrap();
            let addresses =
                [self.address, self.ipv6_address].map(|ip| SocketAddr::new(ip.parse().unwrap(), port));
            let mut places =
                addresses.into_iter().flat_map(|at| [(PortSpace::Tcp, at), (PortSpace::Udp, at)]);
            places.any(|(space, at)| {
                ports.holder(&member, space, at).unwrap().is_some_and(|(_, listens)| listens)
            })
        })
    }

    /// Runs `server` here and, once that listens on `port`, `client`. Returns what the two printed.
    #[track_caller]
    pub fn serve(&self, server: &mut Command, port: u16, client: &mut Command) -> [String; 2] {
        let _cores = reserve_cores();
        self.serve_beside_others(server, port, client)
    }

    /// The same for programs that mostly sleep.
    #[track_caller]
    pub fn serve_beside_others(&self, server: &mut Command, port: u16, client: &mut Command) -> [String; 2] {
        let mut server = Running::start(server);
        wait_until("the server listens", || server.has_ended() || self.is_listening(port));
        assert!(!server.has_ended(), "the server did not wait for its client");
        let client = finish(client).success();
        [server.finish().success(), client]
    }
}
