//! Stands in for the launcher, so that a job's processors can be threads.

use std::cell::Cell;
use std::io::{PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, Mutex};

use crate::Result;

thread_local! {
    static OURS: Cell<Option<Launcher>> = const { Cell::new(None) };
}

struct Job {
    cards: Mutex<Vec<String>>,
    all_have_given: Barrier,
    staying: AtomicUsize,
    /// It turns readable when none is staying.
    word: (PipeReader, PipeWriter),
}

pub struct Launcher {
    pub rank: usize,
    job: Arc<Job>,
}

impl Launcher {
    pub fn for_job(size: usize) -> impl Iterator<Item = Self> {
        let job = Arc::new(Job {
            cards: Mutex::new(vec![String::new(); size]),
            all_have_given: Barrier::new(size),
            staying: AtomicUsize::new(size),
            word: std::io::pipe().unwrap(),
        });
        (0..size).map(move |rank| Self { rank, job: job.clone() })
    }

    /// The next processor that this thread starts finds it.
    pub fn install(self) {
        OURS.set(Some(self));
    }

    pub fn find() -> Result<Option<Self>> {
        Ok(OURS.take())
    }

    pub fn exchange(&self, ours: &str) -> Result<Vec<String>> {
        self.job.cards.lock().unwrap()[self.rank] = ours.into();
        self.job.all_have_given.wait();
        Ok(self.job.cards.lock().unwrap().clone())
    }

    pub fn begin_leaving(&self) -> Result<()> {
        if self.job.staying.fetch_sub(1, SeqCst) == 1 {
            (&self.job.word.1).write_all(b"!").unwrap();
        }
        Ok(())
    }

    pub fn leave(&self) -> Result<()> {
        assert_eq!(self.job.staying.load(SeqCst), 0);
        Ok(())
    }
}

impl AsFd for Launcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.job.word.0.as_fd()
    }
}
