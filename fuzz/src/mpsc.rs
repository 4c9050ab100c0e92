//! The multi-producer queue against a queue. Its interleavings are loom's business.

use std::collections::VecDeque;
use std::rc::Rc;

use spinwire_core::fifo::{Entry, Mpsc};

use super::input::Input;

/// Pushes and pops in any order, and checks that every item is dropped once.
pub fn run(data: &[u8]) {
    let input = &mut Input(data);
    let (capacity, alive) = (4 << input.below(4), Rc::new(()));
    let queue = Mpsc::new((0..capacity).map(|_| Entry::new()).collect::<Vec<_>>()).unwrap();
    let mut model = VecDeque::new();
    while let Some(step) = input.step() {
        if step & 1 == 0 {
            assert_eq!(queue.pop().map(|(value, _)| value), model.pop_front());
        } else if queue.push((step, Rc::clone(&alive))).is_ok() {
            model.push_back(step);
        } else {
            assert_eq!(model.len(), capacity);
        }
        assert_eq!(
            (queue.is_empty(), Rc::strong_count(&alive)),
            (model.is_empty(), model.len() + 1)
        );
    }
    drop(queue);
    assert_eq!(Rc::strong_count(&alive), 1);
}
