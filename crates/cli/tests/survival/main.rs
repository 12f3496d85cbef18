//! Crashes, allocators, debugging tools and containers, as `docs/reliability.md` promises them.

#[path = "../common/mod.rs"]
mod common;

mod containers;
mod hazards;
mod soak;
mod tools;

use std::fs;
use std::io::{PipeWriter, pipe};
use std::path::PathBuf;
use std::process::Command;

use common::{Running, Sandbox, finish};

const LINKS: [&str; 3] = ["local", "roce", "iwarp"];

/// Builds a file of `programs/survival`.
fn compile(sandbox: &Sandbox, name: &str, flags: &[&str]) -> PathBuf {
    fs::create_dir_all(sandbox.path("survival")).unwrap();
    let flags = [flags, &["-O1", "-g", "-libverbs", "-lrdmacm", "-lpthread"]].concat();
    sandbox.compile(&format!("survival/{name}.c"), &flags)
}

/// `ghostnic run`, for a command that is yet to be added.
fn launcher(sandbox: &Sandbox, link: &str) -> Command {
    let mut command = sandbox.ghostnic(&["run", "--link", link, "--"]);
    command.env("CASE_SECONDS", "110");
    command
}

/// Starts a command, and returns it with its standard input.
fn start_with_input(command: &mut Command) -> (Running, PipeWriter) {
    let (reader, writer) = pipe().unwrap();
    (Running::start(command.stdin(reader)), writer)
}

/// Runs both ends of `tour.c`, which must succeed and be silent on standard error.
#[track_caller]
fn tour(command: impl Fn() -> Command) {
    let mut server = Running::start(command().arg("server"));
    server.wait_for("listening");
    let client = finish(command().arg("client"));
    assert!(client.status.success() && client.stderr.is_empty(), "{client}");
    let server = server.finish();
    assert!(server.status.success() && server.stderr.is_empty(), "{server}");
}
