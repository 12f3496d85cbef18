//! Debian's programs, unmodified, between two network namespaces.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::common::meetings::{CM_PORT, multicast, perftest, pingpong, rping, transfers};
use crate::common::network::Network;
use crate::common::{Running, finish, program, reserve_cores, wait_until};
use crate::{LINK, MESSAGE, drop_packets, dropped};

#[test]
fn pingpongs() {
    for network in [Network::loopback(LINK), Network::veth(LINK)] {
        for program in ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong"] {
            for options in ["", "-e"] {
                pingpong(network.hosts(), &format!("{program} {options}"));
            }
        }
    }
}

#[test]
fn pingpongs_over_ipv6() {
    let network = Network::veth(LINK);
    // The second is link-local, which cannot be used until the kernel has found it to be unique.
    for host in network.hosts() {
        wait_until("the addresses are settled", || host.configure("ip address show tentative").is_empty());
    }
    for line in ["ibv_rc_pingpong -g 1 -e", "ibv_ud_pingpong -g 1 -e", "ibv_rc_pingpong -g 2 -e"] {
        pingpong(network.hosts(), line);
    }
}

#[test]
fn perftest_in_each_mode() {
    let network = Network::veth(LINK);
    for operation in ["send", "write", "read", "atomic"] {
        for variant in ["lat", "bw", "bw -b", "bw -q 4", "bw -R"] {
            perftest(network.hosts(), 200, &format!("ib_{operation}_{variant}"));
        }
    }
    for line in ["ib_send_bw -c UC", "ib_write_bw -c UC", "ib_send_bw -c UD", "ib_send_lat -c UD -R"] {
        perftest(network.hosts(), 200, &format!("{line} -s 1024"));
    }
}

#[test]
fn librdmacm_connects_looks_up_and_joins() {
    for network in [Network::loopback(LINK), Network::veth(LINK)] {
        let hosts @ [server, _] = network.hosts();
        for address in [server.address, server.ipv6_address] {
            rping(hosts, address, "-S 60000");
            transfers(hosts, address, "ucmatose -p 7174 -c 20");
            transfers(hosts, address, "udaddy");
        }
        multicast(hosts, "239.1.1.1");
        multicast(hosts, "ff15::7");
    }
}

#[test]
fn each_lost_message_of_the_connection_manager_is_repeated() {
    // Each waits 5 s for its timer, so they run side by side.
    std::thread::scope(|scope| {
        let messages = ["0x10", "0x13", "0x14", "0x15"].map(|attribute| (attribute, "ucmatose -p 7174"));
        for (attribute, line) in messages.into_iter().chain([("0x17", "udaddy"), ("0x18", "udaddy")]) {
            scope.spawn(move || {
                let network = Network::veth(LINK);
                let hosts = network.hosts();
                for host in hosts {
                    drop_packets(host, &format!("{MESSAGE} {attribute} numgen inc mod 1000 == 0"));
                }
                transfers(hosts, hosts[0].address, line);
                assert_eq!(hosts.map(dropped).concat().iter().sum::<u32>(), 1, "{attribute}");
            });
        }
    });
}

#[test]
fn a_peer_on_another_host_hears_of_a_programs_end() {
    let network = Network::veth(LINK);
    let [server, client] = network.hosts();
    for signal in [Signal::INT, Signal::SEGV] {
        let mut serving = Running::start(&mut server.run("stdbuf -oL rping -s -d"));
        wait_until("the server listens", || server.is_listening(CM_PORT));
        let calling = Running::start(&mut client.run_with("", &format!("rping -c -a {}", server.address)));
        serving.wait_for("RDMA_CM_EVENT_ESTABLISHED");
        calling.signal(signal);
        serving.wait_for("RDMA_CM_EVENT_DISCONNECTED");
        serving.finish();
    }
}

#[test]
fn ucx_perftest() {
    const PORT: u16 = 13337;
    let network = Network::veth(LINK);
    let [server, client] = network.hosts();
    for (transports, test) in [
        ("rc_verbs,ud_verbs", "tag_lat"),
        ("rc_verbs,ud_verbs", "tag_bw -s 1000000"),
        ("rc_verbs,ud_verbs", "ucp_put_bw -s 100000"),
        ("rc_verbs,ud_verbs", "ucp_get -s 100000"),
        ("rc_verbs,ud_verbs", "ucp_fadd"),
        ("ud_verbs", "tag_bw -s 100000"),
    ] {
        let line = format!("env UCX_TLS={transports} ucx_perftest");
        let client_line = format!("{line} {} -t {test} -n 100 -w 10 -f -v", server.address);
        let [_, report] = server.serve(&mut server.run(&line), PORT, &mut client.run(&client_line));
        let last_row = report.lines().last().and_then(|row| row.trim().split_once(','));
        assert_eq!(last_row.map(|(iterations, _)| iterations), Some("100"), "{test}:\n{report}");
        assert!(!report.contains("UCX  ERROR"), "{test}:\n{report}");
    }
}

#[test]
fn four_mpi_ranks_on_two_hosts() {
    let network = Network::veth(LINK);
    let (sandbox, [first, second]) = (&network.sandbox, network.hosts());
    let mut mpicc = Command::new("mpicc");
    finish(mpicc.args(["-O2", "-o"]).arg(sandbox.path("program")).arg(program("mpi_check.c"))).success();
    // In place of ssh. Open MPI tells hosts apart by their names.
    let agent = format!(
        r#"shift; exec nsenter --net --target {} unshare --uts "$GHOSTNIC" run --fabric ./second-fabric \
           --require-traffic -- sh -c "hostname second; $*""#,
        second.pid()
    );
    fs::write(sandbox.path("agent"), agent).unwrap();

    let _cores = reserve_cores();
    let line = format!(
        "mpirun --allow-run-as-root --host {}:2,{}:2 --bind-to none --mca mpi_yield_when_idle 1 \
         --mca plm_rsh_agent 'sh agent' --leave-session-attached --mca pml ucx --mca osc ucx --mca btl self \
         -x UCX_TLS=rc_verbs,ud_verbs,self ./program",
        first.address, second.address
    );
    let finished = finish(first.run(&line).env("TMPDIR", sandbox.path("")));
    assert_eq!(finished.stderr, "", "{finished}");
    let parts = ["point to point", "collectives", "one-sided"];
    assert_eq!(finished.success(), parts.map(|part| format!("ok {part} on 4 ranks\n")).concat());
    let counters = second.configure("ip -statistics -oneline link show eth0");
    let received =
        counters.split("mcast").nth(1).unwrap().split_whitespace().find_map(|word| word.parse().ok());
    assert!(received > Some(1_000_000_u64), "{counters}");
}
