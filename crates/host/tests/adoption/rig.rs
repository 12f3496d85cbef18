//! Memory, processes and limits for the tests.

use std::ffi::c_void;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ghostnic_host::adoption::{Adoption, Arena, Refusal};
use ghostnic_host::foreign::Span;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
pub use rustix::param::page_size as page;
use rustix::process::{Resource, Rlimit, setrlimit};

pub const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const DEADLINE: Duration = Duration::from_secs(120);

/// A range that a test has mapped, and that no Rust value lives in.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub address: usize,
    pub length: usize,
}

impl Memory {
    /// Untouched pages between two read-only ones, so that they merge with no neighbour.
    pub fn new(pages: usize) -> Self {
        let (length, flags) = ((pages + 2) * page(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks a free address.
        let start = unsafe { mm::mmap_anonymous(null_mut(), length, ProtFlags::READ, flags) }.unwrap();
        let memory = Self::at(start, length).pages(1, pages);
        memory.protect(MprotectFlags::READ | MprotectFlags::WRITE);
        memory
    }

    pub fn filled(pages: usize, byte: u8) -> Self {
        let memory = Self::new(pages);
        memory.fill(byte);
        memory
    }

    pub fn of_file(file: impl std::os::fd::AsFd, offset: u64, length: usize, flags: MapFlags) -> Self {
        // SAFETY: the kernel picks a free address.
        Self::at(unsafe { mm::mmap(null_mut(), length, READ_WRITE, flags, file, offset) }.unwrap(), length)
    }

    pub fn at<T>(start: *mut T, length: usize) -> Self {
        Self { address: start.expose_provenance(), length }
    }

    pub fn pointer(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn bytes(self, offset: usize, length: usize) -> Self {
        assert!(offset + length <= self.length);
        Self { address: self.address + offset, length }
    }

    pub fn pages(self, first: usize, count: usize) -> Self {
        self.bytes(first * page(), count * page())
    }

    pub fn fill(self, byte: u8) {
        // SAFETY: the test has mapped the range.
        unsafe { self.pointer().write_bytes(byte, self.length) };
    }

    pub fn holds(self, byte: u8) -> bool {
        // SAFETY: the test has mapped the range, and does not write to it during this call.
        let bytes = unsafe { std::slice::from_raw_parts(self.pointer().cast::<u8>(), self.length) };
        bytes[0] == byte && bytes[1..] == bytes[..self.length - 1]
    }

    pub fn word(self) -> &'static AtomicU64 {
        // SAFETY: tests ask only for aligned words that stay mapped.
        unsafe { AtomicU64::from_ptr(self.pointer().cast()) }
    }

    pub fn protect(self, flags: MprotectFlags) {
        // SAFETY: no Rust value lives in the range.
        unsafe { mm::mprotect(self.pointer(), self.length, flags) }.unwrap();
    }

    pub fn discard(self) -> rustix::io::Result<()> {
        // SAFETY: no Rust value lives in the range.
        unsafe { mm::madvise(self.pointer(), self.length, Advice::LinuxDontNeed) }
    }

    pub fn unmap(self) {
        // SAFETY: no Rust value lives in the range.
        unsafe { mm::munmap(self.pointer(), self.length) }.unwrap();
    }

    /// Puts fresh memory in its place.
    pub fn replace(self) {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: no Rust value lives in the range.
        unsafe { mm::mmap_anonymous(self.pointer(), self.length, READ_WRITE, flags) }.unwrap();
    }

    pub fn lock(self) {
        // SAFETY: locking changes no byte.
        unsafe { mm::mlock(self.pointer(), self.length) }.unwrap();
    }

    /// Whether the mapping of the first byte has a flag of `smaps`, such as `sh` (shared) or `lo` (locked).
    pub fn has_flag(self, flag: &str) -> bool {
        let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let end = |line: &str| usize::from_str_radix(line.split(['-', ' ']).nth(1)?, 16).ok();
        let is_header = |line: &str| !line.split(' ').next().unwrap().ends_with(':');
        let mut lines = smaps.lines().skip_while(|line| !is_header(line) || end(line) <= Some(self.address));
        lines.find(|line| line.starts_with("VmFlags:")).unwrap().split(' ').any(|found| found == flag)
    }

    pub fn try_adopt(self) -> Result<Adopted, Refusal> {
        let (arena, withdrawals) = (Arena::get().unwrap(), Arc::new(AtomicUsize::new(0)));
        let count = Arc::clone(&withdrawals);
        let withdraw = Box::new(move || {
            count.fetch_add(1, Ordering::SeqCst);
            true
        });
        let adoption = arena.adopt(self.span(), withdraw)?;
        Ok(Adopted { adoption, arena, withdrawals })
    }

    #[track_caller]
    pub fn adopt(self) -> Adopted {
        self.try_adopt().unwrap()
    }

    #[track_caller]
    pub fn refusal(self) -> Refusal {
        self.try_adopt().unwrap_err()
    }

    pub fn span(self) -> Span {
        // SAFETY: the test has mapped the range, and no Rust value lives in it.
        unsafe { Span::new(self.address, self.length) }
    }
}

#[derive(Debug)]
pub struct Adopted {
    pub adoption: Adoption,
    pub arena: Arena,
    withdrawals: Arc<AtomicUsize>,
}

impl Adopted {
    pub fn withdrawals(&self) -> usize {
        self.withdrawals.load(Ordering::SeqCst)
    }

    /// Maps a window as a peer would.
    pub fn peer(&self, window: usize) -> Memory {
        let window = self.adoption.windows()[window];
        Memory::of_file(&self.arena, window.offset, window.length, MapFlags::SHARED)
    }

    #[track_caller]
    pub fn assert_covers(&self, memory: Memory) {
        let mut next = memory.address;
        for window in self.adoption.windows() {
            assert_eq!(window.address, next);
            next += window.length;
        }
        assert_eq!(next, memory.address + memory.length);
    }
}

/// The bytes that an arena's file takes up.
pub fn committed(arena: &Arena) -> usize {
    rustix::fs::fstat(arena).unwrap().st_blocks as usize * 512
}

/// A number from /proc/self/status.
pub fn status(key: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn count_mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

pub fn set_limit(resource: Resource, limit: usize) {
    let maximum = rustix::process::getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: Some(limit as u64), maximum }).unwrap();
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "the condition never held");
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Ends the test early, saying what this machine lacks.
pub fn skip(reason: &str) -> ! {
    eprint!("(skipped: {reason}) ");
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(0) }
}

