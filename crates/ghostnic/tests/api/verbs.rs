//! Queue pairs, queues and windows.

use std::io::{IoSlice, Write};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Acquire;
use std::thread;
use std::time::{Duration, Instant};

use ghostnic::{
    Access, Completion, Datagram, Endpoint, ErrorKind, EventKind, Feature, Operation, Reliable, State,
    Status, Unreliable, WindowScope,
};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::rig::{MOMENT, PATIENCE, Rig, contents, eventually, failure, kind, on_links, pattern};

fn is_readable(fd: impl AsFd, within: std::time::Duration) -> bool {
    let timeout = Timespec::try_from(within).unwrap();
    rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&timeout)).unwrap() == 1
}

#[test]
fn buffers_come_back_with_any_id() {
    on_links(&[], |rig| {
        let (client, server) = rig.pairs()?;
        let ids = [0, 1 << 63, (1 << 63) + 5, u64::MAX, u64::MAX >> 1];
        for (buffer, id) in
            rig.server.domain.create_buffers(2 * ids.len(), 100)?.into_iter().zip(ids.repeat(2))
        {
            server.post_receive(buffer, id)?;
        }
        let mut buffer = rig.client.domain.create_buffer(100)?;
        for id in ids {
            buffer.set_len(0);
            write!(buffer, "message {id}").unwrap();
            client.send(buffer).post(id)?;
            let sent = rig.client.success();
            assert_eq!(
                (sent.id(), sent.operation(), sent.queue_pair()),
                (id, Operation::Send, client.number())
            );
            buffer = sent.into_buffer()?;
            let received = rig.server.success();
            assert_eq!((received.id(), received.bytes()), (id, buffer.len()));
            assert_eq!(*received.into_buffer()?, *buffer);
        }
        for id in ids {
            client.send(()).post(id)?;
            let sent = rig.client.success();
            assert!(sent.id() == id && sent.buffer().is_none());
        }
        Ok(())
    });
}

#[test]
fn lists_gather_and_scatter_in_foreign_memory() {
    on_links(&[], |rig| {
        let (client, server) = rig.pairs()?;
        static TEXT: &[u8] = b"0123456789";
        let mut room = *b"............";
        // SAFETY: the text is only read, and the room is not touched until its region is gone.
        let (text, target) = unsafe {
            let text = rig.client.domain.register(TEXT.as_ptr().cast_mut(), TEXT.len(), Access::READ_ONLY)?;
            (text, rig.server.domain.register(room.as_mut_ptr(), room.len(), Access::LOCAL)?)
        };
        assert!(text.slice_at(TEXT[8..].as_ptr(), 3).is_none());
        server.post_receive(&[target.slice(..2), target.slice(3..6)], 1)?;
        server.post_receive(target.slice(7..), 2)?;
        client.send(&[text.slice(7..), text.slice_at(TEXT[1..].as_ptr(), 2).unwrap()]).post_unsignaled()?;
        client.send(&[IoSlice::new(b"ab"), IoSlice::new(b"cd")]).fenced().post(3)?;
        assert_eq!([rig.server.success().bytes(), rig.server.success().bytes()], [5, 4]);
        assert_eq!(rig.client.success().id(), 3);
        drop(target);
        assert_eq!(&room, b"78.912.abcd.");
        Ok(())
    });
}

#[test]
fn a_refused_post_gives_its_buffer_back() {
    on_links(&[], |rig| {
        let (client, server) = (rig.client.pair().sends(2).receives(1).build()?, rig.server.pair().build()?);
        let buffer = rig.client.domain.create_buffer(9)?;
        let error = failure(client.send(buffer).post(0));
        assert_eq!(error.kind(), ErrorKind::InvalidState);
        rig.join(&client, &server)?;
        let region = rig.server.domain.create_region(100, Access::REMOTE_WRITE)?;
        assert_eq!(kind(client.write(&[0; 65], region.remote()).post(0)), ErrorKind::InvalidInput);
        (0..2).try_for_each(|_| client.write(b"x", region.remote()).post_unsignaled())?;
        let error = failure(client.write(error.into_buffer().unwrap(), region.remote()).post(0));
        assert_eq!(error.kind(), ErrorKind::QueueFull);
        client.post_receive((), 0)?;
        let error = failure(client.post_receive(error.into_buffer().unwrap(), 0));
        assert_eq!((error.kind(), error.into_buffer().unwrap().len()), (ErrorKind::QueueFull, 9));
        Ok(())
    });
}

