//! The formats of InfiniBand, RoCE and iWARP.

use std::net::IpAddr;

use ghostnic_fuzz::Input;
use ghostnic_wire::Grh;
use ghostnic_wire::cm::{IpHeader, Mad, Message, PathRecord};
use ghostnic_wire::infiniband::Lrh;
use ghostnic_wire::iwarp::{self, Greeting, Role, Terminate};
use ghostnic_wire::mad::Field;
use ghostnic_wire::roce::{Envelope, Header};

fn envelope(input: &mut Input) -> Envelope {
    let [source, destination]: [IpAddr; 2] = match input.any() {
        true => input.any::<[[u8; 16]; 2]>().map(Into::into),
        false => input.any::<[[u8; 4]; 2]>().map(Into::into),
    };
    let (source_port, id, traffic_class, hop_limit, flow_label) = input.any();
    Envelope { source, destination, source_port, id, traffic_class, hop_limit, flow_label }
}

pub fn transport(mut input: Input) {
    let (envelope, guess) = (envelope(&mut input), input.any());
    let packet = input.rest();
    assert!(envelope.verify(packet).is_none_or(|found| found.verify(packet) == Some(found)));
    let Ok((header, payload)) = Header::parse(packet) else { return };
    assert!(packet.len() - payload.len() <= Header::MOST_OVERHEAD);
    let mut again = vec![0xff; header.packet_length(payload.len())];
    assert_eq!(again.len(), packet.len());
    header.emit(payload.len(), &mut again).copy_from_slice(payload);
    envelope.seal(&mut again);
    assert_eq!(Header::parse(&again), Ok((header, payload)));

    // The IPv4 ID is found again, and what a router changes is not covered.
    let routed = Envelope { hop_limit: 1, traffic_class: 3, ..envelope };
    let found = Envelope { id: guess, ..routed }.verify(&again).unwrap();
    assert!(found == routed || envelope.source.is_ipv6());
}

pub fn routing(mut input: Input) {
    let envelope = envelope(&mut input);
    let grh = Grh::parse(envelope.routing_header(input.below(4200))).unwrap();
    assert_eq!(IpAddr::from(grh.source).to_canonical(), envelope.source.to_canonical());
    assert_eq!((grh.traffic_class, grh.hop_limit), (envelope.traffic_class, envelope.hop_limit));

    let global = Grh::parse(input.any()).map(|grh| {
        let bytes = grh.emit_for_datagram(input.below(4097) as u16, input.any());
        assert_eq!(Grh::parse(bytes), Some(grh));
        bytes
    });
    if let Some((lrh, transport)) = Lrh::unwrap(input.rest()) {
        assert_eq!(Lrh::unwrap(&lrh.wrap(global.as_ref(), transport)), Some((lrh, transport)));
    }
}

pub fn connection_manager(mut input: Input) {
    let mut bytes: [u8; _] = input.any();
    bytes[..4].copy_from_slice(&input.mostly([1, 7, 2, 3]));
    let Some(mad) = Mad::parse(&bytes) else { return };
    assert_eq!(Mad::parse(&mad.emit()), Some(mad));
    let Message::Request(mut request) = mad.message else { return };
    if let Some((header, data)) = IpHeader::parse(&request.private.0) {
        assert_eq!(IpHeader::parse(&header.emit(data)), Some((header, data)));
    }
    let path = PathRecord::parse(&input.any());
    request.path = path.for_request();
    let back = PathRecord::answering(&request);
    assert_eq!((back.source_gid, back.ack_timeout()), (path.destination_gid, path.ack_timeout()));
}

/// Setting a field changes no other.
pub fn management_fields(mut input: Input) {
    let widths = [(); 4].map(|()| 1 + input.below(64));
    let fields: Vec<_> = Field::all(&widths).collect();
    let (mut bytes, value, chosen): ([u8; 32], u64, _) =
        (input.any(), input.any(), input.below(widths.len()));
    let mut expected: Vec<_> = fields.iter().map(|field| field.get(&bytes)).collect();
    expected[chosen] = value & fields[chosen].most();
    fields[chosen].set(&mut bytes, value);
    assert!(fields.iter().map(|field| field.get(&bytes)).eq(expected));
}

pub fn iwarp(input: Input) {
    let bytes = input.rest();
    if let Some(terminate) = Terminate::parse(bytes) {
        let again = Terminate::parse(terminate.as_bytes()).unwrap();
        assert_eq!((again.header(), again.read_request()), (terminate.header(), terminate.read_request()));
        assert_eq!(again.code().to_string(), terminate.code().to_string());
    }
    let Ok(header) = iwarp::Header::parse(bytes) else { return };
    let mut again = [0xff; iwarp::Header::UNTAGGED_BYTES];
    header.emit(&mut again);
    assert_eq!(iwarp::Header::parse(&again), Ok(header));
    let quote = Terminate::quoting(iwarp::Code::BOUNDS, bytes.len(), bytes);
    assert_eq!((quote.header(), quote.segment_length()), (Some(header), Some(bytes.len() as u16)));
}

/// A reader that takes what is said to be missing ends exactly at the greeting's end.
pub fn greeting(mut input: Input) {
    let role = input.one_of(&[Role::Initiator, Role::Responder]);
    let key = Greeting::default().emit(role);
    let (key_bytes, rest) = (input.mostly(16_u8).min(16).into(), input.rest());
    let (stream, mut taken) = ([&key[..key_bytes], rest].concat(), 0);
    while let Some(Ok(missing @ 1..)) = stream.get(..taken).map(|bytes| Greeting::missing(role, bytes)) {
        assert_eq!(Greeting::parse(role, &stream[..taken]), Ok(None));
        taken += missing;
    }
    if let Ok(Some(greeting)) = Greeting::parse(role, &stream) {
        let again = greeting.emit(role);
        assert_eq!((again.len(), Greeting::parse(role, &again)), (taken, Ok(Some(greeting))));
    }
}
