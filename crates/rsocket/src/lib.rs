//! Sockets over the verbs, in the protocol of librdmacm's rsockets, so that either end may be rdma-core's.
//! Internal to ghostnic: nothing here is a stable interface.
//!
//! A thread that calls a socket does its work. One [`Service`] thread answers connection events meanwhile, and
//! wakes the threads that sleep.

mod connection;
mod datagram;
mod memory;
mod options;
mod poll;
mod queues;
mod service;
mod shared;
mod socket;
mod stream;
pub mod wire;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;

pub use options::Setting;
pub use poll::{Interest, Source, poll};
pub use rustix::event::PollFlags;
pub use service::{Service, reserve_descriptor};
pub use socket::{ReceiveMode, Received, Socket};

pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed: the error number that a socket of the kernel would give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] Errno);

impl Error {
    pub fn errno(self) -> i32 {
        self.0.raw_os_error()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

impl From<ghostnic_verbs::Error> for Error {
    fn from(error: ghostnic_verbs::Error) -> Self {
        Self(Errno::from_raw_os_error(error.errno()))
    }
}

impl From<ghostnic_cm::Error> for Error {
    fn from(error: ghostnic_cm::Error) -> Self {
        Self(Errno::from_raw_os_error(error.errno()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    fn wildcard(self) -> SocketAddr {
        match self {
            Self::V4 => (Ipv4Addr::UNSPECIFIED, 0).into(),
            Self::V6 => (Ipv6Addr::UNSPECIFIED, 0).into(),
        }
    }

    /// An IPv6 listener can have IPv4 connections, whose addresses it shows mapped.
    fn present(self, address: SocketAddr) -> SocketAddr {
        match (self, address) {
            (Self::V6, SocketAddr::V4(v4)) => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            _ => address,
        }
    }

    fn check(self, address: SocketAddr) -> Result<SocketAddr> {
        if address.is_ipv4() == (self == Self::V4) { Ok(address) } else { Err(Errno::AFNOSUPPORT.into()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Stream,
    Datagram,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
