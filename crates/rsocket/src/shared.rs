//! The state of a socket, which the program's threads and the service share, and how they wait for it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use ghostnic_cm::Id;
use rustix::event::{PollFlags, Timespec};
use rustix::io::Errno;
use rustix::thread::futex;

use crate::datagram::Datagrams;
use crate::options::Options;
use crate::queues::Queues;
use crate::service::{Common, Waker};
use crate::stream::Stream;
use crate::wire::Hello;
use crate::{Error, Family, Kind, Result, lock};

/// How long a call polls before it sleeps: about what a sleep and a wake-up cost.
pub const SPIN: Duration = Duration::from_micros(50);

pub enum Phase {
    /// Unconnected, and for datagrams unbound.
    Idle,
    Listening {
        opening: Vec<Arc<Shared>>,
        ready: VecDeque<Arc<Shared>>,
    },
    Connecting(Box<Stream>),
    Accepting {
        stream: Box<Stream>,
        peer: Hello,
        listener: Weak<Shared>,
    },
    Connected(Box<Stream>),
    Datagrams(Box<Datagrams>),
    Closed,
}

pub struct State {
    pub phase: Phase,
    /// A stream's, once it is bound or connects.
    pub id: Option<Id>,
    /// What the program bound a stream to.
    pub bound: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    pub options: Options,
    /// Why the last connect failed, until the program has heard.
    pub refusal: Option<Error>,
    sleepers: usize,
    pollers: Vec<Weak<Waker>>,
}

impl State {
    fn queues(&self) -> Option<&Queues> {
        match &self.phase {
            Phase::Connected(stream) => Some(&stream.queues),
            Phase::Datagrams(datagrams) => Some(&datagrams.queues),
            _ => None,
        }
    }

    /// Has the service called at the next completion.
    pub fn arm(&self) {
        self.queues().inspect(|queues| queues.arm());
    }

    pub fn advance(&mut self) {
        match &mut self.phase {
            Phase::Connected(stream) => stream.advance(),
            Phase::Datagrams(datagrams) => datagrams.advance(self.peer),
            _ => {}
        }
    }

    pub fn take_error(&mut self) -> Option<Error> {
        match &mut self.phase {
            Phase::Connected(stream) => stream.error.take(),
            _ => self.refusal.take(),
        }
    }

    /// The connection, or `None` while it is being made.
    pub fn stream(&mut self) -> Result<Option<&mut Stream>> {
        match &mut self.phase {
            Phase::Connected(stream) => Ok(Some(stream)),
            Phase::Connecting(_) => Ok(None),
            Phase::Closed => Err(Errno::BADF.into()),
            _ => Err(self.refusal.take().unwrap_or(Errno::NOTCONN.into())),
        }
    }
}

/// How long a call may wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    /// Until a signal handler without `SA_RESTART` has run.
    Endless,
    /// Whatever signals come.
    Until(Instant),
}

impl From<bool> for Patience {
    fn from(may_wait: bool) -> Self {
        if may_wait { Self::Endless } else { Self::None }
    }
}

pub struct Shared {
    pub common: Arc<Common>,
    pub token: u64,
    pub family: Family,
    pub kind: Kind,
    state: Mutex<State>,
    /// Changes when sleepers should look again.
    news: AtomicU32,
}

impl Shared {
    pub fn new(common: Arc<Common>, family: Family, kind: Kind, options: Options) -> Arc<Self> {
        let state = Mutex::new(State {
            phase: Phase::Idle,
            id: None,
            bound: None,
            peer: None,
            options,
            refusal: None,
            sleepers: 0,
            pollers: Vec::new(),
        });
        let token = common.new_token();
        let shared = Arc::new(Self { common, token, family, kind, state, news: AtomicU32::new(0) });
        shared.common.enlist(token, &shared);
        shared
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Makes a change that no completion announces, and wakes whoever waits.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let outcome = change(&mut state);
        self.news.fetch_add(1, Ordering::Relaxed);
        let (sleepers, pollers) = (state.sleepers, std::mem::take(&mut state.pollers));
        drop(state);
        if sleepers != 0 {
            // It fails only for a bad address.
            let _ = futex::wake(&self.news, futex::Flags::PRIVATE, i32::MAX as u32);
        }
        pollers.iter().filter_map(Weak::upgrade).for_each(|waker| waker.wake());
        outcome
    }

