//! P_Keys, and the counts of messages that were dropped for their keys.

use ghostnic_verbs::{Counter, Status, Transport, Violations};

use crate::case::{Case, all_need, all_once, case, over};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![case(two_limited_members_cannot_write)];
    cases.extend(all_once(over(&TRANSPORTS, a_limited_member_talks_to_a_full_one)));
    cases.extend(all_once(over(&[UC, UD], a_message_between_limited_members_is_dropped_and_counted)));
    let mut cases = all_need(Feature::Lids, cases);
    cases.push(case(a_wrong_qkey_is_counted).needs(Feature::Transport(UD)).once_per_link());
    cases
}

fn limited(rig: &Rig, mut options: Options) -> Options {
    let pkeys = &rig.a.description().port.pkeys;
    options.attributes.pkey_index = pkeys.iter().position(|&pkey| pkey == 0x7fff).unwrap() as u16;
    options
}

fn violations(end: &End) -> Violations {
    end.context.device().port_status().violations
}

fn violations_after_refusal(peer: &Peer) -> Violations {
    peer.await_count(Counter::Refusals, 1);
    violations(&peer.end)
}

fn a_limited_member_talks_to_a_full_one(rig: &Rig, transport: Transport) {
    let (a, b) = rig.join(rig.a.peer(limited(rig, transport.into())), rig.b.peer(transport));
    a.mark(&b);
    assert_eq!([&rig.a, &rig.b].map(violations), [Violations { pkey: 0, qkey: 0 }; 2]);
}

fn a_message_between_limited_members_is_dropped_and_counted(rig: &Rig, transport: Transport) {
    let (a, b) = rig.cold_pair(limited(rig, transport.into()));
    b.receive_empty(1);
    a.run(&Request::empty());
    assert_eq!(violations_after_refusal(&b), Violations { pkey: 1, qkey: 0 });
    b.assert_no_completion();
}

fn two_limited_members_cannot_write(rig: &Rig) {
    let (a, b) = rig.cold_pair(limited(rig, Options::impatient()));
    let (local, remote) = (rig.a.buffer(8), rig.b.buffer(8));
    a.post(&Request::write(local.all(), remote.all()));
    a.sent(0, Status::RetryExceeded);
    assert_ne!(violations_after_refusal(&b).pkey, 0);
}

fn a_wrong_qkey_is_counted(rig: &Rig) {
    let (mut a, b) = rig.pair(UD);
    a.remote_qkey += 1;
    a.run(&Request::empty());
    assert_eq!(violations_after_refusal(&b), Violations { pkey: 0, qkey: 1 });
}
