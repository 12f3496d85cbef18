//! Faults, shaking and capture, as Debian's unmodified programs and tshark see them.

#[path = "../common/mod.rs"]
mod common;

mod capture;
mod effects;
mod options;
mod shaking;

use std::process::Command;

use common::network::{Host, Network};
use common::{Finished, Running, finish, reserve_cores, wait_until};

const LINKS: [&str; 3] = ["local", "roce", "iwarp"];
const PORT: u16 = 7174;

/// A host of a test's own, on which a server and its client run with different options of `ghostnic run`.
struct Bed {
    network: Network,
    link: &'static str,
}

/// A client that has ended, and its server, which is killed unless it is waited for.
struct Meeting {
    server: Running,
    client: Finished,
    _cores: std::fs::File,
}

impl Meeting {
    /// Checks that both succeeded, and returns what the client printed.
    #[track_caller]
    fn success(self) -> String {
        let report = self.client.success();
        self.server.finish().success();
        report
    }

    /// Checks only the client, which compares the data. If its last packets are lost, nothing tells the server of the end.
    #[track_caller]
    fn success_despite_loss(self, pings: usize) {
        let report = self.client.success();
        assert_eq!(report.matches("ping data: ").count(), pings);
    }

    /// Checks that the client failed, and said `words`.
    #[track_caller]
    fn failure(self, words: &str) {
        let client = self.client;
        assert!(
            !client.status.success() && client.to_string().contains(words),
            "expected {words:?}: {client}"
        );
    }
}

impl Bed {
    fn new(link: &'static str) -> Self {
        Self { network: Network::loopback(link), link }
    }

    fn host(&self) -> Host<'_> {
        self.network.hosts()[0]
    }

    fn run(&self, options: &str, line: &str) -> Command {
        self.host().run_with(options, line)
    }

    /// With an interface, an iWARP listener has the TCP port that it asked for, and so can be waited for.
    fn on_real_ports(&self, options: &str) -> String {
        format!("{options} {}", if self.link == "iwarp" { "--netdev lo" } else { "" })
    }

    fn meet(&self, options: [&str; 2], server: &str, client: &str) -> Meeting {
        let (_cores, options) = (reserve_cores(), options.map(|options| self.on_real_ports(options)));
        let mut server = Running::start(&mut self.run(&options[0], server));
        wait_until("the server listens", || server.has_ended() || self.host().is_listening(PORT));
        Meeting { server, client: finish(&mut self.run(&options[1], client)), _cores }
    }

    /// One of the pingpongs, which iWARP cannot run.
    fn pingpong(&self, options: [&str; 2], line: &str) -> Meeting {
        let line = format!("{line} -p {PORT} -e {}", if self.link == "roce" { "-g 0" } else { "" });
        self.meet(options, &line, &format!("{line} 127.0.0.1"))
    }

    fn perftest(&self, options: [&str; 2], line: &str) -> Meeting {
        let line = format!("{line} -p {PORT} -F {}", if self.link == "iwarp" { "-R" } else { "" });
        self.meet(options, &line, &format!("{line} 127.0.0.1"))
    }

    fn rping(&self, options: [&str; 2], arguments: &str) -> Meeting {
        let line = format!("rping -V -a 127.0.0.1 {arguments}");
        self.meet(options, &format!("{line} -s"), &format!("{line} -c -v"))
    }

    /// The `fields` of the packets in the file `capture` that pass a display filter, a line each.
    #[track_caller]
    fn decode(&self, filter: &str, fields: &[&str]) -> Vec<String> {
        let mut tshark = self.network.sandbox.command("tshark");
        // Without this, it takes short messages for those of NFS, and finds fault with them.
        tshark.args(["-n", "-r", "capture", "--disable-protocol", "rpcordma", "-Y", filter, "-T", "fields"]);
        tshark.args(fields.iter().flat_map(|field| ["-e", field]));
        finish(&mut tshark).success().lines().map(|line| line.trim().replace('\t', " ")).collect()
    }
}

/// A column of the one row of figures in a report of perftest's.
#[track_caller]
fn figure(report: &str, column: usize) -> f64 {
    let row = report.lines().skip_while(|line| !line.contains("#bytes")).nth(1);
    row.and_then(|row| row.split_whitespace().nth(column)?.parse().ok()).expect(report)
}
