//! Moving a connection to its alternate path.

use super::{Origin, Work};
use crate::{Alternate, EventKind, Migration};

impl Work {
    /// Moves to the alternate path if one is armed, and returns whether it did.
    pub fn migrate(&mut self) -> bool {
        let is_armed = self.attributes.migration == Migration::Armed;
        if is_armed {
            let Alternate { path, pkey_index, port, timeout } = self.attributes.alternate;
            let ours = &mut self.attributes;
            (ours.path, ours.pkey_index, ours.port, ours.timeout) = (path, pkey_index, port, timeout);
            ours.migration = Migration::Migrated;
            self.raise(EventKind::PathMigrated);
        }
        is_armed
    }

    /// The peer says that it has migrated. Returns whether we followed.
    pub fn follow_migration(&mut self, origin: &Origin) -> bool {
        let ours = &self.attributes;
        origin.queue_pair == ours.peer_queue_pair && origin.lid == ours.alternate.path.lid && self.migrate()
    }
}
