//! `ghostnic run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use ghostnic_engine::scratch::{self, Scratch};
use ghostnic_engine::{LinkChoice, variables};

use crate::environment::Environment;
use crate::failure::Failure;
use crate::mount;
use crate::options::{self, DeviceOptions};
use crate::signals::{self, Held};
use crate::supervise::supervise;
use crate::tray::Tray;

pub fn run(
    device: &DeviceOptions,
    require_traffic: bool,
    mount: bool,
    words: &[OsString],
) -> Result<ExitCode, Failure> {
    let mut command = command_of(words)?;
    if mount || options::switch(mount::VARIABLE)? {
        command = mount::command(words)?;
    }
    launch(device, require_traffic || options::switch(options::REQUIRE_TRAFFIC)?, command, &words[0])
        .map(pass_on)
}

/// The second half of a run with `--mount`.
pub fn run_mounted(words: &[OsString]) -> Result<ExitCode, Failure> {
    mount::serve(command_of(words)?).map(pass_on)
}

fn command_of(words: &[OsString]) -> Result<Command, Failure> {
    let Some((program, arguments)) = words.split_first() else {
        return Err(Failure::new("no command to run; name one, as in `ghostnic run -- ibv_devinfo`"));
    };
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Ends as the command did.
fn pass_on(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        signals::die_by(signal);
    }
    // The first process of a container survives its own signals, and reports them as a shell would.
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
}

/// Becomes the command if nothing needs doing after it. Otherwise waits for it, and tidies up.
fn launch(
    device: &DeviceOptions,
    require_traffic: bool,
    mut command: Command,
    name: &OsStr,
) -> Result<ExitStatus, Failure> {
    // From here on no signal ends us with files left behind.
    let held = Held::all();
    scratch::sweep();
    let mut scratch = None;
    let settings = device.settings(|| Ok(scratch.insert(Scratch::new()?).fabric()))?;
    Environment::new(device, &settings)?.apply(&mut command);
    ghostnic_engine::visit(&settings)?;
    // No kernel tells a RoCE peer on another host that the command was killed, so we stay to do that.
    let has_far_peers = settings.link == LinkChoice::Roce && settings.netdev.is_some();
    device.faults.start_clock(&settings, &mut command);
    let capture = device.faults.own_capture(&settings);
    // The requirement is on this command as a whole, not on each `ghostnic run` within it.
    command.env_remove(options::REQUIRE_TRAFFIC);
    held.release_in(&mut command);

    let scratch = match scratch {
        Some(scratch) => scratch,
        None if capture.is_some() || has_far_peers || require_traffic || settings.check => Scratch::new()?,
        None => {
            let error = command.exec();
            return Err(Failure::cannot_start(command.get_program(), &error));
        }
    };
    let mut tray = |is_wanted: bool, variable| {
        is_wanted.then(|| Tray::new(&scratch, variable, &mut command)).transpose()
    };
    let (traffic, errors) =
        (tray(require_traffic, variables::TRAFFIC_MARK)?, tray(settings.check, variables::CHECK_LOG)?);
    let status = supervise(&mut command, &held)?;
    if has_far_peers {
        // If others have the port now, they have done it.
        let _ = ghostnic_engine::visit(&settings);
    }
    let traffic = traffic.map(|tray| tray.collect(settings.traffic_mark.as_deref())).transpose()?;
    let errors =
        errors.map(|tray| tray.collect(settings.check_log.as_deref())).transpose()?.unwrap_or_default();
    if status.success()
        && let Some(first) = errors.lines().next()
    {
        // The process's own standard error may have gone to a file, or nowhere.
        let (count, first) =
            (errors.lines().count(), first.split_once("error: ").map_or(first, |(_, text)| text));
        let brief = first.split(';').next().unwrap_or(first);
        let errors = if count == 1 { "an error".into() } else { format!("{count} errors, the first") };
        return Err(Failure::new(format!("the command succeeded, but --check found {errors}: {brief}")));
    }
    if status.success() && traffic.is_some_and(|marks| marks.is_empty()) {
        return Err(Failure::new(format!(
            "'{}' succeeded, but no work request completed; check that it did not skip its RDMA work or \
             fall back to TCP, or drop --require-traffic",
            name.display()
        )));
    }
    Ok(status)
}
