//! Management datagrams, sent through a port of a fresh fabric to its nodes, its administrator and its own agents.

#![no_main]

use std::time::Duration;

use ghostnic_engine::scratch::Scratch;
use ghostnic_engine::{Settings, join_subnet};
use ghostnic_fuzz::Input;
use ghostnic_host::fabric::Fabric;
use ghostnic_subnet::{Address, Message, Port, Registration, Timeout};
use ghostnic_wire::mad::subnet::{PERMISSIVE_LID, directed_route};
use ghostnic_wire::mad::{Data, MAD_BYTES, class, header, method, segment, vendor};

const VENDOR: u8 = *class::WITH_OUI.start();
const CLASSES: [u8; 6] =
    [class::ADMINISTRATION, class::SUBNET, class::DIRECTED_ROUTE, class::PERFORMANCE, class::DEVICE, VENDOR];
const METHODS: [u8; 5] = [method::GET, method::SET, method::GET_TABLE, method::GET_MULTI, method::DELETE];
/// No timer runs out, so every answer comes within its call.
const NEVER: Timeout = Timeout { each: Duration::from_secs(86_400), retries: 0 };

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut input, scratch) = (Input::new(bytes), Scratch::new().unwrap());
    let (member, description) =
        join_subnet(&Settings { fabric: scratch.fabric(), ..Settings::default() }).unwrap();
    let (home, gid) = (member.lid, ghostnic_verbs::Gid::link_local(member.fabric.guid(member.lid)).0);
    let port = Port::open(member, description).unwrap();
    // One agent takes whole messages. The other takes segments, and serves a class.
    let server = Registration { class: VENDOR, version: 1, oui: 1, methods: !0, whole_messages: false };
    let agents = [Registration { whole_messages: true, ..Registration::default() }, server]
        .map(|registration| port.register(registration).unwrap());
    while input.has_more() {
        let (agent, request) = (input.one_of(&agents), datagram(&mut input, gid));
        let usual = input.one_of(&[Fabric::SWITCH_LID, home, PERMISSIVE_LID]);
        let queue_pair =
            (!class::is_subnet(header::CLASS.get(&Data::sized(&request, MAD_BYTES)) as u8)).into();
        let to = Address { lid: input.mostly(usual), queue_pair, ..Address::default() };
        let is_sent = port.send(agent, to, &request, Some(NEVER)).is_ok();
        let arrivals: Vec<_> =
            std::iter::from_fn(|| port.receive(|message| Ok::<_, ()>(message.clone()))?.ok()).collect();
        assert!(
            is_sent || arrivals.iter().all(|arrival| !is_response(&arrival.bytes) || is_segment(&request))
        );
        assert!(
            arrivals.iter().all(|arrival| arrival.agent == agents[0] || arrival.bytes.len() <= MAD_BYTES)
        );
        if is_sent && request.len() == MAD_BYTES && !is_segment(&request) && !is_response(&request) {
            check_answers(&request, to.lid == home, agent, &arrivals);
        }
    }
});

fn is_response(datagram: &[u8]) -> bool {
    method::is_response(header::METHOD.get(datagram) as u8)
}

fn is_segment(datagram: &[u8]) -> bool {
    datagram.len() >= segment::BYTES && segment::IS_ACTIVE.get(datagram) != 0
}

/// A header that is mostly right, and then a few runs of any bytes, or of the port's GID.
fn datagram(input: &mut Input, gid: [u8; 16]) -> Vec<u8> {
    let (class, method, length) =
        (input.one_of(&CLASSES), input.one_of(&METHODS), input.mostly(256_u16) % 2048);
    let mut datagram = Data::zeroed(MAD_BYTES.max(length.into()))
        .with(header::BASE_VERSION, 1)
        .with(header::CLASS, class)
        .with(header::CLASS_VERSION, if class == class::ADMINISTRATION { 2 } else { 1 })
        .with(header::METHOD, input.mostly(method))
        .with(header::TRANSACTION, input.any::<u8>())
        .with(header::ATTRIBUTE, input.any::<u8>())
        .with(header::MODIFIER, input.any::<u8>());
    if class == class::DIRECTED_ROUTE {
        datagram = datagram.with(directed_route::SOURCE_LID, PERMISSIVE_LID);
        datagram = datagram.with(directed_route::DESTINATION_LID, PERMISSIVE_LID);
    } else if class == VENDOR {
        datagram = datagram.with(vendor::OUI, 1);
    }
    for _ in 0..input.below(8) {
        let (start, bytes) = (input.below(MAD_BYTES), input.bytes(16));
        let bytes = if bytes.is_empty() { &gid } else { bytes };
        datagram[start..].iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    }
    datagram[..length.into()].into()
}

/// A request has at most one response, which is its own. A port always answers a `Get` about itself.
fn check_answers(request: &[u8], is_for_home: bool, agent: u32, arrivals: &[Message]) {
    let responses: Vec<_> = arrivals.iter().filter(|arrival| is_response(&arrival.bytes)).collect();
    let asked = header::METHOD.get(request) as u8;
    let must_answer = is_for_home
        && asked == method::GET
        && header::BASE_VERSION.get(request) == 1
        && [class::SUBNET, class::PERFORMANCE, class::DEVICE].contains(&(header::CLASS.get(request) as u8));
    assert!((must_answer.into()..=1).contains(&responses.len()));
    for Message { agent: receiver, timed_out, bytes, .. } in responses {
        assert_eq!((*receiver, *timed_out), (agent, false));
        assert!([header::CLASS, header::TRANSACTION].iter().all(|field| field.is_same(request, bytes)));
        assert_eq!(header::METHOD.get(bytes) as u8, method::response_to(asked));
        assert!(bytes.len() == MAD_BYTES || is_segment(bytes));
    }
}
