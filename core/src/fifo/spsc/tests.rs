use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::types::Header;

const MAX_BODY: usize = 200;

fn geometry() -> Geometry {
    Geometry::new(Geometry::smallest_bytes(MAX_BODY), MAX_BODY).unwrap()
}

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Memory, and both sides of a ring in it, which a test may damage.
struct Fixture {
    producer: Producer<RingMemory<'static>>,
    consumer: Consumer<RingMemory<'static>>,
    words: NonNull<u32>,
    _memory: Vec<Line>,
}

impl Fixture {
    fn new() -> Self {
        let mut memory = vec![Line::ZERO; geometry().lines()];
        let start = NonNull::new(memory.as_mut_ptr()).unwrap();
        // SAFETY: the lines are zero, and stay beside both views.
        let view = || unsafe { RingMemory::new(start, geometry()) };
        let (producer, consumer) = (Producer::new(view()), Consumer::new(view()));
        Self { producer, consumer, words: start.cast(), _memory: memory }
    }

    /// The limit is in line 0, and the first frame in line 2.
    fn overwrite(&mut self, line: usize, word: u32) {
        // SAFETY: the line is in the memory, and this thread is both sides.
        unsafe { self.words.byte_add(line * LINE_BYTES).write(word) };
    }

    fn pop(&mut self) -> Option<(Header, Vec<u8>)> {
        self.consumer.pop_with(|header, body| (header, body.to_vec())).unwrap()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn frames_arrive_whole_and_in_order_however_they_are_made_and_taken(
        steps in prop::collection::vec((0..5, 0..=MAX_BODY, 0..=MAX_BODY), 0..200),
        takes_lines: bool,
    ) {
        let (mut ring, mut model) = (Fixture::new(), VecDeque::new());
        (ring.producer.takes_lines, ring.consumer.taken_end) = (takes_lines, takes_lines.then_some(0));
        for (step, (action, reserved, used)) in steps.into_iter().enumerate() {
            ring.producer.prefetch_next();
            ring.producer.prefetch_while_idle();
            let header = Header([1 << (step % 64), step as u64, (step % 3 / 2) as u64]);
            let body: Vec<u8> = (0..used.min(reserved)).map(|at| (at + step) as u8).collect();
            let pushed = match action {
                0 => {
                    prop_assert_eq!(ring.pop(), model.pop_front());
                    continue;
                }
                1 => {
                    let mut accepted = 0;
                    let count = ring.consumer.take_burst(reserved % 4, |header, body| {
                        assert_eq!(Some(&(header, body.to_vec())), model.front());
                        accepted += 1;
                        accepted <= used % 4 && model.pop_front().is_some()
                    });
                    prop_assert_eq!(count, accepted.min(used % 4));
                    ring.consumer.free();
                    continue;
                }
                2 => ring.producer.reserve(reserved).map(|room| {
                    // SAFETY: the body is no longer than the room.
                    unsafe {
                        room.write_bytes(0xff, reserved);
                        room.as_ptr().copy_from(body.as_ptr(), body.len());
                        ring.producer.commit(header, body.len());
                    }
                }),
                _ => ring.producer.push(header, &body),
            };
            if pushed.is_ok() {
                model.push_back((header, body));
            } else if model.is_empty() {
                ring.consumer.free();
                prop_assert_eq!(ring.producer.has_ample_room(reserved), Ok(true));
            }
        }
    }
}

#[test]
fn old_body_never_passes_for_a_mark() {
    let mut ring = Fixture::new();
    for round in 0..30_000 {
        // Each word is the mark of an empty frame of one of the laps that come next.
        let laps = ring.producer.position().wrapping_add(geometry().bytes) / geometry().bytes;
        let forged = (laps + round % 2).wrapping_mul(NEXT_LAP).to_ne_bytes();
        let body = forged.repeat([0, 50, 13, 0, 30, 0, 0][round as usize % 7]);
        ring.producer.push(Header([1, 2, 0]), &body).unwrap();
        assert_eq!([ring.pop(), ring.pop()], [Some((Header([1, 2, 0]), body)), None]);
    }
}

#[test]
fn short_header_leaves_48_bytes_of_its_line_and_a_full_one_32() {
    let mut ring = Fixture::new();
    let (short, full) = (Header([u32::MAX.into(), u64::MAX, 0]), Header([1 << 32, 0, 0]));
    for (header, len, lines) in [(short, 48, 1), (short, 49, 2), (full, 32, 1), (full, 33, 2)] {
        let before = ring.producer.position();
        ring.producer.push(header, &[7; 49][..len]).unwrap();
        assert_eq!(ring.producer.position().wrapping_sub(before), lines * 64);
    }
    assert_eq!(ring.producer.reserve(MAX_BODY + 1), Err(PushError::TooLong));
    assert_eq!(ring.producer.reserve(usize::MAX), Err(PushError::TooLong));
}

#[test]
fn marker_keeps_its_place_among_the_frames() {
    let mut ring = Fixture::new();
    for _ in 0..20 {
        ring.producer.push(Header::default(), b"before").unwrap();
        ring.producer.push_marker().unwrap();
        assert!(!ring.consumer.take_marker());
        assert_eq!(ring.consumer.take_burst(9, |_, _| true), 1);
        ring.consumer.free();
        assert_eq!(ring.consumer.take().map(drop), Err(Corrupt));
        assert!(ring.consumer.take_marker() && ring.consumer.free() && ring.consumer.is_empty());
    }
}

#[test]
fn garbage_from_the_other_side_is_an_error() {
    let (mut ring, lap) = (Fixture::new(), NEXT_LAP.wrapping_neg());
    for mark in [2 * (MAX_BODY as u32 + 1), WRAP, MARKER - 1] {
        ring.overwrite(2, lap | mark);
        assert_eq!(ring.consumer.take().map(drop), Err(Corrupt));
        assert_eq!(ring.consumer.take_burst(9, |_, _| true), 0);
    }
    while ring.producer.push(Header::default(), b"x").is_ok() {}
    for limit in [geometry().bytes + 64, 1 << 31] {
        ring.overwrite(0, limit);
        assert_eq!(ring.producer.reserve(1), Err(PushError::Corrupt));
    }
}

/// A program that sends and never makes progress reads its grants by bursts alone.
#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn bursts_that_never_begin_a_batch_do_not_overflow_its_budget() {
    let len = LONGEST_BODY_BYTES;
    let geometry = Geometry::new(2 * Geometry::smallest_bytes(len), len).unwrap();
    let mut memory = vec![Line::ZERO; geometry.lines()];
    let (mut producer, mut consumer) = ring(&mut memory, geometry).unwrap();
    for _ in 0..2 * (i32::MAX as usize / len) {
        producer.reserve(len).unwrap();
        // SAFETY: as much was just reserved.
        unsafe { producer.commit(Header::default(), len) };
        assert_eq!(consumer.take_burst(1, |_, _| true), 1);
    }
}
