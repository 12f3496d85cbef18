//! The variables that give a program the device.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path};
use std::process::Command;

use ghostnic_engine::{Settings, variables};

use crate::failure::Failure;
use crate::library;
use crate::options::DeviceOptions;

/// Without this, a program built with AddressSanitizer refuses to start behind any preloaded library.
const ASAN_OPTION: &[u8] = b"verify_asan_link_order=0";

/// With this, a device that is still open at exit is no error to valgrind's leak check.
const VALGRIND_OPTION: &[u8] = b"--memcheck:suppressions=";

/// Changes to the inherited variables: a value to set, or `None` to unset.
pub struct Environment(Vec<(&'static str, Option<OsString>)>);

impl Environment {
    /// Checks the fabric and unpacks the library, so that a mistake shows here and not inside a program.
    pub fn new(device: &DeviceOptions, settings: &Settings) -> Result<Self, Failure> {
        ghostnic_engine::describe(settings)?;
        let fabric = path::absolute(settings.fabric.directory()).map_err(|error| {
            Failure::new(format!("cannot find the working directory: {error}; give the fabric's full path"))
        })?;
        let directory = library::unpack()?;
        let file = directory.join(library::FILE);
        let suppressions =
            [VALGRIND_OPTION, directory.join(library::SUPPRESSIONS).as_os_str().as_bytes()].concat();
        let (directory, file) = (directory.as_os_str().as_bytes(), file.as_os_str().as_bytes());

        let is_library = |entry: &[u8]| as_path(entry).parent().is_some_and(library::is_cache);
        let search = |name| {
            let others = inherited(name, b":", |entry| library::is_cache(as_path(entry)));
            (name, Some(joined(&[vec![directory.to_vec()], others])))
        };
        let preload = inherited("LD_PRELOAD", b": ", |entry| entry.is_empty() || is_library(entry));
        let asan = inherited("ASAN_OPTIONS", b":", |entry| entry == ASAN_OPTION);
        let mut valgrind = inherited("VALGRIND_OPTS", b" ", |entry| {
            entry.strip_prefix(VALGRIND_OPTION).is_some_and(is_library)
        });
        valgrind.push(suppressions);
        let overrides = device
            .overrides()
            .into_iter()
            .filter(|(name, _)| *name != variables::PROFILE)
            .map(|(name, value)| (name, Some(value)));
        let has_profile = settings.profile != Default::default();
        let changes = [
            // What the file said, since it may be a pipe, or out of a child's reach.
            (variables::PROFILE, has_profile.then(|| settings.profile.to_string().into())),
            (variables::FABRIC, Some(fabric.into())),
            // Its work is done: were it passed on, a nested `ghostnic run` would leave this fabric.
            (variables::ISOLATED, None),
            search("LD_LIBRARY_PATH"),
            search("PKG_CONFIG_PATH"),
            // Ours is first because its hooks pass every call on, whereas tcmalloc's go straight to the kernel.
            ("LD_PRELOAD", Some(joined(&[vec![file.to_vec()], preload]))),
            ("ASAN_OPTIONS", Some(joined(&[asan, vec![ASAN_OPTION.to_vec()]]))),
            ("VALGRIND_OPTS", Some(OsString::from_vec(valgrind.join(&b' ')))),
        ];
        Ok(Self(overrides.chain(device.faults.settle(settings)?).chain(changes).collect()))
    }

    pub fn apply(&self, command: &mut Command) {
        for (name, value) in &self.0 {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    /// Commands for a POSIX shell that make the changes.
    pub fn to_shell(&self) -> Vec<u8> {
        let mut script = Vec::new();
        for (name, value) in &self.0 {
            match value {
                Some(value) => {
                    let pieces: Vec<_> = value.as_bytes().split(|&byte| byte == b'\'').collect();
                    script.extend(format!("export {name}='").bytes());
                    script.extend(pieces.join(br"'\''".as_slice()));
                    script.extend(b"'\n");
                }
                None if env::var_os(name).is_some() => script.extend(format!("unset {name}\n").bytes()),
                None => {}
            }
        }
        script
    }
}

/// The entries of the list in a variable, less those that an outer `ghostnic` added.
fn inherited(name: &str, separators: &[u8], omit: impl Fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
    // An empty entry would put the working directory on the search path.
    let Some(list) = env::var_os(name).filter(|list| !list.is_empty()) else { return Vec::new() };
    let entries = list.as_bytes().split(|byte| separators.contains(byte));
    entries.filter(|entry| !omit(entry)).map(<[u8]>::to_vec).collect()
}

fn joined(lists: &[Vec<Vec<u8>>]) -> OsString {
    OsString::from_vec(lists.concat().join(&b':'))
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
