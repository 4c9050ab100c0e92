//! The single-producer ring against a queue.

use std::collections::VecDeque;

use spinwire_core::fifo::{Geometry, Line, PushError, ring};
use spinwire_core::transport::Header;

use super::input::Input;

pub(super) fn geometry(input: &mut Input) -> Geometry {
    let (slots, payload_bytes) = (1 << input.below(5), 64 << input.below(5));
    Geometry::new(slots, payload_bytes, 32 + input.below(payload_bytes - 31)).unwrap()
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
        if step & 1 == 0 {
            let popped = consumer.pop_with(|header, body| (header, body.to_vec())).unwrap();
            drained = popped.is_none();
            assert_eq!(popped, model.pop_front());
            continue;
        }
        let body: Vec<u8> =
            (0..input.below(geometry.max_body() + 2)).map(|at| at as u8 ^ serial as u8).collect();
        let header = Header([serial, !serial, step.into()]);
        match producer.push(header, &body) {
            Ok(()) => model.push_back((header, body)),
            Err(PushError::TooLong) => assert!(body.len() > geometry.max_body()),
            Err(PushError::Full) => {
                assert!(!(drained && model.is_empty()), "an empty ring is full")
            }
            Err(PushError::Corrupt) => panic!("an honest ring is corrupt"),
        }
        assert!(model.len() <= geometry.slots());
    }
}
