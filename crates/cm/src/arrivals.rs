//! Incoming messages, and the new ids that requests make.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use ghostnic_proto::connection::{Connection, State, answer_stray};
use ghostnic_verbs::management::Station;
use ghostnic_verbs::{Gid, Mtu};
use ghostnic_wire::cm::{IpHeader, Mad, Message, PathRecord, Reason, Reject};

use crate::calls::Call;
use crate::event::Report;
use crate::id::{Entry, Key, Stage};
use crate::manager::Table;
use crate::rails::device_at;
use crate::{Detail, Ece, EventKind, Parameters, Route, Service};

/// How long a request waits for a listener that may be on its way: where an id is bound, or where its sender has a
/// connection already.
///
/// qperf and perftest tell their client to go ahead just before they listen. On hardware the client needs longer
/// than that to resolve a route and make a queue pair; here it would come too early.
const GRACE: Duration = Duration::from_millis(500);

/// A request that is refused for now.
pub(crate) struct EarlyRequest {
    pub from: Station,
    pub until: Instant,
    mad: Mad,
}

enum Refusal {
    For(Reason),
    /// Its end may be on the way: a listener, or the withdrawal of an earlier request.
    ForNow(Reason),
}

const NO_LISTENER: Refusal = Refusal::For(Reason::NO_LISTENER);
const NO_LISTENER_YET: Refusal = Refusal::ForNow(Reason::NO_LISTENER);

impl Table {
    pub fn receive(&mut self, from: Station, mad: &Mad) {
        if let Some(call) = self.calls.find(from, mad) {
            if matches!(mad.message, Message::Reply(_) | Message::LookupReply(_)) {
                self.aim(self.calls.get(call).map(|call| call.owner), from);
            }
            self.drive(call, |connection, now| connection.handle(mad, now));
            if matches!(mad.message, Message::Reject(_)) {
                self.retry_early_requests();
            }
            return;
        }
        // The peer may have repeated a request that waits, or given up on it.
        self.early.retain(|early| (early.from, early.mad.message.ids()) != (from, mad.message.ids()));
        self.admit_or_refuse(EarlyRequest { from, until: Instant::now() + GRACE, mad: *mad });
        self.set_alarm();
        self.pair_with_withdrawal(from, mad);
    }

    /// On a wire, the rejection by which a caller gives up can overtake its request, and nothing repeats it.
    fn pair_with_withdrawal(&mut self, from: Station, mad: &Mad) {
        let ids = mad.message.ids();
        let (caller, now) = ((from, mad.transaction, ids.sender), Instant::now());
        match mad.message {
            Message::Reject(_) if ids.receiver == 0 => self.withdrawals.remember(caller, now),
            Message::Request(_) if self.withdrawals.take(caller, now) => {
                let message = Message::Reject(Reject { ids, reason: Reason::TIMEOUT, ..Reject::default() });
                self.receive(from, &Mad { message, ..*mad });
            }
            _ => {}
        }
    }

    /// Points an id's path at whoever answered, which may be on another node than was assumed.
    fn aim(&mut self, id: Option<Key>, answerer: Station) {
        if let Some(there) = self.link.locate_station(answerer)
            && let Some(path) = id.and_then(|id| self.entries.get_mut(&id)?.route.path.as_mut())
        {
            (path.destination_lid, path.destination_gid) = (there.lid, there.gid.0);
        }
    }

    pub fn retry_early_requests(&mut self) {
        std::mem::take(&mut self.early).into_iter().for_each(|request| self.admit_or_refuse(request));
    }

    fn admit_or_refuse(&mut self, request: EarlyRequest) {
        let reason = match self.admit(request.from, &request.mad) {
            Ok(()) => return,
            Err(Refusal::ForNow(_)) if Instant::now() < request.until => return self.early.push(request),
            Err(Refusal::For(reason) | Refusal::ForNow(reason)) => reason,
        };
        if let Some(answer) = answer_stray(&request.mad, reason) {
            // If it is lost, the question comes again.
            let _ = self.link.send(request.from, &answer.emit());
        }
    }

    /// The listener for an address, and its backlog.
    fn listener(&self, from: Station, service: u64, address: IpAddr) -> Result<(&Entry, usize), Refusal> {
        let mut refusal = NO_LISTENER;
        for entry in self.servers.get(&service).into_iter().flatten().filter_map(|key| self.entries.get(key))
        {
            match (entry.stage, entry.lease.as_ref().is_some_and(|lease| lease.binding.serves(address))) {
                (Stage::Listening { backlog }, true) => return Ok((entry, backlog)),
                (Stage::Bound, true) => refusal = NO_LISTENER_YET,
                _ => {}
            }
        }
        let address = Some(SocketAddr::new(address, service as u16));
        let is_known = self.peers(|route| route.source == address).any(|peer| peer == from);
        Err(if is_known { NO_LISTENER_YET } else { refusal })
    }

