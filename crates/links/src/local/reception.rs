//! The progress thread's dealings with sockets: callers, their hellos, and hang-ups.

use std::io;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use ghostnic_host::fabric::MemberId;
use ghostnic_host::scarcity::is_shortage;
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

/// Nothing tells when a shortage ends, so we look this often.
const PAUSE: Duration = Duration::from_millis(5);

pub struct Reception {
    next_token: u64,
    /// Accepted sockets that have not said hello.
    strangers: HashMap<u64, Socket>,
    /// Whose accepted socket each other token stands for.
    callers: HashMap<u64, MemberId>,
    /// The tokens whose sockets we could not deal with for want of descriptors or memory, and when to try again.
    postponed: HashSet<u64>,
    next_try: Instant,
}

impl Reception {
    pub fn new() -> Self {
        let (strangers, callers, postponed) = Default::default();
        Self { next_token: LISTENER + 1, strangers, callers, postponed, next_try: Instant::now() }
    }

    /// How long the thread may sleep before [`Reception::catch_up`].
    pub fn patience(&self) -> Option<Duration> {
        (!self.postponed.is_empty()).then_some(PAUSE)
    }

    /// Tries again what was postponed, if it is time. Returns whether it was.
    pub fn catch_up(&mut self, core: &Core) -> bool {
        if self.postponed.is_empty() || Instant::now() < self.next_try {
            return false;
        }
        for token in std::mem::take(&mut self.postponed) {
            if token == LISTENER { self.accept(core) } else { self.attend(core, token) }
        }
        self.next_try = Instant::now() + PAUSE;
        true
    }

    /// Returns whether the socket is still of use after `outcome`.
    fn tolerate(&mut self, token: u64, outcome: io::Result<()>) -> bool {
        let is_postponed = outcome.as_ref().is_err_and(is_shortage);
        if is_postponed {
            self.postponed.insert(token);
        }
        is_postponed || outcome.is_ok()
    }

    pub fn accept(&mut self, core: &Core) {
        loop {
            match core.member.listener.accept() {
                Ok(Some(socket)) if core.watcher.watch(&socket, self.next_token).is_ok() => {
                    self.strangers.insert(self.next_token, socket);
                    self.next_token += 1;
                }
                // Closing it tells the caller to try again.
                Ok(Some(_)) => {}
                Ok(None) => return,
                Err(_) => {
                    self.postponed.insert(LISTENER);
                    return;
                }
            }
        }
    }

    /// Deals with input on the socket that `token` stands for.
    pub fn attend(&mut self, core: &Core, token: u64) {
        self.greet(core, token);
        let is_outbound = token < FIRST_TOKEN;
        let id = if is_outbound { Some(MemberId(token)) } else { self.callers.get(&token).copied() };
        let Some(peer) = id.and_then(|id| core.roster.get(id)) else { return };
        let is_open = if is_outbound {
            self.tolerate(token, attend_outbound(core, &peer))
        } else {
            self.tolerate(token, core.answer(&peer)) && core.receive_datagrams(&peer)
        };
        if !is_open {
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
        let Some(socket) = self.strangers.remove(&token) else { return };
        match core.hear_hello(&socket, true) {
            Ok(Some(greeting)) => {
                // A member calls again only after it has given up on us.
                if let Some(old) = core.roster.get(greeting.from).filter(|peer| peer.inbound.get().is_some())
                {
                    self.retire(core, &old);
                }
                self.callers.insert(token, greeting.from);
                if let Some(peer) = core.welcome(socket, greeting) {
                    // Even if the caller has gone, what it left behind is delivered before its hang-up is seen.
                    self.tolerate(token, core.answer(&peer));
                }
            }
            unheard => {
                if self.tolerate(token, unheard.map(drop)) {
                    self.strangers.insert(token, socket);
                }
            }
        }
    }

    fn retire(&mut self, core: &Core, peer: &Peer) {
        self.callers.retain(|_, caller| *caller != peer.id);
        core.receive_datagrams(peer);
        core.retire(peer);
        core.report_death(peer);
    }
}

/// Carries our call on, as far as its socket allows. A socket that has closed is an error.
fn attend_outbound(core: &Core, peer: &Peer) -> io::Result<()> {
    let Some(outbound) = peer.outbound.get() else { return Ok(()) };
    core.finish_call(peer, &outbound.socket)?;
    core.send_waiting_datagrams(peer);
    if core.hear_answer(peer, &outbound.socket)? && !core.receive_datagrams_on(peer, &outbound.socket) {
        return Err(io::ErrorKind::ConnectionReset.into());
    }
    Ok(())
}