    /// For the service, when one of the socket's descriptors has input.
    pub fn serve(&self) {
        self.change(|state| {
            state.queues().inspect(|queues| queues.clear_events());
            if let Phase::Datagrams(datagrams) = &mut state.phase {
                datagrams.take_introductions(&self.common, state.peer);
            }
        });
    }

    /// Repeats `attempt` until it has a result. A futex, unlike `poll`, heeds `SA_RESTART` as a socket does.
    pub fn wait<T>(
        &self,
        patience: Patience,
        mut attempt: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut first_failure = None;
        loop {
            let is_sleepy = first_failure.is_some_and(|first: Instant| first.elapsed() > SPIN);
            let mut state = self.state();
            if is_sleepy {
                state.arm();
            }
            state.advance();
            if let Some(result) = attempt(&mut state)? {
                return Ok(result);
            }
            let timeout = match patience {
                Patience::None => return Err(Errno::AGAIN.into()),
                Patience::Endless => None,
                Patience::Until(end) => {
                    Some(end.checked_duration_since(Instant::now()).ok_or(Errno::TIMEDOUT)?)
                }
            };
            first_failure.get_or_insert_with(Instant::now);
            if is_sleepy {
                self.sleep(state, timeout)?;
                first_failure = None;
            }
        }
    }

    fn sleep(&self, mut state: MutexGuard<'_, State>, timeout: Option<Duration>) -> Result<()> {
        state.queues().inspect(|queues| queues.prepare_to_sleep());
        state.sleepers += 1;
        let seen = self.news.load(Ordering::Relaxed);
        drop(state);
        let limit = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let outcome = futex::wait(&self.news, futex::Flags::PRIVATE, seen, limit.as_ref());
        self.state().sleepers -= 1;
        if outcome == Err(Errno::INTR) && timeout.is_none() { Err(Errno::INTR.into()) } else { Ok(()) }
    }

    /// What `poll` reports. The `waker` is woken when that may have changed.
    pub fn readiness(&self, waker: Option<&Arc<Waker>>) -> PollFlags {
        const READABLE: PollFlags = PollFlags::IN.union(PollFlags::RDNORM);
        const WRITABLE: PollFlags = PollFlags::OUT.union(PollFlags::WRNORM);
        let only_if = |condition, flags| if condition { flags } else { PollFlags::empty() };

        let state = &mut *self.state();
        if let Some(waker) = waker.map(Arc::downgrade) {
            state.pollers.retain(|known| known.strong_count() != 0 && !known.ptr_eq(&waker));
            state.pollers.push(waker);
            state.arm();
        }
        state.advance();
        let flags = match &mut state.phase {
            Phase::Idle if self.kind == Kind::Datagram => WRITABLE,
            Phase::Idle => {
                WRITABLE | PollFlags::HUP | only_if(state.refusal.is_some(), READABLE | PollFlags::ERR)
            }
            Phase::Listening { ready, .. } => only_if(!ready.is_empty(), READABLE),
            Phase::Connecting(_) | Phase::Accepting { .. } => PollFlags::empty(),
            Phase::Connected(stream) => stream.readiness(),
            Phase::Datagrams(datagrams) => {
                only_if(datagrams.has_arrivals(), READABLE) | only_if(datagrams.has_room(), WRITABLE)
            }
            Phase::Closed => PollFlags::NVAL,
        };
        state.queues().filter(|_| waker.is_some()).inspect(|queues| queues.prepare_to_sleep());
        flags
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.common.delist(self.token);
    }
}
