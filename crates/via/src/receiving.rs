//! Checks and places what a peer sends.

use crate::attributes::{Level, Rights};
use crate::codes::{ErrorCode, Flaw, Operation};
use crate::descriptor::{Cursor, Order, Outcome};
use crate::handles::Key;
use crate::memory::{Range, View};
use crate::nic::Resources;
use crate::notices::Subject;
use crate::packet::{Grant, Packet, Rdma, put_is_message};
use crate::queues::Side;
use crate::vi::{Connection, Queues};

#[derive(Clone, Copy)]
enum Sink {
    Descriptor(Cursor),
    Memory { memory: Key, address: u64 },
    Nowhere,
}

/// A transfer whose data is arriving.
#[derive(Clone, Copy)]
struct Arrival {
    sink: Sink,
    length: u32,
    left: usize,
    immediate: Option<u32>,
}

/// Why a transfer is not taken.
#[derive(Clone, Copy)]
enum Fault {
    NoReceive,
    /// The oldest receive fails.
    Receive(Operation, Flaw),
    /// An RDMA operation that uses no receive names memory that it may not use.
    Protection(ErrorCode),
}

#[derive(Default)]
pub struct Receiver {
    arrival: Option<Arrival>,
    /// After a breach of the protocol. Other failures leave what has arrived to be placed.
    is_deaf: bool,
}

fn write_fault(immediate: Option<u32>) -> Fault {
    match immediate {
        Some(_) => Fault::Receive(Operation::RemoteWrite, Flaw::RemoteProtection),
        None => Fault::Protection(ErrorCode::WriteProtection),
    }
}

#[inline]
fn next_receive(vi: &Queues, memory: View<'_>, operation: Operation) -> Result<Order, Fault> {
    let order = vi.receives.unfinished.front().ok_or(Fault::NoReceive)?.read(memory);
    let is_receive = |order: Order| (order.operation == Operation::Send).then_some(order).ok_or(Flaw::Format);
    order.and_then(is_receive).map_err(|flaw| Fault::Receive(operation, flaw))
}

/// The memory that an RDMA operation names, with the rights that both it and the VI give.
fn target<'a>(rdma: &Rdma, vi: &Queues, memory: View<'a>) -> Option<(Range<'a>, Rights)> {
    let range = memory.find(Key(rdma.memory), rdma.address, rdma.length as usize)?;
    Some((range, range.rights().and(vi.attributes.rights)))
}

fn check_put<'a>(
    rdma: &Rdma,
    immediate: Option<u32>,
    vi: &Queues,
    memory: View<'a>,
) -> Result<Option<(Range<'a>, Rights)>, Fault> {
    if immediate.is_some() {
        next_receive(vi, memory, Operation::RemoteWrite)?;
    }
    // As with the verbs, a write of no bytes names no memory.
    let range = || target(rdma, vi, memory).filter(|(_, rights)| rights.write).ok_or(write_fault(immediate));
    (rdma.length != 0).then(range).transpose()
}

impl Arrival {
    #[inline]
    fn place(&mut self, mut data: &[u8], memory: View<'_>) -> Result<(), Fault> {
        match &mut self.sink {
            Sink::Descriptor(cursor) => {
                while !data.is_empty() {
                    let range = cursor
                        .take(memory, data.len())
                        .map_err(|flaw| Fault::Receive(Operation::Receive, flaw))?;
                    range.write(data);
                    data = &data[range.length..];
                }
            }
            Sink::Memory { memory: key, address } if !data.is_empty() => {
                let range = memory.find(*key, *address, data.len()).filter(|range| range.rights().write);
                range.ok_or(write_fault(self.immediate))?.write_end_last(data);
                *address += data.len() as u64;
            }
            Sink::Memory { .. } | Sink::Nowhere => {}
        }
        Ok(())
    }
}

impl Connection {
    #[inline(always)]
    pub fn receive(&mut self, message: &[u8], vi: &mut Queues, nic: &mut Resources) {
        if self.sender.is_closing() || self.receiver.is_deaf {
            return;
        }
        if self.take_at_once(message, vi, nic).is_none() && self.take_message(message, vi, nic).is_none() {
            self.receiver.is_deaf = true;
            self.channel.fail(Flaw::Transport);
        }
    }

    /// The short way for a send that has come whole, and fits a plain descriptor.
    #[inline(always)]
    fn take_at_once(&mut self, message: &[u8], vi: &mut Queues, nic: &mut Resources) -> Option<()> {
        let (Packet::Send { length, immediate }, data) = Packet::parse(message)? else { return None };
        let (room, remote) =
            vi.receives.unfinished.front()?.read_plain(nic.memory.view(vi.attributes.tag))?;
        let is_whole = self.receiver.arrival.is_none() && data.len() == length as usize;
        if !is_whole || remote.is_some() || data.len() > room.length {
            return None;
        }
        room.write(data);
        self.finish(Operation::Receive, length, immediate, vi, nic);
        Some(())
    }

