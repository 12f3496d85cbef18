//! An iWARP stream: our sender's messages, and a liar's segments, in bytes that TCP cuts anywhere.

#![no_main]

#[path = "../../crates/proto/tests/iwarp/ends.rs"]
mod ends;

use ghostnic_fuzz::Input;
use ghostnic_proto::iwarp::handshake::Terms;
use ghostnic_proto::iwarp::{Fetch, Fetches, Message, Receiver, Segment};
use ghostnic_wire::iwarp::{Code, Header, Opcode, Place, Queue, Ready, Terminate, fpdu};

use self::ends::*;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input::new(bytes);
    if input.any() { honest(&mut input) } else { lying(&mut input) }
});

/// Often that of a fixed body, or about that from which a payload goes straight to its place.
fn length(input: &mut Input) -> usize {
    match input.below(8) {
        0..=3 => input.one_of(&[0, 4, 8, 12, 28, 52]),
        4 | 5 => input.below(256),
        6 => 8100 + input.below(256),
        _ => input.below(65_500),
    }
}

fn pieces<'a>(input: &mut Input, mut rest: &'a [u8]) -> Vec<&'a [u8]> {
    let mut pieces = Vec::new();
    while input.has_more() && !rest.is_empty() {
        pieces.extend(rest.split_off(..length(input).clamp(1, rest.len())));
    }
    pieces.push(rest);
    pieces
}

/// The same messages arrive, in order.
fn honest(input: &mut Input) {
    let (crc, tcp_segment) = (input.any(), input.one_of(&[usize::MAX, 140, 536, 1448, 9000, 65_483]));
    let markers = crc && input.any();
    let message = |input: &mut Input| {
        let (opcode, tag, offset) = (input.one_of(&Opcode::ALL), input.any(), input.mostly(0_u64) >> 1);
        // Short segments are slow, so their messages are short too.
        Whole::new(opcode, tag, offset, length(input).min(tcp_segment.saturating_mul(10)), input.any())
    };
    let messages: Vec<_> = (0..=input.below(10)).map(|_| message(input)).collect();
    let bytes = stream(&messages, &terms(crc, markers), tcp_segment);
    let bytes = if markers { without_markers(&bytes) } else { bytes };
    Listener::new(crc).expect(pieces(input, &bytes), &messages);
}

/// Whole FPDUs with any header, length and CRC.
fn forged(input: &mut Input) -> Vec<u8> {
    let mut stream = Vec::new();
    for _ in 0..=input.below(10) {
        let [tag, number] = [(); 2].map(|()| 1 + input.below(4) as u32);
        let offset = length(input) as u64;
        let place = Place { tag, number, offset: input.mostly(offset) };
        let header = Header { opcode: input.one_of(&Opcode::ALL), is_last: !input.any::<bool>(), place };
        let mut segment = noise(0, header.opcode.header_bytes() + length(input));
        header.emit(&mut segment).iter_mut().zip(input.bytes(12)).for_each(|(to, from)| *to = *from);
        segment[input.below(Header::TAGGED_BYTES)] ^= input.mostly(0);
        segment.truncate(input.mostly(u16::MAX).into());

        let mut frame = vec![0; fpdu::bytes(segment.len())];
        frame[fpdu::LENGTH_BYTES..][..segment.len()].copy_from_slice(&segment);
        fpdu::enclose(&mut frame, segment.len());
        fpdu::seal(&mut frame);
        *frame.last_mut().unwrap() ^= input.mostly(0);
        stream.extend(frame);
    }
    stream
}

/// All that a receiver makes of a stream.
#[derive(Debug, Default, PartialEq)]
struct Heard {
    segments: Vec<(Segment, Vec<u8>)>,
    others: Vec<String>,
    refusal: Option<Code>,
}

fn hear<'a>(terms: &Terms, pieces: impl IntoIterator<Item = &'a [u8]>) -> Heard {
    let (mut receiver, mut heard) = (Receiver::new(terms), Heard::default());
    for mut piece in pieces {
        while !piece.is_empty() {
            let direct = hand_over(&mut receiver, &mut piece);
            heard.segments.last_mut().into_iter().for_each(|(_, payload)| payload.extend(direct));
            while let Some(message) = receiver.peek().transpose() {
                match message {
                    Ok(Message::Payload { segment, bytes }) => heard.add(segment, bytes),
                    Ok(other) => heard.others.push(format!("{other:?}")),
                    Err(terminate) => {
                        assert_eq!(Terminate::parse(terminate.as_bytes()), Some(terminate));
                        return Heard { refusal: Some(terminate.code()), ..heard };
                    }
                }
                receiver.advance();
            }
        }
    }
    heard
}

impl Heard {
    fn add(&mut self, segment: Segment, bytes: &[u8]) {
        if self.segments.last().is_none_or(|(last, payload)| payload.len() == last.length) {
            self.segments.push((segment, Vec::new()));
        }
        let (first, payload) = self.segments.last_mut().unwrap();
        assert_eq!(segment, Segment { done: payload.len(), ..*first });
        payload.extend(bytes);
    }

    fn headers(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().map(|(segment, _)| segment)
    }
}

/// The cuts make no difference, sends come in order, and no response leaves its read's buffer.
fn lying(input: &mut Input) {
    let ready = input.one_of(&[Ready::empty(), Ready::WRITE, Ready::READ, Ready::SEND]);
    let (terms, reads) = (Terms { ready, ..terms(input.any(), false) }, [length(input), length(input)]);
    let bytes = forged(input);
    let heard = hear(&terms, [&bytes[..]]);
    assert!(heard == hear(&terms, pieces(input, &bytes)));
    assert!(heard.segments.iter().all(|(segment, payload)| payload.len() == segment.length));

    let (mut least_number, mut offset) = (1, 0);
    for send in heard.headers().filter(|segment| segment.header.opcode.queue() == Some(Queue::Sends)) {
        let Place { number, offset: start, .. } = send.header.place;
        assert!(start == offset && number >= least_number);
        (least_number, offset) =
            if send.header.is_last { (number + 1, 0) } else { (number, start + send.length as u64) };
    }

    let (mut fetches, mut placed) = (Fetches::new(reads.len()), [0; 2]);
    for (length, index) in reads.into_iter().zip(0..) {
        fetches.push(Fetch { request: Some(index), number: index as u32 + 1, length: Some(length as u32) });
    }
    for response in heard.headers().filter(|segment| segment.header.opcode == Opcode::ReadResponse) {
        let Ok(fetch) = fetches.check_read_response(response) else { break };
        let index = fetch.request.unwrap() as usize;
        assert!(response.length == 0 || response.header.place.offset == placed[index] as u64);
        placed[index] += response.length;
        fetches.pass_read_response(response);
        let finished = reads.len() - fetches.count() as usize;
        assert!(placed[index] <= reads[index] && placed[..finished] == reads[..finished]);
    }
}
