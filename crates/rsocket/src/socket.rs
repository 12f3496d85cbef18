//! The calls of a socket.

use std::ffi::c_int;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ghostnic_host::foreign::Span;
use rustix::io::Errno;

use crate::datagram::Datagrams;
use crate::memory::Cursor;
use crate::options::Options;
use crate::shared::{Patience, Phase, Shared, State};
use crate::stream::Stream;
use crate::{Error, Family, Kind, Result, Service, Setting};

/// How long a close waits for a peer that takes nothing, as one that is stopped does.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub struct ReceiveMode {
    pub wait: bool,
    /// Leave the data for the next call.
    pub peek: bool,
    /// Wait until the buffers are full, or the stream ends.
    pub fill: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub length: usize,
    /// Bytes of a datagram that did not fit.
    pub cut: usize,
    pub source: SocketAddr,
}

/// Any number of threads may use it at once.
pub struct Socket {
    pub(crate) shared: Arc<Shared>,
    /// Only the program's handles hold it, so that its thread never has to join itself.
    service: Arc<Service>,
}

/// A call that has moved some bytes reports those, and leaves its error to the next call.
fn count_or_error(count: usize, outcome: Result<()>) -> Result<usize> {
    if count == 0 { outcome.map(|()| 0) } else { Ok(count) }
}

impl Socket {
    pub fn new(service: Arc<Service>, family: Family, kind: Kind) -> Self {
        let options = Options::new(service.common.limits());
        Self { shared: Shared::new(service.common.clone(), family, kind, options), service }
    }

    fn only_for_streams(&self) -> Result<()> {
        if self.shared.kind == Kind::Stream { Ok(()) } else { Err(Errno::OPNOTSUPP.into()) }
    }

    fn bind_datagrams(&self, state: &mut State, address: SocketAddr) -> Result<()> {
        let datagrams = Datagrams::bind(&self.shared.common, self.shared.token, address, &state.options)?;
        state.phase = Phase::Datagrams(Box::new(datagrams));
        // Whoever sleeps already has armed no queue.
        state.arm();
        Ok(())
    }

