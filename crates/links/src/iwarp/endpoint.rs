//! The iWARP link's half of a queue pair: its stream, from the end of the handshake to the end of the connection.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ghostnic_host::scarcity::without_loans;
use ghostnic_proto::iwarp::Receiver;
use ghostnic_proto::iwarp::handshake::Terms;
use ghostnic_verbs::link::{Endpoint, Work};
use ghostnic_verbs::{Attributes, Cause, Counter, Refusal, Result, State};
use ghostnic_wire::LOW_24;
use ghostnic_wire::iwarp::{Code, Greeting, Opcode, Place, Role, Terminate};

use super::Core;
use super::burst::Burst;
use super::exchange::CallId;
use super::inbound::{Inbound, Received};
use super::line::{Farewell, Line};
use super::management::Mail;
use super::outbound::{Outbound, Sent};
use crate::driver::{Effort, Timer};

/// How long a responder's first request waits for the initiator to speak first, as MPA demands. Programs that were
/// written for Soft-iWARP, which does not wait at all, may never do so.
const SILENCE: Duration = Duration::from_secs(1);
/// A program that has taken this many messages, and so does post receives, gets a little time to post the next.
/// A card's receiver rarely falls behind its wire; here it can lose its core while the socket fills.
const RECEIVES_THAT_COUNT: u64 = 32;
const WAIT_FOR_RECEIVE: Duration = Duration::from_millis(500);
const LOOK_FOR_RECEIVE: Duration = Duration::from_micros(100);

/// Why a stream ends. A Terminate is ours, except in `Terminated`.
pub enum Ending {
    /// The queue pair has left the ready state.
    Asked,
    /// The peer has closed in good order.
    Closed,
    Lost(i32),
    /// As `Lost`, but what the peer sent before may say why.
    Unwritable(i32),
    PortDown,
    Failed {
        index: u64,
        cause: Cause,
    },
    Refused(Refusal, Terminate),
    Violated(Terminate),
    BadResponse(Terminate),
    Terminated(Terminate),
}

struct Stream {
    call: CallId,
    line: Line,
    inbound: Inbound,
    outbound: Outbound,
    /// When a responder gives up waiting for the initiator.
    speaks_at: Option<Instant>,
    /// The message that finds no receive, by the receives before it, and when it fails.
    starving: Option<(u64, Instant)>,
}

pub struct IwarpEndpoint {
    core: Arc<Core>,
    /// Among the member's queue pair numbers.
    pub index: usize,
    /// The connection that has claimed the queue pair, from the connect or accept until it has closed.
    pub call: Option<CallId>,
    stream: Option<Box<Stream>>,
    pub burst: Burst,
    timer: Timer,
    /// While there is no receive the socket is not read, so that TCP stops the sender.
    holds_back_sender: bool,
    is_holding_back: bool,
}

impl IwarpEndpoint {
    pub fn new(core: Arc<Core>, index: usize) -> Self {
        Self {
            core,
            index,
            call: None,
            stream: None,
            burst: Burst::default(),
            timer: Timer::default(),
            holds_back_sender: false,
            is_holding_back: false,
        }
    }

    /// Makes the queue pair ready. With an `error`, all that the stream does is to say so.
    /// A responder's `reply` leaves only once there is memory for the stream.
    pub fn start(
        &mut self,
        work: &mut Work,
        call: CallId,
        (mut line, reply): (Line, Option<&Greeting>),
        terms: &Terms,
        error: Option<Code>,
    ) -> io::Result<()> {
        let core = &self.core;
        // Cards place a segment at once only if it has whole FPDUs.
        let tcp_segment = if core.interface.is_private { usize::MAX } else { line.socket.segment_bytes()? };
        let ports = [line.socket.local_address()?.port(), line.peer.port()];
        let (receiver, mut outbound) =
            without_loans(|| (Receiver::new(terms), Outbound::new(terms, tcp_segment, work.next_request())))?;
        reply.map(|reply| line.send_greeting(reply, Role::Responder)).transpose()?;
        core.driver.watcher.unwatch(&line.socket);
        core.streams.watch(&line.socket, work.number().into())?;
        core.streams.report_room(&line.socket, work.number().into(), true)?;
        let count = core.pairs.lock().len();
        core.driver.reserve_timers(count);
        core.bursts.reserve(count);
        work.open_stream(line.peer.ip(), ports, terms.incoming_reads, terms.outgoing_reads);
        let inbound = Inbound { receiver, messages: 0, receives: 0 };
        if error.is_none() {
            outbound.say_ready(terms);
        }
        self.stream =
            Some(Box::new(Stream { call, line, inbound, outbound, speaks_at: None, starving: None }));
        if let Some(code) = error {
            self.end(work, Ending::Violated(Terminate::new(code)));
        }
        Ok(())
    }

