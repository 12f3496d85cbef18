//! Takes an id's queue pair through its states.

use std::io;

use ghostnic_proto::connection::{self, Terms};
use ghostnic_verbs::management::PortSpace;
use ghostnic_verbs::{Access, AttributeMask as M, Attributes, Mtu, Path, Port, State};
use ghostnic_wire::cm::{Offer, Reason};

use crate::addressing::to_path;
use crate::id::Entry;
use crate::{Detail, Error, Event, EventKind, Id, Result, Service, streams};

/// `RDMA_UDP_QKEY`.
pub const UDP_QKEY: u32 = 0x0123_4567;
/// That of the broadcast group of IP over InfiniBand, as subnet managers set it up.
const BROADCAST_QKEY: u32 = 0x0b1b;

/// A queue pair that the connection manager drives. Its owner lends it to each call that needs it.
pub trait QueuePair {
    fn number(&self) -> u32;
    fn has_shared_receive_queue(&self) -> bool;
    fn modify(&self, attributes: &Attributes, mask: M) -> io::Result<()>;
    /// Attaches it to the multicast group at the end of `path`, or detaches it.
    fn set_attached(&self, path: &Path, attached: bool) -> io::Result<()>;
}

fn modify(pair: &dyn QueuePair, (attributes, mask): (Attributes, M)) -> Result<()> {
    pair.modify(&attributes, mask).map_err(Error::system("change the queue pair's state"))
}

impl Service {
    /// Whether it sends requests that are acknowledged.
    pub(crate) fn retries(self) -> bool {
        matches!(self, Self::Reliable | Self::ExtendedSend)
    }

    /// Whether it acknowledges requests.
    fn responds(self) -> bool {
        matches!(self, Self::Reliable | Self::ExtendedReceive)
    }
}

impl Entry {
    pub fn qkey(&self) -> u32 {
        if self.space == PortSpace::IpOverInfiniBand { BROADCAST_QKEY } else { UDP_QKEY }
    }
}

impl Id {
    pub(crate) fn terms(&self) -> Result<Option<Terms>> {
        let table = &mut *self.manager.table();
        let call = table.entry(self.key)?.call;
        Ok(call.and_then(|call| table.calls.get(call)).map(|call| *call.connection.terms()))
    }

    /// What takes a queue pair to `state`, as far as the connection has come.
    pub fn attributes(&self, state: State) -> Result<(Attributes, M)> {
        use connection::State::*;
        let (table, port) = (self.manager.table(), &self.manager.description().port);
        let entry = table.entries.get(&self.key).ok_or(Error::Closed)?;
        let path = entry.route.path.ok_or(Error::WrongStage("bound or resolved to the device"))?;
        if self.has_streams() {
            return streams::attributes(state);
        }
        let pkey_index = port.pkeys.iter().position(|&pkey| pkey == path.pkey);
        let mut new = Attributes {
            state,
            pkey_index: pkey_index.ok_or(Error::Unsuitable("has a P_Key that the port lacks"))? as u16,
            port: Port::NUMBER,
            receive_psn: entry.psn,
            ..Attributes::default()
        };
        let at_init = M::STATE | M::PKEY_INDEX | M::PORT;
        if self.service == Service::Datagram {
            return Ok((Attributes { qkey: entry.qkey(), ..new }, at_init | M::QKEY));
        }
        let Some(call) = entry.call.and_then(|call| table.calls.get(call)) else {
            return Ok((new, at_init | M::ACCESS_FLAGS));
        };
        let (terms, progress) = (call.connection.terms(), call.connection.state());
        let knows_peer = matches!(progress, RequestReceived | ReplySent | ReplyReceived | Established);
        let only_if = |condition, mask| if condition { mask } else { M::empty() };
        let mask = match state {
            State::Init if knows_peer || progress == RequestSent => {
                new.access = Access::REMOTE_WRITE;
                new.access.set(Access::REMOTE_READ | Access::REMOTE_ATOMIC, terms.responder_resources != 0);
                at_init | M::ACCESS_FLAGS
            }
            State::ReadyToReceive if knows_peer => {
                new.path = to_path(&path, port);
                new.path_mtu =
                    Mtu::from_code(path.mtu.into()).ok_or(Error::Unsuitable("has a path with no MTU"))?;
                (new.peer_queue_pair, new.incoming_reads) =
                    (terms.theirs.queue_pair, terms.responder_resources);
                M::AV
                    | M::PATH_MTU
                    | M::DEST_QPN
                    | M::RQ_PSN
                    | only_if(self.service.responds(), M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER)
            }
            State::ReadyToSend if knows_peer => {
                (new.send_psn, new.outgoing_reads) = (terms.theirs.psn, terms.initiator_depth);
                (new.retry_count, new.rnr_retry) = (terms.retry_count, terms.theirs.rnr_retry);
                new.timeout = entry.settings.ack_timeout.unwrap_or(path.ack_timeout());
                M::SQ_PSN
                    | only_if(self.service != Service::Unreliable, M::TIMEOUT)
                    | only_if(self.service.retries(), M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC)
            }
            _ => return Err(Error::WrongState(progress)),
        };
        Ok((new, mask | M::STATE))
    }

