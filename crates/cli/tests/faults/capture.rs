//! Captures, as tshark reads them.

use std::fs;

use rustix::process::Signal;

use crate::common::{Running, finish, reserve_cores, wait_until};
use crate::{Bed, LINKS, PORT};

/// The variable adds to a capture, whereas the option begins one.
const JOINING: &str = "env GHOSTNIC_PCAP=capture";

/// What a round of rping is made of: a send, the server's read of 5,000 bytes and a send; then the same with a write.
const ROUND: [(&str, usize); 6] = [
    ("RC Send Only", 4),
    ("RC RDMA Read Request", 1),
    ("RC RDMA Read Response First", 1),
    ("RC RDMA Read Response Last", 1),
    ("RC RDMA Write First", 1),
    ("RC RDMA Write Last", 1),
];

impl Bed {
    /// Runs three rounds of rping. Each side, the server first, captures if it is told to.
    fn capture_rping(&self, captures: [bool; 2]) {
        let _ = fs::remove_file(self.network.sandbox.path("capture"));
        let [server, client] = captures.map(|captures| {
            format!("{} rping -a 127.0.0.1 -C 3 -S 5000", if captures { JOINING } else { "" })
        });
        self.meet([""; 2], &format!("{server} -s"), &format!("{client} -c")).success();
    }

    /// tshark's summary of each packet, none of which it may find wrong.
    #[track_caller]
    fn summaries(&self) -> Vec<String> {
        let summaries = self.decode("", &["_ws.col.Info", "_ws.malformed"]);
        assert!(!summaries.iter().any(|line| line.contains("alformed")), "{summaries:#?}");
        summaries
    }
}

fn count(lines: &[String], words: &str) -> usize {
    lines.iter().filter(|line| line.contains(words)).count()
}

#[test]
fn the_local_link_shows_each_packet_once_whichever_sides_capture() {
    let bed = Bed::new("local");
    for captures in [[true, true], [true, false], [false, true]] {
        bed.capture_rping(captures);
        let summaries = bed.summaries();
        let handshake = ["CM: ConnectRequest", "CM: ConnectReply", "CM: ReadyToUse"];
        assert_eq!(handshake.map(|message| count(&summaries, message)), [1; 3], "{summaries:#?}");
        for (packet, in_a_round) in ROUND {
            assert_eq!(count(&summaries, packet), 3 * in_a_round, "{packet} in {summaries:#?}");
        }
        assert!((14..=15).contains(&count(&summaries, "RC Acknowledge")), "{summaries:#?}");
    }
    let written = bed
        .decode("infiniband.bth.opcode == 6 && frame contains \"rdma-ping-\"", &["infiniband.reth.dmalen"]);
    assert_eq!(written, ["5000"; 3]);
}

#[test]
fn the_local_link_shows_atomics_datagrams_and_retries() {
    let (bed, captured) = (Bed::new("local"), ["", "--pcap capture"]);
    bed.perftest(captured, "ib_atomic_lat -n 5").success();
    let found = bed.decode("infiniband.atomicacketh", &["infiniband.atomicacketh.origremdt"]);
    let found: Vec<u64> = found.iter().map(|word| word.parse().unwrap()).collect();
    assert_eq!(found.iter().map(|word| word - found[0]).collect::<Vec<_>>(), [0, 1, 2, 3, 4]);

    bed.pingpong(captured, "ibv_ud_pingpong -g 0 -n 2 -s 100").success();
    let fields = ["infiniband.bth.opcode", "infiniband.grh.paylen", "infiniband.deth.q_key"];
    assert_eq!(bed.decode("", &fields), ["100 124 0x0000000011111111"; 4]);

    bed.pingpong(["--fault port-down", captured[1]], "ibv_rc_pingpong -s 100")
        .failure("retry counter exceeded");
    let sequence = bed.decode("", &["infiniband.bth.psn"]);
    assert_eq!(sequence, [sequence[0].as_str(); 8]);
}

#[test]
fn roce_shows_each_packet_whichever_sides_capture() {
    let bed = Bed::new("roce");
    for captures in [[true, true], [true, false], [false, true]] {
        bed.capture_rping(captures);
        let summaries = bed.summaries();
        let handshake = ["CM: ConnectRequest", "CM: ConnectReply"];
        assert!(handshake.iter().all(|message| count(&summaries, message) > 0), "{summaries:#?}");
        // A crowded machine makes for packets that really are sent twice.
        let mut packets = bed.decode("udp.dstport == 4791", &["_ws.col.Info", "infiniband.bth.psn"]);
        packets.sort();
        packets.dedup();
        for (packet, in_a_round) in ROUND {
            assert_eq!(count(&packets, packet), 3 * in_a_round, "{packet} in {packets:#?}");
        }
    }
    fs::remove_file(bed.network.sandbox.path("capture")).unwrap();
    bed.pingpong([""; 2], &format!("{JOINING} ibv_uc_pingpong -n 10 -s 100")).success();
    assert_eq!(count(&bed.summaries(), "UC Send Only"), 20);
}