#[test]
fn immediate_data_comes_with_sends_and_writes() {
    on_links(&[Feature::SendWithImmediate, Feature::WriteWithImmediate], |rig| {
        let (client, server) = rig.pairs()?;
        let region = rig.server.domain.create_region(3, Access::REMOTE_WRITE)?;
        rig.server
            .domain
            .create_buffers(2, 8)?
            .into_iter()
            .try_for_each(|buffer| server.post_receive(buffer, 0))?;
        client.send_with_immediate(b"hi", 0x0102_0304).post_unsignaled()?;
        client.write_with_immediate(b"abc", region.remote(), 7).post_unsignaled()?;
        let summary = |done: Completion| {
            (done.operation(), done.immediate(), done.bytes(), done.buffer().unwrap().len())
        };
        assert_eq!(summary(rig.server.success()), (Operation::Receive, Some(0x0102_0304), 2, 2));
        assert_eq!(summary(rig.server.success()), (Operation::ReceiveWrite, Some(7), 3, 0));
        assert_eq!(contents(&region), b"abc");
        Ok(())
    });
}

#[test]
fn a_written_slot_is_seen_in_place() {
    on_links(&[], |rig| {
        let (client, _server) = rig.pairs()?;
        let slots = rig.server.domain.create_region(64, Access::REMOTE_WRITE)?;
        for round in 1..=20u64 {
            let message = [[round as u8; 8], round.to_ne_bytes()].concat();
            client.write(&message[..], slots.remote().cast::<[u64; 2]>()?.at(3)).post_unsignaled()?;
            eventually(|| slots.word(56).load(Acquire) == round);
            assert_eq!(contents(&slots)[48..], message);
        }
        Ok(())
    });
}

#[test]
fn peers_map_even_a_small_region_of_a_threaded_program() -> ghostnic::Result<()> {
    for (tiers, mapped) in [("ring,attach,map", 8), ("ring", 0)] {
        let rig = Rig::new(ghostnic::Device::builder().link(ghostnic::Link::Local).tiers(tiers))?;
        let (client, _server) = rig.pairs()?;
        let region = rig.server.domain.create_region(8, Access::REMOTE_WRITE)?;
        // A connection's first messages take the ring, for as long as the progress threads need.
        let (start, mut writes, mut last_mapped) = (Instant::now(), 0, 0);
        while writes < 20 || last_mapped != mapped && start.elapsed() < PATIENCE {
            let before = client.counters().map_bytes;
            client.write(b"12345678", region.remote()).post(0)?;
            rig.client.next().check()?;
            (writes, last_mapped) = (writes + 1, client.counters().map_bytes - before);
        }
        assert_eq!((last_mapped, client.counters().requests), (mapped, writes));
    }
    Ok(())
}

#[test]
fn a_shared_queue_serves_queue_pairs_with_their_own_completion_queues() {
    on_links(&[Feature::SharedReceiveQueues], |rig| {
        let (domain, device) = (&rig.server.domain, rig.server.device());
        let (shared, other_queue) = (domain.create_shared_queue(2, 1)?, device.create_completion_queue(4)?);
        shared.resize(3)?;
        for (buffer, id) in domain.create_buffers(shared.capacity() as usize, 8)?.into_iter().zip(0..) {
            shared.post_receive(buffer, id)?;
        }
        shared.set_limit(2)?;
        for (queue, id) in [(&rig.server.queue, 0), (&other_queue, 1)] {
            let client = rig.client.pair().build()?;
            let server = domain.queue_pair(Reliable, queue).shared_receives(&shared).build()?;
            rig.join(&client, &server)?;
            client.send(&[id as u8]).post_unsignaled()?;
            let received = queue.wait_timeout(PATIENCE)?;
            assert_eq!((received.id(), received.queue_pair()), (id, server.number()));
            assert_eq!(*received.into_buffer()?, [id as u8]);
        }
        let event = device.wait_event_timeout(PATIENCE)?;
        assert_eq!((event.kind, event.object), (EventKind::SharedQueueLimit, Some(shared.id())));
        Ok(())
    });
}

