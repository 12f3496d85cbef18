//! What a connection makes of its peer's messages, and of its peer's death.

use std::time::Instant;

use ghostnic_wire::cm::{Disconnect, LookupReply, LookupStatus, Mad, Message, Reason, Reject, Subject, Wait};

use super::{Connection, Notice, State, Step, duration};

/// How long we ask a peer to wait while the program decides: about a minute, as Linux does.
const DECISION_TIMEOUT: u8 = 24;

/// The answer, if any, to a message that belongs to no connection. A request is rejected for `reason`.
pub fn answer_stray(mad: &Mad, reason: Reason) -> Option<Mad> {
    let ids = mad.message.ids().reversed();
    let message = match mad.message {
        Message::Request(_) => {
            Message::Reject(Reject { ids, subject: Subject::REQUEST, reason, ..Reject::default() })
        }
        Message::Lookup(lookup) => Message::LookupReply(LookupReply {
            receiver: lookup.sender,
            status: if reason == Reason::NO_LISTENER {
                LookupStatus::NO_LISTENER
            } else {
                LookupStatus::REJECTED
            },
            service: lookup.service,
            ..LookupReply::default()
        }),
        Message::Disconnect(_) => Message::Disconnected(ids),
        _ => return None,
    };
    Some(Mad { transaction: mad.transaction, options: 0, message })
}

impl Connection {
    /// Takes a message of this connection. One that makes no sense in the present state is ignored.
    pub fn handle(&mut self, mad: &Mad, now: Instant) -> Step {
        use State::*;
        let sender = mad.message.ids().sender;
        if self.ids.receiver != 0 && sender != 0 && sender != self.ids.receiver {
            return Step::default();
        }
        match (mad.message, self.state) {
            (Message::Request(_), RequestReceived) => self.ask_to_wait(Subject::REQUEST),
            (Message::Request(_), ReplySent | Over) | (Message::Lookup(_), Over) => {
                Step { send: self.latest, notice: None }
            }
            (Message::Reply(mut reply), RequestSent) => {
                if self.is_extended {
                    reply.offer.queue_pair = reply.end_to_end_context;
                }
                self.ids.receiver = sender;
                self.terms.hear(reply.offer);
                self.enter(ReplyReceived);
                Step::telling(Notice::Replied { reply, options: mad.options })
            }
            (Message::Reply(_), ReplyReceived) => self.ask_to_wait(Subject::REPLY),
            (Message::Reply(_), Established) => Step::sending(self.mad(Message::Ready(self.ids))),
            (Message::Ready(_), _) => self.notice_data(now).unwrap_or_default(),
            (Message::Wait(Wait { subject: Subject::REQUEST, timeout, .. }), RequestSent)
            | (Message::Wait(Wait { subject: Subject::REPLY, timeout, .. }), ReplySent) => {
                self.deadline = Some(now + duration(timeout) + self.round_trip);
                Step::default()
            }
            (Message::Reject(reject), RequestSent | RequestReceived | ReplySent) => {
                self.enter(Over);
                Step::telling(Notice::Rejected(reject))
            }
            (Message::Reject(reject), ReplyReceived | Established | DisconnectSent) => {
                self.enter_time_wait(now);
                Step::telling(Notice::Rejected(reject))
            }
            (Message::Disconnect(disconnect), _) => self.handle_disconnect(mad, &disconnect, now),
            (Message::Disconnected(_), DisconnectSent) => {
                self.enter_time_wait(now);
                Step::telling(Notice::Disconnected { timed_out: false })
            }
            (Message::LookupReply(reply), LookupSent) => {
                self.enter(Over);
                Step::telling(Notice::LookedUp(reply))
            }
            _ => Step::default(),
        }
    }

    fn ask_to_wait(&self, subject: Subject) -> Step {
        Step::sending(self.mad(Message::Wait(Wait { ids: self.ids, subject, timeout: DECISION_TIMEOUT })))
    }

    fn handle_disconnect(&mut self, mad: &Mad, disconnect: &Disconnect, now: Instant) -> Step {
        if disconnect.receiver_queue_pair != self.terms.ours.queue_pair {
            return Step::default();
        }
        let agreement = answer_stray(mad, Reason::default());
        let notice = Some(Notice::Disconnected { timed_out: false });
        match self.state {
            State::ReplySent | State::Established if !self.is_leaving => {
                self.enter(State::DisconnectReceived);
                self.transaction = mad.transaction;
                Step { send: None, notice }
            }
            // Both ends began at once, and neither program will call again.
            State::ReplySent | State::DisconnectSent => {
                self.enter_time_wait(now);
                Step { send: agreement, notice }
            }
            State::TimeWait | State::Over => Step { send: agreement, notice: None },
            _ => Step::default(),
        }
    }

    /// Acts on the message that a kernel would have sent for the dead peer, as it closed its end.
    pub fn handle_death(&mut self, now: Instant) -> Step {
        let ids = self.ids.reversed();
        let reject = |reason| Message::Reject(Reject { ids, reason, ..Reject::default() });
        let message = match self.state {
            State::RequestReceived => reject(Reason::TIMEOUT),
            State::RequestSent | State::ReplySent | State::ReplyReceived => reject(Reason::CONSUMER),
            State::LookupSent => {
                Message::LookupReply(LookupReply { status: LookupStatus::REJECTED, ..LookupReply::default() })
            }
            _ => Message::Disconnect(Disconnect { ids, receiver_queue_pair: self.terms.ours.queue_pair }),
        };
        Step { send: None, ..self.handle(&self.mad(message), now) }
    }
}
