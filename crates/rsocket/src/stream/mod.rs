//! A byte stream over a reliable queue pair. Nothing here waits.
//!
//! Data is written straight into the peer's ring, with immediate data that says how much. The receiver offers
//! its ring half by half, by writing an entry in the sender's table, and limits messages by credits.

mod inbound;
mod mappings;
mod outbound;

use ghostnic_host::foreign::Span;
use ghostnic_verbs::{
    Access, Capacity, Completion, Opcode, Operation, ProtectionDomain, SendRequest, Sge, Status, Transport,
};
use rustix::event::PollFlags;
use rustix::io::Errno;

use self::inbound::Inbound;
use self::mappings::Mappings;
pub use self::outbound::LEAST_ROOM;
use self::outbound::Outbound;
use crate::memory::{Buffer, Cursor};
use crate::options::Sizes;
use crate::queues::Queues;
use crate::wire::{Hello, Mapping, Message, Window};
use crate::{Error, Result};

/// Send slots that data never takes, so that credits can always be sent.
const CONTROL_SLOTS: u32 = 4;
/// Receives beyond the credits, for messages that need none. They let a peer close while we are not reading.
pub const SPARE_RECEIVES: u32 = 16;
/// Longer transfers are cut, so that the peer reads one piece while we copy the next.
const LONGEST_WRITE: usize = 64 << 10;
const TABLE_WINDOWS: u32 = 2;
const WINDOW_BYTES: u32 = size_of::<Window>() as u32;
const MAPPING_BYTES: u32 = size_of::<Mapping>() as u32;

/// The ids of requests. Any other id is the number of staged bytes that a write holds.
const RECEIVE: u64 = u64::MAX;
const CONTROL: u64 = u64::MAX - 1;

pub struct Stream {
    pub queues: Queues,
    domain: ProtectionDomain,
    sizes: Sizes,
    /// The ring of `outbound`, then room for a mapping in each send slot.
    staging: Buffer,
    ring: Buffer,
    /// Where the peer announces windows and mappings.
    table: Buffer,
    inbound: Inbound,
    outbound: Outbound,
    mappings: Mappings,
    peer: Option<Hello>,
    /// Windows announced each way. The hello's counts as the first.
    windows_sent: u32,
    windows_received: u32,
    entries_sent: u32,
    controls_in_flight: u32,
    /// What to tell the peer once a control slot is free.
    farewell: Option<Message>,
    reading: bool,
    writing: bool,
    ended: bool,
    pub error: Option<Error>,
    batch: Vec<Completion>,
}

impl Stream {
    /// A stream whose queue pair the caller must connect.
    pub fn new(domain: &ProtectionDomain, sizes: Sizes) -> Result<Self> {
        let capacity = Capacity {
            send_requests: sizes.send_queue,
            receive_requests: sizes.receive_queue + SPARE_RECEIVES,
            send_sges: 1,
            receive_sges: 1,
            inline_bytes: sizes.inline,
        };
        let writable = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let table_bytes = mapping_offset(TABLE_WINDOWS, sizes.mappings.get());
        Ok(Self {
            queues: Queues::new(domain, Transport::Reliable, capacity)?,
            domain: domain.clone(),
            sizes,
            staging: Buffer::new(
                domain,
                sizes.send_buffer + sizes.send_queue * MAPPING_BYTES,
                Access::empty(),
            )?,
            ring: Buffer::new(domain, sizes.receive_buffer, writable)?,
            table: Buffer::new(domain, table_bytes as u32, writable)?,
            inbound: Inbound::new(sizes.receive_buffer / 2, sizes.receive_queue as u16),
            outbound: Outbound::new(sizes.send_buffer, sizes.send_queue - CONTROL_SLOTS),
            mappings: Mappings::default(),
            peer: None,
            windows_sent: 1,
            windows_received: 1,
            entries_sent: 0,
            controls_in_flight: 0,
            farewell: None,
            reading: true,
            writing: true,
            ended: false,
            error: None,
            batch: Vec::new(),
        })
    }

    /// Posts the receives, once the queue pair has left its reset state, and describes them for the peer.
    pub fn open(&self) -> Result<Hello> {
        for _ in 0..self.sizes.receive_queue + SPARE_RECEIVES {
            self.queues.pair.post_receive(RECEIVE, &[])?;
        }
        Ok(Hello {
            big_endian: cfg!(target_endian = "big"),
            credits: self.sizes.receive_queue as u16,
            mappings: self.sizes.mappings,
            table: self.table.window(0, TABLE_WINDOWS),
            first_window: self.ring.window(0, self.inbound.half()),
        })
    }

    /// Begins, once the queue pair can send.
    pub fn start(&mut self, peer: Hello) {
        self.outbound.grant(peer.credits, Some(peer.first_window));
        self.peer = Some(peer);
        self.send_controls();
    }