pub struct Child(libc::pid_t);

impl Child {
    pub fn fork(body: impl FnOnce()) -> Self {
        // SAFETY: the tests' other threads hold no lock that a child needs.
        Self::run(unsafe { libc::fork() }, body)
    }

    /// Forks without running the `pthread_atfork` handlers.
    pub fn raw_fork(body: impl FnOnce()) -> Self {
        // SAFETY: with these arguments it is a fork, and the caller has one thread.
        Self::run(unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) } as libc::pid_t, body)
    }

    fn run(pid: libc::pid_t, body: impl FnOnce()) -> Self {
        assert!(pid >= 0);
        if pid == 0 {
            // The default action ends a child that hangs.
            // SAFETY: it has no precondition.
            unsafe { libc::alarm(2 * DEADLINE.as_secs() as u32) };
            let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err();
            // SAFETY: it has no precondition.
            unsafe { libc::_exit(failed.into()) };
        }
        Self(pid)
    }

    pub fn wait(self) -> ExitStatus {
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        assert_eq!(unsafe { libc::waitpid(self.0, &mut status, 0) }, self.0);
        ExitStatus::from_raw(status)
    }

    #[track_caller]
    pub fn join(self) {
        let status = self.wait();
        assert!(status.success(), "{status}");
    }
}

/// Root has a stronger userfaultfd and no limit on locked memory, which would hide what users meet.
pub fn become_unprivileged() {
    const NOBODY: libc::uid_t = 65534;
    // SAFETY: these calls take only integers.
    unsafe {
        if libc::geteuid() == 0 && libc::setuid(NOBODY) == 0 {
            assert_eq!(libc::prctl(libc::PR_SET_DUMPABLE, 1_usize), 0);
        }
    }
}

/// Makes the kernel look older than 6.11.
pub fn deny_procmap_query() {
    deny(libc::SYS_ioctl, Some(0xc068_6611), libc::ENOTTY);
}

/// Fails a system call of this process from now on: always, or when it has the given second argument.
pub fn deny(call: libc::c_long, second_argument: Option<u32>, errno: i32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, call as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, args) as u32 + 8, 0),
        step(BPF_JMP | BPF_JEQ, second_argument.unwrap_or(0), second_argument.is_some().into()),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program outlives the call.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) };
    assert_eq!(result, 0);
}

/// Containers often forbid it.
pub fn require_userfaultfd() {
    let user_mode_only = mm::UserfaultfdFlags::from_bits_retain(1);
    // SAFETY: a new descriptor covers no memory.
    if unsafe { mm::userfaultfd(user_mode_only) }.is_err() {
        skip("userfaultfd is denied");
    }
}

/// Starts a thread of the program's that does nothing.
pub fn spawn_idle_thread() {
    std::thread::spawn(|| {
        loop {
            std::thread::park();
        }
    });
}
