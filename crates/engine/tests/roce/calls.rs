//! The connection manager's messages, in an order that only a network gives them.

use std::time::Instant;

use ghostnic_cm::EventKind;
use ghostnic_proto::connection::Connection;
use ghostnic_verbs::management::{PortSpace, service_id};
use ghostnic_verbs::{Gid, Mtu, Transport};
use ghostnic_wire::cm::{IpHeader, Private, Reason, Request, RequestPath};
use ghostnic_wire::roce::{Header, Kind, Place};

use crate::rig::Rig;
use crate::roce;
use crate::stranger::Stranger;

#[test]
fn a_withdrawal_that_overtakes_its_request_still_ends_it() {
    let rig = Rig::new(roce());
    let stranger = Stranger::new(&rig, Transport::Datagram);
    let (theirs, ours) = stranger.addresses();
    let listener = rig.a.listener(&ours.to_string(), 1);
    let mut private = Private::default();
    let header = IpHeader { source: (theirs, 1).into(), destination: ours }.emit(&[]);
    private.0[..header.len()].copy_from_slice(&header);
    let request = Request {
        sender: 7,
        service: service_id(PortSpace::Tcp, listener.address().port()),
        mtu: Mtu::Bytes256 as u8,
        path: RequestPath { receiver_gid: Gid::from(ours).0, ..RequestPath::default() },
        private,
        ..Request::default()
    };
    let (mut caller, asking) = Connection::connect(request, 0, Instant::now());
    let header = Header {
        destination: 1,
        source: 1,
        qkey: 0x8001_0000,
        ..stranger.header(Kind::Send, Place::Only, 0)
    };
    for step in [caller.close(Instant::now()), asking] {
        stranger.send(header, &step.send.unwrap().emit());
    }

    let _request = listener.expect(EventKind::ConnectRequest);
    assert_eq!(listener.expect(EventKind::Rejected).status, i32::from(Reason::TIMEOUT.0));
}