    /// The peers of the established connections that have a `wanted` route.
    pub fn peers(&self, wanted: impl Fn(&Route) -> bool) -> impl Iterator<Item = Station> {
        let entries = self.entries.values().filter(move |entry| wanted(&entry.route));
        let calls = entries.filter_map(|entry| self.calls.get(entry.call?));
        // On a wire, the peer's next request can overtake its confirmation.
        calls
            .filter(|call| matches!(call.connection.state(), State::Established | State::ReplySent))
            .filter_map(|call| call.station)
    }

    /// Makes an id for a request or a lookup, and tells its listener.
    fn admit(&mut self, from: Station, mad: &Mad) -> Result<(), Refusal> {
        let (service_id, private) = match &mad.message {
            Message::Request(request) => (request.service, &request.private.0[..]),
            Message::Lookup(lookup) => (lookup.service, &lookup.private.0[..]),
            _ => return Err(NO_LISTENER),
        };
        let (header, data) = IpHeader::parse(private).ok_or(NO_LISTENER)?;
        let source = SocketAddr::new(header.destination, service_id as u16);
        let here = self.link.locate(source).ok().flatten().ok_or(NO_LISTENER)?;
        let (listener, backlog) = self.listener(from, service_id, header.destination)?;
        if listener.waiting_requests >= backlog {
            return Ok(());
        }
        let &Entry { key: listener_key, space, service, tag, .. } = listener;
        let queue = listener.queue.clone();
        let mut route = Route { source: Some(source), destination: Some(header.source), ..Route::default() };

        let id = self.unused_id(Some(from));
        let (connection, parameters) = match &mad.message {
            Message::Request(request)
                if service != Service::Datagram
                    && service.transport() == (request.transport, request.extended_transport) =>
            {
                let port = &self.ports[device_at(source.ip(), self.ports.len())];
                if port.protocol.is_ethernet() && !port.gids.contains(&Gid(request.path.receiver_gid)) {
                    return Err(Refusal::For(Reason::UNKNOWN_GID));
                }
                if Mtu::from_code(request.mtu.into()).is_none_or(|mtu| mtu > port.mtu) {
                    return Err(Refusal::For(Reason::UNSUITABLE_MTU));
                }
                if let Some(stale) = self.calls.using(from, request.offer.queue_pair) {
                    let is_established = self
                        .calls
                        .get(stale)
                        .is_some_and(|call| call.connection.state() == State::Established);
                    self.drive(stale, Connection::disconnect);
                    // On a wire, a queue pair's next request can overtake the withdrawal of its last.
                    let refusal = if is_established { Refusal::For } else { Refusal::ForNow };
                    return Err(refusal(Reason::STALE));
                }
                let mut path = PathRecord::answering(request);
                if self.link.locate_station(from).is_some() {
                    // The caller could not know which node would answer.
                    (path.source_lid, path.source_gid) = (here.lid, here.gid.0);
                }
                (route.path, route.is_resolved) = (Some(path), true);
                let parameters = Parameters::heard(&request.offer, request.retry_count, data);
                (Connection::requested(id, mad.transaction, request), parameters)
            }
            Message::Lookup(lookup) if service == Service::Datagram => {
                let path = PathRecord { source_gid: here.gid.0, pkey: lookup.pkey, ..PathRecord::default() };
                route.path = Some(path);
                let parameters = Parameters { private_data: data.into(), ..Parameters::default() };
                (Connection::looked_up(id, mad.transaction, lookup), parameters)
            }
            _ => return Err(Refusal::For(Reason::CONSUMER)),
        };

        let entry = self.add(queue, space, service, tag);
        (entry.stage, entry.route, entry.call) = (Stage::Requested, route, Some(id));
        entry.remote_ece = Ece { vendor: connection.terms().theirs.vendor, options: mad.options };
        let owner = entry.key;
        let caller = Some(mad.message.ids().sender);
        let call = Call { connection, station: Some(from), owner, caller };
        call.bequeath(id, &*self.link);
        self.calls.insert(id, call);
        let report = Report::new(EventKind::ConnectRequest, 0, Detail::Peer(parameters));
        if let Some(listener) = self.entries.get_mut(&listener_key) {
            listener.report(Report { newcomer: Some(owner), ..report });
        }
        Ok(())
    }
}
