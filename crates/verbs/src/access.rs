//! Who may touch registered memory. These checks are pure, so a requester can apply a responder's.

use crate::{KeyFault, Opcode, Operation, Refusal};

bitflags::bitflags! {
    /// What a region or queue pair allows.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
        const BIND_WINDOW = 1 << 4;
        const ZERO_BASED = 1 << 5;
        const ON_DEMAND = 1 << 6;
        const HUGE_PAGES = 1 << 7;
        /// Hints, which a device that does not know them ignores.
        const OPTIONAL = 0x3ff << 20;
    }
}

impl Access {
    pub const REMOTE: Self = Self::REMOTE_WRITE.union(Self::REMOTE_READ).union(Self::REMOTE_ATOMIC);
}

impl Opcode {
    /// The right that a write, read or atomic needs of the responder.
    #[inline(always)]
    pub fn remote_access(self) -> Access {
        match self {
            Self::Read => Access::REMOTE_READ,
            Self::CompareSwap | Self::FetchAdd => Access::REMOTE_ATOMIC,
            _ => Access::REMOTE_WRITE,
        }
    }
}

/// What a key stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub domain: u32,
    pub access: Access,
    /// The address by which requests name the first byte.
    pub iova: u64,
    pub length: u64,
    /// Where the first byte is in the owner's process.
    pub address: u64,
}

impl Grant {
    /// Where `length` bytes at `iova` are in the owner's process, if a queue pair of `domain` may use them so.
    #[inline(always)]
    pub fn locate(&self, domain: u32, needed: Access, iova: u64, length: u32) -> Result<u64, KeyFault> {
        let offset = iova.wrapping_sub(self.iova);
        if domain != self.domain {
            Err(KeyFault::OtherDomain)
        } else if !self.access.contains(needed) {
            Err(KeyFault::Access)
        } else if offset > self.length || u64::from(length) > self.length - offset {
            Err(KeyFault::Bounds)
        } else {
            Ok(self.address.wrapping_add(offset))
        }
    }
}

/// What a queue pair lets its peer do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights {
    pub domain: u32,
    pub access: Access,
    /// Whether it has any resources for reads and atomics.
    pub answers_reads: bool,
}

impl Rights {
    /// Checks a write, read or atomic, and says where its bytes are in the responder's process.
    /// An operation on no bytes has no address, and its key is not looked at.
    #[inline(always)]
    pub fn locate(
        &self,
        operation: &Operation,
        length: u32,
        grant: impl FnOnce() -> Option<Grant>,
    ) -> Result<Option<u64>, Refusal> {
        let opcode = operation.opcode;
        let needed = opcode.remote_access();
        if !self.access.contains(needed) {
            return Err(Refusal::NotEnabled);
        }
        if opcode.fetches() && !self.answers_reads {
            return Err(Refusal::NoReadResources);
        }
        if opcode.is_one_word() && (length != 8 || !operation.remote_address.is_multiple_of(8)) {
            return Err(Refusal::Misaligned);
        }
        if length == 0 {
            return Ok(None);
        }
        let grant = grant().ok_or(Refusal::Key(KeyFault::Unknown))?;
        grant.locate(self.domain, needed, operation.remote_address, length).map(Some).map_err(Refusal::Key)
    }
}
