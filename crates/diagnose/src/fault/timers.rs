//! Tasks that run at set times: on a poller's thread if there is one, and otherwise on a thread of their own.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use ghostnic_host::adoption::EngineThread;
use ghostnic_host::lock::Lock;
use ghostnic_host::thread::{self, Alarm, JoinHandle, Watcher};
use ghostnic_verbs::interference::Task;

/// While the program polls, the thread looks only this often, since waking it would disturb the poller.
const DOZE: Duration = Duration::from_micros(250);

#[derive(Default)]
struct Agenda {
    /// By their time, and then in the order of their coming.
    tasks: BTreeMap<(Instant, u64), Task>,
    added: u64,
    /// When the alarm rings.
    wake_up: Option<Instant>,
    /// Whether a poller, and not the thread, ran the last task.
    is_polled: bool,
}

struct Shared {
    agenda: Lock<Agenda>,
    has_tasks: AtomicBool,
    alarm: Alarm,
    is_stopping: AtomicBool,
}

pub struct Timers {
    shared: Arc<Shared>,
    thread: Lock<Option<JoinHandle>>,
}

impl Shared {
    fn run_due(&self, by_poller: bool) {
        let now = Instant::now();
        loop {
            let mut agenda = self.agenda.lock();
            let Some(task) = agenda.tasks.first_entry().filter(|task| task.key().0 <= now) else { return };
            let task = task.remove();
            agenda.is_polled = by_poller;
            self.has_tasks.store(!agenda.tasks.is_empty(), Relaxed);
            drop(agenda);
            task();
        }
    }

    fn set_alarm(&self, agenda: &mut Agenda) {
        let Some((&(first, _), _)) = agenda.tasks.first_key_value() else { return };
        let wake_up = if agenda.is_polled { first + DOZE } else { first };
        if agenda.wake_up.is_none_or(|set| wake_up < set) && !self.is_stopping.load(SeqCst) {
            agenda.wake_up = Some(wake_up);
            self.alarm.set(wake_up.saturating_duration_since(Instant::now()));
        }
    }

    fn serve(&self, watcher: &Watcher, registration: &EngineThread) {
        while watcher.wait(None, drop).is_ok() && !self.is_stopping.load(SeqCst) {
            let _working = registration.work();
            self.run_due(false);
            let agenda = &mut *self.agenda.lock();
            agenda.wake_up = None;
            self.set_alarm(agenda);
        }
    }
}

impl Timers {
    pub fn start() -> io::Result<Self> {
        let (alarm, watcher) = (Alarm::new()?, Watcher::new()?);
        watcher.watch(&alarm, 0)?;
        let (agenda, has_tasks, is_stopping) = Default::default();
        let shared = Arc::new(Shared { agenda, has_tasks, alarm, is_stopping });
        let started = Arc::new(Barrier::new(2));
        let (its_share, its_start) = (shared.clone(), started.clone());
        let thread = thread::spawn(c"ghostnic-faults", move || {
            let registration = EngineThread::register();
            its_start.wait();
            its_share.serve(&watcher, &registration);
        })?;
        started.wait();
        Ok(Self { shared, thread: Lock::new(Some(thread)) })
    }

    pub fn schedule(&self, time: Instant, task: Task) {
        let agenda = &mut *self.shared.agenda.lock();
        if !self.shared.is_stopping.load(SeqCst) {
            agenda.added += 1;
            agenda.tasks.insert((time, agenda.added), task);
            self.shared.has_tasks.store(true, Relaxed);
            self.shared.set_alarm(agenda);
        }
    }

    pub fn poll(&self) {
        if self.shared.has_tasks.load(Relaxed) {
            self.shared.run_due(true);
        }
    }

    /// Drops the tasks that have not run.
    pub fn stop(&self) {
        let tasks = {
            let mut agenda = self.shared.agenda.lock();
            self.shared.is_stopping.store(true, SeqCst);
            self.shared.alarm.set(Duration::ZERO);
            std::mem::take(&mut agenda.tasks)
        };
        drop(tasks);
        let thread = self.thread.lock().take();
        thread.into_iter().for_each(JoinHandle::join);
    }
}
