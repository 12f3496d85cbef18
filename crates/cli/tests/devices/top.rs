//! `ghostnic top`.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::common::surface::assert_fields;
use crate::common::{Running, Sandbox, finish, wait_until};
use crate::{LINKS, compile};

/// `programs/verbs/watched.c`, with the numbers that it gives.
struct Watched {
    _running: Running,
    pid: Pid,
    numbers: [u64; 5],
}

impl Watched {
    fn start(sandbox: &Sandbox, link: &str) -> Self {
        let mut command = sandbox.ghostnic(&["run", "--link", link, "--"]);
        let mut running =
            Running::start(command.arg(compile(sandbox, "verbs", "watched")).env("CASE_SECONDS", "300"));
        let line = running.wait_for("ready");
        let numbers: Vec<u64> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
        let pid = Pid::from_raw(numbers[0] as i32).unwrap();
        Self { _running: running, pid, numbers: numbers[1..].try_into().unwrap() }
    }
}

fn report(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&finish(&mut sandbox.ghostnic(&["top", "--json"])).success()).unwrap()
}

fn processes(sandbox: &Sandbox) -> Value {
    report(sandbox)["processes"].take()
}

fn pair(processes: &Value, number: u64) -> &Value {
    let pairs = processes[0]["devices"][0]["queue_pairs"].as_array();
    pairs.into_iter().flatten().find(|pair| pair["number"] == number).unwrap_or(&Value::Null)
}

#[test]
fn it_shows_what_each_queue_pair_is_doing() {
    for link in LINKS {
        let sandbox = Sandbox::new();
        let watched = Watched::start(&sandbox, link);
        let (mut whole, [sender, receiver, broken, starved, busy]) = (Value::Null, watched.numbers);
        wait_until("top sees traffic", || {
            whole = report(&sandbox);
            let seen = &whole["processes"];
            pair(seen, busy)["requests"]["per_second"].as_f64() > Some(0.0)
                && (link == "iwarp" || pair(seen, starved)["rnr_retries"].as_u64() > Some(0))
        });
        assert_fields("top-json.txt", &whole);
        let seen = whole["processes"].take();
        let (process, device) = (&seen[0], &seen[0]["devices"][0]);
        assert_eq!(
            json!([process["pid"], process["name"], process["status"], device["name"], device["link"]]),
            json!([watched.pid.as_raw_pid(), "watched", "running", "ghost0", link])
        );
        assert_eq!(json!([device["regions"], device["registered_bytes"]]), json!([8, 8 * 16_384]));

        let [sender, receiver, broken, busy] =
            [sender, receiver, broken, busy].map(|number| pair(&seen, number));
        let three = json!({ "count": 3, "bytes": 300, "per_second": 0.0, "bytes_per_second": 0.0 });
        assert_eq!([&sender["requests"], &receiver["receives"]], [&three, &three]);
        assert_eq!(json!([sender["type"], sender["state"], sender["errors"]]), json!(["RC", "RTS", 0]));
        let number = if link == "iwarp" { &Value::Null } else { &receiver["number"] };
        assert_eq!(
            sender["peer"],
            json!({ "lid": device["lid"], "address": device["address"], "number": number })
        );
        assert_eq!(receiver["send_queue"], json!({ "used": 2, "depth": 16 }));
        assert_eq!(receiver["receive_queue"], json!({ "used": 5, "depth": 16 }));
        assert_eq!(json!([broken["state"], broken["errors"]]), json!(["ERR", 1]));
        // A message takes over 2 ms, and has 100 bytes.
        let [rate, bytes] =
            ["per_second", "bytes_per_second"].map(|key| busy["requests"][key].as_f64().unwrap());
        assert!(rate <= 510.0 && (bytes / 100.0 - rate).abs() <= 1.0, "{busy}");

        let table = finish(&mut sandbox.ghostnic(&["top", "--once"])).success();
        let start = format!("  {:#x} ", watched.numbers[1]);
        let row = table.lines().find(|line| line.starts_with(&start)).unwrap_or_else(|| panic!("{table}"));
        assert!(["RTS", " 2/16 ", " 5/16 "].iter().all(|cell| row.contains(cell)), "{table}");
    }
}

