//! The list of mappings in /proc, and the replies of a PMI launcher.

use std::fs::File;
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use ghostnic_fuzz::Input;
use ghostnic_host::address_space::maps::{Backing, Mapping, Mappings};

use crate::pmi::Launcher;
use crate::{file_with, sentences};

const MAPPING: [&str; 6] = [
    "0-|1000-|ffffffffff600000-",
    "1000 |2000 |ffffffffff601000 ",
    "rw-p 0 |r-xs 1000 ",
    "00:00 0 |103:02 7 ",
    "|[heap]|[stack]|[anon:a b]|/memfd:ghostnic-arena (deleted)",
    "\n",
];
const REPLY: [&str; 4] =
    ["cmd=get_result |cmd=barrier_out ", "|rc=0 |rc=-1 ", "value=|value=6f6b|value=ff|value=6", "\n|\r\n"];

/// The mappings above an address, up to the first bad line.
fn mappings(text: &[u8], address: usize) -> Vec<Mapping> {
    let file = File::open(file_with(text)).unwrap();
    Mappings::starting_at(file.as_fd(), address).map_while(Result::ok).collect()
}

/// A walk through any text only goes upwards.
pub fn any_maps(mut input: Input) {
    let address = input.below(256);
    let found = mappings(sentences(input, &MAPPING).as_bytes(), address);
    assert!([address].into_iter().chain(found.iter().map(|mapping| mapping.end)).is_sorted_by(|a, b| a < b));
}

/// A file's name may be long and hold anything, but it hides no line and never passes for anonymous memory.
pub fn true_maps(mut input: Input) {
    let (mut text, mut expected, mut end) = (Vec::new(), Vec::new(), 0);
    for _ in 0..input.below(20) {
        let start = end + input.below(256) * 4096;
        end = start + (1 + input.below(256)) * 4096;
        let (offset, inode) = (input.mostly(0_u64), 1 + input.below(256) as u64);
        let (rights, shared) = input.one_of(&[("rw-p", false), ("r--s", true)]);
        write!(text, "{start:08x}-{end:08x} {rights} {offset:08x} 08:01 {inode}   /").unwrap();
        text.extend(input.bytes(24).iter().filter(|&&byte| byte != b'\n'));
        text.extend(b"x".repeat(if input.any() { input.below(5000) } else { 0 }));
        text.push(b'\n');
        expected.push((start, end, shared, offset, inode));
    }
    let found = mappings(&text, 0);
    assert!(found.iter().all(|mapping| !matches!(mapping.backing, Backing::Anonymous | Backing::MainStack)));
    assert!(found.iter().map(|it| (it.start, it.end, it.shared, it.offset, it.file.1)).eq(expected));
}

/// Any replies end in an error, or in one value for each rank that the launcher really sent.
pub fn launcher(mut input: Input) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let mut launcher = Launcher::on(ours.into()).unwrap();
    launcher.size = 1 + input.below(3);
    let start: &[u8] = if input.any() { b"cmd=put_result rc=0\ncmd=barrier_out\n" } else { b"" };
    let replies = [start, sentences(input, &REPLY).as_bytes()].concat();
    theirs.write_all(&replies).unwrap();
    theirs.shutdown(Shutdown::Write).unwrap();
    let Ok(values) = launcher.exchange("ours") else { return };
    let replies = String::from_utf8_lossy(&replies).to_ascii_lowercase();
    assert_eq!(values.len(), launcher.size);
    for (value, reply) in values.iter().zip(replies.lines().skip(2)) {
        assert!(reply.contains("cmd=get_result") && reply.contains(&format!("value={}", hex::encode(value))));
    }
}
