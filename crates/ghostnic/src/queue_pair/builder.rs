//! The options of a queue pair.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use ghostnic_host::lock::Lock;
use ghostnic_verbs::{
    self as verbs, AttributeMask as Mask, Attributes, Capacity, Port, QueuePairSpec, State,
};

use super::{Connected, Core, Datagram, QueuePair, Reliable, Transport};
use crate::shelf::Rental;
use crate::{
    Access, CompletionQueue, Domain, Error, ErrorKind, Feature, ObjectId, Result, SharedReceiveQueue,
};

const REQUESTS: u32 = 128;
const INLINE_BYTES: u32 = 64;
const ACK_TIMEOUT: Duration = Duration::from_millis(500);
const RECEIVER_NOT_READY_DELAY: Duration = Duration::from_micros(100);
/// For retries after an RNR NAK, this many mean no end.
const MOST_RETRIES: u8 = 7;

/// The options of a [`QueuePair`]. Mistakes are reported by [`build`](Self::build).
#[must_use]
pub struct QueuePairBuilder<'a, T: Transport> {
    domain: &'a Domain,
    send_queue: &'a CompletionQueue,
    receive_queue: &'a CompletionQueue,
    shared: Option<&'a SharedReceiveQueue>,
    capacity: Capacity,
    chosen: Attributes,
    gid_index: u8,
    holds_back_sender: bool,
    transport: PhantomData<T>,
}

/// The code of the shortest time that is at least `wanted`, or of the longest.
fn timer_code(wanted: Duration, codes: impl Iterator<Item = u8>, time: impl Fn(u8) -> Duration) -> u8 {
    let unfitness = |&code: &u8| (time(code) < wanted, time(code).abs_diff(wanted));
    codes.min_by_key(unfitness).unwrap_or_default()
}

fn ack_timeout_code(wanted: Duration) -> u8 {
    timer_code(wanted, 1..32, |code| Duration::from_nanos(4096 << code))
}

fn rnr_timer_code(wanted: Duration) -> u8 {
    timer_code(wanted, 0..32, ghostnic_proto::rnr_wait)
}

impl Domain {
    /// Starts to make a queue pair of a transport, such as [`Reliable`], whose requests complete on `queue`.
    pub fn queue_pair<'a, T: Transport>(
        &'a self,
        _transport: T,
        queue: &'a CompletionQueue,
    ) -> QueuePairBuilder<'a, T> {
        let limits = &self.device().description().limits;
        let requests = REQUESTS.min(limits.requests_per_queue);
        QueuePairBuilder {
            domain: self,
            send_queue: queue,
            receive_queue: queue,
            shared: None,
            capacity: Capacity {
                send_requests: requests,
                receive_requests: requests,
                send_sges: 1,
                receive_sges: 1,
                inline_bytes: INLINE_BYTES.min(limits.inline_bytes),
            },
            chosen: Attributes {
                access: Access::REMOTE.of_queue_pair(),
                port: Port::NUMBER,
                qkey: ghostnic_cm::UDP_QKEY,
                send_psn: ghostnic_host::random() as u32 >> 8,
                timeout: ack_timeout_code(ACK_TIMEOUT),
                retry_count: MOST_RETRIES,
                rnr_retry: MOST_RETRIES,
                min_rnr_timer: rnr_timer_code(RECEIVER_NOT_READY_DELAY),
                ..Attributes::default()
            },
            gid_index: 0,
            holds_back_sender: false,
            transport: PhantomData,
        }
    }
}

impl<'a, T: Transport> QueuePairBuilder<'a, T> {
    /// Lets receives complete on another queue than sends.
    pub fn receives_complete_on(self, queue: &'a CompletionQueue) -> Self {
        Self { receive_queue: queue, ..self }
    }

    /// Takes receives from `queue`, in place of a receive queue of its own.
    pub fn shared_receives(self, queue: &'a SharedReceiveQueue) -> Self {
        Self { shared: Some(queue), ..self }
    }

    /// The slots in the send queue: 128 unless set.
    pub fn sends(mut self, count: u32) -> Self {
        self.capacity.send_requests = count;
        self
    }

    /// The slots in the receive queue: 128 unless set.
    pub fn receives(mut self, count: u32) -> Self {
        self.capacity.receive_requests = count;
        self
    }

    /// The most slices in a request: 1 unless set.
    pub fn segments(mut self, count: u32) -> Self {
        (self.capacity.send_sges, self.capacity.receive_sges) = (count, count);
        self
    }

    /// The most bytes that a request takes from a `&[u8]`: 64 unless set, or as many as the device allows.
    pub fn inline_bytes(mut self, bytes: u32) -> Self {
        self.capacity.inline_bytes = bytes;
        self
    }

