//! `ghostnic run --mount`: the device's files at their real paths, for programs that bypass libc.
//!
//! The library alone makes those files. So the launcher starts itself again with the library loaded, and that process
//! finds and refreshes them as any program does, through libc. Calls through `rustix` see what is really there.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{env, io, thread};

use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, move_mount, open_tree, unmount,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::failure::Failure;
use crate::signals::Held;
use crate::supervise::supervise;

pub const VARIABLE: &str = "GHOSTNIC_MOUNT";
/// The first argument of the second start.
pub const ROLE: &str = "--as-mounter";

const DEVICES: &str = "/sys/class/infiniband";
/// How the name of each entry that we add or hide begins.
const STEM: &[u8] = b"infiniband";
/// Where a directory that we cover can still be reached.
const COVERED: &str = ".covered";
/// How old a state or counter may be.
const REFRESH: Duration = Duration::from_millis(100);

/// What runs `words` in a mount namespace, once it has the device's variables.
pub fn command(words: &[OsString]) -> Result<Command, Failure> {
    let own = env::current_exe()
        .map_err(|error| Failure::new(format!("--mount cannot find this program: {error}; mount /proc")))?;
    let mut command = Command::new(own);
    // An inner run may have other devices to show.
    command.arg(ROLE).args(words).env(VARIABLE, "1");
    Ok(command)
}

/// Shows the files to `command`, and keeps them current until it ends.
pub fn serve(mut command: Command) -> Result<ExitStatus, Failure> {
    let held = Held::all();
    held.release_in(&mut command);
    let (tree, devices) = find_tree().map_err(|error| {
        Failure::new(format!("cannot make the device's files: {error}; check that the fabric has room"))
    })?;
    let identity = |path: &Path| rustix::fs::stat(path).map(|found| (found.st_dev, found.st_ino));
    if identity(DEVICES.as_ref()) == identity(&within(&tree, DEVICES)) {
        let error = command.exec();
        return Err(Failure::cannot_start(command.get_program(), &error));
    }
    enter_namespace().and_then(|()| show(&tree)).map_err(|error| {
        Failure::new(format!(
            "--mount needs a mount namespace with /sys and /dev, which this system does not permit: {error}; \
             allow user namespaces, give the container CAP_SYS_ADMIN, or drop --mount"
        ))
    })?;

    // A look at a device brings its files up to date.
    let refresh = move || devices.iter().for_each(|device| drop(device.metadata()));
    refresh();
    let refresher = thread::Builder::new().spawn(move || {
        loop {
            thread::sleep(REFRESH);
            refresh();
        }
    });
    refresher.map_err(|error| Failure::new(format!("cannot start a thread: {error}; raise `ulimit -u`")))?;
    supervise(&mut command, &held)
}

/// The directory that stands for `/`, and each device's usual path.
fn find_tree() -> io::Result<(PathBuf, Vec<PathBuf>)> {
    let devices = fs::read_dir(DEVICES)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    Ok((fs::canonicalize(Path::new(DEVICES).join("../../.."))?, devices))
}

fn within(tree: &Path, absolute: &str) -> PathBuf {
    tree.join(absolute.trim_start_matches('/'))
}

fn enter_namespace() -> io::Result<()> {
    // SAFETY: only `UnshareFlags::FILES` could take descriptors from under their owners.
    let unshare = |flags| unsafe { unshare_unsafe(flags) };
    if unshare(UnshareFlags::NEWNS).is_err() {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // Without this, our mounts would appear in the namespace that we came from.
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

fn show(tree: &Path) -> io::Result<()> {
    for parent in ["/sys/class", "/dev"] {
        make_writable(parent.as_ref())?;
    }
    for class in fs::read_dir(within(tree, "/sys/class"))? {
        let class = class?;
        let place = Path::new("/sys/class").join(class.file_name());
        rustix::fs::mkdir(&place, 0o755.into())?;
        mount_bind(class.path(), place)?;
    }
    rustix::fs::mkdir("/dev/infiniband", 0o755.into())?;
    for node in fs::read_dir(within(tree, "/dev/infiniband"))? {
        let node = node?;
        let place = Path::new("/dev/infiniband").join(node.file_name());
        rustix::fs::mknodat(CWD, &place, rustix::fs::FileType::RegularFile, 0o644.into(), 0)?;
        mount_bind(node.path(), place)?;
    }
    Ok(())
}

/// Covers a directory with one of our own that has the same entries, but for a real card's.
fn make_writable(directory: &Path) -> io::Result<()> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let (copy, covered) = (open_tree(CWD, directory, flags)?, directory.join(COVERED));
    mount("ghostnic", directory, "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    fs::create_dir(&covered)?;
    move_mount(copy, "", CWD, &covered, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;

    let mut is_needed = false;
    for entry in fs::read_dir(&covered)? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        let place = directory.join(&name);
        if name.as_bytes().starts_with(STEM) || name == COVERED {
            continue;
        } else if name == "ptmx" {
            // The kernel looks for `pts` beside it, in the same mount.
            symlink(Path::new(COVERED).join(name), place)?;
            is_needed = true;
        } else if kind.is_symlink() {
            symlink(entry.path().read_link()?, place)?;
        } else {
            if kind.is_dir() { fs::create_dir(&place) } else { File::create_new(&place).map(drop) }?;
            mount_bind_recursive(entry.path(), place)?;
        }
    }
    if !is_needed {
        unmount(&covered, UnmountFlags::DETACH)?;
        fs::remove_dir(covered)?;
    }
    Ok(())
}
