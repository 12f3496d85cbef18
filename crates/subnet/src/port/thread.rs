//! A management port's thread. Each message from another member comes on a connection of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ghostnic_host::socket::{Received, Socket};
use ghostnic_host::thread::{self, JoinHandle, Watcher};

use super::exchange::envelope;
use super::{LONGEST_MESSAGE, Shared};

/// How soon accepting is tried again after it failed for lack of descriptors or memory.
const RETRY: Duration = Duration::from_millis(10);

pub(super) fn start(shared: Arc<Shared>) -> io::Result<JoinHandle> {
    let watcher = Watcher::new()?;
    // Whatever wakes the thread, it looks at everything, so tokens do not matter.
    watcher.watch(&shared.bell, 0)?;
    watcher.watch(&shared.subnet.member.listener, 0)?;
    thread::spawn(c"ghostnic-mad", move || run(&shared, &watcher))
}

/// Returns when the port closes, or when the program has closed our descriptors.
fn run(shared: &Shared, watcher: &Watcher) {
    let mut letter = vec![0; envelope::BYTES + LONGEST_MESSAGE];
    // Returns whether the caller has yet to say anything.
    let mut is_silent = |socket: &Socket| match socket.receive(&mut letter) {
        Ok(Received::Nothing) => true,
        Ok(Received::Message(length, _)) => {
            shared.exchange().open_letter(shared, &letter[..length]);
            false
        }
        _ => false,
    };
    let mut callers: Vec<Socket> = Vec::new();
    while !shared.closing.load(Ordering::SeqCst) {
        let retry = loop {
            let accepted = shared.subnet.member.listener.accept();
            // An earlier caller comes first, so that one sender's messages stay in order.
            callers.retain(&mut is_silent);
            match accepted {
                Ok(Some(socket)) if is_silent(&socket) && watcher.watch(&socket, 0).is_ok() => {
                    callers.push(socket)
                }
                Ok(Some(_)) => {}
                Ok(None) => break None,
                Err(_) => break Some(RETRY),
            }
        };
        let timeout = shared.exchange().attend(shared).into_iter().chain(retry).min();
        if watcher.wait(timeout, drop).is_err() {
            return;
        }
    }
}
