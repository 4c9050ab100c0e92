use std::sync::Arc;

use loom::thread;
use spinwire_core::fifo::{Entry, Mpsc};
use spinwire_core::transport::Header;

use crate::model::{Loom, Plain, ring};

/// Three frames lap a ring that has room for fewer.
fn frames_cross_in_order(slots: usize, lines: usize, len: usize) {
    loom::model(move || {
        let (mut producer, mut consumer) = ring(slots, lines);
        let sender = thread::spawn(move || {
            for number in 1..=3 {
                while producer.push(Header([number.into(); 3]), &vec![number; len]).is_err() {
                    thread::yield_now();
                }
            }
        });
        for number in 1..=3 {
            let frame = loop {
                match consumer.pop_with(|header, body| (header, body.to_vec())).unwrap() {
                    Some(frame) => break frame,
                    None => thread::yield_now(),
                }
            };
            assert_eq!(frame, (Header([number.into(); 3]), vec![number; len]));
        }
        sender.join().unwrap();
    });
}

#[test]
fn slot_is_reused_only_after_it_was_read() {
    frames_cross_in_order(2, 1, 8);
}

#[test]
fn payload_is_reused_only_after_it_was_read() {
    frames_cross_in_order(4, 2, 64);
}

type Queue<T> = Mpsc<T, [Entry<T, Loom>; 4], Loom>;

fn item(number: u32) -> Box<Plain<u32>> {
    let item = Box::<Plain<u32>>::default();
    item.set(number);
    item
}

#[test]
fn items_of_two_producers_arrive_once_each_and_whole() {
    loom::model(|| {
        let queue = Arc::new(Queue::new(Default::default()).unwrap());
        let senders = [1, 2].map(|number| {
            let queue = queue.clone();
            thread::spawn(move || assert!(queue.push(item(number)).is_ok()))
        });
        let mut numbers = Vec::from_iter(queue.pop().map(|item| item.get()));
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        numbers.extend(std::iter::from_fn(|| queue.pop()).map(|item| item.get()));
        numbers.sort();
        assert_eq!(numbers, [1, 2]);
    });
}

#[test]
fn last_vacancy_goes_to_one_producer_and_the_other_keeps_its_item() {
    loom::model(|| {
        let queue = Arc::new(Queue::new(Default::default()).unwrap());
        (0..4).for_each(|number| queue.push(number).unwrap());
        let senders = [4, 5].map(|number| {
            let queue = queue.clone();
            thread::spawn(move || queue.push(number).is_ok().then_some(number))
        });
        assert_eq!(queue.pop(), Some(0));
        let pushed = senders.into_iter().filter_map(|sender| sender.join().unwrap());
        let expected: Vec<u32> = (1..4).chain(pushed).collect();
        assert!(expected.len() <= 4);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), expected);
    });
}