    /// Binds the socket to any port, if it has none.
    fn datagrams<'a>(&self, state: &'a mut State) -> Result<&'a mut Datagrams> {
        if let Phase::Idle = state.phase {
            self.bind_datagrams(state, self.shared.family.wildcard())?;
        }
        match &mut state.phase {
            Phase::Datagrams(datagrams) => Ok(datagrams),
            _ => Err(Errno::BADF.into()),
        }
    }

    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        let (address, state) = (self.shared.family.check(address)?, &mut *self.shared.state());
        match (&state.phase, state.bound, self.shared.kind) {
            (Phase::Idle, None, Kind::Stream) => self.shared.bind_stream(state, address),
            (Phase::Idle, None, Kind::Datagram) => self.bind_datagrams(state, address),
            _ => Err(Errno::INVAL.into()),
        }
    }

    pub fn listen(&self) -> Result<()> {
        self.only_for_streams()?;
        let state = &mut *self.shared.state();
        match state.phase {
            Phase::Idle => self.shared.listen(state),
            Phase::Listening { .. } => Ok(()),
            _ => Err(Errno::INVAL.into()),
        }
    }

    pub fn accept(&self, wait: bool) -> Result<Self> {
        self.only_for_streams()?;
        let shared = self.shared.wait(wait.into(), |state| match &mut state.phase {
            Phase::Listening { ready, .. } => Ok(ready.pop_front()),
            Phase::Closed => Err(Errno::BADF.into()),
            _ => Err(Errno::INVAL.into()),
        })?;
        Ok(Self { shared, service: self.service.clone() })
    }

    pub fn connect(&self, destination: SocketAddr, wait: bool) -> Result<()> {
        let (destination, mut state) = (self.shared.family.check(destination)?, self.shared.state());
        if self.shared.kind == Kind::Datagram {
            state.peer = Some(self.datagrams(&mut state)?.meet(&self.shared.common, destination)?);
            return Ok(());
        }
        let progress = match state.phase {
            Phase::Idle => {
                state.refusal.take().map_or(Ok(()), Err)?;
                self.shared.start_connecting(&mut state, destination)?;
                Errno::INPROGRESS
            }
            Phase::Connecting(_) => Errno::ALREADY,
            _ => return Err(Errno::ISCONN.into()),
        };
        drop(state);
        if !wait {
            return Err(progress.into());
        }
        self.shared.wait(Patience::Endless, |state| Ok(state.stream()?.map(drop)))
    }

    /// Repeats `step` until it has sent all of `data`.
    fn send_all(
        &self,
        data: &[Span],
        wait: bool,
        step: impl Fn(&mut Stream, &mut Cursor<'_>) -> Result<()>,
    ) -> Result<usize> {
        let mut data = Cursor::new(data);
        let total = data.left();
        let outcome = self.shared.wait(wait.into(), |state| {
            let Some(stream) = state.stream()? else { return Ok(None) };
            step(stream, &mut data)?;
            Ok((data.left() == 0).then_some(()))
        });
        count_or_error(total - data.left(), outcome)
    }

    pub fn send(&self, data: &[Span], to: Option<SocketAddr>, wait: bool) -> Result<usize> {
        match self.shared.kind {
            Kind::Stream if to.is_some() => Err(Errno::ISCONN.into()),
            Kind::Stream => self.send_all(data, wait, Stream::send),
            Kind::Datagram => self.shared.wait(wait.into(), |state| {
                let to = self.shared.family.check(to.or(state.peer).ok_or(Errno::DESTADDRREQ)?)?;
                let is_sent = self.datagrams(state)?.send(&self.shared.common, data, to)?;
                Ok(is_sent.then(|| Cursor::new(data).left()))
            }),
        }
    }

    pub fn receive(&self, room: &[Span], mode: ReceiveMode) -> Result<Received> {
        match self.shared.kind {
            Kind::Stream => self.receive_bytes(room, mode),
            Kind::Datagram => self.shared.wait(mode.wait.into(), |state| {
                let mut cursor = Cursor::new(room);
                let size = cursor.left();
                let first = match &mut state.phase {
                    Phase::Datagrams(datagrams) => datagrams.receive(&mut cursor, mode.peek),
                    Phase::Closed => return Err(Errno::BADF.into()),
                    _ => None,
                };
                Ok(first.map(|(source, whole)| Received {
                    length: whole.min(size),
                    cut: whole.saturating_sub(size),
                    source,
                }))
            }),
        }
    }

    fn receive_bytes(&self, room: &[Span], mode: ReceiveMode) -> Result<Received> {
        let mut cursor = Cursor::new(room);
        let (size, mut source) = (cursor.left(), self.shared.family.wildcard());
        let outcome = self.shared.wait(mode.wait.into(), |state| {
            source = state.peer.unwrap_or(source);
            let Some(stream) = state.stream()? else { return Ok(None) };
            if mode.peek {
                cursor = Cursor::new(room);
            }
            let more_may_come = stream.receive(&mut cursor, mode.peek);
            let has_some = cursor.left() != size;
            if !has_some && let Some(error) = stream.error.take() {
                return Err(error);
            }
            Ok((cursor.left() == 0 || !more_may_come || (has_some && !mode.fill)).then_some(()))
        });
        Ok(Received { length: count_or_error(size - cursor.left(), outcome)?, cut: 0, source })
    }

    /// Registers `buffer`. With an `offset`, the peer may write it once it has received our next data.
    ///
    /// # Safety
    /// The memory stays mapped until it is unmapped here, or the socket is closed.
    pub unsafe fn map(&self, buffer: Span, offset: Option<u64>) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.with_stream(|stream| unsafe { stream.map(buffer, offset) })
    }

    pub fn unmap(&self, address: usize, length: usize) -> Result<()> {
        self.with_stream(|stream| stream.unmap(address, length))
    }

    fn with_stream(&self, action: impl FnOnce(&mut Stream) -> Result<()>) -> Result<()> {
        match &mut self.shared.state().phase {
            Phase::Connected(stream) => action(stream),
            _ => Err(Errno::INVAL.into()),
        }
    }

    /// Writes to what the peer has mapped, as far as its mappings reach without a gap.
    pub fn write_mapped(&self, data: Span, offset: u64, wait: bool) -> Result<usize> {
        self.only_for_streams()?;
        let end = offset.checked_add(data.len() as u64).ok_or(Errno::INVAL)?;
        self.send_all(&[data], wait, |stream, data| stream.write_mapped(data, end))
    }

    /// Waits until the peer has all that was sent, since a program that exits takes its queues with it.
    fn linger(&self) {
        // Nothing more can be done for a peer that takes nothing.
        let _ = self.shared.wait(Patience::Until(Instant::now() + LINGER), |state| {
            let is_flushed = match &state.phase {
                Phase::Connected(stream) => stream.is_flushed(),
                Phase::Datagrams(datagrams) => datagrams.is_flushed(),
                _ => true,
            };
            Ok(is_flushed.then_some(()))
        });
    }

    pub fn shut_down(&self, how: Shutdown) -> Result<()> {
        self.shared.change(|state| {
            match &mut state.phase {
                Phase::Connected(stream) => stream.shut_down(how != Shutdown::Write, how != Shutdown::Read),
                // As on Linux, this is how another thread ends an accept.
                Phase::Listening { .. } if how != Shutdown::Write => {
                    (state.id, state.phase) = (None, Phase::Idle)
                }
                Phase::Listening { .. } => {}
                _ => return Err(Error::from(Errno::NOTCONN)),
            }
            Ok(())
        })?;
        self.linger();
        Ok(())
    }

    /// Calls that other threads are in fail. A drop alone ends the connection as the death of the process would.
    pub fn close(&self) {
        if let Phase::Connected(stream) = &mut self.shared.state().phase {
            stream.shut_down(true, true);
        }
        self.linger();
        self.shared.change(|state| (state.id, state.phase) = (None, Phase::Closed));
    }

    pub fn local_address(&self) -> Result<SocketAddr> {
        let state = self.shared.state();
        let name = match (&state.phase, &state.id) {
            (Phase::Datagrams(datagrams), _) => Some(datagrams.name),
            (_, Some(id)) => id.route()?.source,
            (_, None) => state.bound,
        };
        Ok(self.shared.family.present(name.unwrap_or(self.shared.family.wildcard())))
    }

    pub fn peer_address(&self) -> Result<SocketAddr> {
        Ok(self.shared.state().peer.ok_or(Errno::NOTCONN)?)
    }

    pub fn set_option(&self, setting: Setting, value: c_int) -> Result<()> {
        let state = &mut *self.shared.state();
        let has_queues = !matches!(state.phase, Phase::Idle | Phase::Listening { .. });
        state.options.set(setting, value, self.shared.common.limits(), has_queues)
    }

    pub fn option(&self, setting: Setting) -> c_int {
        let state = &mut *self.shared.state();
        state.options.get(setting).unwrap_or_else(|| match (setting, self.shared.kind) {
            (Setting::Error, _) => {
                state.advance();
                state.take_error().map_or(0, Error::errno)
            }
            (_, Kind::Stream) => libc::SOCK_STREAM,
            (_, Kind::Datagram) => libc::SOCK_DGRAM,
        })
    }
}
