//! Two ends of a connection, joined by hand, on a clock that jumps.

use std::time::{Duration, Instant};

use ghostnic_proto::connection::{Connection, Notice, REPEATS, RESPONSE_TIMEOUT, State, Step, answer_stray};
use ghostnic_wire::cm::*;

const ACTIVE: Offer = offer(0x11, 4, 2);
const PASSIVE: Offer = offer(0x22, 1, 3);

const fn offer(queue_pair: u32, responder_resources: u8, initiator_depth: u8) -> Offer {
    Offer {
        guid: 9,
        queue_pair,
        psn: queue_pair << 8,
        responder_resources,
        initiator_depth,
        rnr_retry: 5,
        flow_control: false,
        shared_receive_queue: false,
        vendor: 0,
    }
}

struct Pair {
    active: Connection,
    passive: Connection,
    now: Instant,
}

/// What a step sends, after its way through the wire's format.
#[track_caller]
fn sent(step: Step) -> Mad {
    Mad::parse(&step.send.expect("a message").emit()).unwrap()
}

/// Jumps to the deadline.
fn expire(connection: &mut Connection) -> Step {
    connection.handle_timeout(connection.deadline().expect("a deadline"))
}

impl Pair {
    fn requested_for((transport, extended_transport): (u8, u8)) -> (Self, Mad) {
        let request = Request {
            sender: 1,
            offer: ACTIVE,
            transport,
            extended_transport,
            receiver_timeout: RESPONSE_TIMEOUT,
            sender_timeout: RESPONSE_TIMEOUT,
            repeats: REPEATS,
            path: RequestPath { ack_timeout: 17, ..RequestPath::default() },
            ..Request::default()
        };
        let now = Instant::now();
        let (active, step) = Connection::connect(request, 0, now);
        let mad = sent(step);
        (Self { active, passive: Connection::requested(2, mad.transaction, &request), now }, mad)
    }

    fn requested() -> (Self, Mad) {
        Self::requested_for(Request::RELIABLE)
    }

    fn accept(&mut self) -> Mad {
        sent(self.passive.accept(PASSIVE, Private::default(), 0, self.now).unwrap())
    }

    fn replied() -> (Self, Mad) {
        let (mut pair, _) = Self::requested();
        let reply = pair.accept();
        assert!(matches!(pair.active.handle(&reply, pair.now).notice, Some(Notice::Replied { .. })));
        (pair, reply)
    }

    fn established() -> Self {
        let (mut pair, _) = Self::replied();
        let ready = sent(pair.active.establish().unwrap());
        assert_eq!(pair.passive.handle(&ready, pair.now).notice, Some(Notice::Established));
        pair
    }
}

const DISCONNECTED: Option<Notice> = Some(Notice::Disconnected { timed_out: false });

fn reason(step: Step) -> Option<Reason> {
    if let Some(Notice::Rejected(reject)) = step.notice { Some(reject.reason) } else { None }
}

#[test]
fn the_reply_settles_the_limits_on_reads_for_both() {
    let Pair { active, passive, .. } = Pair::established();
    assert_eq!((active.terms().responder_resources, active.terms().initiator_depth), (3, 1));
    assert_eq!((passive.terms().responder_resources, passive.terms().initiator_depth), (1, 3));
    assert_eq!((active.terms().theirs, passive.terms().theirs), (PASSIVE, ACTIVE));
    assert_eq!((active.deadline(), passive.deadline()), (None, None));
}

#[test]
fn xrc_names_its_receiver_in_the_other_field() {
    let (mut pair, _) = Pair::requested_for(Request::EXTENDED_RELIABLE);
    let reply = pair.accept();
    assert!(matches!(reply.message, Message::Reply(Reply { end_to_end_context: 0x22, .. })));
    assert!(pair.active.handle(&reply, pair.now).notice.is_some());
    assert_eq!(pair.active.terms().theirs.queue_pair, 0x22);
}

