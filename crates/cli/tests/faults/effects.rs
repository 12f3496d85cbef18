//! What each fault does to a program. A crowded machine only adds time, so no check depends on being quick.

use std::collections::HashSet;

use crate::common::{Running, Sandbox, finish};
use crate::{Bed, LINKS, figure};

const RETRY_EXCEEDED: &str = "transport retry counter exceeded";
const SEQUENCE_NAKS: &str = "infiniband.aeth.syndrome == 0x60";

#[test]
fn dropped_packets_are_sent_again_until_the_retries_are_spent() {
    let bed = Bed::new("roce");
    let lossy = "--fault drop:rate=5% --seed 1 --pcap capture";
    bed.rping(["--fault drop:rate=5% --seed 2", lossy], "-C 10 -S 60000").success_despite_loss(10);
    assert!(!bed.decode(SEQUENCE_NAKS, &["frame.number"]).is_empty());
    bed.pingpong(["", "--fault drop:rate=100%"], "ibv_rc_pingpong").failure(RETRY_EXCEEDED);
    bed.pingpong(["", "--fault drop:rate=100%,peer=127.0.0.1"], "ibv_rc_pingpong").failure(RETRY_EXCEEDED);
    bed.pingpong(["", "--fault drop:rate=100%,peer=192.0.2.7"], "ibv_rc_pingpong -n 10").success();
}

#[test]
fn a_duplicate_is_a_second_datagram_but_no_second_reliable_message() {
    let (bed, twice) = (Bed::new("roce"), "--fault duplicate:rate=100%");
    bed.meet(["", twice], "udaddy -C 20", "udaddy -C 10 -s 127.0.0.1").success();
    bed.rping([twice; 2], "-C 10").success();
}

#[test]
fn reordered_packets_are_asked_for_again() {
    let bed = Bed::new("roce");
    bed.rping(["--fault reorder:rate=20% --seed 1", "--pcap capture"], "-C 10 -S 60000").success();
    assert!(!bed.decode(SEQUENCE_NAKS, &["frame.number"]).is_empty());
}

#[test]
fn a_corrupt_packet_is_lost_on_roce_and_ends_the_connection_on_iwarp() {
    let bed = Bed::new("roce");
    bed.rping(["--fault corrupt:rate=5% --seed 1"; 2], "-C 10 -S 60000").success_despite_loss(10);
    bed.pingpong(["", "--fault corrupt:rate=100%"], "ibv_rc_pingpong").failure(RETRY_EXCEEDED);

    let bed = Bed::new("iwarp");
    let client = bed.rping(["", "--fault corrupt:rate=10% --seed 1 --pcap capture"], "-C 1000").client;
    assert!(client.stdout.matches("ping data").count() < 1000, "{client}");
    let terminate = ["iwarp_rdma.term_layer", "iwarp_rdma.term_errcode_llp"];
    assert_eq!(bed.decode("iwarp_rdma.opcode == 7", &terminate), ["0x02 0x02"]);
}

#[test]
fn the_same_seed_drops_the_same_packets() {
    let bed = Bed::new("roce");
    let survivors = |seed: &str| {
        let options = format!("--fault drop:rate=50% --pcap capture {seed}");
        let client = bed.perftest(["", &options], "ib_write_bw -c UC -s 8 -n 64").client;
        let sequence: Vec<u32> =
            bed.decode("", &["infiniband.bth.psn"]).iter().map(|psn| psn.parse().unwrap()).collect();
        assert!((10..54).contains(&sequence.len()), "{sequence:?} from {client}");
        (
            sequence.iter().map(|psn| psn.wrapping_sub(sequence[0]) & 0xff_ffff).collect::<Vec<_>>(),
            client.stderr,
        )
    };
    let (first, said) = survivors("");
    let seed = said.split_once("repeat with ").and_then(|(_, rest)| rest.split_once(" or")).expect(&said).0;
    assert_eq!(survivors(seed).0, first);
    assert_ne!(survivors("--seed 1000000000").0, first);
}

#[test]
fn a_delay_is_paid_once_each_way() {
    for bed in LINKS.map(Bed::new) {
        let least_microseconds = |options, line| figure(&bed.perftest(options, line).success(), 2);
        let delay = "--fault delay:time=2ms,peer=127.0.0.1";
        // perftest converts by a clock rate that it has estimated.
        assert!(least_microseconds([delay; 2], "ib_send_lat -n 10") > 1900.0, "{}", bed.link);
        assert!(least_microseconds(["", delay], "ib_read_lat -n 10") > 3800.0, "{}", bed.link);
        bed.rping(["--fault delay:time=1h,peer=192.0.2.7"; 2], "-C 3").success();
    }
}

