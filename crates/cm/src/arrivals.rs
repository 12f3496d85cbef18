//! Incoming messages, and the new ids that requests make.

use std::net::SocketAddr;

use ghostnic_proto::connection::{Connection, answer_stray};
use ghostnic_verbs::management::Station;
use ghostnic_wire::cm::{IpHeader, Mad, Message, PathRecord, Reason};

use crate::calls::Call;
use crate::event::Report;
use crate::id::{Entry, Stage};
use crate::manager::Table;
use crate::{Detail, Ece, EventKind, Parameters, Route, Service};

impl Table {
    pub fn receive(&mut self, from: Station, mad: &Mad) {
        if let Some(call) = self.calls.find(from, mad) {
            self.drive(call, |connection, now| connection.handle(mad, now));
        } else if let Err(reason) = self.admit(from, mad)
            && let Some(answer) = answer_stray(mad, reason)
        {
            // If it is lost, the question comes again.
            let _ = self.link.send(from, &answer.emit());
        }
    }

    fn listener(&self, service: u64, header: &IpHeader) -> Option<&Entry> {
        let mut listeners = self.listeners.get(&service)?.iter().filter_map(|key| self.entries.get(key));
        listeners
            .find(|entry| entry.lease.as_ref().is_some_and(|lease| lease.binding.serves(header.destination)))
    }

    /// Makes an id for a request or a lookup, and tells its listener.
    fn admit(&mut self, from: Station, mad: &Mad) -> Result<(), Reason> {
        let (service_id, private) = match &mad.message {
            Message::Request(request) => (request.service, &request.private.0[..]),
            Message::Lookup(lookup) => (lookup.service, &lookup.private.0[..]),
            _ => return Err(Reason::NO_LISTENER),
        };
        let (header, data) = IpHeader::parse(private).ok_or(Reason::NO_LISTENER)?;
        let listener = self.listener(service_id, &header).ok_or(Reason::NO_LISTENER)?;
        if matches!(listener.stage, Stage::Listening { backlog } if listener.waiting_requests >= backlog) {
            return Ok(());
        }
        let &Entry { key: listener_key, space, service, tag, .. } = listener;
        let queue = listener.queue.clone();
        let source = SocketAddr::new(header.destination, service_id as u16);
        let mut route = Route { source: Some(source), destination: Some(header.source), ..Route::default() };

        let id = self.calls.unused_id();
        let (connection, parameters) = match &mad.message {
            Message::Request(request)
                if service != Service::Datagram
                    && service.transport() == (request.transport, request.extended_transport) =>
            {
                if let Some(stale) = self.calls.using(from, request.offer.queue_pair) {
                    self.drive(stale, Connection::disconnect);
                    return Err(Reason::STALE);
                }
                (route.path, route.is_resolved) = (Some(PathRecord::answering(request)), true);
                let parameters = Parameters::heard(&request.offer, request.retry_count, data);
                (Connection::requested(id, mad.transaction, request), parameters)
            }
            Message::Lookup(lookup) if service == Service::Datagram => {
                let port = &self.description.port;
                let path =
                    PathRecord { source_gid: port.gids[0].0, pkey: lookup.pkey, ..PathRecord::default() };
                route.path = Some(path);
                let parameters = Parameters { private_data: data.into(), ..Parameters::default() };
                (Connection::looked_up(id, mad.transaction, lookup), parameters)
            }
            _ => return Err(Reason::CONSUMER),
        };

        let entry = self.add(queue, space, service, tag);
        (entry.stage, entry.route, entry.call) = (Stage::Requested, route, Some(id));
        entry.remote_ece = Ece { vendor: connection.terms().theirs.vendor, options: mad.options };
        let owner = entry.key;
        let caller = Some(mad.message.ids().sender);
        self.calls.insert(id, Call { connection, station: Some(from), owner, caller });
        let report = Report::new(EventKind::ConnectRequest, 0, Detail::Peer(parameters));
        if let Some(listener) = self.entries.get_mut(&listener_key) {
            listener.report(Report { newcomer: Some(owner), ..report });
        }
        Ok(())
    }
}