#[test]
fn it_counts_corrupt_packets_and_the_retries_that_follow() {
    let sandbox = Sandbox::new();
    let mut command =
        sandbox.ghostnic(&["run", "--link", "roce", "--fault", "corrupt:rate=5%", "--seed", "1"]);
    let _watched =
        Running::start(command.arg(compile(&sandbox, "verbs", "watched")).env("CASE_SECONDS", "300"));
    wait_until("top sees both", || {
        let device = &processes(&sandbox)[0]["devices"][0];
        let mut pairs = device["queue_pairs"].as_array().into_iter().flatten();
        device["dropped"]["corrupt"].as_u64() > Some(0)
            && pairs.any(|pair| pair["retries"].as_u64() > Some(0))
    });
}

#[test]
fn a_stopped_process_is_listed_and_a_dead_one_is_not() {
    let sandbox = Sandbox::new();
    let watched = Watched::start(&sandbox, "local");
    for (signal, status) in [(Signal::STOP, json!("stopped")), (Signal::CONT, json!("running"))] {
        kill_process(watched.pid, signal).unwrap();
        wait_until(format!("top says {status}"), || processes(&sandbox)[0]["status"] == status);
    }
    kill_process(watched.pid, Signal::KILL).unwrap();
    wait_until("top forgets it", || processes(&sandbox) == json!([]));
}

#[test]
fn looking_makes_no_fabric() {
    let sandbox = Sandbox::new();
    assert_eq!(processes(&sandbox), json!([]));
    assert!(!sandbox.path("fabric").exists());
}

#[test]
fn the_screen_is_given_back_after_a_key_or_a_signal() {
    const BACK_TO_THE_MAIN_SCREEN: &str = "\x1b[?1049l";
    let sandbox = Sandbox::new();
    let _watched = Watched::start(&sandbox, "local");
    for by_key in [true, false] {
        let (keys, mut keyboard) = std::io::pipe().unwrap();
        let script = r#"stty rows 24 cols 60; echo $$ >pid; exec "$GHOSTNIC" top"#;
        let mut top =
            Running::start(sandbox.command("script").args(["-qec", script, "/dev/null"]).stdin(keys));
        let screen = top.wait_for("5/16");
        assert!(screen.contains("RETRY") && !screen.contains("PEER"), "{screen}");
        if by_key {
            std::io::Write::write_all(&mut keyboard, b"q").unwrap();
        } else {
            let pid = fs::read_to_string(sandbox.path("pid")).unwrap().trim().parse().unwrap();
            kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
        }
        let finished = top.finish();
        assert_eq!(finished.status.code(), Some(if by_key { 0 } else { 128 + libc::SIGTERM }), "{finished}");
        assert!(finished.stdout.contains(BACK_TO_THE_MAIN_SCREEN), "{finished}");
    }
}

#[test]
fn it_ends_when_its_terminal_does() {
    let sandbox = Sandbox::new();
    for prelude in ["", "trap '' HUP;"] {
        let (keys, _keyboard) = std::io::pipe().unwrap();
        let script = format!(r#"{prelude} stty rows 24 cols 80; echo $$ >pid; exec "$GHOSTNIC" top"#);
        let mut terminal =
            Running::start(sandbox.command("script").args(["-qec", &script, "/dev/null"]).stdin(keys));
        terminal.wait_for("RETRY");
        let status = format!("/proc/{}/status", fs::read_to_string(sandbox.path("pid")).unwrap().trim());
        drop(terminal);
        wait_until("top ends", || {
            fs::read_to_string(&status).ok().is_none_or(|text| text.contains("(zombie)"))
        });
    }
}
