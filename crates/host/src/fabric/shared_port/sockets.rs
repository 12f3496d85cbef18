//! The UDP sockets and their options.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use rustix::net::{self, RecvFlags, SocketFlags, SocketType};

use crate::fork::PrivateFd;
use crate::interface::{Interface, family};

/// Asked for each buffer. The kernel grants twice what is asked, up to twice `rmem_max` or `wmem_max`.
const BUFFER_BYTES: usize = 4 << 20;

/// For the options that rustix lacks.
pub fn set_option<T>(socket: impl AsFd, level: i32, name: i32, value: &T) -> io::Result<()> {
    let (fd, size) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the call only reads, and `value` has `size` bytes. The kernel checks any pointer among them.
    match unsafe { libc::setsockopt(fd, level, name, std::ptr::from_ref(value).cast(), size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn room(socket: &PrivateFd) -> io::Result<usize> {
    let mut used_and_limit = [0_u32; 2];
    let (fd, mut size) = (socket.as_fd().as_raw_fd(), size_of_val(&used_and_limit) as libc::socklen_t);
    let room = used_and_limit.as_mut_ptr().cast();
    // SAFETY: `room` holds `size` bytes.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, room, &raw mut size) } {
        0 => Ok(used_and_limit[1].saturating_sub(used_and_limit[0]) as usize),
        _ => Err(io::Error::last_os_error()),
    }
}

fn unbound(address: IpAddr) -> io::Result<PrivateFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = PrivateFd::open(|| net::socket_with(family(address), SocketType::DGRAM, flags, None))?;
    sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES)?;
    if address.is_ipv6() {
        // Cards and Soft-RoCE send no UDP checksum, which IPv6 otherwise demands.
        set_option(&socket, libc::SOL_UDP, libc::UDP_NO_CHECK6_RX, &1)?;
    }
    Ok(socket)
}

/// The next socket of an address's group. The first has the `program`, and joins no group of anybody else's.
pub fn bind(
    interface: &Interface,
    address: SocketAddr,
    program: Option<&[libc::sock_filter]>,
) -> io::Result<PrivateFd> {
    let socket = unbound(address.ip())?;
    sockopt::set_socket_send_buffer_size(&socket, BUFFER_BYTES)?;
    match address.ip() {
        IpAddr::V4(v4) => {
            sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO)?;
            sockopt::set_ip_multicast_if_with_ifindex(&socket, &Ipv4Addr::UNSPECIFIED, &v4, interface.index)?;
        }
        IpAddr::V6(_) => {
            sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO)?;
            sockopt::set_ipv6_multicast_if(&socket, interface.index)?;
            // A new address cannot otherwise be bound while the kernel checks that no other host has it.
            sockopt::set_ipv6_freebind(&socket, true)?;
        }
    }
    sockopt::set_socket_reuseport(&socket, true)?;
    if let Some(program) = program {
        // SAFETY: zeroes are a valid value. They also fill its padding, which valgrind would report.
        let mut filter: libc::sock_fprog = unsafe { std::mem::zeroed() };
        (filter.len, filter.filter) = (program.len() as u16, program.as_ptr().cast_mut());
        set_option(&socket, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &filter)?;
        sockopt::set_socket_reuseport(&socket, false)?;
    }
    net::bind(&socket, &address)?;
    sockopt::set_socket_reuseport(&socket, true)?;
    Ok(socket)
}

/// The next datagram and its sender, if one waits. One that does not fit is cut short.
pub fn receive_from<'a>(socket: &PrivateFd, room: &'a mut [u8]) -> Option<(&'a [u8], SocketAddr)> {
    let (length, _, sender) = net::recvfrom(socket, &mut *room, RecvFlags::empty()).ok()?;
    Some((&room[..length], sender?.try_into().ok()?))
}

/// Drops what came for the slot's last member.
pub fn drain(socket: &PrivateFd) {
    // A peer may still be sending. No buffer holds more datagrams than this.
    (0..BUFFER_BYTES / 256).all(|_| net::recv(socket, &mut [0_u8; 0], RecvFlags::empty()).is_ok());
}

/// A socket that gets its own copy of what arrives on an interface for a multicast address, until it is closed.
pub fn group_socket(interface: &Interface, group: IpAddr, port: u16) -> io::Result<PrivateFd> {
    let socket = unbound(group)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    match group {
        IpAddr::V4(v4) => {
            set_option(&socket, libc::IPPROTO_IP, libc::IP_MULTICAST_ALL, &0)?;
            sockopt::set_ip_add_membership_with_ifindex(
                &socket,
                &v4,
                &Ipv4Addr::UNSPECIFIED,
                interface.index,
            )?;
        }
        IpAddr::V6(v6) => {
            set_option(&socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, &interface.index)?;
            sockopt::set_ipv6_add_membership(&socket, &v6, interface.index)?;
        }
    }
    net::bind(&socket, &interface.socket_address(group, port))?;
    Ok(socket)
}
