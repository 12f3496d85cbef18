//! What the interfaces above the verbs send to each other.

#[allow(dead_code)]
#[path = "../../../crates/converse/src/frame.rs"]
mod frame;

use ghostnic::{Endpoint, RemoteBuffer};
use ghostnic_fuzz::Input;
use ghostnic_rsocket::wire::{
    Hello, Introduction, MappingCount, Message, parse_source_header, source_header,
};
use ghostnic_via::greeting::{Greeting, parse_rejection, rejection};
use ghostnic_via::packet::{LONGEST, Packet};
use zerocopy::{FromBytes, IntoBytes, TryFromBytes};

pub fn rust_api(input: Input) {
    let bytes = input.rest();
    if let Ok(endpoint) = Endpoint::from_bytes(bytes) {
        assert!(bytes.starts_with(&endpoint.to_bytes()));
        assert_eq!(endpoint.to_string().to_uppercase().parse().ok(), Some(endpoint));
    }
    if let Ok(buffer) = RemoteBuffer::from_bytes(bytes) {
        assert!(bytes.starts_with(&buffer.to_bytes()));
        let Ok(words) = buffer.cast::<u64>() else { return };
        assert!(words.address().is_multiple_of(8) && words.len() * 8 <= buffer.len());
    }
}

pub fn rsocket(mut input: Input) {
    if let Some(message) = Message::from_immediate(input.any()) {
        assert_eq!(Message::from_immediate(message.to_immediate()), Some(message));
    }
    let bytes = input.rest();
    if let Some(hello) = Hello::parse(bytes) {
        assert_eq!(Hello::parse(&hello.to_bytes()), Some(hello));
        assert_eq!(MappingCount::at_least(hello.mappings.get().into()), hello.mappings);
    }
    if let Some((introduction, data)) = Introduction::parse(bytes) {
        let again = [&introduction.to_bytes(), data].concat();
        assert_eq!(Introduction::parse(&again), Some((introduction, data)));
    }
    if let Some((source, data)) = parse_source_header(bytes) {
        assert_eq!(parse_source_header(&[&source_header(source), data].concat()), Some((source, data)));
    }
}

pub fn via(input: Input) {
    let bytes = input.rest();
    if let Some((packet, data)) = Packet::parse(bytes) {
        let mut header = [0xff; LONGEST];
        let length = packet.emit(&mut header);
        assert_eq!(length + data.len(), bytes.len());
        assert_eq!(Packet::parse(&[&header[..length], data].concat()), Some((packet, data)));
    }
    if let Some(greeting) = Greeting::parse(bytes) {
        assert_eq!(Greeting::parse(&greeting.to_bytes()), Some(greeting));
    }
    let why = parse_rejection(bytes);
    assert_eq!(parse_rejection(&rejection(why)), why);
}

pub fn converse(input: Input) {
    let Ok((envelope, rest)) = frame::Envelope::try_read_from_prefix(input.rest()) else { return };
    assert_eq!(
        frame::Tag::new(envelope.tag.purpose, envelope.tag.argument()).as_bytes(),
        envelope.tag.as_bytes()
    );
    let Ok((detail, _)) = frame::Detail::read_from_prefix(rest) else { return };
    let (handle, number, memory) = detail.parts().unwrap();
    assert!(rest.starts_with(frame::Detail::new(handle, number).at(memory).as_bytes()));
}
