//! Publishers and subscribers whose workers sleep.

use std::time::{Duration, Instant};

use spinwire::{Context, Handler};
use spinwire_linux::wait_readable;

use super::rig::*;

tests!([shm udp]
    no_wakeup_is_lost_in_either_direction,
    refused_publisher_wakes_when_there_is_room,
    publishers_death_wakes_its_subscriber,
    subscriber_that_is_not_polled_need_not_keep_its_worker_awake,
);
tests!([shm]
    descriptor_is_quiet_until_the_publishers_next_progress,
    publisher_may_leave_sleepers_to_their_own_timers,
    publishing_and_polling_make_no_system_call,
);

impl Handler for Account {
    fn on_topic(&mut self, _: &mut Context, _: u64, delivery: Delivery<'_>) {
        self.take(delivery);
    }
}

const ROUNDS: u64 = 300;

/// One side polls its subscriber, and the other has it attached.
fn no_wakeup_is_lost_in_either_direction(kind: TransportKind) {
    let mut child = Child::spawn(kind, |kind, parent| {
        let (mut worker, mut account, mut random) = (sleeper(kind), Account::default(), Random(1));
        let mut publisher = worker.publisher(parent.hear::<Name>()).unwrap();
        let pings = worker.subscriber(Subscribe::to(parent.hear()).start(Start::Oldest)).unwrap();
        worker.attach(0, pings).unwrap();
        for round in 1..=ROUNDS {
            while account.received < round {
                assert!(worker.wait(&mut account, PATIENCE));
            }
            std::thread::sleep(random.micros(200));
            publish_next(&mut publisher, round).unwrap();
        }
        while account.end.is_none() {
            assert!(worker.wait(&mut account, PATIENCE));
        }
    });
    let (mut worker, mut random) = (sleeper(kind), Random(2));
    let [pings, pongs] = [0, 1].map(|number| stable_name(kind, number));
    child.tell(pongs);
    child.tell(pings);
    let mut publisher = worker.publisher(pings).unwrap();
    let mut reader =
        Reader::new(&mut worker, Subscribe::to(pongs).mode(Mode::Reliable).start(Start::Oldest));
    for round in 1..=ROUNDS {
        publish_next(&mut publisher, round).unwrap();
        while reader.poll(1) > 0 || reader.account.received < round {
            if reader.account.received < round {
                assert!(worker.wait(&mut Hold, PATIENCE));
            }
        }
        std::thread::sleep(random.micros(200));
    }
    drop(publisher);
    child.join();
}

fn refused_publisher_wakes_when_there_is_room(kind: TransportKind) {
    let (mut worker, name) = (sleeper(kind), stable_name(kind, 0));
    let mut publisher = worker.publisher(Publish::at(name).ring_bytes(4096)).unwrap();
    let mut child = Child::spawn(kind, |kind, parent| {
        let mut worker = sleeper(kind);
        let mut reader =
            Reader::new(&mut worker, Subscribe::to(parent.hear()).mode(Mode::Reliable));
        while reader.account.end.is_none() {
            assert!(worker.wait(&mut Hold, PATIENCE));
            reader.poll(8);
        }
        assert_eq!((reader.account.received, reader.account.end), (3000, Some(Error::Closed)));
    });
    child.tell(name);
    while publisher.stats().subscribers == 0 {
        assert!(worker.wait(&mut Hold, PATIENCE));
    }
    for sequence in 1..=3000 {
        while publish_next(&mut publisher, sequence) == Err(Error::Full) {
            assert!(worker.wait(&mut Hold, PATIENCE));
        }
    }
    publisher.close();
    while publisher.stats().subscribers > 0 {
        assert!(worker.wait(&mut Hold, PATIENCE));
    }
    child.join();
}

