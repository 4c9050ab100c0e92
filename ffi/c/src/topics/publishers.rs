//! Publishing a topic.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use spinwire::topic::{self, Publish, SubscriberId};
use spinwire::{Error, Name, Verdict};

use super::{MODES, TopicStats, with_topics};
use crate::arguments::{Growable, Room, bytes, required, text, write_text};
use crate::handles::Worker;
use crate::slots::{Slot, with_state};
use crate::stats::Origin;
use crate::status::{SPINWIRE_NO_MESSAGE, SPINWIRE_OK, STALE_TOPIC, Status};
use crate::worker::SPINWIRE_MAX_PRIVATE_DATA;

/// The writing end of a topic.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Publisher {
    bits: u64,
}

pub(super) struct Entry {
    publisher: topic::Publisher,
    /// The length of the message that is being written in place.
    claimed: Option<usize>,
}

/// A subscriber, as its publisher sees it.
#[repr(C)]
pub struct SubscriberInfo {
    /// `sizeof` this struct.
    size: usize,
    /// Its number, which is never zero. Later subscribers have higher ones.
    id: u64,
    /// The messages that it has yet to read.
    lag: u64,
    /// The messages that it has missed or skipped.
    missed: u64,
    /// What it sent along.
    private_data: [u8; SPINWIRE_MAX_PRIVATE_DATA],
    /// Its length.
    private_data_len: usize,
    /// Its process and user if it reads shared memory, or else where its datagrams come from.
    origin: Origin,
    /// `SPINWIRE_MODE_LOSSY`, `SPINWIRE_MODE_RELIABLE` or `SPINWIRE_MODE_LATEST`.
    mode: u32,
    /// Whether it gets its data by multicast.
    is_multicast: bool,
    /// Whether it is why the last message was refused.
    is_blocking: bool,
}

// SAFETY: it starts with its size, and has only integers and flags.
unsafe impl Growable for SubscriberInfo {}

impl From<&topic::SubscriberInfo> for SubscriberInfo {
    fn from(info: &topic::SubscriberInfo) -> Self {
        let mut view = Self {
            size: size_of::<Self>(),
            id: info.id.to_bits(),
            lag: info.lag,
            missed: info.missed,
            private_data_len: info.private_data.len(),
            mode: MODES.iter().find(|it| it.1 == info.mode).map_or(u32::MAX, |it| it.0),
            origin: info.origin.into(),
            is_multicast: info.is_multicast,
            is_blocking: info.is_blocking,
            ..Self::zeroed()
        };
        view.private_data[..info.private_data.len()].copy_from_slice(&info.private_data);
        view
    }
}

/// A topic's rules. Zero stands for the default in each.
#[repr(C)]
pub struct PublisherOptions {
    /// `sizeof` this struct.
    size: usize,
    /// A power of two from 4 KiB to 1 GiB, of which a message may have an eighth. Default: 1 MiB.
    ring_bytes: usize,
    /// Default: 256.
    max_subscribers: usize,
    /// Evicts the reliable subscribers that have kept one message out for this long. Default: never.
    evict_after_ns: u64,
    /// A multicast group and port, such as `"239.1.1.1:9001"`. Default: each subscriber in turn.
    multicast: *const c_char,
    /// Returns whether to let a subscriber in. It runs during progress, and must not call this
    /// library. Default: all are accepted.
    admit: Option<unsafe extern "C" fn(context: *mut c_void, info: *const SubscriberInfo) -> bool>,
    /// The first argument of `admit`.
    context: *mut c_void,
    /// The time to live of multicast datagrams. Default: 1.
    multicast_hops: u8,
    /// Refuses reliable subscribers.
    forbid_reliable: bool,
    /// Does not wake subscribers on this host that sleep: they see messages when their timeouts end.
    no_wakeups: bool,
}

// SAFETY: it starts with its size, and has only integers, flags and pointers that may be null.
unsafe impl Growable for PublisherOptions {}

impl PublisherOptions {
    unsafe fn apply(self, name: Name) -> Result<Publish, Error> {
        let mut topic =
            Publish::at(name).allow_reliable(!self.forbid_reliable).wake_sleepers(!self.no_wakeups);
        if self.ring_bytes != 0 {
            topic = topic.ring_bytes(self.ring_bytes);
        }
        if self.max_subscribers != 0 {
            topic = topic.max_subscribers(self.max_subscribers);
        }
        if self.evict_after_ns != 0 {
            topic = topic.evict_after(Duration::from_nanos(self.evict_after_ns));
        }
        if !self.multicast.is_null() {
            // SAFETY: the crate's contract.
            let group = unsafe { text(self.multicast) }?.parse::<Name>()?.socket_addr();
            let group = group.ok_or(Error::Invalid("`multicast` needs an address and a port"))?;
            topic = topic.multicast(group).multicast_hops(self.multicast_hops.max(1));
        }
        if let Some(admit) = self.admit {
            let context = self.context.expose_provenance();
            topic = topic.admit(move |info| {
                let context = std::ptr::with_exposed_provenance_mut(context);
                // SAFETY: the program set this callback for such an argument, and it does not unwind.
                if unsafe { admit(context, &info.into()) } {
                    Verdict::Accept
                } else {
                    Verdict::Reject
                }
            });
        }
        Ok(topic)
    }
}

