//! Send requests, in few words.

use ghostnic_verbs::{Opcode, Operation, SendFlags, Sge};

/// Signaled, unless it is made otherwise.
#[derive(Clone, Debug)]
pub struct Request {
    pub id: u64,
    pub operation: Operation,
    pub flags: SendFlags,
    pub sges: Vec<Sge>,
}

impl Request {
    /// Only the address and the key of `remote` count.
    pub fn new(opcode: Opcode, sges: &[Sge], remote: Sge) -> Self {
        let operation = Operation {
            opcode,
            remote_key: remote.key,
            remote_address: remote.address,
            ..Operation::default()
        };
        Self { id: 0, operation, flags: SendFlags::SIGNALED, sges: sges.to_vec() }
    }

    /// A send of no bytes.
    pub fn empty() -> Self {
        Self::new(Opcode::Send, &[], Sge::default())
    }

    pub fn send(local: Sge) -> Self {
        Self::new(Opcode::Send, &[local], Sge::default())
    }

    pub fn write(local: Sge, remote: Sge) -> Self {
        Self::new(Opcode::Write, &[local], remote)
    }

    pub fn read(local: Sge, remote: Sge) -> Self {
        Self::new(Opcode::Read, &[local], remote)
    }

    pub fn fetch_add(local: Sge, remote: Sge, add: u64) -> Self {
        Self::new(Opcode::FetchAdd, &[local], remote).operands(add, 0)
    }

    pub fn compare_swap(local: Sge, remote: Sge, compare: u64, swap: u64) -> Self {
        Self::new(Opcode::CompareSwap, &[local], remote).operands(compare, swap)
    }

    /// A bind or a local invalidation.
    pub fn local(operation: Operation) -> Self {
        Self { operation, ..Self::empty() }
    }

    /// Names the XRC queue that it is for.
    pub fn via(self, shared_queue: u32) -> Self {
        Self { operation: Operation { shared_queue, ..self.operation }, ..self }
    }

    pub fn operands(self, compare_add: u64, swap: u64) -> Self {
        Self { operation: Operation { compare_add, swap, ..self.operation }, ..self }
    }

    pub fn immediate(self, immediate: u32) -> Self {
        Self { operation: Operation { immediate, ..self.operation }, ..self }
    }

    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    pub fn with(self, flags: SendFlags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    pub fn unsignaled(self) -> Self {
        Self { flags: self.flags - SendFlags::SIGNALED, ..self }
    }
}