#[test]
fn iwarp_shows_each_message_once_whichever_sides_capture() {
    let bed = Bed::new("iwarp");
    for captures in [[true, true], [true, false], [false, true]] {
        bed.capture_rping(captures);
        let summaries = bed.summaries();
        assert_eq!(
            [count(&summaries, "MPA Request"), count(&summaries, "MPA Reply")],
            [1, 1],
            "{summaries:#?}"
        );
        let opcodes = bed.decode("iwarp_rdma", &["iwarp_rdma.opcode"]).join(",");
        assert_eq!(opcodes.matches("0x03").count(), 12, "{opcodes}");
        assert_eq!(bed.decode("iwarp_rdma.rdmardsz == 5000", &["iwarp_rdma.opcode"]), ["0x01"; 3]);
    }
}

/// A script that runs perftest's server and client.
fn both(bed: &Bed, line: &str) -> String {
    let line = format!(
        "setpriv --pdeathsig KILL {line} -F -p {PORT} {}",
        if bed.link == "iwarp" { "-R" } else { "" }
    );
    format!("{line} & until ss -ltn | grep -q :{PORT}; do sleep 0.01; done; {line} 127.0.0.1 && wait $!")
}

#[test]
fn a_capture_of_children_that_are_killed_stays_readable() {
    for bed in LINKS.map(Bed::new) {
        let _cores = reserve_cores();
        // The children are in another directory, and die with their shell.
        let script = format!("bash -c 'echo $$; cd /; {}'", both(&bed, "ib_write_bw -D 100"));
        let mut run = Running::start(&mut bed.run(&bed.on_real_ports("--pcap capture"), &script));
        let shell = run.wait_for("\n").lines().next().and_then(|pid| pid.parse().ok()).unwrap();
        let size = || bed.network.sandbox.path("capture").metadata().unwrap().len();
        wait_until("the capture grows", || run.has_ended() || size() > 1 << 20);
        rustix::process::kill_process(rustix::process::Pid::from_raw(shell).unwrap(), Signal::KILL).unwrap();
        run.finish();
        wait_until("the children are gone", || {
            bed.host().configure("ss -tn state established").lines().count() < 2
        });
        assert!(count(&bed.summaries(), "Write") > 10, "{}", bed.link);
    }
}

#[test]
fn a_full_disk_ends_the_capture_with_one_warning() {
    let (bed, _cores) = (Bed::new("local"), reserve_cores());
    let script = r#"
        mkdir small && mount -t tmpfs -o size=200k tmpfs small
        "$GHOSTNIC" run --pcap small/capture -- bash -c "$BOTH; $BOTH" && cp small/capture ."#;
    let mut command = bed.host().command("unshare");
    let run = finish(
        command.args(["--mount", "bash", "-c", script]).env("BOTH", both(&bed, "ib_send_bw -b -n 20")),
    );
    assert_eq!(run.stderr.matches("No space left on device").count(), 1, "{run}");
    assert_eq!(run.success().matches("#bytes").count(), 4);
    assert!(count(&bed.summaries(), "RC Send") > 10);

    let run = finish(&mut bed.run("--pcap /dev/full", "ibv_devinfo"));
    assert_eq!(run.stderr.lines().count(), 1, "{run}");
    run.success();
}

/// A write past the limit would kill the program with SIGXFSZ.
#[test]
fn a_limit_on_the_size_of_files_ends_the_capture_with_one_warning() {
    // The local link's own shared memory is larger than any such limit.
    let (bed, _cores) = (Bed::new("roce"), reserve_cores());
    let script = format!("bash -c 'ulimit -f 2048; {}'", both(&bed, "ib_send_bw -b -n 40"));
    let run = finish(&mut bed.run("--pcap capture", &script));
    assert_eq!(run.stderr.matches("File too large").count(), 1, "{run}");
    assert_eq!(run.success().matches("#bytes").count(), 2);
    assert!(count(&bed.summaries(), "RC Send") > 10);
}
