//! Reads the text files of /proc without allocating.

use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Result, pread, retry_on_intr};

pub fn open(path: &CStr) -> Result<OwnedFd> {
    rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
}

/// The lines of a file from its start. The kernel keeps one position a file, so readers must not interleave.
pub struct Lines<'a> {
    file: BorrowedFd<'a>,
    position: u64,
    buffer: [u8; 2048],
    unread: Range<usize>,
    in_long_line: bool,
}

impl<'a> Lines<'a> {
    pub fn new(file: BorrowedFd<'a>) -> Self {
        Self { file, position: 0, buffer: [0; _], unread: 0..0, in_long_line: false }
    }

    /// The next line, cut short if it is longer than the buffer.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>> {
        loop {
            let Range { start, end } = self.unread;
            if let Some(length) = self.buffer[start..end].iter().position(|&byte| byte == b'\n') {
                self.unread.start += length + 1;
                if !std::mem::take(&mut self.in_long_line) {
                    return Ok(Some(&self.buffer[start..start + length]));
                }
            } else if self.unread.len() == self.buffer.len() {
                self.unread = 0..0;
                if !std::mem::replace(&mut self.in_long_line, true) {
                    return Ok(Some(&self.buffer));
                }
            } else if !self.refill()? {
                return Ok(None);
            }
        }
    }

    fn refill(&mut self) -> Result<bool> {
        let kept = self.unread.len();
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..kept;
        let read = retry_on_intr(|| pread(self.file, &mut self.buffer[kept..], self.position))?;
        self.position += read as u64;
        self.unread.end += read;
        Ok(read > 0)
    }
}

pub fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}

pub fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_long_line_is_cut_and_its_neighbours_are_whole() {
        let mut file = tempfile::tempfile().unwrap();
        write!(file, "first\n{}\nlast\n", "x".repeat(5000)).unwrap();
        let mut lines = Lines::new(file.as_fd());
        assert_eq!(lines.next_line().unwrap().unwrap(), b"first");
        assert_eq!(lines.next_line().unwrap().unwrap(), [b'x'; 2048]);
        assert_eq!(lines.next_line().unwrap().unwrap(), b"last");
        assert_eq!(lines.next_line().unwrap(), None);
    }
}
