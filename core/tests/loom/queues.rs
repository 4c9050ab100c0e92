use std::sync::Arc;

use loom::thread;
use spinwire_core::fifo::{Entry, Mpsc};
use spinwire_core::transport::Header;

use crate::model::{Loom, Plain, ring};

/// Frames of these lengths lap a ring that has room for fewer.
fn frames_cross_in_order(lens: &'static [usize], by_bursts: bool) {
    let frames = move || (1..).zip(lens).map(|(at, &len)| (Header([at.into(); 3]), vec![at; len]));
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let (mut producer, mut consumer) = ring(*lens.iter().max().unwrap());
        let sender = thread::spawn(move || {
            for (header, body) in frames() {
                while producer.push(header, &body).is_err() {
                    thread::yield_now();
                }
            }
        });
        let mut received: Vec<(Header, Vec<u8>)> = Vec::new();
        while received.len() < lens.len() {
            let keep = |header, body: &[u8]| {
                received.push((header, body.to_vec()));
                true
            };
            let is_taken = match by_bursts {
                true => consumer.take_burst(2, keep) != 0,
                false => consumer.pop_with(keep).unwrap().is_some(),
            };
            if !is_taken {
                thread::yield_now();
            }
        }
        assert!(received.into_iter().eq(frames()));
        sender.join().unwrap();
    });
}

#[test]
fn line_is_reused_only_after_it_was_read() {
    frames_cross_in_order(&[8; 4], false);
}

#[test]
fn lines_of_longer_frames_are_reused_only_after_they_were_read() {
    frames_cross_in_order(&[64, 8, 64, 64], false);
}

#[test]
fn burst_frees_only_what_it_has_read() {
    frames_cross_in_order(&[8; 4], true);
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
