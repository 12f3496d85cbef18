//! Where in the program a call was made.

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use arrayvec::ArrayVec;
use ghostnic_host::cancellation::Postponed;
use ghostnic_host::code;
use ghostnic_host::per_process::PerProcess;

/// Enough to get past our own frames in a build without optimisation.
const FRAMES_KEPT: usize = 48;
/// Programs post through a helper or two, so the innermost frame alone says little.
const FRAMES_SHOWN: usize = 3;

/// The return addresses on a thread's stack, innermost first. They get their names only when it is shown.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Site(ArrayVec<usize, FRAMES_KEPT>);

impl Site {
    pub fn here() -> Self {
        let mut addresses = ArrayVec::new();
        let keep =
            |frame: &backtrace::Frame| frame.ip().is_null() || addresses.try_push(frame.ip().addr()).is_ok();
        // `trace` would take a lock, which a forked child can find held.
        // SAFETY: on Linux this is only `_Unwind_Backtrace`, which any number of threads may call.
        unsafe { backtrace::trace_unsynchronized(keep) };
        Self(addresses)
    }
}

/// Finds nothing in a child that was forked during a call, where the library's lock stays held.
fn resolve(address: usize, each: impl FnMut(&backtrace::Symbol)) {
    static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
    static IS_USABLE: PerProcess<OnceLock<bool>> = PerProcess::new();
    if *IS_USABLE.get().get_or_init(|| UNDER_WAY.load(SeqCst) == 0) {
        UNDER_WAY.fetch_add(1, SeqCst);
        backtrace::resolve(std::ptr::without_provenance_mut(address), each);
        UNDER_WAY.fetch_sub(1, SeqCst);
    }
}

#[derive(Default)]
struct Frame {
    address: usize,
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
}

impl Frame {
    /// The function at an address, after those that were inlined there.
    fn all_at(address: usize) -> Vec<Self> {
        let mut frames = Vec::new();
        resolve(address, |symbol| {
            frames.push(Self {
                address,
                function: symbol.name().map(|name| format!("{name:#}")),
                file: symbol.filename().map(|path| path.to_string_lossy().into()),
                line: symbol.lineno(),
            });
        });
        if frames.is_empty() {
            frames.push(Self { address, ..Self::default() });
        }
        frames
    }

    fn is_named(&self, prefixes: &[&str]) -> bool {
        let name = self.function.as_deref().unwrap_or_default().trim_start_matches('<');
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    fn is_ours(&self) -> bool {
        // With line tables alone, a name lacks its crate. The outermost of our frames is in the public one.
        let package = self.file.as_deref().and_then(|file| file.rsplit_once("/src/")?.0.rsplit('/').next());
        self.is_named(&["ghostnic::", "ghostnic_"])
            || matches!(package, Some("ghostnic" | concat!("ghostnic-", env!("CARGO_PKG_VERSION"))))
    }

    /// Rust's library, or an inline function of rdma-core's headers.
    fn is_glue(&self) -> bool {
        let is_shipped = |file: &str| {
            ["/rustc/", "/include/infiniband/", "/include/rdma/"].iter().any(|part| file.contains(part))
        };
        self.is_named(&["core::", "std::", "alloc::"])
            || self.file.as_deref().map_or_else(|| self.is_named(&["ibv_", "__ibv_"]), is_shipped)
    }

    /// A Rust function whose name lacks its crate, so that only the frames above it tell whether it is ours.
    fn is_bare(&self) -> bool {
        let path = self.function.as_deref().and_then(|name| name.split('<').next());
        self.file.as_deref().is_some_and(|file| file.ends_with(".rs"))
            && path.is_some_and(|path| !path.contains("::"))
    }

    fn is_main(&self) -> bool {
        self.function.as_deref().is_some_and(|name| name == "main" || name.ends_with("::main"))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last_part = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // A return address is the first byte after its call.
        let place = match (&self.file, self.line, code::object_at(self.address - 1)) {
            (Some(file), Some(line), _) => format!("{}:{line}", last_part(file.as_ref())),
            (.., Some((object, offset))) => format!("{}+{offset:#x}", last_part(&object)),
            _ => format!("{:#x}", self.address),
        };
        match &self.function {
            Some(function) => write!(f, "{function} ({place})"),
            None => f.write_str(&place),
        }
    }
}

impl fmt::Display for Site {
    /// For example `post (app.c:12) < main (app.c:80)`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let _cancellation = Postponed::begin();
        // Below the program's frames are libc's, whose debug information can take long to read.
        let above_libc = self.0.iter().copied().take_while(|&address| !is_in_libc(address));
        let (mut shown, mut has_seen_ours) = (Vec::new(), false);
        for frame in above_libc.flat_map(Frame::all_at).filter(|frame| !frame.is_glue()) {
            if frame.is_ours() {
                has_seen_ours = true;
                shown.clear();
                continue;
            }
            shown.push(frame.to_string());
            if frame.is_main() || has_seen_ours && shown.len() >= FRAMES_SHOWN && !frame.is_bare() {
                break;
            }
        }
        if has_seen_ours {
            shown.truncate(FRAMES_SHOWN);
        }
        if shown.is_empty() {
            f.write_str("a place within ghostnic")
        } else {
            f.write_str(&shown.join(" < "))
        }
    }
}

fn is_in_libc(address: usize) -> bool {
    code::object_at(address).is_some_and(|(object, _)| object.ends_with("libc.so.6"))
}