    /// Takes in what has happened, and sends what the peer is owed.
    pub fn advance(&mut self) {
        let mut batch = std::mem::take(&mut self.batch);
        self.queues.poll(&mut batch);
        for completion in &batch {
            if let Err(error) = self.complete(completion) {
                self.fail(error);
            }
        }
        self.batch = batch;
        self.send_controls();
    }

    /// Notes that the connection is gone. What has arrived can still be read.
    pub fn end(&mut self) {
        self.advance();
        self.ended = true;
    }

    fn fail(&mut self, error: Error) {
        if !std::mem::replace(&mut self.ended, true) {
            self.error = Some(error);
        }
    }

    fn complete(&mut self, completion: &Completion) -> Result<()> {
        match (completion.status(), completion.id) {
            (Status::Success, RECEIVE) => {
                if let Some(message) = Message::from_immediate(completion.immediate) {
                    self.hear(message, completion.length).ok_or(Errno::PROTO)?;
                }
                self.queues.pair.post_receive(RECEIVE, &[])?;
            }
            (Status::Success, CONTROL) => self.controls_in_flight -= 1,
            (Status::Success, staged) => self.outbound.release(staged as u32),
            // A peer may leave without waiting for our credits; only the loss of data is an error.
            (Status::Flushed | Status::RetryExceeded, RECEIVE | CONTROL) => self.ended = true,
            _ => return Err(Errno::CONNRESET.into()),
        }
        Ok(())
    }

    /// `None` if the peer broke the protocol.
    fn hear(&mut self, message: Message, written: u32) -> Option<()> {
        match message {
            Message::Data(length) => self.inbound.arrive(length)?,
            Message::Credit(limit) => {
                let window = (written != 0).then(|| {
                    let entry = self.windows_received % TABLE_WINDOWS;
                    self.windows_received = entry + 1;
                    self.table.read(entry * WINDOW_BYTES)
                });
                self.outbound.grant(limit, window);
            }
            Message::Mapped(index) if index < self.sizes.mappings.get() => {
                self.mappings.learn(index, self.table.read(mapping_offset(TABLE_WINDOWS, index) as u32));
                self.inbound.finish_message();
            }
            Message::Mapped(_) => return None,
            Message::Disconnect => self.ended = true,
            Message::Shutdown => self.reading = false,
        }
        Some(())
    }

    fn post(&mut self, id: u64, source: Option<Sge>, target: Window, message: Option<Message>) {
        let operation = Operation {
            opcode: if message.is_some() { Opcode::WriteWithImmediate } else { Opcode::Write },
            immediate: message.map_or(0, Message::to_immediate),
            remote_key: target.key,
            remote_address: target.address,
            ..Operation::default()
        };
        self.controls_in_flight += u32::from(id == CONTROL);
        let request = SendRequest { id, operation, sges: source.as_slice(), ..SendRequest::default() };
        if let Err(error) = self.queues.post(request) {
            self.fail(error);
        }
    }

    /// Room for an entry of the peer's table. It is free again by its next turn, since slots are.
    fn stage_entry(&mut self) -> u32 {
        self.entries_sent = (self.entries_sent + 1) % self.sizes.send_queue;
        self.sizes.send_buffer + self.entries_sent * MAPPING_BYTES
    }

    fn send_controls(&mut self) {
        let Some(peer) = self.peer else { return };
        while !self.ended && self.controls_in_flight < CONTROL_SLOTS {
            if let Some(farewell) = self.farewell.take() {
                self.post(CONTROL, None, Window::default(), Some(farewell));
                continue;
            }
            let Some(grant) = self.inbound.take_grant() else { return };
            let message = Some(Message::Credit(grant.limit));
            let Some(half) = grant.half else {
                self.post(CONTROL, None, Window::default(), message);
                continue;
            };
            let (window, staged) = (self.ring.window(half, self.inbound.half()), self.stage_entry());
            self.staging.write(staged, &if is_foreign(&peer) { window.swap_bytes() } else { window });
            let entry = self.windows_sent % peer.table.length;
            self.windows_sent = entry + 1;
            let target = table_at(&peer, u64::from(entry) * u64::from(WINDOW_BYTES));
            self.post(CONTROL, Some(self.staging.sge(staged, WINDOW_BYTES)), target, message);
        }
    }

    /// Fails if nothing can ever be sent again. Otherwise tells whether every mapping has been announced,
    /// which must come before later data.
    fn prepare_to_send(&mut self) -> Result<bool> {
        if self.ended || !self.writing {
            return Err(if self.writing { Errno::CONNRESET } else { Errno::PIPE }.into());
        }
        while let Some(peer) = self.peer
            && self.outbound.has_credit()
            && let Some((index, mapping)) = self.mappings.unannounced.pop_front()
        {
            let staged = self.stage_entry();
            self.staging.write(staged, &if is_foreign(&peer) { mapping.swap_bytes() } else { mapping });
            self.outbound.stage(0);
            self.outbound.spend(0);
            let target = table_at(&peer, mapping_offset(peer.table.length, index));
            self.post(0, Some(self.staging.sge(staged, MAPPING_BYTES)), target, Some(Message::Mapped(index)));
        }
        Ok(self.mappings.unannounced.is_empty())
    }

