//! Getting rid of a reliable subscriber that holds up the publisher.

use std::time::Instant;

use super::rig::*;

tests!([shm udp]
    evicted_subscriber_is_told_and_the_publisher_goes_on,
    only_the_subscriber_that_blocks_is_evicted_after_the_set_time,
    dead_reliable_subscriber_frees_the_publisher,
);
tests!([shm] eviction_inside_a_batch_leaves_the_lent_bytes_alone_and_loses_the_others_nothing);

fn evicted_subscriber_is_told_and_the_publisher_goes_on(kind: TransportKind) {
    for mode in MODES {
        let mut rig = Rig::new(kind);
        let mut reader = rig.join(mode);
        if mode == Mode::Reliable {
            rig.fill();
        }
        let id = rig.publisher.subscribers()[0].id;
        assert_eq!((rig.publisher.evict(id), rig.publisher.evict(id)), (Ok(true), Ok(false)));
        rig.publish(1000);
        assert_eq!(reader.end(&mut rig.worker), Error::Evicted);
        let stats = rig.publisher.stats();
        assert_eq!((stats.subscribers, stats.evictions, reader.account.missed), (0, 1, 0));
    }
}

fn only_the_subscriber_that_blocks_is_evicted_after_the_set_time(kind: TransportKind) {
    let mut rig = Rig::with(kind, |topic| topic.evict_after(millis(500)));
    let [mut stuck, mut lively, mut lossy] =
        [Mode::Reliable, Mode::Reliable, Mode::Lossy].map(|mode| rig.join(mode));
    let start = Instant::now();
    while rig.published < 2000 {
        let _ = rig.try_publish();
        rig.worker.progress(&mut Hold);
        lively.poll(64);
        assert!(start.elapsed() < PATIENCE);
    }
    assert!(start.elapsed() >= millis(500));
    assert_eq!(stuck.end(&mut rig.worker), Error::Evicted);
    rig.catch_up(&mut lively);
    rig.catch_up(&mut lossy);
    assert_eq!((lively.account.missed, rig.publisher.stats().evictions), (0, 1));
}

fn dead_reliable_subscriber_frees_the_publisher(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut child = Child::spawn(kind, |kind, parent| {
        let mut worker = worker(kind);
        let topic = Subscribe::to(parent.hear()).mode(Mode::Reliable);
        let _subscriber = worker.subscriber(topic).unwrap();
        spin(&mut worker, || false);
    });
    child.tell(rig.name);
    spin(&mut rig.worker, || rig.publisher.stats().subscribers == 1);
    rig.fill();
    child.kill();
    spin(&mut rig.worker, || rig.publisher.stats().subscribers == 0);
    rig.publish(1000);
}

fn eviction_inside_a_batch_leaves_the_lent_bytes_alone_and_loses_the_others_nothing(
    kind: TransportKind,
) {
    let mut rig = Rig::new(kind);
    let mut others = MODES.map(|mode| rig.join(mode));
    // This one reads nothing while the topic moves from ring to ring.
    let mut absent = rig.join(Mode::Lossy);
    let mappings = system::shared_mappings();
    for round in 0..5 {
        let mut victim = rig.join(Mode::Reliable);
        let id = rig.publisher.subscribers().last().unwrap().id;
        rig.publish(1 + 9 * round);
        let stream = rig.publisher.stream();
        victim.subscriber.poll(1, |delivery| {
            let Delivery::Message(lent) = delivery else { panic!("{delivery:?}") };
            assert_eq!(rig.publisher.evict(id), Ok(true));
            let mut late = rig.join(Mode::Reliable);
            for _ in 0..20 {
                rig.publish(30);
                others.iter_mut().chain([&mut late]).for_each(|reader| rig.catch_up(reader));
            }
            assert_eq!(lent.data(), payload(stream, lent.sequence()));
        });
        victim.account.next += 1;
        assert_eq!(victim.end(&mut rig.worker), Error::Evicted);
    }
    assert_eq!((others[0].account.missed, others[1].account.missed), (0, 0));
    rig.catch_up(&mut absent);
    spin(&mut rig.worker, || system::shared_mappings() == mappings);
}