#[test]
fn a_lost_request_is_repeated_and_then_given_up() {
    let (Pair { mut active, now, .. }, request) = Pair::requested();
    assert_eq!(active.handle_timeout(now + Duration::from_secs(4)), Step::default());
    (0..REPEATS).for_each(|_| assert_eq!(sent(expire(&mut active)), request));
    assert_eq!(expire(&mut active).notice, Some(Notice::Unreachable));
    assert_eq!((active.state(), active.deadline()), (State::Over, None));
}

#[test]
fn a_repeated_request_gets_a_plea_to_wait_and_later_the_same_reply() {
    let (mut pair, request) = Pair::requested();
    let wait = sent(pair.passive.handle(&request, pair.now));
    assert_eq!(pair.active.handle(&wait, pair.now), Step::default());
    assert!(pair.active.deadline().unwrap() > pair.now + Duration::from_secs(60));
    let reply = pair.accept();
    assert_eq!(sent(pair.passive.handle(&request, pair.now)), reply);
    assert_eq!(reply.transaction, request.transaction);
}

#[test]
fn a_lost_rtu_is_made_good_by_the_repeated_reply() {
    let (mut pair, reply) = Pair::replied();
    assert!(matches!(sent(pair.active.handle(&reply, pair.now)).message, Message::Wait(_)));
    let ready = sent(pair.active.establish().unwrap());
    let again = sent(expire(&mut pair.passive));
    assert_eq!(pair.active.handle(&again, pair.now), Step { send: Some(ready), notice: None });
    assert_eq!(pair.passive.handle(&ready, pair.now).notice, Some(Notice::Established));
    assert_eq!(pair.passive.handle(&ready, pair.now), Step::default());
}

#[test]
fn a_disconnection_that_overtakes_the_rtu_follows_it() {
    let (mut pair, _) = Pair::replied();
    let ready = sent(pair.active.establish().unwrap());
    assert_eq!(pair.passive.disconnect(pair.now), Step::default());
    let step = pair.passive.handle(&ready, pair.now);
    assert_eq!(step.notice, Some(Notice::Established));
    assert_eq!(pair.active.handle(&sent(step), pair.now).notice, DISCONNECTED);
}

#[test]
fn a_disconnection_is_agreed_to_and_ends_in_time_wait() {
    let Pair { mut active, mut passive, now } = Pair::established();
    let disconnect = sent(active.disconnect(now));
    assert_eq!(passive.handle(&disconnect, now), Step { send: None, notice: DISCONNECTED });
    assert_eq!(passive.handle(&disconnect, now), Step::default());
    let agreement = sent(passive.disconnect(now));
    assert_eq!(agreement.transaction, disconnect.transaction);
    assert_eq!(sent(passive.handle(&disconnect, now)), agreement);
    assert_eq!(answer_stray(&disconnect, Reason::NO_LISTENER), Some(agreement));
    assert_eq!(active.handle(&agreement, now).notice, DISCONNECTED);
    for mut end in [active, passive] {
        assert_eq!(expire(&mut end).notice, Some(Notice::TimeWaitOver));
    }
}

#[test]
fn both_ends_may_disconnect_at_once() {
    let Pair { mut active, mut passive, now } = Pair::established();
    let (from_active, from_passive) = (sent(active.disconnect(now)), sent(passive.disconnect(now)));
    let (at_active, at_passive) = (active.handle(&from_passive, now), passive.handle(&from_active, now));
    assert_eq!((at_active.notice, at_passive.notice), (DISCONNECTED, DISCONNECTED));
    assert_eq!(active.handle(&sent(at_passive), now), Step::default());
    assert_eq!((active.state(), passive.state()), (State::TimeWait, State::TimeWait));
}

