//! Carries a responder's reason for a refusal to the requester, through their fabric and so on any link.
//!
//! A process that explains makes the directory. Until then, no responder leaves a note.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use ghostnic_host::cancellation::Postponed;
use ghostnic_host::fabric::{Curiosity, Fabric};
use ghostnic_verbs::Status;

/// A prime, so that the first queue pairs of different processes have different files.
const FILES: u32 = 1021;
const LONGEST: u64 = 1024;

/// What a note is about, in terms that both ends know.
#[derive(Clone, Copy)]
pub enum Heading {
    /// The requester is 0 if the responder is not connected yet.
    Pair { responder: u32, requester: u32, status: Status },
    /// By TCP ports.
    Stream { responder: u16, requester: u16 },
}

impl Heading {
    fn line(self) -> String {
        match self {
            Self::Pair { responder, requester, status } => {
                format!("qp {responder} {requester} {}\n", status as u32)
            }
            Self::Stream { responder, requester } => format!("tcp {responder} {requester}\n"),
        }
    }

    fn number(self) -> u32 {
        match self {
            Self::Pair { responder, .. } => responder,
            Self::Stream { responder, requester } => u32::from(responder) << 16 | u32::from(requester),
        }
    }
}

pub struct Notes {
    directory: PathBuf,
    curiosity: Curiosity,
}

impl Notes {
    pub fn in_fabric(fabric: &Fabric) -> Self {
        Self { directory: fabric.path.join("notes"), curiosity: Curiosity::of(fabric) }
    }

    /// Asks every member of the fabric to leave notes from now on.
    pub fn ask(&self) -> io::Result<()> {
        fs::create_dir_all(&self.directory).map(|()| self.curiosity.arouse())
    }

    pub fn are_wanted(&self) -> bool {
        self.curiosity.is_aroused()
    }

    fn path(&self, number: u32) -> PathBuf {
        self.directory.join((number % FILES).to_string())
    }

    pub fn leave(&self, heading: Heading, text: &str) {
        let _cancellation = Postponed::begin();
        // Without a note, the requester still says what its link has told it.
        let _ = fs::write(self.path(heading.number()), heading.line() + text);
    }

    pub fn withdraw(&self, responder: u32) {
        // There may be none.
        let _ = fs::remove_file(self.path(responder));
    }

    pub fn read(&self, heading: Heading) -> Option<String> {
        let _cancellation = Postponed::begin();
        let mut note = String::new();
        File::open(self.path(heading.number())).ok()?.take(LONGEST).read_to_string(&mut note).ok()?;
        let text = note.strip_prefix(&heading.line()).filter(|text| !text.is_empty())?;
        Some(text.replace(char::is_control, " "))
    }
}