#[test]
fn a_window_opens_a_part_until_it_is_closed() {
    for (scope, feature) in
        [(WindowScope::Domain, Feature::Windows), (WindowScope::QueuePair, Feature::QueuePairWindows)]
    {
        on_links(&[feature], |rig| {
            let (client, server) = rig.pairs()?;
            let region = rig.server.domain.create_region(8, Access::WINDOWS)?;
            let mut window = rig.server.domain.create_window(scope)?;
            let old = server.post_bind(&mut window, region.slice(..), Access::REMOTE, 1)?;
            server.post_unbind(&window, 2)?;
            let part = server.post_bind(&mut window, region.slice(2..5), Access::REMOTE, 3)?;
            assert_eq!([(); 3].map(|()| rig.server.success().id()), [1, 2, 3]);
            client.write(b"abc", part).post_unsignaled()?;
            client.read(rig.client.domain.create_buffer(3)?, part).post(0)?;
            assert_eq!(*rig.client.next().into_buffer()?, *b"abc");
            assert_eq!(contents(&region), b"\0\0abc\0\0\0");
            client.read(rig.client.domain.create_buffer(3)?, old.slice(2..5)).post(0)?;
            assert_eq!(rig.client.next().status(), Status::RemoteAccess);
            Ok(())
        });
    }
}

#[test]
fn a_peer_closes_a_window_with_a_send() {
    on_links(&[Feature::QueuePairWindows], |rig| {
        let (client, server) = rig.pairs()?;
        let region = rig.server.domain.create_region(8, Access::WINDOWS)?;
        let mut window = rig.server.domain.create_window(WindowScope::QueuePair)?;
        let remote = server.post_bind(&mut window, region.slice(..), Access::REMOTE_READ, 0)?;
        assert_eq!(rig.server.success().operation(), Operation::Bind);
        server.post_receive((), 0)?;
        client.send_with_invalidate((), remote.key()).post_unsignaled()?;
        assert_eq!(rig.server.success().invalidated_key(), Some(remote.key()));
        client.read(rig.client.domain.create_buffer(8)?, remote).post(0)?;
        assert_eq!(rig.client.next().status(), Status::RemoteAccess);
        Ok(())
    });
}

#[test]
fn rights_and_domains_can_change() {
    on_links(&[], |rig| {
        let mut region = rig.server.domain.create_region(8, Access::LOCAL)?;
        let remote = region.remote();
        let can_read = |through| -> ghostnic::Result<bool> {
            let (client, server) = rig.pairs()?;
            server.set_access(through)?;
            client.read(rig.client.domain.create_buffer(8)?, remote).post(0)?;
            Ok(rig.client.next().check().is_ok())
        };
        assert!(!can_read(Access::REMOTE)?);
        region.set_access(Access::REMOTE_READ)?;
        assert!(can_read(Access::REMOTE)? && !can_read(Access::REMOTE_WRITE)?);
        region.set_domain(&rig.server.device().create_domain()?)?;
        assert!(!can_read(Access::REMOTE)?);
        Ok(())
    });
}

