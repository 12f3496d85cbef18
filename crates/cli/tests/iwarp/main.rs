//! The iWARP link, as programs, tshark and Linux's Soft-iWARP see it.

#[path = "../common/mod.rs"]
mod common;

mod capture;
mod linux;
mod programs;

use std::path::{Path, PathBuf};

use common::Sandbox;
use common::meetings::CM_PORT;
use common::network::Host;

const LINK: &str = "iwarp";

/// Builds `programs/cm/iwarp.c`.
fn compile(sandbox: &Sandbox) -> PathBuf {
    sandbox.compile("cm/iwarp.c", &["-O1", "-libverbs", "-lrdmacm", "-lpthread"])
}

/// Runs that program's server and client with these steps, and returns the lines in which each says what it got.
#[track_caller]
fn converse([server, client]: [Host<'_>; 2], program: &Path, steps: &str) -> [Vec<String>; 2] {
    let line =
        format!("env CASE_SECONDS=100 CASE_ADDR={} STEPS={steps} {}", server.address, program.display());
    let [mut first, mut second] = [(server, "server"), (client, "client")]
        .map(|(host, role)| host.run_with("", &format!("{line} {role}")));
    server
        .serve(&mut first, CM_PORT, &mut second)
        .map(|output| output.lines().take_while(|line| !line.starts_with("ok ")).map(String::from).collect())
}
