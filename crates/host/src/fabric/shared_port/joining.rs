//! Getting the vault and a slot.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::neighbours::{Lines, ask_for_vault};
use super::vault::{Label, Vault};
use super::{PortError, SLOTS, SharedPort, Site, sockets};
use crate::cancellation::Postponed;
use crate::fabric::claims::Resource;
use crate::fabric::{Member, MemberId, open_file, reserve};
use crate::fork::PrivateFd;
use crate::interface::Interface;
use crate::lock::{Backoff, Lock};
use crate::mapping::Shared;
use crate::socket::{Received, Socket};
use crate::thread::Watcher;

/// Members that have not answered for this long are stopped.
const PATIENCE: Duration = Duration::from_secs(10);
/// A dead member's sockets can close this much later than its locks.
const LINGERING: Duration = Duration::from_secs(1);
/// After this long without an answer, one more member is asked.
const TURN: Duration = Duration::from_millis(20);

struct Newcomer<'a> {
    member: &'a Member,
    interface: &'a Interface,
    addresses: Vec<SocketAddr>,
    program: &'a [libc::sock_filter],
    site: &'a Site,
    site_id: u64,
    start: Instant,
}

struct Seated {
    slot: usize,
    vault: Vault,
    common: Vec<PrivateFd>,
    own: Vec<PrivateFd>,
    living: Vec<(usize, MemberId)>,
    dead: Vec<MemberId>,
}

fn site_id(interface: &Interface) -> io::Result<u64> {
    let namespace = rustix::fs::stat("/proc/thread-self/ns/net")?.st_ino;
    let (index, address) = (interface.index.to_le_bytes(), interface.private_octets());
    Ok(crate::stable_hash(&[&namespace.to_le_bytes(), &index, &address]) >> 16)
}

impl SharedPort {
    /// Gives a member that has no queue pair yet a slot, and so its queue pair numbers. The classic BPF `program`
    /// finds the slot in a datagram's payload. [`SharedPort::attend`] must be called with what `watcher` reports.
    ///
    /// Also returns the members that have died here, whose wills may still be there.
    pub fn join(
        member: &mut Member,
        interface: &Interface,
        (port, program): (u16, &[libc::sock_filter]),
        watcher: &Watcher,
    ) -> Result<(Self, Vec<MemberId>), PortError> {
        let (_cancellation, site_id) = (Postponed::begin(), site_id(interface)?);
        let file = open_file(&member.fabric.directory, &format!("site-{site_id:x}"))?;
        reserve(&file, 0, size_of::<Site>() as u64)?;
        let site = Shared::<Site>::in_file(&file, 0)?;
        let addresses = interface.addresses.iter().map(|&ip| interface.socket_address(ip, port)).collect();
        let newcomer =
            Newcomer { member, interface, addresses, program, site: &site, site_id, start: Instant::now() };
        let Seated { slot, vault, common, own, living, dead } = newcomer.sit_down()?;
        let addresses = newcomer.addresses;
        member.slot = Some(slot);
        let lines = Lock::new(Lines::open(member, watcher, &living)?);
        let others = (0..own.len() * SLOTS).map(|_| OnceLock::new()).collect();
        Ok((Self { site_id, slot: slot as u8, site, vault, addresses, own, common, others, lines }, dead))
    }
}

