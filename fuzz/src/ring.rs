//! Both sides of a shared ring, while a third party writes garbage all over it.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use spinwire_core::fifo::{Consumer, LINE_BYTES, Line, Producer, RingMemory};
use spinwire_core::transport::Header;

use super::input::Input;

/// Whatever either side is given must lie inside the ring.
pub fn run(data: &[u8]) {
    let input = &mut Input(data);
    let geometry = super::spsc::geometry(input);
    let mut memory = vec![Line::ZERO; geometry.lines()];
    let (start, bytes) = (NonNull::new(memory.as_mut_ptr()).unwrap(), size_of_val(&memory[..]));
    let inside = |body: NonNull<u8>, len: usize| {
        let offset = body.addr().get().wrapping_sub(start.addr().get());
        assert!(
            offset.is_multiple_of(8)
                && offset <= bytes
                && len <= bytes - offset
                && len <= geometry.max_body()
        );
    };
    // SAFETY: the lines are zero, and outlive both views.
    let view = || unsafe { RingMemory::new(start, geometry) };
    let (mut producer, mut consumer) = (Producer::new(view()), Consumer::new(view()));
    while let Some(step) = input.step() {
        match step % 6 {
            0 => {
                // Often a mark of one of the first laps, in the first word of a line.
                let (word, at) = if input.flag() {
                    let low = u32::from(input.byte()).wrapping_sub(2) & ((1 << 21) - 1);
                    let lap = (input.below(4) as u32).wrapping_sub(1);
                    (lap << 21 | low, input.below(geometry.lines()) * (LINE_BYTES / 4))
                } else {
                    (input.word() as u32, input.below(bytes / 4))
                };
                // SAFETY: the word lies inside the memory, and nothing of it is borrowed now.
                unsafe { start.cast::<u32>().add(at).write(word) };
            }
            1 => {
                let len = input.below(geometry.max_body() + 1);
                if let Ok(room) = producer.reserve(len) {
                    inside(room, len);
                    // SAFETY: at least that much was just reserved.
                    unsafe { producer.commit(Header::default(), input.below(len + 1)) };
                }
            }
            2 => {
                if let Ok(Some(frame)) = consumer.take() {
                    inside(frame.body, frame.len);
                }
            }
            3 => {
                consumer.take_burst(input.below(8), |_, body| {
                    inside(NonNull::from(body).cast(), body.len());
                    true
                });
            }
            4 if input.flag() => _ = producer.push_marker(),
            4 => _ = consumer.take_marker(),
            _ => _ = consumer.free(),
        }
    }
}