#[test]
fn the_target_alone_knows_what_it_refused() {
    on_links(&[], |rig| {
        let (closed, own) = (
            rig.server.domain.create_region(8, Access::LOCAL)?,
            rig.client.domain.create_region(8, Access::LOCAL)?,
        );
        for operation in [Operation::Write, Operation::Read] {
            let (client, server) = rig.pairs()?;
            assert_eq!(server.refused(), None);
            match operation {
                Operation::Write => client.write(own.slice(..), closed.remote()).post(0)?,
                _ => client.read(own.slice(..), closed.remote()).post(0)?,
            }
            assert_eq!(rig.client.next().operation(), operation);
            eventually(|| [&client, &server].iter().all(|pair| pair.state() == State::Failed));
            assert_eq!((client.refused(), server.refused()), (None, Some(operation)));
        }
        Ok(())
    });
}

#[test]
fn endpoints_connect_as_text_and_as_json() {
    on_links(&[Feature::ManualConnection, Feature::Unreliable], |rig| {
        let [client, server] = [&rig.client, &rig.server]
            .map(|side| side.domain.queue_pair(Unreliable, &side.queue).build().unwrap());
        client.connect_to(&format!(" {}\r\n", server.endpoint()).to_uppercase().parse()?)?;
        server.connect_to(
            &serde_json::from_str(&serde_json::to_string(&client.endpoint()).unwrap()).unwrap(),
        )?;
        server.post_receive(rig.server.domain.create_buffer(9000)?, 0)?;
        let mut buffer = rig.client.domain.create_buffer(9000)?;
        buffer.set(&pattern(8999));
        client.send(buffer).post(0)?;
        assert!(*rig.server.next().into_buffer()? == pattern(8999));
        assert_eq!(
            [kind("12".parse::<Endpoint>()), kind(Endpoint::from_bytes(&[9; 99]))],
            [ErrorKind::InvalidInput; 2]
        );
        Ok(())
    });
}

#[test]
fn datagrams_are_answered() {
    on_links(&[Feature::Datagram], |rig| {
        let [client, server] = [&rig.client, &rig.server].map(|side| {
            let pair = side.domain.queue_pair(Datagram, &side.queue).queue_key(9).build().unwrap();
            pair.post_receive(side.domain.create_buffer(100).unwrap(), 0).map(|()| pair).unwrap()
        });
        client.send_to(b"ping", &client.destination(&server.endpoint())?).post_unsignaled()?;
        let received = rig.server.success();
        let back = server.reply_destination(&received, received.buffer().unwrap())?;
        assert_eq!(received.into_buffer()?[Datagram::HEADER_BYTES..], *b"ping");
        server.send_to_with_immediate((), &back, 4).post_unsignaled()?;
        assert_eq!(rig.client.success().immediate(), Some(4));
        Ok(())
    });
}

#[test]
fn a_group_hears_until_it_is_left() {
    on_links(&[Feature::Multicast], |rig| {
        let group = [239, 1, 2, 3].into();
        let [(client, to), (server, _)] = [&rig.client, &rig.server].map(|side| {
            let pair = side.domain.queue_pair(Datagram, &side.queue).build().unwrap();
            side.domain
                .create_buffers(2, 100)
                .unwrap()
                .into_iter()
                .for_each(|each| pair.post_receive(each, 0).unwrap());
            let to = pair.join_multicast(group).unwrap();
            (pair, to)
        });
        client.send_to(b"all", &to).post_unsignaled()?;
        for side in [&rig.client, &rig.server] {
            assert_eq!(side.next().into_buffer()?[Datagram::HEADER_BYTES..], *b"all");
        }
        server.leave_multicast(group)?;
        client.send_to(b"few", &to).post_unsignaled()?;
        rig.client.next().check()?;
        assert_eq!(kind(rig.server.queue.wait_timeout(MOMENT)), ErrorKind::TimedOut);
        let mistakes =
            [kind(server.leave_multicast(group)), kind(server.join_multicast([127, 0, 0, 1].into()))];
        assert_eq!(mistakes, [ErrorKind::InvalidInput; 2]);
        Ok(())
    });
}

