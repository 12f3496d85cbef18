//! Waiting for sockets and ordinary descriptors together.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::shared::SPIN;
use crate::{Result, Socket};

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Socket(&'a Socket),
    Descriptor(BorrowedFd<'a>),
}

/// As `struct pollfd`.
pub struct Interest<'a> {
    pub source: Source<'a>,
    pub wanted: PollFlags,
    pub ready: PollFlags,
}

/// Fills in `ready`, once any is or `timeout` has passed.
pub fn poll(interests: &mut [Interest<'_>], timeout: Option<Duration>) -> Result<()> {
    let start = Instant::now();
    let left = || timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
    let first_socket = interests.iter().find_map(|interest| match interest.source {
        Source::Socket(socket) => Some(socket),
        Source::Descriptor(_) => None,
    });
    let Some(socket) = first_socket else { return poll_descriptors(interests, None, timeout) };
    let is_over = |interests: &[Interest<'_>]| {
        interests.iter().any(|interest| !interest.ready.is_empty()) || left() == Some(Duration::ZERO)
    };

    loop {
        check_sockets(interests, |socket| socket.shared.readiness(None));
        poll_descriptors(interests, None, Some(Duration::ZERO))?;
        if is_over(interests) {
            return Ok(());
        }
        if start.elapsed() > SPIN {
            break;
        }
    }
    let waker = socket.shared.common.borrow_waker()?;
    loop {
        waker.clear();
        check_sockets(interests, |socket| socket.shared.readiness(Some(&waker)));
        if is_over(interests) {
            return poll_descriptors(interests, None, Some(Duration::ZERO));
        }
        poll_descriptors(interests, Some(waker.descriptor()), left())?;
    }
}

fn check_sockets(interests: &mut [Interest<'_>], readiness: impl Fn(&Socket) -> PollFlags) {
    for interest in interests {
        if let Source::Socket(socket) = interest.source {
            interest.ready =
                readiness(socket) & (interest.wanted | PollFlags::ERR | PollFlags::HUP | PollFlags::NVAL);
        }
    }
}

fn poll_descriptors(
    interests: &mut [Interest<'_>],
    waker: Option<BorrowedFd<'_>>,
    timeout: Option<Duration>,
) -> Result<()> {
    let (mut polled, results): (Vec<_>, Vec<_>) = interests
        .iter_mut()
        .filter_map(|Interest { source, wanted, ready }| match *source {
            Source::Descriptor(fd) => Some((PollFd::from_borrowed_fd(fd, *wanted), ready)),
            Source::Socket(_) => None,
        })
        .unzip();
    polled.extend(waker.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    if !polled.is_empty() || timeout != Some(Duration::ZERO) {
        // A time too long to express is as good as none.
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        rustix::event::poll(&mut polled, timeout.as_ref())?;
    }
    results.into_iter().zip(&polled).for_each(|(ready, polled)| *ready = polled.revents());
    Ok(())
}
