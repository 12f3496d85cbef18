//! Keeps sockets open for as long as anybody holds it, at the price of two descriptors each.
//!
//! It is a pair of Unix sockets with a message for each socket, which is only ever peeked at.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::RecvFlags;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::sockets::set_option;
use crate::fork::PrivateFd;
use crate::socket::{Received, Socket};

/// All holders share the position for peeking, so one can move it under another.
const MOST_ATTEMPTS: usize = 1000;

/// Which socket a message carries.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Label {
    address: [u8; 16],
    slot: u32,
}

impl Label {
    pub fn new(address: IpAddr, slot: usize) -> Self {
        Self { address: crate::addresses::octets(address), slot: slot as u32 }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Message {
    place: u32,
    label: Label,
}

/// The end that is written to, and the end that is peeked at.
pub struct Vault(pub [Socket; 2]);

impl Vault {
    pub fn new() -> io::Result<Self> {
        let ends = Socket::pair()?;
        rustix::net::sockopt::set_socket_send_buffer_size(&ends[0], i32::MAX as usize)?;
        Ok(Self(ends))
    }

    pub fn from_descriptors(descriptors: Vec<PrivateFd>) -> Option<Self> {
        <[_; 2]>::try_from(descriptors).ok().map(|ends| Self(ends.map(Socket::from)))
    }

    /// The inodes of its ends.
    pub fn identity(&self) -> io::Result<[u64; 2]> {
        let [first, second] = self.0.each_ref().map(rustix::fs::fstat);
        Ok([first?.st_ino, second?.st_ino])
    }

    fn len(&self) -> io::Result<usize> {
        Ok(rustix::io::ioctl_fionread(&self.0[1])? as usize / size_of::<Message>())
    }

    /// Only one holder at a time may add.
    pub fn add(&self, label: Label, socket: &PrivateFd) -> io::Result<()> {
        let message = Message { place: self.len()? as u32, label };
        self.0[0].send(message.as_bytes(), &[socket.as_fd()])
    }

    fn peek<T>(&self, place: usize, read: impl Fn(&mut [u8]) -> io::Result<T>) -> io::Result<(Label, T)> {
        for _ in 0..MOST_ATTEMPTS {
            let (offset, mut message) = ((place * size_of::<Message>()) as i32, Message::new_zeroed());
            message.place = u32::MAX;
            set_option(&self.0[1], libc::SOL_SOCKET, libc::SO_PEEK_OFF, &offset)?;
            match read(message.as_mut_bytes()) {
                Ok(found) if message.place as usize == place => return Ok((message.label, found)),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        Err(Errno::BUSY.into())
    }

    /// What is there, oldest first.
    pub fn labels(&self) -> io::Result<Vec<Label>> {
        let read = |room: &mut [u8]| Ok(rustix::net::recv(&self.0[1], room, RecvFlags::PEEK).map(drop)?);
        (0..self.len()?).map(|place| Ok(self.peek(place, read)?.0)).collect()
    }

    /// A descriptor of our own for the socket at a place.
    pub fn copy(&self, place: usize) -> io::Result<PrivateFd> {
        match self.peek(place, |room| self.0[1].peek(room))?.1 {
            Received::Message(_, mut descriptors) => descriptors.pop(),
            _ => None,
        }
        .ok_or(Errno::PROTO.into())
    }
}
