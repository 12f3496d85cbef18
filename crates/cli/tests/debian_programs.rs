//! Debian's own RDMA programs, unmodified, as root and as an ordinary user.

mod common;

use common::pair::run_pair;
use common::{Sandbox, finish};

/// Runs a server and a client of `command_line`, each of which must cause traffic.
fn pair(sandbox: &Sandbox, tiers: Option<&str>, command_line: &str) -> [String; 2] {
    run_pair(|| {
        let mut command = sandbox.ghostnic(&["run", "--require-traffic", "--"]);
        command.args(command_line.split_whitespace()).envs(tiers.map(|tiers| ("GHOSTNIC_TIERS", tiers)));
        command
    })
}

#[test]
fn ibv_devices_and_ibv_devinfo_describe_one_active_port() {
    for sandbox in Sandbox::for_each_user() {
        let devices = finish(&mut sandbox.ghostnic(&["run", "--", "ibv_devices"])).success();
        let rows: Vec<_> = devices.lines().skip(2).flat_map(str::split_whitespace).collect();
        let ["ghost0", guid] = rows[..] else { panic!("{devices}") };

        let info = finish(&mut sandbox.ghostnic(&["run", "--", "ibv_devinfo", "-v"])).success();
        let field =
            |name: &str| info.lines().find_map(|line| line.trim().strip_prefix(name)).expect(name).trim();
        assert_eq!(field("hca_id:"), "ghost0");
        assert_eq!(field("node_guid:").replace(':', ""), guid);
        assert_eq!(field("phys_port_cnt:"), "1");
        assert_eq!(field("state:"), "PORT_ACTIVE (4)");
        assert_eq!(field("link_layer:"), "InfiniBand");
        assert_eq!(field("max_qp_wr:"), "32768");
        assert_eq!(field("max_sge:"), "30");
        assert_eq!(field("max_srq:"), "65536");
        assert_eq!(field("max_mw:"), "1048576");
        assert_eq!(field("max_mcast_grp:"), "8192");
        assert_eq!(field("hca_core_clock:"), "1000000kHZ");
        for flag in ["XRC", "SRQ_RESIZE", "MEM_WINDOW_TYPE_2B", "AUTO_PATH_MIG", "ODP_SUPPORT_IMPLICIT"] {
            assert!(info.lines().any(|line| line.trim() == flag), "{flag}: {info}");
        }
        assert!(field("GID[  0]:").starts_with("fe80:"), "{info}");
    }
}

fn pingpong(program: &str) {
    for sandbox in Sandbox::for_each_user() {
        for options in ["", "-e", "-g 0", "-e -g 0"] {
            for output in pair(&sandbox, None, &format!("{program} -c -n 200 {options}")) {
                assert!(output.contains("200 iters in"), "{program} {options}: {output}");
                // This is all that a failed `-c` does.
                assert!(!output.contains("invalid data"), "{program} {options}: {output}");
                assert_eq!(
                    output.contains("GID fe80:"),
                    options.contains("-g"),
                    "{program} {options}: {output}"
                );
            }
        }
    }
}

#[test]
fn ibv_rc_pingpong() {
    pingpong("ibv_rc_pingpong");
}

#[test]
fn ibv_rc_pingpong_with_timestamps_and_builders() {
    let sandbox = Sandbox::unprivileged();
    // With both `-t` and `-e` it gives up at an event whose completion it has already polled, which the verbs allow.
    for options in ["-t", "-N", "-t -N", "-N -e"] {
        for output in pair(&sandbox, None, &format!("ibv_rc_pingpong -c -n 200 {options}")) {
            assert!(
                output.contains("200 iters in") && !output.contains("invalid data"),
                "{options}: {output}"
            );
            let shortest =
                output.lines().find_map(|line| line.strip_prefix("Min receive completion clock cycles = "));
            assert_eq!(
                shortest.is_some_and(|cycles| cycles != "0"),
                options.contains("-t"),
                "{options}: {output}"
            );
        }
    }
}

/// Runs a pingpong with checks of its data, once for each set of options.
fn checked_pingpongs(program: &str, variants: &[&str]) {
    let sandbox = Sandbox::unprivileged();
    for options in variants {
        for output in pair(&sandbox, None, &format!("{program} -c -n 200 {options}")) {
            assert!(
                output.contains("200 iters in") && !output.contains("invalid data"),
                "{options}: {output}"
            );
        }
    }
}

#[test]
fn ibv_rc_pingpong_with_paging_and_device_memory() {
    checked_pingpongs("ibv_rc_pingpong", &["-o", "-o -P", "-o -O", "-o -s 100000", "-j"]);
}

#[test]
fn ibv_srq_pingpong() {
    checked_pingpongs("ibv_srq_pingpong", &["", "-e -g 0", "-o"]);
}

