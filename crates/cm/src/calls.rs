//! Runs the connections' state machines: sends their messages, keeps their timers, and reports their notices.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ghostnic_proto::connection::{Connection, Notice, State, Step, WrongState};
use ghostnic_verbs::management::{Management, Station};
use ghostnic_wire::cm::{LookupStatus, Mad};

use crate::addressing::to_path;
use crate::event::Report;
use crate::id::{Entry, Key, Stage};
use crate::manager::Table;
use crate::{Detail, Ece, Error, EventKind, Parameters, Result, Target};

/// Timers run out this much late, so that one wake-up ends many time-waits.
const TIMER_SLACK: Duration = Duration::from_millis(10);

/// A connection or a lookup. It outlives its id until its time-wait is over.
pub(crate) struct Call {
    pub connection: Connection,
    /// `None` if there was nobody to ask.
    pub station: Option<Station>,
    pub owner: Key,
    /// At the passive end, the peer's id.
    pub caller: Option<u32>,
}

impl Call {
    /// It comes before the peer hears of each new state, but after it has heard of the end.
    pub fn bequeath(&self, id: u32, link: &dyn Management) {
        if let Some(station) = self.station {
            link.bequeath(id, station, &|| self.connection.farewell(Instant::now()).map(Mad::emit));
        }
    }
}

/// The calls, by our ids for them.
pub(crate) struct Calls {
    /// Boxed, since thousands can be in their time-wait, and a growing table touches twice the room that it uses.
    by_id: HashMap<u32, Box<Call>>,
    /// Passive ends by the peer's id, and by its queue pair.
    by_caller: HashMap<(Station, u32), u32>,
    by_queue_pair: HashMap<(Station, u32), u32>,
    deadlines: BTreeSet<(Instant, u32)>,
    /// The deadline for which the link will call.
    pub alarm: Option<Instant>,
    last_id: u32,
}

impl Calls {
    pub fn new() -> Self {
        let (by_id, by_caller, by_queue_pair, deadlines) = Default::default();
        Self {
            by_id,
            by_caller,
            by_queue_pair,
            deadlines,
            alarm: None,
            last_id: ghostnic_host::random() as u32,
        }
    }

    pub fn insert(&mut self, id: u32, call: Call) {
        if let (Some(station), Some(caller)) = (call.station, call.caller) {
            self.by_caller.insert((station, caller), id);
            if call.connection.state() == State::RequestReceived {
                self.by_queue_pair.insert((station, call.connection.terms().theirs.queue_pair), id);
            }
        }
        self.deadlines.extend(call.connection.deadline().map(|deadline| (deadline, id)));
        self.by_id.insert(id, Box::new(call));
    }

    fn remove(&mut self, id: u32) {
        if let Some(Call { station: Some(station), caller: Some(caller), connection, .. }) =
            self.by_id.remove(&id).as_deref()
        {
            self.by_caller.remove(&(*station, *caller));
            let queue_pair = (*station, connection.terms().theirs.queue_pair);
            if self.by_queue_pair.get(&queue_pair) == Some(&id) {
                self.by_queue_pair.remove(&queue_pair);
            }
        }
    }

    pub fn get(&self, id: u32) -> Option<&Call> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    /// The call that a message from `station` belongs to.
    pub fn find(&self, station: Station, mad: &Mad) -> Option<u32> {
        let ids = mad.message.ids();
        let id = if ids.receiver == 0 { *self.by_caller.get(&(station, ids.sender))? } else { ids.receiver };
        (self.get(id)?.station == Some(station)).then_some(id)
    }

    /// The call, if any, in which a peer's queue pair is still connected or on its way there.
    pub fn using(&self, station: Station, queue_pair: u32) -> Option<u32> {
        let id = *self.by_queue_pair.get(&(station, queue_pair))?;
        let state = self.get(id)?.connection.state();
        matches!(state, State::RequestReceived | State::ReplySent | State::Established).then_some(id)
    }

    pub fn with_station(&self, station: Station) -> Vec<u32> {
        self.by_id.iter().filter(|(_, call)| call.station == Some(station)).map(|(&id, _)| id).collect()
    }

    pub fn first_due(&self, now: Instant) -> Option<u32> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|&(_, id)| id)
    }
}

impl Table {
    pub fn unused_id(&mut self, station: Option<Station>) -> u32 {
        let calls = &mut self.calls;
        loop {
            calls.last_id = calls.last_id.wrapping_add(1);
            let id = station.map_or(calls.last_id, |station| self.link.brand(station, calls.last_id));
            if id != 0 && !calls.by_id.contains_key(&id) {
                return id;
            }
        }
    }

