//! How the hidden queue pair of an XRC queue acts as one target after another.

use super::Work;
use crate::Attributes;

impl Work {
    /// The XRC domain whose targets it may act as, or 0.
    pub fn xrc_domain(&self) -> u64 {
        self.fixed.xrc_domain
    }

    /// Takes on a target's number and attributes, for the next part of a message.
    pub fn act_as(&mut self, target: u32, attributes: &Attributes) {
        let receives = &mut self.fixed.receives;
        if self.reported_number != target {
            // Another target's message may be half-way into a receive.
            if let Some(receive) = receives.take_back() {
                self.set_aside.insert(self.reported_number, receive);
            }
            if let Some((id, sges)) = self.set_aside.remove(&target) {
                receives.push_with(id, &sges);
            }
        }
        (self.reported_number, self.attributes) = (target, *attributes);
    }
}
