//! The subnet administrator's record of a path, from which a request's is made.

use super::{Request, RequestPath};
use crate::fields::{Cursor, Fields};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathRecord {
    pub destination_gid: [u8; 16],
    pub source_gid: [u8; 16],
    pub destination_lid: u16,
    pub source_lid: u16,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub pkey: u16,
    pub service_level: u8,
    pub mtu: u8,
    pub rate: u8,
    pub packet_lifetime: u8,
}

impl Fields for PathRecord {
    fn fields(&mut self, cursor: &mut Cursor<'_>) {
        cursor.skip(64).bytes(&mut self.destination_gid).bytes(&mut self.source_gid);
        cursor.bits(16, &mut self.destination_lid).bits(16, &mut self.source_lid);
        cursor.skip(4).bits(20, &mut self.flow_label).bits(8, &mut self.hop_limit);
        cursor.bits(8, &mut self.traffic_class).skip(8).bits(16, &mut self.pkey);
        cursor.skip(12).bits(4, &mut self.service_level);
        cursor.skip(2).bits(6, &mut self.mtu).skip(2).bits(6, &mut self.rate);
        cursor.skip(2).bits(6, &mut self.packet_lifetime);
    }
}

impl PathRecord {
    pub fn parse(bytes: &[u8; 64]) -> Self {
        let mut record = Self::default();
        record.fields(&mut Cursor::parsing(bytes));
        record
    }

    /// Whether the path leaves the subnet, and so needs a global routing header.
    pub fn is_global(&self) -> bool {
        self.hop_limit > 1
    }

    /// The time for a packet to go there and its acknowledgement to come back.
    pub fn ack_timeout(&self) -> u8 {
        self.packet_lifetime.min(30) + 1
    }

    pub fn for_request(&self) -> RequestPath {
        // Beyond the subnet, LIDs mean nothing.
        let lid = |lid| if self.is_global() { crate::mad::subnet::PERMISSIVE_LID } else { lid };
        RequestPath {
            sender_lid: lid(self.source_lid),
            receiver_lid: lid(self.destination_lid),
            sender_gid: self.source_gid,
            receiver_gid: self.destination_gid,
            flow_label: self.flow_label,
            rate: self.rate,
            traffic_class: self.traffic_class,
            hop_limit: self.hop_limit,
            service_level: self.service_level,
            subnet_local: !self.is_global(),
            ack_timeout: self.ack_timeout(),
        }
    }

    /// The way back to a request's sender.
    pub fn answering(Request { path, pkey, mtu, .. }: &Request) -> Self {
        Self {
            destination_gid: path.sender_gid,
            source_gid: path.receiver_gid,
            destination_lid: path.sender_lid,
            source_lid: path.receiver_lid,
            flow_label: path.flow_label,
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
            pkey: *pkey,
            service_level: path.service_level,
            mtu: *mtu,
            rate: path.rate,
            packet_lifetime: path.ack_timeout.saturating_sub(1),
        }
    }
}
