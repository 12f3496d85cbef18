//! The `ghostnic` command.

mod bench;
mod environment;
mod failure;
mod faults;
mod interruption;
mod library;
mod manuals;
mod mount;
mod options;
mod run;
mod signals;
mod supervise;
mod top;
mod tray;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::environment::Environment;
use crate::failure::Failure;
use crate::options::DeviceOptions;

/// An RDMA NIC made of software: unmodified programs run with no card, kernel module or root.
#[derive(Parser)]
#[command(name = "ghostnic", version)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command with the device; its exit status, signals and terminal pass through
    #[command(override_usage = "ghostnic run [OPTIONS] -- COMMAND...")]
    Run {
        #[command(flatten)]
        device: DeviceOptions,
        /// Fail if the command succeeds although no work request completed [env: GHOSTNIC_REQUIRE_TRAFFIC]
        #[arg(long)]
        require_traffic: bool,
        /// Show the device's files in a mount namespace, for programs that bypass libc [env: GHOSTNIC_MOUNT]
        #[arg(long)]
        mount: bool,
        /// The program and its arguments
        #[arg(trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Print the same settings as shell exports, for eval "$(ghostnic env)"
    Env {
        #[command(flatten)]
        device: DeviceOptions,
        // Parsed only so that the refusal can give its reason.
        #[arg(long, hide = true)]
        require_traffic: bool,
    },
    /// Measure latency, message rate and bandwidth, beside this machine's limits
    Bench(bench::BenchOptions),
    /// Show the processes and queue pairs of a fabric, with their rates and errors
    Top(top::TopOptions),
}

fn main() -> ExitCode {
    // The roles are unknown to the parser, and so to the help, the manuals and the completions.
    let outcome = match &env::args_os().collect::<Vec<_>>()[..] {
        [_, role, words @ ..] if role == mount::ROLE => run::run_mounted(words),
        [_, role] if role == bench::ROLE => bench::work(),
        [_, role, share] if role == manuals::ROLE => manuals::write(Arguments::command(), share.as_ref())
            .map(|()| ExitCode::SUCCESS)
            .map_err(|error| Failure::new(format!("cannot write to {}: {error}", share.display()))),
        words => match Arguments::try_parse_from(words) {
            Ok(arguments) => perform(arguments.action),
            Err(error) if error.use_stderr() => Err(Failure::usage(&error)),
            Err(help) => help.exit(),
        },
    };
    outcome.unwrap_or_else(Failure::report)
}

fn perform(action: Action) -> Result<ExitCode, Failure> {
    match action {
        Action::Run { device, require_traffic, mount, command } => {
            run::run(&device, require_traffic, mount, &command)
        }
        Action::Env { require_traffic: true, .. } => Err(Failure::new(
            "`env` cannot check for traffic, because it ends before your programs start; \
             use `ghostnic run --require-traffic -- COMMAND`",
        )),
        Action::Env { device, require_traffic: false } => print_environment(&device),
        Action::Bench(options) => bench::bench(&options),
        Action::Top(options) => top::top(&options),
    }
}

fn print_environment(device: &DeviceOptions) -> Result<ExitCode, Failure> {
    let settings = device.settings(|| Ok(ghostnic_engine::FabricChoice::fresh()))?;
    let script = Environment::new(device, &settings)?.to_shell();
    io::stdout().write_all(&script).map_err(|error| {
        Failure::new(format!("cannot print the settings: {error}; check where the output goes"))
    })?;
    Ok(ExitCode::SUCCESS)
}
