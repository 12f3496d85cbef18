//! Connecting two VIs, as client and server or as peers. Nothing here waits with the NIC locked.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use ghostnic::{Domain, ErrorKind, Handshake, Incoming, Listener};

use crate::address::{Address, ports};
use crate::attributes::ViAttributes;
use crate::bell::{self, Bell, Deadline};
use crate::codes::{Failure, Result, State};
use crate::greeting::{Greeting, Model, parse_rejection, rejection};
use crate::handles::{Key, NicId};
use crate::nic::{Nic, Resources};
use crate::vi::{Connection, Vi};

/// How long a peer waits before it calls again.
const PAUSE: Duration = Duration::from_millis(10);

/// A VI's wish to be connected. Dropping it ends the work on it, and a newer one is never taken for it.
pub struct Attempt {
    cancelled: Arc<Bell>,
    model: Model,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.cancelled.ring();
    }
}

/// A client that waits for the server's answer.
pub struct Request {
    incoming: Incoming,
    greeting: Greeting,
}

/// Sleeps until `fd` may be readable.
fn await_news(fd: BorrowedFd<'_>, cancelled: &Bell, deadline: Deadline) -> Result<()> {
    if deadline.has_passed() {
        return Err(Failure::Timeout);
    }
    let [_, is_cancelled] = bell::sleep([fd, cancelled.as_fd()], deadline);
    if is_cancelled { Err(Failure::InvalidState) } else { Ok(()) }
}

