//! librdmacm, as the C programs in `programs/cm` and Debian's own programs see it.

mod common;

use std::net::Ipv4Addr;
use std::process::Command;

use common::pair::{free_port, is_listening};
use common::{Running, Sandbox, finish, reserve_cores, wait_until};
use ghostnic_host::fabric::{Fabric, PortSpace, Ports};

/// The one that udaddy insists on. Each test has a fabric of its own, and so its own ports.
const PORT: u16 = 7174;

fn cases_pass(name: &str) {
    let sandbox = Sandbox::unprivileged();
    let program =
        sandbox.compile(&format!("cm/{name}.c"), &["-O1", "-libverbs", "-lrdmacm", "-lpthread", "-ldl"]);
    let mut command = sandbox.ghostnic(&["run", "--isolated", "--require-traffic", "--"]);
    finish(command.arg(program).env("CASE_SECONDS", "60")).success();
}

#[test]
fn addresses_and_options() {
    cases_pass("addresses");
}

#[test]
fn handshakes() {
    cases_pass("handshakes");
}

#[test]
fn teardown_and_migration() {
    cases_pass("teardown");
}

#[test]
fn peers_in_other_processes() {
    cases_pass("processes");
}

#[test]
fn endpoints_and_datagrams() {
    cases_pass("endpoints");
}

fn with_traffic(sandbox: &Sandbox, command_line: &str) -> Command {
    let mut command = sandbox.ghostnic(&["run", "--require-traffic", "--"]);
    command.args(command_line.split_whitespace());
    command
}

/// Runs a server that listens at `PORT` and its client, and returns what the two printed.
#[track_caller]
fn pair(space: PortSpace, server: &str, client: &str) -> [String; 2] {
    let (_cores, sandbox) = (reserve_cores(), Sandbox::new());
    let mut server = Running::start(&mut with_traffic(&sandbox, server));
    // The fabric is asked, because the server would take a trial connection for its client.
    let member = Fabric::open(&sandbox.path("fabric")).unwrap().join(Fabric::FIRST_LID).unwrap();
    let ports = Ports::open(&member).unwrap();
    wait_until("the server listens", || {
        let holder = ports.holder(&member, space, (Ipv4Addr::LOCALHOST, PORT).into()).unwrap();
        server.has_ended() || holder.is_some_and(|(_, listens)| listens)
    });
    let client = finish(&mut with_traffic(&sandbox, client)).success();
    [server.finish().success(), client]
}

#[test]
fn rping_validates_its_data() {
    for (options, address) in [("", "127.0.0.1"), ("-S 60000", "::1"), ("-q", "127.0.0.1")] {
        let common = format!("rping -V -C 10 -p {PORT} {options}");
        let [_, client] =
            pair(PortSpace::Tcp, &format!("{common} -s -a ::"), &format!("{common} -c -v -a {address}"));
        assert_eq!(client.matches("ping data: rdma-ping-").count(), 10, "rping {options}");
    }
}

#[test]
fn ucmatose_and_udaddy_finish_their_transfers() {
    for (space, program) in
        [(PortSpace::Tcp, "ucmatose"), (PortSpace::Tcp, "ucmatose -m -c 50"), (PortSpace::Udp, "udaddy")]
    {
        let server = if space == PortSpace::Udp { program.into() } else { format!("{program} -p {PORT}") };
        for output in pair(space, &server, &format!("{server} -s 127.0.0.1")) {
            assert!(output.contains("data transfers complete"), "{program}: {output}");
            assert!(output.ends_with("return status 0\n"), "{program}: {output}");
        }
    }
}

#[test]
fn mckey_multicasts() {
    let (_cores, sandbox) = (reserve_cores(), Sandbox::unprivileged());
    let mut receiver =
        Running::start(&mut with_traffic(&sandbox, "stdbuf -oL mckey -m 239.1.1.1 -b 127.0.0.1"));
    receiver.wait_for("receiving data transfers");
    let sender = finish(&mut with_traffic(&sandbox, "mckey -m 239.1.1.1 -s")).success();
    for output in [receiver.finish().success(), sender] {
        assert!(
            output.contains("data transfers complete") && output.ends_with("return status 0\n"),
            "{output}"
        );
    }
}

#[test]
fn rdma_server_answers_rdma_client() {
    for output in pair(PortSpace::Tcp, &format!("rdma_server -p {PORT}"), &format!("rdma_client -p {PORT}")) {
        assert!(output.ends_with(": end 0\n"), "{output}");
    }
}

#[test]
fn perftest_connects_through_librdmacm() {
    let programs = [
        "ib_send_bw",
        "ib_send_lat -c UD",
        "ib_write_bw -q 4",
        "ib_write_lat",
        "ib_read_bw",
        "ib_atomic_lat",
    ];
    for program in programs {
        let server = format!("{program} -R -F -n 100 -p {PORT}");
        let [_, report] = pair(PortSpace::Tcp, &server, &format!("{server} 127.0.0.1"));
        let iterations = if program.contains("-q 4") { "400" } else { "100" };
        assert!(
            report.lines().any(|line| line.split_whitespace().nth(1) == Some(iterations)),
            "{program}: {report}"
        );
    }
}

#[test]
fn fio_moves_all_its_data() {
    let common =
        format!("fio --name=job --ioengine=rdma --port={PORT} --bs=64k --size=8m --output-format=terse");
    for verb in ["write", "read", "send"] {
        let server = format!("{common} --rw=read --iodepth=128");
        let [_, report] =
            pair(PortSpace::Tcp, &server, &format!("{common} --rw=write --hostname=127.0.0.1 --verb={verb}"));
        let fields: Vec<_> = report.lines().last().unwrap().split(';').collect();
        // The job's error, and the KiB that it wrote.
        assert_eq!((fields[4], fields[46]), ("0", "8192"), "{verb}: {report}");
    }
}

#[test]
fn qperf_connects_through_librdmacm() {
    let (_cores, sandbox, port) = (reserve_cores(), Sandbox::unprivileged(), free_port());
    let mut server = Running::start(&mut with_traffic(&sandbox, &format!("qperf -lp {port}")));
    wait_until("the server listens", || server.has_ended() || is_listening(port));
    let client = format!("qperf -lp {port} 127.0.0.1 -cm1 -t 1 rc_lat rc_rdma_read_bw quit");
    let report = finish(&mut with_traffic(&sandbox, &client)).success();
    server.finish().success();
    let figures: Vec<f64> =
        report.split('=').skip(1).flat_map(|rest| rest.split_whitespace().next()?.parse().ok()).collect();
    assert!(figures.len() == 2 && figures.iter().all(|&figure| figure > 0.0), "{report}");
}
