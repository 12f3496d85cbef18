//! Where the man pages are silent, one program must print the same on ghostnic as on Linux.

use crate::common::finish;
use crate::common::network::Network;

/// Where Soft-RoCE is laxer or vaguer than the standard and cards, we follow those.
const DEPARTURES: [(&str, &str); 13] = [
    ("a Q_Key on a reliable pair", "Invalid argument"),
    ("a peer number of 25 bits", "Invalid argument"),
    ("write with a bad lkey", "local protection error"),
    ("write from past the region", "local protection error"),
    ("atomic off alignment", "remote invalid request error"),
    ("atomic of 4 bytes", "local length error"),
    ("more SGEs than asked for", "Cannot allocate memory"),
    ("too much inline data", "Cannot allocate memory"),
    ("send longer than the receive", "remote invalid request error"),
    ("receive shorter than the send", "local length error"),
    ("receive with a bad lkey", "local protection error"),
    ("unreliable read", "Invalid argument"),
    // The one with a controlled Q_Key, which stands for the sender's own.
    ("first of those three to arrive", "opcode 128, 42 bytes, flags 0x1"),
];

pub fn agree_with_linux(network: &Network) {
    let (sandbox, [_, linux]) = (&network.sandbox, network.hosts());
    let program = sandbox.compile("verbs/corners.c", &["-libverbs"]);
    let theirs = finish(&mut linux.run(&format!("{} {}", program.display(), linux.gid_index))).success();
    let amended = |line: &str| {
        let (corner, answer) = line.split_once(": ").unwrap();
        let departure = DEPARTURES.iter().find(|(name, _)| *name == corner);
        format!("{corner}: {}", departure.map_or(answer, |(_, ours)| ours))
    };
    let expected: Vec<_> = theirs.lines().map(amended).collect();
    assert!(expected.len() > 80, "{theirs}");
    for link in ["local", "roce"] {
        let ours =
            finish(sandbox.ghostnic(&["run", "--isolated", "--link", link, "--"]).arg(&program)).success();
        let differing: Vec<_> = ours.lines().zip(&expected).filter(|(ours, theirs)| ours != theirs).collect();
        assert_eq!((ours.lines().count(), differing), (expected.len(), Vec::new()), "on {link}");
    }
}
