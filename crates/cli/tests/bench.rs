//! `ghostnic bench` works and cleans up. How fast it is, is not tested.

mod common;

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use common::surface::assert_fields;
use common::{Running, Sandbox, finish, reserve_cores, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::sched_getcpu;
use serde_json::{Value, json};

fn results(report: &Value) -> &[Value] {
    report["results"].as_array().unwrap()
}

/// Waits until both workers have joined their fabric, and returns them and it.
fn await_workers(bench: &Running) -> (Vec<Pid>, PathBuf) {
    let fabric_of = |worker: &Pid| {
        let environment = fs::read(format!("/proc/{worker}/environ")).ok()?;
        let value =
            environment.split(|&byte| byte == 0).find_map(|pair| pair.strip_prefix(b"GHOSTNIC_FABRIC="));
        Some(PathBuf::from(std::ffi::OsStr::from_bytes(value?)))
    };
    let members = |fabric: &PathBuf| {
        let files = fs::read_dir(fabric).into_iter().flatten().flatten();
        files.filter(|file| file.file_name().as_bytes().starts_with(b"member-")).count()
    };
    let mut found = None;
    wait_until("two workers have joined", || {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", bench.pid())).unwrap();
        let workers: Vec<_> =
            children.split_whitespace().flat_map(|id| Pid::from_raw(id.parse().unwrap())).collect();
        found =
            workers.get(1).and_then(fabric_of).filter(|fabric| members(fabric) == 2).map(|at| (workers, at));
        found.is_some()
    });
    found.unwrap()
}

#[track_caller]
fn assert_gone(workers: &[Pid], fabric: &Path) {
    assert!(!fabric.parent().unwrap().exists(), "{} is left", fabric.display());
    assert!(workers.iter().all(|worker| !Path::new(&format!("/proc/{worker}")).exists()));
}

#[test]
fn an_ordinary_user_gets_a_table_and_nothing_is_left() {
    let (_cores, sandbox) = (reserve_cores(), Sandbox::unprivileged());
    let bench = Running::start(sandbox.ghostnic(&["bench"]).env("PATH", ""));
    let (workers, fabric) = await_workers(&bench);
    let finished = bench.finish();
    assert_eq!(finished.stderr, "", "progress is only for a terminal");
    let table = finished.success();
    let rows = |name| table.lines().filter(|line| line.starts_with(name)).count();
    assert_eq!(["send ", "write ", "read ", "atomic ", "memcpy "].map(rows), [4, 4, 4, 1, 3], "{table}");
    assert!(table.lines().any(|line| line.starts_with("write ") && line.ends_with(" map")), "{table}");
    assert_gone(&workers, &fabric);
    assert!(!sandbox.path("fabric").exists(), "the user's own fabric was touched");
}

#[test]
fn json_has_the_promised_fields_on_one_core_and_one_tier() {
    let (_cores, sandbox) = (reserve_cores(), Sandbox::new());
    let mut command = sandbox.command("taskset");
    command.args(["-c", &sched_getcpu().to_string(), env!("CARGO_BIN_EXE_ghostnic"), "bench", "--json"]);
    let report: Value =
        serde_json::from_str(&finish(command.env("GHOSTNIC_TIERS", "ring")).success()).unwrap();

    assert_fields("bench-json.txt", &report);
    assert_eq!((&report["cores"], &report["cache_line_us"]), (&json!(1), &Value::Null));
    assert_eq!(results(&report).len(), 13);
    for row in results(&report) {
        assert_eq!(row.as_object().unwrap().len(), results(&report)[0].as_object().unwrap().len(), "{row}");
        let number = |name: &str| row[name].as_f64().unwrap();
        assert!(0.0 < number("latency_median_us") && number("latency_median_us") <= number("latency_p99_us"));
        assert!((number("bytes_per_second") / number("messages_per_second") - number("bytes")).abs() < 0.01);
        assert_eq!(row["memcpy_bytes_per_second"].is_null(), row["bytes"] == 8);
        assert_eq!(row["tiers"], json!(["ring"]), "{row}");
    }
}

#[test]
fn the_wire_links_are_measured_too() {
    let (_cores, sandbox) = (reserve_cores(), Sandbox::new());
    for link in ["roce", "iwarp"] {
        let output = finish(&mut sandbox.ghostnic(&["bench", "--json", "--link", link])).success();
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!((&report["link"], results(&report).len()), (&json!(link), 13));
        assert!(results(&report).iter().all(|row| row["tiers"] == json!([])), "{report}");
    }
}

#[test]
fn the_death_of_either_worker_is_reported() {
    let (_cores, sandbox) = (reserve_cores(), Sandbox::new());
    for victim in 0..2 {
        let bench = Running::start(&mut sandbox.ghostnic(&["bench"]));
        let (workers, fabric) = await_workers(&bench);
        kill_process(workers[victim], Signal::KILL).unwrap();
        bench.finish().refusal(125, &[&format!("process {} died", workers[victim]), "SIGKILL"]);
        assert_gone(&workers, &fabric);
    }
}

#[test]
fn a_signal_ends_it_after_it_has_cleaned_up() {
    let (_cores, sandbox) = (reserve_cores(), Sandbox::new());
    let bench = Running::start(&mut sandbox.ghostnic(&["bench"]));
    let (workers, fabric) = await_workers(&bench);
    bench.signal(Signal::TERM);
    let finished = bench.finish();
    assert_eq!(finished.status.signal(), Some(Signal::TERM.as_raw()), "{finished}");
    assert_gone(&workers, &fabric);
}

#[test]
fn an_unknown_tier_or_link_is_refused() {
    let sandbox = Sandbox::new();
    finish(&mut sandbox.ghostnic(&["bench", "--link", "pigeon"])).refusal(125, &["pigeon", "roce"]);
    finish(sandbox.ghostnic(&["bench"]).env("GHOSTNIC_TIERS", "warp"))
        .refusal(125, &["GHOSTNIC_TIERS", "warp"]);
}
