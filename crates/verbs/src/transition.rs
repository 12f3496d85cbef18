//! The state table: which moves a queue pair has, and the attributes that each needs and allows.

use crate::{AttributeMask as M, Error, Result, State, Transport};

/// The required and the optional attributes of a move, if it exists.
fn masks(transport: Transport, from: State, to: State) -> Option<(M, M)> {
    use State::*;
    let by_transport = |datagram: M, connected: M, only_reliable: M| match transport {
        Transport::Datagram => datagram,
        Transport::Unreliable => connected,
        Transport::Reliable => connected | only_reliable,
    };
    let none = M::empty();
    let at_init = M::PKEY_INDEX | M::PORT | by_transport(M::QKEY, M::ACCESS_FLAGS, none);
    let when_ready = M::CUR_STATE
        | by_transport(M::QKEY, M::ACCESS_FLAGS | M::ALT_PATH | M::PATH_MIG_STATE, M::MIN_RNR_TIMER);
    Some(match (from, to) {
        (Reset, Init) => (at_init, none),
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Init, Init) => (none, at_init),
        (Init, ReadyToReceive) => (
            by_transport(
                none,
                M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN,
                M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
            ),
            M::PKEY_INDEX | by_transport(M::QKEY, M::ACCESS_FLAGS | M::ALT_PATH, none),
        ),
        (ReadyToReceive, ReadyToSend) => (
            M::SQ_PSN
                | by_transport(none, none, M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC),
            when_ready,
        ),
        (ReadyToSend, ReadyToSend) => (none, when_ready),
        (ReadyToSend, SendQueueDrained) => (none, M::EN_SQD_ASYNC_NOTIFY),
        (SendQueueError, ReadyToSend) => (none, M::CUR_STATE | by_transport(M::QKEY, M::ACCESS_FLAGS, none)),
        _ => return None,
    })
}

pub(crate) fn check(transport: Transport, from: State, to: State, mask: M) -> Result<()> {
    let (required, optional) = masks(transport, from, to).ok_or(Error::NoSuchTransition { from, to })?;
    let (missing, forbidden) = (required - mask, mask - (required | optional | M::STATE));
    if !missing.is_empty() || !forbidden.is_empty() {
        return Err(Error::WrongMask { from, to, missing, forbidden });
    }
    if to == State::SendQueueDrained {
        return Err(Error::Unsupported("the SQD state"));
    }
    Ok(())
}
