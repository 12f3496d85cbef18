//! The records in a channel's ring of answers.
//!
//! That a request was consumed with no answer is its acknowledgement, so only refusals and fetched data are answered.

use ghostnic_host::ring::{Corrupt, Header};
use ghostnic_verbs::{KeyFault, Refusal, State};

use super::packet::{pack, unpack};

/// What a responder says about a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The payload is the part at `offset` of what a read or atomic fetched.
    Data {
        offset: u32,
    },
    Refused(Refusal),
    /// The reference could not be followed, so the message must come through the ring.
    Resend,
}

impl Answer {
    /// The header that answers the request at `position`.
    pub fn emit(self, position: u32) -> Header {
        use Refusal::*;
        let (code, detail) = match self {
            Self::Data { offset } => (0, offset),
            Self::Resend => (1, 0),
            Self::Refused(NoSuchQueuePair) => (2, 0),
            Self::Refused(NotReady(state)) => (3, state as u32),
            Self::Refused(OtherPeer) => (4, 0),
            Self::Refused(OtherTransport) => (5, 0),
            Self::Refused(Sequence { expected }) => (6, expected),
            Self::Refused(WrongQKey) => (7, 0),
            Self::Refused(NoReceive { timer }) => (8, timer.into()),
            Self::Refused(ReceiveTooShort { capacity }) => (9, capacity),
            Self::Refused(ReceiveKey(fault)) => (10, fault as u32),
            Self::Refused(Key(fault)) => (11, fault as u32),
            Self::Refused(NotEnabled) => (12, 0),
            Self::Refused(NoReadResources) => (13, 0),
            Self::Refused(Misaligned) => (14, 0),
            Self::Refused(OtherMtu) => (15, 0),
            Self::Refused(WrongPKey) => (16, 0),
            Self::Refused(NoSuchSharedQueue) => (17, 0),
            Self::Refused(CannotInvalidate) => (18, 0),
            Self::Refused(PortDown) => (19, 0),
            Self::Refused(Malformed) => (20, 0),
        };
        [pack(code, detail), position.into(), 0, 0, 0]
    }

    pub fn parse(header: Header) -> Result<(Self, u32), Corrupt> {
        use Refusal::*;
        let (code, detail) = unpack(header[0]);
        let fault = KeyFault::ALL.get(detail as usize).copied().ok_or(Corrupt);
        let answer = match code {
            0 => Self::Data { offset: detail },
            1 => Self::Resend,
            2 => Self::Refused(NoSuchQueuePair),
            3 => Self::Refused(NotReady(State::from_code(detail).ok_or(Corrupt)?)),
            4 => Self::Refused(OtherPeer),
            5 => Self::Refused(OtherTransport),
            6 => Self::Refused(Sequence { expected: detail }),
            7 => Self::Refused(WrongQKey),
            8 => Self::Refused(NoReceive { timer: detail as u8 }),
            9 => Self::Refused(ReceiveTooShort { capacity: detail }),
            10 => Self::Refused(ReceiveKey(fault?)),
            11 => Self::Refused(Key(fault?)),
            12 => Self::Refused(NotEnabled),
            13 => Self::Refused(NoReadResources),
            14 => Self::Refused(Misaligned),
            15 => Self::Refused(OtherMtu),
            16 => Self::Refused(WrongPKey),
            17 => Self::Refused(NoSuchSharedQueue),
            18 => Self::Refused(CannotInvalidate),
            19 => Self::Refused(PortDown),
            20 => Self::Refused(Malformed),
            _ => return Err(Corrupt),
        };
        Ok((answer, header[1] as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_answer_has_one_code() {
        for code in 0..21 {
            let (answer, position) = Answer::parse([pack(code, 3), 77, 0, 0, 0]).unwrap();
            assert_eq!(answer.emit(position)[0] as u32, code);
            assert_eq!(Answer::parse(answer.emit(position)), Ok((answer, 77)));
        }
        assert_eq!(Answer::parse([21, 0, 0, 0, 0]), Err(Corrupt));
        assert_eq!(Answer::parse([pack(11, 5), 0, 0, 0, 0]), Err(Corrupt));
    }
}