#[test]
fn ibv_xsrq_pingpong() {
    let sandbox = Sandbox::unprivileged();
    for options in ["", "-e -g 0", "-o", "-s 100000"] {
        for output in pair(&sandbox, None, &format!("ibv_xsrq_pingpong -n 200 {options}")) {
            assert!(output.ends_with("success\n"), "{options}: {output}");
        }
    }
}

#[test]
fn ibv_uc_pingpong() {
    pingpong("ibv_uc_pingpong");
}

#[test]
fn ibv_ud_pingpong() {
    pingpong("ibv_ud_pingpong");
}

/// Runs one of perftest's programs, and checks that its client has a row of results for each size.
fn perftest(sandbox: &Sandbox, tiers: Option<&str>, program: &str, options: &str) {
    // More than the send queue holds, but no more than the 512 receives that perftest posts ahead:
    // on UC and UD a message that finds none is dropped, and the server would wait for ever.
    let all_sizes = options.contains("-a");
    let iterations = if all_sizes { 5 } else { 500 };
    let [_, report] = pair(sandbox, tiers, &format!("{program} -F -n {iterations} {options}"));
    let context = format!("{program} {options} on {tiers:?}:\n{report}");

    let numbers = |line: &str| line.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>().ok();
    let rows: Vec<_> = report.lines().filter_map(numbers).filter(|row| !row.is_empty()).collect();
    let sizes: Vec<_> = rows.iter().map(|row| row[0] as u32).collect();
    let datagrams = options.contains("UD");
    let expected = match program {
        _ if all_sizes => (1..=if datagrams { 12 } else { 23 }).map(|power| 1 << power).collect(),
        "ib_atomic_lat" | "ib_atomic_bw" => vec![8],
        _ if program.ends_with("_lat") => vec![2],
        _ => vec![if datagrams { 4096 } else { 65536 }],
    };
    assert_eq!(sizes, expected, "{context}");

    let queue_pairs = if options.contains("-q 16") { 16 } else { 1 };
    for row in rows {
        assert_eq!(row[1], f64::from(iterations * queue_pairs), "{context}");
        // The typical latency, or the message rate.
        assert!(row[4].is_finite() && row[4] > 0.0, "{context}");
    }
}

fn perftest_as_each_user(program: &str, variants: &[&str]) {
    for sandbox in Sandbox::for_each_user() {
        for options in variants {
            perftest(&sandbox, None, program, options);
        }
    }
}

#[test]
fn ib_send_lat() {
    perftest_as_each_user("ib_send_lat", &["", "-a", "-c UC", "-c UD"]);
}

#[test]
fn ib_write_lat() {
    perftest_as_each_user("ib_write_lat", &["", "-a", "-c UC"]);
}

#[test]
fn ib_read_lat() {
    perftest_as_each_user("ib_read_lat", &["", "-a"]);
}

#[test]
fn ib_atomic_lat() {
    perftest_as_each_user("ib_atomic_lat", &["", "-A CMP_AND_SWAP"]);
}

#[test]
fn ib_send_bw() {
    perftest_as_each_user("ib_send_bw", &["", "-a", "-b", "-q 16", "-c UC", "-c UD"]);
}

#[test]
fn ib_write_bw() {
    perftest_as_each_user("ib_write_bw", &["", "-a", "-b", "-q 16", "-c UC"]);
}

#[test]
fn ib_read_bw() {
    perftest_as_each_user("ib_read_bw", &["", "-a", "-b", "-q 16"]);
}

#[test]
fn ib_atomic_bw() {
    perftest_as_each_user("ib_atomic_bw", &["", "-A CMP_AND_SWAP", "-b", "-q 16"]);
}

#[test]
fn perftest_runs_on_shared_queues_and_xrc() {
    // As ourselves: perftest leaves files of fixed names in `/tmp` for XRC, which no other user could open again.
    let sandbox = Sandbox::new();
    for options in ["--use-srq", "--use-srq -q 16", "--use-srq -c UD"] {
        perftest(&sandbox, None, "ib_send_bw", options);
    }
    perftest(&sandbox, None, "ib_send_lat", "--use-srq");
    for operation in ["send", "write", "read", "atomic"] {
        for measure in ["lat", "bw"] {
            perftest(&sandbox, None, &format!("ib_{operation}_{measure}"), "-c XRC");
        }
    }
}

#[test]
fn perftest_runs_on_each_tier() {
    let sandbox = Sandbox::unprivileged();
    for tiers in ["ring", "attach", "map"] {
        for operation in ["send", "write", "read", "atomic"] {
            for measure in ["lat", "bw"] {
                perftest(&sandbox, Some(tiers), &format!("ib_{operation}_{measure}"), "");
            }
        }
    }
}
