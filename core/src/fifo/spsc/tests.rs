use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MAX_BODY: usize = 200;

fn geometry() -> Geometry {
    Geometry::new(8, 512, MAX_BODY).unwrap()
}

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn frames_arrive_whole_and_in_order_whatever_was_reserved(
        steps in prop::collection::vec((any::<bool>(), 0..=MAX_BODY, 0..=MAX_BODY), 0..200),
    ) {
        let mut memory = vec![Line::ZERO; geometry().lines()];
        let (mut producer, mut consumer) = ring(&mut memory, geometry()).unwrap();
        let mut model = VecDeque::new();
        for (step, (pushes, reserved, used)) in steps.into_iter().enumerate() {
            if !pushes {
                let frame = consumer.pop_with(|header, body| (header, body.to_vec()));
                prop_assert_eq!(frame, Ok(model.pop_front()));
            } else if let Ok(room) = producer.reserve(reserved) {
                let header = Header([step as u64, 1, u64::MAX]);
                let body: Vec<u8> = (0..used.min(reserved)).map(|at| (at + step) as u8).collect();
                // SAFETY: the body is no longer than the room.
                unsafe {
                    room.write_bytes(0xee, reserved);
                    room.as_ptr().copy_from(body.as_ptr(), body.len());
                    producer.commit(header, body.len());
                }
                model.push_back((header, body));
            } else {
                prop_assert!(!model.is_empty(), "an empty ring refused a frame");
            }
        }
    }
}

#[test]
fn ring_holds_exactly_its_slots_on_each_lap() {
    let mut memory = vec![Line::ZERO; geometry().lines()];
    let (mut producer, mut consumer) = ring(&mut memory, geometry()).unwrap();
    for _ in 0..3 {
        (0..8).for_each(|_| producer.push(Header::default(), b"x").unwrap());
        assert_eq!(producer.push(Header::default(), b""), Err(PushError::Full));
        assert_eq!(core::iter::from_fn(|| consumer.pop_with(|_, _| ()).unwrap()).count(), 8);
    }
    assert_eq!(producer.reserve(MAX_BODY + 1), Err(PushError::TooLong));
    assert_eq!(producer.reserve(usize::MAX), Err(PushError::TooLong));
}

#[test]
fn garbage_from_the_other_side_is_an_error() {
    let mut memory = vec![Line::ZERO; geometry().lines()];
    let (mut producer, mut consumer) = ring(&mut memory, geometry()).unwrap();
    let first = consumer.position();
    (0..8).for_each(|_| producer.push(Header::default(), b"x").unwrap());
    for len in [MAX_BODY as u32 + 1, u32::MAX] {
        // SAFETY: this thread is both sides.
        unsafe { (*producer.storage.slot(first).as_ptr()).len = len };
        assert_eq!(consumer.take().map(|_| ()), Err(Corrupt));
    }
    for limits in [[9, 0], [u32::MAX, 0], [1, 64]] {
        consumer.storage.limits().iter().zip(limits).for_each(|(word, to)| word.store(to, Release));
        assert_eq!(producer.reserve(1), Err(PushError::Corrupt));
    }
}
