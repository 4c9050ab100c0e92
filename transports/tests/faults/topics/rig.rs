//! Messages that check themselves, and a publisher and subscribers on one thread.

pub use spinwire::topic::{Delivery, Mode, Publish, Publisher, Start, Subscribe, Subscriber};
pub use spinwire::{Builder, Worker};

use std::time::Instant;

pub use crate::support::*;

pub const MODES: [Mode; 3] = [Mode::Reliable, Mode::Lossy, Mode::Latest];
pub const SMALL_RING: usize = 16 << 10;

pub fn options(kind: TransportKind) -> Builder {
    Builder::ignoring_environment().transports([kind]).requests(16).peers(2)
}

pub fn worker(kind: TransportKind) -> Worker {
    options(kind).build().unwrap()
}

pub fn sleeper(kind: TransportKind) -> Worker {
    options(kind).may_sleep(true).build().unwrap()
}

/// The bytes of a stream's message, of up to 200.
pub fn payload(stream: u64, sequence: u64) -> Vec<u8> {
    let seed = stream ^ sequence.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..sequence * 37 % 201).map(|at| (seed >> (at % 57)) as u8 ^ at as u8).collect()
}

/// Publishes the next message, whose tag is its number.
pub fn publish_next(publisher: &mut Publisher, sequence: u64) -> Result<u64, Error> {
    publisher.publish(sequence, &payload(publisher.stream(), sequence))
}

/// Checks a subscriber's deliveries, and adds them up.
#[derive(Debug, Default)]
pub struct Account {
    pub streams: u64,
    pub stream: u64,
    pub first: u64,
    pub next: u64,
    pub received: u64,
    pub missed: u64,
    pub end: Option<Error>,
}

impl Account {
    pub fn take(&mut self, delivery: Delivery<'_>) {
        if let Delivery::Started { stream, sequence, .. } = delivery {
            assert!(self.streams == 0 || self.end.is_some());
            let streams = self.streams + 1;
            *self = Self { streams, stream, first: sequence, next: sequence, ..Self::default() };
            return;
        }
        assert_eq!(self.end, None);
        match delivery {
            Delivery::Message(message) => {
                let sequence = message.sequence();
                assert_eq!((sequence, message.tag()), (self.next + message.skipped(), sequence));
                assert_eq!(message.data(), payload(self.stream, sequence), "torn");
                assert!(message.data().as_ptr().addr().is_multiple_of(8));
                self.next = sequence + 1;
                self.received += 1;
                self.missed += message.skipped();
            }
            Delivery::Gap { first, count, .. } => {
                assert!(first == self.next && count > 0);
                self.next += count;
                self.missed += count;
            }
            Delivery::Closed => self.end = Some(Error::Closed),
            Delivery::Failed(cause) => self.end = Some(cause),
            _ => panic!("{delivery:?}"),
        }
    }
}

pub struct Reader {
    pub subscriber: Subscriber,
    pub account: Account,
}

impl Reader {
    pub fn new(worker: &mut Worker, topic: impl Into<Subscribe>) -> Self {
        Self { subscriber: worker.subscriber(topic).unwrap(), account: Account::default() }
    }

    pub fn poll(&mut self, limit: usize) -> usize {
        self.subscriber.poll(limit, |delivery| self.account.take(delivery))
    }

    /// Polls until the account satisfies `is_done`.
    #[track_caller]
    pub fn until(&mut self, worker: &mut Worker, is_done: impl Fn(&Account) -> bool) {
        spin(worker, || {
            self.poll(64);
            is_done(&self.account)
        });
    }

    #[track_caller]
    pub fn end(&mut self, worker: &mut Worker) -> Error {
        self.until(worker, |account| account.end.is_some());
        self.account.end.unwrap()
    }
}

/// Makes progress until `is_done`.
#[track_caller]
pub fn spin(worker: &mut Worker, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    for turn in 1_u64.. {
        let work = worker.progress(&mut Hold);
        if is_done() {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "no end in sight");
        if work == 0 && turn.is_multiple_of(64) {
            std::thread::sleep(std::time::Duration::from_micros(50));
        }
    }
}

/// One worker that both publishes and subscribes.
pub struct Rig {
    pub publisher: Publisher,
    pub worker: Worker,
    pub name: Name,
    pub published: u64,
}

impl Rig {
    pub fn new(kind: TransportKind) -> Self {
        Self::with(kind, |topic| topic)
    }

    pub fn with(kind: TransportKind, choose: impl FnOnce(Publish) -> Publish) -> Self {
        let (mut worker, name) = (worker(kind), stable_name(kind, 0));
        let publisher = worker.publisher(choose(Publish::at(name).ring_bytes(SMALL_RING))).unwrap();
        Self { publisher, worker, name, published: 0 }
    }

    /// A subscriber that has started, or failed to.
    #[track_caller]
    pub fn join_with(&mut self, choose: impl FnOnce(Subscribe) -> Subscribe) -> Reader {
        let mut reader = Reader::new(&mut self.worker, choose(Subscribe::to(self.name)));
        spin(&mut self.worker, || reader.poll(1) == 1);
        reader
    }

    #[track_caller]
    pub fn join(&mut self, mode: Mode) -> Reader {
        let reader = self.join_with(|topic| topic.mode(mode));
        assert_eq!(reader.account.end, None);
        reader
    }

    pub fn try_publish(&mut self) -> Result<(), Error> {
        assert_eq!(publish_next(&mut self.publisher, self.published + 1)?, self.published + 1);
        self.published += 1;
        Ok(())
    }

    #[track_caller]
    pub fn publish(&mut self, count: u64) {
        for _ in 0..count {
            self.try_publish().unwrap();
        }
    }

    /// Publishes until a reliable subscriber that does not poll has no more room anywhere.
    pub fn fill(&mut self) {
        let (mut accepted, first) = (Instant::now(), self.published);
        while accepted.elapsed() < millis(50) {
            match self.try_publish() {
                Ok(()) => accepted = Instant::now(),
                Err(error) => assert_eq!(error, Error::Full),
            }
            assert!(self.published - first < SMALL_RING as u64, "nothing holds the publisher");
            self.worker.progress(&mut Hold);
        }
        while self.try_publish().is_ok() {}
    }

    #[track_caller]
    pub fn catch_up(&mut self, reader: &mut Reader) {
        reader.until(&mut self.worker, |account| account.next == self.published + 1);
    }
}
