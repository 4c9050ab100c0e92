//! A topic's ring: readers of each mode against an honest writer, and against one that lies.

#![allow(unsafe_code)]

use std::rc::Rc;

use spinwire_core::broadcast::{Filter, Item, Mode, Place, Stop};

use super::broadcast::parts::{HeapRing, HeapWriter, Subscriber};
use super::input::Input;

pub fn run(data: &[u8]) {
    let input = &mut Input(data);
    let writer = HeapWriter::new(4096 << input.below(2), 1);
    if input.flag() { corrupted(input, writer) } else { honest(input, writer) }
}

fn publish(input: &mut Input, writer: &mut HeapWriter, gate: u64) -> bool {
    let len = input.below(writer.writer.ring().max_message_bytes() + 1);
    (0..=input.below(40)).all(|_| writer.publish(len, gate))
}

/// Goes on in a copy of the ring, which was prepared some messages ago.
fn move_on(input: &mut Input, writer: &mut HeapWriter) {
    let fresh = HeapRing::new(writer.writer.ring().capacity() as usize);
    // SAFETY: the ring is new, and as large.
    let copied = unsafe { writer.writer.history().copy_to(&fresh.ring, 0) };
    while writer.writer.has_room(40) && input.flag() {
        writer.publish(40, 0);
    }
    // SAFETY: it holds the copy, and is kept.
    unsafe { writer.writer.move_to(&fresh.ring, copied) };
    writer.memory = fresh;
}

fn follow(subscriber: &mut Subscriber, writer: &HeapWriter) {
    if subscriber.reader.stop() == Some(Stop::Moved) {
        // SAFETY: the ring is kept, and the writer honours the cursor in it too.
        unsafe { subscriber.reader.move_to(&writer.memory.ring) };
        subscriber.memory = Rc::clone(&writer.memory);
    }
}

/// The first byte that one of them holds.
fn gate(subscribers: &[Subscriber]) -> u64 {
    subscribers.iter().map(Subscriber::gate).min().unwrap_or(u64::MAX)
}

fn honest(input: &mut Input, mut writer: HeapWriter) {
    let mut subscribers: Vec<Subscriber> = Vec::new();
    while let Some(step) = input.step() {
        match (step % 8, subscribers.len()) {
            (0, ..4) => {
                let (head, wanted) = (writer.writer.head().sequence, input.below(80) as u64);
                let start = writer.writer.history().seek(head.saturating_sub(wanted));
                let oldest = writer.writer.history().seek(0).sequence;
                assert_eq!(start.sequence, head.saturating_sub(wanted).max(oldest));
                let mode = Mode::BY_CODE[input.below(3)];
                subscribers.push(Subscriber::new(&writer.memory, start, mode, Filter::default()));
            }
            (1..4, count @ 1..) => {
                // The writer goes on during the batch, as it would on another processor.
                let mut polled = subscribers.swap_remove(input.below(count));
                let (limit, held) = (input.below(20), gate(&subscribers).min(polled.gate()));
                follow(&mut polled, &writer);
                polled.poll(limit, || {
                    if step % 8 == 1 {
                        publish(input, &mut writer, held);
                    }
                });
                subscribers.push(polled);
            }
            (4, count @ 1..) => {
                let mut evicted = subscribers.swap_remove(input.below(count));
                let (cursor, others) = (Rc::clone(&evicted.cursor), gate(&subscribers));
                let is_lent = evicted.mode == Mode::Reliable;
                evicted.poll(1, || {
                    assert_eq!(cursor.evict(), !is_lent);
                    move_on(input, &mut writer);
                    publish(input, &mut writer, others);
                });
                assert!(cursor.evict() && evicted.poll(9, || {}) == 0);
                assert_eq!(evicted.reader.stop(), Some(Stop::Evicted));
            }
            _ => {
                let (head, gate) = (writer.writer.head().position, gate(&subscribers));
                // Only a subscriber that is half a ring behind, or more, can cause a refusal.
                let half = writer.writer.ring().capacity() / 2;
                let is_refused = !publish(input, &mut writer, gate);
                assert!(!is_refused || writer.writer.head().position.max(head) >= gate + half);
            }
        }
    }
    writer.writer.close();
    for subscriber in &mut subscribers {
        while subscriber.reader.stop() != Some(Stop::Closed) {
            let has_moved = subscriber.reader.stop() == Some(Stop::Moved);
            follow(subscriber, &writer);
            assert!(subscriber.poll(64, || {}) > 0 || has_moved || subscriber.reader.is_drained());
        }
        assert_eq!(subscriber.next, writer.writer.head().sequence);
        assert!(subscriber.mode != Mode::Reliable || subscriber.missed == 0);
    }
}

/// Whatever the ring holds, a poll ends, and lends nothing outside it.
fn corrupted(input: &mut Input, mut writer: HeapWriter) {
    let (mode, filter) =
        (Mode::BY_CODE[input.below(3)], Filter { tag: 0, mask: input.byte().into() });
    let start = if input.flag() {
        Place { position: input.word(), sequence: input.word() }
    } else {
        Place::FIRST
    };
    let mut subscriber = Subscriber::new(&writer.memory, start, mode, filter);
    publish(input, &mut writer, u64::MAX);
    while let Some(step) = input.step() {
        let value = match step % 4 {
            0 => input.word(),
            1 => !u64::from(input.byte()),
            2 => subscriber.cursor.place().sequence,
            _ => 64 * u64::from(input.byte()),
        };
        writer.memory.corrupt(8 * input.below(140) + input.below(3), value);
        subscriber.reader.poll(input.below(8), |item| {
            if let Item::Message { data, .. } = item {
                std::hint::black_box(data.iter().max());
            }
        });
        let ring = &writer.memory.ring;
        std::hint::black_box((subscriber.reader.stop(), ring.next_sequence()));
    }
}
