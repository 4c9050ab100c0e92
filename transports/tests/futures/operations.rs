//! Each operation does its job.

use crate::support::*;

const LENGTHS: [usize; 5] = [0, 8, 5000, 20_000, LONG];

#[test]
fn tagged_messages_of_every_length_arrive_with_or_without_a_buffer() {
    on_each_runtime(async |a, b| {
        let (to_b, to_a) = connect(&a, &b).await;
        let sender = tokio::spawn(async move {
            for len in LENGTHS.into_iter().flat_map(|len| [len; 2]) {
                let sent = to_b.send_tagged(Tag::new(7).extra(9), pattern(len as u64, len)).await;
                assert_eq!(sent.unwrap().len(), len);
            }
        });
        for len in LENGTHS {
            let given = to_a.recv_tagged(7, Buffer::zeroed(LONG)).await.unwrap();
            for received in [given, b.recv_tagged_alloc(Match::ANY).await.unwrap()] {
                assert_eq!(received.data(), &*pattern(len as u64, len));
                assert_eq!((received.tag, received.extra), (7, 9));
                assert_eq!(received.endpoint, Some(to_a.endpoint()));
            }
        }
        sender.await.unwrap();
    });
}

#[test]
fn failure_gives_the_buffer_back() {
    on_each_runtime(async |a, b| {
        let (to_b, to_a) = connect(&a, &b).await;
        to_b.send_tagged(7, Buffer::copy_of(b"too long")).await.unwrap();
        let failed = to_a.recv_tagged(7, Buffer::zeroed(3)).await.unwrap_err();
        assert_eq!((failed.error, &*failed.buffer), (Error::Truncated { len: 8 }, &b"too"[..]));

        to_b.close(PATIENCE).await.unwrap();
        let failed = to_b.send(1, Buffer::copy_of(b"late")).await.unwrap_err();
        assert_eq!((failed.error, &*failed.buffer), (Error::Closed, &b"late"[..]));
    });
}

#[test]
fn active_messages_keep_their_order_and_end_with_the_connection() {
    on_each_runtime(async |a, b| {
        let (to_b, to_a) = connect(&a, &b).await;
        let len_of = |id: u16| LENGTHS[usize::from(id) % if id < 10 { 5 } else { 3 }];
        let sender = tokio::spawn(async move {
            for id in 0..3000 {
                let label = Active::new(id).header(b"head").unwrap();
                to_b.send(label, pattern(id.into(), len_of(id))).await.unwrap();
            }
            to_b.close(PATIENCE).await.unwrap();
        });
        let mut messages = to_a.messages();
        for id in 0..3000 {
            let message = messages.recv().await.unwrap().unwrap();
            assert_eq!((message.id(), message.header()), (id, &b"head"[..]));
            assert_eq!(message.data(), &*pattern(id.into(), len_of(id)));
            messages.reuse(message.into_buffer());
        }
        assert!(messages.recv().await.is_none());
        sender.await.unwrap();
    });
}

#[test]
fn unread_active_messages_hold_back_only_their_sender() {
    let (mut drivers, to_b, to_a) = Drivers::connected(TransportKind::Shm);
    let mut flood = Task::new(async {
        loop {
            to_b.send(1, Buffer::zeroed(8)).await.unwrap();
        }
    });
    drivers.until(|| flood.poll().is_none() && stats(to_b.worker()).queued == 1);
    drivers.run(to_a.send_tagged(Tag::new(7), Buffer::zeroed(8))).unwrap();
    drivers.run(to_a.flush()).unwrap();
    let held = stats(to_a.worker()).stored_messages.used;
    assert!(held <= Limits::DEFAULT.credit_messages, "{held} messages are held");

    let mut messages = to_a.worker().messages();
    for _ in 0..3 * Limits::DEFAULT.credit_messages {
        flood.poll();
        assert_eq!(drivers.run(messages.recv()).unwrap().unwrap().endpoint(), to_a.endpoint());
    }
}

#[test]
fn remote_memory_is_written_read_and_updated() {
    on_each_runtime(async |a, b| {
        let memory = b.allocate_shared(4096).unwrap();
        let region = b.with(|cx| Ok(cx.register(memory, Access::all())?)).unwrap();
        let key = b.with(|cx| cx.key(region)).unwrap();

        let peer = a.connect(&b.address()).await.unwrap();
        peer.put(&key, 8, Buffer::copy_of(b"halo")).await.unwrap();
        peer.atomic(&key, 0, Atomic::Add(40u64)).await.unwrap();
        peer.fence().unwrap();
        assert_eq!(peer.fetch_atomic(&key, 0, Atomic::Add(2u64)).await, Ok(40));
        peer.flush().await.unwrap();
        assert_eq!(*peer.get(&key, 8, Buffer::zeroed(4)).await.unwrap(), *b"halo");
        let outside = peer.get(&key, 4095, Buffer::zeroed(4)).await;
        assert_eq!(outside.unwrap_err().error, Error::OutOfBounds);

        let memory = b.submit(|cx| cx.deregister(region)).await.unwrap().buffer;
        assert_eq!(memory[..8], 42u64.to_ne_bytes());
    });
}

#[test]
fn spinning_driver_needs_no_reactor() {
    let (worker, driver) = AsyncWorker::new(Builder::ignoring_environment().build().unwrap());
    let mut driver = Task::new(driver.run());
    let mut echo = Task::new(async move {
        let peer = worker.connect(&worker.address()).await.unwrap();
        peer.send_tagged(7, Buffer::copy_of(b"ping")).await.unwrap();
        assert_eq!(peer.recv_tagged_alloc(7).await.unwrap().data(), b"ping");
    });
    let (start, mut has_echoed) = (Instant::now(), false);
    while driver.poll().is_none() {
        has_echoed = has_echoed || echo.poll().is_some();
        assert!(start.elapsed() < PATIENCE);
    }
    assert!(has_echoed);
}

#[test]
fn task_whose_futures_are_always_ready_still_yields() {
    let (_drivers, to_b, _to_a) = Drivers::connected(TransportKind::Shm);
    let sender = Task::started(async {
        for _ in 0..200 {
            to_b.send_tagged(7, Buffer::empty()).await.unwrap();
            std::thread::sleep(std::time::Duration::from_micros(5));
        }
    });
    assert!(sender.is_woken());
    assert_eq!(stats(to_b.worker()).queued, 0);
}
