//! Descriptors, valid and not, between two VIs at any reliability level and on any link, through the C calls.

#![no_main]

mod side;
mod vipl;

use ghostnic_engine::scratch::Scratch;
use ghostnic_fuzz::Input;

use crate::side::{MOST_POSTS, PATIENCE_MS, Side};
use crate::vipl::*;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut input, scratch) = (Input::new(bytes), Scratch::new().unwrap());
    // SAFETY: the last input's NICs are closed, so no other thread reads the environment.
    unsafe {
        std::env::set_var("GHOSTNIC_FABRIC", scratch.fabric().directory());
        std::env::set_var("GHOSTNIC_LINK", input.one_of(&["local", "roce", "iwarp"]));
    }
    let level = 1 << input.below(3);
    let (mut a, mut b) = (&mut Side::open(level), &mut Side::open(level));
    connect(a, b);
    for _ in 0..MOST_POSTS {
        match input.below(32) {
            _ if !input.has_more() => break,
            0..10 => b.post_receive(&mut input),
            10..22 => a.post_send(&mut input, b),
            22..25 => a.await_sends(),
            25..28 => _ = b.take_receives(&mut a.messages),
            28..31 => std::mem::swap(&mut a, &mut b),
            _ => {
                disconnect(a, b);
                connect(a, b);
            }
        }
    }
    a.await_sends();
    disconnect(a, b);
});

fn connect(client: &Side, server: &Side) {
    let (mut address, nic, vi) = (Address::default(), server.nic, server.vi);
    VipNSInit(nic, 0);
    // SAFETY: the name ends.
    assert_eq!(unsafe { VipNSGetHostByName(nic, c"localhost".as_ptr(), &mut address, 0) }, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut remote, mut theirs, mut request) = Default::default();
            assert_eq!(VipConnectWait(nic, &address, PATIENCE_MS, &mut remote, &mut theirs, &mut request), 0);
            assert_eq!(VipConnectAccept(request, vi), 0);
        });
        let request =
            || VipConnectRequest(client.vi, &address, &address, PATIENCE_MS, &mut Default::default());
        assert_eq!(std::iter::repeat_with(request).find(|&outcome| outcome != NO_MATCH), Some(0));
    });
}

/// Every descriptor comes back.
fn disconnect(a: &mut Side, b: &mut Side) {
    assert_eq!([VipDisconnect(a.vi), VipDisconnect(b.vi)], [0, 0]);
    a.await_sends();
    b.await_sends();
    assert!(a.take_receives(&mut b.messages) && b.take_receives(&mut a.messages));
    a.messages.clear();
    b.messages.clear();
}
