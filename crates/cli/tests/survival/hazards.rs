//! Freeing, remapping and forking around registered memory, with each allocator.

use crate::common::{Sandbox, finish};
use crate::{compile, launcher};

const JEMALLOC: &str = "libjemalloc.so.2";
/// It then discards pages as soon as they are free.
const EAGER_PURGING: &str = "dirty_decay_ms:0,muzzy_decay_ms:0";

/// Runs the cases with room to lock pages and with none, and each way both behind the library's hooks and without them.
fn hazards_are_harmless(allocator: &str) {
    for is_hooked in [true, false] {
        let sandbox = Sandbox::unprivileged();
        let libc_first: &[&str] = if is_hooked { &[] } else { &["-Wl,--no-as-needed", "-lc"] };
        let program = compile(&sandbox, "hazards", libc_first);
        for lockable in [8 << 20, 0] {
            let mut command = launcher(&sandbox, "local");
            command.env("LD_PRELOAD", allocator).env("MALLOC_CONF", EAGER_PURGING);
            command.args(["prlimit", &format!("--memlock={lockable}"), "env"]);
            if !is_hooked {
                command.args(["UNHOOKED=1", &format!("LD_PRELOAD={allocator}")]);
            }
            if allocator == JEMALLOC && lockable == 0 {
                command.arg("UNADOPTED=1");
            }
            let finished = finish(command.arg(&program));
            // The loader only complains of a library that is missing.
            assert!(finished.status.success() && finished.stderr.is_empty(), "{finished}");
        }
    }
}

#[test]
fn with_glibcs_allocator() {
    hazards_are_harmless("");
}

#[test]
fn with_jemalloc() {
    hazards_are_harmless(JEMALLOC);
}
