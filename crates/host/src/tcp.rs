//! TCP sockets that never block, raise no signal and stay out of forked children.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{ptr, slice};

use arrayvec::ArrayVec;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt};

use crate::foreign::Span;
use crate::fork::PrivateFd;
use crate::interface::family;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 1024;

/// The most spans that one call moves. It leaves any others for the next.
pub const MOST_SPANS: usize = 128;

pub struct Tcp(PrivateFd);

#[inline]
fn send_flags(ends_segment: bool) -> SendFlags {
    SendFlags::NOSIGNAL | if ends_segment { SendFlags::EOR } else { SendFlags::empty() }
}

/// `None` if the call would have had to wait.
#[inline]
fn unless_blocked<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::AGAIN) => Ok(None),
        result => Ok(Some(result?)),
    }
}

#[inline]
fn vectors(spans: &[Span]) -> ArrayVec<libc::iovec, MOST_SPANS> {
    let vector = |span: &Span| libc::iovec {
        iov_base: ptr::with_exposed_provenance_mut(span.address()),
        iov_len: span.len(),
    };
    spans.iter().take(MOST_SPANS).map(vector).collect()
}

impl Tcp {
    fn open(like: SocketAddr) -> io::Result<Self> {
        PrivateFd::open(|| net::socket_with(family(like.ip()), SocketType::STREAM, FLAGS, None)).map(Self)
    }

    fn bound(address: SocketAddr) -> io::Result<Self> {
        let socket = Self::open(address)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        // Accepted sockets inherit it.
        sockopt::set_tcp_nodelay(&socket, true)?;
        if address.ip().is_loopback() {
            // Nothing is congested here, and BBR, where it is the default, would pace and model it all the same.
            // It is only a hint, which any user may give.
            let _ = sockopt::set_tcp_congestion(&socket, "reno");
        }
        // A new IPv6 address cannot be bound otherwise for a second or two.
        sockopt::set_ip_freebind(&socket, address.is_ipv6())?;
        net::bind(&socket, &address)?;
        Ok(socket)
    }

    /// Whether no socket has this port on any address of the family.
    pub fn is_port_free(like: SocketAddr) -> io::Result<bool> {
        let any = if like.is_ipv4() { [0; 4].into() } else { Ipv6Addr::UNSPECIFIED.into() };
        match net::bind(Self::open(like)?, &SocketAddr::new(any, like.port())) {
            Err(Errno::ADDRINUSE) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    pub fn listen(address: SocketAddr) -> io::Result<Self> {
        let socket = Self::bound(address)?;
        net::listen(&socket, BACKLOG)?;
        Ok(socket)
    }

    /// The next connection and its peer, if one waits.
    pub fn accept(&self) -> io::Result<Option<(Self, SocketAddr)>> {
        let mut peer = None;
        let accept = || net::acceptfrom_with(self, FLAGS).map(|(socket, from)| (socket, peer = from).0);
        match PrivateFd::open(accept) {
            Ok(socket) => Ok(Some((Self(socket), peer.ok_or(Errno::NOTCONN)?.try_into()?))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Starts to connect. Until that is done a send takes nothing, and if it fails a send says why.
    pub fn connect(from: SocketAddr, to: SocketAddr, type_of_service: u8) -> io::Result<Self> {
        let socket = Self::bound(from)?;
        match (type_of_service, to) {
            (0, _) => {}
            (class, SocketAddr::V4(_)) => sockopt::set_ip_tos(&socket, class)?,
            (class, SocketAddr::V6(_)) => sockopt::set_ipv6_tclass(&socket, class.into())?,
        }
        match net::connect(&socket, &to) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(errno) => Err(errno.into()),
        }
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        Ok(net::getsockname(self)?.try_into()?)
    }

    /// How many bytes one outgoing segment holds.
    pub fn segment_bytes(&self) -> io::Result<usize> {
        let (mut bytes, mut size) = (0 as libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
        let (fd, value) = (self.as_fd().as_raw_fd(), (&raw mut bytes).cast());
        // SAFETY: `value` has room for `size` bytes.
        match unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_MAXSEG, value, &raw mut size) } {
            0 => Ok(bytes as usize),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// How many of the bytes sent the peer's host has yet to acknowledge. It fails once the connection is gone.
    pub fn unacknowledged(&self) -> io::Result<usize> {
        // A reset leaves the count as it was.
        net::getpeername(self)?;
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request, which sockets call SIOCOUTQ, writes one int.
        match unsafe { libc::ioctl(self.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } {
            0 => Ok(bytes as usize),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Returns how many bytes there was room for.
    #[inline]
    pub fn send(&self, bytes: &[u8], ends_segment: bool) -> io::Result<usize> {
        unless_blocked(net::send(self, bytes, send_flags(ends_segment))).map(Option::unwrap_or_default)
    }

    pub fn send_spans(&self, spans: &[Span], ends_segment: bool) -> io::Result<usize> {
        let vectors = vectors(spans);
        // SAFETY: an `IoSlice` is laid out as an `iovec`. Only the kernel looks behind these, as spans allow.
        let slices = unsafe { slice::from_raw_parts(vectors.as_ptr().cast::<IoSlice<'_>>(), vectors.len()) };
        unless_blocked(net::sendmsg(self, slices, &mut Default::default(), send_flags(ends_segment)))
            .map(Option::unwrap_or_default)
    }

    /// Returns how many bytes had come, if any: 0 at the end of the stream.
    #[inline]
    pub fn receive(&self, room: &mut [u8]) -> io::Result<Option<usize>> {
        unless_blocked(net::recv(self, room, RecvFlags::empty()).map(|(count, _)| count))
    }

    pub fn receive_spans(&self, spans: &[Span]) -> io::Result<Option<usize>> {
        let mut vectors = vectors(spans);
        // SAFETY: an `IoSliceMut` is laid out as an `iovec`. Only the kernel looks behind these, as spans allow.
        let slices = unsafe {
            slice::from_raw_parts_mut(vectors.as_mut_ptr().cast::<IoSliceMut<'_>>(), vectors.len())
        };
        let received = net::recvmsg(self, slices, &mut Default::default(), RecvFlags::empty());
        unless_blocked(received.map(|message| message.bytes))
    }

    /// Makes closing free the connection's ports at once, at both ends.
    pub fn reset_when_dropped(&self) {
        // It fails only if the program has closed our descriptors.
        let _ = sockopt::set_socket_linger(self, Some(Duration::ZERO));
    }

    /// Tells the peer that nothing follows what has been sent.
    pub fn end_output(&self) {
        // It fails only if the connection has ended altogether.
        let _ = net::shutdown(self, Shutdown::Write);
    }
}

impl AsFd for Tcp {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
