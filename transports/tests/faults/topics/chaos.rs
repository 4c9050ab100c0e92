//! A publisher and its subscribers are stopped, killed and restarted at random.
//!
//! `TOPIC_FAULTS` sets how many times, and `SOAK_SEED` the seed.

use std::collections::HashMap;

use super::rig::*;

tests!([shm udp] every_account_adds_up_whoever_is_stopped_or_killed);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Says what its stream is, and publishes in bursts until it is cued. Then it says how many.
fn publishing(kind: TransportKind, parent: Parent) {
    let (mut worker, mut random) = (worker(kind), Random(std::process::id().into()));
    let topic = Publish::at(parent.hear()).ring_bytes(SMALL_RING).evict_after(millis(10));
    let (mut publisher, mut published) = (worker.publisher(topic).unwrap(), 0);
    parent.tell(publisher.stream());
    while !parent.has_cued() {
        for _ in 0..random.below(300) {
            published = publish_next(&mut publisher, published + 1).unwrap_or(published);
        }
        worker.progress(&mut Hold);
        std::thread::sleep(random.micros(100));
    }
    publisher.close();
    parent.tell(published);
    spin(&mut worker, || publisher.stats().subscribers == 0);
}

/// Checks all that it gets, and reports each stream's end. It dawdles inside its batches, so that
/// many a signal finds it there, and subscribes again after an eviction.
fn subscribing(kind: TransportKind, parent: Parent) {
    let (mut worker, mut random) = (sleeper(kind), Random(std::process::id().into()));
    let (name, mode) = (parent.hear::<Name>(), MODES[parent.hear::<usize>() % 3]);
    let mut topic = Subscribe::to(name).mode(mode).rejoin(true).start(Start::Oldest);
    loop {
        let mut reader = Reader::new(&mut worker, topic.clone());
        while !reader.subscriber.has_ended() {
            worker.wait(&mut Hold, PATIENCE);
            let account = &mut reader.account;
            reader.subscriber.poll(1 + random.below(100) as usize, |delivery| {
                if random.below(40) == 0 {
                    std::thread::sleep(random.micros(400));
                }
                account.take(delivery);
                let Account { stream, first, next, received, missed, end, .. } = *account;
                assert_eq!(first + received + missed, next);
                match end {
                    None => assert!(mode != Mode::Reliable || missed == 0 || kind == Udp),
                    Some(Error::Evicted) => parent.tell(format!("{stream} evicted {next}")),
                    Some(Error::Closed) => parent.tell(format!("{stream} closed {next}")),
                    Some(Error::PeerLost) => parent.tell(format!("{stream} lost {next}")),
                    Some(other) => panic!("{other}"),
                }
            });
        }
        topic = topic.resume(reader.account.stream, reader.account.next);
    }
}

fn start_publisher(kind: TransportKind, name: Name) -> (Child, u64) {
    let child = Child::spawn(kind, publishing);
    child.tell(name);
    let stream = child.hear();
    (child, stream)
}

fn start_subscriber(kind: TransportKind, name: Name, index: usize) -> Child {
    let child = Child::spawn(kind, subscribing);
    child.tell(name);
    child.tell(index);
    child
}

fn every_account_adds_up_whoever_is_stopped_or_killed(kind: TransportKind) {
    let (faults, seed) = (setting("TOPIC_FAULTS", 100), setting("SOAK_SEED", 1));
    let (name, mut random) = (stable_name(kind, 0), Random(seed));
    let (mut publisher, mut stream) = start_publisher(kind, name);
    let mut subscribers = [0, 1, 2, 3].map(|index| start_subscriber(kind, name, index));
    // Where each stream ended, as its publisher says or else as the first subscriber does.
    let (mut ends, mut reports) = (HashMap::new(), HashMap::<String, u64>::new());
    let mut hear = |subscriber: &Child, ends: &mut HashMap<u64, u64>| {
        while let Some(line) = subscriber.try_hear::<String>() {
            let [stream, how, next] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
            let [stream, next] = [stream, next].map(|word| word.parse::<u64>().unwrap());
            // Through the network, what a crash has left unsent cannot be known.
            if how == "closed" || (how == "lost" && kind == Shm) {
                assert_eq!(*ends.entry(stream).or_insert(next), next, "{line}");
            }
            *reports.entry(how.into()).or_default() += 1;
        }
    };
    for _ in 0..faults {
        std::thread::sleep(random.micros(20_000));
        let index = random.below(4) as usize;
        match random.below(10) {
            0 => {
                publisher.kill();
                (publisher, stream) = start_publisher(kind, name);
            }
            1 => {
                publisher.tell("close");
                ends.insert(stream, publisher.hear::<u64>() + 1).inspect(|_| panic!("ended early"));
                publisher.join();
                (publisher, stream) = start_publisher(kind, name);
            }
            2..5 => {
                subscribers[index].kill();
                subscribers[index] = start_subscriber(kind, name, index);
            }
            fault => {
                let victim = if fault == 5 { &publisher } else { &subscribers[index] };
                victim.stop();
                std::thread::sleep(random.micros(30_000));
                victim.resume();
            }
        }
        subscribers.iter().for_each(|subscriber| hear(subscriber, &mut ends));
    }
    println!("seed {seed}, {faults} faults: {} streams, ends {reports:?}", ends.len());
    assert!(!ends.is_empty() && !reports.is_empty());
    subscribers.iter_mut().chain([&mut publisher]).for_each(Child::kill);
}
