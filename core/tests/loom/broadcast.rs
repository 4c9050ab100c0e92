//! A topic's ring: overtaking, eviction and sleep.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::sync::atomic::{AtomicU64, fence};
use loom::thread;
use spinwire_core::broadcast::{
    Control, Cursor, Filter, Item, Mode, Place, Reader, Ring, Sleepers, Stop, Word, Writer,
};

const CAPACITY: usize = 4096;
/// Eight of these fill the ring.
const LEN: usize = 512 - 24;

#[derive(Debug, Default)]
struct Wide(AtomicU64);

// SAFETY: loom models the atomics of `core`. Its words are no bytes, so none are lent.
unsafe impl Word for Wide {
    fn load(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }
    fn store(&self, value: u64, order: Ordering) {
        self.0.store(value, order);
    }
    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.0.swap(value, order)
    }
    fn fetch_or(&self, bits: u64, order: Ordering) -> u64 {
        self.0.fetch_or(bits, order)
    }
    fn fence(order: Ordering) {
        fence(order);
    }
    unsafe fn lend<'a>(_: NonNull<Self>, _: usize) -> &'a [u8] {
        &[]
    }
}

struct Memory {
    control: Control<Wide>,
    words: Vec<Wide>,
    cursor: Cursor<Wide>,
    sleepers: Sleepers<Wide>,
}

impl Memory {
    fn ring(&self) -> Ring<Wide> {
        let words = NonNull::from(&self.words[..]).cast();
        // SAFETY: each test keeps the memory until its threads have ended.
        unsafe { Ring::from_parts(NonNull::from(&self.control), words, CAPACITY) }
    }

    /// The first word of the first message's payload.
    fn lent(&self) -> u64 {
        self.words[3].load(Relaxed)
    }
}

/// A ring with a message of one word, and then `count` long ones.
fn ring(count: usize) -> (Arc<Memory>, Writer<Wide>) {
    let memory = Arc::new(Memory {
        control: Control::default(),
        words: (0..CAPACITY / 8).map(|_| Wide::default()).collect(),
        cursor: Cursor::default(),
        sleepers: Sleepers::default(),
    });
    memory.cursor.advance(Place::FIRST);
    // SAFETY: the ring is new.
    let mut writer = unsafe { Writer::new(&memory.ring(), 1) };
    for len in [8].into_iter().chain([LEN].repeat(count)) {
        assert!(publish(&mut writer, len, |_| true));
    }
    (memory, writer)
}

/// Publishes a message whose tag and first word follow from its number.
fn publish(writer: &mut Writer<Wide>, len: usize, may_release: impl FnOnce(u64) -> bool) -> bool {
    if !writer.has_room(len) && writer.make_room(len, may_release).is_err() {
        return false;
    }
    let sequence = writer.head().sequence;
    // SAFETY: there is room.
    unsafe { writer.payload_words().as_ref() }.store(!sequence, Relaxed);
    writer.commit(sequence << 8, len);
    true
}

/// Runs `read` on a thread of its own, with a reader that starts from the first message.
fn reading<R: 'static>(
    memory: &Arc<Memory>,
    mode: Mode,
    read: impl FnOnce(&Memory, &mut Reader<Wide>) -> R + 'static,
) -> thread::JoinHandle<R> {
    let memory = Arc::clone(memory);
    thread::spawn(move || {
        let (cursor, mut scratch) = (NonNull::from(&memory.cursor), [0; LEN / 8]);
        // SAFETY: all three outlive the reader.
        let mut reader = unsafe {
            Reader::new(
                &memory.ring(),
                cursor,
                Place::FIRST,
                mode,
                Filter::default(),
                NonNull::from(&mut scratch[..]),
            )
        };
        read(&memory, &mut reader)
    })
}

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.max_branches, builder.preemption_bound) = (10_000, Some(2));
    builder.check(test);
}

#[test]
fn overtaken_reader_never_delivers_a_torn_message() {
    for mode in [Mode::Lossy, Mode::Latest] {
        model(move || {
            let (memory, mut writer) = ring(7);
            let reader = reading(&memory, mode, |_, reader| {
                reader.poll(1, |item| match item {
                    Item::Message { sequence, tag, data, .. } => {
                        assert_eq!(
                            (tag, &data[..8]),
                            (sequence << 8, &(!sequence).to_ne_bytes()[..])
                        );
                    }
                    Item::Gap { first, count } => assert!(first == 1 && count > 0),
                });
                assert_eq!(reader.stop(), None);
            });
            // It does not fit in this lap, and so it takes the first message's place.
            assert!(publish(&mut writer, LEN, |_| true));
            reader.join().unwrap();
        });
    }
}

#[test]
fn reliable_reader_sees_the_payload_and_holds_it_for_its_batch() {
    model(|| {
        let (memory, mut writer) = ring(7);
        let reader = reading(&memory, Mode::Reliable, |memory, reader| {
            reader.poll(4, |_| assert_eq!(memory.lent(), !1))
        });
        publish(&mut writer, LEN, |tail| tail <= memory.cursor.place().position);
        assert_eq!(reader.join().unwrap(), 4);
    });
}

#[test]
fn message_is_whole_once_its_mark_is_seen_and_comes_before_the_close() {
    model(|| {
        let (memory, mut writer) = ring(0);
        let reader = reading(&memory, Mode::Lossy, |_, reader| {
            let count = reader.poll(2, |item| {
                let Item::Message { sequence, tag, data, .. } = item else { panic!("{item:?}") };
                assert_eq!((tag, &data[..8]), (sequence << 8, &(!sequence).to_ne_bytes()[..]));
            });
            assert!(count == 2 || reader.stop() != Some(Stop::Closed));
        });
        publish(&mut writer, 8, |_| true);
        writer.close();
        reader.join().unwrap();
    });
}

#[test]
fn eviction_never_overwrites_what_is_lent() {
    model(|| {
        let (memory, mut writer) = ring(7);
        let reader = reading(&memory, Mode::Reliable, |memory, reader| {
            for _ in 0..2 {
                reader.poll(1, |_| assert_eq!(memory.lent(), !1));
            }
        });
        // Inside a batch, the writer would move to another ring.
        if memory.cursor.evict() {
            assert!(publish(&mut writer, LEN, |_| true));
        }
        reader.join().unwrap();
    });
}

#[test]
fn sleeper_sees_the_message_or_the_writer_sees_the_sleeper() {
    model(|| {
        let (memory, mut writer) = ring(0);
        let sleeper = reading(&memory, Mode::Reliable, |memory, reader| {
            reader.poll(1, |_| {});
            memory.cursor.arm(&memory.sleepers);
            !memory.ring().is_readable_at(memory.cursor.place())
        });
        publish(&mut writer, 8, |_| true);
        let wakes = memory.sleepers.take() && memory.cursor.awaited() == Some(2);
        assert!(wakes | !sleeper.join().unwrap());
    });
}
