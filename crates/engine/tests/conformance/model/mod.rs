//! Random sequences of requests, valid and not, against the model.
//!
//! `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other sequences, and more of them.

mod world;

use ghostnic_verbs::Opcode;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::world::{ARENA, Flaw, LONGEST, Post, Step, World};
use crate::case::{Case, case};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    vec![case(random_sequences_match_the_model)]
}

fn step(opcodes: Vec<Opcode>) -> impl Strategy<Value = Step> {
    let length = prop_oneof![1..300usize, 1..9000usize, 1..LONGEST];
    let offset = prop_oneof![Just(0), 0..ARENA, Just(ARENA)];
    let flaw = prop::option::weighted(0.08, select(&Flaw::ALL));
    let post = (select(opcodes), length, offset, 1..5usize, any::<[bool; 2]>(), flaw);
    let post = post.prop_map(|(opcode, length, offset, pieces, [signaled, inline], flaw)| {
        Step::Post(Post { opcode, length, offset, pieces, signaled, inline, flaw }.made_possible())
    });
    prop_oneof![24 => post, 3 => Just(Step::Settle), 1 => select(vec![Step::Reregister, Step::Reconnect, Step::SwapRoles])]
}

fn random_sequences_match_the_model(rig: &Rig) {
    let defaults = Config::default();
    let seed = if let RngSeed::Fixed(seed) = defaults.rng_seed { seed } else { 1 };
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { defaults.cases } else { 24 };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..defaults
    };
    let sequences = prop::collection::vec(step(rig.opcodes(RC).collect()), 1..60);
    let outcome = TestRunner::new(config).run(&sequences, |steps| {
        let mut world = World::new(rig);
        steps.into_iter().for_each(|step| world.take(step));
        world.settle();
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("with PROPTEST_RNG_SEED={seed}: {failure}");
    }
}