#[test]
fn an_unanswered_disconnection_times_out() {
    let Pair { mut active, now, .. } = Pair::established();
    let disconnect = sent(active.disconnect(now));
    (0..REPEATS).for_each(|_| assert_eq!(sent(expire(&mut active)), disconnect));
    assert_eq!(expire(&mut active).notice, Some(Notice::Disconnected { timed_out: true }));
}

#[test]
fn a_disconnection_of_another_queue_pair_or_connection_is_ignored() {
    let Pair { mut active, mut passive, now } = Pair::established();
    let mad = sent(active.disconnect(now));
    let Message::Disconnect(right) = mad.message else { panic!("{mad:?}") };
    let other_ids = Ids { sender: 7, ..right.ids };
    for wrong in [Disconnect { receiver_queue_pair: 5, ..right }, Disconnect { ids: other_ids, ..right }] {
        assert_eq!(passive.handle(&Mad { message: Message::Disconnect(wrong), ..mad }, now), Step::default());
    }
    assert_eq!(passive.state(), State::Established);
}

#[test]
fn a_death_looks_like_the_closing_of_the_peers_end() {
    let stages: [fn() -> Pair; 3] = [|| Pair::requested().0, || Pair::replied().0, Pair::established];
    let reasons = [[Some(Reason::TIMEOUT), Some(Reason::CONSUMER)], [Some(Reason::CONSUMER); 2], [None; 2]];
    for (stage, reasons) in stages.into_iter().zip(reasons) {
        for (passive_goes, expected) in [false, true].into_iter().zip(reasons) {
            let ends = |Pair { active, passive, .. }| {
                if passive_goes { (passive, active) } else { (active, passive) }
            };
            let ((mut going, mut told), (_, mut bereft), now) =
                (ends(stage()), ends(stage()), Instant::now());
            for step in [told.handle(&sent(going.close(now)), now), bereft.handle_death(now)] {
                assert_eq!(reason(step), expected);
                assert!(expected.is_some() || step.notice == DISCONNECTED);
            }
            assert!(matches!(going.state(), State::Over | State::TimeWait));
        }
    }
}

#[test]
fn a_lookup_is_answered_once() {
    let (lookup, now) = (Lookup { sender: 1, service: 5, ..Lookup::default() }, Instant::now());
    let (mut asking, step) = Connection::look_up(lookup, now);
    assert_eq!(expire(&mut asking), step);
    let mut asked = Connection::looked_up(2, sent(step).transaction, &lookup);
    let reply = LookupReply { queue_pair: 0x33, ..LookupReply::default() };
    let answer = sent(asked.answer(reply).unwrap());
    let expected = LookupReply { receiver: 1, service: 5, ..reply };
    assert_eq!(asking.handle(&answer, now).notice, Some(Notice::LookedUp(expected)));
    assert_eq!((asking.handle(&answer, now), asking.deadline()), (Step::default(), None));
    assert!(asked.answer(reply).is_err());
}

#[test]
fn leaving_before_the_confirmation_still_disconnects() {
    let (mut pair, _) = Pair::replied();
    let ready = sent(pair.active.establish().unwrap());
    assert!(pair.passive.disconnect(pair.now).send.is_none());
    assert!(pair.passive.close(pair.now).send.is_none());
    let farewell = sent(pair.passive.handle(&ready, pair.now));
    assert_eq!(pair.active.handle(&farewell, pair.now).notice, DISCONNECTED);
}

#[test]
fn leaving_before_a_lost_confirmation_agrees_to_the_peers_disconnection() {
    let (Pair { mut active, mut passive, now }, _) = Pair::replied();
    let _lost = active.establish().unwrap();
    assert_eq!([passive.disconnect(now), passive.close(now)], [Step::default(); 2]);
    let agreement = sent(passive.handle(&sent(active.disconnect(now)), now));
    assert_eq!(active.handle(&agreement, now).notice, DISCONNECTED);
    assert_eq!(expire(&mut passive).notice, Some(Notice::TimeWaitOver));
}
