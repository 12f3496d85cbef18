//! Connections, which open on first use. If both ends call at once, the lower rank's call wins.
//!
//! A link gives up on a call that a busy peer does not answer, and it is then made again. So a call may have been
//! given up just as it was accepted, and the accepting end uses it only once the caller has spoken.

use std::time::Instant;

use ghostnic::{ErrorKind, EventKind, Handshake, Incoming};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Machine;
use super::peer::{COMPLETIONS, Peer};
use crate::{Error, Result};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    password: U64,
    rank: U64,
}

pub(super) struct Opening {
    rank: usize,
    /// There is none while we wait for the caller's first word, or for a call in place of one that failed.
    pub handshake: Option<Handshake>,
    is_ours: bool,
    since: Instant,
}

pub(super) fn lost(rank: usize, cause: impl std::fmt::Display) -> Error {
    format!("lost processor {rank}: {cause}").into()
}

fn was_given_up(error: &ghostnic::Error) -> bool {
    matches!(error.kind(), ErrorKind::Disconnected | ErrorKind::TimedOut | ErrorKind::InvalidState)
}

impl Machine {
    fn new_peer(&mut self, rank: usize) -> Result<Box<Peer>> {
        let needed = (self.peers.iter().flatten().count() as u32 + 1) * COMPLETIONS;
        if self.queue.capacity() < needed {
            self.queue.resize(needed)?;
        }
        Ok(Box::new(Peer::new(&self.domain, &self.queue, &self.heap, rank, self.settings.medium_boundary)?))
    }

    /// It takes the place and the backlog of any earlier attempt.
    fn begin_opening(&mut self, mut peer: Box<Peer>, opening: Opening) {
        self.openings.retain(|earlier| earlier.rank != opening.rank);
        if let Some(earlier) = self.peers[opening.rank].take() {
            (peer.backlog, peer.is_tardy) = (earlier.backlog, earlier.is_tardy);
        }
        self.peers[opening.rank] = Some(peer);
        self.openings.push(opening);
    }

    #[cold]
    pub(super) fn call(&mut self, rank: usize, since: Instant) -> Result<()> {
        let (peer, card) = (self.new_peer(rank)?, &self.roster.cards[rank]);
        let greeting = Greeting { password: card.password.into(), rank: (self.rank as u64).into() };
        let handshake =
            peer.pair().connect(card.address, greeting.as_bytes()).map_err(|error| lost(rank, error))?;
        self.begin_opening(peer, Opening { rank, handshake: Some(handshake), is_ours: true, since });
        Ok(())
    }

    fn caller(&self, incoming: &Incoming) -> Option<usize> {
        let (greeting, _) = Greeting::read_from_prefix(&incoming.peer().private_data).ok()?;
        let rank = self.check_rank(greeting.rank.get().try_into().ok()?).ok()?;
        (greeting.password == self.roster.own().password && rank != self.rank).then_some(rank)
    }

    pub(super) fn answer_calls(&mut self) -> Result<()> {
        while let Some(incoming) = self.listener.poll() {
            let Some(rank) = self.caller(&incoming) else { continue };
            let is_beaten = match self.openings.iter().find(|opening| opening.rank == rank) {
                Some(rival) => rival.is_ours && self.rank < rank,
                None => self.peers[rank].is_some(),
            };
            if is_beaten {
                // The caller may have withdrawn already.
                let _ = incoming.reject(b"crossed");
                continue;
            }
            let (peer, since) = (self.new_peer(rank)?, Instant::now());
            match incoming.accept_on(peer.pair(), &[]).map(Some) {
                Ok(handshake) => self.begin_opening(peer, Opening { rank, handshake, is_ours: false, since }),
                Err(error) if was_given_up(&error) => {}
                Err(error) => return Err(lost(rank, error)),
            }
        }
        Ok(())
    }

    pub(super) fn advance_openings(&mut self) -> Result<()> {
        (0..self.openings.len()).rev().try_for_each(|index| self.advance_opening(index))
    }

    fn advance_opening(&mut self, index: usize) -> Result<()> {
        let has_spoken = self.peer(self.openings[index].rank).has_spoken;
        let Opening { rank, ref mut handshake, is_ours, since } = self.openings[index];
        match handshake.as_mut().map_or(Ok(None), Handshake::poll) {
            Ok(Some(_)) if is_ours || has_spoken => return self.open(index),
            Ok(None) if handshake.is_none() && has_spoken => return self.open(index),
            Ok(Some(_)) => *handshake = None,
            _ if since.elapsed() > self.settings.connection_timeout => {
                return Err(lost(rank, "it did not answer within CMI_VMI_CONNECTION_TIMEOUT"));
            }
            Ok(None) => {}
            Err(error) => match (error.kind(), is_ours) {
                (ErrorKind::TimedOut, true) => return self.call(rank, since),
                (ErrorKind::Rejected, true) if rank < self.rank => *handshake = None,
                (_, false) if was_given_up(&error) && !has_spoken => *handshake = None,
                _ => return Err(lost(rank, error)),
            },
        }
        Ok(())
    }

    #[cold]
    pub(super) fn hear_first_word(&mut self, rank: usize) -> Result<()> {
        let Some(index) = self.openings.iter().position(|opening| opening.rank == rank) else {
            return Ok(());
        };
        self.peer(rank).has_spoken = true;
        self.advance_opening(index)
    }

    fn open(&mut self, index: usize) -> Result<()> {
        let rank = self.openings.swap_remove(index).rank;
        self.peer(rank).is_open = true;
        self.flush(rank)
    }

    pub(super) fn check_events(&self) -> Result<()> {
        while let Some(event) = self.domain.device().poll_event() {
            let is_about = |peer: &Peer| peer.is_open && Some(peer.pair().id()) == event.object;
            match (event.kind, self.peers.iter().position(|peer| peer.as_deref().is_some_and(is_about))) {
                (EventKind::Disconnected, Some(rank)) => return Err(lost(rank, "its connection has ended")),
                (EventKind::DeviceFatal, _) => return Err("the device has failed".into()),
                _ => {}
            }
        }
        Ok(())
    }
}
