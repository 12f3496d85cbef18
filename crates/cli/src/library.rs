//! Unpacks the embedded libraries to a place from which the dynamic loader and compilers can take them.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, iter};

use rustix::fs::StatVfsMountFlags;
use rustix::process::geteuid;

use crate::failure::Failure;

pub const FILE: &str = "libibverbs.so.1";

pub const SUPPRESSIONS: &str = "valgrind.supp";

/// One file answers to every name, so that a process holds one copy of the state.
const ALIASES: [&str; 4] = ["librdmacm.so.1", "librdmacm.so", "libibumad.so.3", "libibumad.so"];

include!(concat!(env!("OUT_DIR"), "/files.rs"));

const DIRECTORY_PREFIX: &str = "ghostnic-library-";

/// The loader splits its lists at the first three and expands the last, and has no way to escape them.
const LOADER_SYNTAX: &[u8] = b" :;$";

/// Returns a directory that holds the libraries under all their names.
pub fn unpack() -> Result<PathBuf, Failure> {
    let name = format!("{DIRECTORY_PREFIX}{DIGEST:016x}");

    let mut refusals = Vec::new();
    for cache in caches() {
        match make_trusted(&cache.join(&name)).and_then(|directory| fill(&directory).map(|()| directory)) {
            Ok(directory) => return Ok(directory),
            Err(error) => refusals.push(format!("{}: {error}", cache.display())),
        }
    }
    Err(Failure::new(format!(
        "cannot unpack the library ({}); set XDG_CACHE_HOME to a directory of your own",
        refusals.join(", ")
    )))
}

/// Whether this or another version of the command unpacked its library to `directory`.
pub fn is_cache(directory: &Path) -> bool {
    directory.file_name().is_some_and(|name| name.as_bytes().starts_with(DIRECTORY_PREFIX.as_bytes()))
}

/// The places to try, best first.
fn caches() -> impl Iterator<Item = PathBuf> {
    let home = env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_dir());
    let own = [env::var_os("XDG_CACHE_HOME").map(PathBuf::from), home.map(|home| home.join(".cache"))];
    let own = own.into_iter().flatten().map(|cache| cache.join("ghostnic"));
    let shared = iter::once(env::temp_dir()).chain(["/var/tmp", "/dev/shm"].map(PathBuf::from));
    let shared = shared.map(|directory| directory.join(format!("ghostnic-cache-{}", geteuid().as_raw())));
    own.chain(shared).filter(|cache| cache.is_absolute())
}

/// Creates `directory` if no other user could swap the code in it, and returns its real path.
fn make_trusted(directory: &Path) -> io::Result<PathBuf> {
    // Checked first as well, so that root with another user's HOME leaves nothing there.
    check(&directory.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(directory).canonicalize()?)?;
    DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
    let directory = directory.canonicalize()?;
    check(&directory)?;
    let metadata = directory.metadata()?;
    if metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is not yours alone"));
    }
    Ok(directory)
}

fn check(directory: &Path) -> io::Result<()> {
    if directory.as_os_str().as_bytes().iter().any(|byte| LOADER_SYNTAX.contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot hold a space, colon, semicolon or dollar sign"));
    }
    if rustix::fs::statvfs(directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    // In a user namespace the system's directories belong to an unmapped user, who owns `/` too.
    let owners = [geteuid().as_raw(), 0, fs::metadata("/")?.uid()];
    for ancestor in directory.ancestors() {
        let metadata = ancestor.metadata()?;
        let open_to_all = metadata.mode() & (libc::S_IWOTH | libc::S_ISVTX) == libc::S_IWOTH;
        if open_to_all || !owners.contains(&metadata.uid()) {
            return Err(io::Error::other(format!("another user can change {}", ancestor.display())));
        }
    }
    Ok(())
}

/// Adds whatever is missing. Each name appears whole or not at all, so any number may do this at once.
fn fill(directory: &Path) -> io::Result<()> {
    for &(name, content) in FILES.iter().chain([&(SUPPRESSIONS, &include_bytes!("valgrind.supp")[..])]) {
        let file = directory.join(name);
        if !file.metadata().is_ok_and(|found| found.len() == content.len() as u64) {
            let mut draft = tempfile::NamedTempFile::new_in(directory)?;
            draft.write_all(content)?;
            draft.as_file().set_permissions(Permissions::from_mode(0o555))?;
            draft.as_file().sync_data()?;
            draft.persist(file)?;
        }
    }
    let for_linkers = FILES.iter().filter_map(|&(name, _)| Some((name, name.strip_suffix(".1")?)));
    for (name, alias) in for_linkers.chain(ALIASES.map(|alias| (FILE, alias))) {
        match symlink(name, directory.join(alias)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
