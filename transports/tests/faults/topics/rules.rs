//! What each kind of subscriber gets.

use std::panic::{AssertUnwindSafe, catch_unwind};

use spinwire::topic::SubscriberInfo;
use spinwire::{Context, Handler, PeerOrigin, PrivateData, Verdict};

use super::rig::*;

tests!([shm udp]
    reliable_subscriber_gets_everything_and_holds_the_publisher,
    lossy_subscriber_is_told_exactly_what_it_missed,
    lossy_subscriber_that_is_always_overtaken_still_gets_messages,
    latest_subscriber_gets_the_newest_and_the_count_of_the_rest,
    subscriber_starts_where_it_asks_or_learns_where_it_did,
    subscriber_may_come_first,
    filter_passes_over_other_tags_without_a_gap,
    every_length_up_to_the_limit_arrives_and_a_longer_one_is_refused,
    old_payload_never_passes_for_the_next_message,
    claim_publishes_only_when_it_is_committed,
    publisher_sees_each_subscriber_with_its_lag_and_losses,
    publisher_refuses_by_its_rules_and_says_why,
    attached_subscribers_share_each_pass_with_other_traffic,
    message_whose_visitor_panics_counts_as_delivered,
    publisher_and_subscribers_may_be_on_other_threads_than_their_worker,
);
tests!([shm] wrong_options_are_errors_that_name_the_cause);
tests!([udp] one_topic_serves_this_host_and_the_network_at_once);

fn reliable_subscriber_gets_everything_and_holds_the_publisher(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut reader = rig.join(Mode::Reliable);
    for _ in 0..3 {
        rig.fill();
        assert!(rig.publisher.subscribers()[0].is_blocking);
        rig.catch_up(&mut reader);
    }
    assert!(rig.published > 250 && rig.publisher.stats().refusals > 0);
    assert_eq!((reader.account.received, reader.account.missed), (rig.published, 0));
}

fn lossy_subscriber_is_told_exactly_what_it_missed(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut reader = rig.join(Mode::Lossy);
    rig.publish(50);
    rig.catch_up(&mut reader);
    assert_eq!(reader.account.missed, 0);
    rig.publish(5000);
    rig.catch_up(&mut reader);
    let Account { received, missed, .. } = reader.account;
    assert!(received > 50 + 80 && missed > 4000 && received + missed == rig.published);
    assert_eq!(reader.subscriber.stats().missed, missed);
}

fn lossy_subscriber_that_is_always_overtaken_still_gets_messages(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut reader = rig.join(Mode::Lossy);
    for _ in 0..20 {
        rig.publish(500);
        spin(&mut rig.worker, || reader.poll(1) == 1);
    }
    assert!(reader.account.received >= 9, "{:?}", reader.account);
}

fn latest_subscriber_gets_the_newest_and_the_count_of_the_rest(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut reader = rig.join(Mode::Latest);
    for (round, count) in (1..).zip([1, 7, 5000, 1, 30]) {
        rig.publish(count);
        spin(&mut rig.worker, || reader.subscriber.stats().lag == count);
        assert_eq!((reader.poll(64), reader.poll(64)), (1, 0));
        assert_eq!((reader.account.next, reader.account.received), (rig.published + 1, round));
    }
}

fn subscriber_starts_where_it_asks_or_learns_where_it_did(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    assert_eq!(rig.join_with(|topic| topic.start(Start::Oldest)).account.first, 1);
    rig.publish(1000);
    let oldest = rig.join_with(|topic| topic.start(Start::Oldest)).account.first;
    assert!((850..915).contains(&oldest), "{oldest}");
    let held = (oldest..=1001).step_by(9).map(|number| (Start::Sequence(number), number));
    let others = [(Start::Next, 1001), (Start::Sequence(3), oldest), (Start::Sequence(2000), 1001)];
    for (start, first) in held.chain(others) {
        let mut reader = rig.join_with(|topic| topic.mode(Mode::Reliable).start(start));
        rig.catch_up(&mut reader);
        assert_eq!((reader.account.first, reader.account.missed), (first, 0));
    }
    let stream = rig.publisher.stream();
    assert_eq!(rig.join_with(|topic| topic.resume(stream, 990)).account.first, 990);
    assert_eq!(rig.join_with(|topic| topic.resume(!stream, 990)).account.first, oldest);
}

