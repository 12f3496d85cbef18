//! rsockets, under Debian's programs and C cases.

mod common;

use std::fs;
use std::net::{Ipv4Addr, UdpSocket};

use common::{Sandbox, finish, reserve_cores};

const OPTIONS: &[&str] = &["--isolated", "--require-traffic"];

fn run_cases(source: &str) {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(source, &["-O1", "-pthread", "-lrdmacm"]);
    let cases = finish(&mut sandbox.command(&program)).success();
    assert!(!cases.is_empty());
    for case in cases.lines() {
        finish(sandbox.ghostnic(&["run"]).args(OPTIONS).arg("--").arg(&program).arg(case)).success();
    }
}

#[test]
fn cases_of_moving_data() {
    run_cases("rsocket_data.c");
}

#[test]
fn cases_of_a_sockets_life() {
    run_cases("rsocket_life.c");
}

/// Runs a server, which prints its heading once it listens, and a client. Both print a row if all went well.
fn run_stream_test(prelude: &str, command: &str) {
    let _cores = reserve_cores();
    let script = format!(
        "set -e; {prelude}
         exec 3< <(exec stdbuf -oL {command} -b 127.0.0.1)
         read -r <&3
         {command} -s 127.0.0.1
         cat <&3
         wait $!"
    );
    let output = finish(&mut Sandbox::new().bash(OPTIONS, &script)).success();
    assert_eq!(output.lines().filter(|line| line.starts_with("custom")).count(), 2, "{output}");
}

#[test]
fn rstream_verifies_its_data() {
    for mode in ["b", "n", "a"] {
        for shape in ["-S 1 -C 1000 -I 2", "-S 4099 -C 10 -I 10", "-S 3000000 -C 2 -I 2"] {
            run_stream_test("", &format!("rstream -T v -T {mode} {shape}"));
        }
    }
    run_stream_test("", "rstream -T v -T r -T b -B 3000 -k 5 -S 100000 -C 2 -I 2");
}

#[test]
fn riostream_verifies_its_data() {
    for mode in ["b", "n", "a"] {
        for size in [64, 1_000_000] {
            run_stream_test("", &format!("riostream -T v -T {mode} -S {size} -C 1 -I 10"));
        }
    }
}

#[test]
fn librspreload_turns_a_programs_sockets_into_rsockets() {
    let prelude = r#"LD_PRELOAD+=" $(echo /usr/lib/*/rsocket/librspreload.so)""#;
    for mode in ["b", "a"] {
        run_stream_test(prelude, &format!("rstream -T s -T v -T {mode} -S 100000 -C 4 -I 4"));
    }
}

#[test]
fn rcopy_copies_a_file() {
    let sandbox = Sandbox::new();
    let mut contents = vec![0; 5_000_017];
    fastrand::Rng::with_seed(1).fill(&mut contents);
    fs::write(sandbox.path("original"), &contents).unwrap();
    let script = "set -e
        exec 3< <(exec rcopy)
        trap 'kill $!' EXIT
        read -rN1 <&3
        rcopy original 127.0.0.1:copy";
    finish(&mut sandbox.bash(OPTIONS, script)).success();
    assert!(fs::read(sandbox.path("copy")).unwrap() == contents);
}

#[test]
fn udpong_gets_its_echoes() {
    let _cores = reserve_cores();
    for mode in ["b", "n", "a"] {
        // Below the ports that the kernel hands out, so that nothing takes ours meanwhile.
        let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).take(100);
        let port = ports.find(|&port| UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).unwrap();
        let script = format!(
            "set -e
             udpong -b 127.0.0.1 -p {port} -T {mode} &
             trap 'kill $!' EXIT
             until grep -q ' 0100007F:{port:04X} ' /proc/net/udp; do kill -0 $!; sleep 0.01; done
             udpong -s 127.0.0.1 -p {port} -T {mode} -T e -S 1000 -C 100"
        );
        let output = finish(&mut Sandbox::new().bash(OPTIONS, &script)).success();
        assert!(output.lines().any(|line| line.starts_with("custom")), "{output}");
    }
}
