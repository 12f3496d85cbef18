//! Connections on iWARP, where the link holds the handshake and makes the queue pair ready. Events and error
//! numbers are those of Linux's iWARP connection manager.

use std::io;

use ghostnic_verbs::management::{Ends, News, PortSpace, Proposal, Stream, StreamEvent, Wishes, service_id};
use ghostnic_verbs::{Access, AttributeMask as M, Attributes, Port, Protocol, State};
use ghostnic_wire::iwarp::Greeting;

use crate::event::Report;
use crate::id::{Entry, Stage};
use crate::manager::Table;
use crate::{Detail, Error, EventKind, Id, Parameters, QueuePair, Result, Route};

/// An id's stream, and the responder resources and the initiator depth that its request asked for.
pub(crate) type Streamed = (Box<dyn Stream>, [u8; 2]);

/// librdmacm counts private data in one byte.
fn shown(mut private_data: Vec<u8>) -> Vec<u8> {
    private_data.truncate(u8::MAX.into());
    private_data
}

fn heard(theirs: Wishes) -> Detail {
    Detail::Peer(Parameters {
        private_data: shown(theirs.private_data),
        responder_resources: theirs.outgoing_reads,
        initiator_depth: theirs.incoming_reads,
        ..Parameters::default()
    })
}

fn check_private(data: &[u8]) -> Result<()> {
    let (length, most) = (data.len(), Greeting::MOST_PRIVATE_DATA);
    if length > most { Err(Error::PrivateDataTooLong { length, most }) } else { Ok(()) }
}

/// What takes an idle queue pair to `state`. RTS takes nothing, since only the link can lead there.
pub(crate) fn attributes(state: State) -> Result<(Attributes, M)> {
    let access = Access::REMOTE | Access::BIND_WINDOW;
    let new = Attributes { state, access, port: Port::NUMBER, ..Attributes::default() };
    match state {
        State::Init | State::ReadyToReceive => Ok((new, M::STATE | M::ACCESS_FLAGS | M::PORT)),
        State::ReadyToSend => Ok((new, M::empty())),
        _ => Err(Error::Unsuitable("has attributes only for INIT, RTR and RTS")),
    }
}

impl Entry {
    fn stream(&self) -> Result<&dyn Stream> {
        self.stream.as_ref().map(|(stream, _)| &**stream).ok_or(Error::WrongStage("connecting or connected"))
    }

    fn hear(&mut self, news: News) {
        let report = match news {
            News::Established(theirs) => {
                Report::new(EventKind::Established, 0, theirs.map_or(Detail::None, heard))
            }
            News::Failed { errno, private_data } => {
                let kind = match errno {
                    libc::ECONNREFUSED | libc::ECONNRESET => EventKind::Rejected,
                    libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::ENETUNREACH => EventKind::Unreachable,
                    _ => EventKind::ConnectError,
                };
                let rejection = private_data.map(|private_data| Wishes { private_data, ..Wishes::default() });
                Report::new(kind, -errno, rejection.map_or(Detail::None, heard))
            }
            News::Closed => {
                self.stage = Stage::Disconnected;
                Report::plain(EventKind::Disconnected)
            }
        };
        self.report(report);
    }
}

impl Table {
    pub fn follow_stream(&mut self, event: StreamEvent) {
        match event {
            StreamEvent::Request { stream, ends, wishes } => _ = self.admit_stream(stream, ends, wishes),
            StreamEvent::News { tag, news } => _ = self.entry(tag).map(|entry| entry.hear(news)),
        }
    }