fn subscriber_may_come_first(kind: TransportKind) {
    let (mut worker, name) = (worker(kind), stable_name(kind, 0));
    let mut patient = Reader::new(&mut worker, Subscribe::to(name).start(Start::Oldest));
    let mut hasty = Reader::new(&mut worker, Subscribe::to(name).retry_for(millis(20)));
    assert_eq!(hasty.end(&mut worker), Error::Timeout);
    assert!(hasty.subscriber.has_ended() && !patient.subscriber.is_readable());
    let mut publisher = worker.publisher(name).unwrap();
    publish_next(&mut publisher, 1).unwrap();
    patient.until(&mut worker, |account| account.received == 1);
}

fn filter_passes_over_other_tags_without_a_gap(kind: TransportKind) {
    for mode in MODES {
        let mut rig = Rig::new(kind);
        let mut reader = rig.join_with(|topic| topic.mode(mode).filter(0xf3, 0x7));
        rig.publish(24);
        spin(&mut rig.worker, || reader.subscriber.stats().lag == 24);
        let mut seen = Vec::new();
        reader.subscriber.poll(64, |delivery| match delivery {
            Delivery::Message(message) => seen.push(message.sequence()),
            other => panic!("{other:?}"),
        });
        assert_eq!(seen, if mode == Mode::Latest { &[19][..] } else { &[3, 11, 19] });
        assert_eq!((reader.poll(64), reader.subscriber.is_readable()), (0, false));
    }
}

fn every_length_up_to_the_limit_arrives_and_a_longer_one_is_refused(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let limit = rig.publisher.max_message_bytes();
    assert_eq!(limit, SMALL_RING / 8);
    let mut readers = MODES.map(|mode| rig.join(mode));
    for len in (0..300).chain((300..limit).step_by(61)).chain([limit; 20]) {
        // Payload that looks like the marks to come must not pass for them.
        let next = rig.publisher.stats().published + 1;
        let words = (0..).flat_map(|word: u64| (next + 40 + word / 8).to_le_bytes());
        let data: Vec<u8> = words.take(len).collect();
        spin(&mut rig.worker, || rig.publisher.publish(7, &data).is_ok());
        for reader in &mut readers {
            let check = |delivery: Delivery<'_>| {
                assert!(matches!(delivery, Delivery::Message(it) if it.data() == data), "{len}");
            };
            spin(&mut rig.worker, || reader.subscriber.poll(64, check) == 1);
        }
    }
    assert_eq!(rig.publisher.publish(0, &vec![0; limit + 1]), Err(Error::TooLong { limit }));
    assert_eq!(rig.publisher.claim(usize::MAX).err(), Some(Error::TooLong { limit }));
}

fn old_payload_never_passes_for_the_next_message(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut reader = rig.join(Mode::Reliable);
    for _ in 0..20 {
        // Every line after the next message now begins with the number of the one after that.
        let mut claim = rig.publisher.claim(rig.publisher.max_message_bytes()).unwrap();
        claim.as_chunks_mut().0.fill((rig.published + 2).to_le_bytes());
        rig.publish(1);
        rig.catch_up(&mut reader);
        assert_eq!(reader.poll(1), 0);
    }
}

fn claim_publishes_only_when_it_is_committed(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut reader = rig.join(Mode::Reliable);
    for sequence in 1..500 {
        let data = payload(rig.publisher.stream(), sequence);
        spin(&mut rig.worker, || rig.publisher.claim(1500).map(|mut it| it.fill(0xff)).is_ok());
        assert_eq!(reader.poll(64), 0);
        let mut claim = rig.publisher.claim(1000).unwrap();
        claim.truncate(data.len());
        claim.copy_from_slice(&data);
        assert_eq!(claim.commit(sequence), sequence);
        reader.until(&mut rig.worker, |account| account.received == sequence);
    }
}

