//! The two ends of an rsocket stream, with any sizes of queues and buffers, on any link.

#![no_main]

use std::net::{Ipv4Addr, Shutdown};
use std::sync::Arc;

use ghostnic_cm::Manager;
use ghostnic_engine::Settings;
use ghostnic_engine::scratch::Scratch;
use ghostnic_fuzz::Input;
use ghostnic_host::foreign::Span;
use ghostnic_rsocket::{Family, Kind, ReceiveMode, Service, Setting, Socket};

const SIZES: [Setting; 5] =
    [Setting::SendBuffer, Setting::ReceiveBuffer, Setting::SendQueue, Setting::ReceiveQueue, Setting::Inline];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut input, scratch) = (Input::new(bytes), Scratch::new().unwrap());
    let link = input.one_of(&["local", "roce", "iwarp"]).parse().unwrap();
    let device = ghostnic_engine::open(&Settings { fabric: scratch.fabric(), link, ..Settings::default() });
    let manager = Manager::new(&device.unwrap()).unwrap();
    let [a, b] = connect(&mut input, &Arc::new(Service::start(&manager).unwrap()));
    let mut ways = [Way::new(&a, &b), Way::new(&b, &a)];
    while input.has_more() {
        let (way, longest) = (&mut ways[input.below(2)], input.one_of(&[4, 256, 100_000]));
        let length = 1 + input.below(longest);
        match input.below(32) {
            0..16 => (0..=input.below(32) * usize::from(length < 256)).for_each(|_| _ = way.send(length)),
            16..28 => way.receive(length, input.below(4) == 3),
            28..31 => way.prove_alive(),
            _ => way.end(),
        }
    }
    ways.iter_mut().for_each(Way::end);
    for way in &mut ways {
        while !way.has_seen_the_end {
            way.receive(100_000, false);
        }
    }
});

fn connect(input: &mut Input, service: &Arc<Service>) -> [Socket; 2] {
    let [listener, client] = [(); 2].map(|()| {
        let socket = Socket::new(service.clone(), Family::V4, Kind::Stream);
        for setting in SIZES {
            let most = if SIZES[..2].contains(&setting) { 1 << 16 } else { 256 };
            socket.set_option(setting, input.below(most) as i32).unwrap();
        }
        socket
    });
    listener.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    listener.listen().unwrap();
    let connected = uninterrupted(|| client.connect(listener.local_address().unwrap(), true));
    assert!(matches!(connected, Ok(()) | Err(libc::EISCONN)));
    [client, uninterrupted(|| listener.accept(true)).unwrap()]
}

/// The fuzzer's timer interrupts a call that waits.
fn uninterrupted<T>(call: impl Fn() -> ghostnic_rsocket::Result<T>) -> Result<T, i32> {
    let mut outcomes = std::iter::repeat_with(|| call().map_err(|error| error.errno()));
    outcomes.find(|outcome| !matches!(outcome, Err(libc::EINTR))).unwrap()
}

/// One direction of the stream, whose every byte follows from its position.
struct Way<'a> {
    from: &'a Socket,
    to: &'a Socket,
    sent: usize,
    received: usize,
    is_ended: bool,
    has_seen_the_end: bool,
}

fn content(start: usize, length: usize) -> Vec<u8> {
    let period: [u8; 251] = std::array::from_fn(|index| ((start + index) % 251) as u8);
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}

impl<'a> Way<'a> {
    fn new(from: &'a Socket, to: &'a Socket) -> Self {
        Self { from, to, sent: 0, received: 0, is_ended: false, has_seen_the_end: false }
    }

    /// Whether the socket took anything.
    fn send(&mut self, length: usize) -> bool {
        let outcome = Span::reading(&content(self.sent, length), |data| self.from.send(&[data], None, false));
        match outcome {
            Ok(count) => assert!(!self.is_ended && (1..=length).contains(&count)),
            Err(error) if self.is_ended => assert_eq!(error.errno(), libc::EPIPE),
            Err(error) => assert_eq!(error.errno(), libc::EAGAIN),
        }
        self.sent += outcome.unwrap_or(0);
        outcome.is_ok()
    }

    fn receive(&mut self, length: usize, peek: bool) {
        let (mut room, mode) = (vec![0; length], ReceiveMode { wait: false, peek, fill: false });
        match Span::writing(&mut room, |room| self.to.receive(&[room], mode)).map(|got| got.length) {
            Ok(0) => {
                assert!(self.is_ended && self.received == self.sent, "the stream ended early");
                self.has_seen_the_end = true;
            }
            Ok(count) => {
                assert!(self.received + count <= self.sent && room[..count] == content(self.received, count));
                self.received += if peek { 0 } else { count };
            }
            Err(error) => assert!(error.errno() == libc::EAGAIN && !self.has_seen_the_end, "{error}"),
        }
    }

    /// A reader makes room for the writer. If not, this runs into the fuzzer's time limit.
    fn prove_alive(&mut self) {
        while !self.is_ended && !self.send(1) {
            self.receive(100_000, false);
        }
    }

    fn end(&mut self) {
        if !std::mem::replace(&mut self.is_ended, true) {
            self.from.shut_down(Shutdown::Write).unwrap();
        }
    }
}
