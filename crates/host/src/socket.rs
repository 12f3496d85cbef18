//! The Unix sockets over which members hand each other descriptors. No call on one ever blocks.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::fork::{Nursery, PrivateFd};

const MOST_DESCRIPTORS: usize = 4;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A listening or connected socket that carries whole messages.
pub struct Socket(PrivateFd);

/// What a socket had to read.
pub enum Received {
    Nothing,
    Closed,
    /// The message's length, and its descriptors.
    Message(usize, Vec<PrivateFd>),
}

/// A socket's path holds only 107 bytes, and a fabric's directory may be longer.
fn address(directory: BorrowedFd<'_>, name: &str) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new(format!("/proc/thread-self/fd/{}/{name}", directory.as_raw_fd()))?)
}

/// A peer that closed with input unread is reported once, ahead of the messages that it had sent.
fn past_reset<T>(mut receive: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    receive().or_else(|errno| if errno == Errno::CONNRESET { receive() } else { Err(errno) })
}

impl Socket {
    fn new() -> io::Result<Self> {
        PrivateFd::open(|| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None))
            .map(Self)
    }

    pub(crate) fn pair() -> io::Result<[Self; 2]> {
        let mut nursery = Nursery::enter();
        let (first, second) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        Ok([first, second].map(|fd| Self(nursery.keep(fd))))
    }

    /// Sleeps until one of them has something to read, or at most for `timeout`.
    pub(crate) fn wait_for_any<'a>(
        sockets: impl Iterator<Item = &'a Self>,
        timeout: Duration,
    ) -> io::Result<()> {
        let mut fds: Vec<_> = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        match poll(&mut fds, timeout.try_into().ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    pub(crate) fn listen(directory: BorrowedFd<'_>, name: &str) -> io::Result<Self> {
        let socket = Self::new()?;
        net::bind(&socket, &address(directory, name)?)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    pub(crate) fn connect(directory: BorrowedFd<'_>, name: &str) -> io::Result<Self> {
        let socket = Self::new()?;
        net::connect(&socket, &address(directory, name)?)?;
        Ok(socket)
    }

    pub fn accept(&self) -> io::Result<Option<Self>> {
        match PrivateFd::open(|| net::accept_with(self, FLAGS)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            accepted => accepted.map(|fd| Some(Self(fd))),
        }
    }

    /// The other end's process, if our PID namespace can see it. Fails if it is another user's.
    pub fn peer_process(&self) -> io::Result<Option<i32>> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut size = size_of_val(&peer) as libc::socklen_t;
        let (fd, room) = (self.as_fd().as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: `room` holds `size` bytes. rustix's form cannot express the PID 0 of another namespace.
        if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, room, &raw mut size) } != 0 {
            return Err(io::Error::last_os_error());
        }
        if peer.uid != rustix::process::geteuid().as_raw() {
            return Err(Errno::ACCESS.into());
        }
        Ok((peer.pid != 0).then_some(peer.pid))
    }

    pub fn send(&self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut room);
        if !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        net::sendmsg(self, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Like [`Socket::send`], and cheaper for a message with no descriptors.
    pub fn send_bytes(&self, message: &[u8]) -> io::Result<()> {
        Ok(net::send(self, message, SendFlags::NOSIGNAL).map(drop)?)
    }

    /// Like [`Socket::receive`], and cheaper. The kernel closes any descriptors that the message has.
    pub fn receive_bytes(&self, message: &mut [u8]) -> io::Result<Received> {
        Ok(match past_reset(|| net::recv(self, &mut *message, RecvFlags::empty())) {
            Err(Errno::AGAIN) => Received::Nothing,
            Err(Errno::CONNRESET) | Ok((0, _)) => Received::Closed,
            received => Received::Message(received?.0, Vec::new()),
        })
    }

    pub fn receive(&self, message: &mut [u8]) -> io::Result<Received> {
        self.receive_with(message, RecvFlags::empty())
    }

    /// Like [`Socket::receive`], but the message stays. So its descriptors are not lost if we have no room for them.
    pub fn peek(&self, message: &mut [u8]) -> io::Result<Received> {
        self.receive_with(message, RecvFlags::PEEK)
    }

    fn receive_with(&self, message: &mut [u8], flags: RecvFlags) -> io::Result<Received> {
        let mut nursery = Nursery::enter();
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut room);
        let attempt = || {
            net::recvmsg(self, &mut [IoSliceMut::new(message)], &mut control, flags | RecvFlags::CMSG_CLOEXEC)
        };
        let received = match past_reset(attempt) {
            Err(Errno::AGAIN) => return Ok(Received::Nothing),
            Err(Errno::CONNRESET) => return Ok(Received::Closed),
            received => received?,
        };
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        let mut descriptors = Vec::new();
        for part in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = part {
                descriptors.extend(fds.map(|fd| nursery.keep(fd)));
            }
        }
        drop(nursery);
        Ok(if received.bytes == 0 {
            Received::Closed
        } else {
            Received::Message(received.bytes, descriptors)
        })
    }

    /// Hangs up, although the descriptor stays open.
    pub fn shut_down(&self) {
        // It fails only if the other end has gone first.
        let _ = net::shutdown(self, net::Shutdown::Both);
    }
}

impl From<PrivateFd> for Socket {
    fn from(fd: PrivateFd) -> Self {
        Self(fd)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use rustix::fs::{MemfdFlags, fstat, memfd_create};
    use rustix::process::{Pid, WaitOptions, waitpid};

    use super::*;

    /// Forks, and tells whether the child had a descriptor for a file.
    fn child_inherits(file: &PrivateFd) -> bool {
        let wanted = fstat(file).unwrap();
        // SAFETY: the child makes only system calls, and `fstat` takes any number.
        let child = unsafe {
            let child = libc::fork();
            if child == 0 {
                let mut found = (0..256).filter_map(|fd| fstat(BorrowedFd::borrow_raw(fd)).ok());
                libc::_exit(found.any(|it| (it.st_dev, it.st_ino) == (wanted.st_dev, wanted.st_ino)).into());
            }
            child
        };
        waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status() != Some(0)
    }

    #[test]
    fn no_fork_inherits_a_descriptor_that_is_just_arriving() {
        let file = PrivateFd::open(|| memfd_create("sent", MemfdFlags::CLOEXEC)).unwrap();
        let ([sender, receiver], is_over) = (Socket::pair().unwrap(), AtomicBool::new(false));
        let inherited = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    sender.send(b".", &[file.as_fd()]).unwrap();
                    receiver.receive(&mut [0]).unwrap();
                }
            });
            let inherited = (0..200).any(|_| child_inherits(&file));
            is_over.store(true, Relaxed);
            inherited
        });
        assert!(!inherited);
    }
}
