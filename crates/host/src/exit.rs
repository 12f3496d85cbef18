//! Last words, for a program that exits with its device open.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use rustix::process::{Pid, getpid};

use crate::fork::{self, Birth};
use crate::lock::Lock;

pub trait Farewell: Send + Sync {
    /// Other threads may still be running, and may hold any lock.
    fn say(&self);

    /// Whether [`Farewell::say`] is fit for a signal handler: it is quick, and allocates nothing.
    fn is_brief(&self) -> bool {
        false
    }
}

/// A child of `vfork` has its parent's birth, and one in a new PID namespace may have its number.
type Maker = (Birth, Pid);

static WAITING: Lock<Vec<(Maker, Weak<dyn Farewell>)>> = Lock::new(Vec::new());

/// Unlike a handler of `atexit`, this runs after the program and the libraries that use us have tidied up.
#[used]
// SAFETY: the section is an array of such functions.
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = say_farewells;

extern "C" fn say_farewells() {
    // A signal handler that exits may have interrupted the holder.
    let waiting = WAITING.try_lock().map(|mut waiting| std::mem::take(&mut *waiting)).unwrap_or_default();
    living(&waiting).for_each(|farewell| farewell.say());
}

/// For `_exit`.
pub fn say_brief_farewells() {
    if let Some(waiting) = WAITING.try_lock() {
        living(&waiting).filter(|farewell| farewell.is_brief()).for_each(|farewell| farewell.say());
    }
}

/// Letting go of the last hold would close the device under the other threads.
fn living(waiting: &[(Maker, Weak<dyn Farewell>)]) -> impl Iterator<Item = ManuallyDrop<Arc<dyn Farewell>>> {
    let ours = waiting.iter().rev().filter(|((birth, pid), _)| !birth.is_inherited() && *pid == getpid());
    ours.filter_map(|(_, farewell)| farewell.upgrade().map(ManuallyDrop::new))
}

/// Has `farewell` said if the process calls `exit` while it exists. The latest goes first.
pub fn at_exit(farewell: &Arc<impl Farewell + 'static>) {
    // A linker takes from an archive only what is referred to.
    std::hint::black_box(&AT_EXIT);
    let newcomer = ((Birth::now(), getpid()), Arc::downgrade(farewell) as _);
    fork::hold_off(|| {
        let mut waiting = WAITING.lock();
        waiting.retain(|(_, farewell)| farewell.strong_count() != 0);
        waiting.push(newcomer);
    });
}
