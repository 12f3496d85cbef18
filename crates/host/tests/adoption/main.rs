//! The hazards of adoption. Each test has a process to itself, since the number of threads matters.

mod allocator;
mod checking;
mod forking;
mod limits;
mod refusing;
mod remapping;
mod rig;
mod risks;
mod sharing;
mod threads;

use libtest_mimic::{Arguments, Trial};

type Test = (&'static str, fn());

/// Lists functions with their names.
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        pub const TESTS: &[crate::Test] = &[$((stringify!($name), $name)),*];
    };
}
use tests;

fn main() {
    let groups = [
        ("allocator", allocator::TESTS),
        ("checking", checking::TESTS),
        ("forking", forking::TESTS),
        ("limits", limits::TESTS),
        ("refusing", refusing::TESTS),
        ("remapping", remapping::TESTS),
        ("risks", risks::TESTS),
        ("sharing", sharing::TESTS),
        ("threads", threads::TESTS),
    ];
    let mut trials = Vec::new();
    for (group, tests) in groups {
        for &(name, test) in tests {
            trials.push(trial(format!("{group}::{name}"), test, false));
            trials.push(trial(format!("{group}::{name}::without_procmap_query"), test, true));
        }
    }
    // With one thread, the trials run on the main one.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit();
}

fn trial(name: String, test: fn(), old_kernel: bool) -> Trial {
    Trial::test(name, move || {
        let child = rig::Child::fork(|| {
            rig::become_unprivileged();
            if old_kernel {
                rig::deny_procmap_query();
            }
            test();
        });
        let status = child.wait();
        if status.success() { Ok(()) } else { Err(status.into()) }
    })
}
