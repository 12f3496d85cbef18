//! The progress thread's dealings with sockets: callers, their hellos, and hang-ups.

use foldhash::HashMap;
use ghostnic_host::fabric::MemberId;
use ghostnic_host::socket::Socket;

use super::Core;
use super::peer::Peer;

/// Tokens below this are member ids, and stand for our socket to that member.
const FIRST_TOKEN: u64 = 1 << 40;
pub const BELL: u64 = FIRST_TOKEN;
pub const ALARM: u64 = FIRST_TOKEN + 1;
pub const MANAGEMENT_ALARM: u64 = FIRST_TOKEN + 2;
pub const DESK: u64 = FIRST_TOKEN + 3;
pub const LISTENER: u64 = FIRST_TOKEN + 4;

pub struct Reception {
    next_token: u64,
    /// Accepted sockets that have not said hello.
    strangers: HashMap<u64, Socket>,
    /// Whose accepted socket each other token stands for.
    callers: HashMap<u64, MemberId>,
    /// Accepting failed, for lack of descriptors or memory, and must be tried again.
    pub is_behind: bool,
}

impl Reception {
    pub fn new() -> Self {
        Self {
            next_token: LISTENER + 1,
            strangers: HashMap::default(),
            callers: HashMap::default(),
            is_behind: false,
        }
    }

    pub fn accept(&mut self, core: &Core) {
        self.is_behind = loop {
            match core.member.listener.accept() {
                Ok(Some(socket)) if core.watcher.watch(&socket, self.next_token).is_ok() => {
                    self.strangers.insert(self.next_token, socket);
                    self.next_token += 1;
                }
                // Closing it tells the caller to try again.
                Ok(Some(_)) => {}
                Ok(None) => break false,
                Err(_) => break true,
            }
        };
    }

    /// Deals with input on the socket that `token` stands for.
    pub fn attend(&mut self, core: &Core, token: u64) {
        self.greet(core, token);
        let is_outbound = token < FIRST_TOKEN;
        let id = if is_outbound { Some(MemberId(token)) } else { self.callers.get(&token).copied() };
        if let Some(peer) = id.and_then(|id| core.roster.get(id))
            && !if is_outbound { attend_outbound(core, &peer) } else { core.receive_datagrams(&peer) }
        {
            // The peer may have called, sent and ended before we heard its hello.
            self.accept(core);
            let strangers: Vec<_> = self.strangers.keys().copied().collect();
            strangers.into_iter().for_each(|stranger| self.greet(core, stranger));
            if core.roster.get(peer.id).is_some_and(|listed| std::sync::Arc::ptr_eq(&listed, &peer)) {
                self.retire(core, &peer);
            }
        }
    }

    /// Hears a stranger's hello, if `token` stands for one.
    fn greet(&mut self, core: &Core, token: u64) {
        if let Some(socket) = self.strangers.remove(&token) {
            match core.hear_hello(&socket, true) {
                Ok(None) => drop(self.strangers.insert(token, socket)),
                Ok(Some(greeting)) => {
                    // A member calls again only after it has given up on us.
                    if let Some(old) =
                        core.roster.get(greeting.from).filter(|peer| peer.inbound.get().is_some())
                    {
                        self.retire(core, &old);
                    }
                    self.callers.insert(token, greeting.from);
                    core.welcome(socket, greeting);
                }
                Err(_) => {}
            }
        }
    }

    fn retire(&mut self, core: &Core, peer: &Peer) {
        self.callers.retain(|_, caller| *caller != peer.id);
        core.receive_datagrams(peer);
        core.pump.lock().retire(&core.roster, peer);
        core.report_death(peer);
    }
}

/// Hears the answer to our call and uses the socket's room. Returns whether it is still open.
fn attend_outbound(core: &Core, peer: &Peer) -> bool {
    if let Some(outbound) = peer.outbound.get() {
        loop {
            match core.hear_hello(&outbound.socket, false) {
                Ok(Some(greeting)) if greeting.from == peer.id => greeting.introduce(peer),
                Ok(None) => break,
                _ => return false,
            }
        }
    }
    core.send_waiting_datagrams(peer);
    true
}
