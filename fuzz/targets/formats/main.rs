//! Every binary format. Whatever parses must be emitted as something that parses the same.

#![no_main]

mod layers;
mod local;
mod wire;

use ghostnic_fuzz::Input;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input::new(bytes);
    let checks: [fn(Input); _] = [
        wire::transport,
        wire::routing,
        wire::connection_manager,
        wire::management_fields,
        wire::iwarp,
        wire::greeting,
        local::records,
        local::ring,
        local::survey,
        layers::rust_api,
        layers::rsocket,
        layers::via,
        layers::converse,
    ];
    input.one_of(&checks)(input);
});
