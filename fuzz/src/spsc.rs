//! The single-producer ring against a queue.

use std::collections::VecDeque;

use spinwire_core::fifo::{Geometry, LINE_BYTES, Line, PushError, ring};
use spinwire_core::transport::Header;

use super::input::Input;

pub(super) fn geometry(input: &mut Input) -> Geometry {
    let (spare_lines, max_body) = (input.below(32), input.below(1024));
    Geometry::new(Geometry::smallest_bytes(max_body) + spare_lines * LINE_BYTES, max_body).unwrap()
}

/// Pushes and pops in any order.
pub fn run(data: &[u8]) {
    let input = &mut Input(data);
    let geometry = geometry(input);
    let mut memory = vec![Line::ZERO; geometry.lines()];
    let (mut producer, mut consumer) = ring(&mut memory, geometry).unwrap();
    let (mut model, mut drained) = (VecDeque::new(), true);
    for serial in 0u64.. {
        let Some(step) = input.step() else { break };
        if step & 3 == 2 {
            let limit = usize::from(step >> 2);
            let count = consumer.take_burst(limit, |header, body| {
                assert_eq!(Some((header, body.to_vec())), model.pop_front());
                true
            });
            assert!(count <= limit);
            consumer.free();
            continue;
        }
        if step & 1 == 0 {
            let popped = consumer.pop_with(|header, body| (header, body.to_vec())).unwrap();
            drained = popped.is_none();
            assert_eq!(popped, model.pop_front());
            continue;
        }
        // Bodies of equal bytes look like the marks of some lap.
        let (len, slope) = (input.below(geometry.max_body() + 2), step >> 1 & 1);
        let first = input.byte();
        let body: Vec<u8> = (0..len).map(|at| (at as u8 * slope) ^ first).collect();
        let header = Header([serial << (step & 32), !serial, (step >> 6).into()]);
        match producer.push(header, &body) {
            Ok(()) => {
                model.push_back((header, body));
                drained = false;
            }
            Err(PushError::TooLong) => assert!(body.len() > geometry.max_body()),
            Err(PushError::Full) => {
                assert!(!(drained && model.is_empty()), "an empty ring is full")
            }
            Err(PushError::Corrupt) => panic!("an honest ring is corrupt"),
        }
        assert!(model.len() < geometry.bytes() / LINE_BYTES);
    }
}
