//! Subscribing to a topic.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use spinwire::topic::{self, Start, Subscribe};
use spinwire::{Context, Error, Name, PrivateData};

use super::{MODES, TopicStats};
use crate::arguments::{Growable, Room, bytes, required, text};
use crate::handles::Worker;
use crate::slots::{Slot, with_context, with_state};
use crate::status::{Status, report};

/// The subscriber has joined a publisher. This comes before anything else of its stream.
pub const SPINWIRE_TOPIC_STARTED: u32 = 1;
/// A message.
pub const SPINWIRE_TOPIC_MESSAGE: u32 = 2;
/// Messages that the subscriber will never get.
pub const SPINWIRE_TOPIC_GAP: u32 = 3;
/// The publisher has closed the topic, and every message was delivered or was in a gap.
pub const SPINWIRE_TOPIC_CLOSED: u32 = 4;
/// The subscriber could not join, was evicted, or has lost its publisher.
pub const SPINWIRE_TOPIC_FAILED: u32 = 5;

/// The reading end of a topic.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Subscriber {
    bits: u64,
}

pub(super) enum Entry {
    Polled(Box<topic::Subscriber>),
    /// A poll has taken it out, so that its callback can use the table.
    BeingPolled,
    /// The worker has it, with the handle as its key.
    Attached(Visit, *mut c_void),
}

type Visit = unsafe extern "C" fn(*mut c_void, Worker, *const Delivery);

/// Shows an attached subscriber's callback a delivery.
#[inline]
pub(crate) fn deliver(slot: &Slot, cx: &mut Context, bits: u64, delivery: topic::Delivery<'_>) {
    let Ok(&mut Entry::Attached(visit, context)) = slot.topics.borrow_mut().subscribers.get(bits)
    else {
        return;
    };
    slot.lent.set(Some(cx.into()));
    // SAFETY: the program set this callback for such an argument, and it does not unwind.
    unsafe { visit(context, slot.handle(), &Delivery::new(bits, delivery)) };
    slot.lent.set(None);
}

/// One thing that has happened on a topic. It and what it points at are lent for the callback.
#[repr(C)]
pub struct Delivery {
    /// `sizeof` this struct in the library.
    size: usize,
    /// Whose it is.
    subscriber: Subscriber,
    /// A `SPINWIRE_TOPIC_*`. Ignore those that you do not know.
    kind: u32,
    /// The cause of a failure.
    status: Status,
    /// The number of the message, of the first in the gap, or of the first to come after the start.
    sequence: u64,
    /// The messages in the gap, or those that a latest subscriber has skipped to get to this one.
    count: u64,
    /// At the start: a random number, which no other publisher has, nor this one after a restart.
    stream: u64,
    /// The 64 bits that the publisher gave the message.
    tag: u64,
    /// The message, 8-byte aligned.
    data: *const c_void,
    /// Its length.
    len: usize,
}

// SAFETY: it starts with its size, and has only integers and a raw pointer.
unsafe impl Growable for Delivery {}

impl Delivery {
    #[inline(always)]
    fn new(bits: u64, delivery: topic::Delivery<'_>) -> Self {
        let base =
            Self { size: size_of::<Self>(), subscriber: Subscriber { bits }, ..Self::zeroed() };
        match delivery {
            topic::Delivery::Message(message) => Self {
                kind: SPINWIRE_TOPIC_MESSAGE,
                sequence: message.sequence(),
                count: message.skipped(),
                tag: message.tag(),
                data: message.data().as_ptr().cast(),
                len: message.data().len(),
                ..base
            },
            topic::Delivery::Started { stream, sequence, .. } => {
                Self { kind: SPINWIRE_TOPIC_STARTED, stream, sequence, ..base }
            }
            topic::Delivery::Gap { first, count, .. } => {
                Self { kind: SPINWIRE_TOPIC_GAP, sequence: first, count, ..base }
            }
            topic::Delivery::Closed => Self { kind: SPINWIRE_TOPIC_CLOSED, ..base },
            topic::Delivery::Failed(error) => {
                Self { kind: SPINWIRE_TOPIC_FAILED, status: report(error), ..base }
            }
            _ => base,
        }
    }
}

/// How to subscribe. Zero stands for the default in each.
#[repr(C)]
pub struct SubscriberOptions {
    /// `sizeof` this struct.
    size: usize,
    /// The number of the message to start from, so that 1 gives the oldest that the ring holds.
    /// Default: the next.
    start: u64,
    /// The stream to which `start` belongs. From any other, it starts with the oldest message.
    stream: u64,
    /// Only messages whose tag equals this one in the bits of `mask` are delivered.
    tag: u64,
    /// Default: all are.
    mask: u64,
    /// Gives up if no publisher has let it in after this long. Default: never.
    retry_ns: u64,
    /// What the publisher learns of this subscriber.
    private_data: *const c_void,
    /// Its length.
    private_data_len: usize,
    /// Attaches it: while the worker has a handler, progress polls the subscriber with this
    /// callback. Default: the program polls it.
    on_delivery: Option<
        unsafe extern "C" fn(context: *mut c_void, worker: Worker, delivery: *const Delivery),
    >,
    /// The first argument of `on_delivery`.
    context: *mut c_void,
    /// `SPINWIRE_MODE_LOSSY`, `SPINWIRE_MODE_RELIABLE` or `SPINWIRE_MODE_LATEST`.
    mode: u32,
    /// After its publisher has closed or was lost, it waits for the next.
    rejoin: bool,
}

