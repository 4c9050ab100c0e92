//! Forks, other users, strangers, shortages, and subscribers that misbehave.

#![allow(unsafe_code)]

use std::net::UdpSocket;
use std::path::Path;

use rustix::process::{Resource, Uid};
use spinwire_linux::{LocalAddress, LocalSocket};

use super::rig::*;

tests!([shm udp]
    forked_child_is_refused_and_harms_nobody,
    strangers_do_not_disturb_a_topic,
    stopped_subscribers_cost_the_others_nothing,
);
tests!([shm]
    subscriber_cannot_write_the_ring,
    subscriber_that_writes_garbage_harms_no_other,
    death_is_noticed_although_a_child_keeps_the_socket,
    crowd_joins_and_costs_the_publisher_little_memory,
    accepting_resumes_after_a_shortage_of_descriptors,
    topic_at_a_path_is_taken_over_after_a_crash,
);
tests!([shm udp] #[ignore = "needs root: run .ci/faults"] other_users_need_permission);

/// Runs `body` in a forked copy of this process, and waits for it to succeed.
fn in_fork(body: impl FnOnce()) {
    // SAFETY: a test's process has one thread.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            body();
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(child, &raw mut status, 0), status), (child, 0));
    }
}

fn forked_child_is_refused_and_harms_nobody(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let reader = rig.join(Mode::Reliable);
    rig.publish(5);
    let mut parts = Some((rig, reader));
    in_fork(|| {
        let (mut rig, mut reader) = parts.take().unwrap();
        assert_eq!(rig.try_publish(), Err(Error::Forked));
        assert_eq!((reader.poll(9), reader.account.end), (1, Some(Error::Forked)));
        rig.publisher.close();
    });
    let (mut rig, mut reader) = parts.unwrap();
    rig.publish(5);
    rig.catch_up(&mut reader);
    assert_eq!(rig.join_with(|topic| topic.start(Start::Oldest)).account.first, 1);
    // A child that takes the worker over can have topics of its own.
    in_fork(|| {
        rig.name = stable_name(kind, 1);
        rig.publisher = rig.worker.publisher(rig.name).unwrap();
        rig.join(Mode::Lossy);
    });
}

fn strangers_do_not_disturb_a_topic(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let (mut reader, mut random) = (rig.join(Mode::Reliable), Random(3));
    let (socket, mut connections) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Vec::new());
    let local_name = format!("spinwire/topic/{}", rig.name);
    for round in 0..200 {
        let mut noise: Vec<u8> =
            (0..1 + random.below(90)).map(|_| random.below(256) as u8).collect();
        noise.splice(..0, [0xb7, 1, round % 9].into_iter().filter(|_| round % 2 == 0));
        rig.name.socket_addr().map(|address| socket.send_to(&noise, address).unwrap());
        let connection = LocalSocket::connect(LocalAddress::Abstract(&local_name)).unwrap();
        if round % 3 == 0 {
            connection.send(&noise, &[]).unwrap();
        }
        connections.push(connection);
        rig.publish(1);
        rig.catch_up(&mut reader);
    }
    let _late = rig.join(Mode::Lossy);
    assert_eq!(rig.publisher.stats().subscribers, 2);
    spin(&mut rig.worker, || kind == Shm || rig.publisher.stats().network.foreign > 100);
}

fn stopped_subscribers_cost_the_others_nothing(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let child = Child::spawn(kind, |kind, parent| {
        let (mut worker, name) = (sleeper(kind), parent.hear::<Name>());
        let mut readers = [(); 8].map(|()| Reader::new(&mut worker, name));
        readers.iter_mut().for_each(|it| it.until(&mut worker, |account| account.streams == 1));
        while !worker.arm().unwrap() {
            worker.progress(&mut Hold);
        }
        parent.tell("asleep");
        let published: u64 = parent.hear();
        readers.iter_mut().for_each(|it| it.until(&mut worker, |account| account.next > published));
        parent.tell("caught up");
    });
    child.tell(rig.name);
    spin(&mut rig.worker, || child.has_cued());
    child.stop();
    let mut reader = rig.join(Mode::Lossy);
    for _ in 0..200 {
        rig.publish(40);
        rig.catch_up(&mut reader);
    }
    assert_eq!(reader.account.missed, 0);
    child.tell(rig.published);
    child.resume();
    spin(&mut rig.worker, || child.has_cued());
}

