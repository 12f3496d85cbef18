//! Explains error completions and lost messages.

use std::io;

use ghostnic_host::fabric::Fabric;
use ghostnic_verbs::link::{Declined, Mishap, Witness, Work};
use ghostnic_verbs::{Attributes, Cause, GlobalRoute, Status, Transport};

use super::calls::say_a_few_times;
use super::notes::{Heading, Notes};
use super::reasons::{as_requester, as_responder};
use crate::output::say;

/// Every device has one, since a peer that explains needs this side's reasons.
pub struct Explainer {
    notes: Notes,
    speaks: bool,
}

impl Explainer {
    pub fn new(fabric: &Fabric, speaks: bool) -> io::Result<Self> {
        let notes = Notes::in_fabric(fabric);
        if speaks {
            notes.ask()?;
        }
        Ok(Self { notes, speaks })
    }

    fn leave_note(&self, work: &Work, declined: Declined) {
        let (number, status) = (work.number(), declined.refusal.requester_status());
        let sender =
            declined.message.map_or(work.attributes().peer_queue_pair, |message| message.origin.queue_pair);
        let heading = match work.stream_ports() {
            Some([responder, requester]) => Heading::Stream { responder, requester },
            None => Heading::Pair { responder: number, requester: sender, status },
        };
        let (pid, reason) = (std::process::id(), as_responder(work, declined));
        self.notes.leave(heading, &format!("peer qp {number:#x} (pid {pid}): {reason}"));
    }

    /// What the responder has said of this failure, if it is of our fabric.
    fn note_for(&self, work: &Work, cause: Cause) -> Option<String> {
        let ours = work.attributes();
        match (cause, work.stream_ports()) {
            (Cause::Terminated(_), Some([requester, responder])) => {
                self.notes.read(Heading::Stream { responder, requester })
            }
            (Cause::Refused(_) | Cause::Nak(_) | Cause::Silence, None) => {
                let about = |requester| {
                    self.notes.read(Heading::Pair {
                        responder: ours.peer_queue_pair,
                        requester,
                        status: cause.status(),
                    })
                };
                // Another host has queue pairs of the same numbers.
                let is_near = |route: GlobalRoute| {
                    route.destination.address().is_loopback()
                        || work.description().port.gids.contains(&route.destination)
                };
                about(work.number()).or_else(|| {
                    about(0).filter(|_| {
                        matches!(cause, Cause::Refused(_)) || ours.path.global.is_none_or(is_near)
                    })
                })
            }
            _ => None,
        }
    }

    fn speak(&self, work: &Work, mishap: Mishap<'_>) {
        let qp = format!("qp {:#x}", work.number());
        match mishap {
            Mishap::RequestFailed { id, operation, length, sges, cause } => {
                let reason = self.note_for(work, cause);
                let reason = reason.unwrap_or_else(|| as_requester(work, operation, length, sges, cause));
                let (opcode, failed) = (operation.opcode, failed_with(cause.status()));
                say(format_args!(
                    "{qp}: {opcode} with wr_id {id} {failed}{}: {reason}",
                    efforts(work, cause)
                ));
            }
            Mishap::ReceiveFailed { id, cause, declined } => {
                let (failed, reason) = (failed_with(cause.status()), as_responder(work, declined));
                say(format_args!("{qp}: receive with wr_id {id} {failed}: {reason}"));
            }
            Mishap::Broken(declined) | Mishap::StreamBroken { declined: Some(declined), .. } => {
                let (message, reason) = (message(declined), as_responder(work, declined));
                say(format_args!("{qp}: refused {message}, and went to ERR: {reason}"));
            }
            Mishap::Dropped(declined) => {
                say_a_few_times(format!(
                    "{qp}: dropped {}: {}",
                    message(declined),
                    as_responder(work, declined)
                ));
            }
            Mishap::Flushed { id, is_receive, on_request } => {
                let (what, failed) =
                    (if is_receive { "receive" } else { "request" }, failed_with(Status::Flushed));
                let reason = if on_request {
                    "the queue pair was disconnected, or moved to ERR by ibv_modify_qp; expect this at teardown"
                } else {
                    "the queue pair's connection or device has failed; connect again"
                };
                say(format_args!("{qp}: {what} with wr_id {id} {failed}: {reason}"));
            }
            Mishap::StreamBroken { cause, .. } => {
                let reason = self.note_for(work, cause).unwrap_or_else(|| cause.to_string());
                say(format_args!("{qp}: went to ERR, which flushes its requests: {reason}"));
            }
            Mishap::Overrun { capacity } => {
                say(format_args!(
                    "{qp}: lost a completion, and went to ERR: its completion queue of {capacity} entries \
                     overran; poll sooner, or make the queue as large as all work queues that report to it"
                ));
            }
            Mishap::Declined(_) | Mishap::Recovered => {}
        }
    }
}

impl Witness for Explainer {
    fn witness(&self, work: &Work, mishap: Mishap<'_>) {
        let is_noted = work.transport() == Transport::Reliable && self.notes.are_wanted();
        match mishap {
            Mishap::Declined(declined) if is_noted => self.leave_note(work, declined),
            Mishap::Recovered if is_noted => self.notes.withdraw(work.number()),
            _ if self.speaks => self.speak(work, mishap),
            _ => {}
        }
    }
}

fn failed_with(status: Status) -> String {
    format!("failed with status {}, {status}", status as u32)
}

/// The attributes that decided where the requester tried, and for how long.
fn efforts(work: &Work, cause: Cause) -> String {
    let ours = work.attributes();
    match cause.status() {
        Status::RetryExceeded if work.stream_ports().is_none() => {
            let place = match ours.path.global {
                Some(route) if ours.path.lid == 0 => format!("GID {}", route.destination.address()),
                _ => format!("LID {}", ours.path.lid),
            };
            let Attributes { peer_queue_pair: peer, retry_count, timeout, .. } = ours;
            format!(" (to qp {peer:#x} at {place}, retry_cnt {retry_count}, timeout {timeout})")
        }
        Status::RnrRetryExceeded => format!(" (rnr_retry {}; 7 would wait for ever)", ours.rnr_retry),
        _ => String::new(),
    }
}

fn message(declined: Declined) -> String {
    match declined.message.map(|message| (message.operation.opcode, message.origin.queue_pair)) {
        Some((opcode, 0)) => format!("the peer's {opcode}"),
        Some((opcode, sender)) => format!("the {opcode} from qp {sender:#x}"),
        None => "a message".into(),
    }
}
