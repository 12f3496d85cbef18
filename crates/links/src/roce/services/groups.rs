//! Multicast. A group is one of IP's, and each process that has a queue pair in it gets the packets on a socket of
//! its own.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ghostnic_host::fabric::shared_port::group_socket;
use ghostnic_host::fork::PrivateFd;
use ghostnic_host::lock::Lock;
use ghostnic_verbs::Gid;
use ghostnic_verbs::link::Hold;
use ghostnic_wire::roce::UDP_PORT;

use super::{FIRST_GROUP, Services};

/// A packet that has arrived for a group. Nothing about it has been checked.
pub struct GroupPacket<'a> {
    pub queue_pairs: &'a [u32],
    /// What the receives are to show as its destination.
    pub group: Gid,
    pub source: SocketAddr,
    /// What it had on the wire, and so in its ICRC.
    pub destination: IpAddr,
    pub bytes: &'a [u8],
}

struct Group {
    gid: Gid,
    socket: PrivateFd,
    queue_pairs: Vec<u32>,
}

#[derive(Default)]
struct Table {
    by_token: HashMap<u64, Group>,
    tokens: HashMap<[u8; 16], u64>,
    made: u64,
}

/// It is held during a delivery, so none follows the end of a membership.
#[derive(Default)]
pub struct Groups(Lock<Table>);

struct Membership {
    services: Arc<Services>,
    token: u64,
    queue_pair: u32,
}

impl Services {
    /// A group's address on the wire.
    ///
    /// Loopback carries no IPv6 multicast and is shared by all fabrics, and an interface may lack IPv6. A group then
    /// has an address of 239.0.0.0/8 in place of its own.
    fn group_address(&self, group: Gid) -> IpAddr {
        let (addresses, own) = (&self.interface.addresses, group.address());
        let has_ipv6 = addresses.iter().any(|ours| ours.is_ipv6() && !ours.is_loopback());
        if !self.interface.is_private && (own.is_ipv4() || has_ipv6) {
            return own;
        }
        let hash = ghostnic_host::stable_hash(&[&group.0, &self.interface.private_octets()]);
        Ipv4Addr::from_bits(239 << 24 | hash as u32 >> 8).into()
    }

    /// The index of the socket to send from, which is `source_index` if its family is right, and where to send to.
    pub fn way_to_group(&self, source_index: usize, group: Gid) -> (usize, IpAddr) {
        let (addresses, destination) = (&self.interface.addresses, self.group_address(group));
        let mut indices = [source_index].into_iter().chain(0..addresses.len());
        let index = indices.find(|&index| addresses[index].is_ipv4() == destination.is_ipv4());
        (index.unwrap_or(source_index), destination)
    }

    pub fn join_group(self: &Arc<Self>, queue_pair: u32, gid: Gid) -> io::Result<Hold> {
        let table = &mut *self.groups.0.lock();
        let token = *table.tokens.get(&gid.0).unwrap_or(&(FIRST_GROUP + table.made));
        if let Some(group) = table.by_token.get_mut(&token) {
            group.queue_pairs.push(queue_pair);
        } else {
            let socket = group_socket(&self.interface, self.group_address(gid), UDP_PORT)?;
            self.watcher.watch(&socket, token)?;
            table.by_token.insert(token, Group { gid, socket, queue_pairs: vec![queue_pair] });
            table.tokens.insert(gid.0, token);
            table.made += 1;
        }
        Ok(Box::new(Membership { services: self.clone(), token, queue_pair }))
    }

    pub(super) fn read_group(&self, token: u64, mut deliver: impl FnMut(GroupPacket<'_>)) {
        if let Some(Group { gid, socket, queue_pairs }) = self.groups.0.lock().by_token.get(&token) {
            let destination = self.group_address(*gid);
            self.read(socket, token, SocketAddr::new(destination, UDP_PORT), |packet| {
                deliver(GroupPacket {
                    queue_pairs,
                    group: *gid,
                    source: packet.from,
                    destination,
                    bytes: packet.bytes,
                });
            });
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.services.birth.is_inherited() {
            return;
        }
        let table = &mut *self.services.groups.0.lock();
        if let Some(group) = table.by_token.get_mut(&self.token) {
            group.queue_pairs.retain(|&number| number != self.queue_pair);
            if group.queue_pairs.is_empty() {
                table.tokens.remove(&group.gid.0);
                table.by_token.remove(&self.token);
            }
        }
    }
}
