//! `--check`: finds misuse that a card lets pass, until the day when it does not.

mod findings;
mod intervals;
mod loans;
mod objects;
mod queues;
mod request;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use ghostnic_host::exit::{Farewell, at_exit};
use ghostnic_host::lock::{Guard, Lock};
use ghostnic_host::per_process::PerProcess;
use ghostnic_verbs::{Change, ObjectId, Observation, Observer};

use self::queues::Queues;

static CHECKERS: PerProcess<Lock<Vec<Weak<Checker>>>> = PerProcess::new();

/// Checks the use of one device.
pub struct Checker {
    queues: Lock<Queues>,
    errors: AtomicU64,
    log: Option<PathBuf>,
}

impl Checker {
    /// Errors go to standard error, and to the end of `log` if that file exists.
    pub fn new(log: Option<PathBuf>) -> Arc<Self> {
        let checker = Arc::new(Self { queues: Lock::default(), errors: AtomicU64::new(0), log });
        let mut checkers = CHECKERS.get().lock();
        checkers.retain(|other| other.strong_count() != 0);
        checkers.push(Arc::downgrade(&checker));
        at_exit(&checker);
        checker
    }

    /// Lets `step` look for findings, and reports them once other threads can go on.
    fn run(&self, mut queues: Guard<'_, Queues>, step: impl FnOnce(&mut Queues)) {
        step(&mut queues);
        let findings = std::mem::take(&mut queues.loans.findings);
        drop(queues);
        for finding in findings {
            self.errors.fetch_add(finding.rule.is_error().into(), Ordering::Relaxed);
            finding.report(self.log.as_deref());
        }
    }

    /// For a caller that may have interrupted the lock's holder.
    fn run_unless_locked(&self, step: impl FnOnce(&mut Queues)) {
        if let Some(queues) = self.queues.lock_briefly() {
            self.run(queues, step);
        }
    }
}

impl Observer for Checker {
    fn observe(&self, queue_pair: u32, observation: Observation<'_>) {
        self.run(self.queues.lock(), |queues| queues.observe(queue_pair, observation));
    }

    fn follow(&self, object: ObjectId, change: Change<'_>) {
        self.run(self.queues.lock(), |queues| queues.follow(object, change));
    }

    fn errors(&self) -> u64 {
        self.errors.load(Ordering::Relaxed)
    }
}

impl Farewell for Checker {
    fn say(&self) {
        self.run_unless_locked(|queues| queues.loans.findings.extend(queues.objects.leaks(None)));
    }
}

/// The calling thread is about to unmap `memory`, or has just moved it, so nothing here may read it.
/// The thread may be inside an allocator: only a request there allocates.
pub fn on_unmapping(memory: Range<usize>) {
    let Some(checkers) = CHECKERS.existing().and_then(Lock::lock_briefly) else { return };
    for checker in checkers.iter().filter_map(Weak::upgrade) {
        checker.run_unless_locked(|queues| queues.unmap(&memory));
    }
}