impl Newcomer<'_> {
    fn sit_down(&self) -> Result<Seated, PortError> {
        let (resource, mut backoff, mut vault) = (Resource::Site(self.site_id), Backoff::default(), None);
        let mut first_refusal = None;
        while self.start.elapsed() < PATIENCE {
            // Others are waited for only outside the lock.
            if vault.is_none() {
                vault = self.fetch_vault()?;
            }
            if self.member.claims.take(resource)? {
                let seated = self.take_slot(vault.take());
                self.member.claims.release(resource)?;
                match seated {
                    Err(PortError::Taken(_))
                        if first_refusal.get_or_insert_with(Instant::now).elapsed() < LINGERING => {}
                    Ok(None) => {}
                    Ok(Some(seated)) => return Ok(seated),
                    Err(error) => return Err(error),
                }
            }
            backoff.wait();
        }
        Err(PortError::Stopped(self.interface.name.clone()))
    }

    fn is_current(&self, vault: &Vault) -> bool {
        vault
            .identity()
            .is_ok_and(|identity| identity == self.site.vault.each_ref().map(|end| end.load(Acquire)))
    }

    /// Asks the members one after the other, since each answer counts against the user's descriptors in flight.
    fn fetch_vault(&self) -> io::Result<Option<Vault>> {
        let mut unasked = self.site.living(self.member)?;
        let mut asked: Vec<(usize, Socket)> = Vec::new();
        while !(unasked.is_empty() && asked.is_empty()) && self.start.elapsed() < PATIENCE {
            if let Some((slot, other)) = unasked.pop() {
                let Some(line) = ask_for_vault(self.member, other)? else { continue };
                asked.push((slot, line));
            }
            Socket::wait_for_any(asked.iter().map(|(_, line)| line), TURN)?;
            for (slot, line) in std::mem::take(&mut asked) {
                match line.receive(&mut [0])? {
                    Received::Message(_, descriptors) => return Ok(Vault::from_descriptors(descriptors)),
                    Received::Nothing => asked.push((slot, line)),
                    Received::Closed => {}
                }
            }
            if unasked.is_empty()
                && let Some(vault) = asked.iter().find_map(|(slot, line)| self.borrow_vault(*slot, line))
            {
                return Ok(Some(vault));
            }
        }
        Ok(None)
    }

    /// Copies the vault out of a member that may be stopped, where the system would let us debug it.
    fn borrow_vault(&self, slot: usize, line: &Socket) -> Option<Vault> {
        let process = Pid::from_raw(line.peer_process().ok()??)?;
        let process = PrivateFd::open(|| pidfd_open(process, PidfdFlags::empty())).ok()?;
        let ends = self.site.seats[slot].descriptors.iter().map(|number| {
            PrivateFd::open(|| pidfd_getfd(&process, number.load(Relaxed) as i32, PidfdGetfdFlags::empty()))
                .ok()
        });
        Vault::from_descriptors(ends.collect::<Option<_>>()?).filter(|vault| self.is_current(vault))
    }

    /// Under the site's lock. `None` if there are members, but we lack their vault.
    fn take_slot(&self, vault: Option<Vault>) -> Result<Option<Seated>, PortError> {
        let living = self.site.living(self.member)?;
        let vault = match vault.filter(|vault| self.is_current(vault)) {
            Some(vault) => vault,
            None if living.is_empty() => Vault::new()?,
            None => return Ok(None),
        };
        let is_free = |slot: &usize| living.iter().all(|(taken, _)| taken != slot);
        let slot = (1..SLOTS)
            .find(is_free)
            .ok_or_else(|| PortError::Full { interface: self.interface.name.clone() })?;

        let mut labels = vault.labels()?;
        let (mut common, mut own) = (Vec::new(), Vec::new());
        for &address in &self.addresses {
            for index in 0..=slot {
                let place = self.provide(&vault, &mut labels, address, index)?;
                if index == 0 || index == slot {
                    if index == 0 { &mut common } else { &mut own }.push(vault.copy(place)?);
                }
            }
        }
        own.iter().for_each(sockets::drain);

        let vacated = (1..SLOTS).filter(is_free).map(|slot| self.site.seats[slot].member.swap(0, Relaxed));
        let dead = vacated.filter(|&id| id != 0).map(MemberId).collect();
        self.site.vault.iter().zip(vault.identity()?).for_each(|(word, end)| word.store(end, Release));
        let seat = &self.site.seats[slot];
        seat.descriptors
            .iter()
            .zip(&vault.0)
            .for_each(|(word, end)| word.store(end.as_fd().as_raw_fd() as u64, Relaxed));
        seat.member.store(self.member.id.0, Release);
        Ok(Some(Seated { slot, vault, common, own, living, dead }))
    }

    /// The place in the vault of an address's socket with this index. Those before it are there.
    fn provide(
        &self,
        vault: &Vault,
        labels: &mut Vec<Label>,
        address: SocketAddr,
        index: usize,
    ) -> Result<usize, PortError> {
        let label = Label::new(address.ip(), index);
        if let Some(place) = labels.iter().position(|each| *each == label) {
            return Ok(place);
        }
        // Until it is in the vault it is the last of its group, so closing it would move no other.
        match sockets::bind(self.interface, address, (index == 0).then_some(self.program)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(PortError::Taken(address)),
            socket => vault.add(label, &socket?)?,
        }
        labels.push(label);
        Ok(labels.len() - 1)
    }
}
