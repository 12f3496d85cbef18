//! The two workers, as their director sees them.

use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::{array, env, fs};

use ghostnic_engine::LinkChoice;
use ghostnic_engine::scratch::Scratch;
use ghostnic_engine::variables::{FABRIC, ISOLATED, LINK};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Result;
use super::protocol::{Address, Answer, Assignment, Exercise, Order, Role, TierBytes, Timing, Trial, tell};
use crate::interruption::Interruption;

/// An order takes a fraction of a second, even on a crowded machine.
const PATIENCE: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

struct Worker {
    child: Child,
    orders: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    fn start(link: LinkChoice, scratch: &Scratch, interruption: &Interruption) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(super::ROLE).env(FABRIC, scratch.fabric().directory());
        command.env(LINK, link.name()).env_remove(ISOLATED);
        interruption.exempt(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut child = command.spawn().map_err(|error| format!("cannot start a process: {error}"))?;
        let (orders, answers) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok(Self { child, orders, answers: BufReader::new(answers) })
    }

    fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            let (id, status) = (self.child.id(), self.child.wait()?);
            return Err(format!(
                "its process {id} died ({status}); if nothing killed it, please report this"
            )
            .into());
        }
        Ok(serde_json::from_str::<Answer<T>>(&line)??)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It may be spinning for a peer that has died.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A connected responder and initiator, in that order.
pub struct Crew<'a> {
    workers: [Worker; 2],
    interruption: &'a Interruption,
    pub link: LinkChoice,
    pub has_atomics: bool,
    pub shares_core: bool,
    trials: u64,
    carried: TierBytes,
}

impl<'a> Crew<'a> {
    pub fn start(link: LinkChoice, scratch: &Scratch, interruption: &'a Interruption) -> Result<Self> {
        let cores = choose_cores()?;
        let shares_core = cores[0] == cores[1];
        let workers =
            [Worker::start(link, scratch, interruption)?, Worker::start(link, scratch, interruption)?];
        let mut crew = Self {
            workers,
            interruption,
            link,
            has_atomics: false,
            shares_core,
            trials: 0,
            carried: TierBytes::default(),
        };
        let assign = |role, core| Assignment {
            role,
            core,
            shares_core,
            cache_line_file: scratch.path().join("cache-lines"),
        };
        let [responder, initiator]: [Address; 2] =
            crew.ask([assign(Role::Responder, cores[0]), assign(Role::Initiator, cores[1])])?;
        crew.has_atomics = initiator.has_atomics;
        crew.ask::<()>([Order::Connect(initiator), Order::Connect(responder)])?;
        Ok(crew)
    }

    /// Runs a trial and checks its data. Gives the initiator's timing, and what each tier carried.
    pub fn run(&mut self, exercise: Exercise, bytes: usize, count: u64) -> Result<(Timing, TierBytes)> {
        self.trials += 1;
        let trial = Trial { exercise, bytes, count, seed: self.trials };
        self.ask::<()>([Order::Prepare(trial); 2])?;
        let [_, timing] = self.ask([Order::Run(trial); 2])?;
        let [responder, initiator]: [TierBytes; 2] = self.ask([Order::Check(trial); 2])?;
        let before = self.carried;
        self.carried = array::from_fn(|tier| responder[tier] + initiator[tier]);
        Ok((timing, array::from_fn(|tier| self.carried[tier] - before[tier])))
    }

    /// Gives each worker its order, and sleeps until both have answered or either has failed.
    fn ask<T: DeserializeOwned>(&mut self, orders: [impl Serialize; 2]) -> Result<[T; 2]> {
        for (worker, order) in self.workers.iter_mut().zip(&orders) {
            match tell(&mut worker.orders, order) {
                // The missing answer will say why.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                told => told?,
            }
        }
        let mut answers = [None, None];
        loop {
            let index = self.next_to_speak()?;
            answers[index] = Some(self.workers[index].answer()?);
            if let [Some(first), Some(second)] = answers {
                return Ok([first, second]);
            }
        }
    }

    fn next_to_speak(&self) -> Result<usize> {
        let [first, second] = self.workers.each_ref().map(|worker| worker.answers.get_ref().as_fd());
        let mut watched =
            [self.interruption.as_fd(), first, second].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        retry_on_intr(|| poll(&mut watched, Some(&PATIENCE)))?;
        match watched.iter().position(|fd| !fd.revents().is_empty()) {
            Some(0) => Err("it was interrupted".into()),
            Some(worker) => Ok(worker - 1),
            None => Err(format!(
                "its processes gave no answer for {} seconds; if nothing stopped them, please report this",
                PATIENCE.tv_sec
            )
            .into()),
        }
    }
}

/// Two CPUs that we may use, of different physical cores if there are such; or the only one, twice.
fn choose_cores() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let first = cpus.next().ok_or("no CPU is available")?;
    let siblings =
        |cpu| fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok();
    let apart = cpus.clone().find(|&cpu| siblings(cpu) != siblings(first));
    Ok([first, apart.or(cpus.next()).unwrap_or(first)])
}
