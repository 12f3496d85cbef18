//! Progress, and how a processor with nothing to do gives way to others.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use super::Machine;
use super::eager::Ring;
use crate::pmi::Launcher;
use crate::{Message, Result};

/// An idle processor polls, then also yields its core, and then sleeps.
const POLLING: Duration = Duration::from_micros(20);
const YIELDING: Duration = Duration::from_millis(2);
const POLLS_PER_LOOK_AT_CLOCK: u32 = 16;
/// The longest sleep while there is something that wakes nobody, such as a slot.
const NAP: Duration = Duration::from_millis(1);
const SLEEP: Duration = Duration::from_secs(1);
const LOOKS_AT_SLOTS: usize = 16;
const MOST_SHORTCUTS: u32 = 8;
/// How long after a peer has left the launcher may take to let us leave too.
const PARTING: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// How long nothing has happened.
#[derive(Default)]
pub(crate) struct Idleness {
    polls: u32,
    since: Option<Instant>,
}

impl Machine {
    /// Does what can be done now, and tells whether that was anything.
    #[inline]
    pub fn progress(&mut self) -> Result<bool> {
        self.return_loans()?;
        let has_taken = self.poll_slots()?;
        if has_taken && self.shortcuts < MOST_SHORTCUTS {
            self.shortcuts += 1;
            return Ok(true);
        }
        self.shortcuts = 0;
        let has_completed = self.take_completions()?;
        // Once a tick of the kernel's clock, which is read without a system call.
        let now = clock_gettime(ClockId::MonotonicCoarse);
        if now != self.attended {
            self.attended = now;
            let was_opening = !self.openings.is_empty();
            self.attend(Duration::ZERO)?;
            // A connection that has opened may have finished sends, for which the caller waits.
            return Ok(has_taken || has_completed || was_opening);
        }
        Ok(has_taken || has_completed)
    }

    /// Spins on the slots for a moment. A poll of the queue takes many times as long as a look at one, and would
    /// delay what lands meanwhile.
    #[inline(always)]
    pub fn watch_slots(&mut self) -> Result<Option<Message>> {
        for _ in 0..LOOKS_AT_SLOTS.checked_div(self.rings.len()).unwrap_or(0) {
            if let Some(place) = self.rings.iter().position(Ring::has_message) {
                return self.take_slot(place).map(Some);
            }
            std::hint::spin_loop();
        }
        Ok(None)
    }

    /// One step of waiting. With `naps`, it returns within a millisecond.
    pub fn idle(&mut self, idleness: &mut Idleness, naps: bool) -> Result<()> {
        idleness.polls = idleness.polls.wrapping_add(1);
        if self.progress()? {
            *idleness = Idleness::default();
        } else if idleness.polls.is_multiple_of(POLLS_PER_LOOK_AT_CLOCK) {
            self.give_way(idleness, naps)?;
        }
        Ok(())
    }

    #[cold]
    fn give_way(&mut self, idleness: &mut Idleness, naps: bool) -> Result<()> {
        let idle_for = idleness.since.get_or_insert_with(Instant::now).elapsed();
        if idle_for < POLLING {
            return Ok(());
        }
        if idle_for < YIELDING && !self.is_crowded {
            std::thread::yield_now();
            return self.attend(Duration::ZERO);
        }
        self.queue.arm();
        if self.poll_slots()? | self.take_completions()? {
            *idleness = Idleness::default();
            return Ok(());
        }
        self.attend(if naps || !self.rings.is_empty() { NAP.min(idle_for) } else { SLEEP })
    }

    #[inline]
    pub fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let mut idleness = Idleness::default();
        while !is_done(self) {
            self.idle(&mut idleness, false)?;
        }
        Ok(())
    }

    /// Serves all that has a descriptor, after waiting up to `patience` for any of it or for the armed queue.
    #[cold]
    fn attend(&mut self, patience: Duration) -> Result<()> {
        let always = [self.listener.as_fd(), self.domain.device().as_fd(), self.queue.as_fd()];
        let handshakes =
            self.openings.iter().filter_map(|opening| opening.handshake.as_ref().map(AsFd::as_fd));
        let all = always.into_iter().chain(handshakes).chain(self.launcher.as_deref().map(AsFd::as_fd));
        let mut fds: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        match poll(&mut fds, Timespec::try_from(patience).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(format!("cannot wait: {errno}").into()),
        }
        let [has_call, has_event, has_word] =
            [0, 1, fds.len() - 1].map(|index| !fds[index].revents().is_empty());
        if has_word && self.launcher.is_some() {
            self.may_leave = self.is_leaving;
            return if self.is_leaving { Ok(()) } else { Err("the launcher has gone".into()) };
        }
        if has_event {
            self.check_events()?;
        }
        if has_call {
            self.answer_calls()?;
        }
        self.advance_openings()
    }

    /// Tells the launcher, if there is one. We [may leave](Self::may_leave) once all have.
    pub fn begin_leaving(&mut self) -> Result<()> {
        (self.is_leaving, self.may_leave) = (true, self.launcher.is_none());
        self.launcher.as_deref().map_or(Ok(()), Launcher::begin_leaving)
    }

    /// `waited` may have failed only because a peer was let go before us.
    pub fn leave(&mut self, waited: Result<()>) -> Result<()> {
        match &self.launcher {
            Some(launcher)
                if waited.is_ok()
                    || poll(&mut [PollFd::new(launcher, PollFlags::IN)], Some(&PARTING)) == Ok(1) =>
            {
                launcher.leave()
            }
            _ => waited,
        }
    }
}
