//! `ghostnic bench`: the speed of the device between two processes, beside the limits of the machine.
//!
//! This process only directs. It sleeps while two workers measure, so it notices at once if one dies.

mod connection;
mod crew;
mod pages;
mod protocol;
mod report;
mod schedule;
mod worker;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Args;
use ghostnic_engine::scratch::{self, Scratch};
use ghostnic_engine::{LinkChoice, Settings, variables};

use self::crew::Crew;
use self::report::Report;
use crate::failure::Failure;
use crate::interruption::Interruption;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Args)]
pub struct BenchOptions {
    /// What carries the traffic: local (the default), roce or iwarp [env: GHOSTNIC_LINK]
    #[arg(long, value_name = "LINK")]
    link: Option<OsString>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

/// The argument with which the command starts its own two processes.
pub const ROLE: &str = "--as-bench-worker";

fn failure(error: Box<dyn std::error::Error>) -> Failure {
    Failure::new(format!("the benchmark stopped: {error}"))
}

pub fn work() -> std::result::Result<ExitCode, Failure> {
    worker::serve().map(|()| ExitCode::SUCCESS).map_err(failure)
}

pub fn bench(options: &BenchOptions) -> std::result::Result<ExitCode, Failure> {
    // A bad variable gets the same line here as from the other commands.
    let overrides = Vec::from_iter(options.link.clone().map(|link| (variables::LINK, link)));
    let link = Settings::with_overrides(&overrides)?.link;
    scratch::sweep();
    let interruption = Interruption::watch().map_err(|error| failure(error.into()))?;
    let outcome = measure(link, &Scratch::new()?, &interruption);
    // With the workers and their fabric gone, a signal that has been waiting may end us.
    drop(interruption);
    print(&outcome.map_err(failure)?, options.json).map_err(|error| {
        Failure::new(format!("cannot print the results: {error}; check where the output goes"))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn measure(link: LinkChoice, scratch: &Scratch, interruption: &Interruption) -> Result<Report> {
    schedule::run(&mut Crew::start(link, scratch, interruption)?)
}

fn print(report: &Report, json: bool) -> io::Result<()> {
    let text = if json { serde_json::to_string_pretty(report)? + "\n" } else { report.to_string() };
    io::stdout().write_all(text.as_bytes())
}
