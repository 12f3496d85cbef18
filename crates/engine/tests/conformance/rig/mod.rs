//! Two ends on a fabric of their own, whatever the link.

mod links;
mod memory;
mod peer;
mod request;
pub mod streams;
mod waiting;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, OnceLock};

use ghostnic_cm::Manager;
use ghostnic_engine::Settings;
use ghostnic_verbs::{
    Access, AsyncEvent, CompletionQueue, Context, Description, Device, GlobalRoute, MemoryRegion, Opcode,
    Path, Port, ProtectionDomain, Status, Transport,
};
use tempfile::TempDir;

pub use self::links::{Feature, LINKS, Tier, Variant};
pub use self::memory::{Buffer, Mapping, PAGE, pattern};
pub use self::peer::{Options, Peer, QKEY, connect_by_hand, required_mask};
pub use self::request::Request;
pub use self::streams::connect_by_manager;
pub use self::waiting::{DEADLINE, await_readable, errno, is_readable, next, try_next, until};

pub const RC: Transport = Transport::Reliable;
pub const UC: Transport = Transport::Unreliable;
pub const UD: Transport = Transport::Datagram;
pub const TRANSPORTS: [Transport; 3] = [RC, UC, UD];
pub const FULL_ACCESS: Access = Access::LOCAL_WRITE.union(Access::REMOTE);
pub const MIB: usize = 1 << 20;
/// A size that fits one packet, and one that a link fragments or sends by reference.
pub const SMALL_AND_LARGE: [usize; 2] = [24, 100_000];

/// The opcodes that ibv_post_send(3) lists for a transport.
pub fn opcodes_of(transport: Transport) -> &'static [Opcode] {
    use Opcode::*;
    let all = &[Send, SendWithImmediate, Write, WriteWithImmediate, Read, CompareSwap, FetchAdd];
    match transport {
        RC | Transport::XrcSend => all,
        UC => &all[..4],
        UD => &all[..2],
        Transport::XrcReceive => &[],
    }
}

pub struct Rig {
    pub a: End,
    pub b: End,
    pub variant: Variant,
    fabric: TempDir,
}

impl Rig {
    pub fn new(variant: Variant) -> Self {
        Self::with(variant, |_| {})
    }

    /// A rig whose devices have adjusted settings.
    pub fn with(variant: Variant, adjust: impl FnOnce(&mut Settings)) -> Self {
        let fabric = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap();
        let mut settings = variant.settings(fabric.path());
        adjust(&mut settings);
        let a = End::open(&settings);
        let b = if variant.loopback {
            End { manager: a.manager.clone(), ..End::on(a.context.device()) }
        } else {
            End::open(&settings)
        };
        Self { a, b, variant, fabric }
    }

    pub fn settings(&self) -> Settings {
        self.variant.settings(self.fabric.path())
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.variant.why_not(feature).is_none()
    }

    /// What a request gets that the responder's queue pair does not allow. iWARP has one code for all missing rights.
    pub fn status_if_not_enabled(&self) -> Status {
        if self.has(Feature::Acknowledgements) { Status::RemoteInvalidRequest } else { Status::RemoteAccess }
    }

    /// What a request gets whose responder has gone. On iWARP, the end of the connection flushes it.
    pub fn status_if_lost(&self) -> Status {
        if self.has(Feature::Acknowledgements) { Status::RetryExceeded } else { Status::Flushed }
    }

    /// The opcodes of a transport on this link.
    pub fn opcodes(&self, transport: Transport) -> impl Iterator<Item = Opcode> {
        self.a.opcodes(transport)
    }

    /// A connected queue pair on each end, which has carried a message each way: links take short cuts only then.
    pub fn pair(&self, options: impl Into<Options>) -> (Peer, Peer) {
        let options = options.into();
        self.join(self.a.peer(options), self.b.peer(options))
    }

    /// Like [`Rig::pair`], for queue pairs that exist and are in reset.
    pub fn join(&self, mut a: Peer, mut b: Peer) -> (Peer, Peer) {
        (self.variant.link.connect)(&mut a, &mut b);
        a.mark(&b);
        b.mark(&a);
        (a, b)
    }

    /// A connected queue pair on each end, which has carried nothing.
    pub fn cold_pair(&self, options: impl Into<Options>) -> (Peer, Peer) {
        let options = options.into();
        let (mut a, mut b) = (self.a.peer(options), self.b.peer(options));
        (self.variant.link.connect)(&mut a, &mut b);
        (a, b)
    }
}

/// A context of its own, with one protection domain.
#[derive(Clone)]
pub struct End {
    pub context: Context,
    pub domain: ProtectionDomain,
    /// A device has only one.
    manager: Arc<OnceLock<Manager>>,
}

impl End {
    pub fn open(settings: &Settings) -> Self {
        Self::on(&ghostnic_engine::open(settings).unwrap())
    }

    pub fn on(device: &Device) -> Self {
        let context = device.open_context().unwrap();
        Self { domain: context.create_domain().unwrap(), context, manager: Arc::default() }
    }

    pub fn in_another_domain(&self) -> Self {
        Self { domain: self.context.create_domain().unwrap(), ..self.clone() }
    }

    pub fn description(&self) -> &Description {
        self.context.device().description()
    }

    pub fn opcodes(&self, transport: Transport) -> impl Iterator<Item = Opcode> + use<> {
        let limits = self.description().limits;
        opcodes_of(transport).iter().copied().filter(move |&opcode| limits.has_opcode(opcode))
    }

    /// Memory that the test keeps mapped for as long as requests name it, unless it is on demand.
    pub fn register(
        &self,
        address: u64,
        length: usize,
        iova: u64,
        access: Access,
    ) -> ghostnic_verbs::Result<MemoryRegion> {
        // SAFETY: as the caller must ensure, and the suite touches such memory only through pointers.
        unsafe { self.domain.register(address as usize, length, iova, access) }
    }

    pub fn completion_queue(&self, capacity: u32) -> CompletionQueue {
        self.context.create_completion_queue(capacity, None, 0, 0).unwrap()
    }

    /// The way to this end, by LID if it has one.
    pub fn path(&self) -> Path {
        match self.description().port.lid {
            0 => self.global_path(),
            lid => Path { lid, port: Port::NUMBER, ..Path::default() },
        }
    }

    pub fn global_path(&self) -> Path {
        let port = &self.description().port;
        let global = GlobalRoute { destination: port.gids[0], hop_limit: 1, ..GlobalRoute::default() };
        Path { lid: port.lid, port: Port::NUMBER, global: Some(global), ..Path::default() }
    }

    pub fn next_event(&self) -> AsyncEvent {
        await_readable(&self.context);
        self.context.next_event().unwrap()
    }

    pub fn discard_events(&self) {
        while is_readable(&self.context) {
            self.context.next_event().unwrap();
        }
    }

    #[track_caller]
    pub fn assert_no_event(&self) {
        assert!(!is_readable(&self.context), "unexpected {:?}", self.context.next_event());
    }
}
