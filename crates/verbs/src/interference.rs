//! The hook through which calls and requests are made late or made to fail, on every link.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::adapter::Adapter;
use crate::link::{Halves, Tap};
use crate::{Device, Path, Result, Status};

/// Names a request or a completion in a way that is the same in every run of a program.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// How many queue pairs the device had made before this one.
    pub queue_pair: u32,
    pub is_receive: bool,
    pub index: u64,
}

/// A request that is next to leave its queue pair.
pub struct Departure<'a> {
    pub turn: Turn,
    pub path: &'a Path,
    pub length: u32,
    pub posted: Instant,
    /// When it was posted, or when the one before it had left the port if that was later.
    pub ready: Instant,
}

/// How long a request takes.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// When its last byte has left the port.
    pub sent: Instant,
    /// From then until it arrives, and as long again until its response does.
    pub flight: Duration,
}

pub type Task = Box<dyn FnOnce() + Send>;

/// Decides what goes wrong. Except for [`Interference::run_due_tasks`], its methods do not call the device.
pub trait Interference: Any + Send + Sync {
    /// Fails if the call that has this name in C must.
    fn permit(&self, call: &'static str) -> Result<()>;

    /// The status with which a request that is being posted must fail, if any.
    fn failure(&self, path: &Path) -> Option<Status>;

    fn timing(&self, departure: &Departure<'_>) -> Timing;

    fn completion_delay(&self, turn: Turn) -> Duration;

    /// Runs `task` at `time`, with no lock held, unless the device has closed.
    fn schedule(&self, time: Instant, task: Task);

    /// Lets a poller, which is more punctual than a sleeping thread, run the tasks.
    fn run_due_tasks(&self);

    /// The device is closing: returns once no task runs any more.
    fn stop(&self);
}

impl Adapter {
    /// The hook for calls and requests, which `make` supplies if there is none yet.
    pub fn interfere(
        &self,
        make: impl FnOnce() -> Result<Arc<dyn Interference>>,
    ) -> Result<Arc<dyn Interference>> {
        // First, so that whoever finds the hook also finds this.
        self.hooked.store(true, SeqCst);
        if self.interference.get().is_none()
            && let Err(second) = self.interference.set(make()?)
        {
            second.stop();
        }
        Ok(self.interference.wait().clone())
    }

    /// Asks the hook again about the requests that wait, and lets go of the completions that do.
    pub fn reconsider(&self) {
        self.each_pair(|Halves { work, endpoint }| work.reconsider(endpoint));
    }

    /// The hook for packets, which is `tap` if there is none yet.
    pub fn attach_tap(&self, tap: Arc<dyn Tap>) -> &dyn Tap {
        &**self.tap.get_or_init(|| tap)
    }

    /// There may be one at any later time.
    #[inline(always)]
    pub fn tap(&self) -> Option<&dyn Tap> {
        self.tap.get().map(|tap| &**tap)
    }

    #[inline(always)]
    pub(crate) fn permit(&self, call: &'static str) -> Result<()> {
        if self.is_hooked() { self.ask_permission(call) } else { Ok(()) }
    }

    #[cold]
    fn ask_permission(&self, call: &'static str) -> Result<()> {
        self.interference.get().map_or(Ok(()), |interference| interference.permit(call))
    }
}

impl Device {
    pub(crate) fn run_due_tasks(&self) {
        self.adapter().interference.get().inspect(|interference| interference.run_due_tasks());
    }

    /// Fails if a fault is set for the call that has this name in C.
    #[inline(always)]
    pub fn permit(&self, call: &'static str) -> Result<()> {
        self.adapter().permit(call)
    }
}
