//! The making of connections: InfiniBand's connection manager, and MPA's request and reply.

#![no_main]

use std::time::Instant;

use ghostnic_fuzz::Input;
use ghostnic_proto::connection::{Connection, Notice, State, Step};
use ghostnic_proto::iwarp::handshake;
use ghostnic_wire::cm::*;
use ghostnic_wire::iwarp::{Enhanced, Greeting, Ready, Role};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input::new(bytes);
    if input.below(4) == 3 { mpa(&mut input) } else { manager(&mut input) }
});

/// One end, with what its program has heard and done.
struct End {
    connection: Connection,
    offer: Offer,
    is_established: bool,
    has_ended: bool,
    is_closed: bool,
    /// All that it has sent. Any of it may arrive at any time, and again.
    sent: Vec<Mad>,
}

impl End {
    fn new((connection, step): (Connection, Step), offer: Offer) -> Self {
        let sent = Vec::from_iter(step.send);
        Self { connection, offer, is_established: false, has_ended: false, is_closed: false, sent }
    }

    /// The program hears of the start once, and of the end once. No state that waits for the peer lacks a timer.
    fn act(&mut self, action: impl FnOnce(&mut Connection) -> Step) {
        use State::*;
        let before = self.connection.state();
        let (step, state) = (action(&mut self.connection), self.connection.state());
        assert!(before != Over || state == Over && step.notice.is_none());
        let waits = matches!(state, RequestSent | ReplySent | DisconnectSent | TimeWait | LookupSent);
        assert_eq!(self.connection.deadline().is_some(), waits, "{state:?}");
        match step.notice {
            None => {}
            Some(Notice::TimeWaitOver) => assert_eq!((before, state), (TimeWait, Over)),
            Some(Notice::Established | Notice::Replied { .. }) => {
                assert!(!self.has_ended && !std::mem::replace(&mut self.is_established, true))
            }
            Some(_) => assert!(!std::mem::replace(&mut self.has_ended, true), "{step:?} in {before:?}"),
        }
        self.sent.extend(step.send.map(|mad| Mad::parse(&mad.emit()).unwrap()));
    }

    fn call(&mut self, input: &mut Input, now: Instant) {
        let (call, offer) = (input.below(7), self.offer);
        self.act(|connection| {
            let step = match call {
                0 => connection.accept(offer, Private::default(), 0, now),
                1 => connection.establish(),
                2 => Ok(connection.disconnect(now)),
                3 => connection.notice_data(now),
                4 => connection.reject(Reason::CONSUMER, Private::default(), now),
                5 => connection.answer(LookupReply::default()),
                _ => Ok(connection.close(now)),
            };
            step.unwrap_or_default()
        });
        self.is_closed = call == 6;
    }

    fn expire(&mut self, now: &mut Instant) {
        *now = self.connection.deadline().map_or(*now, |deadline| deadline.max(*now));
        self.act(|connection| connection.handle_timeout(*now));
    }
}

fn offer(input: &mut Input, queue_pair: u32) -> Offer {
    let (responder_resources, initiator_depth) = input.any();
    Offer { queue_pair, psn: queue_pair, responder_resources, initiator_depth, ..Offer::default() }
}

fn ends(input: &mut Input, now: Instant) -> [End; 2] {
    let (active, passive) = (offer(input, 0x11), offer(input, 0x22));
    let [receiver_timeout, sender_timeout, ack_timeout] = [(); 3].map(|()| input.below(32) as u8);
    let (transport, extended_transport) =
        input.one_of(&[Request::RELIABLE, Request::UNRELIABLE, Request::EXTENDED_RELIABLE]);
    let request = Request {
        sender: 1,
        offer: active,
        transport,
        extended_transport,
        receiver_timeout,
        sender_timeout,
        repeats: input.below(16) as u8,
        path: RequestPath { ack_timeout, ..RequestPath::default() },
        ..Request::default()
    };
    let lookup = Lookup { sender: 1, ..Lookup::default() };
    let (asking, asked) = match input.below(8) {
        7 => (Connection::look_up(lookup, now), Connection::looked_up(2, 1, &lookup)),
        _ => (Connection::connect(request, 0, now), Connection::requested(2, 1, &request)),
    };
    [End::new(asking, active), End::new((asked, Step::default()), passive)]
}

