//! Topics as futures and streams.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Waker;

use futures_core::Stream;
use spinwire::topic::{Mode, Publish, Subscribe};

use crate::support::*;

/// A small ring, on this host alone if the worker has `shm`, and else behind a port.
fn publisher(worker: &AsyncWorker) -> AsyncPublisher {
    let at = |name: &str| worker.publisher(Publish::at(name.parse().unwrap()).ring_bytes(4096));
    at(&format!("futures-{}", worker.address().id())).or_else(|_| at("127.0.0.1:0")).unwrap()
}

#[test]
fn reliable_subscriber_holds_up_the_publisher_and_loses_nothing_to_select() {
    on_each_runtime(async |a, b| {
        let publisher = publisher(&a);
        let subscriber =
            b.subscriber(Subscribe::to(publisher.name()).mode(Mode::Reliable)).unwrap();
        subscriber.joined().await.unwrap();
        let publishing = tokio::spawn(async move {
            for number in 1..=1000 {
                assert_eq!(publisher.publish(number, &pattern(number, 100)).await, Ok(number));
            }
            publisher.close().await.unwrap();
        });
        let mut number = 0;
        loop {
            let message = tokio::select! {
                message = subscriber.recv() => message,
                () = tokio::task::yield_now() => continue,
            };
            let Some(message) = message.transpose().unwrap() else { break };
            number += 1;
            assert_eq!((message.sequence(), message.tag(), message.missed()), (number, number, 0));
            assert_eq!(message.data(), &*pattern(number, 100));
            subscriber.reuse(message.into_buffer());
        }
        assert_eq!(number, 1000);
        publishing.await.unwrap();
    });
}

#[test]
fn sleeping_subscriber_is_woken_by_each_message_and_by_the_end() {
    on_each_runtime(async |a, b| {
        let publisher = publisher(&a);
        let mut subscriber = b.subscriber(publisher.name()).unwrap();
        subscriber.joined().await.unwrap();
        tokio::spawn(async move {
            for _ in 0..3 {
                tokio::time::sleep(Duration::from_millis(5)).await;
                publisher.publish(0, b"tick").await.unwrap();
            }
            publisher.close().await.unwrap();
        });
        let mut sequences = Vec::new();
        while let Some(message) = poll_fn(|task| Pin::new(&mut subscriber).poll_next(task)).await {
            sequences.push(message.unwrap().sequence());
        }
        assert_eq!(sequences, [1, 2, 3]);
    });
}

#[test]
fn unread_subscriber_lets_its_driver_sleep_and_is_told_what_it_missed() {
    let (mut drivers, to_b, to_a) = Drivers::connected(TransportKind::Shm);
    let publisher = publisher(to_b.worker());
    let subscriber = to_a.worker().subscriber(publisher.name()).unwrap();
    drivers.run(subscriber.joined()).unwrap();
    for _ in 0..500 {
        drivers.run(publisher.publish(0, b"tick")).unwrap();
    }
    assert!((0..100).any(|_| drivers.0[1].turn(Waker::noop()) == Turn::Sleep));

    drop(publisher);
    let (mut received, mut missed) = (0, 0);
    while let Some(message) = drivers.run(subscriber.recv()) {
        (received, missed) = (received + 1, missed + message.unwrap().missed());
    }
    assert!(missed > 0 && received + missed == 500, "{received} received, {missed} missed");
}

#[test]
fn subscriber_hears_of_an_absent_or_lost_publisher() {
    let (mut drivers, to_b, to_a) = Drivers::connected(TransportKind::Shm);
    let absent = Subscribe::to("futures-absent".parse().unwrap());
    let subscriber = to_a.worker().subscriber(absent.retry_for(Duration::from_millis(5))).unwrap();
    assert_eq!(drivers.run(subscriber.joined()), Err(Error::Timeout));

    let publisher = publisher(to_b.worker());
    let subscriber = to_a.worker().subscriber(publisher.name()).unwrap();
    drivers.run(subscriber.joined()).unwrap();
    let receiving = Task::started(subscriber.recv());
    drivers.0[0] = AsyncWorker::new(builder(TransportKind::Shm).build().unwrap()).1;
    assert_eq!(drivers.finish(receiving).unwrap().unwrap_err(), Error::PeerLost);
    assert!(drivers.run(subscriber.recv()).is_none());
}