fn publisher_sees_each_subscriber_with_its_lag_and_losses(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let name = PrivateData::new(b"risk").unwrap();
    let (mut lossy, mut latest) =
        (rig.join_with(|it| it.private_data(name)), rig.join(Mode::Latest));
    rig.publish(1000);
    rig.catch_up(&mut lossy);
    rig.catch_up(&mut latest);
    rig.publish(5);
    let expected = [(5, lossy.account.missed), (5, latest.account.missed)];
    spin(&mut rig.worker, || {
        rig.publisher.subscribers().iter().map(|info| (info.lag, info.missed)).eq(expected)
    });
    let info = rig.publisher.subscribers()[0];
    assert_eq!((info.mode, info.private_data, info.is_blocking), (Mode::Lossy, name, false));
    let (pid, uid) = (Some(std::process::id()), rustix::process::geteuid().as_raw());
    assert_eq!(info.origin == PeerOrigin::Process { pid, uid }, kind == Shm);
    assert_eq!(is_remote(&info), kind == Udp);
    drop(lossy);
    spin(&mut rig.worker, || rig.publisher.stats().subscribers == 1);
    assert_eq!(rig.publisher.subscribers()[0].mode, Mode::Latest);
}

fn publisher_refuses_by_its_rules_and_says_why(kind: TransportKind) {
    let mut rig = Rig::with(kind, |topic| {
        topic.max_subscribers(2).allow_reliable(false).admit(|info| match &*info.private_data {
            b"stranger" => Verdict::Reject,
            _ => Verdict::Accept,
        })
    });
    let stranger = PrivateData::new(b"stranger").unwrap();
    assert_eq!(rig.join_with(|it| it.private_data(stranger)).account.end, Some(Error::Rejected));
    let refusal = rig.join_with(|topic| topic.mode(Mode::Reliable)).account.end.unwrap();
    assert!(refusal.to_string().contains("no reliable"), "{refusal}");
    let _admitted = [rig.join(Mode::Lossy), rig.join(Mode::Latest)];
    assert_eq!(rig.join_with(|topic| topic).account.end, Some(Error::PeerFull));
}

fn attached_subscribers_share_each_pass_with_other_traffic(kind: TransportKind) {
    #[derive(Default)]
    struct Accounts([Account; 8], u64);
    impl Handler for Accounts {
        fn on_topic(&mut self, _: &mut Context, key: u64, delivery: Delivery<'_>) {
            self.0[key as usize].take(delivery);
        }
        fn on_message(&mut self, _: &mut Context, _: spinwire::Message<'_>) {
            self.1 += 1;
        }
    }
    let mut worker = options(kind).transports([kind, TransportKind::Loopback]).build().unwrap();
    let (name, address) = (stable_name(kind, 0), worker.address());
    let (mut publisher, peer) =
        (worker.publisher(name).unwrap(), worker.connect(&address).unwrap());
    for key in 0..8 {
        let subscriber = worker.subscriber(Subscribe::to(name).start(Start::Oldest)).unwrap();
        worker.attach(key, subscriber).unwrap();
    }
    let (mut seen, mut published) = (Accounts::default(), 0);
    // The topic never runs dry, and yet each subscriber and the endpoint get on.
    let start = std::time::Instant::now();
    while seen.1 < 100 || seen.0.iter().any(|account| account.received < 2000) {
        for _ in 0..100 {
            published = publish_next(&mut publisher, published + 1).unwrap();
        }
        let _ = worker.try_send(peer, 1, b"order");
        worker.progress(&mut seen);
        assert!(start.elapsed() < PATIENCE);
    }
    let mut reader =
        Reader { subscriber: worker.detach(3).unwrap(), account: std::mem::take(&mut seen.0[3]) };
    publisher.close();
    assert_eq!((reader.end(&mut worker), reader.account.next), (Error::Closed, published + 1));
    // `Hold` has kept the others' deliveries for this handler.
    while seen.0.iter().filter(|account| account.end.is_some()).count() < 7 {
        worker.progress(&mut seen);
        assert!(start.elapsed() < PATIENCE);
    }
    assert!(worker.detach(0).is_none());
}