#[test]
fn retries_can_be_turned_off() {
    on_links(&[Feature::ReceiverNotReadyRetry], |rig| {
        let (client, server) =
            (rig.client.pair().receiver_not_ready_retries(Some(0)).build()?, rig.server.pair().build()?);
        rig.join(&client, &server)?;
        client.send(b"anyone?").post_unsignaled()?;
        let failed = rig.client.next();
        assert_eq!((failed.id(), failed.status()), (Completion::UNSIGNALED, Status::ReceiverNotReady));
        Ok(())
    });
}

#[test]
fn a_retry_waits_as_long_as_the_receiver_asks() {
    const DELAY: Duration = Duration::from_millis(200);
    on_links(&[Feature::ReceiverNotReadyRetry], |rig| {
        let client = rig.client.pair().receiver_not_ready_retries(Some(1)).build()?;
        let server = rig.server.pair().receiver_not_ready_delay(DELAY).build()?;
        rig.join(&client, &server)?;
        let start = Instant::now();
        client.send(b"anyone?").post_unsignaled()?;
        assert_eq!(rig.client.next().status(), Status::ReceiverNotReady);
        assert!(start.elapsed() >= DELAY);
        Ok(())
    });
}

#[test]
fn a_paused_queue_pair_holds_its_sends_back() -> ghostnic::Result<()> {
    let rig = Rig::local()?;
    let (client, server) = rig.pairs()?;
    server.post_receive((), 0)?;
    client.pause()?;
    assert_eq!(rig.client.device().wait_event_timeout(PATIENCE)?.kind, EventKind::SendQueueDrained);
    client.send(()).post_unsignaled()?;
    assert_eq!(
        (kind(rig.server.queue.wait_timeout(MOMENT)), client.state()),
        (ErrorKind::TimedOut, State::Paused)
    );
    client.resume()?;
    rig.server.next().check()
}

#[test]
fn descriptors_serve_an_event_loop() {
    on_links(&[], |rig| {
        let (client, server) = rig.pairs()?;
        (0..2).try_for_each(|id| server.post_receive((), id))?;
        let queue = &rig.server.queue;
        queue.arm_solicited();
        client.send(()).post_unsignaled()?;
        assert!(!is_readable(queue, MOMENT));
        client.send(()).solicited().post_unsignaled()?;
        assert!(is_readable(queue, PATIENCE));
        let mut batch = Vec::new();
        assert_eq!((queue.poll_many(&mut batch, 8), batch[1].id()), (2, 1));
        queue.arm();
        assert!(!is_readable(queue, MOMENT) && !is_readable(rig.server.device(), MOMENT));
        client.disconnect()?;
        assert!(is_readable(rig.server.device(), PATIENCE));
        Ok(())
    });
}

#[test]
fn every_sleeper_on_one_queue_is_woken() {
    on_links(&[], |rig| {
        let (client, server) = rig.pairs()?;
        (0..4).try_for_each(|id| server.post_receive((), id))?;
        thread::scope(|scope| {
            let sleepers = [(); 4].map(|()| scope.spawn(|| rig.server.queue.wait().unwrap().id()));
            for _ in 0..4 {
                thread::sleep(MOMENT);
                client.send(()).post_unsignaled()?;
            }
            eventually(|| sleepers.iter().all(|sleeper| sleeper.is_finished()));
            assert_eq!(sleepers.map(|sleeper| sleeper.join().unwrap()).iter().sum::<u64>(), 6);
            Ok(())
        })
    });
}

#[test]
fn an_overrun_is_an_error_and_no_hang() -> ghostnic::Result<()> {
    let rig = Rig::local()?;
    let queue = rig.client.device().create_completion_queue(1)?;
    let pair = rig.client.domain.queue_pair(Reliable, &queue).build()?;
    rig.client
        .domain
        .create_buffers(2, 8)?
        .into_iter()
        .try_for_each(|buffer| pair.post_receive(buffer, 0))?;
    pair.disconnect()?;
    assert_eq!((queue.wait()?.status(), kind(queue.wait())), (Status::Flushed, ErrorKind::Overrun));
    let event = rig.client.device().poll_event().unwrap();
    assert_eq!((event.kind, event.object), (EventKind::Overrun, Some(queue.id())));
    Ok(())
}