    /// Which of the port's [GIDs](crate::PortAttributes::gids) its [`Endpoint`](crate::Endpoint) has: the first unless set.
    pub fn gid_index(self, index: u8) -> Self {
        Self { gid_index: index, ..self }
    }

    /// Makes the queue pair. One for datagrams is ready at once. Any other takes receives, and has to be connected.
    pub fn build(self) -> Result<QueuePair<T>> {
        let Self { domain, shared, capacity, chosen, gid_index, .. } = self;
        if self.holds_back_sender && shared.is_some() {
            return Err(Error::plain(
                ErrorKind::Unsupported,
                "a shared receive queue cannot hold back a sender",
            ));
        }
        domain.device().description().port.gid(gid_index.into()).map_err(Error::of_verbs)?;
        let id = ObjectId::fresh();
        let spec = QueuePairSpec {
            transport: T::RAW,
            send_queue: self.send_queue.raw(),
            receive_queue: self.receive_queue.raw(),
            capacity,
            signal_all: false,
            tag: id.0,
        };
        let raw = domain.raw()?.create_queue_pair_with(&spec, shared.map(SharedReceiveQueue::raw));
        let raw = raw.map_err(Error::of_verbs)?;
        let core = Core {
            call: Default::default(),
            groups: Default::default(),
            shelf: Rental::new(
                domain.device(),
                raw.capacity().send_requests + raw.capacity().receive_requests,
            )?,
            raw,
            shared: shared.cloned(),
            chosen: Lock::new(chosen),
            gid_index,
            holds_back_sender: self.holds_back_sender,
            id,
            domain: domain.clone(),
        };
        let enter = |state, mask| core.change(&Attributes { state, ..chosen }, Mask::STATE | mask);
        if T::RAW == verbs::Transport::Datagram {
            enter(State::Init, Mask::PKEY_INDEX | Mask::PORT | Mask::QKEY)?;
            enter(State::ReadyToReceive, Mask::empty())?;
            enter(State::ReadyToSend, Mask::SQ_PSN)?;
        } else {
            enter(State::Init, Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS)?;
        }
        core.resume_sender();
        Ok(QueuePair { core: Arc::new(core), transport: PhantomData })
    }
}

impl<T: Connected> QueuePairBuilder<'_, T> {
    /// What the peer may do through it: whatever each region allows, unless set.
    pub fn access(mut self, access: Access) -> Self {
        self.chosen.access = access.of_queue_pair();
        self
    }
}

impl QueuePairBuilder<'_, Reliable> {
    /// How long silence lasts before a request is sent again: half a second unless set. It is rounded up to
    /// 4.096 µs times a power of two.
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        self.chosen.timeout = ack_timeout_code(timeout);
        self
    }

    /// How often a request is sent again after silence: at most 7, which it is unless set.
    pub fn retries(mut self, count: u8) -> Self {
        self.chosen.retry_count = count.min(MOST_RETRIES);
        self
    }

    /// How often a message that finds no receive is sent again: at most 6, or with `None` for ever, as it is unless set.
    pub fn receiver_not_ready_retries(mut self, count: Option<u8>) -> Self {
        self.chosen.rnr_retry = count.map_or(MOST_RETRIES, |count| count.min(MOST_RETRIES - 1));
        self
    }

    /// On a link without [retries](crate::Feature::ReceiverNotReadyRetry), lets a message that finds no receive here
    /// wait for one, where a card would end the connection. TCP keeps the order, so all that follows it waits too,
    /// answers to our reads and the news of the peer's close included.
    pub fn hold_back_sender(self) -> Self {
        Self { holds_back_sender: !self.domain.device().supports(Feature::ReceiverNotReadyRetry), ..self }
    }

    /// How long the peer is asked to wait when its message finds no receive here: 0.1 ms unless set. It is rounded up
    /// to one of the standard's times, from 0.01 to 655 ms.
    pub fn receiver_not_ready_delay(mut self, delay: Duration) -> Self {
        self.chosen.min_rnr_timer = rnr_timer_code(delay);
        self
    }
}

impl QueuePairBuilder<'_, Datagram> {
    /// The key that a datagram must have to be received. Unless set, it is librdmacm's, which multicast groups use.
    pub fn queue_key(mut self, key: u32) -> Self {
        self.chosen.qkey = key;
        self
    }
}

impl<T: Transport> fmt::Debug for QueuePairBuilder<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuePairBuilder").field("transport", &T::RAW).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_rounded_up_to_the_standard_s_codes() {
        let times = [Duration::ZERO, Duration::from_micros(640), Duration::from_millis(500), Duration::MAX];
        assert_eq!(times.map(ack_timeout_code), [1, 8, 17, 31]);
        assert_eq!(times.map(rnr_timer_code), [1, 12, 0, 0]);
    }
}
