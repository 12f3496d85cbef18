//! Who takes part in the job.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;

use ghostnic::{Device, Link};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::Result;
use crate::card::Card;
use crate::pmi::Launcher;
use crate::settings::Settings;

pub(crate) struct Roster {
    pub rank: usize,
    pub cards: Vec<Card>,
}

impl Roster {
    pub fn gather(
        launcher: Option<&Launcher>,
        device: &Device,
        address: SocketAddr,
        settings: &Settings,
    ) -> Result<Self> {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let ours = Card {
            address,
            password: RandomState::new().hash_one(address),
            cluster: settings.cluster,
            cpus: cpus.fold(0, |bits, cpu| bits | 1 << (cpu % 128)),
            terms: format!(
                "link {}, CMI_VMI_MEDIUM_MESSAGE_BOUNDARY={}, CMI_VMI_PROBE_CLUSTERS={}",
                device.link(),
                settings.medium_boundary,
                u8::from(settings.probes_clusters),
            ),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
        }
        .to_string();
        let texts = match launcher {
            Some(launcher) => launcher.exchange(&ours)?,
            None => vec![ours],
        };
        let cards = texts.iter().map(|text| Card::parse(text)).collect::<Option<_>>();
        let roster = Self {
            rank: launcher.map_or(0, |launcher| launcher.rank),
            cards: cards.ok_or("a processor of the job has another version of libconverse")?,
        };
        roster.check(device.link() == Link::Local || address.ip().is_loopback()).map(|()| roster)
    }

    fn check(&self, stays_on_host: bool) -> Result<()> {
        let ours = self.own();
        for (rank, Card { terms, host, cluster, .. }) in self.cards.iter().enumerate() {
            if *terms != ours.terms {
                return Err(format!("processor {rank} has {terms}, but this one has {}", ours.terms).into());
            }
            if cluster.is_some() != ours.cluster.is_some() {
                return Err(format!(
                    "CMI_VMI_CLUSTER is set for only one of processors {rank} and {}",
                    self.rank
                )
                .into());
            }
            if stays_on_host && *host != ours.host {
                let remedy = "a job on several hosts needs --link roce or iwarp, and --netdev";
                return Err(format!("processor {rank} is on {host}; {remedy}").into());
            }
        }
        Ok(())
    }

    pub fn own(&self) -> &Card {
        &self.cards[self.rank]
    }

    pub fn hosts(&self) -> usize {
        self.cards.iter().map(|card| &card.host).collect::<HashSet<_>>().len()
    }

    /// Whether this host's processors outnumber the CPUs that they may use.
    pub fn is_crowded(&self) -> bool {
        let here = || self.cards.iter().filter(|card| card.host == self.own().host);
        let cpus = here().fold(0, |bits, card| bits | card.cpus);
        cpus != u128::MAX && here().count() > cpus.count_ones() as usize
    }
}