#[test]
fn a_delay_past_all_retries_breaks_the_connection_to_that_peer_alone() {
    let bed = Bed::new("local");
    let to_second = "--devices 2 --fault delay:time=1h,peer=2";
    let meet = |server_device| {
        let line = |device| format!("ibv_rc_pingpong -p {} -e -n 10 -d {device}", crate::PORT);
        bed.meet(["--devices 2", to_second], &line(server_device), &format!("{} 127.0.0.1", line("ghost0")))
    };
    meet("ghost0").success();
    meet("ghost1").failure(RETRY_EXCEEDED);
}

#[test]
fn a_limit_holds_all_queue_pairs_together_to_its_rate() {
    for bed in LINKS.map(Bed::new) {
        for line in ["ib_write_bw -q 2", "ib_read_bw"] {
            let options = ["", "--fault limit:rate=40mbit,peer=127.0.0.1"];
            let gigabits =
                figure(&bed.perftest(options, &format!("{line} -n 12 --report_gbits")).success(), 3);
            assert!(gigabits < 0.042, "{line} on {}: {gigabits}", bed.link);
        }
        bed.rping(["--fault limit:rate=1bit,peer=192.0.2.7"; 2], "-C 3").success();
    }
}

/// Starts `ibv_asyncwatch` with faults whose times count from its opening of the device.
fn watch(bed: &Bed, faults: &str) -> Running {
    Running::start(
        &mut bed.host().bash(&format!(r#"eval "$("$GHOSTNIC" env {faults})"; exec ibv_asyncwatch"#)),
    )
}

fn events(output: &str) -> Vec<&str> {
    output.split_whitespace().filter(|word| word.starts_with("IBV_EVENT")).collect()
}

#[test]
fn a_port_goes_down_and_comes_back() {
    let beds = LINKS.map(Bed::new);
    let watchers = beds.each_ref().map(|bed| watch(bed, "--fault port-down:after=2s,for=1ms"));
    let both_views = "sh -c 'ibv_devinfo; cat /sys/class/infiniband/ghost0/ports/1/state'";
    for (bed, mut watcher) in beds.iter().zip(watchers) {
        assert_eq!(events(&watcher.wait_for("PORT_ACTIVE")), ["IBV_EVENT_PORT_ERR", "IBV_EVENT_PORT_ACTIVE"]);
        let description = finish(&mut bed.run("--fault port-down", both_views)).success();
        assert!(description.contains("PORT_DOWN") && description.contains("1: DOWN"), "{description}");
    }
    for bed in &beds[..2] {
        for options in [["", "--fault port-down"], ["--fault port-down", ""]] {
            bed.pingpong(options, "ibv_rc_pingpong").failure(RETRY_EXCEEDED);
        }
    }
}

#[test]
fn the_nth_request_fails_with_its_status() {
    for bed in LINKS.map(Bed::new) {
        // Each round has two sends of the client's.
        let client = bed.rping(["", "--fault fail-wr:nth=7,status=remote-access"], "-C 10").client;
        assert_eq!(client.stdout.matches("ping data").count(), 3, "{client}");
        assert!(client.stderr.contains("cq completion failed status 10"), "{client}");
    }
}

#[test]
fn the_nth_call_fails_with_its_error() {
    for bed in LINKS.map(Bed::new) {
        let client = bed.rping(["", "--fault fail-call:name=ibv_reg_mr,nth=3,errno=ENOMEM"], "-C 1").client;
        assert!(client.stderr.contains("rdma_buf reg_mr failed"), "{client}");
        assert_eq!(client.status.code(), Some(libc::ENOMEM), "{client}");
    }
}

#[test]
fn every_call_that_is_offered_can_fail() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("every_call.c", &["-libverbs", "-lrdmacm"]);
    let run = |name: &str| {
        let fault = format!("fail-call:name={name},errno=ENOSYS");
        finish(sandbox.ghostnic(&["run", "--fault", &fault, "--"]).arg(&program))
    };
    let refusal = run("?").stderr;
    let names: HashSet<_> = refusal.split_once("use one of ").expect(&refusal).1.trim().split(", ").collect();
    assert!(names.contains("ibv_reg_mr") && names.contains("rdma_connect"), "{refusal}");
    for name in names {
        assert_eq!(run(name).stdout, format!("{name}: Function not implemented\n"));
    }
}

#[test]
fn a_failed_device_says_so_and_takes_no_more_work() {
    let beds = LINKS.map(Bed::new);
    let watchers = beds.each_ref().map(|bed| watch(bed, "--fault fail-device:after=2s"));
    for (bed, mut watcher) in beds.iter().zip(watchers) {
        assert_eq!(events(&watcher.wait_for("PORT_ERR")), ["IBV_EVENT_DEVICE_FATAL", "IBV_EVENT_PORT_ERR"]);
        let describe = |device| finish(&mut bed.run("--devices 2 --fault fail-device:device=ghost1", device));
        describe("ibv_devinfo -d ghost0").success();
        assert!(describe("ibv_devinfo -d ghost1").stderr.contains("Failed to open device"));
    }
    let endless = "ibv_rc_pingpong -n 1000000000";
    beds[0].pingpong(["", "--fault fail-device:after=3s"], endless).failure("Work Request Flushed Error");
}