    /// Takes what has arrived and sends what is due. See [`Inbound::receive`].
    #[inline]
    pub fn serve(&mut self, work: &mut Work, thorough: bool, effort: &mut Effort) {
        let Some(stream) = self.stream.as_deref_mut() else { return };
        let before = effort.packets;
        match stream.inbound.receive((&mut stream.line, &mut stream.outbound), work, thorough, effort) {
            Ok(Received::All) => {}
            Ok(Received::Some) => self.requeue(work),
            Err(Ending::Refused(Refusal::NoReceive { .. }, _)) if self.holds_back_sender => {
                self.is_holding_back = true
            }
            Err(Ending::Refused(Refusal::NoReceive { .. }, _)) if stream.may_starve(work) => {
                self.core.driver.wake_by(&mut self.timer, work.number(), Instant::now() + LOOK_FOR_RECEIVE)
            }
            Err(ending) => return self.end(work, ending),
        }
        if effort.packets != before {
            self.burst.interrupt();
        }
        self.send(work);
    }

    /// Sends what is due, as far as the socket takes it.
    #[inline]
    pub fn send(&mut self, work: &mut Work) {
        self.burst.release();
        let Some(stream) = self.stream.as_deref_mut().filter(|stream| stream.outbound.is_busy(work)) else {
            return;
        };
        if stream.outbound.is_muted {
            let now = Instant::now();
            match *stream.speaks_at.get_or_insert(now + SILENCE) {
                later if later > now => self.core.driver.wake_by(&mut self.timer, work.number(), later),
                _ => stream.outbound.is_muted = false,
            }
        }
        match stream.outbound.transmit(&mut stream.line, work, self.core.adapter.tap()) {
            Ok(Sent::All) => {}
            Ok(Sent::Some) => self.requeue(work),
            Err(ending) => self.end(work, ending),
        }
    }

    pub fn on_timer(&mut self, work: &mut Work, due: Instant) {
        if self.timer.expires(due) {
            self.serve(work, true, &mut Effort::default());
        }
    }

    /// Makes a later pass serve the stream again.
    fn requeue(&self, work: &Work) {
        if let Some(stream) = &self.stream {
            // It fails only if the program has closed our descriptors.
            let _ = self.core.streams.report_room(&stream.line.socket, work.number().into(), true);
        }
    }

    /// Sets whether passes learn of the stream's traffic from the kernel.
    pub fn set_watched(&self, work: &Work, is_watched: bool) {
        let Some(stream) = &self.stream else { return };
        if is_watched {
            // A stream that has started since is watched already.
            let _ = self.core.streams.watch(&stream.line.socket, work.number().into());
            self.requeue(work);
        } else {
            self.core.streams.unwatch(&stream.line.socket);
        }
    }

    /// Whether the stream of `call` has been delivered up to `end`, which is set once no burst holds requests back.
    pub fn has_delivered(&self, call: CallId, end: &mut Option<u64>) -> bool {
        let stream = self.stream.as_deref().filter(|stream| stream.call == call);
        stream
            .filter(|_| end.is_some() || !self.burst.holds_any())
            .is_some_and(|Stream { line, .. }| line.has_delivered(*end.get_or_insert(line.sent)))
    }

    /// An orderly close, if the queue pair is still ready.
    pub fn close(&mut self, work: &mut Work) {
        self.serve(work, true, &mut Effort::default());
        if self.stream.is_some() {
            work.close_stream();
            self.end(work, Ending::Asked);
        }
    }

    /// Ends the connection at once.
    pub fn abort(&mut self, work: &mut Work) {
        if self.stream.is_some() {
            work.end_stream();
            self.end(work, Ending::Asked);
        }
    }

    #[cold]
    fn end(&mut self, work: &mut Work, ending: Ending) {
        let Some(mut stream) = self.stream.take() else { return };
        let core = &self.core;
        core.streams.unwatch(&stream.line.socket);
        if let Some(terminate) = stream.take_consequences(core, work, ending) {
            work.note_termination(true, terminate);
            stream.outbound.sender.push_whole(Opcode::Terminate, Place::default(), terminate.as_bytes());
        }
        if work.state() == State::Error {
            self.call = None;
        }
        let mut farewell = Farewell::new(stream.line, stream.outbound.sender.pending());
        // Here, since the program may exit as soon as it learns of the end.
        let stands = !core.adapter.is_port_down() && farewell.send();
        core.mailbox.post(Mail::Ended(stream.call, stands.then_some(farewell)));
    }
}

