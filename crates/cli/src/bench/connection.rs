//! One end of a reliable connection, with a buffer for each direction. All use of the verbs is here.

use ghostnic_engine::Settings;
use ghostnic_verbs::{
    Access, AttributeMask as Mask, Attributes, Capacity, CompletionOpcode, CompletionQueue, Counter,
    MemoryRegion, Mtu, Opcode, Operation, Path, Port, ProtectionDomain, QueuePair, QueuePairSpec, SendFlags,
    SendRequest, Sge, State, Transport,
};

use super::Result;
use super::pages::{Pages, WORD};
use super::protocol::{Address, Buffer, LARGEST_MESSAGE, TierBytes, Verb};

/// The most requests that may be in flight.
pub const WINDOW: u64 = 128;
const SIGNAL_EVERY: u64 = WINDOW / 4;
const RECEIVES: u64 = 4 * WINDOW;
const INLINE_BYTES: usize = 64;
const POLL_BATCH: usize = 32;

pub struct Connection {
    pair: QueuePair,
    queue: CompletionQueue,
    // Dropped before the pages that they name.
    _regions: [MemoryRegion; 2],
    /// What our sends and writes, and the peer's reads, take.
    pub outbox: Pages,
    /// Where everything lands.
    pub inbox: Pages,
    own: Address,
    peer: Address,
    posted: u64,
    completed: u64,
    receives_posted: u64,
    received: u64,
}

fn register(domain: &ProtectionDomain, pages: &Pages) -> Result<(MemoryRegion, Buffer)> {
    let (address, access) = (pages.address(), Access::LOCAL_WRITE | Access::REMOTE);
    // SAFETY: the pages outlive the region, and we touch them only as atomic words while requests are in flight.
    let region = unsafe { domain.register(address as usize, LARGEST_MESSAGE, address, access) }?;
    let key = region.key();
    Ok((region, Buffer { address, key }))
}

impl Connection {
    pub fn open() -> Result<Self> {
        let device = ghostnic_engine::open(&Settings::from_env()?)?;
        let context = device.open_context()?;
        let domain = context.create_domain()?;
        let (outbox, inbox) = (Pages::private(LARGEST_MESSAGE)?, Pages::private(LARGEST_MESSAGE)?);
        let (outgoing, incoming) = (register(&domain, &outbox)?, register(&domain, &inbox)?);
        let queue = context.create_completion_queue((WINDOW + RECEIVES) as u32, None, 0, 0)?;
        let pair = domain.create_queue_pair(&QueuePairSpec {
            transport: Transport::Reliable,
            send_queue: &queue,
            receive_queue: &queue,
            capacity: Capacity {
                send_requests: WINDOW as u32,
                receive_requests: RECEIVES as u32,
                send_sges: 1,
                receive_sges: 1,
                inline_bytes: INLINE_BYTES as u32,
            },
            signal_all: false,
            tag: 0,
        })?;
        let lid = device.description().port.lid;
        Ok(Self {
            own: Address { lid, queue_pair: pair.number(), outbox: outgoing.1, inbox: incoming.1 },
            peer: Address::default(),
            pair,
            queue,
            _regions: [outgoing.0, incoming.0],
            outbox,
            inbox,
            posted: 0,
            completed: 0,
            receives_posted: 0,
            received: 0,
        })
    }

    pub fn address(&self) -> Address {
        self.own
    }

    pub fn connect(&mut self, peer: Address) -> Result<()> {
        const FOR_EVER: u8 = 7;
        self.peer = peer;
        let attributes = Attributes {
            access: Access::REMOTE,
            port: Port::NUMBER,
            path: Path { lid: peer.lid, port: Port::NUMBER, ..Path::default() },
            path_mtu: Mtu::Bytes4096,
            peer_queue_pair: peer.queue_pair,
            // About a second, for a crowded machine.
            timeout: 18,
            retry_count: 7,
            rnr_retry: FOR_EVER,
            min_rnr_timer: 1,
            outgoing_reads: 16,
            incoming_reads: 16,
            ..Attributes::default()
        };
        let route = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN;
        let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
        for (state, mask) in [
            (State::Init, Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS),
            (State::ReadyToReceive, route | Mask::RQ_PSN | Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER),
            (State::ReadyToSend, retries | Mask::SQ_PSN | Mask::MAX_QP_RD_ATOMIC),
        ] {
            self.pair.modify(&Attributes { state, ..attributes }, mask | Mask::STATE)?;
        }
        self.replenish()
    }

    /// Requests whose completion has not been seen.
    pub fn in_flight(&self) -> u64 {
        self.posted - self.completed
    }

    /// Messages received since the connection was made.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Posts message `index` of a trial. `awaited` says that the caller will wait for this very completion.
    /// An atomic adds one to the first word of the peer's inbox, and fetches into word `index % WINDOW` of ours.
    #[inline]
    pub fn post(&mut self, verb: Verb, bytes: usize, index: u64, awaited: bool) -> Result<()> {
        let (opcode, local, offset, remote) = match verb {
            Verb::Send => (Opcode::Send, self.own.outbox, 0, self.peer.inbox),
            Verb::Write => (Opcode::Write, self.own.outbox, 0, self.peer.inbox),
            Verb::Read => (Opcode::Read, self.own.inbox, 0, self.peer.outbox),
            Verb::Atomic => (Opcode::FetchAdd, self.own.inbox, index % WINDOW * WORD as u64, self.peer.inbox),
        };
        self.posted += 1;
        let mut flags = SendFlags::empty();
        flags.set(SendFlags::SIGNALED, awaited || self.posted.is_multiple_of(SIGNAL_EVERY));
        flags.set(SendFlags::INLINE, bytes <= INLINE_BYTES && !opcode.fetches());
        let operation = Operation {
            opcode,
            remote_key: remote.key,
            remote_address: remote.address,
            compare_add: 1,
            ..Operation::default()
        };
        let sges = &[Sge { address: local.address + offset, length: bytes as u32, key: local.key }];
        let request = SendRequest { id: self.posted, operation, flags, sges, destination: None };
        // SAFETY: inline data is the first few bytes of the outbox, which is mapped.
        Ok(unsafe { self.pair.post_send(&request) }?)
    }

    /// Posts a receive for each that was used.
    #[inline]
    pub fn replenish(&mut self) -> Result<()> {
        let Buffer { address, key } = self.own.inbox;
        while self.receives_posted < self.received + RECEIVES {
            self.pair.post_receive(0, &[Sge { address, length: LARGEST_MESSAGE as u32, key }])?;
            self.receives_posted += 1;
        }
        Ok(())
    }

    /// Takes the completions that are ready. A received message must have `bytes`.
    #[inline]
    pub fn poll(&mut self, bytes: usize) -> Result<()> {
        let mut bad = None;
        self.queue.poll(POLL_BATCH, |_, completion| match (completion.cause, completion.opcode) {
            (None, CompletionOpcode::Receive) if completion.length as usize == bytes => self.received += 1,
            (Some(_), _) | (_, CompletionOpcode::Receive) => bad = bad.or(Some(*completion)),
            (None, _) => self.completed = completion.id,
        });
        match bad.map(|completion| (completion.cause, completion.length)) {
            None => Ok(()),
            Some((Some(cause), _)) => Err(format!("a work request failed: {cause}").into()),
            Some((None, length)) => Err(format!("a message of {bytes} bytes arrived with {length}").into()),
        }
    }

    pub fn tier_bytes(&self) -> TierBytes {
        [Counter::RingBytes, Counter::AttachBytes, Counter::MapBytes].map(|counter| self.pair.count(counter))
    }
}
