//! Connecting, accepting, rejecting and disconnecting.

use std::io;
use std::time::Instant;

use ghostnic_proto::connection::{Connection, REPEATS, RESPONSE_TIMEOUT, State, answer_stray};
use ghostnic_verbs::Limits;
use ghostnic_verbs::management::{PortSpace, service_id};
use ghostnic_wire::cm::{IpHeader, Lookup, LookupReply, LookupStatus, Offer, Private, Reason, Request};

use crate::calls::Call;
use crate::id::{Entry, Stage};
use crate::{Error, Id, QueuePair, Result, Service};

/// `rdma_conn_param`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    pub private_data: Vec<u8>,
    /// Reads and atomics that we serve at once, or [`Self::MOST`].
    pub responder_resources: u8,
    /// Reads and atomics that we may have outstanding, or [`Self::MOST`].
    pub initiator_depth: u8,
    pub flow_control: bool,
    pub retry_count: u8,
    pub rnr_retry: u8,
    /// This and `queue_pair` describe a queue pair that the program drives itself.
    pub shared_receive_queue: bool,
    pub queue_pair: u32,
}

const MOST_RETRIES: u8 = 7;

impl Parameters {
    /// As many as the device allows, and in an accept as the peer asked for.
    pub const MOST: u8 = u8::MAX;

    /// What a program gets that gives none.
    pub fn generous() -> Self {
        Self {
            responder_resources: Self::MOST,
            initiator_depth: Self::MOST,
            retry_count: MOST_RETRIES,
            rnr_retry: MOST_RETRIES,
            ..Self::default()
        }
    }

    pub(crate) fn heard(offer: &Offer, retry_count: u8, private_data: &[u8]) -> Self {
        Self {
            private_data: private_data.into(),
            responder_resources: offer.initiator_depth,
            initiator_depth: offer.responder_resources,
            flow_control: offer.flow_control,
            retry_count,
            rnr_retry: offer.rnr_retry,
            shared_receive_queue: offer.shared_receive_queue,
            queue_pair: offer.queue_pair,
        }
    }
}

/// A vendor's options of enhanced connection establishment. They are carried, and mean nothing to the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ece {
    pub vendor: u32,
    pub options: u32,
}

fn private<const N: usize>(header: Option<IpHeader>, data: &[u8]) -> Result<Private<N>> {
    match header {
        Some(header) => Private::new(&header.emit(data)),
        None => Private::new(data),
    }
    .ok_or(Error::PrivateDataTooLong { length: data.len(), most: N - header.map_or(0, |_| IpHeader::BYTES) })
}

impl Entry {
    fn call(&self) -> Result<u32> {
        self.call.ok_or(Error::WrongStage("connecting or connected"))
    }
}

impl Id {
    /// What we tell the peer. `asked` has the responder resources and the initiator depth that `MOST` stands for.
    pub(crate) fn offer(
        &self,
        pair: Option<&dyn QueuePair>,
        given: Option<&Parameters>,
        asked: [u8; 2],
    ) -> Result<(Offer, Parameters)> {
        let (space, psn, route) = self.with(|entry| Ok((entry.space, entry.psn, entry.route)))?;
        if space == PortSpace::Tcp && pair.is_none() && given.is_none() {
            return Err(Error::Unsuitable("has no queue pair, so it needs parameters"));
        }
        let parameters = given.cloned().unwrap_or_else(Parameters::generous);
        let description = self.manager.description_of(&route);
        let Limits { incoming_reads, outgoing_reads, .. } = description.limits;
        let limit = |what, value, asked: u8, most| match value {
            Parameters::MOST => Ok(asked.min(most)),
            value if value > most && space == PortSpace::Tcp => Err(Error::TooLarge { what, value, most }),
            value => Ok(value),
        };
        let offer = Offer {
            guid: description.node_guid,
            queue_pair: pair.map_or(parameters.queue_pair & ghostnic_wire::LOW_24, QueuePair::number),
            psn,
            responder_resources: limit(
                "responder_resources",
                parameters.responder_resources,
                asked[0],
                incoming_reads,
            )?,
            initiator_depth: limit("initiator_depth", parameters.initiator_depth, asked[1], outgoing_reads)?,
            rnr_retry: parameters.rnr_retry.min(MOST_RETRIES),
            flow_control: parameters.flow_control,
            shared_receive_queue: pair
                .map_or(parameters.shared_receive_queue, QueuePair::has_shared_receive_queue),
            vendor: 0,
        };
        Ok((offer, parameters))
    }

