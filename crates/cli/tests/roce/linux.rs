//! Against Linux's own Soft-RoCE, in both roles. A boot is slow, so there is one.

use crate::common::meetings::{multicast, perftest, pingpong, rping, transfers};
use crate::common::network::{Host, Network};
use crate::{LINK, MESSAGE, drop_packets, dropped};

/// What must come through whatever is lost.
fn reliable_programs(hosts: [Host<'_>; 2]) {
    pingpong(hosts, "ibv_rc_pingpong");
    // perftest takes its number of reads from the peer's device, which may allow more than its own.
    for line in
        ["ib_send_bw -s 5001", "ib_write_bw -s 5001", "ib_read_bw -s 5001 -o 16", "ib_atomic_bw -o 16"]
    {
        // The emulated kernel can be slow to answer.
        perftest(hosts, 200, &format!("{line} -u 16"));
    }
    rping(hosts, hosts[0].address, "-S 5001");
}

#[test]
fn soft_roce_is_a_peer() {
    let network = Network::with_linux(LINK);
    crate::corners::agree_with_linux(&network);
    for hosts @ [server, client] in network.both_ways() {
        reliable_programs(hosts);
        pingpong(hosts, "ibv_uc_pingpong");
        pingpong(hosts, "ibv_ud_pingpong");
        rping(hosts, server.ipv6_address, "");
        transfers(hosts, server.address, "udaddy");
        multicast(hosts, "239.1.1.1");
        // Linux answers for a port that nobody has, and so does any process that has the device open.
        let mut other = server.run_with("", "rping -s -C 1 -p 7000");
        let line = format!("rping -c -C 1 -a {} -p", server.address);
        let script = format!("bash -c '{line} 7001 2>&1; {line} 7000'");
        let [_, output] = server.serve(&mut other, 7000, &mut client.run(&script));
        assert!(output.contains("RDMA_CM_EVENT_REJECTED, error 8"), "{output}");
    }

    let hosts @ [ours, _] = network.hosts();
    ours.configure("ip link set tap0 gso_max_segs 1");
    for host in hosts {
        drop_packets(host, "numgen random mod 100 < 2");
        // rping's client exits as it disconnects, so nothing would repeat that message, and its server would wait for ever.
        host.configure(&format!("nft 'insert rule inet loss in udp dport 4791 {MESSAGE} 0x15 accept'"));
    }
    network.both_ways().into_iter().for_each(reliable_programs);
    let counts = hosts.map(dropped).concat();
    assert!(counts.iter().all(|&count| count > 20), "{counts:?}");
}
