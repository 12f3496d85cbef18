//! The responder's check that the parts of a message come in order.

use ghostnic_wire::Psn;

/// How much of the current message a responder has taken.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reassembly {
    /// The first sequence number and the taken bytes of an unfinished message.
    partial: Option<(Psn, u32)>,
}

impl Reassembly {
    /// Whether the part at `offset` of the message that starts at `psn` comes next.
    /// A reliable responder has an `expected` number; an unreliable one takes any message from its start.
    #[inline]
    pub fn accepts(&self, psn: Psn, offset: u32, expected: Option<Psn>) -> bool {
        expected.is_none_or(|expected| psn == expected)
            && (offset == 0 || self.partial == Some((psn, offset)))
    }

    /// The message is unfinished, and goes on at `offset`.
    #[inline]
    pub fn continue_at(&mut self, psn: Psn, offset: u32) {
        self.partial = Some((psn, offset));
    }

    pub fn is_unfinished(&self) -> bool {
        self.partial.is_some()
    }

    /// The message was finished or refused.
    #[inline]
    pub fn end(&mut self) {
        self.partial = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_starts_anew_but_never_in_its_middle() {
        let (mut message, psn) = (Reassembly::default(), Psn::new(0xff_ffff).after(2));
        assert!(message.accepts(psn, 0, Some(Psn::new(1))));
        assert!(!message.accepts(psn, 0, Some(Psn::new(2))));
        assert!(!message.accepts(psn, 8, None));
        message.continue_at(psn, 8);
        assert!(message.accepts(psn, 8, None) && message.accepts(psn, 0, None));
        assert!(!message.accepts(psn, 16, None) && !message.accepts(psn.after(1), 8, None));
        message.end();
        assert!(!message.accepts(psn, 8, None));
    }
}