/// A message of the peer's, as another kind and with other bytes.
fn forge(input: &mut Input, mad: Mad) -> Mad {
    const ATTRIBUTE: usize = 17;
    let mut bytes = mad.emit();
    bytes[ATTRIBUTE] = 0x10 + input.below(9) as u8;
    (0..input.below(4)).for_each(|_| bytes[input.below(MAD_BYTES)] = input.any());
    Mad::parse(&bytes).unwrap_or(mad)
}

fn manager(input: &mut Input) {
    let (mut now, mut is_honest) = (Instant::now(), true);
    let mut ends = ends(input, now);
    while input.has_more() {
        let [end, peer] = ends.get_disjoint_mut(input.one_of(&[[0, 1], [1, 0]])).unwrap();
        let heard = peer.sent.iter().copied().nth_back(input.below(peer.sent.len().max(1)));
        match (input.below(8), heard) {
            (0..=2, Some(mad)) => end.act(|connection| connection.handle(&mad, now)),
            (3, Some(mad)) => {
                is_honest = false;
                end.act(|connection| connection.handle(&forge(input, mad), now));
            }
            (4, _) => end.expire(&mut now),
            (5, _) if input.any() => end.act(|connection| connection.handle_death(now)),
            (5, _) => end.sent.extend(end.connection.farewell(now)),
            _ if !end.is_closed => end.call(input, now),
            _ => {}
        }
        if is_honest && ends.iter().all(|end| end.connection.state() == State::Established) {
            let [active, passive] = ends.each_ref().map(|end| end.connection.terms());
            assert_eq!((active.theirs.queue_pair, passive.theirs.queue_pair), (0x22, 0x11));
            assert_eq!(active.initiator_depth, passive.responder_resources);
        }
    }
    // Once the program has let go, timers alone finish it.
    for end in &mut ends {
        if !end.is_closed {
            end.act(|connection| connection.close(now));
        }
        (0..=16).for_each(|_| end.expire(&mut now));
        assert_eq!(end.connection.state(), State::Over);
    }
}

fn mpa_offer(input: &mut Input) -> handshake::Offer {
    let most_reads = input.any();
    let [incoming_reads, outgoing_reads] = input.any::<[u8; 2]>().map(|reads| reads.min(most_reads));
    let (wants_crc, private_data) = (input.any(), input.bytes(8).into());
    handshake::Offer { incoming_reads, outgoing_reads, most_reads, wants_crc, private_data }
}

/// Whatever a peer says, the terms stay within our offer. Two of our own ends agree.
fn mpa(input: &mut Input) {
    let (ours, other) = (mpa_offer(input), mpa_offer(input));
    let ready = input.any::<Option<u32>>().map(Ready::from_bits_truncate);
    let enhanced = Enhanced { incoming_reads: input.any(), outgoing_reads: input.any(), ready };
    let (revision, (markers, crc)) = (input.one_of(&[2, 1]), input.any());
    let enhanced = (revision == 2 && input.any()).then_some(enhanced);
    let across = |greeting: Greeting, from| Greeting::parse(from, &greeting.emit(from)).unwrap().unwrap();

    let theirs =
        across(Greeting { revision, markers, crc, enhanced, ..Greeting::default() }, Role::Initiator);
    let ((reply, as_responder), (as_initiator, _)) = (ours.accept(&theirs), ours.conclude(&theirs));
    for terms in [as_responder, as_initiator] {
        assert!((ours.incoming_reads..=ours.most_reads).contains(&terms.incoming_reads));
        let limit = handshake::reads_of(&theirs)[0].unwrap_or(u16::MAX);
        assert!(terms.outgoing_reads <= ours.outgoing_reads && limit >= terms.outgoing_reads.into());
        assert_eq!((terms.crc, terms.markers), (ours.wants_crc || crc, markers));
        assert!(terms.ready.bits().count_ones() <= 1);
    }
    for reply in [reply, handshake::reject(&theirs, &ours.private_data)] {
        assert_eq!(across(reply.clone(), Role::Responder), reply);
    }

    let (reply, responder) = other.accept(&across(ours.request(revision), Role::Initiator));
    let (initiator, error) = ours.conclude(&across(reply, Role::Responder));
    assert_eq!((error, initiator.crc, initiator.ready), (None, responder.crc, responder.ready));
    assert!(revision == 1 || initiator.outgoing_reads <= responder.incoming_reads);
    assert!(revision == 1 || responder.outgoing_reads <= initiator.incoming_reads);
}