    pub fn set_alarm(&mut self) {
        let of_calls = self.calls.deadlines.first().map(|&(deadline, _)| deadline);
        if let Some(first) = of_calls.into_iter().chain(self.early.first().map(|request| request.until)).min()
            && self.calls.alarm.is_none_or(|alarm| first < alarm)
        {
            self.calls.alarm = Some(first);
            self.link.wake_at(first + TIMER_SLACK);
        }
    }

    /// Gives a call an input that it cannot refuse.
    pub fn drive(&mut self, id: u32, input: impl FnOnce(&mut Connection, Instant) -> Step) {
        // A call that has gone needs nothing more.
        let _ = self.try_drive(id, |connection, now| Ok(input(connection, now)));
    }

    /// Gives a call an input, and does what comes of it.
    pub fn try_drive(
        &mut self,
        id: u32,
        input: impl FnOnce(&mut Connection, Instant) -> Result<Step, WrongState>,
    ) -> Result<()> {
        let Calls { by_id, deadlines, .. } = &mut self.calls;
        let call = by_id.get_mut(&id).ok_or(Error::Closed)?;
        let before = call.connection.deadline();
        let step = input(&mut call.connection, Instant::now())?;
        let has_ended = matches!(call.connection.state(), State::TimeWait | State::Over);
        if !has_ended {
            call.bequeath(id, &*self.link);
        }
        let Call { connection, station, owner, .. } = &**call;
        before.inspect(|&deadline| _ = deadlines.remove(&(deadline, id)));
        deadlines.extend(connection.deadline().map(|deadline| (deadline, id)));
        let (station, owner, state) = (*station, *owner, connection.state());

        // Any other failure is a loss, which a repeat makes good.
        let is_dead = step.send.zip(station).is_some_and(|(mad, station)| {
            self.link
                .send(station, &mad.emit())
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        });
        if has_ended {
            call.bequeath(id, &*self.link);
        }
        match self.entries.get_mut(&owner) {
            Some(entry) => {
                step.notice.into_iter().for_each(|notice| hear(entry, notice, &self.description.port))
            }
            None if state == State::Over => self.calls.remove(id),
            None => {}
        }
        if is_dead {
            self.drive(id, Connection::handle_death);
        }
        self.set_alarm();
        Ok(())
    }
}

/// Turns a notice into an event, if the program is to get one.
fn hear(entry: &mut Entry, notice: Notice, port: &ghostnic_verbs::Port) {
    let audience = if notice == Notice::TimeWaitOver { Stage::Disconnected } else { Stage::Connecting };
    if entry.stage != audience {
        return;
    }
    let private =
        |data: &[u8]| Detail::Peer(Parameters { private_data: data.into(), ..Parameters::default() });
    let report = match notice {
        Notice::Replied { reply, options } => {
            entry.remote_ece = Ece { vendor: reply.offer.vendor, options };
            let parameters = Parameters::heard(&reply.offer, 0, &reply.private.0);
            Report::new(EventKind::ConnectResponse, 0, Detail::Peer(parameters))
        }
        Notice::Established => Report::plain(EventKind::Established),
        Notice::Rejected(reject) => {
            Report::new(EventKind::Rejected, reject.reason.0.into(), private(&reject.private.0))
        }
        Notice::Unreachable => Report::new(EventKind::Unreachable, -libc::ETIMEDOUT, Detail::None),
        Notice::Disconnected { timed_out } => {
            entry.stage = Stage::Disconnected;
            Report::new(EventKind::Disconnected, if timed_out { -libc::ETIMEDOUT } else { 0 }, Detail::None)
        }
        Notice::TimeWaitOver => Report::plain(EventKind::TimeWaitExit),
        Notice::LookedUp(reply) if reply.status == LookupStatus::FOUND => {
            let path = to_path(&entry.route.path.unwrap_or_default(), port);
            let target = Target { path, queue_pair: reply.queue_pair, qkey: reply.qkey };
            Report::new(
                EventKind::Established,
                0,
                Detail::Service { target, private_data: reply.private.0.into() },
            )
        }
        Notice::LookedUp(reply) => {
            Report::new(EventKind::Unreachable, reply.status.0.into(), private(&reply.private.0))
        }
    };
    entry.report(report);
}
