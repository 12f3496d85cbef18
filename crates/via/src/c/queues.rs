//! The calls on work queues and completion queues.

use std::ffi::{c_int, c_ulong};

use super::{Context, Out, guard, timeout};
use crate::codes::{Failure, Result};
use crate::descriptor::Descriptor;
use crate::handles::{Handle, Key, Kind, NicId};
use crate::nic::Nic;
use crate::queues::{CompletionQueue, Finished, Side};

/// Gets the NIC, the VI and a descriptor.
type DescriptorHandler = Option<extern "C" fn(Context, Handle, Handle, usize)>;
/// Gets the NIC, the VI and whether it is about the receive queue.
type EntryHandler = Option<extern "C" fn(Context, Handle, Handle, c_int)>;

#[inline(always)]
fn post(side: Side, vi: Handle, address: usize, memory: u32) -> Result<()> {
    let (id, vi) = vi.open(Kind::Vi)?;
    id.post(vi, side, Descriptor { address: address as u64, memory: Key(memory) })
}

/// Hands over the descriptor that `take` finds, or null.
#[inline(always)]
fn dequeue(vi: Handle, out: Out<usize>, take: impl FnOnce(NicId, Key) -> Result<Finished>) -> Result<()> {
    let ((id, vi), out) = (vi.open(Kind::Vi)?, out.required()?);
    let taken = take(id, vi);
    out.set(taken.map_or(0, |finished| finished.address as usize));
    if taken?.has_failed { Err(Failure::Descriptor) } else { Ok(()) }
}

#[inline(always)]
fn done(side: Side, vi: Handle, out: Out<usize>) -> Result<()> {
    dequeue(
        vi,
        out,
        #[inline(always)]
        |id, vi| {
            id.poll(
                #[inline(always)]
                |nic| nic.vis.get_mut(vi)?.queues.side(side).take(),
            )
        },
    )
}

fn wait(side: Side, vi: Handle, milliseconds: c_ulong, out: Out<usize>) -> Result<()> {
    dequeue(vi, out, |id, vi| {
        id.wait(timeout(milliseconds), |nic| {
            let queue = nic.vis.get_mut(vi)?.queues.side(side);
            queue.check_may_wait().and_then(|()| queue.take())
        })
    })
}

fn notify(side: Side, vi: Handle, context: Context, handler: DescriptorHandler) -> c_int {
    guard(|| {
        let ((id, key), handler) = (vi.open(Kind::Vi)?, handler.ok_or(Failure::InvalidParameter)?);
        let call =
            move |finished: Finished| handler(context, Handle::of_nic(id), vi, finished.address as usize);
        id.with(|nic| {
            let (vi, resources) = nic.vi(key)?;
            let queue = vi.queues.side(side);
            queue.check_may_wait().map(|()| queue.finished.notify(Box::new(call), &mut resources.notices))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn VipPostSend(vi: Handle, descriptor: usize, memory: u32) -> c_int {
    guard(move || post(Side::Send, vi, descriptor, memory))
}

#[unsafe(no_mangle)]
extern "C" fn VipPostRecv(vi: Handle, descriptor: usize, memory: u32) -> c_int {
    guard(move || post(Side::Receive, vi, descriptor, memory))
}

#[unsafe(no_mangle)]
extern "C" fn VipSendDone(vi: Handle, out: Out<usize>) -> c_int {
    guard(move || done(Side::Send, vi, out))
}

#[unsafe(no_mangle)]
extern "C" fn VipRecvDone(vi: Handle, out: Out<usize>) -> c_int {
    guard(move || done(Side::Receive, vi, out))
}

#[unsafe(no_mangle)]
extern "C" fn VipSendWait(vi: Handle, milliseconds: c_ulong, out: Out<usize>) -> c_int {
    guard(move || wait(Side::Send, vi, milliseconds, out))
}

#[unsafe(no_mangle)]
extern "C" fn VipRecvWait(vi: Handle, milliseconds: c_ulong, out: Out<usize>) -> c_int {
    guard(move || wait(Side::Receive, vi, milliseconds, out))
}

#[unsafe(no_mangle)]
extern "C" fn VipSendNotify(vi: Handle, context: Context, handler: DescriptorHandler) -> c_int {
    notify(Side::Send, vi, context, handler)
}

#[unsafe(no_mangle)]
extern "C" fn VipRecvNotify(vi: Handle, context: Context, handler: DescriptorHandler) -> c_int {
    notify(Side::Receive, vi, context, handler)
}

fn on_queue(queue: Handle, call: impl FnOnce(&mut Nic, Key) -> Result<()>) -> c_int {
    guard(|| {
        let (id, queue) = queue.open(Kind::CompletionQueue)?;
        id.with(|nic| call(nic, queue))
    })
}

#[unsafe(no_mangle)]
extern "C" fn VipCreateCQ(nic: Handle, entries: c_ulong, out: Out<Handle>) -> c_int {
    guard(|| {
        let (id, out, queue) = (nic.nic()?, out.required()?, CompletionQueue::new(entries as usize)?);
        let key = id.with(|nic| nic.resources.completion_queues.insert(|_| queue))?;
        out.set(Handle::new(Kind::CompletionQueue, id, key));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn VipDestroyCQ(queue: Handle) -> c_int {
    on_queue(queue, |nic, queue| {
        nic.resources.notices.has_news = true;
        nic.resources.completion_queues.remove(queue).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn VipResizeCQ(queue: Handle, entries: c_ulong) -> c_int {
    on_queue(queue, |nic, queue| nic.resources.completion_queues.get_mut(queue)?.resize(entries as usize))
}

/// Takes an entry, at once or within the timeout.
#[inline]
fn take_entry(
    queue: Handle,
    milliseconds: Option<c_ulong>,
    vi: Out<Handle>,
    is_receive: Out<c_int>,
) -> c_int {
    guard(|| {
        let ((id, queue), vi, is_receive) =
            (queue.open(Kind::CompletionQueue)?, vi.required()?, is_receive.required()?);
        let take = |nic: &mut Nic| nic.resources.completion_queues.get_mut(queue)?.entries.take();
        let (key, side) = milliseconds.map_or_else(|| id.poll(take), |most| id.wait(timeout(most), take))?;
        vi.set(Handle::new(Kind::Vi, id, key));
        is_receive.set((side == Side::Receive).into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn VipCQDone(queue: Handle, vi: Out<Handle>, is_receive: Out<c_int>) -> c_int {
    take_entry(queue, None, vi, is_receive)
}

#[unsafe(no_mangle)]
extern "C" fn VipCQWait(
    queue: Handle,
    milliseconds: c_ulong,
    vi: Out<Handle>,
    is_receive: Out<c_int>,
) -> c_int {
    take_entry(queue, Some(milliseconds), vi, is_receive)
}

#[unsafe(no_mangle)]
extern "C" fn VipCQNotify(queue: Handle, context: Context, handler: EntryHandler) -> c_int {
    on_queue(queue, |nic, queue| {
        let (id, handler) = (nic.id, handler.ok_or(Failure::InvalidParameter)?);
        let call = move |(vi, side)| {
            handler(
                context,
                Handle::of_nic(id),
                Handle::new(Kind::Vi, id, vi),
                (side == Side::Receive).into(),
            );
        };
        let resources = &mut nic.resources;
        resources.completion_queues.get_mut(queue)?.entries.notify(Box::new(call), &mut resources.notices);
        Ok(())
    })
}