/// Listens at `port`, unless another has it.
fn listen(domain: &Domain, host: Ipv4Addr, port: u16) -> Result<Option<Listener>> {
    match domain.listen((host, port)) {
        Err(error) if error.kind() == ErrorKind::AddressInUse => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// The next request that `is_meant` for us. Dropping the others rejects them.
fn next_request(listener: &Listener, is_meant: impl Fn(&Greeting) -> bool) -> Option<Request> {
    std::iter::from_fn(|| listener.poll()).find_map(|incoming| {
        let greeting = Greeting::parse(&incoming.peer().private_data).filter(&is_meant)?;
        Some(Request { incoming, greeting })
    })
}

fn failure_of(error: ghostnic::Error) -> Failure {
    match error.kind() {
        ErrorKind::Rejected => parse_rejection(error.private_data()),
        ErrorKind::Refused | ErrorKind::Disconnected | ErrorKind::InvalidState => Failure::NoMatch,
        _ => error.into(),
    }
}

/// Does the work of an [`Attempt`].
struct Connector {
    nic: NicId,
    vi: Key,
    cancelled: Arc<Bell>,
    deadline: Deadline,
    greeting: Greeting,
}

impl Nic {
    fn begin(
        &mut self,
        key: Key,
        model: Model,
        local: &[u8],
        remote: &[u8],
        deadline: Deadline,
    ) -> Result<Connector> {
        if self.vis.get(key)?.state != State::Idle {
            return Err(Failure::InvalidState);
        }
        self.start_agent()?;
        let (cancelled, vi) = (Arc::new(Bell::new()?), self.vis.get_mut(key)?);
        (vi.state, vi.peer_outcome) = (State::Pending, None);
        vi.attempt = Some(Attempt { cancelled: cancelled.clone(), model });
        let from = Address { host: self.host, discriminator: local.into() };
        let greeting =
            Greeting { model, from, to: remote.into(), end: vi.queues.end, attributes: vi.queues.attributes };
        Ok(Connector { nic: self.id, vi: key, cancelled, deadline, greeting })
    }

    pub fn reject(&mut self, request: Key) -> Result<()> {
        // A client that has gone needs no answer.
        let _ = self.requests.remove(request)?.incoming.reject(&rejection(Failure::Reject));
        Ok(())
    }

    /// The outcome of the VI's request to a peer.
    pub fn peer_outcome(&mut self, key: Key) -> Result<ViAttributes> {
        let vi = self.vis.get_mut(key)?;
        match vi.peer_outcome.take() {
            Some(outcome) => outcome,
            None if vi.attempt.as_ref().is_some_and(|attempt| attempt.model == Model::Peer) => {
                Err(Failure::NotDone)
            }
            None => Err(Failure::InvalidState),
        }
    }
}

impl Connector {
    /// Fails if the program has given the attempt up.
    fn with_vi<T>(&self, work: impl FnOnce(&mut Vi, &mut Resources) -> Result<T>) -> Result<T> {
        self.nic.with(|nic| {
            let (vi, resources) = nic.vi(self.vi)?;
            let is_ours =
                vi.attempt.as_ref().is_some_and(|attempt| Arc::ptr_eq(&attempt.cancelled, &self.cancelled));
            if is_ours { work(vi, resources) } else { Err(Failure::InvalidState) }
        })
    }

    fn conclude(&self, vi: &mut Vi, outcome: Result<ViAttributes>, nic: &mut Resources) {
        vi.attempt = None;
        vi.state = if outcome.is_ok() { State::Connected } else { State::Idle };
        vi.peer_outcome = (self.greeting.model == Model::Peer).then_some(outcome);
        nic.notices.has_news = true;
    }

    fn give_up(&self, failure: Failure) -> Failure {
        let given_up = self.with_vi(|vi, nic| {
            vi.connection = None;
            self.conclude(vi, Err(failure), nic);
            Ok(())
        });
        given_up.err().unwrap_or(failure)
    }

    /// Connects a new channel. `caller` is the peer's greeting, if it came first.
    fn shake_hands(
        &self,
        caller: Option<&Greeting>,
        start: impl FnOnce(&ghostnic::QueuePair<ghostnic::Reliable>, &[u8]) -> ghostnic::Result<Handshake>,
    ) -> Result<ViAttributes> {
        let mut handshake = self.with_vi(|vi, nic| {
            vi.connection = None;
            let connection = vi.connection.insert(nic.create_connection(&vi.queues)?);
            start(&connection.channel.pair, &self.greeting.to_bytes()).map_err(failure_of)
        })?;
        loop {
            // Under the lock, so that the VI is connected before it can hear that it no longer is.
            let outcome = self.with_vi(|vi, nic| {
                let Some(peer) = handshake.poll().map_err(failure_of)? else { return Ok(None) };
                let greeting = caller
                    .cloned()
                    .or_else(|| Greeting::parse(&peer.private_data))
                    .ok_or(Failure::NoMatch)?;
                vi.connection.iter_mut().for_each(|connection| connection.channel.peer = greeting.end);
                self.conclude(vi, Ok(greeting.attributes), nic);
                vi.with_connection(nic, Connection::advance);
                Ok(Some(greeting.attributes))
            });
            match outcome? {
                Some(attributes) => return Ok(attributes),
                None => await_news(handshake.as_fd(), &self.cancelled, self.deadline)?,
            }
        }
    }

    /// Tries the ports until one has the waiter that is meant.
    fn call(&self, host: Ipv4Addr, ports: impl Iterator<Item = u16>) -> Result<ViAttributes> {
        let mut outcomes = ports.map(|port| {
            self.shake_hands(None, |pair, data| pair.connect(SocketAddr::from((host, port)), data))
        });
        outcomes.find(|outcome| *outcome != Err(Failure::NoMatch)).unwrap_or(Err(Failure::NoMatch))
    }

    fn accept(&self, Request { incoming, greeting }: Request) -> Result<ViAttributes> {
        self.shake_hands(Some(&greeting), |pair, data| incoming.accept_on(pair, data))
    }

    /// The peer with the lower address listens, and the other calls. Equal addresses cannot be told apart, so then each
    /// listens at the first port that it can get, and calls those before it.
    fn meet(&self, remote: &Address) -> Result<ViAttributes> {
        let local = &self.greeting.from;
        let candidates =
            || ports(&[&local.min(remote).discriminator, b"peers", &local.max(remote).discriminator]);
        let domain = self.with_vi(|vi, nic| nic.memory.domain(vi.queues.attributes.tag))?;
        let is_meant = |their: &Greeting| {
            their.model == Model::Peer && their.from == *remote && their.to == local.discriminator
        };
        let mut listener: Option<Listener> = None;
        loop {
            for port in candidates().filter(|_| local <= remote) {
                if listener.is_none() {
                    listener = listen(&domain, local.host, port)?;
                }
            }
            let own_port = listener.as_ref().map(|listener| listener.local_addr().port());
            let earlier = candidates().take_while(|&port| local >= remote && Some(port) != own_port);
            let outcome = match listener.as_ref().and_then(|listener| next_request(listener, is_meant)) {
                Some(request) => match self.greeting.attributes.check_agrees(&request.greeting.attributes) {
                    Ok(()) => self.accept(request),
                    Err(why) => request.incoming.reject(&rejection(why)).map_err(failure_of).and(Err(why)),
                },
                None => self.call(remote.host, earlier),
            };
            if outcome != Err(Failure::NoMatch) {
                return outcome;
            } else if self.deadline.has_passed() {
                return Err(Failure::Timeout);
            }
            let news = listener.as_ref().map_or(self.cancelled.as_fd(), AsFd::as_fd);
            await_news(news, &self.cancelled, self.deadline.or_after(PAUSE))?;
        }
    }
}

impl NicId {
    /// Waits for a client that calls `discriminator`, and returns its request and its greeting.
    pub fn await_client(self, discriminator: &[u8], deadline: Deadline) -> Result<(Key, Greeting)> {
        let (domain, host, closing) =
            self.with(|nic| Ok((nic.lobby.clone(), nic.host, nic.closing.clone())))?;
        let mut listeners =
            ports(&[discriminator]).filter_map(|port| listen(&domain, host, port).transpose());
        let listener = listeners.next().ok_or(Failure::Resource)??;
        let is_meant = |their: &Greeting| their.model == Model::ClientServer && their.to == discriminator;
        let request = loop {
            if let Some(request) = next_request(&listener, is_meant) {
                break request;
            }
            await_news(listener.as_fd(), &closing, deadline).map_err(|failure| {
                if failure == Failure::Timeout { failure } else { Failure::InvalidParameter }
            })?;
        };
        let greeting = request.greeting.clone();
        Ok((self.with(|nic| nic.requests.insert(|_| request))?, greeting))
    }

    /// If the attributes differ, the request stays open.
    pub fn accept(self, request: Key, vi: Key) -> Result<()> {
        let (connector, request) = self.with(|nic| {
            let theirs = nic.requests.get(request)?.greeting.clone();
            nic.vis.get(vi)?.queues.attributes.check_agrees(&theirs.attributes)?;
            let connector =
                nic.begin(vi, Model::ClientServer, &theirs.to, &theirs.from.discriminator, Deadline::NEVER)?;
            Ok((connector, nic.requests.remove(request)?))
        })?;
        // The client has stopped waiting.
        let reworded = |failure| if failure == Failure::NoMatch { Failure::Timeout } else { failure };
        connector.accept(request).map(drop).map_err(|failure| connector.give_up(reworded(failure)))
    }

    pub fn call_server(
        self,
        vi: Key,
        local: &[u8],
        remote: &Address,
        deadline: Deadline,
    ) -> Result<ViAttributes> {
        let connector =
            self.with(|nic| nic.begin(vi, Model::ClientServer, local, &remote.discriminator, deadline))?;
        connector
            .call(remote.host, ports(&[&remote.discriminator]))
            .map_err(|failure| connector.give_up(failure))
    }

    /// Leaves the meeting to a thread of its own.
    pub fn call_peer(self, vi: Key, local: &[u8], remote: Address, deadline: Deadline) -> Result<()> {
        self.with(|nic| {
            let connector = nic.begin(vi, Model::Peer, local, &remote.discriminator, deadline)?;
            let meet = move || {
                if let Err(failure) = connector.meet(&remote) {
                    connector.give_up(failure);
                }
            };
            nic.threads.spawn("via-peer", meet).or_else(|_| {
                let vi = nic.vis.get_mut(vi)?;
                (vi.state, vi.attempt) = (State::Idle, None);
                Err(Failure::Resource)
            })
        })
    }
}