// SAFETY: it starts with its size, and has only integers, flags and pointers that may be null.
unsafe impl Growable for SubscriberOptions {}

impl SubscriberOptions {
    unsafe fn apply(&self, name: Name) -> Result<Subscribe, Error> {
        let mode = MODES.iter().find(|it| it.0 == self.mode);
        let mode = mode.ok_or(Error::Invalid("a subscriber's `mode` is not one of the three"))?.1;
        // SAFETY: the crate's contract.
        let private_data = unsafe { bytes(self.private_data, self.private_data_len) }?;
        let mut topic = Subscribe::to(name).mode(mode).filter(self.tag, self.mask);
        topic = topic.private_data(PrivateData::new(private_data)?).rejoin(self.rejoin);
        topic = match (self.stream, self.start) {
            (0, 0) => topic,
            (0, sequence) => topic.start(Start::Sequence(sequence)),
            (stream, sequence) => topic.resume(stream, sequence),
        };
        Ok(match self.retry_ns {
            0 => topic,
            retry_ns => topic.retry_for(Duration::from_nanos(retry_ns)),
        })
    }
}

/// Subscribes to a topic, whose publisher need not exist yet. The worker's progress finds it, and
/// notices its death. Looking up a host's name may block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_subscriber_create(
    worker: Worker,
    name: *const c_char,
    options: *const SubscriberOptions,
    subscriber: Option<&mut MaybeUninit<Subscriber>>,
) -> Status {
    with_state(worker, |state| {
        // SAFETY: the crate's contract.
        let (out, options) = (required(subscriber)?, unsafe { SubscriberOptions::read(options) }?);
        // SAFETY: the crate's contract.
        let made = state.worker.subscriber(unsafe { options.apply(text(name)?.parse()?) }?)?;
        let bits =
            Slot::of(worker)?.topics.borrow_mut().subscribers.insert(|bits| {
                match options.on_delivery {
                    Some(visit) => state
                        .worker
                        .attach(bits, made)
                        .map(|()| Entry::Attached(visit, options.context)),
                    None => Ok(Entry::Polled(Box::new(made))),
                }
            })?;
        out.write(Subscriber { bits });
        Ok(())
    })
}

/// Calls `visit`, which is a callback like a handler's, for up to `limit` deliveries. Returns how
/// many, or a negative status. While it has something to deliver, `spinwire_wait` returns at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_subscriber_poll(
    worker: Worker,
    subscriber: Subscriber,
    limit: c_int,
    visit: Option<
        unsafe extern "C" fn(context: *mut c_void, worker: Worker, delivery: *const Delivery),
    >,
    context: *mut c_void,
) -> c_int {
    with_context(worker, |cx| {
        let (slot, bits, visit) = (Slot::of(worker)?, subscriber.bits, required(visit)?);
        let swap =
            |new| Ok(std::mem::replace(slot.topics.borrow_mut().subscribers.get(bits)?, new));
        let mut entry = swap(Entry::BeingPolled)?;
        let count = if let Entry::Polled(subscriber) = &mut entry {
            let outer = slot.lent.replace(Some(cx.into()));
            // SAFETY: the program passed this callback for such an argument, and it does not unwind.
            let visit = |it: topic::Delivery<'_>| unsafe {
                visit(context, worker, &Delivery::new(bits, it))
            };
            let count = subscriber.poll(limit.try_into().unwrap_or(0), visit);
            slot.lent.set(outer);
            Ok(count as Status)
        } else {
            Err(Error::Invalid("the subscriber is attached, or is being polled already"))
        };
        swap(entry).and(count)
    })
}

/// Reads a subscriber's counters. A callback may not call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_subscriber_stats(
    worker: Worker,
    subscriber: Subscriber,
    stats: *mut TopicStats,
) -> Status {
    with_state(worker, |state| {
        // SAFETY: the crate's contract.
        let (room, bits) = (unsafe { Room::new(stats) }?, subscriber.bits);
        let stats = match Slot::of(worker)?.topics.borrow_mut().subscribers.get(bits)? {
            Entry::Polled(subscriber) => subscriber.stats(),
            _ => {
                let subscriber = state.worker.detach(bits).ok_or(Error::Closed)?;
                let stats = subscriber.stats();
                state.worker.attach(bits, subscriber).map(|()| stats)?
            }
        };
        room.write(TopicStats { lag: stats.lag, missed: stats.missed, ..stats.network.into() });
        Ok(())
    })
}

/// Unsubscribes, and frees the subscriber. A callback may not call it.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_subscriber_destroy(worker: Worker, subscriber: Subscriber) -> Status {
    with_state(worker, |state| {
        state.worker.detach(subscriber.bits);
        Slot::of(worker)?.topics.borrow_mut().subscribers.remove(subscriber.bits)
    })
}
