//! Why the command stopped: one line with the cause and the remedy, and an exit status.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;

/// The statuses of `env` and `timeout`, which programs rarely use for themselves.
const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Debug)]
pub struct Failure {
    message: String,
    status: u8,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: OWN_FAILURE }
    }

    /// Shortens the parser's report, which runs to several paragraphs.
    pub fn usage(error: &clap::Error) -> Self {
        if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            return Self::new("nothing to do; try `ghostnic run -- COMMAND`, or see `ghostnic --help`");
        }
        let report = error.to_string();
        let mut paragraphs = report.split("\n\n").map(str::trim);
        let cause = paragraphs.next().unwrap_or_default().trim_start_matches("error: ");
        let cause = cause.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let similar =
            paragraphs.flat_map(str::lines).find_map(|line| line.trim().strip_prefix("tip: a similar"));
        let similar = similar.map(|tip| format!(" (a similar{tip})")).unwrap_or_default();
        Self::new(format!("{cause}{similar}; see `ghostnic --help` or `ghostnic SUBCOMMAND --help`"))
    }

    pub fn cannot_start(program: &OsStr, error: &io::Error) -> Self {
        let (status, problem) = match error.kind() {
            io::ErrorKind::NotFound => {
                (NOT_FOUND, "command not found; check the name and PATH, or install it".to_owned())
            }
            _ => (CANNOT_RUN, format!("{error}; check that it is a program which you may execute")),
        };
        Self { message: format!("cannot run '{}': {problem}", program.display()), status }
    }

    pub fn report(self) -> ExitCode {
        // A name that the user gave may hold a line break.
        let line = format!("ghostnic: {}\n", self.message.replace('\n', "\\n"));
        // With standard error gone, the status is all that we can give.
        let _ = io::stderr().write_all(line.as_bytes());
        ExitCode::from(self.status)
    }
}

impl From<ghostnic_engine::Error> for Failure {
    fn from(error: ghostnic_engine::Error) -> Self {
        Self::new(error.to_string())
    }
}
