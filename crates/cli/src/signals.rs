//! Signal handling behind safe functions. There is no handler: signals are held, and taken one at a time.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{c_int, pid_t, sigset_t};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

static STARTED_IGNORING_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so the inherited choice must be read earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        STARTED_IGNORING_SIGPIPE.store(set_ignored(libc::SIGPIPE, false), Ordering::Relaxed);
    }
    note_sigpipe
};

/// A signal that arrived.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub signal: c_int,
    /// `None` if the kernel raised it, as it does for the terminal.
    pub sender: Option<pid_t>,
}

/// Proof that every signal is blocked, with what this process inherited.
#[derive(Clone, Copy)]
pub struct Held {
    inherited_mask: sigset_t,
    ignored_children: bool,
}

impl Held {
    pub fn all() -> Self {
        let inherited_mask = change_mask(libc::SIG_BLOCK, &every_signal());
        // While SIGCHLD is ignored the kernel discards a child's exit status.
        Self { inherited_mask, ignored_children: set_ignored(libc::SIGCHLD, false) }
    }

    /// Makes `command` start with the mask and the ignored signals that this process started with.
    pub fn release_in(self, command: &mut Command) {
        let restore = move || {
            set_ignored(libc::SIGCHLD, self.ignored_children);
            set_ignored(libc::SIGPIPE, STARTED_IGNORING_SIGPIPE.load(Ordering::Relaxed));
            change_mask(libc::SIG_SETMASK, &self.inherited_mask);
            Ok(())
        };
        // SAFETY: `restore` makes only async-signal-safe calls.
        unsafe { command.pre_exec(restore) };
    }

    /// Sleeps until a signal arrives.
    pub fn next(&self) -> Arrival {
        let mut info = MaybeUninit::uninit();
        // SAFETY: both pointers are valid. The call fails only when interrupted, as by being stopped.
        while unsafe { libc::sigwaitinfo(&every_signal(), info.as_mut_ptr()) } < 0 {}
        // SAFETY: the call succeeded, so it filled `info`.
        let info = unsafe { info.assume_init() };
        // SAFETY: these codes mean that a process sent the signal, and then the sender's field is set.
        let sender = (info.si_code <= libc::SI_USER).then(|| unsafe { info.si_pid() });
        Arrival { signal: info.si_signo, sender }
    }
}

pub fn send(process: pid_t, signal: c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(process, signal) };
}

/// Lets `signal` do to this process what it does by default. After a stop, returns when continued.
pub fn suffer(signal: c_int) {
    set_ignored(signal, false);
    send(std::process::id().cast_signed(), signal);
    let mut others = every_signal();
    // SAFETY: `others` is an initialised set.
    unsafe { libc::sigdelset(&mut others, signal) };
    let mask = change_mask(libc::SIG_SETMASK, &others);
    change_mask(libc::SIG_SETMASK, &mask);
}

/// Ends this process as `signal` ended the command.
pub fn die_by(signal: c_int) {
    // A core dump of ours could replace the command's. At worst there is one.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    suffer(signal);
}

/// Ignores `signal` or gives it its default action, and tells whether it was ignored before.
fn set_ignored(signal: c_int, ignored: bool) -> bool {
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}

/// Returns the mask as it was.
fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut previous = every_signal();
    // SAFETY: both sets are initialised.
    unsafe { libc::sigprocmask(how, set, ptr::from_mut(&mut previous)) };
    previous
}

fn every_signal() -> sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `set` is writable, and zeroes are a valid set wherever `sigfillset` leaves them.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        set.assume_init()
    }
}
