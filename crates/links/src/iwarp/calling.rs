//! The initiator's side of the handshake.

use std::io;
use std::time::{Duration, Instant};

use ghostnic_proto::iwarp::handshake::Offer;
use ghostnic_verbs::management::{Ends, News, Proposal};
use ghostnic_wire::iwarp::{Greeting, Role};

use super::exchange::{CallId, Exchange, Owner, Stage};
use super::line::Line;
use super::management::Mail;
use super::ports::Destination;
use super::{Core, errno_of, os_error};

/// How long TCP and the peer's program get to answer.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a call waits for a listener that may be on its way. qperf and perftest tell their client to go ahead
/// just before they listen, and rely on a card being slower than that.
const GRACE: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_millis(1);

pub struct Caller {
    pub owner: Owner,
    offer: Offer,
    type_of_service: u8,
    revision: u8,
    since: Instant,
    /// `None` between attempts.
    line: Option<Line>,
    /// What has come of the reply, once the request has left.
    reply: Option<Vec<u8>>,
}

impl Exchange {
    pub fn call(
        &mut self,
        core: &Core,
        ends: Ends,
        type_of_service: u8,
        proposal: Proposal,
    ) -> io::Result<CallId> {
        let (id, offer) = (self.unused_id(), core.offer(proposal.wishes));
        core.claim(id, proposal.queue_pair)?;
        let owner = Owner { tag: proposal.tag, queue_pair: proposal.queue_pair, ends };
        let since = Instant::now();
        let caller = Caller { owner, offer, type_of_service, revision: 2, since, line: None, reply: None };
        self.put(core, id, Stage::Calling(caller), None);
        self.attend(core, id);
        Ok(id)
    }

    /// The next stage and its deadline, unless the call has failed.
    pub fn carry_on(
        &mut self,
        core: &Core,
        id: CallId,
        mut caller: Caller,
    ) -> Option<(Stage, Option<Instant>)> {
        let (now, owner, mut private_data) = (Instant::now(), caller.owner, None);
        let (waited, deadline) = (now - caller.since, caller.since + REPLY_TIMEOUT);
        let mut is_bound = false;
        let errno = match self.hear_reply(core, id, &mut caller, &mut is_bound) {
            Ok(None) if now < deadline => return Some((Stage::Calling(caller), Some(deadline))),
            Ok(None) => libc::ETIMEDOUT,
            Ok(Some(reply)) if reply.rejected => {
                private_data = Some(reply.private_data);
                libc::ECONNREFUSED
            }
            Ok(Some(reply)) => match core.establish(id, caller, &reply) {
                Ok(()) => return Some((Stage::Running(owner), None)),
                Err(error) => errno_of(&error),
            },
            Err(error) => {
                let errno = errno_of(&error);
                // That is all that a peer of revision 1 says to a request of revision 2.
                let falls_back =
                    errno == libc::ECONNRESET && caller.revision == 2 && !core.interface.is_private;
                let may_come = || is_bound || !core.interface.is_private || self.is_connected_to(&owner.ends);
                if falls_back || errno == libc::ECONNREFUSED && waited < GRACE && may_come() {
                    // The next attempt has the same ports, which an orderly close would hold for a round trip.
                    caller.line.iter().for_each(|line| line.socket.reset_when_dropped());
                    let revision = caller.revision - u8::from(falls_back);
                    let caller = Caller { revision, line: None, reply: None, ..caller };
                    return Some((
                        Stage::Calling(caller),
                        Some(now + (waited / 4).clamp(FIRST_PAUSE, GRACE)),
                    ));
                }
                errno
            }
        };
        core.release(id, &owner, Some(News::Failed { errno, private_data }));
        None
    }

    fn is_connected_to(&self, ends: &Ends) -> bool {
        self.calls
            .values()
            .any(|call| matches!(call.stage, Stage::Running(owner) if owner.ends.remote == ends.remote))
    }

    /// Connects, sends the request and reads the reply, as far as each is possible yet.
    fn hear_reply(
        &self,
        core: &Core,
        id: CallId,
        caller: &mut Caller,
        is_bound: &mut bool,
    ) -> io::Result<Option<Greeting>> {
        let line = match &mut caller.line {
            Some(line) => line,
            none => {
                let destination = core.find(&self.ports, caller.owner.ends.remote)?;
                *is_bound = matches!(destination, Destination::Bound);
                let Destination::At(peer) = destination else { return Err(os_error(libc::ECONNREFUSED)) };
                let socket = core.dial(caller.owner.ends, peer, caller.type_of_service)?;
                core.watch_call(id, &socket)?;
                none.insert(Line::new(socket, peer, Role::Initiator, &core.adapter)?)
            }
        };
        if caller.reply.is_none()
            && !line.send_greeting(&caller.offer.request(caller.revision), Role::Initiator)?
        {
            return Ok(None);
        }
        line.receive_greeting(Role::Responder, caller.reply.get_or_insert_default())
    }
}

impl Core {
    fn establish(&self, id: CallId, caller: Caller, reply: &Greeting) -> io::Result<()> {
        let (terms, error) = caller.offer.conclude(reply);
        let started = self.with_claimed(id, caller.owner.queue_pair, |endpoint, work| {
            endpoint.start(
                work,
                id,
                (caller.line.ok_or(io::ErrorKind::NotConnected)?, None),
                &terms,
                error,
            )?;
            if error.is_some() {
                return Err(os_error(libc::EPROTO));
            }
            self.mailbox.post(Mail::News(caller.owner.tag, News::Established(Some(self.wishes_in(reply)))));
            endpoint.send(work);
            Ok(())
        });
        started.unwrap_or_else(|| Err(os_error(libc::EINVAL)))
    }
}
