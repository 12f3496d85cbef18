//! The client of PMI-1, by which a launcher tells its processes of each other.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use crate::{Error, Result};

const LONGEST_LINE: u64 = 4096;

pub(crate) struct Launcher {
    socket: File,
    replies: RefCell<BufReader<File>>,
    store: String,
    pub rank: usize,
    pub size: usize,
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

fn required<'a>(line: &'a str, key: &str) -> Result<&'a str> {
    Ok(field(line, key).ok_or_else(|| format!("the launcher's reply {line:?} has no {key}"))?)
}

fn parse<T: std::str::FromStr>(name: &str, text: &str) -> Result<T> {
    Ok(text.trim().parse().map_err(|_| format!("{name} is {text:?}, which is not a number"))?)
}

fn variable<T: std::str::FromStr>(name: &str) -> Result<T> {
    parse(name, &std::env::var(name).map_err(|_| format!("the launcher did not set {name}"))?)
}

fn lost(error: impl std::fmt::Display) -> Error {
    format!("cannot talk to the launcher: {error}").into()
}

fn inherited_socket() -> Result<OwnedFd> {
    let number: RawFd = variable("PMI_FD")?;
    // SAFETY: asking for a descriptor's flags is harmless whatever the number.
    if unsafe { libc::fcntl(number, libc::F_GETFD) } < 0 {
        return Err(lost(format_args!("PMI_FD is {number}, which is not an open descriptor")));
    }
    // SAFETY: it is open, and the launcher left it for us.
    let socket = unsafe { BorrowedFd::borrow_raw(number) };
    fcntl_setfd(socket, FdFlags::CLOEXEC).and_then(|()| fcntl_dupfd_cloexec(socket, 3)).map_err(lost)
}

impl Launcher {
    /// Greets the launcher, if there is one.
    pub fn find() -> Result<Option<Self>> {
        static IS_TAKEN: AtomicBool = AtomicBool::new(false);
        let (is_inherited, port) = (std::env::var_os("PMI_FD").is_some(), std::env::var("PMI_PORT").ok());
        if !is_inherited && port.is_none() {
            return Ok(None);
        }
        if IS_TAKEN.swap(true, Ordering::Relaxed) {
            return Err("a process joins its launcher's job only once".into());
        }
        let mut launcher = match port.filter(|_| !is_inherited) {
            None => Self {
                rank: variable("PMI_RANK")?,
                size: variable("PMI_SIZE")?,
                ..Self::on(inherited_socket()?)?
            },
            Some(port) => Self::call(&port)?,
        };
        if launcher.rank >= launcher.size {
            return Err(format!("the launcher gave rank {} of {}", launcher.rank, launcher.size).into());
        }
        launcher.ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        launcher.ask("cmd=get_maxes", "maxes")?;
        launcher.store = required(&launcher.ask("cmd=get_my_kvsname", "my_kvsname")?, "kvsname")?.into();
        Ok(Some(launcher))
    }

    pub(crate) fn on(socket: OwnedFd) -> Result<Self> {
        let socket = File::from(socket);
        let replies = RefCell::new(BufReader::new(socket.try_clone().map_err(lost)?));
        Ok(Self { socket, replies, store: String::new(), rank: 0, size: 0 })
    }

    fn call(address: &str) -> Result<Self> {
        let launcher = Self::on(TcpStream::connect(address).map_err(lost)?.into())?;
        launcher.ask(&format!("cmd=initack pmiid={}", variable::<u64>("PMI_ID")?), "initack")?;
        let facts = [launcher.hear("set")?, launcher.hear("set")?, launcher.hear("set")?].concat();
        let number = |key| parse(key, required(&facts, key)?);
        Ok(Self { rank: number("rank")?, size: number("size")?, ..launcher })
    }

    fn say(&self, request: &str) -> Result<()> {
        (&self.socket).write_all(format!("{request}\n").as_bytes()).map_err(lost)
    }

    fn hear(&self, command: &str) -> Result<String> {
        let mut line = String::new();
        if self.replies.borrow_mut().by_ref().take(LONGEST_LINE).read_line(&mut line).map_err(lost)? == 0 {
            return Err(lost("it has gone"));
        }
        if field(&line, "cmd") != Some(command) || field(&line, "rc").is_some_and(|code| code != "0") {
            return Err(format!("the launcher said {:?} in place of {command}", line.trim_end()).into());
        }
        Ok(line)
    }

    fn ask(&self, request: &str, reply: &str) -> Result<String> {
        self.say(request).and_then(|()| self.hear(reply))
    }

    /// Gives every process what each has given, by rank.
    pub fn exchange(&self, ours: &str) -> Result<Vec<String>> {
        let Self { store, rank, size, .. } = self;
        self.ask(
            &format!("cmd=put kvsname={store} key=converse-{rank} value={}", hex::encode(ours)),
            "put_result",
        )?;
        self.ask("cmd=barrier_in", "barrier_out")?;
        let fetch = |rank| {
            let reply = self.ask(&format!("cmd=get kvsname={store} key=converse-{rank}"), "get_result")?;
            String::from_utf8(hex::decode(required(&reply, "value")?).map_err(lost)?).map_err(lost)
        };
        (0..*size).map(fetch).collect()
    }

    /// The descriptor turns readable when all have done so.
    pub fn begin_leaving(&self) -> Result<()> {
        self.say("cmd=barrier_in")
    }

    pub fn leave(&self) -> Result<()> {
        self.hear("barrier_out")?;
        self.ask("cmd=finalize", "finalize_ack").map(drop)
    }

    pub fn abort(&self, status: i32) {
        // A launcher that cannot be told has ended the job already.
        let _ = self.say(&format!("cmd=abort exitcode={status}"));
    }
}

impl AsFd for Launcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
