//! An open NIC, which owns every object made through its handle.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ghostnic::{Buffer, Completion, Device, Domain, ObjectId};

use crate::attributes::{Level, Limits, ViAttributes};
use crate::bell::Bell;
use crate::channel::{self, Channel};
use crate::codes::{Failure, Result, State};
use crate::connecting::Request;
use crate::handles::{Key, NicId, Set};
use crate::memory::Memory;
use crate::names::Published;
use crate::notices::Notices;
use crate::packet::End;
use crate::queues::{CompletionQueue, WorkQueue};
use crate::receiving::Receiver;
use crate::sender::Sender;
use crate::threads::Threads;
use crate::vi::{Connection, Queues, Vi};

/// The most requests for a connection that a program may hold unanswered.
const REQUESTS: u32 = 4096;

/// What a NIC's VIs share.
pub struct Resources {
    pub memory: Memory,
    pub completion_queues: Set<CompletionQueue>,
    pub notices: Notices,
    /// VIs whose channels have failed.
    pub failed: Vec<Key>,
    /// A message has been taken for which a program has no reason to poll.
    pub has_served_rdma: bool,
    pub limits: Limits,
    /// Where the requests of all channels complete.
    pub queue: ghostnic::CompletionQueue,
    pub device: Device,
}

pub struct Nic {
    pub id: NicId,
    pub host: Ipv4Addr,
    pub vis: Set<Vi>,
    pub requests: Set<Request>,
    pub resources: Resources,
    pub batch: Vec<Completion>,
    /// Buffers to be posted again, each with its VI and queue pair.
    pub spent: Vec<(Key, ObjectId, Buffer)>,
    /// What a stream of sends has weighed since the last poll.
    pub unpolled: u64,
    pub threads: Threads,
    /// Rung when the NIC closes.
    pub closing: Arc<Bell>,
    /// Where its listeners are.
    pub lobby: Domain,
    pub has_name_service: bool,
    pub published: Box<Published>,
}

impl Resources {
    pub fn check(&mut self, attributes: &ViAttributes) -> Result<()> {
        if !(1..=self.limits.transfer_bytes).contains(&attributes.most_bytes) {
            return Err(Failure::InvalidMtu);
        } else if attributes.level == Level::Unreliable && attributes.rights.read {
            return Err(Failure::InvalidRdmaRead);
        }
        self.memory.domain(attributes.tag).map(drop)
    }

    pub fn create_connection(&mut self, vi: &Queues) -> Result<Box<Connection>> {
        let domain = self.memory.domain(vi.attributes.tag)?;
        Ok(Box::new(Connection {
            channel: Channel::new(vi.key, &domain, &self.queue, vi.attributes.rights)?,
            sender: Sender::new(self.device.link() == ghostnic::Link::Iwarp),
            receiver: Receiver::default(),
        }))
    }

    #[cold]
    pub fn note_failure(&mut self, vi: Key) {
        if self.failed.last() != Some(&vi) {
            self.failed.push(vi);
        }
    }
}

impl Nic {
    pub fn open(id: NicId, device: Device) -> Result<Self> {
        // An address of VIA has room for no more.
        let IpAddr::V4(host) = device.port().address else { return Err(Failure::Resource) };
        let limits = Limits::of(&device);
        Ok(Self {
            id,
            host,
            lobby: device.create_domain()?,
            vis: Set::new(id, limits.vis),
            requests: Set::new(id, REQUESTS),
            resources: Resources {
                memory: Memory::new(id, device.clone(), &limits),
                completion_queues: Set::new(id, Limits::COMPLETION_QUEUES),
                notices: Notices::default(),
                failed: Vec::new(),
                has_served_rdma: false,
                limits,
                queue: device.create_completion_queue(channel::COMPLETIONS)?,
                device,
            },
            batch: Vec::with_capacity(Self::BATCH),
            spent: Vec::with_capacity(Self::BATCH),
            unpolled: 0,
            threads: Threads::default(),
            closing: Arc::new(Bell::new()?),
            has_name_service: false,
            published: Published::new(host),
        })
    }

    #[inline(always)]
    pub fn vi(&mut self, key: Key) -> Result<(&mut Vi, &mut Resources)> {
        Ok((self.vis.get_mut(key)?, &mut self.resources))
    }

    pub fn create_vi(
        &mut self,
        attributes: ViAttributes,
        completion_queues: [Option<Key>; 2],
    ) -> Result<Key> {
        let resources = &mut self.resources;
        completion_queues
            .iter()
            .flatten()
            .try_for_each(|&key| resources.completion_queues.get(key).map(drop))?;
        resources.check(&attributes)?;
        let vis = (self.vis.len() as u32 + 1).next_power_of_two().min(resources.limits.vis);
        if resources.queue.capacity() < vis * channel::COMPLETIONS {
            resources.queue.resize(vis * channel::COMPLETIONS)?;
        }
        let key = self.vis.insert(|key| {
            let [sends, receives] = completion_queues.map(WorkQueue::new);
            let end = End { nic: self.id.0, vi: key.index() as u16 };
            Vi::new(Queues { key, end, attributes, sends, receives })
        })?;
        resources.memory.retag(None, attributes.tag);
        completion_queues.into_iter().for_each(|queue| resources.completion_queues.hold(queue));
        Ok(key)
    }

    pub fn destroy_vi(&mut self, key: Key) -> Result<()> {
        let Vi { queues, state, .. } = self.vis.get(key)?;
        if *state != State::Idle || queues.sends.len() + queues.receives.len() != 0 {
            return Err(Failure::InvalidState);
        }
        let (queues, resources) = (self.vis.remove(key)?.queues, &mut self.resources);
        resources.memory.retag(queues.attributes.tag, None);
        for queue in [queues.sends.completion_queue, queues.receives.completion_queue].into_iter().flatten() {
            resources.completion_queues.get_mut(queue)?.forget(key);
            resources.completion_queues.release(Some(queue));
        }
        resources.notices.has_news = true;
        Ok(())
    }
}