fn publishers_death_wakes_its_subscriber(kind: TransportKind) {
    let (mut worker, name) = (sleeper(kind), stable_name(kind, 0));
    let child = Child::spawn(kind, |kind, parent| {
        let mut worker = sleeper(kind);
        let _publisher = worker.publisher(parent.hear::<Name>()).unwrap();
        let subscriber: process::ThreadPath = parent.hear();
        spin(&mut worker, || parent.has_cued());
        subscriber.await_sleep();
        process::crash();
    });
    child.tell(name);
    child.tell(process::ThreadPath::current());
    let mut reader = Reader::new(&mut worker, name);
    while reader.account.end.is_none() {
        assert!(worker.wait(&mut Hold, PATIENCE));
        if reader.poll(1) == 1 && reader.account.end.is_none() {
            child.tell("die");
        }
    }
    assert_eq!(reader.account.end, Some(Error::PeerLost));
}

/// A subscriber on a worker of its own, which is armed.
fn armed(rig: &mut Rig, kind: TransportKind) -> (Worker, Reader) {
    let mut worker = sleeper(kind);
    let mut reader = Reader::new(&mut worker, rig.name);
    spin(&mut rig.worker, || {
        worker.progress(&mut Hold);
        reader.poll(1);
        reader.account.streams == 1 && worker.arm().unwrap()
    });
    (worker, reader)
}

fn is_woken(worker: &Worker) -> bool {
    wait_readable(worker.descriptor().unwrap(), Some(Duration::ZERO))
}

fn descriptor_is_quiet_until_the_publishers_next_progress(kind: TransportKind) {
    let mut rig = Rig::with(kind, |topic| topic);
    let (mut worker, mut reader) = armed(&mut rig, kind);
    for _ in 0..3 {
        rig.worker.progress(&mut Hold);
        rig.publish(2);
        assert!(!is_woken(&worker));
        rig.worker.progress(&mut Hold);
        assert!(is_woken(&worker));
        worker.progress(&mut Hold);
        assert_eq!((reader.poll(1), worker.arm()), (1, Ok(false)));
        assert_eq!((reader.poll(1), worker.arm()), (1, Ok(true)));
    }
}

fn publisher_may_leave_sleepers_to_their_own_timers(kind: TransportKind) {
    let mut rig = Rig::with(kind, |topic| topic.wake_sleepers(false));
    let (worker, mut reader) = armed(&mut rig, kind);
    rig.publish(1);
    rig.worker.housekeep();
    rig.worker.progress(&mut Hold);
    assert_eq!((is_woken(&worker), reader.poll(1)), (false, 1));
    rig.publisher.close();
    assert!(is_woken(&worker));
}

fn subscriber_that_is_not_polled_need_not_keep_its_worker_awake(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let (mut worker, mut reader) = armed(&mut rig, kind);
    rig.publish(1);
    spin(&mut rig.worker, || worker.progress(&mut Hold) == 0 && reader.subscriber.is_readable());
    assert!(worker.wait(&mut Hold, PATIENCE) && !worker.arm().unwrap());
    reader.subscriber.wake_worker(false);
    let start = Instant::now();
    assert!(!worker.wait(&mut Hold, millis(20)) && start.elapsed() >= millis(20));
    assert_eq!((worker.arm(), reader.poll(1)), (Ok(true), 1));
}

fn publishing_and_polling_make_no_system_call(kind: TransportKind) {
    let mut rig = Rig::new(kind);
    let (_asleep, mut readers) = (armed(&mut rig, kind), MODES.map(|mode| rig.join(mode)));
    seccomp::filter(
        &[libc::SYS_exit_group],
        libc::SECCOMP_RET_ALLOW,
        libc::SECCOMP_RET_KILL_PROCESS,
    );
    let mut delivered = 0;
    for _ in 0..100 {
        while rig.publisher.publish(0, &[7; 100]).is_ok() {}
        delivered += readers.iter_mut().map(|it| it.subscriber.poll(1000, |_| {})).sum::<usize>();
    }
    // SAFETY: it only ends the process, without the calls that `exit` makes.
    #[allow(unsafe_code)]
    unsafe {
        libc::_exit((delivered < 20_000).into())
    }
}
