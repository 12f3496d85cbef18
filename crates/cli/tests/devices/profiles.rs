//! `--profile`.

use std::fs;

use crate::common::pair::run_pair;
use crate::common::{Sandbox, finish};
use crate::{compile, fields};

/// Each key, its value, and the name that `ibv_devinfo` gives it. No two values are alike.
const SMALL: [(&str, &str, &str); 22] = [
    ("max_qp", "9", "max_qp"),
    ("max_qp_wr", "40", "max_qp_wr"),
    ("max_sge", "4", "max_sge"),
    ("max_sge_rd", "2", "max_sge_rd"),
    ("max_qp_rd_atom", "3", "max_qp_rd_atom"),
    ("max_qp_init_rd_atom", "100", "max_qp_init_rd_atom"),
    ("max_msg_sz", "0x1400", "max_msg_sz"),
    ("max_cq", "10", "max_cq"),
    ("max_cqe", "300", "max_cqe"),
    ("num_comp_vectors", "20", "num_comp_vectors"),
    ("max_pd", "11", "max_pd"),
    ("max_mr", "12", "max_mr"),
    ("max_mr_size", "0xa000", "max_mr_size"),
    ("max_mw", "13", "max_mw"),
    ("max_dm_size", "640", "maximum available device memory"),
    ("max_ah", "14", "max_ah"),
    ("max_srq", "15", "max_srq"),
    ("max_srq_wr", "50", "max_srq_wr"),
    ("max_srq_sge", "32", "max_srq_sge"),
    ("max_mcast_grp", "6", "max_mcast_grp"),
    ("max_mcast_qp_attach", "5", "max_mcast_qp_attach"),
    ("active_mtu", "512", "active_mtu"),
];

#[test]
fn every_limit_is_reported_and_enforced() {
    let sandbox = Sandbox::new();
    let keys = SMALL.map(|(key, value, _)| format!("{key} = {value}\n")).concat();
    let profile = format!("[limits]\n{keys}max_inline_data = 48\nlocked_memory = \"64 KiB\"\n");
    fs::write(sandbox.path("small.toml"), profile).unwrap();
    let run = || sandbox.ghostnic(&["run", "--profile", "small.toml", "--"]);
    let devinfo = finish(run().args(["ibv_devinfo", "-v"])).success();
    for (_, value, name) in SMALL {
        assert_eq!(fields(&devinfo, name)[0].trim_end_matches("Bytes"), value, "{name}");
    }
    finish(run().arg(compile(&sandbox, "verbs", "limits")).env("CASE_SECONDS", "60")).success();
}

#[test]
fn a_feature_that_is_off_is_neither_advertised_nor_served() {
    let sandbox = Sandbox::new();
    let program = compile(&sandbox, "verbs", "features");
    let lacking = |setting: &str| {
        let mut command = sandbox.ghostnic(&["run", "--profile", &format!("{{ {setting} }}"), "--"]);
        let output = finish(command.arg(&program).env("CASE_SECONDS", "60")).success();
        output.lines().filter_map(|line| line.strip_prefix("lacks ")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(lacking(""), "");
    let features = "uc ud xrc atomics atomic_write immediate_data invalidation type_2_windows implicit_odp \
                    timestamps path_migration srq_resize";
    for feature in features.split(' ') {
        assert_eq!(lacking(&format!("features.{feature} = false")), feature);
    }
    for limit in ["max_srq", "max_dm_size", "max_ah"] {
        assert_eq!(lacking(&format!("limits.{limit} = 0")), limit);
    }
    assert_eq!(lacking("features.odp = false"), "odp implicit_odp");
    assert_eq!(lacking("limits.max_mw = 0"), "max_mw type_2_windows");
}

#[test]
fn every_view_of_the_port_agrees_on_path_migration() {
    let script = r"ibv_devinfo -v | grep port_cap_flags:; cat /sys/class/infiniband/ghost0/ports/1/cap_mask
        ibstat | grep 'Capability mask'; smpquery portinfo 1 | grep CapMask:; saquery PIR 1 | grep CapMask:";
    for (has_it, mask) in [(true, 0x4820), (false, 0x4800)] {
        let profile = format!("{{ features.path_migration = {has_it} }}");
        let output = finish(&mut Sandbox::new().bash(&["--profile", &profile], script)).success();
        let masks = output.lines().map(|line| u32::from_str_radix(line.split_once("0x").unwrap().1, 16));
        assert_eq!(masks.flatten().collect::<Vec<_>>(), [mask; 5], "{output}");
    }
}

#[test]
fn a_pingpong_runs_on_every_built_in_profile() {
    let sandbox = Sandbox::new();
    for name in ["default", "Minimal", "ConnectX_5", "soft-roce", "soft-iwarp"] {
        let command =
            || sandbox.ghostnic(&["run", "--profile", name, "--", "ibv_rc_pingpong", "-e", "-n", "50"]);
        assert!(run_pair(command).iter().all(|output| output.contains("50 iters")));
    }
}

/// The file is a pipe, which only the launcher can read.
#[test]
fn devinfo_gives_a_device_that_prints_the_same() {
    let sandbox = Sandbox::new();
    for name in ["default", "minimal", "connectx-5", "soft-roce", "soft-iwarp"] {
        let script = format!(
            r#""$GHOSTNIC" run --profile <("$GHOSTNIC" run --profile {name} -- ibv_devinfo -v) -- \
               sh -c 'cd / && "$GHOSTNIC" run -- ibv_devinfo -v'"#
        );
        let copy = finish(sandbox.command("bash").args(["-c", &script])).success();
        let mut original = sandbox.ghostnic(&["run", "--profile", name, "--", "ibv_devinfo", "-v"]);
        assert_eq!(copy, finish(&mut original).success());
    }
}

#[test]
fn an_inner_run_can_go_back_to_the_default() {
    let script = r#"eval "$("$GHOSTNIC" env --profile default)"; ibv_devinfo -v"#;
    let devinfo = finish(&mut Sandbox::new().bash(&["--profile", "minimal"], script)).success();
    assert_eq!(fields(&devinfo, "max_sge"), ["30"]);
}

#[test]
fn a_wrong_profile_is_refused_before_the_program_starts() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("typo.toml"), "[limits]\nmax_qps = 4\n").unwrap();
    for (profile, words) in [
        ("typo.toml", &["line 2", "'max_qps'", "'max_qp'"][..]),
        ("conectx5", &["'conectx5'", "'connectx-5'"]),
        ("/dev/zero", &["over 1 MiB"]),
    ] {
        finish(&mut sandbox.bash(&["--profile", profile], "touch started")).refusal(125, words);
        assert!(!sandbox.path("started").exists());
    }
}