/// The start and length of each of this process's mappings of the memory files with `label`.
fn mappings(label: &str) -> Vec<(*mut u8, usize)> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let range = |line: &str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).unwrap());
        (std::ptr::with_exposed_provenance_mut(start), end - start)
    };
    maps.lines().filter(|line| line.contains(label)).map(range).collect()
}

fn subscriber_cannot_write_the_ring(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut child = Child::spawn(kind, |kind, parent| {
        let mut worker = worker(kind);
        let mut reader =
            Reader::new(&mut worker, Subscribe::to(parent.hear()).mode(Mode::Reliable));
        reader.until(&mut worker, |account| account.streams == 1);
        let [(start, len)] = mappings("spinwire-topic ")[..] else { panic!("not one ring") };
        system::limit(Resource::Core, Some(0));
        // SAFETY: the process is meant to end here.
        unsafe {
            assert_eq!(libc::mprotect(start.cast(), len, libc::PROT_READ | libc::PROT_WRITE), -1);
            libc::signal(libc::SIGSEGV, libc::SIG_DFL);
            start.write_volatile(1);
        }
    });
    child.tell(rig.name);
    spin(&mut rig.worker, || child.status().is_some());
    assert_eq!(
        std::os::unix::process::ExitStatusExt::signal(&child.status().unwrap()),
        Some(libc::SIGSEGV)
    );
}

fn subscriber_that_writes_garbage_harms_no_other(kind: TransportKind) {
    let mut rig = Rig::with(kind, |topic| topic.evict_after(millis(20)));
    let child = Child::spawn(kind, |kind, parent| {
        let (mut worker, name, mut random) = (sleeper(kind), parent.hear::<Name>(), Random(4));
        let mut readers =
            MODES.map(|mode| Reader::new(&mut worker, Subscribe::to(name).mode(mode)));
        readers.iter_mut().for_each(|it| it.until(&mut worker, |account| account.streams == 1));
        parent.tell("joined");
        let pages = [mappings("spinwire-cursor"), mappings("spinwire-sleepers")].concat();
        loop {
            for ((start, _), word) in
                pages.iter().flat_map(|page| (0..8).map(move |word| (page, word)))
            {
                let garbage = random.below(u64::MAX) >> random.below(64) >> random.below(64);
                // SAFETY: the page is this process's to write, and its subscribers are not polled.
                unsafe { start.cast::<u64>().add(word).write_volatile(garbage) };
            }
            std::thread::sleep(random.micros(100));
        }
    });
    child.tell(rig.name);
    spin(&mut rig.worker, || child.has_cued());
    let mut worker = sleeper(kind);
    let mut reader = Reader::new(&mut worker, rig.name);
    spin(&mut rig.worker, || {
        worker.progress(&mut Hold) + reader.poll(1) > 0 && reader.account.streams == 1
    });
    for _ in 0..2000 {
        spin(&mut worker, || true);
        assert!(worker.arm().unwrap());
        spin(&mut rig.worker, || publish_next(&mut rig.publisher, reader.account.next).is_ok());
        assert!(rig.publisher.subscribers().len() >= 3);
        let descriptor = worker.descriptor().unwrap();
        spin(&mut rig.worker, || spinwire_linux::wait_readable(descriptor, Some(millis(0))));
        assert_eq!((reader.poll(9), reader.account.missed), (1, 0));
    }
}

fn death_is_noticed_although_a_child_keeps_the_socket(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut child = Child::spawn(kind, |kind, parent| {
        let mut worker = worker(kind);
        let _subscriber = worker.subscriber(Subscribe::to(parent.hear()).mode(Mode::Reliable));
        let _publisher = worker.publisher(parent.hear::<Name>()).unwrap();
        spin(&mut worker, || parent.has_cued());
        // SAFETY: the process has one thread. Its child ends with the test's side of the channel.
        unsafe {
            if libc::fork() == 0 {
                spinwire_linux::wait_readable(std::io::stdin(), Some(PATIENCE));
                libc::_exit(0);
            }
        }
        process::crash();
    });
    let theirs = stable_name(kind, 1);
    child.tell(rig.name);
    child.tell(theirs);
    let mut reader = Reader::new(&mut rig.worker, theirs);
    reader.until(&mut rig.worker, |account| account.streams == 1);
    spin(&mut rig.worker, || rig.publisher.stats().subscribers == 1);
    child.tell("die");
    let start = std::time::Instant::now();
    assert_eq!(reader.end(&mut rig.worker), Error::PeerLost);
    spin(&mut rig.worker, || rig.publisher.stats().subscribers == 0 && child.status().is_some());
    assert!(start.elapsed() < PATIENCE / 2);
}

