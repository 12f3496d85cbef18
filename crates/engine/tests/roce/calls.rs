//! The connection manager's messages, in an order that only a network gives them.

use std::time::Instant;

use ghostnic_cm::EventKind;
use ghostnic_proto::connection::{Connection, Step};
use ghostnic_verbs::management::{PortSpace, service_id};
use ghostnic_verbs::{Gid, Mtu, Transport};
use ghostnic_wire::cm::{IpHeader, Private, Reason, Request, RequestPath};
use ghostnic_wire::roce::{Header, Kind, Place};

use crate::rig::Rig;
use crate::roce;
use crate::stranger::Stranger;

#[test]
fn a_withdrawal_may_overtake_its_request_or_be_overtaken_by_the_next() {
    let rig = Rig::new(roce());
    let stranger = Stranger::new(&rig, Transport::Datagram);
    let (theirs, ours) = stranger.addresses();
    let listener = rig.a.listener(&ours.to_string(), 2);
    let private =
        Private::new(&IpHeader { source: (theirs, 1).into(), destination: ours }.emit(&[])).unwrap();
    let service = service_id(PortSpace::Tcp, listener.address().port());
    let path = RequestPath { receiver_gid: Gid::from(ours).0, ..RequestPath::default() };
    let call = |sender| {
        let request =
            Request { sender, service, mtu: Mtu::Bytes256 as u8, path, private, ..Request::default() };
        Connection::connect(request, 0, Instant::now())
    };
    let header = Header {
        destination: 1,
        source: 1,
        qkey: 0x8001_0000,
        ..stranger.header(Kind::Send, Place::Only, 0)
    };
    let send = |step: Step| stranger.send(header, &step.send.unwrap().emit());
    let can_be_answered = || {
        let request = listener.expect(EventKind::ConnectRequest);
        request.newcomer.as_ref().unwrap().reject(Reason::CONSUMER, &[]).is_ok()
    };

    let (mut withdrawn, its_request) = call(7);
    send(withdrawn.close(Instant::now()));
    send(call(8).1);
    assert!(can_be_answered());
    send(its_request);
    assert!(!can_be_answered());

    // All of these calls name one queue pair, which can have only one.
    let (mut withdrawn, its_request) = call(9);
    send(its_request);
    let _unanswered = listener.expect(EventKind::ConnectRequest);
    send(call(10).1);
    send(withdrawn.close(Instant::now()));
    assert!(can_be_answered());
}