    /// Takes a new queue pair to where receives can be posted, and one for datagrams all the way.
    pub fn initialise(&self, pair: &dyn QueuePair) -> Result<()> {
        modify(pair, self.attributes(State::Init)?)?;
        if self.service == Service::Datagram {
            let to = |state| Attributes { state, ..Attributes::default() };
            modify(pair, (to(State::ReadyToReceive), M::STATE))?;
            modify(pair, (to(State::ReadyToSend), M::STATE | M::SQ_PSN))?;
        }
        Ok(())
    }

    /// Connects the queue pair, with the limits on reads of an `offer` that is about to be made.
    pub(crate) fn make_ready(&self, pair: Option<&dyn QueuePair>, offer: Option<&Offer>) -> Result<()> {
        let Some(pair) = pair else { return Ok(()) };
        [State::Init, State::ReadyToReceive, State::ReadyToSend].into_iter().try_for_each(|state| {
            let (mut attributes, mask) = self.attributes(state)?;
            if let Some(offer) = offer {
                attributes.incoming_reads = offer.responder_resources;
                attributes.outgoing_reads = offer.initiator_depth;
            }
            modify(pair, (attributes, mask))
        })
    }

    pub(crate) fn stop(pair: Option<&dyn QueuePair>) -> Result<()> {
        let error = Attributes { state: State::Error, ..Attributes::default() };
        pair.map_or(Ok(()), |pair| modify(pair, (error, M::STATE)))
    }

    /// Does to the queue pair what an event of this id calls for, and makes the event tell the outcome.
    pub fn follow(&self, event: &mut Event, pair: &dyn QueuePair) {
        match (event.kind, &event.detail) {
            (EventKind::ConnectResponse, _) => {
                match self.make_ready(Some(pair), None).and_then(|()| self.establish()) {
                    Ok(()) => event.kind = EventKind::Established,
                    Err(error) => {
                        (event.kind, event.status) = (EventKind::ConnectError, -error.errno());
                        // The first error is the one to report, and the last event.
                        let _ = (Self::stop(Some(pair)), self.reject(Reason::CONSUMER, &[]), self.silence());
                    }
                }
            }
            // The event is the news; a queue pair that cannot be flushed has nothing to flush.
            (EventKind::Rejected, _) => _ = Self::stop(Some(pair)),
            (EventKind::MulticastJoin, Detail::Group { target, send_only: false, .. }) => {
                if let Err(error) = pair.set_attached(&target.path, true) {
                    event.kind = EventKind::MulticastError;
                    event.status = -error.raw_os_error().unwrap_or(libc::EIO);
                }
            }
            _ => {}
        }
    }

    fn silence(&self) -> Result<()> {
        self.with(|entry| {
            entry.requeue(entry.queue.clone(), |report| report.kind != EventKind::Rejected);
            Ok(())
        })
    }
}
