//! A *track* joins one of our lanes to one of a peer's, by a channel each way. Threads on different tracks
//! write to no common memory.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::sync::{Arc, OnceLock};

use ghostnic_host::fabric::LANES;

use super::Core;
use super::outbound::Outbound;
use super::packet::Bundle;
use super::peer::Peer;

#[repr(align(128))]
pub struct Track {
    pub our_lane: usize,
    pub their_lane: usize,
    /// Of the peer's channel to us, in its bundle.
    pub inbound_place: usize,
    pub outbound: OnceLock<Outbound>,
    /// For our next [`super::packet::Packet::receipt`].
    pub receipt: AtomicU32,
}

fn find_or_add(tracks: &mut Vec<Arc<Track>>, our_lane: usize, their_lane: usize) -> &Arc<Track> {
    let inbound_place = Bundle::place(their_lane, our_lane);
    let known = tracks.iter().position(|track| track.inbound_place == inbound_place);
    let place = known.unwrap_or_else(|| {
        let (outbound, receipt) = Default::default();
        tracks.push(Arc::new(Track { our_lane, their_lane, inbound_place, outbound, receipt }));
        tracks.len() - 1
    });
    &tracks[place]
}

impl Peer {
    /// Visits the tracks that either side has opened.
    pub fn each_track(&self, each: impl FnMut(&Arc<Track>)) {
        let tracks = &mut *self.tracks.lock();
        let mut opened = self.inbound.get().map_or(0, |inbound| inbound.bundle.opened.load(Acquire));
        while opened != 0 {
            let place = opened.trailing_zeros() as usize;
            find_or_add(tracks, place % LANES, place / LANES);
            opened &= opened - 1;
        }
        tracks.iter().for_each(each);
    }

    /// Has the peer look for channels that are new in our bundle. Without its page, that waits for its hello.
    pub fn announce_tracks(&self) {
        fence(SeqCst);
        if let Some(view) = self.view.get() {
            view.page.announced_tracks.fetch_add(1, Release);
            self.ring();
        }
    }
}

impl Core {
    /// A track, with its outbound channel, to a peer that we have called. There is none once it has gone.
    pub(super) fn open_track(&self, peer: &Peer, our_lane: usize, their_lane: usize) -> Option<Arc<Track>> {
        let mut tracks = peer.tracks.lock();
        // Asked under the lock, so that the peer's retirement finds every channel that it has to close.
        let bundle = &peer.outbound.get().filter(|_| !peer.is_gone())?.bundle;
        let track = find_or_add(&mut tracks, our_lane, their_lane).clone();
        if track.outbound.get().is_none() {
            track.outbound.get_or_init(|| Outbound::new(bundle.clone(), Bundle::place(our_lane, their_lane)));
            drop(tracks);
            self.roster.note_change();
            peer.announce_tracks();
        }
        Some(track)
    }
}