fn crowd_joins_and_costs_the_publisher_little_memory(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let before_kib = system::memory_kib();
    let child = Child::spawn(kind, |kind, parent| {
        let (mut worker, name) = (sleeper(kind), parent.hear::<Name>());
        let mut readers: Vec<_> = (0..256).map(|_| Reader::new(&mut worker, name)).collect();
        parent.tell("all are calling");
        readers.iter_mut().for_each(|it| it.until(&mut worker, |account| account.received == 1));
        parent.tell("done");
    });
    child.tell(rig.name);
    child.await_cue();
    spin(&mut rig.worker, || rig.publisher.stats().subscribers == 256);
    let each_bytes = (system::memory_kib() - before_kib) * 1024 / 256;
    println!("{each_bytes} bytes for each subscriber");
    assert!(each_bytes <= 16 << 10);
    rig.publish(1);
    spin(&mut rig.worker, || child.has_cued());
}

fn accepting_resumes_after_a_shortage_of_descriptors(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let mut present = rig.join(Mode::Reliable);
    let mut child = Child::spawn(kind, |kind, parent| {
        let mut worker = worker(kind);
        let mut reader =
            Reader::new(&mut worker, Subscribe::to(parent.hear()).mode(Mode::Reliable));
        parent.tell("calling");
        reader.until(&mut worker, |account| account.streams == 1);
    });
    system::limit(Resource::Nofile, Some(100));
    let mut hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
    child.tell(rig.name);
    child.await_cue();
    // The socket, the cursor and the process each take one.
    for _ in 0..3 {
        let start = std::time::Instant::now();
        while start.elapsed() < millis(80) {
            rig.publish(1);
            rig.catch_up(&mut present);
        }
        assert_eq!(rig.publisher.stats().subscribers, 1);
        hoard.pop();
    }
    spin(&mut rig.worker, || child.status().is_some());
    child.join();
}

fn topic_at_a_path_is_taken_over_after_a_crash(kind: TransportKind) {
    let path = std::env::temp_dir().join(format!("spinwire-topic-{}.sock", std::process::id()));
    let name: Name = path.to_str().unwrap().parse().unwrap();
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    let mut worker = worker(kind);
    let mut reader = Reader::new(&mut worker, name);
    let publisher = worker.publisher(name).unwrap();
    reader.until(&mut worker, |account| account.streams == 1);
    drop(publisher);
    assert!(!Path::new(&path).exists());
}

/// A topic with a port serves them through the network instead.
fn other_users_need_permission(kind: TransportKind) {
    const NOBODY: u32 = 65_534;
    for (is_allowed, publisher_changes_user) in [(false, false), (true, false), (false, true)] {
        let name = stable_name(kind, 0);
        let mut publishing = Child::spawn(kind, |_, parent| {
            let mut worker = options(Shm).other_users(parent.hear()).build().unwrap();
            let _publisher = worker.publisher(parent.hear::<Name>()).unwrap();
            if parent.hear() {
                rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
            }
            parent.tell("ready");
            spin(&mut worker, || parent.has_cued());
        });
        let subscribing = Child::spawn(kind, |_, parent| {
            rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
            let mut worker = options(Shm).other_users(parent.hear()).build().unwrap();
            let mut reader = Reader::new(&mut worker, parent.hear::<Name>());
            spin(&mut worker, || reader.poll(1) == 1);
            let is_shared = !mappings("spinwire-sleepers").is_empty();
            parent.tell(
                reader.account.end.map_or(format!("shared: {is_shared}"), |it| it.to_string()),
            );
        });
        publishing.tell(is_allowed);
        publishing.tell(name);
        publishing.tell(publisher_changes_user);
        publishing.await_cue();
        subscribing.tell(is_allowed);
        subscribing.tell(name);
        let expected = match (is_allowed || publisher_changes_user, kind) {
            (true, _) => "shared: true",
            (false, Udp) => "shared: false",
            (false, _) => "another user",
        };
        let outcome = subscribing.hear::<String>();
        assert!(outcome.contains(expected), "{outcome}");
        publishing.tell("done");
        publishing.join();
    }
}
