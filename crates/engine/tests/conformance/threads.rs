//! Calls from many threads, and many queue pairs at once.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use ghostnic_verbs::Counter;
use ghostnic_verbs::Status::Success;

use crate::case::{Case, case};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    vec![
        case(threads_share_one_queue_pair),
        case(threads_have_queue_pairs_of_their_own),
        case(a_queue_that_is_no_longer_polled_is_served_beside_one_that_is),
        case(a_send_completes_after_the_poller_of_its_receives_has_left),
        case(objects_come_and_go_beside_traffic),
        case(many_queue_pairs_share_a_peer_and_a_completion_queue),
        case(many_devices_send_to_one),
    ]
}

fn in_threads(count: usize, work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move || work(index))));
}

/// Every thread posts to both sides and polls both, so each takes the others' completions.
fn threads_share_one_queue_pair(rig: &Rig) {
    const EACH: usize = 200;
    const TOTAL: usize = 4 * EACH;
    let (a, b) = rig.pair(Options::depth(RC, TOTAL as u32));
    let (local, remote) = (rig.a.buffer(8 * TOTAL), rig.b.buffer(8 * TOTAL));
    local.write(0, &(0..TOTAL as u64).flat_map(u64::to_ne_bytes).collect::<Vec<_>>());
    let completed = [Mutex::new(Vec::new()), Mutex::new(Vec::new())];
    in_threads(4, |index| {
        for slot in index * EACH..(index + 1) * EACH {
            b.receive(slot as u64, &[remote.sge(8 * slot, 8)]);
            a.post(&Request::send(local.sge(8 * slot, 8)).id(slot as u64));
        }
        for (queue, completed) in [&a.sends, &b.receives].into_iter().zip(&completed) {
            let taken: Vec<_> = (0..EACH).map(|_| next(queue)).collect();
            assert!(taken.iter().all(|completion| completion.status() == Success));
            completed.lock().unwrap().extend(taken.iter().map(|completion| completion.id));
        }
    });
    let delivered = remote.contents().as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    let [sent, received] = completed.map(|ids| ids.into_inner().unwrap());
    for mut ids in [sent, received, delivered] {
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..TOTAL as u64));
    }
    remote.tolerate(0, 8 * TOTAL);
}

/// More threads than lanes, whose two ends are in different ones.
fn threads_have_queue_pairs_of_their_own(rig: &Rig) {
    const EACH: usize = 100;
    let _takes_a_lane = rig.b.peer(RC);
    let pairs: Vec<_> = (0..10).map(|_| rig.pair(Options::depth(RC, EACH as u32))).collect();
    in_threads(pairs.len(), |index| {
        let (a, b) = &pairs[index];
        for (from, to, local, remote) in [(a, b, &rig.a, &rig.b), (b, a, &rig.b, &rig.a)] {
            let (local, remote) = (local.buffer(8 * EACH), remote.buffer(8 * EACH));
            for slot in 0..EACH {
                to.receive(slot as u64, &[remote.sge(8 * slot, 8)]);
                from.post(&Request::send(local.sge(8 * slot, 8)).id(slot as u64));
            }
            (0..EACH as u64).for_each(|id| _ = (to.received(id, Success), from.sent(id, Success)));
            remote.assert_holds(0, &local.contents());
        }
    });
}

fn a_queue_that_is_no_longer_polled_is_served_beside_one_that_is(rig: &Rig) {
    let ((_, busy), (a, b)) = (rig.pair(RC), rig.pair(RC));
    let (is_done, start) = (AtomicBool::new(false), Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                assert!(try_next(&busy.receives).is_none());
                assert!(start.elapsed() < DEADLINE, "the other queue was served only once this one was left");
            }
        });
        for id in 0..10 {
            let polling_since = Instant::now();
            while polling_since.elapsed() < Duration::from_millis(3) {
                assert!(try_next(&b.receives).is_none());
            }
            b.receive_empty(id);
            a.post(&Request::empty().id(id));
            b.await_count(Counter::Receives, id + 1);
            b.received(id, Success);
            a.sent(id, Success);
        }
        is_done.store(true, SeqCst);
    });
}

/// Its two completion queues are in different lanes.
fn a_send_completes_after_the_poller_of_its_receives_has_left(rig: &Rig) {
    let [first, second] = [RC; 2].map(|transport| rig.a.peer(transport));
    let (a, b) = rig.join(rig.a.peer_on(RC, &first.sends, &second.receives), rig.b.peer(RC));
    for id in 0..10 {
        in_threads(1, |_| (0..1000).for_each(|_| assert!(try_next(&a.receives).is_none())));
        b.receive_empty(id);
        a.run(&Request::empty());
        b.received(id, Success);
    }
}

fn objects_come_and_go_beside_traffic(rig: &Rig) {
    in_threads(4, |index| {
        for round in 0..8 {
            let size = SMALL_AND_LARGE[(index + round) % 2];
            let ((a, b), local, remote) = (rig.pair(RC), rig.a.buffer(size), rig.b.buffer(2 * size));
            b.receive(1, &[remote.sge(size, size)]);
            a.post(&Request::write(local.all(), remote.all()).unsignaled());
            a.run(&Request::send(local.all()));
            b.received(1, Success);
            remote.assert_holds(0, &local.contents().repeat(2));
        }
    });
}

fn many_queue_pairs_share_a_peer_and_a_completion_queue(rig: &Rig) {
    const PAIRS: usize = 200;
    const EACH: usize = 4;
    const SIZE: usize = 1500;
    let [ours, theirs] = [&rig.a, &rig.b].map(|end| end.completion_queue((PAIRS * EACH) as u32));
    let (local, remote) = (rig.a.buffer(PAIRS * EACH * SIZE), rig.b.buffer(PAIRS * EACH * SIZE));
    let options = Options::depth(RC, EACH as u32);
    let mut pairs: Vec<_> = (0..PAIRS)
        .map(|_| (rig.a.peer_on(options, &ours, &ours), rig.b.peer_on(options, &theirs, &theirs)))
        .collect();
    pairs.iter_mut().for_each(|(a, b)| (rig.variant.link.connect)(a, b));
    for (slot, (a, b)) in pairs.iter().cycle().take(PAIRS * EACH).enumerate() {
        let id = (slot / PAIRS) as u64;
        b.receive(id, &[remote.sge(slot * SIZE, SIZE)]);
        a.post(&Request::send(local.sge(slot * SIZE, SIZE)).id(id));
    }
    for queue in [&ours, &theirs] {
        let mut due = HashMap::new();
        for _ in 0..PAIRS * EACH {
            let completion = next(queue);
            let id = due.entry(completion.queue_pair).or_insert(0);
            assert_eq!((completion.id, completion.status()), (*id, Success));
            *id += 1;
        }
        assert_eq!(due.len(), PAIRS);
    }
    remote.assert_holds(0, &local.contents());
}

fn many_devices_send_to_one(rig: &Rig) {
    const SIZE: usize = 50_000;
    let remote = rig.b.buffer(6 * SIZE);
    in_threads(6, |index| {
        let end = End::open(&rig.settings());
        let ((a, b), local) = (rig.join(end.peer(RC), rig.b.peer(RC)), end.buffer(SIZE + 4));
        for round in 0..4 {
            a.run(&Request::write(local.sge(round, SIZE), remote.sge(index * SIZE, SIZE)));
            a.mark(&b);
        }
        remote.expect(index * SIZE, &local.read(3, SIZE));
    });
    remote.verify();
}
