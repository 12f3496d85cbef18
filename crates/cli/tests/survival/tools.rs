//! AddressSanitizer, valgrind and gdb find the program's bugs, and none of ours.

use std::io::Write;
use std::process::Command;

use crate::common::{Running, Sandbox, finish};
use crate::{LINKS, compile, launcher, start_with_input, tour};

/// What the tool says of the client's deliberate bugs.
fn report_of_bugs(mut server: Command, mut client: Command) -> String {
    let mut server = Running::start(server.arg("server"));
    server.wait_for("listening");
    let client = finish(client.arg("client").env("TOUR_BUG", "1"));
    assert!(!client.status.success(), "{client}");
    server.finish().success();
    client.stderr
}

#[test]
fn address_sanitizer() {
    let sandbox = Sandbox::unprivileged();
    let program = compile(&sandbox, "tour", &["-fsanitize=address"]);
    let command = |link, threads: bool| {
        let mut command = launcher(&sandbox, link);
        command.arg(&program).envs(threads.then_some(("TOUR_THREADS", "1")));
        command
    };
    LINKS.into_iter().for_each(|link| tour(|| command(link, false)));
    tour(|| command("local", true));
    let report = report_of_bugs(command("local", false), command("local", false));
    assert!(report.contains("heap-buffer-overflow") && report.contains("tour.c"), "{report}");
}

#[test]
fn valgrind() {
    let sandbox = Sandbox::unprivileged();
    let program = compile(&sandbox, "tour", &[]);
    let command = |link, tool: &[&str]| {
        let mut command = launcher(&sandbox, link);
        command.args(tool).arg(&program).env("TOUR_THREADS", "1");
        command
    };
    let memcheck = ["valgrind", "-q", "--leak-check=full", "--error-exitcode=9"];
    LINKS.into_iter().for_each(|link| tour(|| command(link, &memcheck)));
    tour(|| command("local", &["valgrind", "-q", "--tool=none"]));
    let report = report_of_bugs(command("local", &[]), command("local", &memcheck));
    assert!(
        report.contains("depends on uninitialised") && report.contains("Invalid read of size 1"),
        "{report}"
    );
    assert!(!report.contains("ghostnic_"), "{report}");
}

const GDB: [&str; 6] = ["gdb", "-nx", "-q", "-ex", "set follow-fork-mode child", "--args"];

#[test]
fn gdb_runs_a_program_from_inside_the_launcher_and_from_outside() {
    let sandbox = Sandbox::unprivileged();
    let program = compile(&sandbox, "tour", &[]);
    for link in LINKS {
        let mut inside = launcher(&sandbox, link);
        inside.args(GDB);
        let (mut outside, plain) = (sandbox.command(GDB[0]), launcher(&sandbox, link));
        outside.args(&GDB[1..]).arg(plain.get_program()).args(plain.get_args()).env("CASE_SECONDS", "110");

        let (mut server, mut first) = start_with_input(inside.arg(&program).arg("server"));
        writeln!(first, "run").unwrap();
        server.wait_for("listening");
        let (mut client, mut second) = start_with_input(outside.arg(&program).arg("client"));
        writeln!(second, "run").unwrap();
        client.wait_for("ok client");
        server.wait_for("ok server");
    }
}

#[test]
fn a_peer_at_a_breakpoint_is_waited_for() {
    let sandbox = Sandbox::unprivileged();
    let program = compile(&sandbox, "tour", &[]);
    let (mut server, mut gdb) =
        start_with_input(launcher(&sandbox, "local").args(GDB).arg(&program).arg("server"));
    writeln!(gdb, "break connected\nrun").unwrap();
    server.wait_for("listening");
    let (mut client, mut gate) =
        start_with_input(launcher(&sandbox, "local").arg(&program).arg("client").env("TOUR_GATE", "1"));
    server.wait_for("hit Breakpoint 1");
    writeln!(gate).unwrap();
    client.wait_for("still waiting");
    writeln!(gdb, "continue").unwrap();
    client.finish().success();
    server.wait_for("ok server");
}
