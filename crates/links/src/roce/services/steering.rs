//! The kernel's choice of a process for each packet, as a classic BPF program over the UDP payload.
//!
//! A queue pair's number tells its slot. A message to queue pair 1 has the slot in the low byte of its receiver's
//! id, so that it arrives in order with the connection's data. One that names no receiver goes to the common slot,
//! which wakes every member, unless its sender knew the slot and put it in the sequence number.
//! An XRC request goes by the number of its shared queue.

use ghostnic_host::counters::BLOCK_SIZE;
use ghostnic_host::fabric::shared_port::SLOTS;
use ghostnic_wire::{LOW_24, Psn};
use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD,
    BPF_RET, BPF_RSH, BPF_W, sock_filter,
};

use super::MANAGEMENT_QUEUE_PAIR;

const OPCODE: u32 = 0;
/// XRC's opcodes, and those among them of responses.
const EXTENDED: [u32; 2] = [0xa0, 0xbf];
const EXTENDED_RESPONSES: [u32; 2] = [0xad, 0xb2];
const DESTINATION: u32 = 4;
const PSN: u32 = 9;
/// The high bytes of a sequence number whose low byte is a slot. A datagram may have any number.
const HAS_SLOT: u32 = 0xfe67;
const SHARED_QUEUE: u32 = 12;
/// After the base and datagram transport headers.
const DATAGRAM: u32 = 12 + 8;
const ATTRIBUTE: u32 = DATAGRAM + 16;
/// The low bytes of the two ids that start a message. The receiver's is second, except in a lookup's reply.
const FIRST_ID: u32 = DATAGRAM + 24 + 3;
const SECOND_ID: u32 = FIRST_ID + 4;
const REQUEST: u32 = 0x10;
const LOOKUP: u32 = 0x17;
const LOOKUP_REPLY: u32 = 0x18;
const COMMON_SLOT: u32 = 0;

const fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

const fn load(size: u32, offset: u32) -> sock_filter {
    step(BPF_LD | size | BPF_ABS, offset)
}

const fn skip_if(value: u32, steps: u8) -> sock_filter {
    sock_filter { jt: steps, ..step(BPF_JMP | BPF_JEQ | BPF_K, value) }
}

const fn skip_by(bound: u32, if_above: u8, otherwise: u8) -> sock_filter {
    sock_filter { jt: if_above, jf: otherwise, ..step(BPF_JMP | BPF_JGT | BPF_K, bound) }
}

const ANSWER: sock_filter = step(BPF_RET | BPF_A, 0);

/// A load beyond the packet's end also gives the common slot.
pub const PROGRAM: [sock_filter; 26] = [
    load(BPF_B, OPCODE),
    skip_by(EXTENDED[0] - 1, 0, 5),
    skip_by(EXTENDED[1], 4, 0),
    skip_by(EXTENDED_RESPONSES[0] - 1, 0, 1),
    skip_by(EXTENDED_RESPONSES[1], 0, 2),
    load(BPF_W, SHARED_QUEUE),
    step(BPF_JMP | BPF_JA, 3),
    load(BPF_W, DESTINATION),
    step(BPF_ALU | BPF_AND | BPF_K, LOW_24),
    skip_if(MANAGEMENT_QUEUE_PAIR, 3),
    step(BPF_ALU | BPF_RSH | BPF_K, BLOCK_SIZE.ilog2()),
    step(BPF_ALU | BPF_AND | BPF_K, SLOTS as u32 - 1),
    ANSWER,
    load(BPF_H, ATTRIBUTE),
    skip_if(REQUEST, 6),
    skip_if(LOOKUP, 5),
    skip_if(LOOKUP_REPLY, 2),
    load(BPF_B, SECOND_ID),
    ANSWER,
    load(BPF_B, FIRST_ID),
    ANSWER,
    load(BPF_H, PSN),
    skip_if(HAS_SLOT, 1),
    step(BPF_RET | BPF_K, COMMON_SLOT),
    load(BPF_B, PSN + 2),
    ANSWER,
];

/// The sequence number of the `count`th message to queue pair 1, which leads a request to `slot` if that is known.
pub fn sequence_number(count: u32, slot: Option<u8>) -> Psn {
    Psn::new(slot.map_or(count % (HAS_SLOT << 8), |slot| brand(HAS_SLOT, slot)))
}

/// A connection's id that leads to a slot.
pub fn brand(number: u32, slot: u8) -> u32 {
    number << 8 | u32::from(slot)
}