impl Stream {
    /// Whether the message that has found no receive may wait for one.
    #[cold]
    fn may_starve(&mut self, work: &Work) -> bool {
        let (receives, now) = (self.inbound.receives, Instant::now());
        match self.starving {
            _ if receives < RECEIVES_THAT_COUNT => false,
            Some((before, until)) if before == receives => now < until,
            _ => {
                work.tally().add(Counter::RnrRetries, 1);
                self.starving = Some((receives, now + WAIT_FOR_RECEIVE));
                true
            }
        }
    }

    /// Does to the queue pair what an ending calls for. Returns what to tell the peer.
    fn take_consequences(&mut self, core: &Core, work: &mut Work, ending: Ending) -> Option<Terminate> {
        let Self { line, inbound, outbound, .. } = self;
        let local_failure = Terminate::new(Code::LOCAL_FAILURE);
        let (cause, culprit, terminate) = match ending {
            Ending::Asked => return (work.state() == State::SendQueueError).then_some(local_failure),
            Ending::Closed => {
                work.end_stream();
                return None;
            }
            Ending::Unwritable(errno) => {
                let mut receive = || inbound.receive((line, outbound), work, true, &mut Effort::default());
                let last = std::iter::repeat_with(&mut receive)
                    .find(|outcome| !matches!(outcome, Ok(Received::Some)));
                let ending = last.and_then(Result::err).unwrap_or(Ending::Lost(errno));
                return self.take_consequences(core, work, ending);
            }
            Ending::Lost(errno) => (Cause::StreamLost { errno }, None, None),
            Ending::PortDown => (Cause::PortDown, Some(work.oldest_request()), None),
            Ending::Failed { index, cause } => (cause, Some(index), Some(local_failure)),
            Ending::Refused(refusal, terminate) => {
                // The reads before it were in order. If they fail too, the first error is the one to report.
                let _ = outbound.transmit(line, work, core.adapter.tap());
                work.refuse(refusal);
                (Cause::Violation(terminate.code()), None, Some(terminate))
            }
            Ending::Violated(terminate) => (Cause::Violation(terminate.code()), None, Some(terminate)),
            Ending::BadResponse(terminate) => {
                (Cause::Violation(terminate.code()), outbound.fetches.first_request(), Some(terminate))
            }
            Ending::Terminated(mut terminate) => {
                // That is how Soft-iWARP's mirrored "unexpected opcode" reads, and MPA has long been settled.
                if terminate.code() == Code::OPCODE.transposed() && outbound.sender.has_sent_extension() {
                    terminate = terminate.with_code(Code::OPCODE);
                }
                work.note_termination(false, terminate);
                (Cause::Terminated(terminate.code()), outbound.culprit(work, &terminate), None)
            }
        };
        work.break_stream(cause, culprit);
        terminate
    }
}

impl Endpoint for IwarpEndpoint {
    fn connect(&mut self, _work: &Work, _next: &Attributes) -> Result<()> {
        Ok(())
    }

    fn follow(&mut self, work: &mut Work) {
        match work.state() {
            State::ReadyToSend if self.core.adapter.is_port_down() => self.end(work, Ending::PortDown),
            State::ReadyToSend => {}
            State::SendQueueDrained => self.close(work),
            _ => self.end(work, Ending::Asked),
        }
        if work.state() == State::Error {
            self.call = None;
        }
    }

    #[inline]
    fn transmit(&mut self, work: &mut Work) {
        let core = &self.core;
        // A program that may be about to sleep is not waited for.
        let newest =
            work.request(work.next_request().wrapping_sub(1)).filter(|_| !core.adapter.has_armed_queues());
        if !newest
            .is_some_and(|new| self.burst.holds((&core.bursts, &core.driver), work.number(), new.length))
        {
            self.send(work);
        }
    }

    fn hold_back_sender(&mut self, work: &mut Work) {
        self.holds_back_sender = true;
        if std::mem::take(&mut self.is_holding_back) {
            self.serve(work, true, &mut Effort::default());
        }
    }

    /// iWARP has none, so these count messages.
    fn next_psns(&mut self) -> (u32, u32) {
        let counts = |stream: &Stream| (stream.outbound.messages & LOW_24, stream.inbound.messages & LOW_24);
        self.stream.as_deref().map_or((0, 0), counts)
    }
}
