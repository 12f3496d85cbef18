//! Converse's protocols among a few processors, with any thresholds and on any link.

#![no_main]
#![allow(dead_code, reason = "the C face uses the rest of the crate's modules")]

#[path = "../../../crates/converse/src/card.rs"]
mod card;
#[path = "../../../crates/converse/src/clusters.rs"]
mod clusters;
#[path = "../../../crates/converse/src/error.rs"]
mod error;
#[path = "../../../crates/converse/src/frame.rs"]
mod frame;
#[path = "../../../crates/converse/src/handles.rs"]
mod handles;
#[path = "../../../crates/converse/src/heap/mod.rs"]
mod heap;
mod job;
#[path = "../../../crates/converse/src/machine/mod.rs"]
mod machine;
mod pmi;
#[path = "../../../crates/converse/src/processor.rs"]
mod processor;
#[path = "../../../crates/converse/src/reductions.rs"]
mod reductions;
#[path = "../../../crates/converse/src/roster.rs"]
mod roster;
#[path = "../../../crates/converse/src/settings.rs"]
mod settings;

use ghostnic::{Device, Link};
use ghostnic_engine::scratch::Scratch;
use ghostnic_fuzz::Input;

use self::error::{Error, Result};
use self::heap::Message;
use self::machine::Counter;
use self::pmi::Launcher;
use self::processor::Processor;

/// Each with the least and the most that is tried.
const VARIABLES: [(&str, usize, usize); 12] = [
    ("SMALL_MESSAGE_BOUNDARY", 0, 4096),
    ("MEDIUM_MESSAGE_BOUNDARY", 64, 20_000),
    ("PUT_BOUNDARY", 0, 400_000),
    ("EAGER_PROTOCOL", 0, 1),
    ("EAGER_THRESHOLD", 0, 8),
    ("EAGER_SHORT_SLOTS", 1, 8),
    ("EAGER_SHORT_MESSAGE_BOUNDARY", 0, 20_000),
    ("EAGER_SHORT_POLLSET_SIZE_MAXIMUM", 0, 3),
    ("EAGER_LONG_BUFFERS", 0, 3),
    ("EAGER_LONG_BUFFER_SIZE", 0, 300_000),
    ("MAXIMUM_HANDLES", 1, 16),
    ("REGISTRATION_CACHE", 0, 1 << 20),
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut input, scratch) = (Input::new(bytes), Scratch::new().unwrap());
    for (name, least, most) in VARIABLES {
        // SAFETY: the last job's threads have ended.
        unsafe {
            std::env::set_var(format!("CMI_VMI_{name}"), (least + input.below(most - least + 1)).to_string())
        };
    }
    let (link, size) = (input.one_of(&[Link::Local, Link::Roce, Link::Iwarp]), 2 + input.below(3));
    let (builder, steps) =
        (&Device::builder().fabric(scratch.fabric().directory()).link(link), &job::plan(&mut input, size));
    std::thread::scope(|scope| {
        for launcher in Launcher::for_job(size) {
            scope.spawn(move || {
                launcher.install();
                job::play(&builder.open().unwrap(), steps).unwrap();
            });
        }
    });
});
