//! The end of a publisher, and the one after it.

use super::rig::*;

tests!([shm udp]
    subscriber_reads_the_rest_and_then_hears_of_the_close,
    dropped_publisher_looks_like_a_crash,
    killed_publisher_is_reported_after_what_it_published,
    restarted_publisher_is_a_new_stream,
    dropped_worker_ends_its_publishers_and_subscribers,
    nothing_is_left_behind,
);
tests!([udp] silent_peer_is_given_up_on_either_side);

fn subscriber_reads_the_rest_and_then_hears_of_the_close(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut readers = MODES.map(|mode| rig.join(mode));
    rig.fill();
    rig.publisher.close();
    assert_eq!(rig.try_publish(), Err(Error::Closed));
    for reader in &mut readers {
        assert_eq!(reader.end(&mut rig.worker), Error::Closed);
        assert_eq!((reader.account.next, reader.poll(1)), (rig.published + 1, 0));
    }
    assert_eq!(readers[0].account.missed, 0);
    spin(&mut rig.worker, || rig.publisher.stats().subscribers == 0);
}

fn dropped_publisher_looks_like_a_crash(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut reader = rig.join(Mode::Reliable);
    rig.publish(10);
    drop(rig.publisher);
    assert_eq!((reader.end(&mut rig.worker), reader.account.next), (Error::PeerLost, 11));
}

/// Publishes as many messages as it is told to, until it is told none, and then closes.
fn obedient_publisher(kind: TransportKind, parent: Parent) {
    let mut worker = options(kind).silence_timeout(Some(millis(300))).build().unwrap();
    let mut publisher = worker.publisher(parent.hear::<Name>()).unwrap();
    spin(&mut worker, || match parent.try_hear::<u64>() {
        Some(count) => {
            let published = publisher.stats().published;
            for sequence in published + 1..=published + count {
                publish_next(&mut publisher, sequence).unwrap();
            }
            count == 0
        }
        None => false,
    });
    publisher.close();
    spin(&mut worker, || publisher.stats().subscribers == 0);
}

fn killed_publisher_is_reported_after_what_it_published(kind: TransportKind) {
    let (mut worker, name) = (worker(kind), stable_name(kind, 0));
    let mut child = Child::spawn(kind, obedient_publisher);
    child.tell(name);
    child.tell(20);
    let mut reader = Reader::new(&mut worker, Subscribe::to(name).start(Start::Oldest));
    spin(&mut worker, || reader.subscriber.stats().lag == 20);
    child.kill();
    assert_eq!((reader.end(&mut worker), reader.account.received), (Error::PeerLost, 20));
}

fn restarted_publisher_is_a_new_stream(kind: TransportKind) {
    let (mut worker, name) = (worker(kind), stable_name(kind, 0));
    let mut reader =
        Reader::new(&mut worker, Subscribe::to(name).start(Start::Oldest).rejoin(true));
    let mut streams = Vec::new();
    for round in 1..=4 {
        let mut child = Child::spawn(kind, obedient_publisher);
        child.tell(name);
        child.tell(10 * round);
        reader.until(&mut worker, |account| account.streams == round && account.next > 10 * round);
        assert!(reader.account.first == 1 && !streams.contains(&reader.account.stream));
        streams.push(reader.account.stream);
        if round % 2 == 0 {
            child.kill();
            assert_eq!(reader.end(&mut worker), Error::PeerLost);
        } else {
            child.tell(0);
            assert_eq!(reader.end(&mut worker), Error::Closed);
            child.join();
        }
    }
}

fn dropped_worker_ends_its_publishers_and_subscribers(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut readers =
        [rig.join(Mode::Reliable), Reader::new(&mut rig.worker, stable_name(kind, 1))];
    drop(rig.worker);
    let refusal = (1..).find_map(|sequence| publish_next(&mut rig.publisher, sequence).err());
    assert_eq!(refusal, Some(Error::Closed));
    for reader in &mut readers {
        while reader.poll(64) > 0 {}
        assert!(reader.account.end.unwrap().to_string().contains("worker was dropped"));
    }
}

fn nothing_is_left_behind(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let name = stable_name(kind, 1);
    let held = || (system::descriptors(), system::shared_mappings());
    let before = held();
    for round in 0..50 {
        let publisher = rig.worker.publisher(Publish::at(name).ring_bytes(4096)).unwrap();
        let mut readers =
            MODES.map(|it| Reader::new(&mut rig.worker, Subscribe::to(name).mode(it)));
        // They are dropped at each stage of joining.
        for reader in &mut readers[..round % 4] {
            reader.until(&mut rig.worker, |account| account.streams == 1);
        }
        drop((publisher, readers));
        assert_eq!(held(), before);
    }
}

fn silent_peer_is_given_up_on_either_side(kind: TransportKind) {
    let impatient = || options(kind).silence_timeout(Some(millis(300))).build().unwrap();
    let (mut worker, name) = (impatient(), stable_name(kind, 0));
    let child = Child::spawn(kind, obedient_publisher);
    child.tell(name);
    let mut reader = Reader::new(&mut worker, name);
    reader.until(&mut worker, |account| account.streams == 1);
    child.stop();
    assert_eq!(reader.end(&mut worker), Error::PeerLost);

    let (mut idle, name) = (impatient(), stable_name(kind, 1));
    let publisher = worker.publisher(name).unwrap();
    let mut reader = Reader::new(&mut idle, name);
    spin(&mut worker, || {
        idle.progress(&mut Hold) + reader.poll(1) > 0 && reader.account.streams == 1
    });
    spin(&mut worker, || publisher.stats().subscribers == 0);
    spin(&mut worker, || {
        idle.progress(&mut Hold) + reader.poll(1) > 0 && reader.account.end.is_some()
    });
    assert_eq!(reader.account.end, Some(Error::Evicted));
}