    /// Asks for a connection, or with datagrams for the number of the listener's queue pair.
    pub fn connect(&self, pair: Option<&dyn QueuePair>, parameters: Option<&Parameters>) -> Result<()> {
        self.manager.device().permit("rdma_connect")?;
        if self.has_streams() {
            return self.connect_stream(pair, parameters);
        }
        let (offer, parameters) = self.offer(pair, parameters, [Parameters::MOST; 2])?;
        let table = &mut *self.manager.table();
        let entry = table.entry(self.key)?;
        let (source, destination, path) = entry.resolved_route()?;
        let Entry { space, local_ece, .. } = *entry;
        let holder = table.link.find_listener(space, source.ip(), destination);
        // Whoever we are connected to at that address may be about to listen there.
        let station = holder
            .map_err(Error::system("find the listener"))?
            .or_else(|| table.peers(|route| route.destination == Some(destination)).next());
        let header = Some(IpHeader { source, destination: destination.ip() });
        let (sender, service, now) =
            (table.unused_id(station), service_id(space, destination.port()), Instant::now());
        let (connection, step) = if self.service == Service::Datagram {
            let private = private(header, &parameters.private_data)?;
            Connection::look_up(Lookup { sender, pkey: path.pkey, service, private }, now)
        } else if self.service == Service::ExtendedReceive {
            return Err(Error::Unsuitable("is for XRC's receiving end, which only listens"));
        } else {
            let (transport, extended_transport) = self.service.transport();
            let request = Request {
                sender,
                service,
                offer: Offer { vendor: local_ece.vendor, ..offer },
                transport,
                extended_transport,
                receiver_timeout: RESPONSE_TIMEOUT,
                sender_timeout: RESPONSE_TIMEOUT,
                repeats: REPEATS,
                retry_count: parameters.retry_count.min(MOST_RETRIES),
                pkey: path.pkey,
                mtu: path.mtu,
                path: path.for_request(),
                private: private(header, &parameters.private_data)?,
            };
            Connection::connect(request, local_ece.options, now)
        };

        let mut call = Call { connection, station, owner: self.key, caller: None };
        call.bequeath(sender, &*table.link);
        match step.send.zip(station).map(|(mad, station)| table.link.send(station, &mad.emit())) {
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => call.station = None,
            sent => sent.transpose().map(drop).map_err(Error::system("reach the listener"))?,
        }
        let station = call.station;
        let entry = table.entry(self.key)?;
        (entry.stage, entry.call) = (Stage::Connecting, Some(sender));
        table.calls.insert(sender, call);
        if station.is_none()
            && let Some(refusal) = step.send.and_then(|mad| answer_stray(&mad, Reason::NO_LISTENER))
        {
            table.drive(sender, |connection, now| connection.handle(&refusal, now));
        }
        table.set_alarm();
        Ok(())
    }

    /// Makes the queue pair ready and answers the request. If the answer cannot be given, the peer is rejected.
    pub fn accept(&self, pair: Option<&dyn QueuePair>, parameters: Option<&Parameters>) -> Result<()> {
        self.manager.device().permit("rdma_accept")?;
        if self.has_streams() {
            return self.accept_stream(pair, parameters);
        }
        let terms = self.terms()?.ok_or(Error::WrongStage("that of a connection request"))?;
        let (offer, parameters) =
            self.offer(pair, parameters, [terms.responder_resources, terms.initiator_depth])?;
        if self.service != Service::Datagram {
            self.make_ready(pair, Some(&offer))?;
        }
        self.reply(offer, &parameters.private_data).inspect_err(|_| {
            // The first error is the one to report.
            let _ = (Self::stop(pair), self.reject(Reason::CONSUMER, &[]));
        })
    }

    fn reply(&self, offer: Offer, data: &[u8]) -> Result<()> {
        let table = &mut *self.manager.table();
        let entry = table.entry(self.key)?;
        let (call, stage, qkey) = (entry.call()?, entry.stage, entry.qkey());
        let (offer, options) = (Offer { vendor: entry.remote_ece.vendor, ..offer }, entry.local_ece.options);
        if stage != Stage::Requested {
            return Err(Error::WrongStage("that of a connection request"));
        }
        if self.service == Service::Datagram {
            let (queue_pair, private) = (offer.queue_pair, private(None, data)?);
            let reply = LookupReply { queue_pair, qkey, private, ..LookupReply::default() };
            return table.try_drive(call, |connection, _| connection.answer(reply));
        }
        let private = private(None, data)?;
        // Sending can find the peer dead, and the program must hear of that.
        entry.stage = Stage::Connecting;
        table.try_drive(call, |connection, now| connection.accept(offer, private, options, now))
    }

    pub fn reject(&self, reason: Reason, data: &[u8]) -> Result<()> {
        if self.has_streams() {
            return self.reject_stream(data);
        }
        let table = &mut *self.manager.table();
        let call = table.entry(self.key)?.call()?;
        if self.service == Service::Datagram {
            let private = private(None, data)?;
            let reply = LookupReply { status: LookupStatus::REJECTED, private, ..LookupReply::default() };
            table.try_drive(call, |connection, _| connection.answer(reply))
        } else {
            let private = private(None, data)?;
            table.try_drive(call, |connection, now| connection.reject(reason, private, now))
        }
    }

    /// Completes a connection after its response, once the queue pair is ready.
    pub fn establish(&self) -> Result<()> {
        let table = &mut *self.manager.table();
        let call = table.entry(self.key)?.call()?;
        table.try_drive(call, |connection, _| connection.establish())
    }

    /// The program has seen data arrive at the passive end, which proves that the connection stands.
    pub fn notice_data(&self) -> Result<()> {
        let table = &mut *self.manager.table();
        let call = table.entry(self.key)?.call()?;
        match table.try_drive(call, Connection::notice_data) {
            Err(Error::WrongState(State::Established)) => Err(Error::Established),
            outcome => outcome,
        }
    }

    /// Flushes the queue pair, and starts a disconnection or agrees to the peer's.
    pub fn disconnect(&self, pair: Option<&dyn QueuePair>) -> Result<()> {
        self.manager.device().permit("rdma_disconnect")?;
        if self.has_streams() {
            return self.disconnect_stream();
        }
        Self::stop(pair)?;
        let table = &mut *self.manager.table();
        let entry = table.entry(self.key)?;
        // Linux allows it for a listener that is tied to a device, and does nothing.
        if matches!(entry.stage, Stage::Listening { .. }) && entry.route.path.is_some() {
            return Ok(());
        }
        let call = entry.call()?;
        table.try_drive(call, |connection, now| Ok(connection.disconnect(now)))
    }

    pub fn set_local_ece(&self, ece: Ece) -> Result<()> {
        self.manager.table().entry(self.key)?.local_ece = ece;
        Ok(())
    }

    pub fn remote_ece(&self) -> Result<Ece> {
        self.with(|entry| Ok(entry.remote_ece))
    }
}
