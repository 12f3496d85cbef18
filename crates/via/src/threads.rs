//! A NIC's threads. Each starts when it is first needed, since memory that a program registers while it has no
//! second thread is reached faster.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ghostnic::{CompletionQueue, Device};

use crate::bell::{self, Bell, Deadline};
use crate::codes::Result;
use crate::handles::NicId;
use crate::nic::Nic;

/// How often the agent checks that the program still polls.
const DOZE: Duration = Duration::from_millis(1);
/// A program that has left RDMA to the agent may be spinning on memory between its polls. For so many wake-ups, the
/// agent does not stand aside.
const DISTRUST: u32 = 16;

#[derive(Default)]
pub struct Threads {
    all: Vec<JoinHandle<()>>,
    agent: Option<Arc<Bell>>,
    pub has_caller: bool,
}

/// Runs `work` with every signal blocked, so that a thread that it starts takes none of the program's.
fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is initialised before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let outcome = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        outcome
    }
}

impl Threads {
    pub fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.all.retain(|thread| !thread.is_finished());
        self.all.push(without_signals(|| thread::Builder::new().name(name.into()).spawn(work))?);
        Ok(())
    }

    /// The program has stopped polling.
    pub fn ask_to_watch(&self) {
        self.agent.iter().for_each(|agent| agent.ring());
    }

    /// Waits for them once the NIC has closed, but for a handler that is closing it.
    pub fn join(self) {
        self.ask_to_watch();
        let others = self.all.into_iter().filter(|other| other.thread().id() != thread::current().id());
        // One that panicked has ended too.
        others.for_each(|other| drop(other.join()));
    }
}

impl Nic {
    /// The agent does the NIC's work while the program does not poll.
    pub fn start_agent(&mut self) -> Result<()> {
        if self.threads.agent.is_none() {
            let (id, bell) = (self.id, Arc::new(Bell::new()?));
            let (its_bell, device, queue) =
                (bell.clone(), self.resources.device.clone(), self.resources.queue.clone());
            let mut distrust = 0;
            self.threads.spawn("via-agent", move || {
                while serve(id, &its_bell, &device, &queue, &mut distrust).is_ok() {}
            })?;
            self.threads.agent = Some(bell);
        }
        Ok(())
    }

    /// If the thread cannot start, the calls wait, and the next news tries again.
    pub fn start_caller(&mut self) {
        let id = self.id;
        if !self.threads.has_caller {
            self.threads.has_caller = self.threads.spawn("via-handlers", move || _ = id.make_calls()).is_ok();
        }
    }
}

/// Watches the device until something happens, and then stands aside for as long as the program polls. Arming the
/// queue would cost each of the program's messages a wake-up.
fn serve(id: NicId, bell: &Bell, device: &Device, queue: &CompletionQueue, distrust: &mut u32) -> Result<()> {
    let mut polls = id.polls();
    bell.clear();
    let is_drained = id.with(|nic| {
        queue.arm();
        nic.resources.has_served_rdma = false;
        let is_drained = nic.progress();
        *distrust = if nic.resources.has_served_rdma { DISTRUST } else { distrust.saturating_sub(1) };
        nic.return_buffers();
        Ok(is_drained)
    })?;
    let deadline = Deadline::after((!is_drained).then_some(Duration::ZERO));
    let [mut is_asked, mut has_event, _] =
        bell::sleep([bell.as_fd(), device.as_fd(), queue.as_fd()], deadline);
    loop {
        if has_event {
            id.with(|nic| {
                nic.take_events();
                Ok(())
            })?;
        }
        if is_asked || *distrust != 0 || std::mem::replace(&mut polls, id.polls()) == polls {
            return Ok(());
        }
        [is_asked, has_event] = bell::sleep([bell.as_fd(), device.as_fd()], Deadline::after(Some(DOZE)));
    }
}
