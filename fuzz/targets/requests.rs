//! Requests, valid and not, between open devices on any link and tier, against the conformance suite's model.

#![no_main]

#[allow(dead_code, unused_imports, reason = "the suite's other cases use the rest")]
#[path = "../../crates/engine/tests/conformance/rig/mod.rs"]
mod rig;
#[path = "../../crates/engine/tests/conformance/model/world.rs"]
mod world;

use ghostnic_fuzz::Input;
use ghostnic_verbs::Opcode;

use crate::rig::{LINKS, RC, Rig};
use crate::world::{ARENA, Flaw, LONGEST, Post, Step, World};

/// The rig's queues hold this many requests.
const MOST_STEPS: usize = 60;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input::new(bytes);
    let variants: Vec<_> = LINKS.iter().flat_map(|link| link.variants()).collect();
    let rig = Rig::new(input.one_of(&variants));
    let (mut world, opcodes) = (World::new(&rig), rig.opcodes(RC).collect::<Vec<_>>());
    for _ in 0..MOST_STEPS {
        if !input.has_more() {
            break;
        }
        world.take(match input.below(8) {
            7 => input.one_of(&[Step::Settle, Step::Reregister, Step::Reconnect, Step::SwapRoles]),
            _ => Step::Post(post(&mut input, &opcodes)),
        });
    }
    world.settle();
});

fn post(input: &mut Input, opcodes: &[Opcode]) -> Post {
    let longest = input.one_of(&[256, 9000, LONGEST - 1]);
    let post = Post {
        opcode: input.one_of(opcodes),
        length: 1 + input.below(longest),
        offset: input.below(ARENA),
        pieces: 1 + input.below(4),
        signaled: input.any(),
        inline: input.any(),
        flaw: (input.below(12) == 11).then(|| input.one_of(&Flaw::ALL)),
    };
    post.made_possible()
}