fn message_whose_visitor_panics_counts_as_delivered(kind: TransportKind) {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.payload_as_str() != Some("on purpose") {
            hook(panic);
        }
    }));
    for mode in [Mode::Reliable, Mode::Lossy] {
        let mut rig = Rig::new(kind);
        let mut reader = rig.join(mode);
        rig.publish(3);
        spin(&mut rig.worker, || reader.subscriber.is_readable());
        let poll = || {
            reader.subscriber.poll(64, |delivery| {
                reader.account.take(delivery);
                panic!("on purpose");
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(poll)).is_err());
        rig.catch_up(&mut reader);
        assert_eq!(reader.account.received, 3);
    }
}

fn publisher_and_subscribers_may_be_on_other_threads_than_their_worker(kind: TransportKind) {
    const COUNT: u64 = 20_000;
    let mut rig = Rig::with(kind, |topic| topic.ring_bytes(256 << 10));
    let readers = MODES.map(|mode| rig.join(mode));
    let Rig { mut publisher, mut worker, .. } = rig;
    let threads = readers.map(|mut reader| {
        std::thread::spawn(move || {
            while reader.account.end.is_none() {
                if reader.poll(16) == 0 {
                    std::thread::sleep(millis(1));
                }
            }
            reader.account
        })
    });
    let publishing = std::thread::spawn(move || {
        for sequence in 1..=COUNT {
            while publish_next(&mut publisher, sequence) == Err(Error::Full) {
                std::thread::sleep(millis(1));
            }
        }
        publisher.close();
        publisher
    });
    spin(&mut worker, || threads.iter().all(|thread| thread.is_finished()));
    let accounts = threads.map(|thread| thread.join().unwrap());
    assert!(accounts.iter().all(|it| it.end == Some(Error::Closed) && it.next == COUNT + 1));
    assert_eq!((accounts[0].missed, publishing.join().unwrap().stats().published), (0, COUNT));
}

fn wrong_options_are_errors_that_name_the_cause(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let (local, network) = (stable_name(kind, 1), "127.0.0.1:0".parse().unwrap());
    for (topic, cause) in [
        (Publish::at(rig.name), "in use"),
        (Publish::at(local).ring_bytes(5000), "power of two"),
        (Publish::at(local).ring_bytes(usize::MAX), "power of two"),
        (Publish::at(local).max_subscribers(0), "`max_subscribers`"),
        (Publish::at(local).multicast("239.1.1.1:9001".parse().unwrap()), "`host:port`"),
        (Publish::at(network).multicast("127.0.0.1:9001".parse().unwrap()), "group's address"),
    ] {
        let error = rig.worker.publisher(topic).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let [first, second] = [(); 2].map(|()| rig.worker.subscriber(rig.name).unwrap());
    rig.worker.attach(1, first).unwrap();
    assert!(rig.worker.attach(1, second).unwrap_err().to_string().contains("this key"));
    let foreign = rig.worker.subscriber(rig.name).unwrap();
    assert!(worker(kind).attach(1, foreign).unwrap_err().to_string().contains("another worker"));
    // A listener and a topic may have one name.
    rig.worker.listen(&rig.name).unwrap();
}

fn one_topic_serves_this_host_and_the_network_at_once(kind: TransportKind) {
    let (mut far, mut near) = (worker(kind), worker(Shm));
    let mut publisher = near.publisher("127.0.0.1:0".parse::<Name>().unwrap()).unwrap();
    let topic = Subscribe::to(publisher.name()).mode(Mode::Reliable).start(Start::Oldest);
    let (mut remote, mut local) =
        (Reader::new(&mut far, topic.clone()), Reader::new(&mut near, topic));
    let mut published = 0;
    spin(&mut near, || {
        far.progress(&mut Hold);
        while publisher.stats().subscribers == 2 && published < 30_000 {
            let Ok(sequence) = publish_next(&mut publisher, published + 1) else { break };
            published = sequence;
        }
        [&mut remote, &mut local].map(|it| (it.poll(256), it.account.received).1) == [30_000; 2]
    });
    assert_eq!(publisher.subscribers().into_iter().filter(is_remote).count(), 1);
    assert_eq!(local.subscriber.stats().network.datagrams, 0);
    assert!(remote.subscriber.stats().network.datagrams > 1000);
}

fn is_remote(info: &SubscriberInfo) -> bool {
    matches!(info.origin, PeerOrigin::Network(_))
}
