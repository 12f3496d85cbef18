//! A sender's bytes reach a receiver as the same messages, wherever TCP cuts them.

mod ends;

use ghostnic_proto::iwarp::handshake::Offer;
use ghostnic_wire::iwarp::{Code, Opcode, fpdu};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use self::ends::*;

fn messages(longest: usize, most: usize) -> impl Strategy<Value = Vec<Whole>> {
    let parts = (
        select(&Opcode::ALL),
        any::<u32>(),
        0..1_u64 << 63,
        prop_oneof![0..20_usize, 0..=longest],
        any::<u8>(),
    );
    let message =
        parts.prop_map(|(opcode, tag, offset, length, seed)| Whole::new(opcode, tag, offset, length, seed));
    prop::collection::vec(message, 1..=most)
}

#[test]
fn a_long_segment_cut_at_every_boundary() {
    let message =
        |opcode, length| Whole { opcode, tag: 0, offset: 0, bytes: (0..length).map(|n| n as u8).collect() };
    let messages = [message(Opcode::Write, 8201), message(Opcode::Write, 3)];
    let (bytes, mut listener) = (stream(&messages, &terms(false, false), 1 << 16), Listener::new(false));
    (0..bytes.len()).for_each(|cut| listener.expect([&bytes[..cut], &bytes[cut..]], &messages));
    listener.expect(bytes.chunks(1), &messages);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn short_messages_cut_at_every_boundary(messages in messages(300, 5), crc: bool, tcp_segment in 140..400_usize) {
        let bytes = stream(&messages, &terms(crc, false), tcp_segment);
        (0..bytes.len()).for_each(|cut| Listener::new(crc).expect([&bytes[..cut], &bytes[cut..]], &messages));
        Listener::new(crc).expect(bytes.chunks(1), &messages);
    }

    #[test]
    fn long_messages_in_pieces_of_any_size(
        messages in messages(300_000, 8),
        crc: bool,
        tcp_segment in select(&[1448, 9000, 65_483, usize::MAX]),
        sizes in prop::collection::vec(prop_oneof![1..30_usize, 1..400_000_usize], 1..8),
    ) {
        let bytes = stream(&messages, &terms(crc, false), tcp_segment);
        let (mut rest, mut sizes) = (&bytes[..], sizes.into_iter().chain([5000]).cycle());
        let pieces = std::iter::from_fn(|| rest.split_off(..sizes.next()?.min(rest.len())).filter(|piece| !piece.is_empty()));
        Listener::new(crc).expect(pieces, &messages);
    }

    #[test]
    fn markers_point_at_their_fpdu(messages in messages(70_000, 30), tcp_segment in select(&[536, 1448, usize::MAX])) {
        let plain = without_markers(&stream(&messages, &terms(true, true), tcp_segment));
        Listener::new(true).expect([&plain[..]], &messages);
    }

    #[test]
    fn with_a_crc_no_flipped_bit_is_delivered(messages in messages(100, 2), bit in 0..8_u8) {
        let bytes = stream(&messages, &terms(true, false), 1448);
        for place in 0..bytes.len() {
            let (mut harmed, mut listener) = (bytes.clone(), Listener::new(true));
            harmed[place] ^= 1 << bit;
            // A longer length shows only once that many bytes have come.
            harmed.resize(fpdu::LONGEST + bytes.len(), 0);
            assert_eq!(listener.feed(&harmed).map_err(|terminate| terminate.code()), Err(Code::CRC));
            assert!(listener.heard.len() < messages.len() && messages.starts_with(&listener.heard));
        }
    }

    #[test]
    fn both_ends_agree_on_the_terms(reads in [0..=16_u8, 0..=16, 0..=16, 0..=16], crc: [bool; 2], revision in 1..=2_u8) {
        let [initiator, responder] = [0, 1].map(|end| Offer {
            incoming_reads: reads[2 * end],
            outgoing_reads: reads[2 * end + 1],
            most_reads: 16,
            wants_crc: crc[end],
            private_data: Vec::new(),
        });
        let (reply, theirs) = responder.accept(&initiator.request(revision));
        let (ours, error) = initiator.conclude(&reply);
        assert_eq!((error, ours.crc, theirs.crc, ours.ready), (None, crc[0] || crc[1], ours.crc, theirs.ready));
        assert!(revision == 1 || ours.outgoing_reads <= theirs.incoming_reads && theirs.outgoing_reads <= ours.incoming_reads);
        assert!(ours.outgoing_reads <= reads[1] && theirs.outgoing_reads <= reads[3]);
    }
}