/// Starts to publish a topic under a local name, a socket path or `host:port`. The last serves other
/// hosts as well as this one. The worker's progress lets subscribers in, wakes them, and sends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_publisher_create(
    worker: Worker,
    name: *const c_char,
    options: *const PublisherOptions,
    publisher: Option<&mut MaybeUninit<Publisher>>,
) -> Status {
    with_state(worker, |state| {
        let out = required(publisher)?;
        // SAFETY: the crate's contract.
        let topic = unsafe { PublisherOptions::read(options)?.apply(text(name)?.parse()?) }?;
        let entry = Entry { publisher: state.worker.publisher(topic)?, claimed: None };
        let bits = Slot::of(worker)?.topics.borrow_mut().publishers.insert(|_| Ok(entry))?;
        out.write(Publisher { bits });
        Ok(())
    })
}

/// Publishes a copy of the data, and gives its sequence number unless that pointer is null.
/// `SPINWIRE_ERR_FULL` means that a reliable subscriber is a ring behind.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_publish(
    worker: Worker,
    publisher: Publisher,
    tag: u64,
    data: *const c_void,
    len: usize,
    sequence: Option<&mut MaybeUninit<u64>>,
) -> Status {
    with_topics(worker, |topics| {
        let entry = topics.publishers.get(publisher.bits)?;
        entry.claimed = None;
        // SAFETY: the crate's contract.
        let number = entry.publisher.publish(tag, unsafe { bytes(data, len) }?)?;
        sequence.map(|out| out.write(number));
        Ok(())
    })
}

/// Lends `len` bytes of the ring, 8-byte aligned, in which to write the next message. They are the
/// program's until it commits, claims, publishes or closes.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_publish_claim(
    worker: Worker,
    publisher: Publisher,
    len: usize,
    data: Option<&mut MaybeUninit<*mut c_void>>,
) -> Status {
    with_topics(worker, |topics| {
        let (entry, out) = (topics.publishers.get(publisher.bits)?, required(data)?);
        entry.claimed = None;
        out.write(entry.publisher.claim(len)?.as_mut_ptr().cast());
        entry.claimed = Some(len);
        Ok(())
    })
}

/// Publishes the first `len` of the bytes that were claimed.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_publish_commit(
    worker: Worker,
    publisher: Publisher,
    tag: u64,
    len: usize,
    sequence: Option<&mut MaybeUninit<u64>>,
) -> Status {
    with_topics(worker, |topics| {
        let entry = topics.publishers.get(publisher.bits)?;
        let claimed = entry.claimed.take_if(|claimed| len <= *claimed);
        claimed.ok_or(Error::Invalid("that many bytes were not claimed"))?;
        // The room is there already, so this lends the same bytes.
        let number = entry.publisher.claim(len)?.commit(tag);
        sequence.map(|out| out.write(number));
        Ok(())
    })
}

/// Writes the topic's name, which has the real port if it was given port 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_publisher_name(
    worker: Worker,
    publisher: Publisher,
    text: *mut c_char,
    capacity: usize,
) -> Status {
    with_topics(worker, |topics| {
        let name = topics.publishers.get(publisher.bits)?.publisher.name();
        // SAFETY: the crate's contract.
        unsafe { write_text(&name.to_string(), text, capacity) }
    })
}

/// Reads a publisher's counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_publisher_stats(
    worker: Worker,
    publisher: Publisher,
    stats: *mut TopicStats,
) -> Status {
    with_topics(worker, |topics| {
        let publisher = &topics.publishers.get(publisher.bits)?.publisher;
        let topic::PublisherStats { published, subscribers, refusals, evictions, network, .. } =
            publisher.stats();
        let (stream, max_message_bytes) = (publisher.stream(), publisher.max_message_bytes());
        // SAFETY: the crate's contract.
        unsafe { Room::new(stats) }?.write(TopicStats {
            stream,
            published,
            subscribers,
            max_message_bytes,
            refusals,
            evictions,
            ..network.into()
        });
        Ok(())
    })
}

/// Describes the subscriber with the lowest id above `after_id`, so that zero gives the first.
/// `SPINWIRE_NO_MESSAGE` means that there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_publisher_next_subscriber(
    worker: Worker,
    publisher: Publisher,
    after_id: u64,
    info: *mut SubscriberInfo,
) -> Status {
    with_topics(worker, |topics| {
        // SAFETY: the crate's contract.
        let room = unsafe { Room::new(info) }?;
        let all = topics.publishers.get(publisher.bits)?.publisher.subscribers();
        let next = all.iter().find(|info| info.id.to_bits() > after_id);
        Ok(next.map(|info| room.write(info.into())).map_or(SPINWIRE_NO_MESSAGE, |()| SPINWIRE_OK))
    })
}

/// Ends a subscription, whose subscriber gets `SPINWIRE_ERR_EVICTED`.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_publisher_evict(
    worker: Worker,
    publisher: Publisher,
    id: u64,
) -> Status {
    with_topics(worker, |topics| {
        let publisher = &mut topics.publishers.get(publisher.bits)?.publisher;
        publisher.evict(SubscriberId::from_bits(id))?.then_some(()).ok_or(STALE_TOPIC)
    })
}

/// Ends the stream. Subscribers on other hosts stay until they have everything, so make progress
/// until the publisher has none.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_publisher_close(worker: Worker, publisher: Publisher) -> Status {
    with_topics(worker, |topics| {
        topics.publishers.get(publisher.bits).map(|entry| entry.publisher.close())
    })
}

/// Frees a publisher. Unless it was closed, its subscribers see a crash.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_publisher_destroy(worker: Worker, publisher: Publisher) -> Status {
    with_topics(worker, |topics| topics.publishers.remove(publisher.bits))
}
