//! The functions of `converse.h`, which says what each needs of its pointers. Any failure ends the job.

#![allow(non_snake_case, reason = "the names are Converse's")]

mod arguments;
mod messages;
mod scheduling;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong};
use std::fmt::Display;
use std::io::Write;
use std::rc::Rc;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::FileType;
use rustix::time::{ClockId, clock_gettime};
use zerocopy::TryFromBytes;

use crate::machine::no_such_processor;
use crate::pmi::Launcher;
use crate::{Counter, Processor, Result};

/// What any thread may ask.
struct Identity {
    rank: c_int,
    count: c_int,
    hosts: c_int,
}

static IDENTITY: OnceLock<Identity> = OnceLock::new();
static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static RANDOM: Mutex<fastrand::Rng> = Mutex::new(fastrand::Rng::with_seed(0));

thread_local! {
    static PROCESSOR: Cell<Option<&'static Processor>> = const { Cell::new(None) };
    /// Apart from the processor, which may be in the middle of something when the job is aborted.
    static LAUNCHER: Cell<Option<&'static Launcher>> = const { Cell::new(None) };
}

#[cold]
fn abort(cause: impl Display) -> ! {
    let who = IDENTITY.get().map_or_else(String::new, |identity| format!("processor {}: ", identity.rank));
    // SAFETY: a null stream stands for all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let line = format!("converse: {who}{}\n", cause.to_string().trim_end());
    // There is nowhere else to say it.
    let _ = std::io::stderr().write_all(line.as_bytes());
    if let Some(launcher) = LAUNCHER.get() {
        await_reading_of_errors();
        launcher.abort(1);
    }
    std::process::exit(1)
}

/// A launcher that is told to abort drops the output that it has not read yet.
fn await_reading_of_errors() {
    let (errors, start) = (std::io::stderr(), Instant::now());
    let is_pipe =
        rustix::fs::fstat(&errors).is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_fifo());
    while is_pipe
        && rustix::io::ioctl_fionread(&errors).is_ok_and(|unread| unread > 0)
        && start.elapsed().as_secs() < 2
    {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Does the work of the C function `name`.
#[inline(always)]
fn call<T>(name: &str, work: impl FnOnce(&'static Processor) -> Result<T>) -> T {
    let outcome =
        PROCESSOR.get().ok_or_else(|| "this thread has not called ConverseInit".into()).and_then(work);
    outcome.unwrap_or_else(|error| abort(format_args!("{name}: {error}")))
}

#[inline]
fn identity() -> &'static Identity {
    IDENTITY.get().unwrap_or_else(|| abort("ConverseInit has not been called"))
}

#[inline]
fn rank(number: c_int) -> Result<usize> {
    let count = identity().count;
    if (0..count).contains(&number) {
        Ok(number as usize)
    } else {
        Err(no_such_processor(number, count as usize))
    }
}

fn start(asked: Option<usize>) -> Result<()> {
    if IDENTITY.get().is_some() {
        return Err("it has been called before".into());
    }
    LazyLock::force(&START);
    let processor = &*Box::leak(Box::new(Processor::start(&ghostnic::Device::open()?)?));
    let (rank, count) = (processor.rank() as c_int, processor.count());
    let machine = processor.machine();
    IDENTITY.get_or_init(|| Identity { rank, count: count as c_int, hosts: machine.roster.hosts() as c_int });
    LAUNCHER.set(machine.launcher.clone().map(|launcher| &**Box::<Rc<_>>::leak(Box::new(launcher))));
    PROCESSOR.set(Some(processor));
    CrnSrand(rank as c_uint);
    match asked.filter(|&asked| asked != count) {
        Some(asked) => {
            Err(format!("+p asks for {asked} processors, but the job has {count}; use mpiexec -n {asked}")
                .into())
        }
        None => Ok(()),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ConverseInit(
    _argc: c_int,
    argv: *mut *mut c_char,
    function: Option<unsafe extern "C" fn(c_int, *mut *mut c_char)>,
    user_schedules: c_int,
    returns: c_int,
) {
    // SAFETY: `argv` is that of `main`.
    start(unsafe { arguments::take_processor_count(argv) })
        .unwrap_or_else(|error| abort(format_args!("ConverseInit: {error}")));
    if returns != 0 {
        return;
    }
    if let Some(function) = function {
        // SAFETY: likewise, and the program gave the function for this.
        unsafe { function(arguments::CmiGetArgc(argv), argv) };
    }
    if user_schedules == 0 {
        call("CsdScheduler", Processor::run);
    }
    ConverseExit();
}

#[unsafe(no_mangle)]
extern "C" fn ConverseExit() -> ! {
    call("ConverseExit", Processor::leave);
    std::process::exit(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn CmiAbortText(text: *const c_char) -> ! {
    // SAFETY: the header passes a string.
    abort(unsafe { CStr::from_ptr(text) }.to_string_lossy())
}

#[unsafe(no_mangle)]
extern "C" fn CmiMyPe() -> c_int {
    identity().rank
}

#[unsafe(no_mangle)]
extern "C" fn CmiNumPes() -> c_int {
    identity().count
}

#[unsafe(no_mangle)]
extern "C" fn CmiNumPhysicalNodes() -> c_int {
    identity().hosts
}

#[unsafe(no_mangle)]
extern "C" fn CmiNumCores() -> c_int {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn CmiWallTimer() -> f64 {
    START.elapsed().as_secs_f64()
}

#[unsafe(no_mangle)]
extern "C" fn CmiCpuTimer() -> f64 {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default().as_secs_f64()
}

#[unsafe(no_mangle)]
extern "C" fn CrnSrand(seed: c_uint) {
    RANDOM.lock().unwrap_or_else(PoisonError::into_inner).seed(seed.into());
}

#[unsafe(no_mangle)]
extern "C" fn CrnDrand() -> f64 {
    RANDOM.lock().unwrap_or_else(PoisonError::into_inner).f64()
}

#[unsafe(no_mangle)]
extern "C" fn CmiBarrier() -> c_int {
    call("CmiBarrier", Processor::barrier);
    0
}

#[unsafe(no_mangle)]
extern "C" fn CmiProbeLatencies() {
    call("CmiProbeLatencies", Processor::probe_latencies);
}

#[unsafe(no_mangle)]
extern "C" fn CmiGetLatency(from: c_int, to: c_int) -> c_ulong {
    let latency = call("CmiGetLatency", |processor| Ok(processor.latency(rank(from)?, rank(to)?)));
    latency.map_or(libc::c_long::MAX as c_ulong, |latency| latency.as_micros() as c_ulong)
}

#[unsafe(no_mangle)]
extern "C" fn CmiGetCluster(of: c_int) -> c_int {
    call("CmiGetCluster", |processor| Ok(processor.cluster(rank(of)?))).map_or(-1, |cluster| cluster as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn CmiGetCounter(number: c_uint) -> u64 {
    call("CmiGetCounter", |processor| {
        let counter = Counter::try_read_from_bytes(&number.to_ne_bytes()).ok();
        Ok(processor.counter(counter.ok_or_else(|| format!("there is no counter {number}"))?))
    })
}
