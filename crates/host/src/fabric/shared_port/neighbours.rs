//! What the members that share a port tell each other, over their sockets in the fabric.
//!
//! Every two of them keep a line open, whose end tells of a death. A letter or a request for the vault has a
//! connection to itself.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;

use super::SharedPort;
use crate::fabric::{Member, MemberId};
use crate::scarcity::is_shortage;
use crate::socket::{Received, Socket};
use crate::thread::Watcher;

/// The first byte of a message. This one is followed by the caller's id.
const HELLO: u8 = b'H';
const VAULT: u8 = b'V';
const LETTER: u8 = b'L';
const LONGEST_MESSAGE: usize = 512;

/// What another member has done.
pub enum News<'a> {
    Letter(&'a [u8]),
    Gone(MemberId),
}

pub(super) struct Lines {
    /// By their tokens, with who is at the other end of those that last.
    open: HashMap<u64, (Socket, Option<MemberId>)>,
    last_token: u64,
}

fn call(us: &Member, other: MemberId, kind: u8, body: &[u8]) -> io::Result<Socket> {
    let line = us.connect(other)?;
    line.send(&[&[kind], body].concat(), &[])?;
    Ok(line)
}

/// Unless we are short of something, a member that cannot be called has just died.
fn unless_dead(called: io::Result<Socket>) -> io::Result<Option<Socket>> {
    called.map(Some).or_else(|error| if is_shortage(&error) { Err(error) } else { Ok(None) })
}

pub(super) fn ask_for_vault(us: &Member, other: MemberId) -> io::Result<Option<Socket>> {
    unless_dead(call(us, other, VAULT, &[]))
}

impl Lines {
    pub fn open(us: &Member, watcher: &Watcher, others: &[(usize, MemberId)]) -> io::Result<Self> {
        watcher.watch(&us.listener, SharedPort::FIRST_TOKEN)?;
        let mut lines = Self { open: HashMap::new(), last_token: SharedPort::FIRST_TOKEN };
        for &(_, other) in others {
            if let Some(line) = unless_dead(call(us, other, HELLO, &us.id.0.to_ne_bytes()))? {
                lines.add(watcher, line, Some(other));
            }
        }
        Ok(lines)
    }

    fn add(&mut self, watcher: &Watcher, line: Socket, other: Option<MemberId>) {
        self.last_token += 1;
        // If it cannot be watched it stays open even so, since a hang-up would say that we have died.
        let _ = watcher.watch(&line, self.last_token);
        self.open.insert(self.last_token, (line, other));
    }
}

impl SharedPort {
    /// The watcher's tokens from here on are for [`SharedPort::attend`].
    pub const FIRST_TOKEN: u64 = 1 << 48;

    /// Never waits. A stopped member finds the letter when it continues.
    pub fn send_letter(&self, us: &Member, to: MemberId, letter: &[u8]) -> io::Result<()> {
        call(us, to, LETTER, letter).map(drop)
    }

    /// The other members that are alive.
    pub fn neighbours(&self, us: &Member) -> io::Result<impl Iterator<Item = MemberId>> {
        Ok(self.site.living(us)?.into_iter().map(|(_, member)| member))
    }

    /// Deals with a token that the watcher has reported. Returns whether callers are left waiting, for want of
    /// descriptors or memory.
    pub fn attend(&self, us: &Member, watcher: &Watcher, token: u64, mut hear: impl FnMut(News<'_>)) -> bool {
        let lines = &mut *self.lines.lock();
        if let Some((line, other)) = lines.open.get_mut(&token)
            && !self.listen(line, other, &mut hear)
        {
            lines.open.remove(&token);
        }
        loop {
            let line = match us.listener.accept() {
                Ok(Some(line)) => line,
                other => return other.is_err(),
            };
            let mut other = None;
            if self.listen(&line, &mut other, &mut hear) {
                lines.add(watcher, line, other);
            }
        }
    }

    /// Reads all that a line has, and returns whether it is to stay open.
    fn listen(&self, line: &Socket, other: &mut Option<MemberId>, hear: &mut impl FnMut(News<'_>)) -> bool {
        let mut room = [0; LONGEST_MESSAGE];
        loop {
            let message = match line.receive(&mut room) {
                Ok(Received::Nothing) => return true,
                Ok(Received::Message(length, _)) => &room[..length],
                _ => &[],
            };
            match message {
                [HELLO, id @ ..] => *other = id.try_into().ok().map(|id| MemberId(u64::from_ne_bytes(id))),
                [VAULT] if line.send(&[VAULT], &self.vault.0.each_ref().map(AsFd::as_fd)).is_ok() => {}
                [LETTER, letter @ ..] => {
                    hear(News::Letter(letter));
                    return false;
                }
                _ => {
                    other.iter().for_each(|&other| hear(News::Gone(other)));
                    return false;
                }
            }
        }
    }
}
