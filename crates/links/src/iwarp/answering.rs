//! The responder's side of the handshake.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ghostnic_host::fabric::Lease;
use ghostnic_host::tcp::Tcp;
use ghostnic_proto::iwarp::handshake;
use ghostnic_verbs::management::{Ends, News, Proposal};
use ghostnic_wire::iwarp::Role;

use super::exchange::{CallId, Exchange, Owner, Stage};
use super::line::{Farewell, Line};
use super::management::Mail;
use super::{Core, os_error};

/// How long a client gets to send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Further clients wait in the kernel's backlog.
const MOST_STRAYS: usize = 256;
/// When a listener that had no room for a client looks again.
const PAUSE: Duration = Duration::from_millis(20);

impl Exchange {
    pub fn listen(&mut self, core: &Core, lease: &mut Lease) -> io::Result<()> {
        let address = lease.binding.address;
        let sockets = core.listen_at(&mut self.ports, lease)?;
        self.listeners.insert(address);
        for socket in sockets {
            let id = self.unused_id();
            core.watch_call(id, &socket).inspect_err(|_| self.stop_listening(address))?;
            self.put(core, id, Stage::Listening(socket, address), None);
        }
        Ok(())
    }

    pub fn stop_listening(&mut self, address: SocketAddr) {
        if !self.listeners.remove(&address) {
            return;
        }
        let its_calls = self.calls.iter().filter(|(_, call)| {
            matches!(call.stage, Stage::Listening(_, listener) | Stage::AwaitingRequest { listener, .. } if listener == address)
        });
        its_calls.map(|(&id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| _ = self.take(id));
    }

    /// Takes the clients that wait at a listener. Returns when to look again, if some may be left.
    pub fn accept_all(&mut self, core: &Core, socket: &Tcp, listener: SocketAddr) -> Option<Instant> {
        for _ in self.strays..MOST_STRAYS {
            match socket.accept() {
                Ok(None) => return None,
                // The client finds its connection closed, and nobody else is concerned.
                Ok(Some((socket, peer))) => _ = self.welcome(core, socket, peer, listener),
                Err(_) => break,
            }
        }
        Some(Instant::now() + PAUSE)
    }

    fn welcome(
        &mut self,
        core: &Core,
        socket: Tcp,
        peer: SocketAddr,
        listener: SocketAddr,
    ) -> io::Result<()> {
        if core.adapter.is_port_down() {
            return Err(os_error(libc::ENETDOWN));
        }
        let (id, ends) = (self.unused_id(), core.ends_of(listener, &socket, peer)?);
        core.watch_call(id, &socket)?;
        let line = Line::new(socket, peer, Role::Responder, &core.adapter)?;
        let stage = Stage::AwaitingRequest { line, listener, ends, bytes: Vec::new() };
        self.put(core, id, stage, Some(Instant::now() + REQUEST_TIMEOUT));
        Ok(())
    }

    pub fn accept(&mut self, core: &Core, id: CallId, proposal: Proposal) -> io::Result<()> {
        if !matches!(self.stage(id), Some(Stage::Requested { .. })) {
            return Err(os_error(libc::EINVAL));
        }
        let (tag, queue_pair, offer) = (proposal.tag, proposal.queue_pair, core.offer(proposal.wishes));
        core.claim(id, queue_pair)?;
        let Some(Stage::Requested { line, ends, request }) = self.take(id) else { return Ok(()) };
        // An initiator sends nothing before the reply, so anything to read means that it has given up.
        if !matches!(line.socket.receive(&mut [0]), Ok(None)) {
            let owner = Owner { tag, queue_pair, ends };
            core.driver.watcher.unwatch(&line.socket);
            core.release(id, &owner, None);
            return Err(os_error(libc::ECONNRESET));
        }
        let (owner, (reply, terms)) = (Owner { tag, queue_pair, ends }, offer.accept(&request));
        // The queue pair is locked from before the reply until it is ready for what follows that.
        let started = core.with_claimed(id, queue_pair, |endpoint, work| {
            endpoint.start(work, id, (line, Some(&reply)), &terms, None)?;
            core.mailbox.post(Mail::News(tag, News::Established(None)));
            Ok(())
        });
        started
            .unwrap_or_else(|| Err(os_error(libc::EINVAL)))
            .inspect_err(|_| core.release(id, &owner, None))?;
        self.put(core, id, Stage::Running(owner), None);
        Ok(())
    }

    pub fn reject(&mut self, core: &Core, id: CallId, private_data: &[u8]) -> io::Result<()> {
        if !matches!(self.stage(id), Some(Stage::Requested { .. })) {
            return Err(os_error(libc::EINVAL));
        }
        if let Some(Stage::Requested { line, request, .. }) = self.take(id) {
            core.driver.watcher.unwatch(&line.socket);
            let mut farewell =
                Farewell::new(line, &handshake::reject(&request, private_data).emit(Role::Responder));
            let stands = farewell.send();
            self.see_off(core, id, stands.then_some(farewell));
        }
        Ok(())
    }
}

impl Core {
    /// The next stage and its deadline. A client that is not iWARP has none.
    pub(super) fn hear_request(
        &self,
        id: CallId,
        mut line: Line,
        (listener, ends): (SocketAddr, Ends),
        mut bytes: Vec<u8>,
        deadline: Option<Instant>,
    ) -> Option<(Stage, Option<Instant>)> {
        let Some(request) = line.receive_greeting(Role::Initiator, &mut bytes).ok()? else {
            return Some((Stage::AwaitingRequest { line, listener, ends, bytes }, deadline));
        };
        self.mailbox.post(Mail::Request(id, ends, self.wishes_in(&request)));
        Some((Stage::Requested { line, ends, request }, None))
    }
}
