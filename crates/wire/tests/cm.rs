//! The connection manager's messages, against captures of two Linux hosts with Soft-RoCE.

use std::fs::File;
use std::path::Path;

use ghostnic_wire::cm::*;
use pcap_file::pcap::PcapReader;
use proptest::prelude::*;

/// Ethernet, IPv4, UDP, and the base and datagram transport headers.
const HEADERS: usize = 14 + 20 + 8 + 12 + 8;
const CRC: usize = 4;

/// The messages of a capture, each of which must come out again byte for byte.
fn messages(name: &str) -> Vec<Message> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures").join(name);
    let (mut reader, mut messages) = (PcapReader::new(File::open(path).unwrap()).unwrap(), Vec::new());
    while let Some(packet) = reader.next_packet().transpose().unwrap() {
        if packet.data().len() == HEADERS + MAD_BYTES + CRC {
            let bytes = packet.data()[HEADERS..].first_chunk().unwrap();
            let mad = Mad::parse(bytes).unwrap();
            assert_eq!(&mad.emit(), bytes);
            messages.push(mad.message);
        }
    }
    messages
}

#[test]
fn a_connection_from_start_to_end() {
    let [
        Message::Request(request),
        Message::Reply(reply),
        Message::Ready(ready),
        Message::Disconnect(disconnect),
        Message::Disconnected(disconnected),
    ] = messages("rxe-cm-rping.pcap")[..]
    else {
        panic!("other messages")
    };
    let ids = Ids { sender: 0x72f6_d6e1, receiver: 0x542e_118f };
    assert_eq!((request.sender, request.service), (ids.sender, 0x0106_0000 + 7000));
    assert_eq!([reply.ids.reversed(), ready, disconnect.ids, disconnected.reversed()], [ids; 4]);

    let both = Offer { responder_resources: 1, initiator_depth: 1, ..Offer::default() };
    assert_eq!(
        request.offer,
        Offer { guid: 0xff_fe00_0001, queue_pair: 0x1a, psn: 0xa6_cd56, rnr_retry: 7, ..both }
    );
    assert_eq!(
        reply.offer,
        Offer { guid: 0xff_fe00_0002, queue_pair: 0x19, psn: 0xa0_861d, rnr_retry: 7, ..both }
    );
    assert_eq!(disconnect.receiver_queue_pair, reply.offer.queue_pair);
    assert_eq!((request.transport, request.extended_transport), Request::RELIABLE);
    assert_eq!((request.receiver_timeout, request.sender_timeout, request.repeats), (20, 20, 15));
    assert_eq!((request.retry_count, request.pkey, request.mtu), (7, 0xffff, 3));

    let back = PathRecord::answering(&request);
    assert_eq!((back.source_gid[12..].to_vec(), back.hop_limit), (vec![192, 0, 2, 2], 64));
    assert_eq!((back.packet_lifetime, back.flow_label), (16, 0xb103c));

    let (header, data) = IpHeader::parse(&request.private.0).unwrap();
    assert_eq!(
        header,
        IpHeader { source: "192.0.2.1:56988".parse().unwrap(), destination: [192, 0, 2, 2].into() }
    );
    assert_eq!((data.len(), header.emit(data)), (56, request.private.0.to_vec()));
}

#[test]
fn a_request_that_nobody_listens_for() {
    let [Message::Request(request), Message::Reject(reject)] = messages("rxe-cm-reject.pcap")[..] else {
        panic!("other messages")
    };
    let ids = Ids { sender: 0, receiver: request.sender };
    assert_eq!(
        reject,
        Reject { ids, subject: Subject::REQUEST, reason: Reason::NO_LISTENER, ..Reject::default() }
    );
}

#[test]
fn a_lookup_and_its_answer() {
    let [Message::Lookup(lookup), Message::LookupReply(reply)] = messages("rxe-cm-sidr.pcap")[..] else {
        panic!("other messages")
    };
    assert_eq!((lookup.service, lookup.pkey), (0x0111_0000 + 7174, 0xffff));
    assert_eq!(IpHeader::parse(&lookup.private.0).unwrap().1.len(), 180);
    let (receiver, service, private) = (lookup.sender, lookup.service, Private::default());
    let status = LookupStatus::FOUND;
    assert_eq!(
        reply,
        LookupReply { receiver, status, queue_pair: 0x18, service, qkey: 0x0123_4567, private }
    );
}

#[test]
fn private_data_ends_each_message() {
    let private = Private([7; 196]);
    let reply = Message::Reply(Reply { private, ..Reply::default() });
    let reject = Message::Reject(Reject { private: Private([7; 148]), ..Reject::default() });
    let answer = Message::LookupReply(LookupReply { private: Private([7; 136]), ..LookupReply::default() });
    for (message, length) in [(reply, 196), (reject, 148), (answer, 136)] {
        let bytes = Mad { transaction: 0, options: 0, message }.emit();
        assert_eq!(bytes.iter().rev().take_while(|&&byte| byte == 7).count(), length);
    }
    assert_eq!(Private::<3>::new(&[1, 2]), Some(Private([1, 2, 0])));
    assert_eq!(Private::<3>::new(&[1; 4]), None);
}

#[test]
fn ipv6_addresses_travel_whole_and_other_headers_are_refused() {
    let header = IpHeader { source: "[2001:db8::1]:9".parse().unwrap(), destination: "::1".parse().unwrap() };
    let bytes = header.emit(b"data");
    assert_eq!(IpHeader::parse(&bytes), Some((header, &b"data"[..])));
    assert_eq!(IpHeader::parse(&bytes[..IpHeader::BYTES - 1]), None);
    for start in [[1, 0x60], [0, 0x50]] {
        assert_eq!(IpHeader::parse(&[&start, &bytes[2..]].concat()), None);
    }
}

proptest! {
    #[test]
    fn any_bytes_parse_only_if_known_and_then_survive_a_round_trip(
        mut bytes in any::<[u8; MAD_BYTES]>(),
        class in 6..=7u8,
        attribute in 0x0f..=0x19u8,
    ) {
        bytes[..4].copy_from_slice(&[1, class, 2, 3]);
        bytes[16..18].copy_from_slice(&[0, attribute]);
        let mad = Mad::parse(&bytes);
        prop_assert_eq!(mad.is_some(), class == 7 && (0x10..=0x18).contains(&attribute));
        prop_assert_eq!(mad.and_then(|mad| Mad::parse(&mad.emit())), mad);
    }
}