    /// Copies as much of `data` as one write to `target` can carry.
    fn stage(&mut self, data: &mut Cursor<'_>, target: Window) -> Sge {
        let (offset, length) = self.outbound.stage(target.length.min(data.left().min(LONGEST_WRITE) as u32));
        data.gather(self.staging.span(offset).take(length as usize));
        self.staging.sge(offset, length)
    }

    /// Sends what there is room for.
    pub fn send(&mut self, data: &mut Cursor<'_>) -> Result<()> {
        while self.prepare_to_send()?
            && data.left() != 0
            && let Some(window) = self.outbound.window()
        {
            let source = self.stage(data, window);
            self.outbound.spend(source.length);
            self.post(source.length.into(), Some(source), window, Some(Message::Data(source.length)));
        }
        Ok(())
    }

    /// Writes what there is room for to the peer's mappings, so that the last byte of `data` lands before `end`.
    pub fn write_mapped(&mut self, data: &mut Cursor<'_>, end: u64) -> Result<()> {
        while self.prepare_to_send()? && data.left() != 0 && self.outbound.has_room() {
            let target = self.mappings.find(end - data.left() as u64).ok_or(Errno::INVAL)?;
            let source = self.stage(data, target);
            self.post(source.length.into(), Some(source), target, None);
        }
        Ok(())
    }

    /// Copies what has arrived, and tells whether more may come.
    pub fn receive(&mut self, room: &mut Cursor<'_>, peek: bool) -> bool {
        let before = room.left();
        for (offset, length) in self.inbound.pieces() {
            room.scatter(self.ring.span(offset).take(length as usize));
        }
        if !peek {
            self.inbound.consume((before - room.left()) as u32);
            self.send_controls();
        }
        self.reading && !self.ended
    }

    pub fn shut_down(&mut self, reading: bool, writing: bool) {
        let (was_reading, was_writing) = (self.reading, self.writing);
        self.reading &= !reading;
        self.writing &= !writing;
        if !self.reading && !self.writing && (was_reading || was_writing) {
            self.farewell = Some(Message::Disconnect);
        } else if was_writing && writing {
            self.farewell = Some(Message::Shutdown);
        }
        self.send_controls();
    }

    /// Whether the peer has all that it will ever get of what was sent.
    pub fn is_flushed(&self) -> bool {
        self.ended || (self.farewell.is_none() && self.controls_in_flight == 0 && self.outbound.is_idle())
    }

    pub fn readiness(&mut self) -> PollFlags {
        let at_end = self.ended || !self.reading;
        let cannot_send = self.ended || !self.writing;
        let mut flags = PollFlags::empty();
        let can_send = self.prepare_to_send() == Ok(true) && self.outbound.window().is_some();
        flags.set(PollFlags::IN | PollFlags::RDNORM, at_end || self.inbound.unread() != 0);
        flags.set(PollFlags::OUT | PollFlags::WRNORM, cannot_send || can_send);
        flags.set(PollFlags::RDHUP, at_end);
        // Programs stop at a hang-up, so a peer's close is none while its data is unread. TCP is alike.
        flags.set(PollFlags::HUP, at_end && (!self.writing || (self.ended && self.inbound.unread() == 0)));
        flags.set(PollFlags::ERR, self.error.is_some());
        flags
    }

    /// # Safety
    /// The memory stays mapped until it is unmapped here, or the stream is dropped.
    pub unsafe fn map(&mut self, buffer: Span, offset: Option<u64>) -> Result<()> {
        let entries = self.peer.map_or(0, |peer| peer.mappings.get());
        // SAFETY: by the caller's promise.
        unsafe { self.mappings.add(&self.domain, buffer, offset, entries) }
    }

    pub fn unmap(&mut self, address: usize, length: usize) -> Result<()> {
        self.mappings.remove(address, length)
    }
}

fn is_foreign(peer: &Hello) -> bool {
    peer.big_endian != cfg!(target_endian = "big")
}

/// Where mapping `index` lies in a table that starts with `windows` windows.
fn mapping_offset(windows: u32, index: u16) -> u64 {
    u64::from(windows) * u64::from(WINDOW_BYTES) + u64::from(index) * u64::from(MAPPING_BYTES)
}

fn table_at(peer: &Hello, offset: u64) -> Window {
    Window { address: peer.table.address.wrapping_add(offset), ..peer.table }
}
