//! What the verbs promise, checked on every link and tier.
//!
//! Expectations come from the libibverbs man pages, the InfiniBand rules and Linux, not from the engine.
//! A test is named `VARIANT::TOPIC::CASE`, so `cargo test --test conformance -- ring+map` runs one variant.

mod atomics;
mod case;
mod datagrams;
mod faults;
mod isolation;
mod model;
mod notification;
mod objects;
mod observer;
mod one_sided;
mod ordering;
mod promptness;
mod queues;
mod recovery;
mod retries;
mod revocation;
mod rig;
mod states;
mod threads;
mod tiers;
mod transfer;

use std::process::ExitCode;

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    let topics = [
        atomics::cases,
        datagrams::cases,
        faults::cases,
        isolation::cases,
        model::cases,
        notification::cases,
        objects::cases,
        observer::cases,
        one_sided::cases,
        ordering::cases,
        promptness::cases,
        queues::cases,
        recovery::cases,
        retries::cases,
        revocation::cases,
        states::cases,
        threads::cases,
        tiers::cases,
        transfer::cases,
    ];
    let trials = topics.iter().flat_map(|cases| cases()).flat_map(case::Case::trials).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
