//! The requester and the responder as a pair, against the model: each message exactly once and in order, or the
//! right error.

mod pair;

use std::time::Duration;

use fastrand::Rng;
use ghostnic_proto::transport::{Failure, Retry, Terms};
use ghostnic_wire::roce::{Kind, Nak, Service};

use self::pair::*;

impl Dice for Rng {
    fn roll(&mut self, sides: u32) -> u32 {
        self.u32(..sides)
    }
}

fn request(kind: Kind, length: u32) -> Request {
    Request { kind: Some(kind), length, ..Request::default() }
}

fn requests(random: &mut Rng, kinds: &[Kind]) -> Vec<Request> {
    let mut one = || {
        let kind = *random.choice(kinds).unwrap();
        let packets = random.choice([0, 0, 1, 1, 2, 3, 31, 32, 70]).unwrap();
        let length = packets * MTU + random.choice([0, 0, 1, MTU - 1]).unwrap();
        match random.u32(..20) {
            0 => Request::default(),
            chance => Request {
                is_fenced: chance == 1,
                ..request(kind, if kind.is_answered() && kind != Kind::Read { 8 } else { length })
            },
        }
    };
    (0..30).map(|_| one()).collect()
}

fn harm(random: &mut Rng) -> Harm {
    let mut chance = || random.choice([0, 0, 2, 10, 25]).unwrap();
    Harm { loss: chance(), duplication: chance(), lateness: chance(), not_ready: chance(), buffer: None }
}

/// With this timeout, only a responder that has stopped spends the retries.
const PATIENT: Terms = Terms { timeout: 20, ..RELIABLE };

#[test]
fn each_message_is_carried_out_once_and_in_order() {
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let requests = requests(random, &[CARRYING, ANSWERED].concat());
        let mut pair = Pair::new(Rng::with_seed(seed), PATIENT, harm(random), &requests);
        assert_eq!(pair.run(), Ok(()), "seed {seed}");
        assert!((pair.executed, pair.queue.completed) == model(&requests), "seed {seed}");
    }
}

#[test]
fn a_bad_request_fails_in_its_turn_and_nothing_follows_it() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let mut requests = requests(random, &[CARRYING, ANSWERED].concat());
        let (bad, has_fault, harm) = (random.usize(..requests.len()), random.bool(), harm(random));
        requests[bad] = Request { has_fault, key: BAD_KEY, ..request(Kind::Write, 3 * MTU) };
        let mut pair = Pair::new(Rng::with_seed(seed), PATIENT, harm, &requests);
        let (failure, (executed, fetched)) = (pair.run().unwrap_err(), model(&requests[..bad]));
        assert!(pair.executed == executed && fetched.starts_with(&pair.queue.completed), "seed {seed}");
        // A broken responder repeats neither its refusal nor its earlier answers.
        if has_fault || harm.loss + harm.lateness == 0 || !matches!(failure, Failure::Silence { .. }) {
            let expected = if has_fault { Failure::Local(()) } else { Failure::Nak(Nak::RemoteAccess) };
            assert_eq!((failure, pair.queue.completed.len()), (expected, bad), "seed {seed}");
        }
    }
}

#[test]
fn an_unreliable_message_arrives_whole_or_not_at_all() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let (requests, harm) = (requests(random, &CARRYING), harm(random));
        let mut pair = Pair::new(
            Rng::with_seed(seed),
            Terms { service: Service::Unreliable, ..RELIABLE },
            harm,
            &requests,
        );
        assert_eq!((pair.run(), pair.queue.completed.len()), (Ok(()), requests.len()));
        let (sent, _) = model(&requests);
        assert!(pair.executed.iter().all(|message| sent.contains(message)), "seed {seed}");
        if harm.duplication + harm.lateness == 0 {
            let mut rest = sent.iter();
            assert!(pair.executed.iter().all(|message| rest.any(|sent| sent == message)), "seed {seed}");
            assert!(harm.loss + harm.not_ready != 0 || pair.executed == sent, "seed {seed}");
        }
    }
}

#[test]
fn only_the_queue_pairs_own_timeout_spends_retries() {
    let mut pair = Pair::new(
        Rng::with_seed(0),
        Terms { retry_count: 2, ..RELIABLE },
        Harm { loss: 100, ..Harm::default() },
        &[request(Kind::Send, 8)],
    );
    assert_eq!(pair.run(), Err(Failure::Silence { expected: None }));
    let timeout = Duration::from_nanos(4096 << 14);
    assert!((2 * timeout..3 * timeout).contains(&pair.elapsed) && pair.queue.retries.len() > 2);

    let harm = Harm { loss: 5, ..Harm::default() };
    let mut pair = Pair::new(
        Rng::with_seed(0),
        Terms { retry_count: 0, ..RELIABLE },
        harm,
        &[request(Kind::Write, 8); 1000],
    );
    assert_eq!(pair.run(), Ok(()));
    assert!(pair.queue.retries.len() > 20 && pair.elapsed < timeout);
}

#[test]
fn a_missing_receive_is_waited_for_as_often_as_allowed() {
    let harm = Harm { not_ready: 100, ..Harm::default() };
    let mut pair = Pair::new(
        Rng::with_seed(0),
        Terms { rnr_retry: 3, ..RELIABLE },
        harm,
        &[request(Kind::Send, 9 * MTU)],
    );
    assert_eq!(pair.run(), Err(Failure::NotReady { timer: 3 }));
    assert_eq!(pair.queue.retries, [Retry::NotReady; 3]);
    assert!(pair.elapsed >= 3 * Duration::from_micros(30));
}

#[test]
fn a_fast_sender_does_not_collapse_on_a_full_buffer() {
    const PACKETS: u32 = 16_000;
    for buffer in [24, 48, 100] {
        let harm = Harm { buffer: Some(buffer), ..Harm::default() };
        let mut pair = Pair::new(
            Rng::with_seed(0),
            RELIABLE,
            harm,
            &[request(Kind::Write, 16 * MTU); PACKETS as usize / 16],
        );
        assert_eq!(pair.run(), Ok(()));
        assert!(pair.elapsed < Duration::from_micros(PACKETS.into()) * 3 / 2, "{buffer}: {:?}", pair.elapsed);
    }
}
