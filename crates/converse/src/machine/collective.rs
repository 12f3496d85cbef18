//! What the layer's own messages do: barriers, the probing of latencies and the mapping of clusters.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Machine;
use super::receiving::garbled;
use crate::Result;
use crate::clusters::{self, Clusters};
use crate::frame::{Purpose, Tag};
use crate::handles::Disposition;

/// The fastest round trip counts. A peer that looks far gets more chances, since it may just have been busy.
const ROUND_TRIPS: RangeInclusive<u32> = 4..=24;

struct Pinging {
    sent: Instant,
    round_trips: u32,
}

#[derive(Default)]
pub(super) struct Collective {
    arrivals: usize,
    releases: usize,
    /// The measurement under way: who still has to answer, the one-way latencies so far, and who wants them.
    pinging: HashMap<usize, Pinging>,
    measured: Vec<Duration>,
    askers: Vec<usize>,
    /// The vectors that we have asked for, by whose they are.
    latencies: HashMap<usize, Vec<Duration>>,
}

impl Machine {
    fn tell(&mut self, rank: usize, purpose: Purpose, numbers: &[u64]) -> Result<()> {
        let bytes: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        if rank == self.rank {
            return self.take_part(rank, purpose, &bytes);
        }
        self.send_tagged(rank, self.heap.copy_of(&bytes)?, Tag::new(purpose, 0))
    }

    fn one_for_each(&self, rank: usize, bytes: &[u8]) -> Result<impl Iterator<Item = u64>> {
        match bytes.as_chunks() {
            (numbers, []) if numbers.len() == self.peers.len() => {
                Ok(numbers.iter().copied().map(u64::from_le_bytes))
            }
            _ => Err(garbled(rank)),
        }
    }

    pub(super) fn take_part(&mut self, rank: usize, purpose: Purpose, bytes: &[u8]) -> Result<()> {
        match purpose {
            Purpose::Arrival => self.collective.arrivals += 1,
            Purpose::Release => self.collective.releases += 1,
            Purpose::Ping => self.tell(rank, Purpose::Pong, &[])?,
            Purpose::Pong => self.note_round_trip(rank)?,
            Purpose::LatencyRequest => self.measure_for(rank)?,
            Purpose::LatencyReply => {
                let vector = self.one_for_each(rank, bytes)?.map(Duration::from_nanos).collect();
                self.collective.latencies.insert(rank, vector);
            }
            Purpose::Mapping => {
                let names = self.one_for_each(rank, bytes)?.map(|name| name as usize).collect();
                self.clusters = Rc::new(Clusters::new(self.peers.len(), Some(names)));
            }
            Purpose::Plain | Purpose::Broadcast | Purpose::Contribution => return Err(garbled(rank)),
        }
        Ok(())
    }

    pub fn enter_barrier(&mut self) -> Result<()> {
        self.tell(0, Purpose::Arrival, &[])
    }

    pub fn have_all_entered(&self) -> bool {
        self.collective.releases > 0 || self.collective.arrivals >= self.peers.len()
    }

    pub fn leave_barrier(&mut self) -> Result<()> {
        if self.rank != 0 {
            self.collective.releases -= 1;
            return Ok(());
        }
        self.collective.arrivals -= self.peers.len();
        let (empty, tag) = (self.heap.allocate(0)?, Tag::new(Purpose::Release, 0));
        let handle = self.start(1..self.peers.len(), empty.span(), tag, Disposition::Free(empty))?;
        // A release that stayed in a backlog would wait for the program's next call.
        self.finish(handle)
    }

    fn measure_for(&mut self, asker: usize) -> Result<()> {
        self.collective.askers.push(asker);
        if self.collective.askers.len() == 1 {
            self.collective.measured = vec![Duration::MAX; self.peers.len()];
            self.collective.measured[self.rank] = Duration::ZERO;
            let own = self.rank;
            (0..self.peers.len()).filter(|&rank| rank != own).try_for_each(|rank| self.ping(rank, 0))?;
        }
        self.report_if_measured()
    }

    fn ping(&mut self, rank: usize, round_trips: u32) -> Result<()> {
        self.collective.pinging.insert(rank, Pinging { sent: Instant::now(), round_trips: round_trips + 1 });
        self.tell(rank, Purpose::Ping, &[])
    }

    fn note_round_trip(&mut self, rank: usize) -> Result<()> {
        let Pinging { sent, round_trips } =
            self.collective.pinging.remove(&rank).ok_or_else(|| garbled(rank))?;
        let best = &mut self.collective.measured[rank];
        *best = (sent.elapsed() / 2).min(*best);
        if round_trips
            < *if *best < self.settings.wan_latency { ROUND_TRIPS.start() } else { ROUND_TRIPS.end() }
        {
            self.ping(rank, round_trips)?;
        }
        self.report_if_measured()
    }

    fn report_if_measured(&mut self) -> Result<()> {
        if self.collective.pinging.is_empty() {
            let vector: Vec<_> =
                self.collective.measured.iter().map(|latency| latency.as_nanos() as u64).collect();
            for asker in std::mem::take(&mut self.collective.askers) {
                self.tell(asker, Purpose::LatencyReply, &vector)?;
            }
        }
        Ok(())
    }

    /// One processor measures at a time, so that they do not measure each other's load.
    pub fn probe_latencies(&mut self) -> Result<()> {
        self.collective.latencies.clear();
        (0..self.peers.len()).try_for_each(|rank| {
            self.tell(rank, Purpose::LatencyRequest, &[])?;
            self.wait_until(|machine| machine.collective.latencies.contains_key(&rank))
        })
    }

    pub fn latency(&self, from: usize, to: usize) -> Option<Duration> {
        self.collective.latencies.get(&from)?.get(to).copied()
    }

    pub(super) fn map_clusters(&mut self) -> Result<()> {
        if self.rank == 0 {
            self.probe_latencies()?;
            let names =
                clusters::map(self.peers.len(), self.settings.wan_latency, |from, to| self.latency(from, to));
            let names: Vec<_> = names.into_iter().map(|name| name as u64).collect();
            (0..names.len()).try_for_each(|rank| self.tell(rank, Purpose::Mapping, &names))?;
        }
        self.wait_until(|machine| machine.clusters.name(0).is_some())?;
        // Nobody may broadcast until all have the same trees.
        self.enter_barrier()?;
        self.wait_until(Self::have_all_entered)?;
        self.leave_barrier()
    }
}