    /// Makes an id for a request, and tells its listener. Otherwise the stream is dropped, which rejects it.
    fn admit_stream(
        &mut self,
        stream: Box<dyn Stream>,
        Ends { local, remote }: Ends,
        wishes: Wishes,
    ) -> Option<()> {
        let servers = self.servers.get(&service_id(PortSpace::Tcp, local.port()))?;
        let listener = servers.iter().filter_map(|key| self.entries.get(key)).find(|entry| {
            matches!(entry.stage, Stage::Listening { backlog } if entry.waiting_requests < backlog)
                && entry.lease.as_ref().is_some_and(|lease| lease.binding.serves(local.ip()))
        })?;
        let (&Entry { key: listener_key, space, service, tag, .. }, queue) =
            (&**listener, listener.queue.clone());
        let path = self.path_between(self.link.locate(local).ok()??, None);
        let entry = self.add(queue, space, service, tag);
        entry.route =
            Route { source: Some(local), destination: Some(remote), path: Some(path), is_resolved: true };
        (entry.stage, entry.stream) =
            (Stage::Requested, Some((stream, [wishes.outgoing_reads, wishes.incoming_reads])));
        let report =
            Report { newcomer: Some(entry.key), ..Report::new(EventKind::ConnectRequest, 0, heard(wishes)) };
        self.entries.get_mut(&listener_key)?.report(report);
        Some(())
    }
}

impl Id {
    pub(crate) fn has_streams(&self) -> bool {
        self.manager.description().port.protocol == Protocol::Iwarp
    }

    fn propose(
        &self,
        pair: Option<&dyn QueuePair>,
        given: Option<&Parameters>,
        asked: [u8; 2],
    ) -> Result<Proposal> {
        let (offer, Parameters { private_data, .. }) = self.offer(pair, given, asked)?;
        check_private(&private_data)?;
        let wishes = Wishes {
            incoming_reads: offer.responder_resources,
            outgoing_reads: offer.initiator_depth,
            private_data,
        };
        Ok(Proposal { tag: self.key, queue_pair: offer.queue_pair, wishes })
    }

    pub(crate) fn connect_stream(
        &self,
        pair: Option<&dyn QueuePair>,
        given: Option<&Parameters>,
    ) -> Result<()> {
        let proposal = self.propose(pair, given, [Parameters::MOST; 2])?;
        let table = &mut *self.manager.table();
        let entry = table.entry(self.key)?;
        let (local, remote, path) = entry.resolved_route()?;
        let stream = match entry.space {
            PortSpace::Tcp => table.link.open_stream(Ends { local, remote }, path.traffic_class, proposal),
            _ => Err(io::Error::from_raw_os_error(libc::EOPNOTSUPP)),
        };
        let stream = stream.map_err(Error::system("connect an idle queue pair in RDMA_PS_TCP"))?;
        let entry = table.entry(self.key)?;
        (entry.stage, entry.stream) = (Stage::Connecting, Some((stream, [0; 2])));
        Ok(())
    }

    /// If the request cannot be accepted, it is rejected.
    pub(crate) fn accept_stream(
        &self,
        pair: Option<&dyn QueuePair>,
        given: Option<&Parameters>,
    ) -> Result<()> {
        let asked = self.with(|entry| match (entry.stage, &entry.stream) {
            (Stage::Requested, Some((_, asked))) => Ok(*asked),
            _ => Err(Error::WrongStage("that of a connection request")),
        })?;
        let proposal = self.propose(pair, given, asked)?;
        self.with(|entry| {
            let stream = entry.stream()?;
            // The first error is the one to report.
            let accepted = stream.accept(proposal).inspect_err(|_| _ = stream.reject(&[]));
            accepted.map_err(Error::system("accept with an idle queue pair"))?;
            entry.stage = Stage::Connecting;
            Ok(())
        })
    }

    pub(crate) fn reject_stream(&self, data: &[u8]) -> Result<()> {
        check_private(data)?;
        self.with(|entry| {
            entry.stream()?.reject(data).map_err(Error::system("reject what is no open request"))
        })
    }

    pub(crate) fn disconnect_stream(&self) -> Result<()> {
        self.with(|entry| {
            entry.stream()?.disconnect().map_err(Error::system("disconnect before the handshake"))
        })
    }
}
