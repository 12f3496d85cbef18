//! Under the launcher, adopted pages go back to the program before libc discards, moves or replaces them.

mod common;

use common::{Sandbox, finish};

#[test]
fn registered_memory_behaves_as_private_memory() {
    for sandbox in Sandbox::for_each_user() {
        let program = sandbox.compile("discard_registered.c", &["-libverbs"]);
        assert_eq!(finish(sandbox.ghostnic(&["run"]).arg(program)).success(), "done\n");
    }
}