    /// `None` if the peer has broken the protocol.
    #[inline(never)]
    fn take_message(&mut self, message: &[u8], vi: &mut Queues, nic: &mut Resources) -> Option<()> {
        if let Some(arrival) = self.receiver.arrival.take() {
            return self.take_data(arrival, message, vi, nic);
        }
        let ((packet, data), memory) = (Packet::parse(message)?, nic.memory.view(vi.attributes.tag));
        nic.has_served_rdma |= matches!(packet, Packet::Put(_, None) | Packet::Get(_) | Packet::Grant(_));
        let (sink, length, immediate) = match packet {
            Packet::Put(rdma, _) | Packet::Get(rdma) if rdma.target != vi.end => return None,
            Packet::Send { length, immediate } => {
                let fits = |order: Order| {
                    let too_short = Fault::Receive(Operation::Receive, Flaw::Length);
                    (order.length >= length.into()).then_some(Sink::Descriptor(order.data)).ok_or(too_short)
                };
                (next_receive(vi, memory, Operation::Receive).and_then(fits), length, immediate)
            }
            Packet::Put(rdma, immediate) if put_is_message(vi.attributes.level, rdma.length, immediate) => {
                let sink = Sink::Memory { memory: Key(rdma.memory), address: rdma.address };
                (check_put(&rdma, immediate, vi, memory).map(|_| sink), rdma.length, immediate)
            }
            Packet::Put(..) | Packet::Get(_) => return self.answer(packet, vi, nic),
            Packet::PutDone { length, immediate } => {
                self.finish(Operation::RemoteWrite, length, immediate, vi, nic);
                return Some(());
            }
            Packet::Grant(grant) => return self.sender.take_grant(grant),
            Packet::Acknowledgement(count) => return self.sender.acknowledge(count),
            Packet::Refusal(flaw) => {
                self.take_refusal(flaw, vi, nic);
                return Some(());
            }
        };
        let sink = sink.unwrap_or_else(|fault| self.turn_down(fault, false, vi, nic));
        self.take_data(Arrival { sink, length, left: length as usize, immediate }, data, vi, nic)
    }

    #[inline]
    fn take_data(
        &mut self,
        mut arrival: Arrival,
        data: &[u8],
        vi: &mut Queues,
        nic: &mut Resources,
    ) -> Option<()> {
        arrival.left = arrival.left.checked_sub(data.len())?;
        if let Err(fault) = arrival.place(data, nic.memory.view(vi.attributes.tag)) {
            arrival.sink = self.turn_down(fault, false, vi, nic);
        }
        let Arrival { sink, length, left, immediate } = arrival;
        match sink {
            _ if left != 0 => self.receiver.arrival = Some(arrival),
            Sink::Descriptor(_) => self.finish(Operation::Receive, length, immediate, vi, nic),
            Sink::Memory { .. } => self.finish(Operation::RemoteWrite, length, immediate, vi, nic),
            Sink::Nowhere => {}
        }
        Some(())
    }

    #[inline(always)]
    fn finish(
        &mut self,
        operation: Operation,
        length: u32,
        immediate: Option<u32>,
        vi: &mut Queues,
        nic: &mut Resources,
    ) {
        if operation == Operation::Receive || immediate.is_some() {
            vi.complete(Side::Receive, Outcome { operation, length, immediate, flaw: None }, nic);
        }
        self.sender.owed_acknowledgements += u32::from(vi.attributes.level == Level::Reception);
    }

    /// Grants or refuses the region that a put or a get asks for.
    fn answer(&mut self, request: Packet, vi: &mut Queues, nic: &mut Resources) -> Option<()> {
        let memory = nic.memory.view(vi.attributes.tag);
        let (rdma, range) = match request {
            Packet::Put(rdma, immediate) => (rdma, check_put(&rdma, immediate, vi, memory).transpose()?),
            Packet::Get(rdma) if vi.is_reliable() => {
                let range = target(&rdma, vi, memory).filter(|(_, rights)| rights.read);
                (rdma, range.ok_or(Fault::Protection(ErrorCode::ReadProtection)))
            }
            _ => return None,
        };
        match range {
            Ok((range, rights)) => {
                let (remote, bytes) = (range.region().remote(), range.region().len() as u64);
                let grant =
                    Grant { memory: rdma.memory, rights, key: remote.key(), start: remote.address(), bytes };
                self.sender.owed_answer = Some(Packet::Grant(grant));
            }
            Err(fault) => drop(self.turn_down(fault, true, vi, nic)),
        }
        Some(())
    }

    /// Does what the VI's level says about a fault, and returns where the rest of the transfer goes.
    #[cold]
    fn turn_down(&mut self, fault: Fault, sender_waits: bool, vi: &mut Queues, nic: &mut Resources) -> Sink {
        let (code, flaw) = match fault {
            Fault::NoReceive => (Some(ErrorCode::ReceiveQueueEmpty), Flaw::RemoteDescriptor),
            Fault::Protection(code) => (Some(code), Flaw::RemoteProtection),
            Fault::Receive(operation, flaw) => {
                vi.complete(Side::Receive, Outcome::failed(operation, flaw), nic);
                (None, if flaw == Flaw::RemoteProtection { flaw } else { Flaw::RemoteDescriptor })
            }
        };
        if vi.is_reliable() {
            code.into_iter().for_each(|code| nic.notices.report(code, Subject::Vi(vi.key)));
            let is_told = sender_waits || vi.attributes.level == Level::Reception;
            self.sender.refuse(if is_told { flaw } else { Flaw::Flushed });
        }
        Sink::Nowhere
    }
}
