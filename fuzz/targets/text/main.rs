//! Every text: what users type, and what the kernel and a launcher say.

#![no_main]

#[path = "../../../crates/converse/src/card.rs"]
mod card;
mod converse;
#[path = "../../../crates/converse/src/error.rs"]
mod error;
#[allow(dead_code)]
#[path = "../../../crates/converse/src/pmi.rs"]
mod pmi;
#[allow(dead_code)]
#[path = "../../../crates/converse/src/settings.rs"]
mod settings;
mod system;
mod typed;

/// What `settings` needs of its crate.
mod heap {
    pub const LARGEST_MESSAGE: usize = i32::MAX as usize;
}

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use ghostnic_engine::scratch::Scratch;
use ghostnic_fuzz::Input;

use self::error::{Error, Result};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input::new(bytes);
    let checks: [fn(Input); _] = [
        typed::faults,
        typed::settings,
        typed::profile,
        typed::devinfo,
        system::any_maps,
        system::true_maps,
        system::launcher,
        converse::card,
        converse::settings,
    ];
    input.one_of(&checks)(input);
});

/// Repeats a pattern, with one of the words between the bars for each of its parts, or now and then any text.
fn sentences(mut input: Input, pattern: &[&str]) -> String {
    let mut text = String::new();
    for part in pattern.iter().cycle() {
        match input.has_more().then(|| input.below(8)) {
            None => break,
            Some(7) => text += &String::from_utf8_lossy(input.bytes(24)),
            Some(_) => text += input.one_of(&part.split('|').collect::<Vec<_>>()),
        }
    }
    text
}

/// The same file each time, alone in its directory.
fn file_with(bytes: &[u8]) -> PathBuf {
    static SCRATCH: LazyLock<Scratch> = LazyLock::new(|| Scratch::new().unwrap());
    let path = SCRATCH.path().join("text");
    fs::write(&path, bytes).unwrap();
    path
}
