//! Publishers and subscribers. They are kept here so that the driver can look at them, and so that
//! they end with the worker.

use std::collections::BTreeMap;

use super::{Interest, Tables, spare_or_new};
use crate::topic::{self, Delivery, Publisher, Subscriber};
use crate::{Buffer, Error};

/// A topic's message, with a copy of its data.
#[derive(Debug)]
pub struct TopicMessage {
    stream: u64,
    sequence: u64,
    tag: u64,
    missed: u64,
    data: Buffer,
}

impl TopicMessage {
    /// The publisher's random number, which is another after a restart.
    pub fn stream(&self) -> u64 {
        self.stream
    }

    /// Its number. A stream's first message has 1.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The 64 bits that the publisher gave it.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// How many messages the subscriber has missed or skipped since the one before.
    pub fn missed(&self) -> u64 {
        self.missed
    }

    /// The data.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The buffer that holds the data, and nothing more.
    pub fn into_buffer(self) -> Buffer {
        self.data
    }
}

pub(in crate::futures) struct Reader {
    pub subscriber: Subscriber,
    pub spare: Buffer,
    stream: Option<u64>,
    missed: u64,
    /// Why it could not join.
    refusal: Option<Error>,
}

impl Reader {
    pub fn new(subscriber: Subscriber) -> Self {
        Self { subscriber, spare: Buffer::empty(), stream: None, missed: 0, refusal: None }
    }

    /// Takes the first delivery, which is a start or a failure.
    pub fn join(&mut self) -> Option<Result<(), Error>> {
        if self.stream.is_none() && self.refusal.is_none() {
            self.step();
        }
        self.refusal.map(Err).or(self.stream.map(|_| Ok(())))
    }

    /// The next message or failure. It passes over starts and gaps, but only so many.
    pub fn next(&mut self) -> Option<Result<TopicMessage, Error>> {
        (0..4).find_map(|_| self.step())
    }

    fn step(&mut self) -> Option<Result<TopicMessage, Error>> {
        let Self { subscriber, spare, stream, missed, refusal } = self;
        let mut item = None;
        subscriber.poll(1, |delivery| match delivery {
            Delivery::Started { stream: started, .. } => *stream = Some(started),
            Delivery::Gap { count, .. } => *missed += count,
            Delivery::Message(message) => {
                item = Some(copy(&message, spare).map(|data| TopicMessage {
                    stream: stream.unwrap_or_default(),
                    sequence: message.sequence(),
                    tag: message.tag(),
                    missed: std::mem::take(missed) + message.skipped(),
                    data,
                }));
            }
            Delivery::Failed(error) => {
                *refusal = stream.is_none().then_some(error);
                item = Some(Err(error));
            }
            Delivery::Closed => {}
        });
        item
    }
}

fn copy(message: &topic::Message<'_>, spare: &mut Buffer) -> Result<Buffer, Error> {
    let mut data = spare_or_new(spare, message.data().len())?;
    data.copy_from_slice(message.data());
    Ok(data)
}

/// Each is known by a number that is never used again.
#[derive(Default)]
pub(in crate::futures) struct Topics {
    pub publishers: BTreeMap<u64, Publisher>,
    pub readers: BTreeMap<u64, Reader>,
    last_number: u64,
}

impl Topics {
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Whether a poll of that subscriber has something to do, if only to find it gone.
    pub fn is_readable(&self, number: u64) -> bool {
        let reader = self.readers.get(&number);
        reader.is_none_or(|it| it.subscriber.is_readable() || it.subscriber.has_ended())
    }
}

impl Tables {
    /// A topic's message is no work of a pass, so each pass is followed by this. Says whether it
    /// woke a future.
    #[inline]
    pub fn notify_readers(&mut self) -> bool {
        let mut has_woken = false;
        if self.watchers.has_readers() {
            self.watchers.notify(&mut self.wakers, |interest| {
                let is_due = matches!(interest, Interest::Topic(it) if self.topics.is_readable(it));
                has_woken |= is_due;
                is_due
            });
        }
        has_woken
    }

    /// A subscriber that no future waits for must not keep the worker awake.
    pub fn prepare_topics_for_sleep(&mut self) {
        for (&number, reader) in &mut self.topics.readers {
            reader.subscriber.wake_worker(self.watchers.has(Interest::Topic(number)));
        }
    }

    pub fn remove_reader(&mut self, number: u64) -> Option<Reader> {
        self.notify(|it| it == Interest::Topic(number));
        self.topics.readers.remove(&number)
    }

    /// The caller drops it outside the lock, with whatever its admission function holds.
    pub fn remove_publisher(&mut self, number: u64) -> Option<Publisher> {
        self.notify(|it| it == Interest::Work);
        self.topics.publishers.remove(&number)
    }

    pub fn close_publishers(&mut self, is_chosen: impl Fn(u64) -> bool) {
        let publishers = self.topics.publishers.iter_mut();
        publishers.filter(|(number, _)| is_chosen(**number)).for_each(|(_, it)| it.close());
        self.notify(|it| it == Interest::Work);
    }
}
